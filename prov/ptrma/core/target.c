/* SPDX-License-Identifier: MIT */
/*
 * The target's side: applies requests in order and answers them. It never stops reading, for the
 * replies that it awaits itself come behind. A request that must wait is parked; the origin's
 * window bounds the memory for that.
 */

#include "core/conn.h"

#include "core/pieces.h"

#include <stdlib.h>

#define UNHURRIED_ACKS 64

struct ptrma_parked {
	struct ptrma_list node;
	struct ptrma_request request;
	char payload[];
};

_Static_assert(sizeof(struct ptrma_parked) <= 2 * sizeof(struct ptrma_request), "within its cost");

static uint32_t cost_of(const struct ptrma_request *request)
{
	return (uint32_t)ptrma_request_cost(ptrma_request_payload(request));
}

/* Fills a reserved frame's header, which carries all the acks so far, and commits it. */
static void commit_reply(struct ptrma_peer *peer, char *frame, enum ptrma_outcome outcome,
			 uint32_t len)
{
	struct ptrma_target *target = &peer->target;
	const struct ptrma_reply reply = {
		PTRMA_FRAME_REPLY, (uint8_t)outcome,	 (uint8_t)target->failure,
		target->crowded,   .acks = target->acks, .credit = target->credit,
		.len = len
	};

	memcpy(frame, &reply, sizeof(reply));
	ptrma_peer_commit(peer, sizeof(reply) + (outcome == PTRMA_OUTCOME_DATA ? len : 0));
	target->acks = target->credit = 0;
	target->hurried = false;
	ptrma_list_remove(&target->unhurried.node);
	target->failure = PTRMA_OK;
}

static char *reserve_reply(struct ptrma_peer *peer, size_t data)
{
	return ptrma_peer_reserve(peer, sizeof(struct ptrma_reply) + data, PTRMA_SLOT_CONTROL);
}

void ptrma_target_send_acks(struct ptrma_peer *peer)
{
	char *frame = peer->target.credit ? reserve_reply(peer, 0) : NULL;

	if (frame)
		commit_reply(peer, frame,
			     peer->target.failure ? PTRMA_OUTCOME_FAILED : PTRMA_OUTCOME_NONE, 0);
}

void ptrma_target_report(struct ptrma_peer *peer, const struct ptrma_request *request,
			 const struct ptrma_region *region, uint64_t len)
{
	const struct ptrma_event event = {
		request->kind,	  request->context, len, request->flags & PTRMA_REQUEST_CQ_DATA,
		request->cq_data, peer->source
	};
	bool last = request->flags & PTRMA_REQUEST_LAST;

	/* A region counts each range that is written in it. */
	if (request->len && ptrma_kind_inputs(request->kind, request->op) && region->counter &&
	    (last || !request->beyond))
		peer->port->up->region_written(region->counter);
	if (!last)
		return;
	peer->target.overfill -= event.has_cq_data && peer->target.overfill;
	peer->port->stats.served++;
	peer->port->up->served(peer->port, &event);
}

/* `data_reply`: a reserved frame that holds what the request fetched, or NULL. */
static void finish(struct ptrma_peer *peer, const struct ptrma_request *request,
		   const struct ptrma_region *region, enum ptrma_status status, char *data_reply)
{
	struct ptrma_target *target = &peer->target;

	/* The rest of a failed operation fails with it. */
	target->op_status = status;
	target->op_len += request->len;
	if (!status && !ptrma_kind_is_message(request->kind) &&
	    !(request->flags & PTRMA_REQUEST_LOAN))
		ptrma_target_report(peer, request, region, target->op_len);
	if (request->flags & PTRMA_REQUEST_LAST) {
		target->op_status = PTRMA_OK;
		target->op_len = 0;
	}
	target->finished++;
	target->credit += cost_of(request);
	target->failure = status;
	target->hurried |= !(request->flags & PTRMA_REQUEST_UNHURRIED);
	if (data_reply)
		commit_reply(peer, data_reply, PTRMA_OUTCOME_DATA, request->len);
	else if (status)
		ptrma_target_send_acks(peer);
	else
		target->acks++;
}

static enum ptrma_status locate(struct ptrma_peer *peer, const struct ptrma_request *request,
				struct ptrma_region **region)
{
	*region = request->flags & PTRMA_REQUEST_LOAN
			  ? ptrma_loan_span(peer, request->key)
			  : ptrma_regions_find(&peer->port->engine->env.regions, request->key);
	return peer->target.op_status ? peer->target.op_status
				      : ptrma_request_check(request, *region);
}

PTRMA_OUT_OF_LINE static void begin_stream(struct ptrma_stream *stream, struct ptrma_bulk *bulk,
					   const struct ptrma_request *request,
					   struct ptrma_region *region, enum ptrma_status status)
{
	*stream = (struct ptrma_stream){ true, *request, status ? NULL : region, status };
	*bulk = (struct ptrma_bulk){ .left = request->len };
	if (stream->region) {
		region->streams++;
		bulk->addr = ptrma_region_at(region, request->addr);
		/* Address 0 of a whole address space, which the link takes for "discard". */
		bulk->faulted = !bulk->addr;
	}
}

