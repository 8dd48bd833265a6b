/* SPDX-License-Identifier: MIT */
#include "core/ep.h"

#include "util/log.h"
#include "util/stats_file.h"

#include <stdlib.h>

void ptrma_tx_init(struct ptrma_tx *tx, struct ptrma_ep *ep, unsigned int index)
{
	assert(ptrma_lock_held(&ep->domain->lock) && index < PTRMA_CONTEXTS_MAX);
	*tx = (struct ptrma_tx){ .ep = ep, .queue = ptrma_queue_of_context(index) };
	ptrma_list_append(&ep->txs, &tx->node);
}

void ptrma_tx_destroy(struct ptrma_tx *tx)
{
	assert(!tx->queued);
	ptrma_cache_destroy(&tx->handles);
	ptrma_list_remove(&tx->node);
}

void ptrma_ep_unbind_handles(struct ptrma_ep *ep)
{
	struct ptrma_tx *tx;

	ptrma_list_for_each (&ep->txs, tx, node)
		ptrma_cache_unbind_all(&tx->handles);
}

struct ptrma_local_stats *ptrma_ep_local_stats(struct ptrma_ep *ep)
{
	const size_t size = PTRMA_HAZARD_SLOTS * sizeof(*ep->local_stats);

	if (!ep->local_stats &&
	    (ep->local_stats = aligned_alloc(_Alignof(struct ptrma_local_stats), size)))
		memset(ep->local_stats, 0, size);
	return ep->local_stats;
}

void ptrma_ep_report(const struct ptrma_result *result)
{
	struct ptrma_ep *ep = result->tx->ep;

	assert(ptrma_lock_held(&ep->domain->lock));
	if (ep->closing) {
		ep->up->discard(result);
		return;
	}
	if (result->status) {
		ep->stats.errors++;
	} else {
		ptrma_stats_count(&ep->stats, result->path, result->kind, result->len);
		ep->stats.operations[result->path][result->kind].count += result->joined;
	}
	ep->up->complete(result);
}

char *ptrma_ep_format_stats(struct ptrma_ep *ep)
{
	struct ptrma_stats stats = ep->stats;

	for (size_t slot = 0; ep->local_stats && slot < PTRMA_HAZARD_SLOTS; slot++)
		ptrma_stats_merge(&stats, &ep->local_stats[slot]);
	return ptrma_stats_format(&stats, ptrma_id_format(&ep->listener.id).text,
				  atomic_load(&ep->domain->progress.wakeups),
				  &ep->domain->env.pool);
}

void ptrma_ep_append_stats(struct ptrma_ep *ep)
{
	const char *path = ep->domain->env.params.stats;
	char *json;

	if (!*path)
		return;
	json = ptrma_ep_format_stats(ep);
	if (!ptrma_stats_append(path, json))
		PTRMA_INFO(EP_CTRL, "statistics that were not written: %s", json ? json : "");
	free(json);
}
