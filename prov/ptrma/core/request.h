/* SPDX-License-Identifier: MIT */
/* One request for RMA or an atomic: the origin makes it, and the target checks and applies it. */
#ifndef PTRMA_CORE_REQUEST_H
#define PTRMA_CORE_REQUEST_H

#include "core/op.h"
#include "local/atomic.h"

/* The request for what is next in the operation; `rest` is its ptrma_op_rest(). */
struct ptrma_request ptrma_request_next(const struct ptrma_op *op, const struct ptrma_iov *rest,
					size_t bulk_max);
/* Writes that request and, unless it is bulk, its payload. */
void ptrma_request_write(const struct ptrma_request *request, const struct ptrma_iov *rest,
			 char *frame);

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

/* False if ptrma_request_probe() would say yes without asking the kernel. */
bool ptrma_request_needs_probe(const struct ptrma_request *request,
			       const struct ptrma_region *region, const struct ptrma_probed *known);

#endif
