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
static struct ptrma_op *awaiting(struct ptrma_peer *peer)
{
	struct ptrma_op *op = oldest(&peer->origin);

	return op && op->answered < op->frames ? op : NULL;
}

static bool answer(struct ptrma_peer *peer, enum ptrma_status status)
{
	struct ptrma_op *op = awaiting(peer);

	if (!op)
		return false;
	peer->origin.unanswered -= !op->pull;
	if (!op->status)
		op->status = status;
	if (++op->answered < op->frames || op == peer->origin.unsent)
		return true;
	if (!op->status && op->len && ptrma_kind_fetches(op->kind) &&
	    !ptrma_cursor_at_end(&op->fetched, op))
		return false;
	ptrma_origin_conclude(peer, op);
	return true;
}

/* Where `len` fetched bytes belong; NULL if they were not asked for. */
static char *place_fetched(struct ptrma_peer *peer, size_t len)
{
	struct ptrma_op *op = awaiting(peer);
	const struct ptrma_segment *segment;
	char *place;

	if (!op || !len || !ptrma_kind_fetches(op->kind) || ptrma_cursor_at_end(&op->fetched, op))
		return NULL;
	segment = &op->segments[op->fetched.segment];
	if (len > segment->len - op->fetched.offset)
		return NULL;
	place = segment->result + op->fetched.offset;
	ptrma_cursor_advance(&op->fetched, op, len);
	return place;
}

static bool take_data(struct ptrma_peer *peer, const char *data, size_t len)
{
	struct ptrma_op *op = awaiting(peer);
	char *place;

	if (op && len && ptrma_op_is_listed(op) && ptrma_kind_fetches(op->kind))
		return ptrma_pieces_scatter(op, data, len);
	place = place_fetched(peer, len);
	if (place)
		ptrma_copy(place, data, len);
	return place;
}

static bool take_outcome(struct ptrma_peer *peer, const struct ptrma_reply *reply, const char *data)
{
	char *place;

	switch (reply->outcome) {
	case PTRMA_OUTCOME_NONE:
		return true;
	case PTRMA_OUTCOME_FAILED:
		return reply->status && reply->status < PTRMA_STATUS_COUNT &&
		       answer(peer, (enum ptrma_status)reply->status);
	case PTRMA_OUTCOME_DATA:
		return take_data(peer, data, reply->len) && answer(peer, PTRMA_OK);
	case PTRMA_OUTCOME_BULK:
		place = peer->conn->ops->bulk_max ? place_fetched(peer, reply->len) : NULL;
		if (place)
			peer->conn->in = (struct ptrma_bulk){ .addr = place, .left = reply->len };
		peer->origin.receiving = place;
		return place;
	default:
		return false;
	}
}

static bool take_reply(struct ptrma_peer *peer, const char *frame, size_t len)
{
	struct ptrma_reply reply;

	if (len < sizeof(reply))
		return false;
	memcpy(&reply, frame, sizeof(reply));
	if (len - sizeof(reply) != (reply.outcome == PTRMA_OUTCOME_DATA ? reply.len : 0) ||
	    reply.credit > peer->origin.owed)
		return false;
	peer->origin.owed -= reply.credit;
	peer->origin.crowded = reply.crowded;
	for (; reply.acks; reply.acks--) {
		if (!answer(peer, PTRMA_OK))
			return false;
	}
	return take_outcome(peer, &reply, frame + sizeof(reply)) &&
	       !peer->origin.owed == !awaiting(peer);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_origin_reply(struct ptrma_peer *peer,
							    const char *frame, size_t len)
{
	if (!take_reply(peer, frame, len))
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
	else if (peer->origin.unsent || peer->unflushed)
		ptrma_peer_wake(peer);
}

void ptrma_origin_bulk_received(struct ptrma_peer *peer)
{
	struct ptrma_op *op = awaiting(peer);

	peer->origin.receiving = false;
	if (op && peer->conn->in.faulted && !op->status)
		op->status = PTRMA_UNMAPPED;
}
