/* SPDX-License-Identifier: MIT */
/*
 * Tells a burst of operations from single ones. On the private memory of a rank that computes, a
 * single operation is quickest as a copy by the kernel. Many are quicker through the ring, with one
 * wake-up of the target's thread, which is what FI_MORE asks for.
 */
#ifndef PTRMA_MPI_BURST_H
#define PTRMA_MPI_BURST_H

#include "relaxed.h"

#include <stdbool.h>
#include <stdint.h>

/* Zero at first. All of it is a hint, so threads need no order among them. */
struct burst {
	atomic_uint round, operations;
	atomic_bool is_on;
	_Atomic uint64_t timed_at;
};

/* Odd while some member is counting operations. */
extern atomic_uint burst_waits __attribute__((visibility("hidden")));

/* For a wait or test of requests. It stores nothing in a program that has no use for that. */
static inline void burst_end_all(void)
{
	unsigned int waits = LOAD(burst_waits);

	if (waits & 1)
		STORE(burst_waits, waits + 1);
}

/*
 * Counts an operation, and returns whether it is part of a burst. `calls` counts the window's
 * synchronization calls, each of which ends a round.
 */
bool burst_count(struct burst *burst, unsigned int calls);

#endif
