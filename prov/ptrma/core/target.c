/* SPDX-License-Identifier: MIT */
/*
 * The posted path at the target: applies each queue's requests in order, and answers them. The
 * target never stops reading, since other queues and its own replies come behind. So it defers a
 * request that must wait, as a copy; the origin's credits bound the memory for that.
 */
#include "core/internal.h"

#include "core/pieces.h"
#include "core/rx_queue.h"
#include "local/order.h"

#include <stdlib.h>

_Static_assert(sizeof(struct ptrma_deferred_request) <= 2 * sizeof(struct ptrma_request),
	       "within its cost");

_Static_assert(sizeof(struct ptrma_reply) == PTRMA_TRAILER_SIZE, "a bulk read's ack");

#define POSTS_AFTER_A_FETCH 4
#define PLAIN_FLAGS (PTRMA_REQUEST_LAST | PTRMA_REQUEST_CQ_DATA | PTRMA_REQUEST_DELAY_ACK)

static char *reserve_reply(struct ptrma_queue *queue, size_t data)
{
	return ptrma_queue_reserve(queue, PTRMA_REPLIES, sizeof(struct ptrma_reply) + data);
}

void ptrma_target_report(struct ptrma_conn *conn, const struct ptrma_request *request,
			 const struct ptrma_region *region, uint64_t len)
{
	const struct ptrma_event event = {
		request->kind,	  request->context, len, request->flags & PTRMA_REQUEST_CQ_DATA,
		request->cq_data, conn->peer
	};
	bool last = request->flags & PTRMA_REQUEST_LAST;

	/* A region counts each range that is written in it. */
	if (request->len && ptrma_kind_inputs(request->kind, request->op) && region->counter &&
	    (last || !request->beyond))
		conn->ep->up->region_written(region->counter);
	if (!last)
		return;
	conn->ep->stats.served++;
	conn->ep->up->served(conn->ep, &event);
}

/* `data_reply`: a reserved frame that holds what the request fetched, or NULL. */
static void finish(struct ptrma_queue *queue, const struct ptrma_request *request,
		   const struct ptrma_region *region, enum ptrma_status status, char *data_reply)
{
	struct ptrma_target *target = &queue->target;

	assert(!target->failure);
	ptrma_order_writes();
	/* The rest of a failed operation fails with it. */
	target->op_status = status;
	target->op_len += request->len;
	if (!status && !ptrma_kind_is_message(request->kind) &&
	    !(request->flags & PTRMA_REQUEST_RNDV)) {
		target->overfill -= (request->flags & PTRMA_REQUEST_CQ_DATA) && target->overfill;
		ptrma_target_report(queue->conn, request, region,
				    request->len ? target->op_len : request->addr);
	}
	if (request->flags & PTRMA_REQUEST_LAST) {
		target->op_status = PTRMA_OK;
		target->op_len = target->op_probed.end = 0;
	}
	target->finished++;
	target->credit += (uint32_t)ptrma_request_cost(request);
	target->failure = status;
	target->ack_now |= !(request->flags & PTRMA_REQUEST_DELAY_ACK);
	if (data_reply)
		ptrma_reply_commit(queue, data_reply, PTRMA_OUTCOME_DATA, request->len);
	else if (status)
		ptrma_acks_send(queue);
	else
		target->acks++;
}

static enum ptrma_status locate(struct ptrma_queue *queue, const struct ptrma_request *request,
				struct ptrma_region **region)
{
	struct ptrma_conn *conn = queue->conn;

	*region = request->flags & PTRMA_REQUEST_RNDV
			  ? ptrma_rndv_span(conn, request->key)
			  : ptrma_regions_find(&conn->ep->domain->env.regions, request->key);
	return queue->target.op_status ? queue->target.op_status
				       : ptrma_request_check(request, *region);
}

/* `region` is NULL if the request has failed with `status`. */
PTRMA_OUT_OF_LINE static void begin_bulk(struct ptrma_bulk_request *state, struct ptrma_bulk *bulk,
					 struct ptrma_bulk_request request)
{
	assert(!state->queue && !bulk->left);
	*state = request;
	*bulk = (struct ptrma_bulk){ .left = request.request.len };
	if (request.region) {
		request.region->bulk_requests++;
		bulk->addr = ptrma_region_at(request.region, request.request.addr);
		/* Address 0 of a whole address space, which the link takes for "discard". */
		bulk->faulted = !bulk->addr;
	}
}

