/* SPDX-License-Identifier: MIT */
#include "core/batch.h"

#include "core/internal.h"
#include "local/access.h"

#include <stdlib.h>

#define PIECES 384
#define DATA_MAX (8 * PTRMA_KIB)
/* More would keep a target that polls its ring waiting, while the origin gathers. */
#define PIECES_IF_POLLING 64

static void add(struct ptrma_op *op, struct ptrma_iov iov, uint64_t before)
{
	char *data = (char *)(op->iovs + PIECES) + before;

	if (iov.operand) {
		ptrma_copy(data, iov.operand, iov.len);
		iov.operand = data;
	}
	op->iovs[op->iov_count++] = iov;
}

bool ptrma_batch_join(struct ptrma_tx *tx, const struct ptrma_transfer *transfer)
{
	const struct ptrma_conn *conn = ptrma_ep_conn(tx->ep, transfer->target);
	const struct ptrma_queue *queue = conn ? ptrma_conn_find_queue(conn, tx->queue) : NULL;
	struct ptrma_op *op = queue ? ptrma_origin_batch(&queue->origin) : NULL;

	if (!op || op->batch_target != transfer->target || op->iovs->key != transfer->key ||
	    op->result.kind != transfer->kind || op->result.flags != transfer->flags ||
	    op->op != transfer->op || op->datatype != transfer->datatype ||
	    op->iov_count == op->batch_room || op->result.len + transfer->len > DATA_MAX)
		return false;

	add(op, ptrma_transfer_iov(transfer, 0), op->result.len);
	op->blocks++;
	op->result.len += transfer->len;
	op->result.joined++;
	return true;
}

/* Whether it would go as frames. Where an adapter could take it, that is known only in a stream. */
static bool takes_frames(const struct ptrma_queue *queue, const struct ptrma_op *op)
{
	const struct ptrma_stream *stream = queue->conn->stream;

	if (!stream || queue->conn->must_introduce)
		return false;
	if (queue->origin.credits_used)
		return true;
	if (!stream->local)
		return !stream->link->ops->rdma;
	return ptrma_local_prefers_frames(
		stream->local, op->iovs,
		(struct ptrma_shape){ op->result.kind, op->result.len, 1, true });
}

PTRMA_OUT_OF_LINE bool ptrma_batch_post(struct ptrma_queue *queue, struct ptrma_op *op)
{
	const struct ptrma_local_peer *peer;
	struct ptrma_iov *iovs = NULL;

	assert(!ptrma_op_is_listed(op) && op->iov_count == 1);
	ptrma_queue_send_batch(queue);
	if (takes_frames(queue, op))
		iovs = malloc(PIECES * sizeof(*iovs) + DATA_MAX);
	if (!iovs)
		return ptrma_queue_post(queue, op, true);
	op->iovs = iovs;
	op->iov_count = 0;
	add(op, op->own_iovs[0], 0);
	peer = queue->conn->stream->local;
	ptrma_queue_open_batch(queue, op,
			       peer && ptrma_local_peer_polls(peer) ? PIECES_IF_POLLING : PIECES);
	return false;
}

void ptrma_batches_close(struct ptrma_domain *domain)
{
	while (!ptrma_list_empty(&domain->batches)) {
		struct ptrma_queue *queue =
			ptrma_list_pop(&domain->batches, struct ptrma_queue, origin.batch);

		if (ptrma_origin_batch_is_next(&queue->origin))
			ptrma_origin_send(queue, false);
		/* One that waits behind others leaves in its turn. */
		ptrma_origin_close_batch(&queue->origin);

		if (queue->conn->unflushed)
			ptrma_conn_wake(queue->conn);
	}
}

static void end_delay(struct ptrma_work *work)
{
	ptrma_batches_close(container_of(work, struct ptrma_domain, batch_delay));
}

void ptrma_batches_init(struct ptrma_domain *domain)
{
	ptrma_list_init(&domain->batches);
	ptrma_work_init(&domain->batch_delay, end_delay);
}
