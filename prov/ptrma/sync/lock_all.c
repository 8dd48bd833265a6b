/* SPDX-License-Identifier: MIT */
/*
 * lock_all tries every member at once. At the first that is busy it gives back those beyond, queues
 * for that one, and tries the rest again: so it only ever waits as if it had locked them in order.
 * With FI_PTRMA_HOME it first tries the one share that stands for all (home.h).
 */

#include "sync/internal.h"

#include <stdlib.h>

int ptrma_sync_lock_all(struct ptrma_sync *sync, uint64_t flags, uintptr_t thread,
			struct ptrma_sync_wait *wait)
{
	const bool is_checked = !(flags & FI_PTRMA_NOCHECK);
	struct ptrma_lock_all *all = &sync->all;

	struct ptrma_epoch **shares = NULL;
	enum ptrma_mode mode;

	ptrma_sync_reclaim_all(sync);
	mode = ptrma_sync_binding_mode(sync);
	if (mode == PTRMA_MODE_LOCKS || mode == PTRMA_MODE_LOCK_ALL)
		return PTRMA_MISUSE("lock_all within a lock or lock_all");
	if (mode || ptrma_fence_forbids_epochs(sync) || (sync->exposure.open && !sync->relaxed))
		return PTRMA_MISUSE("lock_all within an active epoch");
	if (is_checked && !(flags & FI_PTRMA_HOME) &&

	    !(shares = calloc(sync->count, sizeof(struct ptrma_epoch *))))
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for lock_all");
	ptrma_sync_switch(sync, PTRMA_MODE_LOCK_ALL, NULL);
	atomic_store_explicit(&sync->may_flush_all, false, memory_order_relaxed);
	/* They stay open, but further operations must wait for the grant. */
	ptrma_epochs_touch(&sync->implicit);
	ptrma_wait_add(sync, wait, PTRMA_GOAL_LOCK_ALL, NULL);
	if (is_checked) {
		*all = (struct ptrma_lock_all){ .pending = true,
						.flags = flags,
						.shares = shares,
						.wait = wait,
						.ended_by = wait };
		ptrma_lock_order_join(&all->order, sync, NULL, thread);
	}
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static void give_back(struct ptrma_epoch **share, struct ptrma_sync_wait *closer)
{
	if (!*share)
		return;
	(*share)->abandoned = true;
	ptrma_epoch_close(*share, closer);
	*share = NULL;
}

static void give_back_from(struct ptrma_sync *sync, uint32_t from, struct ptrma_sync_wait *closer)
{
	for (uint32_t rank = from; sync->all.shares && rank < sync->count; rank++)
		give_back(&sync->all.shares[rank], closer);
}

static void conclude(struct ptrma_sync *sync)
{
	sync->all.pending = false;
	sync->all.wait = NULL;
	ptrma_lock_order_leave(&sync->all.order);
	ptrma_epochs_touch(&sync->open);
	ptrma_sync_touch(sync);
}

static void forget_shares(struct ptrma_sync *sync)
{
	free(sync->all.shares);
	sync->all.shares = NULL;
}

static void fail(struct ptrma_sync *sync, enum ptrma_status status)
{
	struct ptrma_epoch *epoch;

	sync->all.wait->status = status;
	give_back(&sync->all.home, sync->all.wait);
	give_back_from(sync, 0, sync->all.wait);
	forget_shares(sync);
	ptrma_list_for_each (&sync->open, epoch, node)
		epoch->failure = status == PTRMA_TIMED_OUT ? PTRMA_CANCELED : status;
	conclude(sync);
}

void ptrma_lock_all_withdraw(struct ptrma_sync *sync, enum ptrma_status status)
{
	fail(sync, status);
	ptrma_sync_switch(sync, PTRMA_MODE_NONE, NULL);
}

static bool request_share(struct ptrma_sync *sync, uint32_t rank, uint64_t flags,
			  struct ptrma_epoch **share)
{
	struct ptrma_member *member = ptrma_member_get(sync, rank);

