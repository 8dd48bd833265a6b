/* SPDX-License-Identifier: MIT */
/* The origin's side: operations become requests, in order, and replies complete them, in order. */

#include "engine/peer.h"

#include "base/log.h"

#include <inttypes.h>

/* How long a caller sleeps for a stripe. The progress thread and a poller only try. */
#define CALLER_PATIENCE (500 * PTRMA_US)

static struct ptrma_op *oldest(struct ptrma_origin *origin)
{
	return ptrma_list_empty(&origin->ops)
		       ? NULL
		       : ptrma_list_first(&origin->ops, struct ptrma_op, node);
}

static void retire(struct ptrma_port *port, struct ptrma_op *op)
{
	port->engine->outstanding--;
	if ((op->flags & FI_INJECT) && !--port->injects)
		ptrma_cond_wake(&port->injects_done);
	/* At the front, so that the next operation finds it in the cache. */
	ptrma_list_remove(&op->node);
	ptrma_list_append(port->spare_ops.next, &op->node);
}

static void complete(struct ptrma_port *port, struct ptrma_op *op)
{
	if (op->status) {
		port->stats.errors++;
	} else {
		port->stats.operations[op->path][op->kind].count++;
		port->stats.operations[op->path][op->kind].bytes += op->len;
	}
	port->up->complete(port, op);
	retire(port, op);
}

static void conclude(struct ptrma_peer *peer, struct ptrma_op *op)
{
	if (op->status)
		PTRMA_WARN(EP_DATA,
			   "%s of %" PRIu64 " bytes at %#" PRIx64 ", key %#" PRIx64
			   ", on %s failed: %s",
			   ptrma_kind_name(op->kind), op->len, op->segments[0].addr,
			   op->segments[0].key, ptrma_name_format(&peer->name).text,
			   ptrma_status_text(op->status));
	complete(peer->port, op);
}

void ptrma_origin_abort(struct ptrma_peer *peer, enum ptrma_status status)
{
	for (struct ptrma_op *op; (op = oldest(&peer->origin));) {
		op->status = status;
		if (status) {
			complete(peer->port, op);
		} else {
			peer->port->up->discard(peer->port, op);
			retire(peer->port, op);
		}
	}
	peer->origin.unsent = NULL;
	peer->origin.owed = 0;
	peer->origin.receiving = false;
}

static struct ptrma_request next_request(const struct ptrma_op *op, size_t bulk_max)
{
	const struct ptrma_segment *segment = &op->segments[op->next.segment];
	bool bulk = bulk_max && !ptrma_kind_is_atomic(op->kind) && segment->len > PTRMA_INLINE_MAX;
	size_t most = bulk ? bulk_max : PTRMA_INLINE_MAX >> (op->kind == PTRMA_KIND_COMPARE_ATOMIC);
	uint64_t left = segment->len - op->next.offset;
	struct ptrma_request request = {
		.kind = (uint8_t)op->kind,
		.flags = bulk ? PTRMA_REQUEST_BULK : 0,
		.op = op->op,
		.datatype = op->datatype,
		.len = (uint32_t)ptrma_min(left, most),
		.key = segment->key,
		.addr = segment->addr + op->next.offset,
	};

	request.beyond = segment->reach - op->next.offset - request.len;
	if (request.len == left && op->next.segment + 1 == op->segment_count) {
		request.flags |= PTRMA_REQUEST_LAST;
		if (op->flags & FI_REMOTE_CQ_DATA) {
			request.flags |= PTRMA_REQUEST_CQ_DATA;
			request.cq_data = op->cq_data;
		}
	}
	return request;
}

static bool send_request(struct ptrma_peer *peer, struct ptrma_op *op)
{
	struct ptrma_conn *conn = peer->conn;
	const struct ptrma_segment *segment = &op->segments[op->next.segment];
	const struct ptrma_request request = next_request(op, conn->ops->bulk_max);
	size_t payload = (size_t)request.len * ptrma_kind_inputs(op->kind, op->op);
	bool bulk = request.flags & PTRMA_REQUEST_BULK;
	size_t len = sizeof(request) + (bulk ? 0 : payload);
	char *frame;

	if (peer->origin.owed + ptrma_request_cost(payload) > conn->ops->window)
		return false;
	frame = ptrma_peer_reserve(peer, len, PTRMA_SLOT_DATA);
	if (!frame)
		return false;
	memcpy(frame, &request, sizeof(request));
	if (payload && !bulk)
		ptrma_copy(frame + sizeof(request), segment->operand + op->next.offset,
			   request.len);
	if (payload > request.len)
		ptrma_copy(frame + sizeof(request) + request.len,
			   segment->compare + op->next.offset, request.len);
	ptrma_peer_commit(peer, len);
	if (payload && bulk)
		conn->out = (struct ptrma_bulk){ (char *)segment->operand + op->next.offset,
						 payload, .vital = true };
	if (!op->frames++)
		op->fetched = op->next;
	if (op->frames == 1 || bulk)
		op->path = conn->ops->frame_path(conn, bulk);
	peer->origin.owed += ptrma_request_cost(payload);
	ptrma_cursor_advance(&op->next, op, request.len);
	return true;
}

