/* SPDX-License-Identifier: MIT */
/* The order of operations as the owner's own loads see it. tests/model/order.pml checks this. */
#ifndef PTRMA_LOCAL_ORDER_H
#define PTRMA_LOCAL_ORDER_H

#include <stdatomic.h>

/*
 * Between two operations. On a weakly ordered CPU, an owner that polls a flag could otherwise see
 * it before the data that was written first. On x86 it is no instruction.
 */
static inline void ptrma_order_writes(void)
{
	/* ThreadSanitizer has no fences, and a stand-in would hide races between all accesses. */
#ifndef __SANITIZE_THREAD__
	atomic_thread_fence(memory_order_release);
#endif
}

#endif
