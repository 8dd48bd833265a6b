/* SPDX-License-Identifier: MIT */
#include "util/run_time.h"

#include <stdatomic.h>

#define LONGEST_GAP (2 * PTRMA_RUN_TIME_TICK)

/* How far the clock is behind ptrma_now(), and its latest reading. */
static _Atomic uint64_t behind, last;

uint64_t ptrma_run_time(void)
{
	for (;;) {
		/* In this order, a thread that is preempted here finds no gap that others have
		 * filled. */
		uint64_t lag = atomic_load(&behind);
		uint64_t time = ptrma_now() - lag;
		uint64_t before = atomic_load(&last);

		if (time <= before)
			return before;
		/* A gap is cut to one tick, so that the next round is well within the limit. */
		if (time - before > LONGEST_GAP)
			atomic_compare_exchange_strong(&behind, &lag,
						       lag + (time - before) - PTRMA_RUN_TIME_TICK);
		else if (atomic_compare_exchange_strong(&last, &before, time))
			return time;
	}
}

uint64_t ptrma_run_time_wake_at(uint64_t timeout)
{
	const uint64_t time = ptrma_run_time();

	return time < timeout ? ptrma_now() + ptrma_min(timeout - time, PTRMA_RUN_TIME_TICK) : 0;
}
