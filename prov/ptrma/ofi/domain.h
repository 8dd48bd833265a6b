/* SPDX-License-Identifier: MIT */
/* The domain object, and what its children share. */
#ifndef PTRMA_OFI_DOMAIN_H
#define PTRMA_OFI_DOMAIN_H

#include "core/api.h"
#include "sync/window.h"
#include "util/log.h"

#include <rdma/fi_atomic.h>

struct ptrma_fabric {
	struct fid_fabric fabric;
	atomic_uint children;
};

struct ptrma_ofi_domain {
	struct fid_domain domain;
	struct ptrma_fabric *fabric;
	uint32_t addr_format, tclass;
	bool virtual_addresses, provider_keys;
	_Atomic uint64_t next_key;
	uint8_t *auth_key;
	size_t auth_key_size;
	uint64_t av_changes;
	size_t children;
	struct ptrma_eq *eq;
	bool reports_regions; /* to it */
	struct ptrma_list triggers, due_triggers;
	struct ptrma_work start_triggers;
	bool starting_triggers;
	struct ptrma_windows windows;
	struct ptrma_domain core;
};

static inline struct ptrma_ofi_domain *ptrma_ofi_domain_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_ofi_domain, domain.fid);
}

static inline void ptrma_ofi_domain_lock(struct ptrma_ofi_domain *domain)
{
	ptrma_lock(&domain->core.lock);
}

static inline void ptrma_ofi_domain_unlock(struct ptrma_ofi_domain *domain)
{
	ptrma_unlock(&domain->core.lock);
}

void ptrma_ofi_domain_adopt(struct ptrma_ofi_domain *domain);

/*
 * Lets go of a child, unless `*bindings`, which is read under the lock, says that it is in use.
 * Returns 1 if the child is to be freed, and otherwise what fi_close() returns.
 */
int ptrma_ofi_domain_release(struct ptrma_ofi_domain *domain, const size_t *bindings,
			     const char *what);

int ptrma_ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info,
			  struct fid_domain **domain, void *context);
int ptrma_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		  void *context);
int ptrma_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		  void *context);
int ptrma_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		    void *context);
int ptrma_ofi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);
int ptrma_scalable_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			   void *context);
int ptrma_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		   void *context);
int ptrma_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		   void *context);
int ptrma_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);
int ptrma_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags);

extern struct fi_ops_mr ptrma_mr_ops;

#endif