PTRMA_OUT_OF_LINE static void end_bulk(struct ptrma_bulk_request *state,
				       const struct ptrma_bulk *bulk)
{
	finish(state->queue, &state->request, state->region,
	       !state->status && bulk->faulted ? PTRMA_UNMAPPED : state->status, NULL);
	ptrma_bulk_leave_region(state);
	ptrma_queue_activate(state->queue);
	state->queue = NULL;
}

/* The next three return false, having changed nothing, if the request must wait. */

PTRMA_OUT_OF_LINE static bool begin_bulk_read(struct ptrma_queue *queue,
					      struct ptrma_request request,
					      struct ptrma_region *region)
{
	struct ptrma_conn *conn = queue->conn;
	char *frame = conn->out.queue ? NULL : reserve_reply(queue, 0);
	/* No other request of the queue finishes meanwhile, so the ack is known already. */
	const struct ptrma_reply ack = { .type = PTRMA_FRAME_REPLY,
					 .acks = 1,
					 .credit = (uint32_t)ptrma_request_cost(&request) };

	if (!frame)
		return false;
	ptrma_reply_commit(queue, frame, PTRMA_OUTCOME_BULK, request.len);
	begin_bulk(&conn->out, &conn->stream->out,
		   (struct ptrma_bulk_request){ queue, request, region, PTRMA_OK });
	memcpy(conn->stream->out.trailer, &ack, sizeof(ack));
	return true;
}

static bool apply(struct ptrma_queue *queue, const struct ptrma_request *request,
		  const char *payload, const struct ptrma_region *region)
{
	struct ptrma_domain *domain = queue->conn->ep->domain;
	bool fetches = ptrma_kind_fetches(request->kind);
	/*
	 * Releasing the stripe would wait for a store to the ring, whose reader would then take the
	 * cache line back before the rest of the reply is in it. So a short result is written
	 * later.
	 */
	char small[PTRMA_ELEMENT_MAX], *frame, *result = NULL;

	if (!ptrma_request_hold(domain, request, region)) {
		ptrma_conn_retry(queue->conn);
		return false;
	}
	queue->conn->backoff = 0;
	frame = fetches ? reserve_reply(queue, request->len) : NULL;
	if (frame)
		result = ptrma_kind_is_atomic(request->kind) &&
					 !ptrma_request_has_pieces(request) &&
					 request->len <= sizeof(small)
				 ? small
				 : frame + sizeof(struct ptrma_reply);
	if ((frame || !fetches) && ptrma_request_has_pieces(request))
		ptrma_pieces_apply(PTRMA_COPY_OF(request), region, payload, result);
	else if (frame || !fetches)
		ptrma_request_apply(request, region, payload, result);
	ptrma_request_release(domain, request, region);
	if (result == small)
		ptrma_copy(frame + sizeof(struct ptrma_reply), small, request->len);
	if (fetches && !frame)
		return false;
	finish(queue, request, region, PTRMA_OK, frame);
	return true;
}

static enum ptrma_status deliver(struct ptrma_conn *conn, const struct ptrma_request *request,
				 const char *payload)
{
	struct ptrma_rx_queue *rx = conn->ep->up->rx_queue_at(conn->ep, request->context);

	return rx ? ptrma_rx_queue_arrive(rx, conn, request, payload) : PTRMA_NO_CQ;
}

static enum ptrma_status probe(struct ptrma_queue *queue, const struct ptrma_request *request,
			       const struct ptrma_region *region, const char *payload)
{
	const struct ptrma_stream *stream = queue->conn->stream;
	struct ptrma_probed *known = stream->ops->probes ? &stream->link->env->probed : NULL;

	return ptrma_request_has_pieces(request)
		       ? ptrma_pieces_probe(PTRMA_COPY_OF(request), region, payload, known,
					    &queue->target.op_probed, &stream->link->env->maps_fd)
		       : ptrma_request_probe(request, region, known);
}

