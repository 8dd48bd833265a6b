/* SPDX-License-Identifier: MIT */
#include "core/batch.h"

#include "core/internal.h"

#include <stdlib.h>

/* More would keep the target waiting while the origin gathers. */
#define PIECES 64
#define DATA_MAX (4 * PTRMA_KIB)

static void add(struct ptrma_op *op, struct ptrma_iov iov, uint64_t before)
{
	char *data = (char *)(op->iovs + PIECES) + before;

	if (iov.operand) {
		ptrma_copy(data, iov.operand, iov.len);
		iov.operand = data;
	}
	op->iovs[op->iov_count++] = iov;
}

bool ptrma_batch_join(struct ptrma_queue *queue, const struct ptrma_transfer *transfer,
		      const void *epoch)
{
	struct ptrma_op *op = queue->origin.unsent;

	if (!op || !op->is_open_batch || op->epoch.epoch != epoch ||
	    op->result.kind != transfer->kind || op->result.flags != transfer->flags ||
	    op->op != transfer->op || op->datatype != transfer->datatype ||
	    op->iov_count == PIECES || op->result.len + transfer->len > DATA_MAX)
		return false;
	/* Whatever is posted behind a batch closes it. */
	assert(op->node.next == &queue->origin.ops && op->iovs->key == transfer->key);
	add(op, ptrma_transfer_iov(transfer, 0), op->result.len);
	op->blocks++;
	op->result.len += transfer->len;
	op->result.joined++;
	return true;
}

bool ptrma_batch_post(struct ptrma_queue *queue, struct ptrma_op *op)
{
	const struct ptrma_origin *origin = &queue->origin;
	struct ptrma_iov *iovs = NULL;

	assert(!ptrma_op_is_listed(op) && op->iov_count == 1);
	ptrma_queue_send_batch(queue);
	if (origin->credits_used && origin->prompt && !origin->unsent)
		iovs = malloc(PIECES * sizeof(*iovs) + DATA_MAX);
	if (!iovs)
		return ptrma_queue_post(queue, op, true);
	op->iovs = iovs;
	op->iov_count = 0;
	add(op, op->own_iovs[0], 0);
	ptrma_queue_open_batch(queue, op);
	return false;
}
