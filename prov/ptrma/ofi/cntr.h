/* SPDX-License-Identifier: MIT */
/* Counters. */
#ifndef PTRMA_OFI_CNTR_H
#define PTRMA_OFI_CNTR_H

#include "ofi/domain.h"
#include "ofi/waitset.h"

struct ptrma_cntr {
	struct fid_cntr cntr;
	struct ptrma_ofi_domain *domain;
	uint64_t value, errors;
	uint64_t errors_known;		    /* to the application */
	uint64_t value_shown, errors_shown; /* the wait object is ready while these differ */
	struct ptrma_cond changed;
	struct ptrma_waiter waiter;
	struct ptrma_list works; /* that it is to trigger, lowest threshold first */
	size_t bindings;
};

static inline struct ptrma_cntr *ptrma_cntr_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_cntr, cntr.fid);
}

static inline bool ptrma_cntr_has_news(const struct ptrma_cntr *cntr)
{
	return cntr->value != cntr->value_shown || cntr->errors != cntr->errors_shown;
}

/* trigger.c: what is due starts at the next ptrma_domain_drain(). */
void ptrma_works_check(struct ptrma_cntr *cntr);

static inline void ptrma_cntr_changed(struct ptrma_cntr *cntr)
{
	ptrma_cond_wake(&cntr->changed);
	ptrma_waiter_update(&cntr->waiter, ptrma_cntr_has_news(cntr));
	if (!ptrma_list_empty(&cntr->works))
		ptrma_works_check(cntr);
}

/* `cntr` may be NULL. */
static inline void ptrma_cntr_tick(struct ptrma_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	++*(failed ? &cntr->errors : &cntr->value);
	ptrma_cntr_changed(cntr);
}

#endif
