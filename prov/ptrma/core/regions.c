/* SPDX-License-Identifier: MIT */
/* Opens regions to peers, and closes them so that no peer is left inside. */

#include "core/internal.h"
#include "util/log.h"

#include <inttypes.h>

int ptrma_domain_add_region(struct ptrma_domain *domain, struct ptrma_region *region)
{
	int ret = ptrma_regions_add(&domain->env.regions, region);

	if (ret)
		return ret;
	region->block =
		ptrma_heap_find(&domain->env.local.heap, (void *)region->base, region->bounds.len);
	if (region->block)
		region->block->regions++;
	ptrma_local_publish(&domain->env.local, region);
	return 0;
}

bool ptrma_domain_withdraw(struct ptrma_domain *domain, struct ptrma_region *region)
{
	bool vacant = ptrma_local_withdraw(&domain->env.local, region);

	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->rdma && !link->ops->rdma->withdraw(link, region))
			vacant = false;
	}
	return vacant;
}

bool ptrma_domain_await_vacancy(struct ptrma_domain *domain, uint64_t *waited)
{
	uint64_t nap = ptrma_min(*waited + PTRMA_US, 10 * PTRMA_MS);
	struct timespec time = ptrma_timespec(nap);

	if (*waited >= domain->env.params.timeout)
		return false;
	ptrma_domain_drain(domain);
	ptrma_unlock(&domain->lock);
	while (nanosleep(&time, &time) && errno == EINTR)
		;
	ptrma_lock(&domain->lock);
	*waited += nap;
	return true;
}

static int end_direct_access(struct ptrma_domain *domain, struct ptrma_region *region)
{
	for (uint64_t waited = 0; !ptrma_domain_withdraw(domain, region);) {
		if (!ptrma_domain_await_vacancy(domain, &waited))
			return PTRMA_FAIL(
				FI_EBUSY, MR,
				"a stopped peer is still inside the region with key %#" PRIx64,
				region->key);
	}
	/* A link may have sent word to peers. */
	ptrma_domain_drain(domain);
	return 0;
}

void ptrma_bulk_leave_region(struct ptrma_bulk_request *bulk)
{
	if (bulk->region)
		bulk->region->bulk_requests--;
	bulk->region = NULL;
}

static void cut_bulk(struct ptrma_bulk_request *state, struct ptrma_bulk *bulk)
{
	ptrma_bulk_leave_region(state);
	/* The trailer has told the origin of a success, and its FIN may be what brings us here. */
	if (!bulk->has_sent_trailer)
		state->status = PTRMA_BAD_KEY;
	bulk->addr = NULL;
}

void ptrma_conn_cut_bulk(struct ptrma_conn *conn, struct ptrma_region *region)
{
	if (conn->in.region == region)
		cut_bulk(&conn->in, &conn->stream->in);
	if (conn->out.region == region)
		cut_bulk(&conn->out, &conn->stream->out);
}

static void cut_all_bulk(struct ptrma_domain *domain, struct ptrma_region *region)
{
	struct ptrma_ep *ep;
	struct ptrma_conn *conn;

	ptrma_list_for_each (&domain->eps, ep, node) {
		ptrma_list_for_each (&ep->conns, conn, node)
			ptrma_conn_cut_bulk(conn, region);
	}
}

/* Counts the events that have arrived. A peer sends its event before it leaves the region. */
static void collect_events(struct ptrma_domain *domain, struct ptrma_region *region)
{
	if (!region->generation)
		return;
	ptrma_domain_poll(domain, ptrma_now());
	ptrma_regions_remove_counted(&domain->env.regions, region);
}

int ptrma_domain_remove_region(struct ptrma_domain *domain, struct ptrma_region *region)
{
	int ret;

	if (ptrma_regions_find(&domain->env.regions, region->key) == region)
		ptrma_regions_remove(&domain->env.regions, region);
	if (region->bulk_requests)
		cut_all_bulk(domain, region);
	assert(!region->bulk_requests);
	ret = end_direct_access(domain, region);
	if (ret)
		return ret;
	collect_events(domain, region);
	if (region->block)
		ptrma_heap_put(&domain->env.local.heap, region->block);
	return 0;
}

int ptrma_domain_count_region(struct ptrma_domain *domain, struct ptrma_region *region,
			      void *counter)
{
	struct ptrma_local *local = &domain->env.local;
	int ret = end_direct_access(domain, region);

	if (ret)
		return ret;
	collect_events(domain, region);
	region->counter = counter;
	/* The new generation revokes every handle that would write without an event. */
	if (ptrma_regions_find(&domain->env.regions, region->key) == region &&
	    ptrma_regions_add_counted(
		    &domain->env.regions, region,
		    ptrma_directory_next_generation(&local->directory, PTRMA_ENTRY_REGION)))
		ptrma_local_publish(local, region);
	/* Without an entry, that generation goes to the next region. */
	if (region->generation && !region->published)
		ptrma_regions_remove_counted(&domain->env.regions, region);
	return 0;
}
