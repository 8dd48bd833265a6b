/* SPDX-License-Identifier: MIT */
/* lock, unlock and the flushes. */

#include "sync/internal.h"

static int check_lock(struct ptrma_sync *sync, uint32_t rank)
{
	const struct ptrma_member *member = ptrma_sync_reclaim(sync, ptrma_member_find(sync, rank));

	if (sync->mode == PTRMA_MODE_LOCK_ALL && !sync->all.refused)
		return PTRMA_MISUSE("lock within lock_all");
	if (sync->mode != PTRMA_MODE_LOCKS && !sync->relaxed &&
	    (ptrma_sync_binding_mode(sync) || ptrma_fence_forbids_epochs(sync)))
		return PTRMA_MISUSE("lock within an active epoch");
	if (sync->exposure.open && rank == sync->rank && !sync->relaxed)
		return PTRMA_MISUSE("lock on oneself within an active epoch: the window is posted");
	if (!member || !member->epoch || member->epoch->reported || sync->all.refused)
		return 0;
	if (member->epoch->kind == PTRMA_EPOCH_START)
		return PTRMA_MISUSE("lock on member %u, which is in the group of start", rank);
	return PTRMA_MISUSE("a second lock on the same target, member %u", rank);
}

int ptrma_sync_lock(struct ptrma_sync *sync, uint32_t rank, uint64_t flags, uintptr_t thread,
		    struct ptrma_sync_wait *wait)
{
	bool needs_grant =
		rank == sync->rank || (flags & (FI_PTRMA_TRY | FI_PTRMA_ASYNC | FI_PTRMA_WAIT));
	struct ptrma_member *member;
	struct ptrma_epoch *epoch;
	int ret = check_lock(sync, rank);

	if (ret)
		return ret;
	member = ptrma_member_get(sync, rank);
	if (!member || ptrma_epochs_reserve(sync, 1))
		return -FI_ENOMEM;
	if (sync->all.refused)
		ptrma_sync_drop_failed(sync);
	if (member->epoch)
		ptrma_epoch_close(member->epoch, NULL);
	if (sync->mode != PTRMA_MODE_START)
		sync->mode = PTRMA_MODE_LOCKS;
	epoch = ptrma_epoch_open(sync, member,
				 flags & FI_PTRMA_NOCHECK ? PTRMA_EPOCH_FREE : PTRMA_EPOCH_LOCK,
				 flags);
	epoch->urgent = needs_grant;

	epoch->ended_by = flags & FI_PTRMA_ASYNC ? wait : NULL;
	if (epoch->kind == PTRMA_EPOCH_LOCK)
		ptrma_lock_order_join(&epoch->order, sync, epoch, thread);
	ptrma_wait_add(sync, wait, needs_grant ? PTRMA_GOAL_GRANT : PTRMA_GOAL_NONE,
		       needs_grant ? epoch : NULL);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static struct ptrma_epoch *open_epoch(const struct ptrma_member *member)
{
	return member ? member->epoch : NULL;
}

int ptrma_sync_unlock(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch =
		open_epoch(ptrma_sync_reclaim(sync, ptrma_member_find(sync, rank)));

	if (sync->mode == PTRMA_MODE_LOCK_ALL)
		return PTRMA_MISUSE("unlock of one target within lock_all");
	if (!epoch || epoch->kind == PTRMA_EPOCH_START)
		return PTRMA_MISUSE("unlock without a lock on member %u", rank);

	ptrma_wait_add(sync, wait, PTRMA_GOAL_CLOSE, NULL);
	if (epoch->member->implicit)
		ptrma_epoch_close(epoch->member->implicit, wait);
	ptrma_epoch_close(epoch, wait);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static size_t awaited(const struct ptrma_sync_wait *wait, struct ptrma_op_count ops)
{
	return wait->local ? ops.borrowing : ops.all;
}

static void include(struct ptrma_sync_wait *wait, struct ptrma_epoch *epoch)
{
	size_t ops = awaited(wait, epoch->ops);

	wait->remaining += ops;
	if (ops || !wait->local)
		ptrma_epoch_hurry(epoch);
}

static void flush_member(struct ptrma_sync *sync, struct ptrma_member *member,
			 struct ptrma_epoch *epoch, bool local, struct ptrma_sync_wait *wait)
{
	/* A member that has never been touched has nothing to wait for. */
	ptrma_wait_add(sync, wait, member ? PTRMA_GOAL_FLUSH : PTRMA_GOAL_NONE, epoch);
	wait->member = member;
	wait->local = local;
	if (epoch)
		include(wait, epoch);
	if (member && sync->relaxed)
		wait->remaining = awaited(wait, member->ops);
	ptrma_work_queue_run(sync->work_queue);
}

int ptrma_sync_flush(struct ptrma_sync *sync, uint32_t rank, bool local,
		     struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch = open_epoch(ptrma_member_to_use(sync, rank));

	if (!sync->relaxed && sync->mode != PTRMA_MODE_LOCK_ALL &&
	    (sync->mode != PTRMA_MODE_LOCKS || !epoch))
		return PTRMA_MISUSE("flush without a lock on member %u", rank);
	if (!epoch && sync->mode == PTRMA_MODE_LOCK_ALL && ptrma_sync_epoch_for(sync, rank, &epoch))
		return -FI_ENOMEM;
	flush_member(sync, epoch ? epoch->member : ptrma_member_find(sync, rank), epoch, local,
		     wait);
	return 0;
}

int ptrma_sync_await_post(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_wait *wait)
{
	struct ptrma_member *member = ptrma_member_to_use(sync, rank);

	/* A flush that is for no operation, since those of the last epoch may be answered late. */
	ptrma_wait_add(sync, wait, PTRMA_GOAL_FLUSH, member->epoch);
	wait->member = member;
	wait->ticket = 0;
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

int ptrma_sync_flush_all(struct ptrma_sync *sync, bool local, struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch;

	if (!sync->relaxed)
		ptrma_sync_reclaim_all(sync);
	if (!sync->relaxed && sync->mode != PTRMA_MODE_LOCK_ALL && sync->mode != PTRMA_MODE_LOCKS)
		return PTRMA_MISUSE("flush without a lock on any member");
	ptrma_wait_add(sync, wait, PTRMA_GOAL_FLUSH, NULL);
	wait->local = local;
	if (sync->all.refused)
		wait->status = sync->all.failure;

	ptrma_list_for_each (&sync->busy, epoch, busy) {
		if (epoch == epoch->member->epoch)
			include(wait, epoch);
	}
	if (sync->relaxed)
		wait->remaining = awaited(wait, sync->ops);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}
