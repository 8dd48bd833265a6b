/* SPDX-License-Identifier: MIT */
#include "core/request.h"

#include "local/aliased.h"
#include "util/memory.h"

/* 0 for an atomic that fetches, whose reply would need a buffer too. */
static size_t most_as_bulk(enum ptrma_kind kind, size_t bulk_max)
{
	if (kind == PTRMA_KIND_ATOMIC)
		return ptrma_min(bulk_max, PTRMA_BULK_ATOMIC_MAX);
	return ptrma_kind_is_atomic(kind) ? 0 : bulk_max;
}

struct ptrma_request ptrma_request_next(const struct ptrma_op *op, const struct ptrma_iov *rest,
					size_t bulk_max)
{
	size_t as_bulk = most_as_bulk(op->result.kind, bulk_max);
	bool bulk =
		as_bulk && op->iovs[op->next.iov].len > PTRMA_INLINE_MAX &&
		!(op->result.kind == PTRMA_KIND_ATOMIC && (op->result.flags & FI_REMOTE_CQ_DATA));
	size_t most =
		bulk ? as_bulk : PTRMA_INLINE_MAX >> (op->result.kind == PTRMA_KIND_COMPARE_ATOMIC);
	struct ptrma_request request = {
		.kind = (uint8_t)op->result.kind,
		.flags = (bulk ? PTRMA_REQUEST_BULK : 0) |
			 (op->result.tx->queue == PTRMA_QUEUE_RNDV ? PTRMA_REQUEST_RNDV : 0) |
			 (op->by_frames ? PTRMA_REQUEST_PROBE : 0),
		.op = op->op,
		.datatype = op->datatype,
		.len_and_context =
			ptrma_len_and_context(ptrma_min(rest->len, most), op->rx_context),
		.key = rest->key,
		.addr = rest->addr,
	};

	request.beyond = rest->reach - request.len;
	if (op->next.iov + 1 == op->iov_count &&
	    op->next.offset + request.len == ptrma_op_iov_len(op, op->next.iov)) {
		request.flags |= PTRMA_REQUEST_LAST;
		if (op->result.flags & FI_REMOTE_CQ_DATA) {
			request.flags |= PTRMA_REQUEST_CQ_DATA;
			request.cq_data = op->cq_data;
			if (!request.len)
				request.addr = op->result.len;
		}
	}
	return request;
}

void ptrma_request_write(const struct ptrma_request *request, const struct ptrma_iov *rest,
			 char *frame)
{
	char *payload = frame + sizeof(*request);

	ptrma_request_store(request, frame);
	if (ptrma_request_is_bulk(request) || !ptrma_request_payload(request) || !rest->operand)
		return;
	ptrma_copy_to_frame(payload, rest->operand, request->len);
	if (request->kind == PTRMA_KIND_COMPARE_ATOMIC && rest->compare)
		ptrma_copy(payload + request->len, rest->compare, request->len);
}

/* The bytes from its address on that it may touch. */
static uint64_t extent_of(const struct ptrma_request *request)
{
	return ptrma_request_has_pieces(request) ? request->pieces.extent : request->len;
}

static bool valid_with_pieces(const struct ptrma_request *request, size_t payload)
{
	if (request->kind >= PTRMA_KIND_COMPARE_ATOMIC ||
	    (request->flags & ~(PTRMA_REQUEST_PIECES | PTRMA_REQUEST_LAST | PTRMA_REQUEST_PROBE)) ||
	    !request->pieces.extent)
		return false;
	if (ptrma_kind_is_atomic(request->kind) &&
	    (!ptrma_atomic_defined(request->kind, request->op, request->datatype) ||
	     request->pieces.extent > PTRMA_STRIPES_EXTENT))
		return false;
	return request->len <= PTRMA_INLINE_MAX && payload == ptrma_request_payload(request);
}

