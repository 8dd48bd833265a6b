/* SPDX-License-Identifier: MIT */
#include "burst.h"

#include <time.h>

/* So many operations are timed together. They are a burst if little but their copies lay between.
 */
#define TIMED 4
#define TIMED_IN_BURST 16
#define TIMED_NS 24000
/* After a round with so many, the next is taken for a burst from its start. */
#define LONG_ROUND 16

atomic_uint burst_waits;

bool burst_count(struct burst *burst, unsigned int calls)
{
	unsigned int before = LOAD(burst->operations), waits = LOAD(burst_waits) | 1,
		     round = calls + waits;
	unsigned int timed;

	STORE(burst_waits, waits);

	if (LOAD(burst->round) != round) {
		STORE(burst->round, round);
		STORE(burst->is_on, LOAD(burst->is_on) && before >= LONG_ROUND);
		before = 0;
	}
	STORE(burst->operations, before + 1);
	/* Within a burst, far more fit into that time, and the clock would show. */
	timed = LOAD(burst->is_on) ? TIMED_IN_BURST : TIMED;
	/* Not the first of a round, for which its caller may well be waiting. */
	if ((before & (timed - 1)) == 1) {
		struct timespec time;
		uint64_t now;

		clock_gettime(CLOCK_MONOTONIC, &time);
		now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
		if (before > TIMED)
			STORE(burst->is_on, now - LOAD(burst->timed_at) < TIMED_NS);
		STORE(burst->timed_at, now);
	}
	return LOAD(burst->is_on);
}
