/* SPDX-License-Identifier: MIT */
/* What the end of a transmit operation writes and counts. Both paths come here. */
#ifndef PTRMA_OFI_COMPLETION_H
#define PTRMA_OFI_COMPLETION_H

#include "ofi/ep.h"

/* How a completion is to be reported. Only deferred work sets more than the context. */
struct ptrma_report {
	void *context;
	bool silent; /* the endpoint's counter is not to know, nor its CQ unless it failed */
	struct ptrma_cntr *counter; /* counts it too */
};

static inline struct ptrma_cntr *ptrma_binding_counter(const struct ptrma_binding *binding,
						       enum ptrma_kind kind)
{
	return binding->counters[ptrma_kind_is_message(kind) ? PTRMA_COUNT_MESSAGES
				 : ptrma_kind_fetches(kind)  ? PTRMA_COUNT_READS
							     : PTRMA_COUNT_WRITES];
}

/* The endpoint's counter for it, or NULL. */
static inline struct ptrma_cntr *ptrma_report_counter(const struct ptrma_report *report,
						      const struct ptrma_binding *binding,
						      enum ptrma_kind kind)
{
	struct ptrma_cntr *cntr = ptrma_binding_counter(binding, kind);

	return report->silent || cntr == report->counter ? NULL : cntr;
}

/* It needs no mutex. After true, ptrma_complete_notify() must follow. */
static inline bool ptrma_complete(const struct ptrma_binding *tx, enum ptrma_kind kind,
				  uint64_t flags, const struct ptrma_report *report,
				  enum ptrma_status status)
{
	struct ptrma_cntr *cntr = ptrma_report_counter(report, tx, kind);
	bool watched;

	if (!tx->cq || (!status && (!(flags & FI_COMPLETION) || report->silent)))
		return cntr && ptrma_cntr_count(cntr, status);
	*ptrma_cq_begin_entry(tx->cq) =
		(struct ptrma_completion){ .entry = { report->context,
						      .flags = ptrma_kind_flags(kind) },
					   .status = status,
					   .source = FI_ADDR_NOTAVAIL };
	/* Under the CQ's lock, so that a thread that sees the entry or the count finds both. */
	watched = cntr && ptrma_cntr_count(cntr, status);
	return ptrma_cq_end_entry(tx->cq) || watched;
}

/* With the mutex: wakes sleepers and wait objects, and makes triggered operations due. */
static inline void ptrma_complete_notify(const struct ptrma_binding *tx)
{
	if (tx->cq)
		ptrma_cq_notify(tx->cq);
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if (tx->counters[i])
			ptrma_cntr_notify(tx->counters[i]);
	}
}

#endif
