/* SPDX-License-Identifier: MIT */
/*
 * A fence: this member's operations complete, and then all meet in a dissemination barrier. In
 * round r each sends a message to the member 2^r places on. A failure rides on the messages, so all
 * learn of it.
 */

#include "sync/internal.h"

static int check_fence(struct ptrma_sync *sync, uint64_t flags)
{
	enum ptrma_mode mode = ptrma_sync_binding_mode(sync);

	if (sync->fence.awaited)
		return PTRMA_MISUSE("fence while another fence is being waited for");
	if (sync->fence.unclaimed || sync->relaxed)
		return 0;
	if (mode == PTRMA_MODE_LOCKS || mode == PTRMA_MODE_LOCK_ALL)
		return PTRMA_MISUSE("fence within a lock");
	if (mode == PTRMA_MODE_START || sync->exposure.open)
		return PTRMA_MISUSE("fence within start or post");
	if (mode == PTRMA_MODE_FENCE && (flags & FI_PTRMA_NOPRECEDE))
		return PTRMA_MISUSE("fence with FI_PTRMA_NOPRECEDE after operations");
	return 0;
}

/* The epochs that calls have opened stay open, but their operations complete. */
static void drain_open_epochs(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	sync->fence.ops = sync->ops.all;
	sync->fence.drain.ticket = ++sync->clock;
	ptrma_list_for_each (&sync->busy, epoch, busy) {
		if (epoch->ops.all && epoch == epoch->member->epoch)
			ptrma_epoch_hurry(epoch);
	}
}

/* Operations from now on open new ones, which wait for the fence. */
static void close_implicit(struct ptrma_sync *sync)
{
	ptrma_sync_reclaim_all(sync);
	sync->fence.keeps_epochs = false;
	ptrma_sync_close_implicit(sync, &sync->fence.drain);
}

void ptrma_fence_give_up(struct ptrma_sync *sync)
{
	sync->fence.awaited = false;
	sync->fence.unclaimed = true;
	if (sync->fence.keeps_epochs)
		close_implicit(sync);
}

static void begin(struct ptrma_sync *sync, uint64_t flags)
{
	const uint64_t neither = FI_PTRMA_NOPRECEDE | FI_PTRMA_NOSUCCEED;
	struct ptrma_fence *fence = &sync->fence;

	/* The members of a relaxed window may disagree on the flags. */
	fence->running = sync->relaxed || (flags & neither) != neither;
	fence->number += fence->running;
	fence->round = 0;
	fence->follows = false;
	fence->failure = fence->drain.status = PTRMA_OK;
	/* The caller posts nothing meanwhile, and its next operation then finds its permit. */
	fence->keeps_epochs = sync->relaxed && !(flags & FI_PTRMA_ASYNC);
	fence->is_local = fence->keeps_epochs && (flags & FI_PTRMA_LOCAL);
	if (!fence->keeps_epochs)
		close_implicit(sync);
	if (sync->relaxed) {
		drain_open_epochs(sync);
	} else {
		ptrma_sync_drop_failed(sync);
		sync->mode = flags & FI_PTRMA_NOSUCCEED ? PTRMA_MODE_NONE : PTRMA_MODE_FENCE;
	}
}

int ptrma_sync_fence(struct ptrma_sync *sync, uint64_t flags, struct ptrma_sync_wait *wait)
{
	struct ptrma_fence *fence = &sync->fence;
	int ret;

	if (!sync->relaxed)
		ptrma_sync_reclaim_all(sync);
	ret = check_fence(sync, flags);
	if (ret)
		return ret;
	if (!fence->unclaimed)
		begin(sync, flags);
	fence->awaited = true;
	ptrma_wait_add(sync, wait, PTRMA_GOAL_FENCE, NULL);
	ptrma_work_queue_run(sync->work_queue);
	return 0;
}

static uint32_t neighbour(const struct ptrma_sync *sync, unsigned int round, bool onward)
{
	uint64_t step = UINT64_C(1) << round,
		 rank = sync->rank + (onward ? step : sync->count - step);

	return (uint32_t)(rank < sync->count ? rank : rank - sync->count);
}

uint32_t ptrma_fence_source(const struct ptrma_sync *sync, unsigned int round)
{
	return neighbour(sync, round, false);
}

static bool is_round(const struct ptrma_sync *sync, unsigned int round)
{
	return round < ptrma_log2_up(sync->count);
}

static bool awaits_msg(const struct ptrma_fence *fence)
{
	return fence->running && fence->sent && fence->rounds[fence->round].heard < fence->number;
}

