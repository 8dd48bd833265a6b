/* SPDX-License-Identifier: MIT */
/*
 * post, start, complete and wait between members that use counters, while nothing else is under
 * way. Each leaves the state that pscw.c would, but passes neither a wait nor the work queue, which
 * would take longer than the counter's cache line does. A member's implicit epoch serves as that of
 * the start, and becomes implicit again at the complete, so the local path keeps its permit.
 */
#include "sync/internal.h"

static bool is_quiet(const struct ptrma_sync *sync)
{
	return sync->relaxed && ptrma_list_empty(&sync->delegated) && !sync->fence.running &&
	       !sync->late_error;
}

static uint64_t load(struct ptrma_sync *sync, const struct ptrma_member *member,
		     enum ptrma_sync_type type)
{
	return sync->actions->load(sync, member->rank, &(struct ptrma_sync_msg){ .type = type });
}

/* Whether the members exist, and each is named once. */
static bool is_known(struct ptrma_sync *sync, const uint32_t *group, size_t count)
{
	uint64_t stamp = ++sync->clock;

	for (size_t i = 0; i < count; i++) {
		struct ptrma_member *member = ptrma_member_find(sync, group[i]);

		if (!member || member->stamp == stamp)
			return false;
		member->stamp = stamp;
	}
	return true;
}

enum ptrma_attempt ptrma_sync_post_at_once(struct ptrma_sync *sync, const uint32_t *group,
					   size_t count)
{
	if (!is_quiet(sync) || sync->exposure.open || !is_known(sync, group, count))
		return PTRMA_ATTEMPT_REFUSED;
	ptrma_pscw_expose(sync, group, count, 0);
	return PTRMA_ATTEMPT_DONE;
}

static enum ptrma_attempt check_target(struct ptrma_sync *sync, const struct ptrma_member *member)
{
	uint64_t posts = ptrma_max(member->posts, load(sync, member, PTRMA_SYNC_POST));

	if (member->unsure || member->lost_posts > member->starts || posts > member->starts + 1 ||
	    !ptrma_list_empty(&member->starting) ||
	    (member->implicit && !ptrma_epoch_at_rest(member->implicit)))
		return PTRMA_ATTEMPT_REFUSED;
	return posts > member->starts ? PTRMA_ATTEMPT_DONE : PTRMA_ATTEMPT_EARLY;
}

static void begin_access(struct ptrma_sync *sync, struct ptrma_member *member)
{
	struct ptrma_epoch *epoch = member->implicit;

	if (epoch) {
		ptrma_epoch_convert(epoch, PTRMA_EPOCH_START, 0);
	} else {
		epoch = ptrma_epoch_open_granted(sync, member, PTRMA_EPOCH_START, 0);
		ptrma_epoch_clear_busy(epoch);
	}
	epoch->number = member->posts = ++member->starts;
	ptrma_sync_permit(sync, member);
}

enum ptrma_attempt ptrma_sync_start_at_once(struct ptrma_sync *sync, const uint32_t *group,
					    size_t count)
{
	if (!is_quiet(sync) || sync->mode != PTRMA_MODE_NONE || !is_known(sync, group, count))
		return PTRMA_ATTEMPT_REFUSED;
	for (size_t i = 0; i < count; i++) {
		enum ptrma_attempt attempt = check_target(sync, ptrma_member_find(sync, group[i]));

		if (attempt)
			return attempt;
	}
	if (ptrma_epochs_reserve(sync, count))
		return PTRMA_ATTEMPT_REFUSED;
	sync->mode = PTRMA_MODE_START;
	for (size_t i = 0; i < count; i++)
		begin_access(sync, ptrma_member_find(sync, group[i]));
	return PTRMA_ATTEMPT_DONE;
}

enum ptrma_attempt ptrma_sync_complete_at_once(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	if (!is_quiet(sync) || sync->mode != PTRMA_MODE_START || !ptrma_list_empty(&sync->busy))
		return PTRMA_ATTEMPT_REFUSED;
	ptrma_list_for_each (&sync->open, epoch, node) {
		const struct ptrma_sync_msg msg = { PTRMA_SYNC_COMPLETE, .number = epoch->number };

		if (epoch->kind != PTRMA_EPOCH_START || epoch->member->implicit ||
		    epoch->watchers || !sync->actions->store(sync, epoch->member->rank, &msg))
			return PTRMA_ATTEMPT_REFUSED;
		ptrma_epoch_convert(epoch, PTRMA_EPOCH_IMPLICIT, 0);
	}
	sync->mode = PTRMA_MODE_NONE;
	return PTRMA_ATTEMPT_DONE;
}

enum ptrma_attempt ptrma_sync_wait_at_once(struct ptrma_sync *sync)
{
	struct ptrma_exposure *exposure = &sync->exposure;
	struct ptrma_member *member;

	if (!exposure->open || exposure->awaited || exposure->failure)
		return PTRMA_ATTEMPT_REFUSED;
	ptrma_list_for_each (&sync->expected, member, expected) {
		if (!member->exposed ||
		    load(sync, member, PTRMA_SYNC_COMPLETE) < member->exposures.number)
			continue;
		member->completes = member->exposures.number;
		member->exposed = false;
		exposure->missing--;
		if (ptrma_list_empty(&member->starting))
			ptrma_list_remove(&member->expected);
	}
	if (exposure->missing)
		return PTRMA_ATTEMPT_EARLY;
	exposure->open = false;
	return PTRMA_ATTEMPT_DONE;
}