static bool serve(struct ptrma_queue *queue, const struct ptrma_request *request,
		  const char *payload)
{
	struct ptrma_conn *conn = queue->conn;
	struct ptrma_region *region;
	enum ptrma_status status;

	if (ptrma_kind_is_message(request->kind)) {
		finish(queue, request, NULL, deliver(conn, request, payload), NULL);
		return true;
	}
	status = locate(queue, request, &region);
	if (!status && (request->flags & PTRMA_REQUEST_CQ_DATA)) {
		int room = conn->ep->up->event_room(conn->ep, request->context,
						    queue->target.overfill);

		if (room == -FI_EAGAIN)
			return false;
		status = room ? PTRMA_NO_CQ : PTRMA_OK;
		ptrma_events_allow(conn, request->context, !room && !queue->target.overfill);
	}
	if (!status && request->len) {
		if (request->kind == PTRMA_KIND_READ && ptrma_request_is_bulk(request))
			return begin_bulk_read(queue, *request, region);
		status = probe(queue, request, region, payload);
		if (!status)
			return apply(queue, request, payload, region);
	}
	finish(queue, request, region, status, NULL);
	return true;
}

PTRMA_OUT_OF_LINE static void defer(struct ptrma_queue *queue, const struct ptrma_request *request,
				    const char *payload)
{
	struct ptrma_conn *conn = queue->conn;
	size_t len = ptrma_request_payload(request);
	struct ptrma_deferred_request *copy;

	if (queue->target.deferred_cost + ptrma_request_cost(request) >
	    conn->stream->ops->credits) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	copy = malloc(sizeof(*copy) + len);
	if (!copy) {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		return;
	}
	copy->request = *request;
	if (ptrma_request_is_bulk(request) && len) {
		conn->stream->in = (struct ptrma_bulk){ .addr = copy->payload, .left = len };
		conn->filling = copy;
	} else {
		memcpy(copy->payload, payload, len);
	}
	ptrma_list_append(&queue->target.deferred, &copy->node);
	queue->target.deferred_cost += ptrma_request_cost(request);
}

/* A later write must not change what a read is still sending, nor an ack pass a failure. */
static bool held_up(const struct ptrma_queue *queue)
{
	return queue->conn->out.queue == queue || queue->target.failure;
}

/* A peer without our name or key may still read what we have sent it by rendezvous. */
static bool is_allowed(const struct ptrma_stream *stream, const struct ptrma_request *request)
{
	return stream->trusted ||
	       (request->kind == PTRMA_KIND_READ && (request->flags & PTRMA_REQUEST_RNDV));
}

