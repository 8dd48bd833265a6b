/* SPDX-License-Identifier: MIT */
/*
 * post, start, complete and wait. Each pair of origin and target numbers its epochs, so a post
 * or complete counts only for its own, even if it comes early or another has been lost.
 */

#include "sync/internal.h"

/* Afterwards every member of the group exists. */
static int check_group(struct ptrma_sync *sync, const uint32_t *group, size_t count)
{
	uint64_t stamp = ++sync->clock;

	for (size_t i = 0; i < count; i++) {
		struct ptrma_member *member = ptrma_member_get(sync, group[i]);

		if (!member)
			return -FI_ENOMEM;
		if (member->stamp == stamp)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "member %u is in the group twice",
					  group[i]);
		member->stamp = stamp;
	}
	return 0;
}

static void expect(struct ptrma_sync *sync, struct ptrma_member *member)
{
	if (!ptrma_list_linked(&member->expected))
		ptrma_list_append(&sync->expected, &member->expected);
}

static int check_post(struct ptrma_sync *sync)
{
	const struct ptrma_member *self = ptrma_member_find(sync, sync->rank);
	enum ptrma_mode mode = ptrma_sync_binding_mode(sync);

	if (sync->exposure.open)
		return PTRMA_MISUSE("a second post before wait");
	if (sync->relaxed)
		return 0;
	if (mode == PTRMA_MODE_FENCE || ptrma_fence_forbids_epochs(sync))
		return PTRMA_MISUSE("post within a fence epoch");
	if (mode == PTRMA_MODE_LOCK_ALL || (mode == PTRMA_MODE_LOCKS && self && self->epoch))
		return PTRMA_MISUSE("post within a lock on one's own window");
	return 0;
}

void ptrma_pscw_expose(struct ptrma_sync *sync, const uint32_t *group, size_t count, uint64_t flags)
{
	sync->exposure.open = true;
	for (size_t i = 0; i < count; i++) {
		struct ptrma_member *member = ptrma_member_find(sync, group[i]);
		const struct ptrma_sync_msg msg = { PTRMA_SYNC_POST,
						    .number = ++member->exposures.number,
						    .delay_reply = true };

		member->exposed = member->completes < msg.number;
		sync->exposure.missing += member->exposed;
		expect(sync, member);
		if (flags & FI_PTRMA_NOCHECK) {
			sync->actions->watch(sync, group[i]);
		} else if (sync->actions->store(sync, group[i], &msg)) {
			member->exposures.status = PTRMA_OK;
		} else {
			member->exposures.unanswered++;
			ptrma_sync_tell(sync, group[i], msg);
		}
	}
}

int ptrma_sync_post(struct ptrma_sync *sync, const uint32_t *group, size_t count, uint64_t flags,
		    struct ptrma_sync_wait *wait)
{
	int ret;

	ptrma_sync_reclaim_all(sync);
	if ((ret = check_post(sync)) || (ret = check_group(sync, group, count)))
		return ret;
	if (sync->mode == PTRMA_MODE_FENCE)
		sync->mode = PTRMA_MODE_NONE;
	ptrma_pscw_expose(sync, group, count, flags);
	ptrma_wait_add(sync, wait, PTRMA_GOAL_NONE, NULL);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static int check_start(struct ptrma_sync *sync, const uint32_t *group, size_t count)
{
	enum ptrma_mode mode = ptrma_sync_binding_mode(sync);

	if (mode == PTRMA_MODE_START)
		return PTRMA_MISUSE("a second start before complete");
	if (mode == PTRMA_MODE_FENCE || ptrma_fence_forbids_epochs(sync))
		return PTRMA_MISUSE("start within a fence epoch");
	if (mode == PTRMA_MODE_LOCK_ALL || (mode && !sync->relaxed))
		return PTRMA_MISUSE("start within a lock");
	for (size_t i = 0; mode && i < count; i++) {
		const struct ptrma_member *member = ptrma_member_find(sync, group[i]);

		if (member && member->epoch && !member->epoch->reported)
			return PTRMA_MISUSE("start within a lock on member %u of its group",
					    group[i]);
	}
	return check_group(sync, group, count);
}

int ptrma_sync_start(struct ptrma_sync *sync, const uint32_t *group, size_t count, uint64_t flags,
		     struct ptrma_sync_wait *wait)
{
	int ret;

