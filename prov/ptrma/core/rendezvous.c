/* SPDX-License-Identifier: MIT */
/*
 * Messages at their sender. A small one is a single frame. A large one is lent: its frame only says
 * where the data is, the receiver reads it from there once it has a receive, and then returns the
 * loan. A loan takes no place in the transmit queue, so any number can wait for their receives.
 */

#include "core/conn.h"
#include "core/request.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

struct ptrma_rndv {
	uint64_t handle;
	UT_hash_handle hh;
	void *owner, *context;
	uint64_t flags, len;
	enum ptrma_kind kind;
	unsigned int count;
	struct ptrma_region
		spans[]; /* readable by this peer only, under the keys from `handle` on */
};

static struct ptrma_rndv *find_rndv(struct ptrma_conn *conn, uint64_t handle)
{
	struct ptrma_rndv *rndv;

	HASH_FIND(hh, conn->rndvs, &handle, sizeof(handle), rndv);
	return rndv;
}

static struct ptrma_rndv *start_rndv(struct ptrma_conn *conn, const struct ptrma_op *op)
{
	struct ptrma_rndv *rndv = malloc(sizeof(*rndv) + op->iov_count * sizeof(rndv->spans[0]));

	if (!rndv)
		return NULL;
	*rndv = (struct ptrma_rndv){ .handle = ++conn->ep->last_handle * PTRMA_IOV_LIMIT,
				     .owner = op->owner,
				     .context = op->context,
				     .flags = op->flags,
				     .len = op->len,
				     .kind = op->kind,
				     .count = op->iov_count };
	for (unsigned int i = 0; i < rndv->count; i++) {
		uintptr_t base = (uintptr_t)op->iovs[i].operand;

		rndv->spans[i] = (struct ptrma_region){
			.base = base, .bounds = { base, op->iovs[i].len, FI_REMOTE_READ }
		};
	}
	HASH_ADD(hh, conn->rndvs, handle, sizeof(rndv->handle), rndv);
	if (PTRMA_HASH_ADDED(rndv))
		return rndv;
	free(rndv);
	return NULL;
}

/* Once it is out of the table. */
static void end_rndv(struct ptrma_conn *conn, struct ptrma_rndv *rndv, enum ptrma_status status,
		     enum ptrma_path path)
{
	struct ptrma_op done;

	for (unsigned int i = 0; i < rndv->count; i++) {
		ptrma_target_cut_bulk(conn, &rndv->spans[i]);
		if (rndv->spans[i].export &&
		    !ptrma_domain_withdraw(conn->ep->domain, &rndv->spans[i]))
			ptrma_conn_fail(conn, PTRMA_ADAPTER);
	}
	done.owner = rndv->owner;
	done.context = rndv->context;
	done.flags = rndv->flags;
	done.len = rndv->len;
	done.kind = rndv->kind;
	done.status = status;
	done.path = path;
	free(rndv);
	ptrma_op_report(conn->ep, &done);
	/* A fenced operation may be waiting for this. */
	if (conn->origin.unsent)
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

	if (!rndv)
		return;
	HASH_DELETE(hh, conn->rndvs, rndv);
	end_rndv(conn, rndv, op->status, op->path);
}

PTRMA_OUT_OF_LINE void ptrma_rndv_finished(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_control_header header;
	struct ptrma_rndv *rndv = NULL;

	if (len == sizeof(header)) {
		memcpy(&header, frame, sizeof(header));
		if (header.id == PTRMA_RNDV_RESUME) {
			conn->origin.backpressure = false;
			return;
		}
		rndv = find_rndv(conn, header.id);
	}
	if (!rndv || header.status >= PTRMA_STATUS_COUNT || header.path >= PTRMA_PATH_COUNT) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	if (header.status)
		PTRMA_WARN(EP_DATA, "%s could not read a message of %" PRIu64 " bytes: %s",
			   ptrma_name_format(&conn->name).text, rndv->len,
			   ptrma_status_text(header.status));
	HASH_DELETE(hh, conn->rndvs, rndv);
	end_rndv(conn, rndv, (enum ptrma_status)header.status, (enum ptrma_path)header.path);
}

void ptrma_rndvs_fail(struct ptrma_conn *conn, enum ptrma_status status)
{
	struct ptrma_rndv *rndv = conn->rndvs;

	HASH_CLEAR(hh, conn->rndvs);
	for (struct ptrma_rndv *next; rndv; rndv = next) {
		next = rndv->hh.next;
		end_rndv(conn, rndv, status, PTRMA_PATH_SELF_QUEUED);
	}
}

static bool needs_rndv(const struct ptrma_conn *conn, const struct ptrma_op *op)
{
	if (op->flags & FI_INJECT)
		return false;
	return op->len > (conn->origin.backpressure ? 0 : PTRMA_INLINE_MAX) ||
	       (op->flags & FI_MATCH_COMPLETE);
}

static void write_payload(const struct ptrma_op *op, char *payload)
{
	for (const struct ptrma_iov *iov = op->iovs; iov < op->iovs + op->iov_count; iov++) {
		const struct ptrma_span span = { (uintptr_t)iov->operand, iov->len };
		size_t len = op->rndv ? sizeof(span) : iov->len;

		ptrma_copy(payload, op->rndv ? (const char *)&span : iov->operand, len);
		payload += len;
	}
}

enum ptrma_step ptrma_send_message(struct ptrma_conn *conn, struct ptrma_op *op)
{
	bool rndv_node = needs_rndv(conn, op);
	struct ptrma_request request = {
		.kind = (uint8_t)op->kind,
		.flags = PTRMA_REQUEST_LAST | (rndv_node ? PTRMA_REQUEST_RNDV : 0) |
			 (op->flags & FI_REMOTE_CQ_DATA ? PTRMA_REQUEST_CQ_DATA : 0) |
			 (rndv_node || !op->awaited ? PTRMA_REQUEST_DELAY_ACK : 0),
		.len = (uint32_t)(rndv_node ? op->iov_count * sizeof(struct ptrma_span) : op->len),
		.context = op->rx_context,
		.key = op->iovs[0].key,
		.cq_data = op->cq_data,
	};
	char *frame = ptrma_origin_reserve(conn, &request);

	if (!frame)
		return PTRMA_STEP_WAIT;
	if (rndv_node) {
		const struct ptrma_rndv *rndv = start_rndv(conn, op);

		if (!rndv) {
			ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
			return PTRMA_STEP_WAIT;
		}
		request.addr = op->rndv = rndv->handle;
	}
	memcpy(frame, &request, sizeof(request));
	write_payload(op, frame + sizeof(request));
	ptrma_origin_commit(conn, op, &request);
	op->next.iov = op->iov_count;
	return PTRMA_STEP_FRAMES;
}
