/* SPDX-License-Identifier: MIT */
/*
 * Small operations with FI_MORE share one posted operation, as its pieces. A batch leaves with the
 * next operation that does not fit it, synchronization call or poll, or after
 * FI_PTRMA_FLUSH_DELAY.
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

/*
 * False unless the context has an open batch of such operations, with room. It is of their epoch,
 * since every call that changes epochs closes the batches.
 */
bool ptrma_batch_join(struct ptrma_tx *tx, const struct ptrma_transfer *transfer);
/* As ptrma_queue_post(), but the operation may open a batch. */
bool ptrma_batch_post(struct ptrma_queue *queue, struct ptrma_op *op);

/* Commits the open batches. They leave at the next drain, with whatever is queued until then. */
void ptrma_batches_close(struct ptrma_domain *domain);
void ptrma_batches_init(struct ptrma_domain *domain);

#endif
