/* SPDX-License-Identifier: MIT */
/* Opening regions to peers, and closing them so that no peer is left inside. */

#include "core/conn.h"
#include "util/log.h"

#include <inttypes.h>

int ptrma_engine_add_region(struct ptrma_engine *engine, struct ptrma_region *region)
{
	int ret = ptrma_regions_add(&engine->env.regions, region);

	if (ret)
		return ret;
	region->block =
		ptrma_heap_find(&engine->env.heap, (void *)region->base, region->extent.len);
	if (region->block)
		region->block->regions++;
	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->publish)
			link->ops->publish(link, region);
	}
	return 0;
}

bool ptrma_engine_withdraw(struct ptrma_engine *engine, struct ptrma_region *region)
{
	bool vacant = true;

	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->withdraw && !link->ops->withdraw(link, region))
			vacant = false;
	}
	return vacant;
}

/* Peers give no notice of leaving a region, as that would slow every access: look again. */
static int end_direct_access(struct ptrma_engine *engine, struct ptrma_region *region)
{
	uint64_t waited = 0;

	for (uint64_t nap = PTRMA_US; !ptrma_engine_withdraw(engine, region);
	     nap = ptrma_min(2 * nap, 10 * PTRMA_MS)) {
		struct timespec time = ptrma_timespec(nap);

		if (waited >= engine->env.params.timeout)
			return PTRMA_FAIL(
				FI_EBUSY, MR,
				"a stopped peer is still inside the region with key %#" PRIx64,
				region->key);
		ptrma_engine_settle(engine);
		ptrma_unlock(&engine->lock);
		while (nanosleep(&time, &time) && errno == EINTR)
			;
		ptrma_lock(&engine->lock);
		waited += nap;
	}
	/* A link may have sent word to peers. */
	ptrma_engine_settle(engine);
	return 0;
}

static void cut_streams(struct ptrma_engine *engine, struct ptrma_region *region)
{
	struct ptrma_port *port;
	struct ptrma_peer *peer;

	ptrma_list_for_each (&engine->ports, port, node) {
		ptrma_list_for_each (&port->peers, peer, node)
			ptrma_target_cut_streams(peer, region);
	}
}

int ptrma_engine_remove_region(struct ptrma_engine *engine, struct ptrma_region *region)
{
	int ret;

	if (ptrma_regions_find(&engine->env.regions, region->key) == region)
		ptrma_regions_remove(&engine->env.regions, region);
	if (region->streams)
		cut_streams(engine, region);
	ret = end_direct_access(engine, region);
	if (!ret && region->block)
		ptrma_heap_put(&engine->env.heap, region->block);
	return ret;
}

int ptrma_engine_count_region(struct ptrma_engine *engine, struct ptrma_region *region,
			      void *counter)
{
	int ret = end_direct_access(engine, region);

	if (!ret)
		region->counter = counter;
	return ret;
}
