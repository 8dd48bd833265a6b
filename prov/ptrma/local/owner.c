/* SPDX-License-Identifier: MIT */
/* The owner's side: publishes regions and windows, and takes them back. */
#include "local/attached.h"
#include "local/mappings.h"
#include "util/heavy_fence.h"
#include "util/memory.h"

#include <stdlib.h>

/* Further ones are reached by frames. So they neither fill the directory nor lengthen its chains.
 */
#define PUBLISHED_RANGES_MAX (PTRMA_DIR_BUCKETS / 2)

struct ptrma_retired_area {
	struct ptrma_retired_area *next;
	uint32_t index, lines;
};

/* The first answer names the file, and later ones must agree. A number can be used again. */
static bool is_user_file(struct ptrma_local *local, int fd)
{
	struct ptrma_control_segment *control = local->directory.control;
	struct ptrma_heap_file file;

	if (ptrma_heap_file_identify(&file, fd))
		return false;
	if (local->user_file.fd < 0) {
		local->user_file = file;
		control->user_fd = fd;
		control->user_device = file.device;
		control->user_inode = file.inode;
	}
	return fd == local->user_file.fd && ptrma_heap_file_is(&file, &local->user_file);
}

static uint64_t locate_in_user_file(struct ptrma_local *local, uintptr_t base, uint64_t len,
				    uintptr_t *block_base)
{
	struct fi_ptrma_extent extent;
	uint64_t block;

	if (!len || ptrma_is_unbounded(base, len) || !local->locate ||
	    !local->locate((const void *)base, len, &extent) ||
	    ((uintptr_t)extent.base | extent.len | extent.offset) % ptrma_page_size() ||
	    !is_user_file(local, extent.fd))
		return PTRMA_NOT_MAPPABLE;
	*block_base = (uintptr_t)extent.base;
	block = ptrma_block(extent.offset, extent.len);
	return block == PTRMA_NOT_MAPPABLE ? block : block | PTRMA_BLOCK_OF_USER;
}

/* Says where peers can map the memory, and returns whether they can. */
static bool describe_memory(struct ptrma_local *local, struct ptrma_dir_entry *entry,
			    const struct ptrma_heap_block *of_heap, uintptr_t base)
{
	uintptr_t block_base = of_heap ? (uintptr_t)of_heap->map.base : base;

	entry->block = of_heap ? ptrma_block(of_heap->map.offset, of_heap->map.len)
			       : locate_in_user_file(local, base, entry->bounds.len, &block_base);
	entry->block_lead = (uint32_t)((base - block_base) / PTRMA_BLOCK_UNIT);
	/* A block too far into the heap for that word can still have a second mapping. */
	if (of_heap)
		entry->aliasing = PTRMA_ALIASED;
	else
		entry->aliasing = entry->block ? PTRMA_NOT_ALIASED : PTRMA_ALIASING_UNKNOWN;
	return entry->block != PTRMA_NOT_MAPPABLE;
}

void ptrma_local_publish(struct ptrma_local *local, struct ptrma_region *region)
{
	struct ptrma_dir_entry *entry;

	assert(ptrma_lock_held(local->lock));
	if (!region->bounds.rights || region->attached)
		return;
	region->published =
		ptrma_directory_add(&local->directory, region->key, PTRMA_ENTRY_REGION, 1);
	if (!region->published)
		return;
	entry = &local->directory.control->entries[region->published];
	entry->bounds = region->bounds;
	if (region->counter)
		entry->bounds.rights |= PTRMA_COUNTS_WRITES;
	entry->base = region->base;
	region->mappable = describe_memory(local, entry, region->block, region->base);
	region->aliasing = &entry->aliasing;
	ptrma_directory_publish(&local->directory, region->published, PTRMA_ENTRY_REGION);
}

void ptrma_local_publish_range(struct ptrma_local *local, const struct ptrma_region *region,
			       struct ptrma_area *area, struct ptrma_range *range)
{
	uint64_t len = range->end - range->start;
	struct ptrma_dir_entry *entry;
	unsigned int level;

	assert(ptrma_lock_held(local->lock));
	if (!area || !len || local->published_ranges == PUBLISHED_RANGES_MAX)
		return;
	level = ptrma_attached_level(len);
	range->published = ptrma_directory_add(
		&local->directory, ptrma_attached_key(region->key, level, range->start >> level),
		PTRMA_ENTRY_RANGE, 1);
	if (!range->published)
		return;
	local->published_ranges++;
	entry = &local->directory.control->entries[range->published];
	entry->bounds = (struct ptrma_bounds){ range->start, len, region->bounds.rights };
	entry->window_key = region->key;
	if (describe_memory(local, entry, ptrma_heap_find(&local->heap, (void *)range->start, len),
			    range->start))
		area->mappable_levels |= UINT64_C(1) << level;
	area->range_levels |= UINT64_C(1) << level;
	ptrma_directory_publish(&local->directory, range->published, PTRMA_ENTRY_RANGE);
}

/* False while a peer is inside. The entry is out of reach all the same. */
static bool withdraw(struct ptrma_local *local, uint32_t index, uint32_t lines)
{
	const struct ptrma_dir_entry *entry = &local->directory.control->entries[index];
	struct ptrma_local_peer *peer;

	if (atomic_load_explicit(&entry->generation, memory_order_relaxed)) {
		ptrma_directory_withdraw(&local->directory, index);
		if (atomic_load(&entry->lights))
			ptrma_heavy_fence_everywhere();
	}
	ptrma_list_for_each (&local->peers, peer, node) {
		uint64_t hazard = ptrma_hazard_value(peer->terms.conn_id, index);

		if (!peer->hung_up &&
		    ptrma_hazard_is_set(&peer->control->hazards, hazard, PTRMA_HAZARD_ENTRY))
			return false;
	}
	ptrma_directory_free(&local->directory, index, lines);
	return true;
}

bool ptrma_local_withdraw_range(struct ptrma_local *local, struct ptrma_range *range)
{
	if (!range->published)
		return true;
	if (!withdraw(local, range->published, 1))
		return false;
	if (ptrma_entry_block(&local->directory.control->entries[range->published]))
		ptrma_mappings_notify_peers(local);
	range->published = 0;
	local->published_ranges--;
	return true;
}

static bool withdraw_attached(struct ptrma_range *range, void *local)
{
	return ptrma_local_withdraw_range(local, range);
}

bool ptrma_local_withdraw(struct ptrma_local *local, struct ptrma_region *region)
{
	if (region->attached)
		return ptrma_ranges_all(region->attached, withdraw_attached, local);
	if (!region->published)
		return true;
	if (!withdraw(local, region->published, 1))
		return false;
	region->published = 0;
	region->own_aliasing = *region->aliasing;
	region->aliasing = &region->own_aliasing;
	if (region->mappable)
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
