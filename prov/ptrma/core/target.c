/* SPDX-License-Identifier: MIT */
/*
 * The target's side: applies requests in order and answers them. It never stops reading, for the
 * replies that it awaits itself come behind. A request that must wait is parked; the origin's
 * window bounds the memory for that.
 */

#include "core/conn.h"

#include "core/pieces.h"

#include <stdlib.h>

#define DELAYED_ACKS_MAX 64

struct ptrma_deferred_request {
	struct ptrma_list node;
	struct ptrma_request request;
	char payload[];
};

_Static_assert(sizeof(struct ptrma_deferred_request) <= 2 * sizeof(struct ptrma_request),
	       "within its cost");

static uint32_t cost_of(const struct ptrma_request *request)
{
	return (uint32_t)ptrma_request_cost(ptrma_request_payload(request));
}

/* Fills a reserved frame's header, which carries all the acks so far, and commits it. */
static void commit_reply(struct ptrma_conn *conn, char *frame, enum ptrma_outcome outcome,
			 uint32_t len)
{
	struct ptrma_target *target = &conn->target;
	const struct ptrma_reply reply = { PTRMA_FRAME_REPLY,
					   (uint8_t)outcome,
					   (uint8_t)target->failure,
					   target->backpressure,
					   .acks = target->acks,
					   .credit = target->credit,
					   .len = len };

	memcpy(frame, &reply, sizeof(reply));
	ptrma_conn_commit(conn, sizeof(reply) + (outcome == PTRMA_OUTCOME_DATA ? len : 0));
	target->acks = target->credit = 0;
	target->ack_now = false;
	ptrma_list_remove(&target->delayed_ack.node);
	target->failure = PTRMA_OK;
}

static char *reserve_reply(struct ptrma_conn *conn, size_t data)
{
	return ptrma_conn_reserve(conn, sizeof(struct ptrma_reply) + data, PTRMA_SLOT_CONTROL);
}

void ptrma_target_send_acks(struct ptrma_conn *conn)
{
	char *frame = conn->target.credit ? reserve_reply(conn, 0) : NULL;

	if (frame)
		commit_reply(conn, frame,
			     conn->target.failure ? PTRMA_OUTCOME_FAILED : PTRMA_OUTCOME_NONE, 0);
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
	conn->target.overfill -= event.has_cq_data && conn->target.overfill;
	conn->ep->stats.served++;
	conn->ep->up->served(conn->ep, &event);
}

/* `data_reply`: a reserved frame that holds what the request fetched, or NULL. */
static void finish(struct ptrma_conn *conn, const struct ptrma_request *request,
		   const struct ptrma_region *region, enum ptrma_status status, char *data_reply)
{
	struct ptrma_target *target = &conn->target;

	/* The rest of a failed operation fails with it. */
	target->op_status = status;
	target->op_len += request->len;
	if (!status && !ptrma_kind_is_message(request->kind) &&
	    !(request->flags & PTRMA_REQUEST_RNDV))
		ptrma_target_report(conn, request, region, target->op_len);
	if (request->flags & PTRMA_REQUEST_LAST) {
		target->op_status = PTRMA_OK;
		target->op_len = 0;
	}
	target->finished++;
	target->credit += cost_of(request);
	target->failure = status;
	target->ack_now |= !(request->flags & PTRMA_REQUEST_DELAY_ACK);
	if (data_reply)
		commit_reply(conn, data_reply, PTRMA_OUTCOME_DATA, request->len);
	else if (status)
		ptrma_target_send_acks(conn);
	else
		target->acks++;
}

static enum ptrma_status locate(struct ptrma_conn *conn, const struct ptrma_request *request,
				struct ptrma_region **region)
{
	*region = request->flags & PTRMA_REQUEST_RNDV
			  ? ptrma_rndv_span(conn, request->key)
			  : ptrma_regions_find(&conn->ep->domain->env.regions, request->key);
	return conn->target.op_status ? conn->target.op_status
				      : ptrma_request_check(request, *region);
}

PTRMA_OUT_OF_LINE static void begin_bulk(struct ptrma_bulk_request *bulk_req,
					 struct ptrma_bulk *bulk,
					 const struct ptrma_request *request,
					 struct ptrma_region *region, enum ptrma_status status)
{
	*bulk_req = (struct ptrma_bulk_request){ true, *request, status ? NULL : region, status };
	*bulk = (struct ptrma_bulk){ .left = request->len };
	if (bulk_req->region) {
		region->bulk_requests++;
		bulk->addr = ptrma_region_at(region, request->addr);
		/* Address 0 of a whole address space, which the link takes for "discard". */
		bulk->faulted = !bulk->addr;
	}
}

static void leave_region(struct ptrma_bulk_request *bulk_req)
{
	if (bulk_req->region)
		bulk_req->region->bulk_requests--;
	bulk_req->region = NULL;
}

