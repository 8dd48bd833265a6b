/* SPDX-License-Identifier: MIT */
/*
 * Extensions of the ptrma provider; see fi_ptrma(7).
 *
 * Each table begins with its size and only ever grows at its end. The wrappers return 0 or a
 * negative libfabric code, and -FI_ENOSYS on another provider's object.
 */
#ifndef FI_EXT_PTRMA_H
#define FI_EXT_PTRMA_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names for fi_open_ops(). */
#define FI_PTRMA_DOMAIN_OPS "ptrma_domain_ops_1"
#define FI_PTRMA_EP_OPS "ptrma_ep_ops_1"

struct fi_ptrma_ops_domain {
	size_t size;
	int (*mem_alloc)(struct fid_domain *domain, size_t len, void **base);
	int (*mem_free)(struct fid_domain *domain, void *base);
};

struct fi_ptrma_ops_ep {
	size_t size;
	int (*stats)(struct fid_ep *ep, char *buf, size_t *len);
};

/* The named table of an object, or NULL if the object is not ptrma's. */
static inline void *fi_ptrma_ops(struct fid *fid, const char *name)
{
	void *ops = NULL;

	if (!FI_CHECK_OP(fid->ops, struct fi_ops, ops_open) ||
	    fi_open_ops(fid, name, 0, &ops, NULL))
		return NULL;
	return ops;
}

/* Zeroed, page-aligned memory that peers on this host can map. Register it as usual. */
static inline int fi_ptrma_mem_alloc(struct fid_domain *domain, size_t len, void **base)
{
	const struct fi_ptrma_ops_domain *ops =
		(const struct fi_ptrma_ops_domain *)fi_ptrma_ops(&domain->fid, FI_PTRMA_DOMAIN_OPS);

	return ops ? ops->mem_alloc(domain, len, base) : -FI_ENOSYS;
}

/* -FI_EBUSY while a region of this domain is registered on the memory. */
static inline int fi_ptrma_mem_free(struct fid_domain *domain, void *base)
{
	const struct fi_ptrma_ops_domain *ops =
		(const struct fi_ptrma_ops_domain *)fi_ptrma_ops(&domain->fid, FI_PTRMA_DOMAIN_OPS);

	return ops ? ops->mem_free(domain, base) : -FI_ENOSYS;
}

/*
 * The endpoint's statistics so far, as a JSON string. *len is the room in buf on entry and the
 * room needed, with the final NUL, on return; -FI_ETOOSMALL if that is more.
 */
static inline int fi_ptrma_stats(struct fid_ep *ep, char *buf, size_t *len)
{
	const struct fi_ptrma_ops_ep *ops =
		(const struct fi_ptrma_ops_ep *)fi_ptrma_ops(&ep->fid, FI_PTRMA_EP_OPS);

	return ops ? ops->stats(ep, buf, len) : -FI_ENOSYS;
}

#ifdef __cplusplus
}
#endif

#endif
