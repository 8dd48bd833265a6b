/* SPDX-License-Identifier: MIT */
/*
 * Small operations with FI_MORE share one posted operation, as its pieces. A batch is open only
 * while a reply is due, so that reply sends it if nothing else does.
 */
#ifndef PTRMA_CORE_BATCH_H
#define PTRMA_CORE_BATCH_H

#include "core/conn.h"

#define PTRMA_BATCH_PIECE_MAX 256

/* The caller has made sure that nobody is told of its success, and that the operand is copied. */
static inline bool ptrma_batch_suits(const struct ptrma_transfer *transfer)
{
	return transfer->pieces && transfer->count == 1 && !transfer->strides &&
	       !transfer->context && transfer->len <= PTRMA_BATCH_PIECE_MAX &&
	       transfer->kind != PTRMA_KIND_COMPARE_ATOMIC;
}

/* False unless the queue's open batch is of this kind and epoch, and has room. */
bool ptrma_batch_join(struct ptrma_queue *queue, const struct ptrma_transfer *transfer,
		      const void *epoch);
/* As ptrma_queue_post(), but the operation may open a batch. */
bool ptrma_batch_post(struct ptrma_queue *queue, struct ptrma_op *op);

#endif