PTRMA_OUT_OF_LINE static void end_bulk(struct ptrma_conn *conn, struct ptrma_bulk_request *bulk_req,
				       const struct ptrma_bulk *bulk)
{
	finish(conn, &bulk_req->request, bulk_req->region,
	       !bulk_req->status && bulk->faulted ? PTRMA_UNMAPPED : bulk_req->status, NULL);
	leave_region(bulk_req);
	bulk_req->active = false;
}

/* These return false, having changed nothing, if the request must wait. */

PTRMA_OUT_OF_LINE static bool begin_bulk_read(struct ptrma_conn *conn,
					      const struct ptrma_request *request,
					      struct ptrma_region *region)
{
	char *frame = reserve_reply(conn, 0);

	if (!frame)
		return false;
	commit_reply(conn, frame, PTRMA_OUTCOME_BULK, request->len);
	begin_bulk(&conn->target.out, &conn->stream->out, request, region, PTRMA_OK);
	return true;
}

static bool apply(struct ptrma_conn *conn, const struct ptrma_request *request, const char *payload,
		  const struct ptrma_region *region)
{
	struct ptrma_domain *domain = conn->ep->domain;
	bool fetches = ptrma_kind_fetches(request->kind);
	char *frame;

	if (!ptrma_request_hold(domain, request, region)) {
		ptrma_conn_retry(conn);
		return false;
	}
	conn->backoff = 0;
	frame = fetches ? reserve_reply(conn, request->len) : NULL;
	if (frame || !fetches)
		(ptrma_request_has_pieces(request) ? ptrma_pieces_apply : ptrma_request_apply)(
			request, region, payload,
			frame ? frame + sizeof(struct ptrma_reply) : NULL);
	ptrma_request_release(domain, request, region);
	if (fetches && !frame)
		return false;
	finish(conn, request, region, PTRMA_OK, frame);
	return true;
}

