/* SPDX-License-Identifier: MIT */
/*
 * A fence: this member's operations complete, and then all meet in a dissemination barrier. In
 * round r each signals the member 2^r places on. A failure rides on the signals, so all learn of
 * it.
 */

#include "sync/parts.h"

static int check_fence(struct ptrma_sync *sync, uint64_t flags)
{
	enum ptrma_mode mode = ptrma_sync_binding_mode(sync);

	if (sync->fence.awaited)
		return PTRMA_MISUSE("fence while another fence is being waited for");
	if (sync->fence.unclaimed)
		return 0;
	if (mode == PTRMA_MODE_LOCKS || mode == PTRMA_MODE_LOCK_ALL)
		return PTRMA_MISUSE("fence within a lock");
	if (mode == PTRMA_MODE_START || sync->exposure.open)
		return PTRMA_MISUSE("fence within start or post");
	if (mode == PTRMA_MODE_FENCE && (flags & FI_PTRMA_NOPRECEDE))
		return PTRMA_MISUSE("fence with FI_PTRMA_NOPRECEDE after operations");
	return 0;
}

int ptrma_sync_fence(struct ptrma_sync *sync, uint64_t flags, struct ptrma_sync_wait *wait)
{
	const uint64_t neither = FI_PTRMA_NOPRECEDE | FI_PTRMA_NOSUCCEED;
	struct ptrma_fence *fence = &sync->fence;
	int ret = check_fence(sync, flags);

	if (ret)
		return ret;
	if (!fence->unclaimed) {
		fence->running = (flags & neither) != neither;
		fence->round = 0;
		fence->failure = fence->drain.status = PTRMA_OK;
		ptrma_sync_switch(sync,
				  flags & FI_PTRMA_NOSUCCEED ? PTRMA_MODE_NONE : PTRMA_MODE_FENCE,
				  &fence->drain);
	}
	fence->awaited = true;
	ptrma_wait_add(sync, wait, PTRMA_GOAL_FENCE, NULL);
	ptrma_agenda_run(sync->agenda);
	return 0;
}

static uint32_t neighbour(const struct ptrma_sync *sync, unsigned int round, bool onward)
{
	uint64_t step = UINT64_C(1) << round;

	return (uint32_t)((sync->rank + (onward ? step : sync->count - step)) % sync->count);
}

static bool is_round(const struct ptrma_sync *sync, unsigned int round)
{
	return round < PTRMA_FENCE_ROUNDS && UINT64_C(1) << round < sync->count;
}

uint32_t ptrma_fence_source(const struct ptrma_sync *sync)
{
	return neighbour(sync, sync->fence.round, false);
}

enum ptrma_status ptrma_fence_signalled(struct ptrma_sync *sync, uint32_t rank,
					const struct ptrma_signal *signal)
{
	struct ptrma_fence *fence = &sync->fence;
	unsigned int round = signal->round;

	if (!is_round(sync, round) || rank != neighbour(sync, round, false))
		return PTRMA_OTHER_MEMBERS;
	/* Only when fences fail at once does a neighbour get further ahead. */
	if (fence->arrived[round] == count_of(fence->arrivals[round]))
		return signal->status ? signal->status : PTRMA_PROTOCOL;
	fence->arrivals[round][fence->arrived[round]++] = (uint8_t)signal->status;
	return PTRMA_OK;
}

/* False while the round's signal has not come. */
static bool play_round(struct ptrma_sync *sync)
{
	struct ptrma_fence *fence = &sync->fence;
	uint8_t *arrivals = fence->arrivals[fence->round];

	if (!fence->sent) {
		const struct ptrma_signal signal = { PTRMA_NOTE_FENCE, fence->round,
						     fence->failure };

		fence->sent = true;
		fence->calls++;
		sync->calls++;
		sync->actions->tell(sync, neighbour(sync, fence->round, true), &signal, NULL);
		if (!fence->arrived[fence->round])
			sync->actions->watch(sync, ptrma_fence_source(sync));
	}
	if (fence->arrived[fence->round]) {
		ptrma_status_merge(&fence->failure, (enum ptrma_status)arrivals[0]);
		arrivals[0] = arrivals[1];
		fence->arrived[fence->round]--;
	} else if (!fence->lost) {
		return false;
	}
	fence->sent = fence->lost = false;
	return true;
}

void ptrma_fence_advance(struct ptrma_sync *sync)
{
	struct ptrma_fence *fence = &sync->fence;

	if (fence->drain.remaining)
		return;
	for (; is_round(sync, fence->round); fence->round++) {
		if (!play_round(sync))
			return;
	}
	/* Until our signals are acknowledged, our exit could reach a neighbour first and look like
	 * death. */
	if (fence->calls)
		return;
	fence->running = false;
	ptrma_sync_touch_open(sync);
}
