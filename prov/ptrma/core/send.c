/* SPDX-License-Identifier: MIT */
/*
 * Messages at their sender. A small one is a single frame. A large one goes by rendezvous: its
 * frame is an RTS that says where the data is, the receiver reads it from there once it has a
 * receive, and then sends a FIN. A rendezvous takes no place in the transmit queue, so any number
 * can wait.
 */
#include "core/internal.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

struct ptrma_rndv {
	uint64_t id;
	UT_hash_handle hh;
	struct ptrma_queue *queue;
	struct ptrma_result result;
	unsigned int count;
	struct ptrma_region spans[]; /* only this peer can read them, under the keys from `id` on */
};

static struct ptrma_rndv *find_rndv(struct ptrma_conn *conn, uint64_t id)
{
	struct ptrma_rndv *rndv;

	HASH_FIND(hh, conn->rndvs, &id, sizeof(id), rndv);
	return rndv;
}

/* Returns its id, or 0 without memory. */
PTRMA_OUT_OF_LINE static uint64_t start_rndv(struct ptrma_queue *queue, const struct ptrma_op *op)
{
	struct ptrma_rndv *rndv = malloc(sizeof(*rndv) + op->iov_count * sizeof(rndv->spans[0]));
	struct ptrma_conn *conn = queue->conn;

	assert(op->iov_count <= PTRMA_IOV_LIMIT);
	if (!rndv)
		return 0;
	*rndv = (struct ptrma_rndv){ .id = ++conn->ep->last_id * PTRMA_IOV_LIMIT,
				     .queue = queue,
				     .result = op->result,
				     .count = op->iov_count };
	for (unsigned int i = 0; i < rndv->count; i++) {
		uintptr_t base = (uintptr_t)op->iovs[i].operand;

		rndv->spans[i] = (struct ptrma_region){
			.base = base, .bounds = { base, op->iovs[i].len, FI_REMOTE_READ }
		};
	}
	HASH_ADD(hh, conn->rndvs, id, sizeof(rndv->id), rndv);
	if (!PTRMA_HASH_ADDED(rndv)) {
		free(rndv);
		return 0;
	}
	queue->origin.rndvs++;
	return rndv->id;
}

/* Once it is out of the table. */
static void complete(struct ptrma_conn *conn, struct ptrma_rndv *rndv, enum ptrma_status status,
		     enum ptrma_path path)
{
	for (unsigned int i = 0; i < rndv->count; i++) {
		ptrma_conn_cut_bulk(conn, &rndv->spans[i]);
		if (rndv->spans[i].export &&
		    !ptrma_domain_withdraw(conn->ep->domain, &rndv->spans[i]))
			ptrma_conn_fail(conn, PTRMA_ADAPTER);
	}
	rndv->result.status = status;
	rndv->result.path = path;
	ptrma_ep_report(&rndv->result);
	free(rndv);
}

static void end_rndv(struct ptrma_conn *conn, struct ptrma_rndv *rndv, enum ptrma_status status,
		     enum ptrma_path path)
{
	struct ptrma_origin *origin = &rndv->queue->origin;

	assert(origin->rndvs);
	origin->rndvs--;
	HASH_DELETE(hh, conn->rndvs, rndv);
	complete(conn, rndv, status, path);
	/* A fenced operation may be waiting for this. */
	if (origin->unsent)
		ptrma_conn_wake(conn);
}

PTRMA_OUT_OF_LINE struct ptrma_region *ptrma_rndv_span(struct ptrma_conn *conn, uint64_t key)
{
	struct ptrma_rndv *rndv = find_rndv(conn, key - key % PTRMA_IOV_LIMIT);

	return rndv && key % PTRMA_IOV_LIMIT < rndv->count ? &rndv->spans[key % PTRMA_IOV_LIMIT]
							   : NULL;
}

PTRMA_OUT_OF_LINE void ptrma_rndv_refused(struct ptrma_conn *conn, const struct ptrma_op *op)
{
	struct ptrma_rndv *rndv = find_rndv(conn, op->rndv);

	if (rndv)
		end_rndv(conn, rndv, op->result.status, op->result.path);
}

void ptrma_rndv_finished(struct ptrma_conn *conn, const struct ptrma_control_header *fin)
{
	struct ptrma_rndv *rndv = find_rndv(conn, fin->id);

	if (!rndv || fin->status >= PTRMA_STATUS_COUNT || fin->path >= PTRMA_PATH_COUNT) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	if (fin->status)
		PTRMA_WARN(EP_DATA, "%s could not read a message of %" PRIu64 " bytes: %s",
			   ptrma_name_format(&conn->name).text, rndv->result.len,
			   ptrma_status_text(fin->status));
	end_rndv(conn, rndv, (enum ptrma_status)fin->status, (enum ptrma_path)fin->path);
}

void ptrma_rndvs_fail(struct ptrma_conn *conn, enum ptrma_status status)
{
	struct ptrma_rndv *rndv = conn->rndvs;

	HASH_CLEAR(hh, conn->rndvs);
	for (struct ptrma_rndv *next; rndv; rndv = next) {
		next = rndv->hh.next;
		complete(conn, rndv, status, PTRMA_PATH_SELF_QUEUED);
	}
}

PTRMA_OUT_OF_LINE static void write_spans(const struct ptrma_op *op, char *payload)
{
	for (unsigned int i = 0; i < op->iov_count; i++) {
		const struct ptrma_span span = { (uintptr_t)op->iovs[i].operand, op->iovs[i].len };

		memcpy(payload + i * sizeof(span), &span, sizeof(span));
	}
}

static void write_data(const struct ptrma_op *op, char *payload)
{
	const struct ptrma_iov *iov = op->iovs;

	for (const struct ptrma_iov *last = iov + op->iov_count - 1; iov < last; iov++) {
		ptrma_copy(payload, iov->operand, iov->len);
		payload += iov->len;
	}
	ptrma_copy(payload, iov->operand, iov->len);
}

enum ptrma_step ptrma_send_message(struct ptrma_queue *queue, struct ptrma_op *op)
{
	const struct ptrma_result *result = &op->result;
	bool rts = ptrma_needs_rndv(result->flags, result->len);
	struct ptrma_request request = {
		.kind = (uint8_t)result->kind,
		.flags = PTRMA_REQUEST_LAST | (rts ? PTRMA_REQUEST_RNDV : 0) |
			 (result->flags & FI_REMOTE_CQ_DATA ? PTRMA_REQUEST_CQ_DATA : 0),
		.len_and_context = ptrma_len_and_context(
			rts ? op->iov_count * sizeof(struct ptrma_span) : result->len,
			op->rx_context),
		.key = op->iovs[0].key,
		.cq_data = op->cq_data,
	};
	char *frame = ptrma_queue_reserve_request(queue, &request);

	if (!frame)
		return PTRMA_STEP_WAIT;
	if (rts && !(request.addr = op->rndv = start_rndv(queue, op))) {
		ptrma_conn_fail(queue->conn, PTRMA_NO_MEMORY);
		return PTRMA_STEP_WAIT;
	}
	if (ptrma_op_ack_can_wait(op))
		request.flags |= PTRMA_REQUEST_DELAY_ACK;
	ptrma_request_store(&request, frame);
	if (rts)
		write_spans(op, frame + sizeof(request));
	else
		write_data(op, frame + sizeof(request));
	ptrma_queue_commit_request(queue, op, &request);
	op->next.iov = op->iov_count;
	if (queue->conn->pauses && !rts)
		ptrma_pause_withhold(queue->conn, op);
	return PTRMA_STEP_FRAMES;
}