	if (!member || ptrma_epochs_reserve(sync, 1))
		return false;
	*share = ptrma_epoch_open(sync, member, PTRMA_EPOCH_SHARE,
				  flags | FI_PTRMA_SHARED | (sync->all.flags & FI_PTRMA_RECOVER));
	(*share)->urgent = true;
	sync->all.undecided++;
	return true;
}

static bool request(struct ptrma_sync *sync, uint32_t from, uint32_t to, uint64_t flags)
{
	for (uint32_t rank = from; rank < to; rank++) {
		if (!request_share(sync, rank, flags, &sync->all.shares[rank]))
			return false;
	}
	return true;
}

static enum ptrma_status next_step(struct ptrma_sync *sync)
{
	struct ptrma_lock_all *all = &sync->all;
	bool requested;

	while (all->held < sync->count && all->shares[all->held] &&
	       !all->shares[all->held]->failure)
		all->held++;
	if (all->held == sync->count) {
		conclude(sync);
		return PTRMA_OK;
	}
	if (!all->shares[all->held]) {
		requested = request(sync, all->held, sync->count, FI_PTRMA_TRY);
	} else if (all->flags & FI_PTRMA_TRY) {
		return PTRMA_LOCK_BUSY;
	} else {
		give_back_from(sync, all->held, NULL);
		requested = request(sync, all->held, all->held + 1, 0);
	}
	return requested ? PTRMA_OK : PTRMA_NO_MEMORY;
}

static enum ptrma_status next_step_at_home(struct ptrma_sync *sync)
{
	struct ptrma_lock_all *all = &sync->all;

	if (!all->home)
		return request_share(sync, PTRMA_HOME_RANK, FI_PTRMA_HOME | FI_PTRMA_TRY,
				     &all->home)
			       ? PTRMA_OK
			       : PTRMA_NO_MEMORY;
	if (!all->home->failure) {
		conclude(sync);
		return PTRMA_OK;
	}
	give_back(&all->home, NULL);
	all->shares = calloc(sync->count, sizeof(struct ptrma_epoch *));
	return all->shares ? next_step(sync) : PTRMA_NO_MEMORY;
}

void ptrma_lock_all_lost(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	if (!sync->all.home || !sync->all.home->failure || sync->all.pending)
		return;
	ptrma_list_for_each (&sync->open, epoch, node) {
		ptrma_status_merge(&epoch->failure, sync->all.home->failure);
		ptrma_epoch_touch(epoch);
	}
}

void ptrma_lock_all_advance(struct ptrma_sync *sync)
{
	struct ptrma_lock_all *all = &sync->all;

	if (!all->failure && !all->undecided && ptrma_lock_order_is_first(&all->order))
		all->failure = all->shares ? next_step(sync) : next_step_at_home(sync);
	if (all->failure && (all->flags & FI_PTRMA_ASYNC)) {
		fail(sync, all->failure);
		all->refused = true;
	} else if (all->failure) {
		ptrma_lock_all_withdraw(sync, all->failure);
	}
}

static void release_after(struct ptrma_epoch *share, struct ptrma_epoch *epoch)
{
	epoch->then = share;
	share->preceding++;
}

/*
 * The operations on all members come first. Nobody waits for the answer or heeds it, since the home
 * may have closed by then.
 */
static void release_home(struct ptrma_sync *sync, struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *home = sync->all.home, *epoch;

	wait->status = home->failure;
	home->reports_late = !home->failure;
	ptrma_list_for_each (&sync->open, epoch, node)
		release_after(home, epoch);
	if (!home->preceding)
		ptrma_epoch_close(home, NULL);
	sync->all.home = NULL;
}

int ptrma_sync_unlock_all(struct ptrma_sync *sync, struct ptrma_sync_wait *wait)
{
	if (sync->mode != PTRMA_MODE_LOCK_ALL)
		return PTRMA_MISUSE("unlock_all without lock_all");
	if (sync->all.pending)
		return PTRMA_MISUSE("unlock_all before lock_all has completed");
	ptrma_wait_add(sync, wait, PTRMA_GOAL_CLOSE, NULL);
	if (sync->all.refused)
		wait->status = sync->all.failure;
	for (uint32_t rank = 0; sync->all.shares && rank < sync->count; rank++) {
		struct ptrma_epoch *share = sync->all.shares[rank];

		if (share->member->epoch)
			release_after(share, share->member->epoch);
		else
			ptrma_epoch_close(share, wait);
	}
	if (sync->all.home)
		release_home(sync, wait);
	forget_shares(sync);
	ptrma_sync_switch(sync, PTRMA_MODE_NONE, wait);
	ptrma_sync_close_implicit(sync, wait);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}
