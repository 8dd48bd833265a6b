/* SPDX-License-Identifier: MIT */
/* The origin's side: operations become requests, in order. */

#include "core/conn.h"

#include "core/pieces.h"

/* Then the domain's lock is let go. The rest follows at the next poll, or by the thread. */
#define DIRECT_BUDGET (4 * PTRMA_MIB)
/* How long a caller sleeps for a stripe. The progress thread and a poller only try. */
#define CALLER_PATIENCE (500 * PTRMA_US)

void ptrma_origin_conclude(struct ptrma_peer *peer, struct ptrma_op *op)
{
	if (op->status)
		ptrma_op_log_failure(op, ptrma_peer_describe(peer).text);
	if (op->status && op->loan)
		ptrma_loan_refused(peer, op);
	ptrma_op_complete(peer->port, op);
}

void ptrma_origin_reset(struct ptrma_peer *peer, struct ptrma_list *ops)
{
	while (!ptrma_list_empty(&peer->origin.ops))
		ptrma_list_append(ops, ptrma_list_shift(&peer->origin.ops));
	memset(&peer->origin, 0, sizeof(peer->origin));
	ptrma_list_init(&peer->origin.ops);
}

static size_t frame_len(const struct ptrma_request *request)
{
	return sizeof(*request) +
	       (ptrma_request_is_bulk(request) ? 0 : ptrma_request_payload(request));
}

char *ptrma_origin_reserve(struct ptrma_peer *peer, const struct ptrma_request *request)
{
	if (peer->origin.owed + ptrma_request_cost(ptrma_request_payload(request)) >
	    peer->conn->ops->window)
		return NULL;
	return ptrma_peer_reserve(peer, frame_len(request), PTRMA_SLOT_DATA);
}

static void count_request(struct ptrma_peer *peer, struct ptrma_op *op,
			  const struct ptrma_request *request)
{
	bool bulk = ptrma_request_is_bulk(request);

	if (!op->frames++)
		op->fetched = op->next;
	if (op->frames == 1 || bulk)
		op->path = peer->conn->ops->frame_path(peer->conn, bulk);
	peer->origin.sent++;
	peer->origin.unanswered += !op->pull;
	peer->origin.owed += ptrma_request_cost(ptrma_request_payload(request));
	peer->origin.prompt = !(request->flags & PTRMA_REQUEST_UNHURRIED);
}

void ptrma_origin_commit(struct ptrma_peer *peer, struct ptrma_op *op,
			 const struct ptrma_request *request)
{
	ptrma_peer_commit(peer, frame_len(request));
	count_request(peer, op, request);
}

static bool send_request(struct ptrma_peer *peer, struct ptrma_op *op)
{
	const struct ptrma_segment *segment = &op->segments[op->next.segment];
	const struct ptrma_request request = ptrma_request_next(op, peer->conn->ops->bulk_max);
	char *frame = ptrma_origin_reserve(peer, &request);

	if (!frame)
		return false;
	ptrma_request_write(&request, op, frame);
	ptrma_origin_commit(peer, op, &request);
	if (ptrma_request_is_bulk(&request) && op->kind == PTRMA_KIND_WRITE) {
		peer->conn->out = (struct ptrma_bulk){ (char *)segment->operand + op->next.offset,
						       request.len, .vital = true };
		peer->origin.in_bulk = op;
	}
	ptrma_cursor_advance(&op->next, op, request.len);
	return true;
}

static bool send_next(struct ptrma_peer *peer, struct ptrma_op *op)
{
	struct ptrma_request request;
	char *frame;

	if (!ptrma_op_is_listed(op) || !ptrma_pieces_next(op, &request))
		return send_request(peer, op);
	frame = ptrma_origin_reserve(peer, &request);
	if (!frame)
		return false;
	ptrma_pieces_write(&request, op, frame);
	ptrma_origin_commit(peer, op, &request);
	op->next.segment += request.pieces.count;
	return true;
}

static enum ptrma_step begin(struct ptrma_peer *peer, struct ptrma_op *op, uint64_t patience)
{
	const struct ptrma_origin *origin = &peer->origin;

	if ((op->flags & FI_FENCE) &&
	    (origin->unanswered || origin->moving > op->moving || peer->loans))
		return PTRMA_STEP_WAIT;
	if (ptrma_kind_is_message(op->kind))
		return origin->moving ? PTRMA_STEP_WAIT : ptrma_send_message(peer, op);
	if (peer->conn->ops->rdma)
		return ptrma_rdma_run(peer, op);
	if (op->pull)
		return ptrma_direct_pull(peer, op);
	if (!peer->conn->ops->direct_begin || (op->flags & FI_REMOTE_CQ_DATA))
		return PTRMA_STEP_FRAMES;
	return ptrma_direct_run(peer, op, patience);
}

