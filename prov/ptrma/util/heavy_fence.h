/* SPDX-License-Identifier: MIT */
/*
 * Asymmetric fences. Where one side of "announce, then look" runs all the time and the other
 * seldom, the first takes a light fence, which only binds the compiler. The second takes a heavy
 * one, by which the kernel runs a full fence in every thread of the first (membarrier(2)).
 */
#ifndef PTRMA_UTIL_HEAVY_FENCE_H
#define PTRMA_UTIL_HEAVY_FENCE_H

#include <stdatomic.h>
#include <stdbool.h>

static inline void ptrma_light_fence(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

/* Whether the kernel lets this process take heavy fences. */
bool ptrma_heavy_fence_exists(void);

/*
 * Whether heavy fences reach this process, so that it may take light ones. The first call starts to
 * register it, which takes the kernel tens of milliseconds.
 */
bool ptrma_heavy_fence_reaches_us(void);

/* For this process's threads, and for those of all processes that are registered. */
void ptrma_heavy_fence(void);
void ptrma_heavy_fence_everywhere(void);

#endif
