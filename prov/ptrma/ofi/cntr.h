/* SPDX-License-Identifier: MIT */
/* Counters. */
#ifndef PTRMA_OFI_CNTR_H
#define PTRMA_OFI_CNTR_H

#include "ofi/domain.h"

struct ptrma_cntr {
	struct fid_cntr cntr;
	struct ptrma_domain *domain;
	uint64_t value, errors;
	uint64_t errors_known; /* to the application */
	struct ptrma_cond changed;
	size_t bindings;
};

static inline struct ptrma_cntr *ptrma_cntr_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_cntr, cntr.fid);
}

/* `cntr` may be NULL. */
static inline void ptrma_cntr_tick(struct ptrma_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	++*(failed ? &cntr->errors : &cntr->value);
	ptrma_cond_wake(&cntr->changed);
}

#endif