static void leave_region(struct ptrma_stream *stream)
{
	if (stream->region)
		stream->region->streams--;
	stream->region = NULL;
}

PTRMA_OUT_OF_LINE static void end_stream(struct ptrma_peer *peer, struct ptrma_stream *stream,
					 const struct ptrma_bulk *bulk)
{
	finish(peer, &stream->request, stream->region,
	       !stream->status && bulk->faulted ? PTRMA_UNMAPPED : stream->status, NULL);
	leave_region(stream);
	stream->active = false;
}

/* These return false, having changed nothing, if the request must wait. */

PTRMA_OUT_OF_LINE static bool stream_read(struct ptrma_peer *peer,
					  const struct ptrma_request *request,
					  struct ptrma_region *region)
{
	char *frame = reserve_reply(peer, 0);

	if (!frame)
		return false;
	commit_reply(peer, frame, PTRMA_OUTCOME_BULK, request->len);
	begin_stream(&peer->target.out, &peer->conn->out, request, region, PTRMA_OK);
	return true;
}

static bool apply(struct ptrma_peer *peer, const struct ptrma_request *request, const char *payload,
		  const struct ptrma_region *region)
{
	struct ptrma_engine *engine = peer->port->engine;
	bool fetches = ptrma_kind_fetches(request->kind);
	char *frame;

	if (!ptrma_request_hold(engine, request, region)) {
		ptrma_peer_retry(peer);
		return false;
	}
	peer->backoff = 0;
	frame = fetches ? reserve_reply(peer, request->len) : NULL;
	if (frame || !fetches)
		(ptrma_request_has_pieces(request) ? ptrma_pieces_apply : ptrma_request_apply)(
			request, region, payload,
			frame ? frame + sizeof(struct ptrma_reply) : NULL);
	ptrma_request_release(engine, request, region);
	if (fetches && !frame)
		return false;
	finish(peer, request, region, PTRMA_OK, frame);
	return true;
}

