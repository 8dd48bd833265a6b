/* SPDX-License-Identifier: MIT */
/* The machine as a whole: its beginning and end, and the events that come from outside. */

#include "sync/internal.h"

#include <stdlib.h>

static size_t page_count(const struct ptrma_sync *sync)
{
	return sync->count / PTRMA_MEMBERS_PER_PAGE + 1;
}

bool ptrma_sync_init(struct ptrma_sync *sync, const struct ptrma_sync_actions *actions,
		     struct ptrma_work_queue *work_queue, uint32_t rank, uint32_t count)
{
	*sync = (struct ptrma_sync){
		.actions = actions, .work_queue = work_queue, .rank = rank, .count = count
	};
	ptrma_list_init(&sync->members);
	ptrma_list_init(&sync->delegated);
	ptrma_list_init(&sync->expected);
	ptrma_list_init(&sync->busy);
	ptrma_list_init(&sync->open);
	ptrma_list_init(&sync->implicit);
	ptrma_list_init(&sync->others);
	ptrma_list_init(&sync->spare);
	ptrma_list_init(&sync->waits);
	ptrma_list_init(&sync->due);
	ptrma_list_init(&sync->all.order.node);
	sync->pages = calloc(1, page_count(sync) * sizeof(*sync->pages) +
					ptrma_log2_up(count) * sizeof(*sync->fence.rounds));
	if (!sync->pages)
		return false;
	sync->fence.rounds = (struct ptrma_fence_round *)(sync->pages + page_count(sync));
	return true;
}

static void destroy(struct ptrma_sync *sync)
{
	assert(ptrma_list_empty(&sync->delegated) && ptrma_list_empty(&sync->busy));
	while (!ptrma_list_empty(&sync->members))
		free(ptrma_list_pop(&sync->members, struct ptrma_member, node));
	for (size_t page = 0; page < page_count(sync); page++)
		free(sync->pages[page]);
	free(sync->pages);
	while (!ptrma_list_empty(&sync->spare))
		free(ptrma_list_pop(&sync->spare, struct ptrma_epoch, node));
	ptrma_list_remove(&sync->due);
	sync->actions->closed(sync);
}

static void advance(struct ptrma_sync *sync)
{
	if (sync->all.pending)
		ptrma_lock_all_advance(sync);
	if (sync->fence.running)
		ptrma_fence_advance(sync);
	ptrma_waits_advance(sync);
	if (sync->closed && !sync->unanswered && ptrma_list_empty(&sync->others))
		destroy(sync);
}

void ptrma_work_queue_init(struct ptrma_work_queue *work_queue)
{
	ptrma_list_init(&work_queue->lock_order);
	ptrma_list_init(&work_queue->epochs);
	ptrma_list_init(&work_queue->syncs);
	atomic_init(&work_queue->ordered, 0);
	work_queue->advance = advance;
	work_queue->running = false;
}

/* They go on without it. A lock that was never granted is withdrawn; a start keeps its place. */
static void leave_closing_epochs(struct ptrma_sync *sync, struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch;

	ptrma_list_for_each (&sync->others, epoch, node) {
		if (epoch->closer != wait)
			continue;
		epoch->closer = NULL;
		epoch->abandoned |= epoch->kind == PTRMA_EPOCH_LOCK && !ptrma_epoch_decided(epoch);
		ptrma_epoch_touch(epoch);
	}
}

PTRMA_OUT_OF_LINE void ptrma_sync_give_up(struct ptrma_sync *sync, struct ptrma_sync_wait *wait,
					  enum ptrma_status status)
{
	if (wait->goal == PTRMA_GOAL_GRANT) {
		wait->epoch->abandoned = true;
		if (!wait->epoch->closed_at)
			ptrma_epoch_close(wait->epoch, NULL);
		ptrma_epoch_touch(wait->epoch);
	} else if (wait == sync->all.wait) {
		ptrma_lock_all_withdraw(sync, status);
	} else if (wait->goal == PTRMA_GOAL_FENCE) {
		ptrma_fence_give_up(sync);
	} else if (wait->goal == PTRMA_GOAL_EXPOSURE) {
		sync->exposure.awaited = false;
	}
	leave_closing_epochs(sync, wait);
	wait->status = status;
	ptrma_wait_end(wait);
	ptrma_work_queue_run(sync->work_queue);
}

void ptrma_sync_failure_read(struct ptrma_sync *sync, const struct ptrma_sync_wait *wait)
{
	struct ptrma_epoch *epoch;

	if (sync->all.refused && sync->all.ended_by == wait)
		ptrma_sync_switch(sync, PTRMA_MODE_NONE, NULL);
	ptrma_list_for_each (&sync->open, epoch, node) {
		if (epoch->reported && epoch->ended_by == wait)
			ptrma_epoch_close(epoch, NULL);
	}
	ptrma_work_queue_run(sync->work_queue);
}

int ptrma_sync_may_close(struct ptrma_sync *sync)
{
	ptrma_sync_reclaim_all(sync);
	if (!ptrma_list_empty(&sync->waits))
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "closing a window while a call on it is pending");
	if ((sync->exposure.open && !sync->relaxed) ||
	    (ptrma_sync_binding_mode(sync) && (sync->relaxed || !sync->fence.unclaimed)))
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL, "closing a window in an open epoch");
	return 0;
}

