/* SPDX-License-Identifier: MIT */
/*
 * Counters. The local path counts without the domain's mutex, and then takes it only if the counter
 * is watched. A watcher sets that flag and then reads the value. All four steps are seq_cst, so
 * either the watcher sees the count or it is notified.
 */
#ifndef PTRMA_OFI_CNTR_H
#define PTRMA_OFI_CNTR_H

#include "ofi/domain.h"
#include "ofi/waitset.h"

/* At this value, a triggered operation moves to the domain's due_triggers. */
struct ptrma_threshold {
	struct ptrma_list node;
	uint64_t value;
};

struct ptrma_cntr {
	struct fid_cntr cntr;
	struct ptrma_ofi_domain *domain;
	uint64_t errors_known;		    /* to the application */
	uint64_t value_shown, errors_shown; /* the wait object is ready while these differ */
	unsigned int sleepers;
	struct ptrma_cond changed;
	struct ptrma_waiter waiter;
	struct ptrma_list thresholds; /* lowest first */
	size_t bindings;
	struct ptrma_list regions; /* that it counts for; these are no bindings */
	/* Apart from other counters', so that each thread's stay in its own cache. */
	_Alignas(2 * PTRMA_CACHE_LINE) _Atomic uint64_t value;
	_Atomic uint64_t errors;
	atomic_bool watched;
};

static inline struct ptrma_cntr *ptrma_cntr_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_cntr, cntr.fid);
}

/* It needs no mutex. After true, ptrma_cntr_notify() must follow. */
static inline bool ptrma_cntr_count(struct ptrma_cntr *cntr, bool failed)
{
	++*(failed ? &cntr->errors : &cntr->value);
	return cntr->watched;
}

/* The rest need the mutex. */

static inline bool ptrma_cntr_has_news(const struct ptrma_cntr *cntr)
{
	return cntr->value != cntr->value_shown || cntr->errors != cntr->errors_shown;
}

void ptrma_cntr_update_watched(struct ptrma_cntr *cntr);
/* Triggered operations that are due start at the next ptrma_domain_drain(). */
void ptrma_cntr_notify(struct ptrma_cntr *cntr);

/* Thresholds that the local path has reached, but not yet notified, fall due before a set. */
void ptrma_cntr_change(struct ptrma_cntr *cntr, bool errors, bool add, uint64_t value);

/* `cntr` may be NULL. */
static inline void ptrma_cntr_tick(struct ptrma_cntr *cntr, bool failed)
{
	if (cntr && ptrma_cntr_count(cntr, failed))
		ptrma_cntr_notify(cntr);
}

#endif