/* Makes sure that the round ends even if its message cannot come. */
static void watch_source(struct ptrma_sync *sync)
{
	const struct ptrma_fence *fence = &sync->fence;
	uint32_t source = neighbour(sync, fence->round, false);

	if (!awaits_msg(fence))
		return;
	if (fence->rounds[fence->round].unsure)
		ptrma_sync_tell(sync, source,
				(struct ptrma_sync_msg){ PTRMA_SYNC_QUERY_FENCE, fence->round,
							 .number = fence->number });
	else
		sync->actions->watch(sync, source);
}

static void lose_round(struct ptrma_fence *fence, enum ptrma_status status)
{
	fence->lost = true;
	ptrma_status_merge(&fence->failure, status);
}

void ptrma_fence_doubt(struct ptrma_sync *sync)
{
	for (unsigned int round = 0; is_round(sync, round); round++)
		sync->fence.rounds[round].unsure = true;
}

void ptrma_fence_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		      enum ptrma_status status)
{
	struct ptrma_fence *fence = &sync->fence;

	for (unsigned int round = 0; is_round(sync, round); round++) {
		if (!loss_of(sync, neighbour(sync, round, false), arg))
			continue;
		fence->rounds[round].unsure = true;
		if (round == fence->round && awaits_msg(fence))
			lose_round(fence, status);
	}
}

void ptrma_fence_answered(struct ptrma_sync *sync, const struct ptrma_sync_msg *msg,
			  enum ptrma_status status)
{
	struct ptrma_fence *fence = &sync->fence;
	struct ptrma_sent_msgs *sent = &fence->rounds[msg->round].onward;

	if (msg->type == PTRMA_SYNC_FENCE) {
		fence->unanswered--;
		sent->unanswered--;
		sent->status = status;
		/* Under FI_PTRMA_LOCAL its fence may have returned. */
		ptrma_status_merge(fence->running && msg->number == fence->number
					   ? &fence->failure
					   : &sync->late_error,
				   status);
		/* Whoever lacks the window sends no messages either. */
		if (status == PTRMA_NO_WINDOW) {
			ptrma_fence_doubt(sync);
			watch_source(sync);
		}
	} else if (awaits_msg(fence) && msg->number == fence->number &&
		   msg->round == fence->round) {
		if (status == PTRMA_LOCK_BUSY)
			watch_source(sync);
		else if (status)
			lose_round(fence, status);
	}
}

enum ptrma_status ptrma_fence_received(struct ptrma_sync *sync, uint32_t rank,
				       const struct ptrma_sync_msg *msg)
{
	bool query = msg->type == PTRMA_SYNC_QUERY_FENCE;
	struct ptrma_fence_round *round;

	if (!is_round(sync, msg->round) || rank != neighbour(sync, msg->round, query))
		return PTRMA_OTHER_MEMBERS;
	round = &sync->fence.rounds[msg->round];
	if (query)
		return ptrma_sent_msg_fate(&round->onward, msg->number);
	if (msg->number <= round->heard)
		return PTRMA_OK;
	round->unsure = false;
	round->heard = msg->number;
	if (msg->status)
		round->failure = msg->status;
	else
		round->sound = msg->number;
	return PTRMA_OK;
}

/* Of operations that its first message has followed. With one round, only their buffers matter. */
static bool needs_acks(const struct ptrma_sync *sync)
{
	return is_round(sync, 1) || sync->ops.borrowing;
}

static void send_onward(struct ptrma_sync *sync, unsigned int round,
			const struct ptrma_epoch *after)
{
	struct ptrma_fence *fence = &sync->fence;
	const struct ptrma_sync_msg msg = { PTRMA_SYNC_FENCE,
					    round,
					    fence->failure,
					    fence->number,
					    fence->is_local && !(after && needs_acks(sync)),
					    after };

	fence->unanswered++;
	fence->rounds[round].onward.number = fence->number;
	fence->rounds[round].onward.unanswered++;
	ptrma_sync_tell(sync, neighbour(sync, round, true), msg);
}

/* False while the round's message has not come. */
static bool play_round(struct ptrma_sync *sync)
{
	struct ptrma_fence *fence = &sync->fence;
	const struct ptrma_fence_round *round = &fence->rounds[fence->round];

	if (!fence->sent) {
		fence->sent = true;
		send_onward(sync, fence->round, NULL);
		watch_source(sync);
	}
	if (round->heard < fence->number && !fence->lost)
		return false;
	/* A sound message of a later fence shows as well that all behind it have reached ours. */
	if (round->sound < fence->number)
		ptrma_status_merge(&fence->failure, round->failure);
	fence->sent = fence->lost = false;
	return true;
}

