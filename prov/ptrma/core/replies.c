/* SPDX-License-Identifier: MIT */
/* Replies at the origin, which complete its operations in order. */

#include "core/conn.h"

#include "core/pieces.h"

static struct ptrma_op *oldest(struct ptrma_origin *origin)
{
	return ptrma_list_empty(&origin->ops)
		       ? NULL
		       : ptrma_list_first(&origin->ops, struct ptrma_op, node);
}

/* The operation that the next answer is about. */
static struct ptrma_op *awaiting(struct ptrma_conn *conn)
{
	struct ptrma_op *op = oldest(&conn->origin);

	return op && op->answered < op->frames ? op : NULL;
}

static bool answer(struct ptrma_conn *conn, enum ptrma_status status)
{
	struct ptrma_op *op = awaiting(conn);

	if (!op)
		return false;
	conn->origin.unanswered -= !op->remote_get;
	if (!op->status)
		op->status = status;
	if (++op->answered < op->frames || op == conn->origin.unsent)
		return true;
	if (!op->status && op->len && ptrma_kind_fetches(op->kind) &&
	    !ptrma_cursor_at_end(&op->fetched, op))
		return false;
	ptrma_origin_conclude(conn, op);
	return true;
}

/* Where `len` fetched bytes belong; NULL if they were not asked for. */
static char *place_fetched(struct ptrma_conn *conn, size_t len)
{
	struct ptrma_op *op = awaiting(conn);
	const struct ptrma_iov *iov;
	char *place;

	if (!op || !len || !ptrma_kind_fetches(op->kind) || ptrma_cursor_at_end(&op->fetched, op))
		return NULL;
	iov = &op->iovs[op->fetched.iov];
	if (len > iov->len - op->fetched.offset)
		return NULL;
	place = iov->result + op->fetched.offset;
	ptrma_cursor_advance(&op->fetched, op, len);
	return place;
}

static bool take_data(struct ptrma_conn *conn, const char *data, size_t len)
{
	struct ptrma_op *op = awaiting(conn);
	char *place;

	if (op && len && ptrma_op_is_listed(op) && ptrma_kind_fetches(op->kind))
		return ptrma_pieces_scatter(op, data, len);
	place = place_fetched(conn, len);
	if (place)
		ptrma_copy(place, data, len);
	return place;
}

static bool take_outcome(struct ptrma_conn *conn, const struct ptrma_reply *reply, const char *data)
{
	char *place;

	switch (reply->outcome) {
	case PTRMA_OUTCOME_NONE:
		return true;
	case PTRMA_OUTCOME_FAILED:
		return reply->status && reply->status < PTRMA_STATUS_COUNT &&
		       answer(conn, (enum ptrma_status)reply->status);
	case PTRMA_OUTCOME_DATA:
		return take_data(conn, data, reply->len) && answer(conn, PTRMA_OK);
	case PTRMA_OUTCOME_BULK:
		place = conn->stream->ops->bulk_max ? place_fetched(conn, reply->len) : NULL;
		if (place)
			conn->stream->in = (struct ptrma_bulk){ .addr = place, .left = reply->len };
		conn->origin.receiving = place;
		return place;
	default:
		return false;
	}
}

static bool take_reply(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_reply reply;

	if (len < sizeof(reply))
		return false;
	memcpy(&reply, frame, sizeof(reply));
	if (len - sizeof(reply) != (reply.outcome == PTRMA_OUTCOME_DATA ? reply.len : 0) ||
	    reply.credit > conn->origin.owed)
		return false;
	conn->origin.owed -= reply.credit;
	conn->origin.backpressure = reply.backpressure;
	for (; reply.acks; reply.acks--) {
		if (!answer(conn, PTRMA_OK))
			return false;
	}
	return take_outcome(conn, &reply, frame + sizeof(reply)) &&
	       !conn->origin.owed == !awaiting(conn);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_origin_reply(struct ptrma_conn *conn,
							    const char *frame, size_t len)
{
	if (!take_reply(conn, frame, len))
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
	else if (conn->origin.unsent || conn->unflushed)
		ptrma_conn_wake(conn);
}

void ptrma_origin_bulk_received(struct ptrma_conn *conn)
{
	struct ptrma_op *op = awaiting(conn);

	conn->origin.receiving = false;
	if (op && conn->stream->in.faulted && !op->status)
		op->status = PTRMA_UNMAPPED;
}