void ptrma_sync_close(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	ptrma_sync_switch(sync, PTRMA_MODE_NONE, NULL);
	ptrma_sync_close_implicit(sync, NULL);
	/* What they wait for will not be delivered to a closed window. */
	ptrma_list_for_each (&sync->others, epoch, node) {
		epoch->abandoned |= !ptrma_epoch_decided(epoch);
		ptrma_epoch_touch(epoch);
	}
	ptrma_fence_abandon(sync);
	sync->closed = true;
	ptrma_sync_touch(sync);
	ptrma_work_queue_run(sync->work_queue);
}

int ptrma_sync_epoch_for(struct ptrma_sync *sync, uint32_t rank, struct ptrma_epoch **epoch)
{
	struct ptrma_member *member = ptrma_member_to_use(sync, rank);
	bool under_lock_all = sync->mode == PTRMA_MODE_LOCK_ALL;

	*epoch = member ? member->epoch : NULL;
	if (!*epoch && member && !under_lock_all)
		*epoch = member->implicit;
	if (*epoch || (!under_lock_all && sync->mode != PTRMA_MODE_FENCE && !sync->relaxed))
		return 0;
	member = ptrma_member_get(sync, rank);
	if (!member || ptrma_epochs_reserve(sync, 1))
		return -FI_ENOMEM;
	*epoch = ptrma_epoch_open(sync, member,
				  under_lock_all ? PTRMA_EPOCH_FREE : PTRMA_EPOCH_IMPLICIT, 0);
	if (sync->all.refused)
		(*epoch)->failure = sync->all.failure;
	else if (sync->all.shares && !sync->all.pending)
		(*epoch)->failure = sync->all.shares[rank]->failure;
	else if (sync->all.home && !sync->all.pending)
		(*epoch)->failure = sync->all.home->failure;
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static bool is_of_fence(const struct ptrma_sync_msg *msg)
{
	return msg->type == PTRMA_SYNC_FENCE || msg->type == PTRMA_SYNC_QUERY_FENCE;
}

void ptrma_sync_answered(struct ptrma_sync *sync, struct ptrma_epoch *epoch, uint32_t rank,
			 const struct ptrma_sync_msg *msg, enum ptrma_status status)
{
	assert(epoch ? epoch->unanswered : sync->unanswered);
	if (epoch) {
		epoch->unanswered--;
		epoch->answered = true;
		ptrma_status_merge(&epoch->failure, status);
		ptrma_epoch_touch(epoch);
	} else {
		if (is_of_fence(msg))
			ptrma_fence_answered(sync, msg, status);
		else
			ptrma_pscw_answered(sync, rank, msg, status);
		sync->unanswered--;
		ptrma_sync_touch(sync);
	}
	ptrma_work_queue_run(sync->work_queue);
}

enum ptrma_status ptrma_sync_received(struct ptrma_sync *sync, uint32_t rank,
				      const struct ptrma_sync_msg *msg)
{
	enum ptrma_status status = is_of_fence(msg) ? ptrma_fence_received(sync, rank, msg)
						    : ptrma_pscw_received(sync, rank, msg);

	ptrma_sync_touch(sync);
	ptrma_work_queue_run(sync->work_queue);
	return status;
}

void ptrma_sync_retain(struct ptrma_sync *sync)
{
	sync->unanswered++;
}

void ptrma_sync_release(struct ptrma_sync *sync)
{
	sync->unanswered--;
	ptrma_sync_touch(sync);
	ptrma_work_queue_run(sync->work_queue);
}

void ptrma_sync_hurry(struct ptrma_sync *sync)
{
	struct ptrma_lock_order *order;

	ptrma_list_for_each (&sync->work_queue->lock_order, order, node) {
		if (order->sync == sync && order->epoch)
			ptrma_epoch_hurry(order->epoch);
	}
	ptrma_work_queue_run(sync->work_queue);
}

void ptrma_sync_opened_late(struct ptrma_sync *sync)
{
	sync->unsure = true;
	ptrma_fence_doubt(sync);
}

/* The least loss that fails it: its target has let go of the lock, or given up the exposure. */
static enum ptrma_loss fatal_loss(const struct ptrma_epoch *epoch)
{
	if (epoch->kind == PTRMA_EPOCH_START)
		return epoch->state == PTRMA_EPOCH_ENDED ? PTRMA_LOSS_NONE : PTRMA_LOSS_INBOUND;
	if (epoch->state != PTRMA_EPOCH_GRANTED || epoch->kind == PTRMA_EPOCH_IMPLICIT)
		return PTRMA_LOSS_NONE;
	return epoch->kind != PTRMA_EPOCH_FREE || epoch->sync->all.shares || epoch->sync->all.home
		       ? PTRMA_LOSS_OUTBOUND
		       : PTRMA_LOSS_NONE;
}

void ptrma_sync_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		     enum ptrma_status status)
{
	struct ptrma_list *lists[] = { &sync->open, &sync->others };
	struct ptrma_epoch *epoch;

	ptrma_sync_reclaim_all(sync);
	for (size_t i = 0; i < count_of(lists); i++) {
		ptrma_list_for_each (lists[i], epoch, node) {
			enum ptrma_loss fatal = fatal_loss(epoch);

			if (fatal && loss_of(sync, epoch->member->rank, arg) >= fatal) {
				ptrma_status_merge(&epoch->failure, status);
				ptrma_epoch_touch(epoch);
			}
		}
	}
	ptrma_lock_all_lost(sync);
	ptrma_pscw_lost(sync, loss_of, arg, status);
	ptrma_fence_lost(sync, loss_of, arg, status);
	ptrma_sync_touch(sync);
	ptrma_work_queue_run(sync->work_queue);
}
