/* SPDX-License-Identifier: MIT */
#include "ofi/cntr.h"

#include "local/watch.h"

void ptrma_cntr_update_watched(struct ptrma_cntr *cntr)
{
	bool watched = cntr->sleepers || ptrma_waiter_in_set(&cntr->waiter) ||
		       !ptrma_list_empty(&cntr->thresholds);

	assert(ptrma_lock_held(&cntr->domain->core.lock));
	if (cntr->watched == watched)
		return;
	cntr->watched = watched;
	ptrma_local_watch(&cntr->domain->core.env.local, watched);
}

static void trigger_up_to(struct ptrma_cntr *cntr, uint64_t value)
{
	struct ptrma_ofi_domain *domain = cntr->domain;
	struct ptrma_threshold *threshold;

	ptrma_list_for_each (&cntr->thresholds, threshold, node) {
		if (threshold->value > value)
			break;
		ptrma_list_move(&domain->due_triggers, &threshold->node);
		ptrma_list_move(&domain->core.deferred, &domain->start_triggers.node);
	}
}

PTRMA_OUT_OF_LINE void ptrma_cntr_notify(struct ptrma_cntr *cntr)
{
	ptrma_cntr_update_watched(cntr);
	ptrma_cond_wake(&cntr->changed);
	ptrma_waiter_update(&cntr->waiter, ptrma_cntr_has_news(cntr));
	trigger_up_to(cntr, cntr->value + cntr->errors);
}

void ptrma_cntr_change(struct ptrma_cntr *cntr, bool errors, bool add, uint64_t value)
{
	_Atomic uint64_t *field = errors ? &cntr->errors : &cntr->value;

	if (add)
		*field += value;
	else
		trigger_up_to(cntr, atomic_exchange(field, value) +
					    (errors ? cntr->value : cntr->errors));
	ptrma_cntr_notify(cntr);
}
