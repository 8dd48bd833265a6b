/* SPDX-License-Identifier: MIT */
/* Replies at the origin, which complete a queue's operations in order. */
#include "core/internal.h"

#include "core/bands.h"
#include "core/pieces.h"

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

/* These return false if the peer has broken the protocol. */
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
	struct ptrma_op *op = ptrma_origin_awaiting(&queue->origin);
	char *place;

	if (!stream->ops->bulk_max || !op)
		return false;
	if (op->band.is_used) {
		if (!ptrma_bands_expect(op, len))
			return false;
		place = op->band.data;
	} else if (!(place = place_fetched(op, len))) {
		return false;
	}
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
		       ptrma_origin_answer(queue, (enum ptrma_status)reply->status);
	case PTRMA_OUTCOME_DATA:
		return take_data(ptrma_origin_awaiting(&queue->origin), data, reply->len) &&
		       ptrma_origin_answer(queue, PTRMA_OK);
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
	    !ptrma_origin_take_acks(queue, reply.acks, reply.credit))
		return false;
	return take_outcome(queue, &reply, frame + sizeof(reply)) &&
	       !queue->origin.credits_used == !ptrma_origin_awaiting(&queue->origin);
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
	struct ptrma_op *op = ptrma_origin_awaiting(&conn->bulk_reply->origin);

	conn->bulk_reply = NULL;
	if (op && conn->stream->in.faulted && !op->result.status)
		op->result.status = PTRMA_UNMAPPED;
	if (op && op->band.is_used && op->band.data)
		ptrma_pieces_scatter(op, op->band.data, op->band.len);
	else if (op && op->band.is_used)
		ptrma_cursor_advance(&op->fetched, op, op->band.len);
}
