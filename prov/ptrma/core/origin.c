/* SPDX-License-Identifier: MIT */
/* The origin's side: operations become requests, in order. */

#include "core/conn.h"

#include "core/pieces.h"

/* Then the domain's lock is let go. The rest follows at the next poll, or by the thread. */
#define DIRECT_BUDGET (4 * PTRMA_MIB)
/* How long a caller sleeps for a stripe. The progress thread and a poller only try. */
#define CALLER_PATIENCE (500 * PTRMA_US)

void ptrma_origin_conclude(struct ptrma_conn *conn, struct ptrma_op *op)
{
	if (op->status)
		ptrma_op_log_failure(op, ptrma_conn_describe(conn).text);
	if (op->status && op->rndv)
		ptrma_rndv_refused(conn, op);
	ptrma_op_complete(conn->ep, op);
}

void ptrma_origin_reset(struct ptrma_conn *conn, struct ptrma_list *ops)
{
	while (!ptrma_list_empty(&conn->origin.ops))
		ptrma_list_append(ops, ptrma_list_shift(&conn->origin.ops));
	memset(&conn->origin, 0, sizeof(conn->origin));
	ptrma_list_init(&conn->origin.ops);
}

static size_t frame_len(const struct ptrma_request *request)
{
	return sizeof(*request) +
	       (ptrma_request_is_bulk(request) ? 0 : ptrma_request_payload(request));
}

char *ptrma_origin_reserve(struct ptrma_conn *conn, const struct ptrma_request *request)
{
	if (conn->origin.owed + ptrma_request_cost(ptrma_request_payload(request)) >
	    conn->stream->ops->credits)
		return NULL;
	return ptrma_conn_reserve(conn, frame_len(request), PTRMA_SLOT_DATA);
}

static void count_request(struct ptrma_conn *conn, struct ptrma_op *op,
			  const struct ptrma_request *request)
{
	bool bulk = ptrma_request_is_bulk(request);

	if (!op->frames++)
		op->fetched = op->next;
	if (op->frames == 1 || bulk)
		op->path = conn->stream->ops->frame_path(conn->stream, bulk);
	conn->origin.sent++;
	conn->origin.unanswered += !op->remote_get;
	conn->origin.owed += ptrma_request_cost(ptrma_request_payload(request));
	conn->origin.prompt = !(request->flags & PTRMA_REQUEST_DELAY_ACK);
}

void ptrma_origin_commit(struct ptrma_conn *conn, struct ptrma_op *op,
			 const struct ptrma_request *request)
{
	ptrma_conn_commit(conn, frame_len(request));
	count_request(conn, op, request);
}

static bool send_request(struct ptrma_conn *conn, struct ptrma_op *op)
{
	const struct ptrma_iov *iov = &op->iovs[op->next.iov];
	const struct ptrma_request request = ptrma_request_next(op, conn->stream->ops->bulk_max);
	char *frame = ptrma_origin_reserve(conn, &request);

	if (!frame)
		return false;
	ptrma_request_write(&request, op, frame);
	ptrma_origin_commit(conn, op, &request);
	if (ptrma_request_is_bulk(&request) && op->kind == PTRMA_KIND_WRITE) {
		conn->stream->out = (struct ptrma_bulk){ (char *)iov->operand + op->next.offset,
							 request.len, .vital = true };
		conn->origin.in_bulk = op;
	}
	ptrma_cursor_advance(&op->next, op, request.len);
	return true;
}

static bool send_next(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_request request;
	char *frame;

	if (!ptrma_op_is_listed(op) || !ptrma_pieces_next(op, &request))
		return send_request(conn, op);
	frame = ptrma_origin_reserve(conn, &request);
	if (!frame)
		return false;
	ptrma_pieces_write(&request, op, frame);
	ptrma_origin_commit(conn, op, &request);
	op->next.iov += request.pieces.count;
	return true;
}

static enum ptrma_step begin(struct ptrma_conn *conn, struct ptrma_op *op, uint64_t patience)
{
	const struct ptrma_origin *origin = &conn->origin;

