/* SPDX-License-Identifier: MIT */
/* The owner's side: publishes regions and lock words, and takes them back. */
#include "local/mappings.h"

void ptrma_local_publish(struct ptrma_local *local, struct ptrma_region *region)
{
	const struct ptrma_heap_block *block = region->block;
	struct ptrma_dir_entry *entry;

	assert(ptrma_lock_held(local->lock));
	if (!region->bounds.rights || region->counter || ptrma_region_unbounded(region))
		return;
	region->published = ptrma_directory_add(&local->directory, region->key, false);
	if (!region->published)
		return;
	entry = &local->directory.control->entries[region->published];
	entry->bounds = region->bounds;
	entry->base = region->base;
	entry->block = block ? ptrma_block(block->map.offset, block->map.len) : PTRMA_NOT_MAPPABLE;
	entry->block_lead =
		block ? (uint32_t)((region->base - (uintptr_t)block->map.base) / PTRMA_BLOCK_UNIT)
		      : 0;
	/* A block too far into the heap for that word can still have a second mapping. */
	entry->aliasing = block ? PTRMA_ALIASED : region->own_aliasing;
	region->aliasing = &entry->aliasing;
	ptrma_directory_publish(&local->directory, region->published, false);
}

/* False while a peer is inside. The entry is out of reach all the same. */
static bool withdraw(struct ptrma_local *local, uint32_t index, bool lockword)
{
	struct ptrma_local_peer *peer;

	assert(ptrma_lock_held(local->lock));
	ptrma_directory_withdraw(&local->directory, index, lockword);
	ptrma_list_for_each (&local->peers, peer, node) {
		uint64_t hazard = ptrma_hazard_value(peer->terms.conn_id, index);

		if (!peer->hung_up &&
		    ptrma_hazard_is_set(&peer->control->hazards, hazard, PTRMA_HAZARD_ENTRY))
			return false;
	}
	ptrma_directory_free(&local->directory, index);
	return true;
}

bool ptrma_local_withdraw(struct ptrma_local *local, struct ptrma_region *region)
{
	if (!region->published)
		return true;
	if (!withdraw(local, region->published, false))
		return false;
	region->published = 0;
	region->own_aliasing = *region->aliasing;
	region->aliasing = &region->own_aliasing;
	if (region->block)
		ptrma_mappings_notify_peers(local);
	return true;
}

struct ptrma_lockword *ptrma_local_open_lockword(struct ptrma_local *local, uint64_t key)
{
	uint32_t index = ptrma_directory_add(&local->directory, key, true);
	struct ptrma_lockword *lockword = &local->directory.control->entries[index].lockword;

	if (!index)
		return NULL;
	memset(lockword, 0, sizeof(*lockword));
	ptrma_directory_publish(&local->directory, index, true);
	return lockword;
}

/* If a peer is inside just now, the entry is given up for good: it is one cache line. */
void ptrma_local_close_lockword(struct ptrma_local *local, struct ptrma_lockword *lockword)
{
	struct ptrma_dir_entry *entry = container_of(lockword, struct ptrma_dir_entry, lockword);

	withdraw(local, (uint32_t)(entry - local->directory.control->entries), true);
}
