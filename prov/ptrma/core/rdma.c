/* SPDX-License-Identifier: MIT */
/*
 * Writes and reads that an adapter carries out. They take another way than frames, so to keep the
 * order a peer has only transfers or only requests in flight.
 */

#include "core/conn.h"

static bool suits_rdma(const struct ptrma_op *op)
{
	return (op->kind == PTRMA_KIND_WRITE || op->kind == PTRMA_KIND_READ) &&
	       !(op->flags & FI_REMOTE_CQ_DATA) && !op->unmoved && !ptrma_op_is_fine_grained(op);
}

enum ptrma_step ptrma_rdma_run(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &conn->origin;
	struct ptrma_stream *stream = conn->stream;

	while (!ptrma_cursor_at_end(&op->next, op)) {
		const struct ptrma_iov *iov = &op->iovs[op->next.iov];
		uint64_t offset = op->next.offset;
		const struct ptrma_access access = ptrma_op_access(op);
		enum ptrma_reach reach = suits_rdma(op) && iov->len
						 ? stream->ops->rdma_reaches(stream, &access)
						 : PTRMA_REACH_NO;
		char *local = op->kind == PTRMA_KIND_WRITE ? (char *)iov->operand : iov->result;
		size_t len;

		if (reach == PTRMA_REACH_NO)
			return origin->moving ? PTRMA_STEP_WAIT : PTRMA_STEP_FRAMES;
		if (reach == PTRMA_REACH_LATER || origin->owed)
			return PTRMA_STEP_WAIT;
		len = stream->ops->rdma(stream, &access, local + offset, iov->len - offset);
		if (!len)
			return PTRMA_STEP_WAIT;
		ptrma_cursor_advance(&op->next, op, len);
		op->path = stream->ops->get_path;
		op->moving++;
		origin->moving++;
		conn->unflushed = true;
	}
	return PTRMA_STEP_FRAMES;
}

void ptrma_rdma_moved(struct ptrma_stream *stream, size_t len)
{
	struct ptrma_conn *conn = stream->owner;
	struct ptrma_op *op = ptrma_list_first(&conn->origin.ops, struct ptrma_op, node);

	conn->origin.moving--;
	op->moving--;
	ptrma_cursor_advance(&op->fetched, op, len);
	if (ptrma_cursor_at_end(&op->fetched, op))
		ptrma_op_complete(conn->ep, op);
}

void ptrma_rdma_unmoved(struct ptrma_stream *stream)
{
	struct ptrma_origin *origin = &((struct ptrma_conn *)stream->owner)->origin;
	struct ptrma_op *op;

	if (!origin->moving)
		return;
	origin->unsent = ptrma_list_first(&origin->ops, struct ptrma_op, node);
	origin->moving = 0;
	ptrma_list_for_each (&origin->ops, op, node) {
		if (!op->moving)
			break;
		op->next = op->fetched;
		op->moving = 0;
		op->unmoved = true;
	}
}

struct ptrma_region *ptrma_rdma_region_of(struct ptrma_stream *stream, uint64_t key, bool rndv)
{
	if (rndv)
		return ptrma_rndv_span(stream->owner, key);
	return stream->trusted ? ptrma_regions_find(&stream->link->env->regions, key) : NULL;
}