static enum ptrma_step begin(struct ptrma_peer *peer, struct ptrma_op *op, uint64_t patience)
{
	if ((op->flags & FI_FENCE) && peer->origin.owed)
		return PTRMA_STEP_WAIT;
	if (!peer->conn->ops->direct_begin || (op->flags & FI_REMOTE_CQ_DATA))
		return PTRMA_STEP_FRAMES;
	return ptrma_direct_run(peer, op, patience);
}

void ptrma_origin_send(struct ptrma_peer *peer, uint64_t patience)
{
	struct ptrma_origin *origin = &peer->origin;

	for (struct ptrma_op *op; (op = origin->unsent);) {
		enum ptrma_step step = op->frames ? PTRMA_STEP_FRAMES : begin(peer, op, patience);

		if (step == PTRMA_STEP_WAIT)
			return;
		while (step == PTRMA_STEP_FRAMES && !ptrma_cursor_at_end(&op->next, op)) {
			if (!send_request(peer, op))
				return;
		}
		origin->unsent = op->node.next == &origin->ops
					 ? NULL
					 : container_of(op->node.next, struct ptrma_op, node);
		if (step == PTRMA_STEP_DONE)
			conclude(peer, op);
	}
}

static const char *keep(char **room, const char *bytes, size_t len)
{
	char *copy = *room;

	if (!bytes)
		return NULL;
	ptrma_copy(copy, bytes, len);
	*room += len;
	return copy;
}

static void prepare(struct ptrma_port *port, struct ptrma_op *op)
{
	const struct ptrma_segment *last = &op->segments[op->segment_count - 1];

	op->status = PTRMA_OK;
	op->next = (struct ptrma_cursor){ 0, 0 };
	op->frames = op->answered = 0;
	port->engine->outstanding++;
	if (op->flags & FI_INJECT) {
		char *room = op->injected;

		for (struct ptrma_segment *segment = op->segments; segment <= last; segment++) {
			segment->operand = keep(&room, segment->operand, segment->len);
			segment->compare = keep(&room, segment->compare, segment->len);
		}
		port->injects++;
	}
	/* The target may have to wait for room in its CQ, and cannot hold bulk data back meanwhile.
	 */
	if ((op->flags & FI_REMOTE_CQ_DATA) && last->len > PTRMA_INLINE_MAX)
		op->segments[op->segment_count++] = (struct ptrma_segment){ .key = last->key };
}

void ptrma_post(struct ptrma_peer *peer, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &peer->origin;
	bool answer_due = origin->owed;

	prepare(peer->port, op);
	ptrma_list_move(&origin->ops, &op->node);
	if (origin->unsent)
		return;
	origin->unsent = op;
	if (!peer->conn || peer->must_introduce) {
		ptrma_peer_wake(peer);
	} else {
		ptrma_origin_send(peer, CALLER_PATIENCE);
		/* While an answer is due, small requests gather: it, or the next poll, sends them.
		 */
		if (!answer_due || origin->unsent || peer->conn->out.left)
			ptrma_peer_flush(peer);
		else if (peer->unflushed)
			ptrma_peer_stall(peer);
	}
	ptrma_engine_settle(peer->port->engine);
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
	if (!op->status)
		op->status = status;
	if (++op->answered < op->frames || op == peer->origin.unsent)
		return true;
	if (!op->status && op->len && ptrma_kind_fetches(op->kind) &&
	    !ptrma_cursor_at_end(&op->fetched, op))
		return false;
	conclude(peer, op);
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
		place = place_fetched(peer, reply->len);
		if (place)
			ptrma_copy(place, data, reply->len);
		return place && answer(peer, PTRMA_OK);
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
	for (; reply.acks; reply.acks--) {
		if (!answer(peer, PTRMA_OK))
			return false;
	}
	return take_outcome(peer, &reply, frame + sizeof(reply)) &&
	       !peer->origin.owed == !awaiting(peer);
}

void ptrma_origin_reply(struct ptrma_peer *peer, const char *frame, size_t len)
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
