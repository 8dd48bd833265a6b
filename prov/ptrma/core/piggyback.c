/* SPDX-License-Identifier: MIT */
/* Small operations inside a control message; see channel.h. */
#include "core/internal.h"

#include "core/request.h"
#include "local/order.h"

#define PIGGYBACK_MAX (2 * PTRMA_KIB)

static size_t reply_len(enum ptrma_kind kind, size_t len)
{
	return 1 + (ptrma_kind_fetches(kind) ? len : 0);
}

size_t ptrma_piggyback_gather(const struct ptrma_conn *conn, struct ptrma_list *ops,
			      struct ptrma_list *taken, struct ptrma_position *after)
{
	struct ptrma_position position;
	size_t out = 0, back = 0;
	struct ptrma_op *op;

	if (ptrma_list_empty(ops))
		return 0;
	/* They must not pass what their context has posted before them. */
	position.queue = ptrma_list_first(ops, struct ptrma_op, node)->result.tx->queue;
	if (!ptrma_channel_position(conn, &position))
		return 0;
	ptrma_list_for_each (ops, op, node) {
		const struct ptrma_result *result = &op->result;
		size_t size;

		if (result->tx->queue != position.queue || op->iov_count > 1 || op->strides ||
		    result->len > PIGGYBACK_MAX || (result->flags & (FI_FENCE | FI_REMOTE_CQ_DATA)))
			break;
		size = sizeof(struct ptrma_request) +
		       result->len * ptrma_kind_inputs(result->kind, op->op);
		back += reply_len(result->kind, result->len);
		if (out + size > PIGGYBACK_MAX || back > PIGGYBACK_MAX)
			break;
		out += size;
		*after = position;
		ptrma_list_move(taken, &op->node);
	}
	return out;
}

void ptrma_piggyback_pack(struct ptrma_conn *conn, struct ptrma_list *ops, char *body)
{
	struct ptrma_op *op;

	ptrma_list_for_each (ops, op, node) {
		const struct ptrma_iov rest = ptrma_op_rest(op);
		const struct ptrma_request request = ptrma_request_next(op, &rest, 0);

		ptrma_request_write(&request, &rest, body);
		body += sizeof(request) + ptrma_request_payload(&request);
		conn->ep->stats.bundled_operations++;
	}
}

void ptrma_piggyback_complete(const struct ptrma_conn *conn, struct ptrma_list *ops,
			      enum ptrma_status status, const char *reply, size_t len)
{
	while (!ptrma_list_empty(ops)) {
		struct ptrma_op *op = ptrma_list_pop(ops, struct ptrma_op, node);
		size_t size = reply_len(op->result.kind, op->result.len);

		if (!status && size > len)
			status = PTRMA_PROTOCOL;
		op->result.status = status;
		if (!status) {
			uint8_t verdict = (uint8_t)reply[0];

			op->result.path = conn->stream->ops->frame_path(conn->stream, false);

			op->result.status = verdict < PTRMA_STATUS_COUNT
						    ? (enum ptrma_status)verdict
						    : PTRMA_PROTOCOL;
			if (!op->result.status)
				ptrma_copy(op->iovs[0].result, reply + 1, size - 1);
			else
				ptrma_op_log_failure(op, "a locked window");
			reply += size;
			len -= size;
		}
		ptrma_op_complete(op);
	}
}

ssize_t ptrma_piggyback_check(const char *body, size_t len)
{
	size_t back = 0;

	if (len > PIGGYBACK_MAX)
		return -1;
	for (struct ptrma_request request; len;) {
		size_t payload;

		if (len < sizeof(request))
			return -1;
		memcpy(&request, body, sizeof(request));
		payload = ptrma_request_payload(&request);
		if (request.flags != PTRMA_REQUEST_LAST || ptrma_kind_is_message(request.kind) ||
		    payload > len - sizeof(request) || !ptrma_request_valid(&request, payload, 0))
			return -1;
		back += reply_len(request.kind, request.len);
		body += sizeof(request) + payload;
		len -= sizeof(request) + payload;
	}
	return back <= PIGGYBACK_MAX ? (ssize_t)back : -1;
}

bool ptrma_piggyback_apply(struct ptrma_conn *conn, struct ptrma_piggyback_run *run)
{
	struct ptrma_domain *domain = conn->ep->domain;
	/* Not the domain's: the grant may come long after the frame. */
	struct ptrma_probed probed = { 0 }, *known = conn->stream->ops->probes ? &probed : NULL;

	for (struct ptrma_request request; run->next < run->end;) {
		struct ptrma_region *region;
		enum ptrma_status status;

		memcpy(&request, run->next, sizeof(request));
		region = ptrma_regions_find(&domain->env.regions, request.key);
		status = ptrma_request_check(&request, region);
		if (!status)
			status = ptrma_request_probe(&request, region, known);
		if (!status && request.len) {
			if (!ptrma_request_hold(domain, &request, region))
				return false;
			ptrma_request_apply(&request, region, run->next + sizeof(request),
					    ptrma_kind_fetches(request.kind) ? run->reply + 1
									     : NULL);
			ptrma_request_release(domain, &request, region);
			ptrma_order_writes();
		}
		if (status)
			memset(run->reply, status, reply_len(request.kind, request.len));
		else
			ptrma_target_report(conn, &request, region, request.len);
		run->reply[0] = (char)status;
		run->reply += reply_len(request.kind, request.len);
		run->next += sizeof(request) + ptrma_request_payload(&request);
	}
	return true;
}
