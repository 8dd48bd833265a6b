/* SPDX-License-Identifier: MIT */
/* Replies at the origin, which complete a queue's operations in order. */
#include "core/internal.h"

#include "core/pieces.h"

/* The operation that the next answer is about. */
static struct ptrma_op *awaiting(struct ptrma_queue *queue)
{
	struct ptrma_op *op = ptrma_list_first(&queue->origin.ops, struct ptrma_op, node);

	return !ptrma_list_empty(&queue->origin.ops) && op->answered < op->frames ? op : NULL;
}

/* These return false if the peer has broken the protocol. */
static bool answer(struct ptrma_queue *queue, enum ptrma_status status)
{
	struct ptrma_op *op = awaiting(queue);

	if (!op)
		return false;
	if (!op->result.status)
		op->result.status = status;
	if (++op->answered < op->frames || op == queue->origin.unsent)
		return true;
	if (!op->result.status && op->result.len && ptrma_kind_fetches(op->result.kind) &&
	    !ptrma_cursor_at_end(&op->fetched, op) && op->iovs[op->fetched.iov].len)
		return false;
	ptrma_origin_conclude(queue, op);
	return true;
}

/* Where `len` fetched bytes belong; NULL if they were not asked for. */
static char *place_fetched(struct ptrma_op *op, size_t len)
{
	struct ptrma_iov rest;

	if (!op || !len || !ptrma_kind_fetches(op->result.kind) ||
	    ptrma_cursor_at_end(&op->fetched, op))
		return NULL;
	rest = ptrma_op_rest_at(op, &op->fetched);
	if (len > rest.len)
		return NULL;
	ptrma_cursor_advance(&op->fetched, op, len);
	return rest.result;
}

static bool take_data(struct ptrma_op *op, const char *data, size_t len)
{
	char *place;

	if (op && len && ptrma_op_is_listed(op) && ptrma_kind_fetches(op->result.kind))
		return ptrma_pieces_scatter(op, data, len);
	place = place_fetched(op, len);
	if (place)
		ptrma_copy(place, data, len);
	return place;
}

static bool expect_bulk(struct ptrma_queue *queue, size_t len)
{
	struct ptrma_stream *stream = queue->conn->stream;
	char *place = stream->ops->bulk_max ? place_fetched(awaiting(queue), len) : NULL;

	if (!place)
		return false;
	stream->in = (struct ptrma_bulk){ .addr = place, .left = len };
	queue->conn->bulk_reply = queue;
	return true;
}

static bool take_outcome(struct ptrma_queue *queue, const struct ptrma_reply *reply,
			 const char *data)
{
	switch (reply->outcome) {
	case PTRMA_OUTCOME_NONE:
		return true;
	case PTRMA_OUTCOME_FAILED:
		return reply->status && reply->status < PTRMA_STATUS_COUNT &&
		       answer(queue, (enum ptrma_status)reply->status);
	case PTRMA_OUTCOME_DATA:
		return take_data(awaiting(queue), data, reply->len) && answer(queue, PTRMA_OK);
	case PTRMA_OUTCOME_BULK:
		return expect_bulk(queue, reply->len);
	default:
		return false;
	}
}

static bool take_reply(struct ptrma_queue *queue, const char *frame, size_t len)
{
	struct ptrma_reply reply;

	if (len < sizeof(reply))
		return false;
	memcpy(&reply, frame, sizeof(reply));
	if (len - sizeof(reply) != (reply.outcome == PTRMA_OUTCOME_DATA ? reply.len : 0) ||
	    reply.credit > queue->origin.credits_used)
		return false;
	queue->origin.credits_used -= reply.credit;
	queue->conn->credits_used -= reply.credit;
	for (; reply.acks; reply.acks--) {
		if (!answer(queue, PTRMA_OK))
			return false;
	}
	return take_outcome(queue, &reply, frame + sizeof(reply)) &&
	       !queue->origin.credits_used == !awaiting(queue);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_origin_reply(struct ptrma_queue *queue,
							    const char *frame, size_t len)
{
	if (!take_reply(queue, frame, len))
		ptrma_conn_fail(queue->conn, PTRMA_PROTOCOL);
	else if (queue->origin.unsent || queue->conn->unflushed)
		ptrma_conn_wake(queue->conn);
}

void ptrma_origin_bulk_received(struct ptrma_conn *conn)
{
	struct ptrma_op *op = awaiting(conn->bulk_reply);

	conn->bulk_reply = NULL;
	if (op && conn->stream->in.faulted && !op->result.status)
		op->result.status = PTRMA_UNMAPPED;
}
