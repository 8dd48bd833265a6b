/* SPDX-License-Identifier: MIT */
/* The one routine through which every send, RMA and atomic operation goes, the extension's too. */
#ifndef PTRMA_OFI_POST_H
#define PTRMA_OFI_POST_H

#include "ofi/completion.h"

/* Our own bits in a transfer's flags. */
#define PTRMA_NEEDS_EPOCH (1ULL << 60)	/* it is refused outside an epoch of its window */
#define PTRMA_IS_TRIGGERED (1ULL << 61) /* its context is a struct ptrma_trigger */

struct ptrma_transfer_copy {
	struct ptrma_transfer transfer;
	struct fi_ptrma_piece piece;
};

/*
 * For a call that is out of line. The original can then stay in registers on the local path, as
 * long as it is copied field by field.
 */
static inline const struct ptrma_transfer *ptrma_transfer_copy(struct ptrma_transfer_copy *copy,
							       const struct ptrma_transfer *t)
{
	const struct fi_ptrma_piece *pieces = t->pieces;

	if (pieces && t->count == 1) {
		copy->piece = (struct fi_ptrma_piece){ pieces->addr, pieces->len, pieces->operand,
						       pieces->compare, pieces->result };
		pieces = &copy->piece;
	}
	copy->transfer = (struct ptrma_transfer){ t->kind,    t->op,	 t->datatype, t->rx_context,
						  t->target,  t->key,	 pieces,      t->iovs,
						  t->count,   t->len,	 t->flags,    t->cq_data,
						  t->context, t->strides };
	return &copy->transfer;
}

/* Without the mutex. `handle` is for this target and key; with NULL, the context's is used. */
int ptrma_post(struct ptrma_ctx *ctx, struct ptrma_handle *handle,
	       const struct ptrma_transfer *transfer);

/* With the mutex. It has reserved its room in the CQ already, and is never told to wait. */
int ptrma_post_triggered(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer);

#endif