/* A later write must not change what a read is still sending, nor an ack pass a failure. */
static bool held_up(const struct ptrma_target *target)
{
	return target->out.active || target->failure;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static enum ptrma_status
deliver(struct ptrma_peer *peer, const struct ptrma_request *request, const char *payload)
{
	struct ptrma_inbox *inbox = peer->port->up->inbox_at(peer->port, request->context);
	enum ptrma_status status =
		inbox ? ptrma_inbox_arrive(inbox, peer, request, payload) : PTRMA_NO_CQ;

	peer->target.crowded = inbox && ptrma_inbox_crowded(inbox, peer->source);
	return status;
}

static enum ptrma_status probe(struct ptrma_peer *peer, const struct ptrma_request *request,
			       const struct ptrma_region *region, const char *payload)
{
	struct ptrma_probed *known =
		peer->conn->ops->probes ? &peer->conn->link->env->probed : NULL;

	return ptrma_request_has_pieces(request)
		       ? ptrma_pieces_probe(request, region, payload, known)
		       : ptrma_request_probe(request, region, known);
}

static bool serve(struct ptrma_peer *peer, const struct ptrma_request *request, const char *payload)
{
	struct ptrma_region *region;
	enum ptrma_status status;

	if (ptrma_kind_is_message(request->kind)) {
		finish(peer, request, NULL, deliver(peer, request, payload), NULL);
		return true;
	}
	status = locate(peer, request, &region);
	if (!status && (request->flags & PTRMA_REQUEST_CQ_DATA)) {
		int room = peer->port->up->event_room(peer->port, request->context,
						      peer->target.overfill);

		if (room == -FI_EAGAIN)
			return false;
		status = room ? PTRMA_NO_CQ : PTRMA_OK;
	}
	if (!status && request->len) {
		if (request->kind == PTRMA_KIND_READ && ptrma_request_is_bulk(request))
			return stream_read(peer, request, region);
		status = probe(peer, request, region, payload);
		if (!status)
			return apply(peer, request, payload, region);
	}
	finish(peer, request, region, status, NULL);
	return true;
}

PTRMA_OUT_OF_LINE static void park(struct ptrma_peer *peer, const struct ptrma_request *request,
				   const char *payload)
{
	struct ptrma_target *target = &peer->target;
	size_t len = ptrma_request_payload(request);
	struct ptrma_parked *parked;

	if (target->parked_cost + cost_of(request) > peer->conn->ops->window) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	parked = malloc(sizeof(*parked) + len);
	if (!parked) {
		ptrma_peer_fail(peer, PTRMA_NO_MEMORY);
		return;
	}
	parked->request = *request;
	if (ptrma_request_is_bulk(request) && len) {
		peer->conn->in = (struct ptrma_bulk){ .addr = parked->payload, .left = len };
		target->filling = parked;
	} else {
		memcpy(parked->payload, payload, len);
	}
	ptrma_list_append(&target->parked, &parked->node);
	target->parked_cost += cost_of(request);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_target_request(struct ptrma_peer *peer,
							      const char *frame, size_t len)
{
	struct ptrma_target *target = &peer->target;
	bool may_serve = ptrma_list_empty(&target->parked) && !held_up(target);
	struct ptrma_request request;

	/* Judge a copy: a peer can still write to a shared ring. */
	if (len >= sizeof(request))
		memcpy(&request, frame, sizeof(request));
	if (len < sizeof(request) ||
	    !ptrma_request_valid(&request, len - sizeof(request), peer->conn->ops->bulk_max)) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	/* A loan is the peer's to read, whether or not it has our name. */
	if (!peer->conn->trusted &&
	    !(request.kind == PTRMA_KIND_READ && (request.flags & PTRMA_REQUEST_LOAN))) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	peer->port->engine->requests++;
	if (may_serve && ptrma_request_is_bulk(&request) && request.kind == PTRMA_KIND_WRITE) {
		struct ptrma_region *region;
		enum ptrma_status status = locate(peer, &request, &region);

		begin_stream(&target->in, &peer->conn->in, &request, region, status);
	} else if (!may_serve || !serve(peer, &request, frame + sizeof(request))) {
		park(peer, &request, frame + sizeof(request));
	}
	ptrma_peer_wake(peer);
}

PTRMA_OUT_OF_LINE void ptrma_target_origin_closing(struct ptrma_peer *peer, const char *frame,
						   size_t len)
{
	struct ptrma_control_header header;

	if (len != sizeof(header)) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	memcpy(&header, frame, sizeof(header));
	peer->target.overfill = header.id;
	ptrma_peer_wake(peer);
}

void ptrma_target_bulk_received(struct ptrma_peer *peer)
{
	if (peer->target.in.active)
		end_stream(peer, &peer->target.in, &peer->conn->in);
	peer->target.filling = NULL;
	ptrma_peer_wake(peer);
}

bool ptrma_target_end_read(struct ptrma_peer *peer)
{
	if (!peer->target.out.active || peer->conn->out.left)
		return false;
	end_stream(peer, &peer->target.out, &peer->conn->out);
	ptrma_target_send_acks(peer);
	return true;
}

/* A polling application may be about to answer a message, and then the ack costs no write. */
static bool acks_can_wait(const struct ptrma_peer *peer)
{
	const struct ptrma_target *target = &peer->target;
	const struct ptrma_link_ops *link = peer->conn->ops;

	return target->credit && link->costly_flush && peer->port->engine->progress.leased &&
	       !peer->port->finished && !target->hurried && !target->failure &&
	       target->acks < UNHURRIED_ACKS && target->credit < link->window / 4;
}

static void stop_waiting(struct ptrma_delayed *delayed)
{
	struct ptrma_peer *peer = container_of(delayed, struct ptrma_peer, target.unhurried);

	peer->target.hurried = true;
	ptrma_peer_wake(peer);
}

void ptrma_target_init(struct ptrma_target *target)
{
	*target = (struct ptrma_target){ .unhurried.run = stop_waiting };
	ptrma_list_init(&target->parked);
	ptrma_list_init(&target->unhurried.node);
}

void ptrma_target_resume(struct ptrma_peer *peer)
{
	struct ptrma_target *target = &peer->target;

	if (target->failure)
		ptrma_target_send_acks(peer);
	while (!ptrma_list_empty(&target->parked) && !held_up(target)) {
		struct ptrma_parked *parked =
			ptrma_list_first(&target->parked, struct ptrma_parked, node);

		if (parked == target->filling)
			break;
		peer->port->engine->env.probed.end = 0;
		if (!serve(peer, &parked->request, parked->payload)) {
			ptrma_peer_stall(peer);
			break;
		}
		target->parked_cost -= cost_of(&parked->request);
		free(ptrma_list_pop(&target->parked, struct ptrma_parked, node));
	}
	if (acks_can_wait(peer))
		ptrma_progress_delay(peer->port->engine, &target->unhurried);
	else
		ptrma_target_send_acks(peer);
}

static void cut_stream(struct ptrma_stream *stream, struct ptrma_bulk *bulk,
		       struct ptrma_region *region)
{
	if (stream->region != region)
		return;
	leave_region(stream);
	stream->status = PTRMA_BAD_KEY;
	bulk->addr = NULL;
}

void ptrma_target_cut_streams(struct ptrma_peer *peer, struct ptrma_region *region)
{
	if (!peer->conn)
		return;
	cut_stream(&peer->target.in, &peer->conn->in, region);
	cut_stream(&peer->target.out, &peer->conn->out, region);
}

void ptrma_target_reset(struct ptrma_peer *peer)
{
	struct ptrma_target *target = &peer->target;

	leave_region(&target->in);
	leave_region(&target->out);
	while (!ptrma_list_empty(&target->parked))
		free(ptrma_list_pop(&target->parked, struct ptrma_parked, node));
	ptrma_list_remove(&target->unhurried.node);
	ptrma_target_init(target);
}