static void take_request(struct ptrma_queue *queue, const struct ptrma_request *request,
			 const char *payload, size_t len)
{
	bool may_serve = ptrma_list_empty(&queue->target.deferred) && !held_up(queue);
	struct ptrma_conn *conn = queue->conn;

	if (!ptrma_request_valid(request, len, conn->stream->ops->bulk_max) ||
	    !is_allowed(conn->stream, request)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	/* A poll's first request gets its reply at once, or soon the application's answer. */
	if (!ptrma_list_linked(&conn->work.node))
		ptrma_stream_prefetch(conn->stream);
	conn->ep->domain->requests++;
	if (ptrma_kind_fetches(request->kind))
		conn->asks_too = POSTS_AFTER_A_FETCH;
	if (may_serve && ptrma_request_is_bulk(request) && request->kind == PTRMA_KIND_WRITE) {
		struct ptrma_region *region;
		enum ptrma_status status = locate(queue, request, &region);

		begin_bulk(&conn->in, &conn->stream->in,
			   (struct ptrma_bulk_request){ queue, *request, status ? NULL : region,
							status });
	} else if (!may_serve ||
		   (ptrma_request_is_bulk(request) && request->kind == PTRMA_KIND_ATOMIC) ||
		   !serve(queue, request, payload)) {
		defer(queue, PTRMA_COPY_OF(request), payload);
	} else if ((request->flags & PTRMA_REQUEST_DELAY_ACK) && ptrma_acks_leave(queue)) {
		/* Unless a control message has passed it, nothing is left to do. */
		if (ptrma_list_empty(&conn->control.early))
			return;
	} else if (queue->target.ack_now && conn->stream->local &&
		   !ptrma_list_linked(&conn->work.node)) {
		/* A poll's first request is often its only one, and the origin waits. */
		ptrma_acks_send(queue);
	}
	ptrma_queue_wake(queue);
}

/* For a request of this kind that has only PLAIN_FLAGS. It tells the compiler so. */
static void take_plain(struct ptrma_queue *queue, enum ptrma_kind kind,
		       const struct ptrma_request *plain, const char *payload, size_t len)
{
	const struct ptrma_request request = {
		.kind = (uint8_t)kind,
		.flags = plain->flags & PLAIN_FLAGS,
		.op = plain->op,
		.datatype = plain->datatype,
		.len_and_context = plain->len_and_context,
		.key = plain->key,
		.addr = plain->addr,
		.beyond = plain->beyond,
	};

	take_request(queue, &request, payload, len);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_target_request(struct ptrma_queue *queue,
							      const char *frame, size_t len)
{
	struct ptrma_request request;

	if (len < sizeof(request)) {
		ptrma_conn_fail(queue->conn, PTRMA_PROTOCOL);
		return;
	}
	/* Judge a copy: a peer can still write to a shared ring. */
	memcpy(&request, frame, sizeof(request));
	frame += sizeof(request);
	len -= sizeof(request);
	/* The commonest requests get specialized copies. */
	switch (request.flags & ~PLAIN_FLAGS ? PTRMA_KIND_COUNT : request.kind) {
	case PTRMA_KIND_WRITE:
		take_plain(queue, PTRMA_KIND_WRITE, &request, frame, len);
		break;
	case PTRMA_KIND_READ:
		take_plain(queue, PTRMA_KIND_READ, &request, frame, len);
		break;
	case PTRMA_KIND_FETCH_ATOMIC:
		take_plain(queue, PTRMA_KIND_FETCH_ATOMIC, &request, frame, len);
		break;
	case PTRMA_KIND_TAGGED_SEND:
		take_plain(queue, PTRMA_KIND_TAGGED_SEND, &request, frame, len);
		break;
	default:
		take_request(queue, &request, frame, len);
	}
}

PTRMA_OUT_OF_LINE static void serve_deferred(struct ptrma_queue *queue)
{
	struct ptrma_target *target = &queue->target;

	while (!ptrma_list_empty(&target->deferred) && !held_up(queue)) {
		struct ptrma_deferred_request *first =
			ptrma_list_first(&target->deferred, struct ptrma_deferred_request, node);

		if (first == queue->conn->filling)
			return;
		queue->conn->ep->domain->env.probed.end = 0;
		if (!serve(queue, &first->request, first->payload)) {
			ptrma_conn_stall(queue->conn);
			return;
		}
		target->deferred_cost -= ptrma_request_cost(&first->request);
		free(ptrma_list_pop(&target->deferred, struct ptrma_deferred_request, node));
	}
}

void ptrma_target_bulk_received(struct ptrma_conn *conn)
{
	const bool was_deferred = conn->filling;

	if (conn->in.queue)
		end_bulk(&conn->in, &conn->stream->in);
	conn->filling = NULL;
	/* At once, while an atomic's operands are in the cache, and before the next take memory. */
	if (was_deferred && !conn->failure)
		serve_deferred(conn->receiving[PTRMA_REQUESTS]);
	ptrma_queue_wake(conn->receiving[PTRMA_REQUESTS]);
}

bool ptrma_target_end_read(struct ptrma_conn *conn)
{
	struct ptrma_queue *queue = conn->out.queue;

	if (!queue || conn->stream->out.left)
		return false;
	end_bulk(&conn->out, &conn->stream->out);
	if (conn->stream->out.has_sent_trailer) {
		assert(queue->target.acks == 1);
		queue->target.acks = queue->target.credit = 0;
		queue->target.ack_now = false;
	}
	ptrma_acks_send(queue);
	return true;
}

void ptrma_target_resume(struct ptrma_queue *queue)
{
	if (queue->target.failure)
		ptrma_acks_send(queue);
	if (!ptrma_list_empty(&queue->target.deferred))
		serve_deferred(queue);
	ptrma_acks_send_or_delay(queue);
}
