/* SPDX-License-Identifier: MIT */
/* The owner's side: publishes regions and windows, and takes them back. */
#include "local/mappings.h"

#include <stdlib.h>

struct ptrma_retired_area {
	struct ptrma_retired_area *next;
	uint32_t index, lines;
};

void ptrma_local_publish(struct ptrma_local *local, struct ptrma_region *region)
{
	const struct ptrma_heap_block *block = region->block;
	struct ptrma_dir_entry *entry;

	assert(ptrma_lock_held(local->lock));
	if (!region->bounds.rights || region->counter || ptrma_region_unbounded(region))
		return;
	region->published = ptrma_directory_add(&local->directory, region->key, PTRMA_ENTRY_REGION, 1);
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
	ptrma_directory_publish(&local->directory, region->published, PTRMA_ENTRY_REGION);
}

/* False while a peer is inside. The entry is out of reach all the same. */
static bool withdraw(struct ptrma_local *local, uint32_t index, uint32_t lines)
{
	struct ptrma_local_peer *peer;

	ptrma_directory_withdraw(&local->directory, index);
	ptrma_list_for_each (&local->peers, peer, node) {
		uint64_t hazard = ptrma_hazard_value(peer->terms.conn_id, index);

		if (!peer->hung_up &&
		    ptrma_hazard_is_set(&peer->control->hazards, hazard, PTRMA_HAZARD_ENTRY))
			return false;
	}
	ptrma_directory_free(&local->directory, index, lines);
	return true;
}

bool ptrma_local_withdraw(struct ptrma_local *local, struct ptrma_region *region)
{
	if (!region->published)
		return true;
	if (!withdraw(local, region->published, 1))
		return false;
	region->published = 0;
	region->own_aliasing = *region->aliasing;
	region->aliasing = &region->own_aliasing;
	if (region->block)
		ptrma_mappings_notify_peers(local);
	return true;
}

void ptrma_local_free_retired(struct ptrma_local *local)
{
	for (struct ptrma_retired_area **link = &local->retired, *area; (area = *link);) {
		if (withdraw(local, area->index, area->lines)) {
			*link = area->next;
			free(area);
		} else {
			link = &area->next;
		}
	}
}

struct ptrma_area *ptrma_local_open_area(struct ptrma_local *local, uint64_t key, uint32_t members,
					 uint32_t rank)
{
	uint32_t lines = ptrma_area_lines(members), index;
	struct ptrma_dir_entry *entry;

	ptrma_local_free_retired(local);
	index = ptrma_directory_add(&local->directory, key, PTRMA_ENTRY_WINDOW, 1 + lines);
	if (!index)
		return NULL;
	entry = &local->directory.control->entries[index];
	entry->members = members;
	entry->rank = rank;
	memset(entry + 1, 0, lines * sizeof(*entry));
	ptrma_directory_publish(&local->directory, index, PTRMA_ENTRY_WINDOW);
	return ptrma_entry_area(entry);
}

/* It does not wait for a peer that is inside. Without memory, the lines are given up for good. */
void ptrma_local_close_area(struct ptrma_local *local, struct ptrma_area *area, uint32_t members)
{
	uint32_t index =
		(uint32_t)((struct ptrma_dir_entry *)area - 1 - local->directory.control->entries);
	uint32_t lines = 1 + ptrma_area_lines(members);
	struct ptrma_retired_area *retired;

	if (withdraw(local, index, lines) || !(retired = malloc(sizeof(*retired))))
		return;
	*retired = (struct ptrma_retired_area){ local->retired, index, lines };
	local->retired = retired;
}