	if ((op->flags & FI_FENCE) &&
	    (origin->unanswered || origin->moving > op->moving || conn->rndvs))
		return PTRMA_STEP_WAIT;
	if (ptrma_kind_is_message(op->kind))
		return origin->moving ? PTRMA_STEP_WAIT : ptrma_send_message(conn, op);
	if (conn->stream->ops->rdma)
		return ptrma_rdma_run(conn, op);
	if (op->remote_get)
		return ptrma_direct_remote_get(conn, op);
	if (!conn->stream->ops->direct_begin || (op->flags & FI_REMOTE_CQ_DATA))
		return PTRMA_STEP_FRAMES;
	return ptrma_direct_run(conn, op, patience);
}

void ptrma_origin_send(struct ptrma_conn *conn, uint64_t patience)
{
	struct ptrma_origin *origin = &conn->origin;

	origin->budget = DIRECT_BUDGET;
	for (struct ptrma_op *op; (op = origin->unsent);) {
		enum ptrma_step step = op->frames ? PTRMA_STEP_FRAMES : begin(conn, op, patience);

		if (step == PTRMA_STEP_WAIT)
			return;
		while (step == PTRMA_STEP_FRAMES && !ptrma_cursor_at_end(&op->next, op)) {
			if (!send_next(conn, op))
				return;
		}
		origin->unsent = op->node.next == &origin->ops
					 ? NULL
					 : container_of(op->node.next, struct ptrma_op, node);
		if (step == PTRMA_STEP_DONE)
			ptrma_origin_conclude(conn, op);
	}
}

void ptrma_post_later(struct ptrma_conn *conn, struct ptrma_op *op)
{
	ptrma_list_move(&conn->origin.ops, &op->node);
	if (!conn->origin.unsent)
		conn->origin.unsent = op;
	ptrma_conn_wake(conn);
}

void ptrma_post_remote_get(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &conn->origin;
	struct ptrma_list *next = &origin->ops;

	/* From the end, back past every user's operation that has sent nothing yet. */
	while (origin->unsent && next != &origin->unsent->node) {
		const struct ptrma_op *before = container_of(next->prev, struct ptrma_op, node);

		if (before->remote_get || before->frames || before->moving)
			break;
		next = next->prev;
	}
	ptrma_list_append(next, &op->node);
	if (!origin->unsent || next == &origin->unsent->node)
		origin->unsent = op;
	ptrma_conn_wake(conn);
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

bool ptrma_send_at_once(struct ptrma_conn *conn, const struct ptrma_request *request,
			const struct ptrma_operands *operands)
{
	const struct ptrma_origin *origin = &conn->origin;
	unsigned int inputs = ptrma_kind_inputs(request->kind, request->op);
	char *frame;

	if (!conn->stream || conn->must_introduce || origin->unsent || origin->moving ||
	    origin->backpressure || !(frame = ptrma_origin_reserve(conn, request)))
		return false;
	memcpy(frame, request, sizeof(*request));
	if (inputs)
		ptrma_copy(frame + sizeof(*request), operands->operand, request->len);
	if (inputs == 2)
		ptrma_copy(frame + sizeof(*request) + request->len, operands->compare,
			   request->len);
	ptrma_conn_commit(conn, frame_len(request));
	return true;
}

void ptrma_post_sent(struct ptrma_conn *conn, struct ptrma_op *op,
		     const struct ptrma_request *request)
{
	bool gathers = may_gather(&conn->origin, op);

	ptrma_list_append(&conn->origin.ops, &op->node);
	count_request(conn, op, request);
	op->next.iov = 1;
	if (gathers)
		ptrma_conn_stall(conn);
	else
		ptrma_conn_flush(conn);
	ptrma_domain_drain(conn->ep->domain);
}

void ptrma_post(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &conn->origin;
	bool gathers = may_gather(origin, op);

	ptrma_list_append(&origin->ops, &op->node);
	if (origin->unsent)
		return;
	origin->unsent = op;
	if (!conn->stream || conn->must_introduce) {
		ptrma_conn_wake(conn);
	} else {
		ptrma_origin_send(conn, op->triggered ? 0 : CALLER_PATIENCE);
		if (!gathers || origin->unsent || conn->stream->out.left)
			ptrma_conn_flush(conn);
		else if (conn->unflushed)
			ptrma_conn_stall(conn);
	}
	ptrma_domain_drain(conn->ep->domain);
}