void ptrma_origin_send(struct ptrma_peer *peer, uint64_t patience)
{
	struct ptrma_origin *origin = &peer->origin;

	origin->budget = DIRECT_BUDGET;
	for (struct ptrma_op *op; (op = origin->unsent);) {
		enum ptrma_step step = op->frames ? PTRMA_STEP_FRAMES : begin(peer, op, patience);

		if (step == PTRMA_STEP_WAIT)
			return;
		while (step == PTRMA_STEP_FRAMES && !ptrma_cursor_at_end(&op->next, op)) {
			if (!send_next(peer, op))
				return;
		}
		origin->unsent = op->node.next == &origin->ops
					 ? NULL
					 : container_of(op->node.next, struct ptrma_op, node);
		if (step == PTRMA_STEP_DONE)
			ptrma_origin_conclude(peer, op);
	}
}

void ptrma_post_later(struct ptrma_peer *peer, struct ptrma_op *op)
{
	ptrma_list_move(&peer->origin.ops, &op->node);
	if (!peer->origin.unsent)
		peer->origin.unsent = op;
	ptrma_peer_wake(peer);
}

void ptrma_post_pull(struct ptrma_peer *peer, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &peer->origin;
	struct ptrma_list *next = &origin->ops;

	/* From the end, back past every user's operation that has sent nothing yet. */
	while (origin->unsent && next != &origin->unsent->node) {
		const struct ptrma_op *before = container_of(next->prev, struct ptrma_op, node);

		if (before->pull || before->frames || before->moving)
			break;
		next = next->prev;
	}
	ptrma_list_append(next, &op->node);
	if (!origin->unsent || next == &origin->unsent->node)
		origin->unsent = op;
	ptrma_peer_wake(peer);
}

/*
 * While an answer is due, small requests gather: it, or the next poll, sends them. But somebody is
 * probably waiting for a message, and its sender need not call again.
 */
static bool may_gather(const struct ptrma_origin *origin, const struct ptrma_op *op)
{
	return origin->owed && origin->prompt &&
	       (!ptrma_kind_is_message(op->kind) || (op->flags & FI_MORE));
}

bool ptrma_send_at_once(struct ptrma_peer *peer, const struct ptrma_request *request,
			const struct ptrma_operands *operands)
{
	const struct ptrma_origin *origin = &peer->origin;
	unsigned int inputs = ptrma_kind_inputs(request->kind, request->op);
	char *frame;

	if (!peer->conn || peer->must_introduce || origin->unsent || origin->moving ||
	    origin->crowded || !(frame = ptrma_origin_reserve(peer, request)))
		return false;
	memcpy(frame, request, sizeof(*request));
	if (inputs)
		ptrma_copy(frame + sizeof(*request), operands->operand, request->len);
	if (inputs == 2)
		ptrma_copy(frame + sizeof(*request) + request->len, operands->compare,
			   request->len);
	ptrma_peer_commit(peer, frame_len(request));
	return true;
}

void ptrma_post_sent(struct ptrma_peer *peer, struct ptrma_op *op,
		     const struct ptrma_request *request)
{
	bool gathers = may_gather(&peer->origin, op);

	ptrma_list_append(&peer->origin.ops, &op->node);
	count_request(peer, op, request);
	op->next.segment = 1;
	if (gathers)
		ptrma_peer_stall(peer);
	else
		ptrma_peer_flush(peer);
	ptrma_engine_settle(peer->port->engine);
}

void ptrma_post(struct ptrma_peer *peer, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &peer->origin;
	bool gathers = may_gather(origin, op);

	ptrma_list_append(&origin->ops, &op->node);
	if (origin->unsent)
		return;
	origin->unsent = op;
	if (!peer->conn || peer->must_introduce) {
		ptrma_peer_wake(peer);
	} else {
		ptrma_origin_send(peer, op->triggered ? 0 : CALLER_PATIENCE);
		if (!gathers || origin->unsent || peer->conn->out.left)
			ptrma_peer_flush(peer);
		else if (peer->unflushed)
			ptrma_peer_stall(peer);
	}
	ptrma_engine_settle(peer->port->engine);
}