/* A later write must not change what a read is still sending, nor an ack pass a failure. */
static bool held_up(const struct ptrma_target *target)
{
	return target->out.active || target->failure;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static enum ptrma_status
deliver(struct ptrma_conn *conn, const struct ptrma_request *request, const char *payload)
{
	struct ptrma_rx_queue *rx_queue = conn->ep->up->rx_queue_at(conn->ep, request->context);
	enum ptrma_status status =
		rx_queue ? ptrma_rx_queue_arrive(rx_queue, conn, request, payload) : PTRMA_NO_CQ;

	conn->target.backpressure = rx_queue && ptrma_rx_queue_backpressure(rx_queue, conn->peer);
	return status;
}

static enum ptrma_status probe(struct ptrma_conn *conn, const struct ptrma_request *request,
			       const struct ptrma_region *region, const char *payload)
{
	struct ptrma_probed *known =
		conn->stream->ops->probes ? &conn->stream->link->env->probed : NULL;

	return ptrma_request_has_pieces(request)
		       ? ptrma_pieces_probe(request, region, payload, known)
		       : ptrma_request_probe(request, region, known);
}

static bool serve(struct ptrma_conn *conn, const struct ptrma_request *request, const char *payload)
{
	struct ptrma_region *region;
	enum ptrma_status status;

	if (ptrma_kind_is_message(request->kind)) {
		finish(conn, request, NULL, deliver(conn, request, payload), NULL);
		return true;
	}
	status = locate(conn, request, &region);
	if (!status && (request->flags & PTRMA_REQUEST_CQ_DATA)) {
		int room =
			conn->ep->up->event_room(conn->ep, request->context, conn->target.overfill);

		if (room == -FI_EAGAIN)
			return false;
		status = room ? PTRMA_NO_CQ : PTRMA_OK;
	}
	if (!status && request->len) {
		if (request->kind == PTRMA_KIND_READ && ptrma_request_is_bulk(request))
			return begin_bulk_read(conn, request, region);
		status = probe(conn, request, region, payload);
		if (!status)
			return apply(conn, request, payload, region);
	}
	finish(conn, request, region, status, NULL);
	return true;
}

PTRMA_OUT_OF_LINE static void defer(struct ptrma_conn *conn, const struct ptrma_request *request,
				    const char *payload)
{
	struct ptrma_target *target = &conn->target;
	size_t len = ptrma_request_payload(request);
	struct ptrma_deferred_request *deferred;

	if (target->deferred_cost + cost_of(request) > conn->stream->ops->credits) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	deferred = malloc(sizeof(*deferred) + len);
	if (!deferred) {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		return;
	}
	deferred->request = *request;
	if (ptrma_request_is_bulk(request) && len) {
		conn->stream->in = (struct ptrma_bulk){ .addr = deferred->payload, .left = len };
		target->filling = deferred;
	} else {
		memcpy(deferred->payload, payload, len);
	}
	ptrma_list_append(&target->deferred, &deferred->node);
	target->deferred_cost += cost_of(request);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_target_request(struct ptrma_conn *conn,
							      const char *frame, size_t len)
{
	struct ptrma_target *target = &conn->target;
	bool may_serve = ptrma_list_empty(&target->deferred) && !held_up(target);
	struct ptrma_request request;

	/* Judge a copy: a peer can still write to a shared ring. */
	if (len >= sizeof(request))
		memcpy(&request, frame, sizeof(request));
	if (len < sizeof(request) ||
	    !ptrma_request_valid(&request, len - sizeof(request), conn->stream->ops->bulk_max)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	/* A loan is the peer's to read, whether or not it has our name. */
	if (!conn->stream->trusted &&
	    !(request.kind == PTRMA_KIND_READ && (request.flags & PTRMA_REQUEST_RNDV))) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	conn->ep->domain->requests++;
	if (may_serve && ptrma_request_is_bulk(&request) && request.kind == PTRMA_KIND_WRITE) {
		struct ptrma_region *region;
		enum ptrma_status status = locate(conn, &request, &region);

		begin_bulk(&target->in, &conn->stream->in, &request, region, status);
	} else if (!may_serve || !serve(conn, &request, frame + sizeof(request))) {
		defer(conn, &request, frame + sizeof(request));
	}
	ptrma_conn_wake(conn);
}

PTRMA_OUT_OF_LINE void ptrma_target_origin_closing(struct ptrma_conn *conn, const char *frame,
						   size_t len)
{
	struct ptrma_control_header header;

	if (len != sizeof(header)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	memcpy(&header, frame, sizeof(header));
	conn->target.overfill = header.id;
	ptrma_conn_wake(conn);
}

void ptrma_target_bulk_received(struct ptrma_conn *conn)
{
	if (conn->target.in.active)
		end_bulk(conn, &conn->target.in, &conn->stream->in);
	conn->target.filling = NULL;
	ptrma_conn_wake(conn);
}

bool ptrma_target_end_read(struct ptrma_conn *conn)
{
	if (!conn->target.out.active || conn->stream->out.left)
		return false;
	end_bulk(conn, &conn->target.out, &conn->stream->out);
	ptrma_target_send_acks(conn);
	return true;
}

/* A polling application may be about to answer a message, and then the ack costs no write. */
static bool acks_can_wait(const struct ptrma_conn *conn)
{
	const struct ptrma_target *target = &conn->target;
	const struct ptrma_link_ops *link = conn->stream->ops;

	return target->credit && link->costly_flush && conn->ep->domain->progress.leased &&
	       !conn->ep->finished && !target->ack_now && !target->failure &&
	       target->acks < DELAYED_ACKS_MAX && target->credit < link->credits / 4;
}

static void stop_waiting(struct ptrma_delayed *delayed)
{
	struct ptrma_conn *conn = container_of(delayed, struct ptrma_conn, target.delayed_ack);

	conn->target.ack_now = true;
	ptrma_conn_wake(conn);
}

void ptrma_target_init(struct ptrma_target *target)
{
	*target = (struct ptrma_target){ .delayed_ack.run = stop_waiting };
	ptrma_list_init(&target->deferred);
	ptrma_list_init(&target->delayed_ack.node);
}

void ptrma_target_resume(struct ptrma_conn *conn)
{
	struct ptrma_target *target = &conn->target;

	if (target->failure)
		ptrma_target_send_acks(conn);
	while (!ptrma_list_empty(&target->deferred) && !held_up(target)) {
		struct ptrma_deferred_request *deferred =
			ptrma_list_first(&target->deferred, struct ptrma_deferred_request, node);

		if (deferred == target->filling)
			break;
		conn->ep->domain->env.probed.end = 0;
		if (!serve(conn, &deferred->request, deferred->payload)) {
			ptrma_conn_stall(conn);
			break;
		}
		target->deferred_cost -= cost_of(&deferred->request);
		free(ptrma_list_pop(&target->deferred, struct ptrma_deferred_request, node));
	}
	if (acks_can_wait(conn))
		ptrma_progress_delay(conn->ep->domain, &target->delayed_ack);
	else
		ptrma_target_send_acks(conn);
}

static void cut_bulk(struct ptrma_bulk_request *bulk_req, struct ptrma_bulk *bulk,
		     struct ptrma_region *region)
{
	if (bulk_req->region != region)
		return;
	leave_region(bulk_req);
	bulk_req->status = PTRMA_BAD_KEY;
	bulk->addr = NULL;
}

void ptrma_target_cut_bulk(struct ptrma_conn *conn, struct ptrma_region *region)
{
	if (!conn->stream)
		return;
	cut_bulk(&conn->target.in, &conn->stream->in, region);
	cut_bulk(&conn->target.out, &conn->stream->out, region);
}

void ptrma_target_reset(struct ptrma_conn *conn)
{
	struct ptrma_target *target = &conn->target;

	leave_region(&target->in);
	leave_region(&target->out);
	while (!ptrma_list_empty(&target->deferred))
		free(ptrma_list_pop(&target->deferred, struct ptrma_deferred_request, node));
	ptrma_list_remove(&target->delayed_ack.node);
	ptrma_target_init(target);
}
