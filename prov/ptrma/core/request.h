/* SPDX-License-Identifier: MIT */
/* One request for RMA or an atomic: making it at the origin, checking and applying it at the
 * target. */
#ifndef PTRMA_CORE_REQUEST_H
#define PTRMA_CORE_REQUEST_H

#include "core/domain.h"
#include "core/op.h"
#include "core/wire.h"

/* The request for what is next in the operation. */
struct ptrma_request ptrma_request_next(const struct ptrma_op *op, size_t bulk_max);
/* Writes that request and, unless it is bulk, its payload. */
void ptrma_request_write(const struct ptrma_request *request, const struct ptrma_op *op,
			 char *frame);

static inline bool ptrma_request_has_pieces(const struct ptrma_request *request)
{
	return request->flags & PTRMA_REQUEST_PIECES;
}

static inline size_t ptrma_request_list_len(const struct ptrma_request *request)
{
	return ptrma_request_has_pieces(request)
		       ? request->pieces.count * sizeof(struct ptrma_piece)
		       : 0;
}

static inline size_t ptrma_request_payload(const struct ptrma_request *request)
{
	return ptrma_request_list_len(request) +
	       (size_t)request->len * ptrma_kind_inputs(request->kind, request->op);
}

static inline bool ptrma_request_is_bulk(const struct ptrma_request *request)
{
	return request->flags & PTRMA_REQUEST_BULK;
}

/* `payload`: the bytes that came with it. */
bool ptrma_request_valid(const struct ptrma_request *request, size_t payload, size_t bulk_max);

/* An empty request touches nothing, so it passes even with no region. */
enum ptrma_status ptrma_request_check(const struct ptrma_request *request,
				      const struct ptrma_region *region);
/*
 * For memory that this process is to touch itself. Without `known`, it is probed only if it may
 * well not be there.
 */
enum ptrma_status ptrma_request_probe(const struct ptrma_request *request,
				      const struct ptrma_region *region,
				      struct ptrma_probed *known);

/* Around applying a request that is not empty. False: a peer has the stripe; try again later. */
bool ptrma_request_hold(struct ptrma_domain *domain, const struct ptrma_request *request,
			const struct ptrma_region *region);
void ptrma_request_release(struct ptrma_domain *domain, const struct ptrma_request *request,
			   const struct ptrma_region *region);
void ptrma_request_apply(const struct ptrma_request *request, const struct ptrma_region *region,
			 const char *payload, char *result);

#endif
