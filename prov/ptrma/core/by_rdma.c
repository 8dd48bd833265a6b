/* SPDX-License-Identifier: MIT */
/*
 * Writes and reads that an adapter carries out. They take another way than frames, so to keep its
 * order a queue has only RDMA transfers or only requests in flight.
 */
#include "core/internal.h"

static bool suits_rdma(const struct ptrma_op *op)
{
	return (op->result.kind == PTRMA_KIND_WRITE || op->result.kind == PTRMA_KIND_READ) &&
	       !(op->result.flags & FI_REMOTE_CQ_DATA) && !op->by_frames &&
	       !ptrma_op_is_fine_grained(op);
}

PTRMA_OUT_OF_LINE enum ptrma_step ptrma_run_by_rdma(struct ptrma_queue *queue, struct ptrma_op *op)
{
	struct ptrma_stream *stream = queue->conn->stream;
	const struct ptrma_rdma_ops *rdma = stream->link->ops->rdma;
	struct ptrma_origin *origin = &queue->origin;

	while (!ptrma_cursor_at_end(&op->next, op)) {
		const struct ptrma_iov iov = ptrma_op_rest(op);
		const struct ptrma_rdma_access access = {
			.key = iov.key,
			.addr = iov.addr,
			.len = iov.reach,
			.rights = ptrma_kind_rights(op->result.kind, op->op),
			.total = op->result.len,
			.rndv = queue->id == PTRMA_QUEUE_RNDV,
			.context = queue,
		};
		enum ptrma_reach reach =
			suits_rdma(op) && iov.len ? rdma->reaches(stream, &access) : PTRMA_REACH_NO;
		size_t len;

		if (reach == PTRMA_REACH_NO)
			return origin->rdmas ? PTRMA_STEP_WAIT : PTRMA_STEP_FRAMES;
		if (reach == PTRMA_REACH_LATER || origin->credits_used)
			return PTRMA_STEP_WAIT;
		len = rdma->post(stream, &access, iov.result ? iov.result : (char *)iov.operand,
				 iov.len);
		if (!len)
			return PTRMA_STEP_WAIT;
		ptrma_cursor_advance(&op->next, op, len);
		op->result.path = rdma->path;
		op->rdmas++;
		origin->rdmas++;
		queue->conn->unflushed = true;
	}
	return PTRMA_STEP_FRAMES;
}

void ptrma_rdma_moved(struct ptrma_stream *stream, void *context, size_t len)
{
	struct ptrma_queue *queue = context;
	struct ptrma_op *op = ptrma_list_first(&queue->origin.ops, struct ptrma_op, node);

	assert(queue->origin.rdmas && op->rdmas);
	queue->origin.rdmas--;
	op->rdmas--;
	ptrma_cursor_advance(&op->fetched, op, len);
	if (ptrma_cursor_at_end(&op->fetched, op))
		ptrma_queue_complete(queue, op);
}

static void redo_by_frames(struct ptrma_queue *queue)
{
	struct ptrma_origin *origin = &queue->origin;
	struct ptrma_op *op;

	origin->unsent = ptrma_list_first(&origin->ops, struct ptrma_op, node);
	origin->rdmas = 0;
	ptrma_list_for_each (&origin->ops, op, node) {
		if (!op->rdmas)
			break;
		op->next = op->fetched;
		op->rdmas = 0;
		op->by_frames = true;
	}
	ptrma_queue_activate(queue);
}

void ptrma_rdma_unmoved(struct ptrma_stream *stream)
{
	struct ptrma_conn *conn = stream->owner;

	ptrma_for_each_queue (conn, queue) {
		if (queue->origin.rdmas)
			redo_by_frames(queue);
	}
}

struct ptrma_region *ptrma_rdma_region_of(struct ptrma_stream *stream, uint64_t key, bool rndv)
{
	if (rndv)
		return ptrma_rndv_span(stream->owner, key);
	return stream->trusted ? ptrma_regions_find(&stream->link->env->regions, key) : NULL;
}
