/* SPDX-License-Identifier: MIT */
/*
 * What libfabric has added since 1.17. A binary that was built on those headers also loads in later
 * versions, and must not ignore what it is asked there. All of this is part of libfabric's ABI.
 */
#ifndef PTRMA_OFI_NEWER_H
#define PTRMA_OFI_NEWER_H

#include <rdma/fi_domain.h>
#include <stddef.h>

/* Before 2.0 these bits had other meanings. */
#if FI_MAJOR_VERSION < 2
#define FI_TAGGED_DIRECTED_RECV (1ULL << 45)
#define FI_TAGGED_MULTI_RECV (1ULL << 46)
#endif

#ifndef FI_AV_AUTH_KEY
#define FI_AV_AUTH_KEY SIZE_MAX
#endif

/* These are enumerators, for which the preprocessor cannot look. */
#define PTRMA_SOCKADDR_IP 17
#define PTRMA_PROGRESS_CONTROL_UNIFIED 3

/* Follows tclass in a struct fi_domain_attr, as far as the running libfabric's version goes. */
struct __attribute__((may_alias)) ptrma_newer_domain_attr {
	size_t max_ep_auth_key;			     /* from 1.20 */
	uint32_t max_group_id;			     /* from 2.0 */
	uint64_t max_cntr_value, max_err_cntr_value; /* from 2.5 */
};

#define PTRMA_NEWER_DOMAIN_ATTR (offsetof(struct fi_domain_attr, tclass) + sizeof(uint64_t))

static inline struct ptrma_newer_domain_attr *
ptrma_newer_domain_attr(const struct fi_domain_attr *attr)
{
	return (void *)((const char *)attr + PTRMA_NEWER_DOMAIN_ATTR);
}

/* Where base_mr is in a struct fi_mr_attr from API version 2.0: after hmem_data and page_size. */
#define PTRMA_BASE_MR (offsetof(struct fi_mr_attr, device) + 3 * sizeof(uint64_t))

#if FI_MAJOR_VERSION >= 2
_Static_assert(PTRMA_NEWER_DOMAIN_ATTR == offsetof(struct fi_domain_attr, max_ep_auth_key) &&
		       PTRMA_BASE_MR == offsetof(struct fi_mr_attr, base_mr) &&
		       PTRMA_PROGRESS_CONTROL_UNIFIED == FI_PROGRESS_CONTROL_UNIFIED,
	       "libfabric's ABI");
#endif

#endif