	ptrma_sync_reclaim_all(sync);
	if ((ret = check_start(sync, group, count)) || (ret = ptrma_epochs_reserve(sync, count)))
		return ret;
	/* Where a lock may be open beside a start, the caller need not know that it has failed. */
	if (!sync->relaxed || sync->all.refused)
		ptrma_sync_drop_failed(sync);
	sync->mode = PTRMA_MODE_START;
	for (size_t i = 0; i < count; i++) {
		struct ptrma_member *member = ptrma_member_find(sync, group[i]);
		struct ptrma_epoch *epoch;

		if (member->epoch)
			ptrma_epoch_close(member->epoch, NULL);
		epoch = ptrma_epoch_open(sync, member, PTRMA_EPOCH_START, flags);
		epoch->number = ++member->starts;
		ptrma_list_append(&member->starting, &epoch->order.node);
		expect(sync, member);
	}
	ptrma_wait_add(sync, wait, PTRMA_GOAL_NONE, NULL);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

int ptrma_sync_complete(struct ptrma_sync *sync, uint64_t flags, struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch;

	if (sync->mode != PTRMA_MODE_START)
		return PTRMA_MISUSE("complete without start");
	ptrma_wait_add(sync, wait, PTRMA_GOAL_CLOSE, NULL);
	ptrma_list_for_each (&sync->open, epoch, node) {
		if (epoch->kind != PTRMA_EPOCH_START)
			continue;
		epoch->flags |= flags & FI_PTRMA_LOCAL;
		ptrma_epoch_close(epoch, wait);
	}
	ptrma_sync_close_implicit(sync, wait);
	sync->mode = ptrma_list_empty(&sync->open) ? PTRMA_MODE_NONE : PTRMA_MODE_LOCKS;
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

int ptrma_sync_wait_for_origins(struct ptrma_sync *sync, bool test, struct ptrma_sync_wait *wait)
{
	if (!sync->exposure.open)
		return PTRMA_MISUSE("%s without post", test ? "test" : "wait");
	if (sync->exposure.awaited)
		return PTRMA_MISUSE("%s while another wait is pending", test ? "test" : "wait");
	if (test && sync->exposure.missing)
		return -FI_EAGAIN;
	sync->exposure.awaited = true;
	ptrma_wait_add(sync, wait, PTRMA_GOAL_EXPOSURE, NULL);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static void stop_exposing(struct ptrma_sync *sync, struct ptrma_member *member,
			  enum ptrma_status status)
{
	if (!member->exposed)
		return;
	member->exposed = false;
	sync->exposure.missing--;
	ptrma_status_merge(&sync->exposure.failure, status);
}

static enum ptrma_status on_post(struct ptrma_member *member, const struct ptrma_sync_msg *msg)
{
	/* Its start has failed already, and no complete will follow. */
	if (msg->number <= member->posts)
		return PTRMA_PEER_GONE;
	member->posts = msg->number;
	member->unsure = false;
	if (!ptrma_list_empty(&member->starting))
		ptrma_epoch_touch(
			ptrma_list_first(&member->starting, struct ptrma_epoch, order.node));
	return PTRMA_OK;
}

static enum ptrma_status on_complete(struct ptrma_sync *sync, struct ptrma_member *member,
				     const struct ptrma_sync_msg *msg)
{
	uint64_t latest = member->exposures.number;

	/* Its exposure has failed already. */
	if (msg->number < latest + !member->exposed)
		return PTRMA_PEER_GONE;
	member->completes = msg->number;
	/* That of a later epoch shows that ours was lost. */
	stop_exposing(sync, member, msg->number == latest ? msg->status : PTRMA_PEER_GONE);
	return PTRMA_OK;
}

enum ptrma_status ptrma_pscw_received(struct ptrma_sync *sync, uint32_t rank,
				      const struct ptrma_sync_msg *msg)
{
	struct ptrma_member *member = ptrma_member_get(sync, rank);

	if (!member)
		return PTRMA_NO_MEMORY;
	if (msg->type == PTRMA_SYNC_QUERY_POST)
		return ptrma_sent_msg_fate(&member->exposures, msg->number);
	return msg->type == PTRMA_SYNC_POST ? on_post(member, msg) : on_complete(sync, member, msg);
}

void ptrma_pscw_answered(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
			 enum ptrma_status status)
{
	struct ptrma_member *member = ptrma_member_find(sync, rank);
	struct ptrma_epoch *epoch;

	if (msg->type == PTRMA_SYNC_POST) {
		member->exposures.unanswered--;
		member->exposures.status = status;
		if (status && msg->number == member->exposures.number)
			stop_exposing(sync, member, status);
		return;
	}
	ptrma_list_for_each (&member->starting, epoch, order.node) {
		if (!status || epoch->number != msg->number)
			continue;
		if (status == PTRMA_LOCK_BUSY)
			epoch->tried = false;
		else
			ptrma_status_merge(&epoch->failure, status);
		ptrma_epoch_touch(epoch);
	}
}

void ptrma_pscw_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		     enum ptrma_status status)
{
	struct ptrma_member *member;

	sync->unsure = true;
	ptrma_list_for_each (&sync->members, member, node) {
		if (!loss_of(sync, member->rank, arg))
			continue;
		member->unsure = true;
		member->lost_posts = member->posts;
		stop_exposing(sync, member, status);
	}
}
