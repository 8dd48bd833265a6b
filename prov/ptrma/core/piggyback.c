/* SPDX-License-Identifier: MIT */
#include "core/piggyback.h"

#include "core/request.h"

static size_t answer_len(enum ptrma_kind kind, size_t len)
{
	return 1 + (ptrma_kind_fetches(kind) ? len : 0);
}

size_t ptrma_piggyback_gather(struct ptrma_list *ops, struct ptrma_list *piggyback)
{
	size_t out = 0, back = 0;
	struct ptrma_op *op;

	ptrma_list_for_each (ops, op, node) {
		size_t size;

		if (op->iov_count > 1 || op->len > PTRMA_PIGGYBACK_MAX ||
		    (op->flags & (FI_FENCE | FI_REMOTE_CQ_DATA)))
			break;
		size = sizeof(struct ptrma_request) + op->len * ptrma_kind_inputs(op->kind, op->op);
		back += answer_len(op->kind, op->len);
		if (out + size > PTRMA_PIGGYBACK_MAX || back > PTRMA_PIGGYBACK_MAX)
			break;
		out += size;
		ptrma_list_move(piggyback, &op->node);
	}
	return out;
}

void ptrma_piggyback_pack(struct ptrma_conn *conn, struct ptrma_list *piggyback, char *body)
{
	struct ptrma_op *op;

	ptrma_list_for_each (piggyback, op, node) {
		const struct ptrma_request request = ptrma_request_next(op, 0);

		ptrma_request_write(&request, op, body);
		body += sizeof(request) + ptrma_request_payload(&request);
		conn->ep->stats.bundled_operations++;
	}
}

void ptrma_piggyback_complete(struct ptrma_ep *ep, struct ptrma_list *piggyback,
			      enum ptrma_status status, const char *answer, size_t len)
{
	while (!ptrma_list_empty(piggyback)) {
		struct ptrma_op *op = ptrma_list_pop(piggyback, struct ptrma_op, node);
		size_t size = answer_len(op->kind, op->len);

		if (!status && size > len)
			status = PTRMA_PROTOCOL;
		op->status = status;
		if (!status) {
			uint8_t verdict = (uint8_t)answer[0];

			op->status = verdict < PTRMA_STATUS_COUNT ? (enum ptrma_status)verdict
								  : PTRMA_PROTOCOL;
			if (!op->status)
				ptrma_copy(op->iovs[0].result, answer + 1, size - 1);
			else
				ptrma_op_log_failure(op, "a locked window");
			answer += size;
			len -= size;
		}
		ptrma_op_complete(ep, op);
	}
}

ssize_t ptrma_piggyback_check(const char *body, size_t len)
{
	size_t back = 0;

	if (len > PTRMA_PIGGYBACK_MAX)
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
		back += answer_len(request.kind, request.len);
		body += sizeof(request) + payload;
		len -= sizeof(request) + payload;
	}
	return back <= PTRMA_PIGGYBACK_MAX ? (ssize_t)back : -1;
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
					    ptrma_kind_fetches(request.kind) ? run->answer + 1
									     : NULL);
			ptrma_request_release(domain, &request, region);
		}
		if (status)
			memset(run->answer, status, answer_len(request.kind, request.len));
		else
			ptrma_target_report(conn, &request, region, request.len);
		run->answer[0] = (char)status;
		run->answer += answer_len(request.kind, request.len);
		run->next += sizeof(request) + ptrma_request_payload(&request);
	}
	return true;
}