bool ptrma_request_valid(const struct ptrma_request *request, size_t payload, size_t bulk_max)
{
	bool atomic = ptrma_kind_is_atomic(request->kind);

	if (ptrma_request_has_pieces(request))
		return valid_with_pieces(request, payload);
	if (ptrma_kind_is_message(request->kind))
		return (request->flags & (PTRMA_REQUEST_LAST | PTRMA_REQUEST_BULK)) ==
			       PTRMA_REQUEST_LAST &&
		       payload == request->len;
	if (request->kind > PTRMA_KIND_COMPARE_ATOMIC ||
	    ((request->flags & PTRMA_REQUEST_RNDV) &&
	     (request->kind != PTRMA_KIND_READ || (request->flags & PTRMA_REQUEST_CQ_DATA))) ||
	    ((request->flags & PTRMA_REQUEST_CQ_DATA) && !(request->flags & PTRMA_REQUEST_LAST)))
		return false;
	if (atomic && (!ptrma_atomic_defined(request->kind, request->op, request->datatype) ||
		       !ptrma_atomic_fits(request->datatype, request->len)))
		return false;
	if (ptrma_request_is_bulk(request))
		return !payload && request->len &&
		       request->len <= most_as_bulk(request->kind, bulk_max) &&
		       !(request->flags & PTRMA_REQUEST_CQ_DATA);
	return request->len <= PTRMA_INLINE_MAX && payload == ptrma_request_payload(request);
}

enum ptrma_status ptrma_request_check(const struct ptrma_request *request,
				      const struct ptrma_region *region)
{
	uint64_t reach = extent_of(request);
	enum ptrma_status status;

	if (!request->len)
		return PTRMA_OK;
	if (!region)
		return PTRMA_BAD_KEY;
	if (!(request->flags & (PTRMA_REQUEST_LAST | PTRMA_REQUEST_PIECES)) &&
	    __builtin_add_overflow(reach, request->beyond, &reach))
		return PTRMA_BAD_RANGE;
	status = ptrma_bounds_check(&region->bounds, request->addr, reach,
				    ptrma_kind_rights(request->kind, request->op));
	if (status || !region->attached || ptrma_request_has_pieces(request))
		return status;
	return ptrma_ranges_cover(region->attached, request->addr, reach) ? PTRMA_OK
									  : PTRMA_BAD_RANGE;
}

bool ptrma_request_needs_probe(const struct ptrma_request *request,
			       const struct ptrma_region *region, const struct ptrma_probed *known)
{
	/* The heap's memory cannot be freed while it is registered. */
	if (!request->len || region->block)
		return false;
	return known || (request->flags & (PTRMA_REQUEST_BULK | PTRMA_REQUEST_PROBE)) ||
	       (ptrma_region_unbounded(region) && !region->attached);
}

enum ptrma_status ptrma_request_probe(const struct ptrma_request *request,
				      const struct ptrma_region *region, struct ptrma_probed *known)
{
	if (!ptrma_request_needs_probe(request, region, known))
		return PTRMA_OK;
	return ptrma_memory_probe(known ? known : &(struct ptrma_probed){ 0 },
				  ptrma_region_at(region, request->addr), extent_of(request),
				  ptrma_kind_inputs(request->kind, request->op))
		       ? PTRMA_OK
		       : PTRMA_UNMAPPED;
}

bool ptrma_request_hold(struct ptrma_domain *domain, const struct ptrma_request *request,
			const struct ptrma_region *region)
{
	return !ptrma_kind_is_atomic(request->kind) ||
	       ptrma_stripes_lock(domain->env.local.stripes,
				  (uintptr_t)ptrma_region_at(region, request->addr),
				  extent_of(request), PTRMA_HOLDER_OWNER, 0);
}

void ptrma_request_release(struct ptrma_domain *domain, const struct ptrma_request *request,
			   const struct ptrma_region *region)
{
	if (ptrma_kind_is_atomic(request->kind))
		ptrma_stripes_unlock(domain->env.local.stripes,
				     (uintptr_t)ptrma_region_at(region, request->addr),
				     extent_of(request));
}

void ptrma_request_apply(const struct ptrma_request *request, const struct ptrma_region *region,
			 const char *payload, char *result)
{
	char *memory = ptrma_region_at(region, request->addr);
	const struct ptrma_operands operands = {
		request->op,
		request->datatype,
		payload,
		request->kind == PTRMA_KIND_COMPARE_ATOMIC ? payload + request->len : NULL,
		result,
	};

	ptrma_kind_apply(request->kind, &operands, memory, request->len,
			 ptrma_kind_is_atomic(request->kind) &&
				 ptrma_region_aliased(region, request->addr, request->len));
}
