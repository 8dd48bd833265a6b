/* SPDX-License-Identifier: MIT */
/* The posted path at the origin: a queue starts its operations in order, each by the best way. */
#include "core/internal.h"

#include "core/bands.h"
#include "core/pieces.h"
#include "core/progress.h"
#include "local/access.h"

void ptrma_origin_conclude(struct ptrma_queue *queue, struct ptrma_op *op)
{
	if (op->result.status)
		ptrma_op_log_failure(op, ptrma_conn_describe(queue->conn).text);
	if (op->result.status && op->rndv)
		ptrma_rndv_refused(queue->conn, op);
	ptrma_queue_complete(queue, op);
}

bool ptrma_origin_answer(struct ptrma_queue *queue, enum ptrma_status status)
{
	struct ptrma_op *op = ptrma_origin_awaiting(&queue->origin);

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

bool ptrma_origin_take_acks(struct ptrma_queue *queue, uint32_t acks, uint32_t credit)
{
	if (credit > queue->origin.credits_used)
		return false;
	queue->origin.credits_used -= credit;
	queue->conn->credits_used -= credit;
	for (; acks; acks--) {
		if (!ptrma_origin_answer(queue, PTRMA_OK))
			return false;
	}
	return true;
}

bool ptrma_origin_take_left_acks(struct ptrma_conn *conn)
{
	struct ptrma_queue *queue = conn->queues[0];
	/* Acquire: a local operation that follows sees what those requests did. */
	uint64_t word = atomic_exchange_explicit(conn->stream->their_acks, 0, memory_order_acquire);

	if (!ptrma_origin_take_acks(queue, ptrma_ack_word_acks(word),
				    ptrma_ack_word_credit(word)) ||
	    !queue->origin.credits_used != !ptrma_origin_awaiting(&queue->origin))
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
	ptrma_conn_update_awaited(conn);
	return ptrma_ack_word_credit(word);
}

/* Only all of them may be taken, since otherwise a reply about older requests may be unread. */
PTRMA_OUT_OF_LINE bool ptrma_origin_claim_acks(struct ptrma_queue *queue)
{
	const struct ptrma_origin *origin = &queue->origin;
	struct ptrma_conn *conn = queue->conn;
	uint64_t word;

	if (!origin->credits_used || origin->prompt || queue->id || !conn->stream->their_acks ||
	    conn->failure)
		return false;
	/* Relaxed: all changes of one word have one order, so the target's next sees this. */
	word = atomic_fetch_or_explicit(conn->stream->their_acks, PTRMA_ACKS_WANTED,
					memory_order_relaxed);
	return ptrma_ack_word_credit(word) == origin->credits_used &&
	       ptrma_origin_take_left_acks(conn);
}

static bool send_range(struct ptrma_queue *queue, struct ptrma_op *op)
{
	struct ptrma_conn *conn = queue->conn;
	const struct ptrma_iov rest = ptrma_op_rest(op);
	struct ptrma_request request = ptrma_request_next(op, &rest, conn->stream->ops->bulk_max);
	const enum ptrma_path path_of_data = op->result.path;
	char *frame = ptrma_queue_reserve_request(queue, &request);

	if (!frame)
		return false;
	/* Like a message, it is likely to be answered by the application. */
	if ((request.flags & PTRMA_REQUEST_CQ_DATA) && conn->stream->their_acks &&
	    !op->epoch.epoch && !ptrma_kind_fetches(op->result.kind) && ptrma_op_ack_can_wait(op))
		request.flags |= PTRMA_REQUEST_DELAY_ACK;
	ptrma_request_write(&request, &rest, frame);
	ptrma_queue_commit_request(queue, op, &request);
	if (!request.len && op->result.len)
		op->result.path = path_of_data;
	if (ptrma_request_is_bulk(&request) && op->result.kind != PTRMA_KIND_READ) {
		assert(!conn->out.queue && !conn->stream->out.left);
		conn->stream->out =
			(struct ptrma_bulk){ (char *)rest.operand, request.len, .vital = true };
		conn->in_bulk = op;
	}
	if (request.flags & PTRMA_REQUEST_LAST)
		op->next = (struct ptrma_cursor){ op->iov_count, 0 };
	else
		ptrma_cursor_advance(&op->next, op, request.len);
	return true;
}

PTRMA_OUT_OF_LINE static bool send_pieces(struct ptrma_queue *queue, struct ptrma_op *op,
					  const struct ptrma_request *request)
{
	char *frame = ptrma_queue_reserve_request(queue, request);
	struct ptrma_cursor next;

	if (!frame)
		return false;
	next = ptrma_pieces_write(request, op, frame);
	ptrma_queue_commit_request(queue, op, request);
	op->next = next;
	return true;
}

PTRMA_OUT_OF_LINE static bool send_band(struct ptrma_queue *queue, struct ptrma_op *op)
{
	const struct ptrma_request request = ptrma_bands_next(op);
	char *frame = ptrma_queue_reserve_request(queue, &request);

	if (!frame)
		return false;
	ptrma_request_store(&request, frame);
	ptrma_queue_commit_request(queue, op, &request);
	ptrma_cursor_advance(&op->next, op, request.len);
	return true;
}

static bool is_write_of_one_frame(const struct ptrma_op *op)
{
	return op->result.kind == PTRMA_KIND_WRITE && !op->strides && op->iov_count == 1 &&
	       !op->next.iov && !op->next.offset && op->iovs->len <= PTRMA_INLINE_MAX;
}

static bool send_request(struct ptrma_queue *queue, struct ptrma_op *op)
{
	struct ptrma_request request;

	/* The commonest gets a specialized copy. */
	if (is_write_of_one_frame(op))
		return send_range(queue, op);
	if (op->band.is_used)
		return send_band(queue, op);
	return ptrma_op_is_listed(op) && ptrma_pieces_next(op, &request)
		       ? send_pieces(queue, op, &request)
		       : send_range(queue, op);
}

/*
 * The target applies requests in order, so a fence need not wait for the ack of a message whose
 * success nobody hears of. The target may be holding that ack back.
 */
PTRMA_OUT_OF_LINE static bool fence_waits(const struct ptrma_origin *origin,
					  const struct ptrma_op *fenced)
{
	const struct ptrma_op *op = ptrma_list_first(&origin->ops, struct ptrma_op, node);

	while (op != fenced && ptrma_kind_is_message(op->result.kind) && !op->awaited)
		op = ptrma_origin_after(origin, op);
	return op != fenced || origin->rndvs;
}

/*
 * Chooses the way. Requests keep their order by themselves, and so do RDMA transfers. An operation
 * that takes another way than those in flight waits for them.
 */
static enum ptrma_step begin(struct ptrma_queue *queue, struct ptrma_op *op, bool may_sleep,
			     size_t *budget)
{
	const struct ptrma_origin *origin = &queue->origin;
	const struct ptrma_stream *stream = queue->conn->stream;

	if ((op->result.flags & FI_FENCE) && fence_waits(origin, op))
		return PTRMA_STEP_WAIT;
	if (ptrma_kind_is_message(op->result.kind))
		return origin->rdmas ? PTRMA_STEP_WAIT : ptrma_send_message(queue, op);
	if (!stream->local)
		return stream->link->ops->rdma ? ptrma_run_by_rdma(queue, op) : PTRMA_STEP_FRAMES;
	/* Remote gets read buffers of their own, so they need no order. */
	if (queue->id == PTRMA_QUEUE_RNDV)
		return ptrma_get_locally(queue->conn, op, budget);
	return ptrma_run_locally(queue->conn, op, !origin->credits_used, may_sleep, budget);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_origin_send(struct ptrma_queue *queue,
							   bool may_sleep)
{
	struct ptrma_origin *origin = &queue->origin;
	size_t budget = PTRMA_LOCAL_BUDGET;

	for (struct ptrma_op *op; (op = origin->unsent);) {
		enum ptrma_step step;

		op->batch_room = 0;
		if (op->frames || op->column.len) {
			step = PTRMA_STEP_FRAMES;
		} else {
			step = begin(queue, op, may_sleep, &budget);
			if (step == PTRMA_STEP_FRAMES && op->strides)
				ptrma_pieces_merge(op, queue->conn->stream->ops->bulk_max);
		}

		while (step == PTRMA_STEP_FRAMES && !ptrma_cursor_at_end(&op->next, op)) {
			if (!send_request(queue, op))
				step = PTRMA_STEP_WAIT;
		}
		if (step == PTRMA_STEP_WAIT) {
			if (ptrma_origin_claim_acks(queue))
				continue;
			ptrma_queue_activate(queue);
			return;
		}
		origin->unsent = ptrma_origin_after(origin, op);
		if (step == PTRMA_STEP_DONE)
			ptrma_origin_conclude(queue, op);
	}
}

/* Returns whether it is the next to start. */
static bool append(struct ptrma_queue *queue, struct ptrma_op *op)
{
	struct ptrma_origin *origin = &queue->origin;

	assert(op->result.tx->queue == queue->id && !ptrma_list_linked(&op->node));
	ptrma_origin_close_batch(origin);

	ptrma_list_append(&origin->ops, &op->node);
	/* Relaxed: only an operation that the program orders after this one has to see it. */
	atomic_store_explicit(&origin->busy, true, memory_order_relaxed);
	if (!origin->unsent)
		origin->unsent = op;
	return origin->unsent == op;
}

void ptrma_queue_post_later(struct ptrma_queue *queue, struct ptrma_op *op)
{
	append(queue, op);
	ptrma_queue_wake(queue);
}

/* Until ptrma_batches_close(). */
static void hold_back(struct ptrma_queue *queue)
{
	struct ptrma_domain *domain = queue->conn->ep->domain;

	ptrma_list_move(&domain->batches, &queue->origin.batch);
	ptrma_progress_delay(domain, &domain->batch_delay);
}

void ptrma_queue_open_batch(struct ptrma_queue *queue, struct ptrma_op *op, unsigned int room)
{
	append(queue, op);
	op->batch_room = room;
	ptrma_queue_activate(queue);
	hold_back(queue);
}

void ptrma_queue_send_batch(struct ptrma_queue *queue)
{
	if (!ptrma_origin_batch_is_next(&queue->origin))
		return;
	ptrma_origin_send(queue, false);
	ptrma_conn_flush(queue->conn);
}

/*
 * While a reply is due, small requests wait to share a write: that reply, or the next poll, sends
 * them. But somebody is probably waiting for a message, and its sender need not call again.
 */
static bool may_gather(const struct ptrma_origin *origin, const struct ptrma_op *op)
{
	return origin->credits_used && origin->prompt &&
	       (!ptrma_kind_is_message(op->result.kind) || (op->result.flags & FI_MORE));
}

/* Notices that the peer and we fetch from each other, over a link whose writes are costly. */
static void count_post(struct ptrma_conn *conn)
{
	if (!conn->asks_too || !conn->stream || !conn->stream->ops->costly_flush)
		return;
	conn->asks_too--;
	ptrma_progress_set_mutual(conn->ep->domain);
}

bool ptrma_queue_post(struct ptrma_queue *queue, struct ptrma_op *op, bool may_sleep)
{
	struct ptrma_conn *conn = queue->conn;
	const bool has_more = (op->result.flags & FI_MORE) && op->epoch.epoch;
	bool gathers, fits;

	count_post(conn);
	if (!has_more || !conn->stream || !conn->stream->ops->costly_flush)
		ptrma_queue_send_batch(queue);
	else if (ptrma_origin_batch_is_next(&queue->origin))
		ptrma_origin_send(queue, false);
	gathers = may_gather(&queue->origin, op);

	if (!append(queue, op))
		return false;
	if (!conn->stream || conn->must_introduce) {
		ptrma_queue_wake(queue);
		return false;
	}
	ptrma_origin_send(queue, may_sleep);
	if (ptrma_list_empty(&queue->origin.ops))
		return true;
	fits = !queue->origin.unsent && !conn->stream->out.left;
	if (fits && has_more && conn->stream->ops->costly_flush)
		hold_back(queue);
	else if (!fits || !gathers)
		ptrma_conn_flush(conn);
	else if (conn->unflushed)
		ptrma_conn_stall(conn);
	return false;
}
