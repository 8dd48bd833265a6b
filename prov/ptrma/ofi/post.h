/* SPDX-License-Identifier: MIT */
/* The one routine through which every send, RMA and atomic operation goes, the extension's too. */
#ifndef PTRMA_OFI_POST_H
#define PTRMA_OFI_POST_H

#include "ofi/completion.h"

/* Our own bits in a transfer's flags. */
#define PTRMA_NEEDS_EPOCH (1ULL << 60)	/* it is refused outside an epoch of its window */
#define PTRMA_IS_TRIGGERED (1ULL << 61) /* its context is a struct ptrma_trigger */

/*
 * Order is decided here: a local operation may pass nothing that its context has posted to this
 * peer, and in an epoch it needs the grant. Acquire, to see what those have left behind.
 */
static inline bool ptrma_is_next_in_queue(const struct ptrma_handle *handle)
{
	return !atomic_load_explicit(handle->queue_busy, memory_order_acquire);
}

static inline bool ptrma_is_next_in_epoch(const struct ptrma_handle *handle)
{
	return ptrma_is_next_in_queue(handle) &&
	       (atomic_load_explicit(handle->permits, memory_order_acquire) & PTRMA_MAY_ACCESS);
}

/* Without the mutex. `handle` is for this target and key; with NULL, the context's is used. */
int ptrma_post(struct ptrma_ctx *ctx, struct ptrma_handle *handle,
	       const struct ptrma_transfer *transfer);

/* The same for a send, or with CQ data. It is inlined whole into a specialized call. */
int ptrma_post_with_mutex(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer);

/* With the mutex. It has reserved its room in the CQ already, and is never told to wait. */
int ptrma_post_triggered(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer);

/* With the mutex. False unless an operation with this context had not begun, and has ended. */
bool ptrma_post_cancel(struct ptrma_ctx *ctx, const void *context);

#endif
