/* SPDX-License-Identifier: MIT */
/* Calls that are waiting for something, and the operations that flushes wait for. */

#include "sync/internal.h"

void ptrma_wait_add(struct ptrma_sync *sync, struct ptrma_sync_wait *wait, enum ptrma_goal goal,
		    struct ptrma_epoch *epoch)
{
	*wait = (struct ptrma_sync_wait){
		.done = wait->done, .goal = goal, .epoch = epoch, .ticket = ++sync->clock
	};
	if (epoch)
		epoch->watchers++;
	ptrma_list_append(&sync->waits, &wait->node);
	ptrma_sync_touch(sync);
}

static void count_up(struct ptrma_op_count *ops, bool borrows)
{
	ops->all++;
	ops->borrowing += borrows;
}

static void count_down(struct ptrma_op_count *ops, bool borrows)
{
	assert(ops->all && ops->borrowing >= borrows);
	ops->all--;
	ops->borrowing -= borrows;
}

uint64_t ptrma_sync_op_posted(struct ptrma_epoch *epoch, bool borrows)
{
	/* A caller that posts without waiting for the grant may well go on after the failure. */
	epoch->ended_by = NULL;
	if (epoch->kind == PTRMA_EPOCH_FREE)
		epoch->sync->all.ended_by = NULL;
	ptrma_epoch_set_busy(epoch);
	count_up(&epoch->ops, borrows);
	count_up(&epoch->member->ops, borrows);
	count_up(&epoch->sync->ops, borrows);
	return ++epoch->sync->clock;
}

/* Whether the epoch is one of those that a flush is for. */
static bool covers(const struct ptrma_sync_wait *wait, const struct ptrma_epoch *epoch)
{
	if (wait->goal != PTRMA_GOAL_FLUSH)
		return false;
	if (epoch->sync->relaxed)
		return !wait->member || wait->member == epoch->member;
	return wait->epoch ? wait->epoch == epoch
			   : !epoch->closed_at || epoch->closed_at > wait->ticket;
}

void ptrma_sync_op_done(struct ptrma_epoch *epoch, uint64_t ticket, bool borrows,
			enum ptrma_status status)
{
	struct ptrma_sync *sync = epoch->sync;
	struct ptrma_sync_wait *wait;

	count_down(&epoch->ops, borrows);
	count_down(&epoch->member->ops, borrows);
	count_down(&sync->ops, borrows);
	ptrma_status_merge(&epoch->error, status);
	ptrma_epoch_clear_busy(epoch);
	if (status && epoch->kind == PTRMA_EPOCH_IMPLICIT && !ptrma_status_is_refusal(status))
		sync->fence.lost_ops = status;
	if (ticket < sync->fence.drain.ticket && !--sync->fence.ops)
		ptrma_sync_touch(sync);
	else if (!epoch->closed_at && ptrma_list_empty(&sync->waits))
		return;
	ptrma_list_for_each (&sync->waits, wait, node) {
		if (ticket < wait->ticket && (borrows || !wait->local) && covers(wait, epoch)) {
			ptrma_status_merge(&wait->status, status);
			if (!--wait->remaining)
				ptrma_sync_touch(sync);
		}
	}
	if (epoch->closed_at)
		ptrma_epoch_touch(epoch);
	ptrma_work_queue_run(sync->work_queue);
}

static bool flushed(const struct ptrma_sync *sync, const struct ptrma_sync_wait *wait)
{
	if (wait->remaining || wait->local)
		return !wait->remaining;
	if (sync->all.pending)
		return false;
	/*
	 * A single lock of a relaxed window may be another thread's. To wait for its grant would
	 * deadlock with a holder that wants one of the caller's locks.
	 */
	if (!wait->member)
		return !sync->ungranted || (sync->relaxed && sync->mode != PTRMA_MODE_LOCK_ALL);
	return !wait->epoch || ptrma_epoch_decided(wait->epoch);
}

static bool reached(const struct ptrma_sync *sync, const struct ptrma_sync_wait *wait)
{
	switch (wait->goal) {
	case PTRMA_GOAL_GRANT:
		return ptrma_epoch_decided(wait->epoch);
	case PTRMA_GOAL_LOCK_ALL:
		return sync->all.wait != wait && !wait->remaining;
	case PTRMA_GOAL_FLUSH:
		return flushed(sync, wait);
	case PTRMA_GOAL_FENCE:
		return !sync->fence.running;
	case PTRMA_GOAL_EXPOSURE:
		return !sync->exposure.missing;
	default:
		return !wait->remaining;
	}
}

static void report(struct ptrma_sync_wait *wait, struct ptrma_epoch *epoch)
{
	if (!epoch)
		return;
	ptrma_status_merge(&wait->status, epoch->failure ? epoch->failure : epoch->error);
	epoch->error = PTRMA_OK;
	epoch->reported = epoch->failure && epoch->kind == PTRMA_EPOCH_LOCK;
	ptrma_epoch_clear_busy(epoch);
}

static void report_all(struct ptrma_sync *sync, struct ptrma_sync_wait *wait, bool implicit_too)
{
	struct ptrma_epoch *epoch;

	ptrma_list_for_each (&sync->busy, epoch, busy) {
		if (epoch == epoch->member->epoch ||
		    (implicit_too && epoch == epoch->member->implicit))
			report(wait, epoch);
	}
}

/* A blocking lock that fails leaves no epoch open. */
static void collect(struct ptrma_sync *sync, struct ptrma_sync_wait *wait)
{
	if (wait->goal == PTRMA_GOAL_GRANT && wait->epoch->failure) {
		wait->status = wait->epoch->failure;
		if (wait->epoch->flags & FI_PTRMA_ASYNC)
			wait->epoch->reported = true;
		else if (!wait->epoch->closed_at)
			ptrma_epoch_close(wait->epoch, NULL);
	} else if (wait->goal == PTRMA_GOAL_GRANT) {
		wait->epoch->ended_by = NULL;
	} else if (wait->goal == PTRMA_GOAL_FLUSH && wait->member) {
		report(wait, wait->epoch);
		report(wait, wait->member->implicit);
	} else if (wait->goal == PTRMA_GOAL_FLUSH) {
		report_all(sync, wait, true);
	} else if (wait->goal == PTRMA_GOAL_FENCE) {
		wait->status = sync->fence.failure ? sync->fence.failure : sync->fence.drain.status;
		report_all(sync, wait, sync->fence.keeps_epochs);
		sync->fence.awaited = sync->fence.unclaimed = false;
	} else if (wait->goal == PTRMA_GOAL_EXPOSURE) {
		wait->status = sync->exposure.failure;
		sync->exposure = (struct ptrma_exposure){ .open = false };
	}
	if (!wait->status && (wait->goal == PTRMA_GOAL_CLOSE || wait->goal == PTRMA_GOAL_FENCE ||
			      (wait->goal == PTRMA_GOAL_FLUSH && !wait->member))) {
		wait->status = sync->late_error;
		sync->late_error = PTRMA_OK;
	}
}

void ptrma_wait_end(struct ptrma_sync_wait *wait)
{
	ptrma_list_remove(&wait->node);
	if (wait->epoch && !--wait->epoch->watchers && wait->epoch->closed_at)
		ptrma_epoch_touch(wait->epoch);
	wait->done(wait);
}

void ptrma_waits_advance(struct ptrma_sync *sync)
{
	struct ptrma_sync_wait *wait;

	ptrma_list_for_each (&sync->waits, wait, node) {
		if (reached(sync, wait)) {
			collect(sync, wait);
			ptrma_wait_end(wait);
		}
	}
}