static bool play_round_at_once(struct ptrma_sync *sync, unsigned int looks)
{
	struct ptrma_fence *fence = &sync->fence;
	struct ptrma_fence_round *round = &fence->rounds[fence->round];
	const struct ptrma_sync_msg msg = { PTRMA_SYNC_FENCE, fence->round,
					    .number = fence->number };
	const uint32_t source = neighbour(sync, fence->round, false);
	uint64_t heard;

	if (round->unsure || round->heard != round->sound ||
	    !sync->actions->store(sync, neighbour(sync, fence->round, true), &msg))
		return false;
	round->onward.number = fence->number;
	round->onward.status = PTRMA_OK;
	while ((heard = sync->actions->load(sync, source, &msg)) < fence->number && --looks)
		ptrma_cpu_relax();
	round->heard = round->sound = ptrma_max(round->heard, heard);
	fence->sent = round->heard < fence->number;
	return !fence->sent;
}

enum ptrma_attempt ptrma_sync_fence_at_once(struct ptrma_sync *sync, unsigned int looks)
{
	struct ptrma_fence *fence = &sync->fence;

	if (!sync->relaxed || fence->running || fence->awaited || fence->unclaimed ||
	    fence->unanswered || fence->lost_ops || sync->late_error ||
	    !ptrma_list_empty(&sync->busy))
		return PTRMA_ATTEMPT_REFUSED;
	begin(sync, 0);
	for (; is_round(sync, fence->round); fence->round++) {
		if (!play_round_at_once(sync, looks)) {
			fence->unclaimed = true;
			watch_source(sync);
			return PTRMA_ATTEMPT_REFUSED;
		}
	}
	fence->running = false;
	return PTRMA_ATTEMPT_DONE;
}

/* No connection ends with a window, so nothing else would tell those who wait for our messages. */
void ptrma_fence_abandon(struct ptrma_sync *sync)
{
	struct ptrma_fence *fence = &sync->fence;

	if (!fence->running)
		return;
	fence->running = false;
	ptrma_status_merge(&fence->failure, PTRMA_NO_WINDOW);
	for (unsigned int round = fence->round + fence->sent; is_round(sync, round); round++)
		send_onward(sync, round, NULL);
}

/*
 * The first message need not wait for operations that it can follow. A member that hears of us by
 * way of its receiver does so after these are applied, and the other rounds still wait for them.
 */
static void follow_operations(struct ptrma_sync *sync)
{
	const struct ptrma_member *next = ptrma_member_find(sync, neighbour(sync, 0, true));
	struct ptrma_epoch *epoch = next ? next->implicit : NULL;
	struct ptrma_fence *fence = &sync->fence;

	if (!epoch || epoch->state != PTRMA_EPOCH_GRANTED || epoch->ops.all != sync->ops.all ||
	    fence->lost_ops || !sync->actions->can_follow(epoch))
		return;
	fence->sent = fence->follows = true;
	send_onward(sync, 0, epoch);
	watch_source(sync);
}

static bool is_draining(const struct ptrma_sync *sync)
{
	const struct ptrma_fence *fence = &sync->fence;

	return fence->drain.remaining || (fence->ops && (!fence->follows || needs_acks(sync)));
}

void ptrma_fence_advance(struct ptrma_sync *sync)
{
	struct ptrma_fence *fence = &sync->fence;
	struct ptrma_epoch *epoch;

	if (fence->ops && fence->is_local && !fence->sent && !fence->round && is_round(sync, 0))
		follow_operations(sync);
	if (is_draining(sync))
		return;
	ptrma_status_merge(&fence->failure, fence->lost_ops);
	fence->lost_ops = PTRMA_OK;
	for (; is_round(sync, fence->round); fence->round++) {
		if (!play_round(sync))
			return;
	}
	/*
	 * Until our messages are acknowledged, our exit could reach a neighbour first and look like
	 * death.
	 */
	if (fence->unanswered && !fence->is_local)
		return;
	fence->running = false;
	ptrma_list_for_each (&sync->busy, epoch, busy) {
		if (epoch->kind == PTRMA_EPOCH_IMPLICIT && !ptrma_epoch_decided(epoch))
			ptrma_epoch_touch(epoch);
	}
}
