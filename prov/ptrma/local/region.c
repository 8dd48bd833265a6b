/* SPDX-License-Identifier: MIT */
#include "local/region.h"

#include "util/log.h"

#include <inttypes.h>

/* Up to this, allowing for a second mapping costs less than finding out. */
#define FEW_BYTES 32
/* Asking the kernel costs about as much as swapping so many, and far more before Linux 6.11. */
#define WORTH_ASKING 4096

struct ptrma_region *ptrma_regions_find(struct ptrma_regions *regions, uint64_t key)
{
	struct ptrma_region *region;

	if (regions->last_found && regions->last_found->key == key)
		return regions->last_found;
	HASH_FIND(hh, regions->by_key, &key, sizeof(key), region);
	regions->last_found = region;
	return region;
}

int ptrma_regions_add(struct ptrma_regions *regions, struct ptrma_region *region)
{
	if (ptrma_regions_find(regions, region->key))
		return PTRMA_FAIL(FI_ENOKEY, MR, "key %#" PRIx64 " is in use", region->key);
	region->aliasing = &region->own_aliasing;
	HASH_ADD(hh, regions->by_key, key, sizeof(region->key), region);
	if (!PTRMA_HASH_ADDED(region))
		return PTRMA_FAIL(FI_ENOMEM, MR, "no memory for the region table");
	return 0;
}

void ptrma_regions_remove(struct ptrma_regions *regions, struct ptrma_region *region)
{
	HASH_DELETE(hh, regions->by_key, region);
	regions->last_found = NULL;
}

bool ptrma_regions_add_counted(struct ptrma_regions *regions, struct ptrma_region *region,
			       uint32_t generation)
{
	region->generation = generation;
	HASH_ADD(by_generation, regions->counted, generation, sizeof(generation), region);
	if (!region->by_generation.tbl)
		region->generation = 0;
	return region->generation;
}

void ptrma_regions_remove_counted(struct ptrma_regions *regions, struct ptrma_region *region)
{
	HASH_DELETE(by_generation, regions->counted, region);
	region->generation = 0;
}

struct ptrma_region *ptrma_regions_find_counted(struct ptrma_regions *regions, uint32_t generation)
{
	struct ptrma_region *region;

	HASH_FIND(by_generation, regions->counted, &generation, sizeof(generation), region);
	return region;
}

/* What the kernel will not tell may be aliased. */
PTRMA_OUT_OF_LINE static enum ptrma_aliasing find_aliasing(uint64_t addr, uint64_t len)
{
	return ptrma_aliasing_of(0, addr, len) == PTRMA_NOT_ALIASED ? PTRMA_NOT_ALIASED
								    : PTRMA_ALIASED;
}

PTRMA_OUT_OF_LINE static bool attached_aliased(const struct ptrma_region *region, uint64_t addr,
					       uint64_t len)
{
	struct ptrma_range *range = ptrma_ranges_find(region->attached, addr, len);

	if (!range)
		return true;
	if (!range->aliasing && (range->swapped += (uint32_t)len) >= WORTH_ASKING)
		range->aliasing = find_aliasing(range->start, range->end - range->start);
	return range->aliasing != PTRMA_NOT_ALIASED;
}

/* Relaxed: the word guards no data, and all who look it up find the same. */
bool ptrma_region_aliased(const struct ptrma_region *region, uint64_t addr, uint64_t len)
{
	uint16_t aliasing;

	/* Peers map a block too, but take our stripes. */
	if (region->block)
		return atomic_load_explicit(region->block->aliased, memory_order_relaxed);
	/* The mappings in a whole address space come and go unannounced. */
	if (ptrma_region_unbounded(region))
		return !region->attached || len <= FEW_BYTES || attached_aliased(region, addr, len);
	aliasing = atomic_load_explicit(region->aliasing, memory_order_relaxed);
	if (aliasing == PTRMA_ALIASING_UNKNOWN) {
		aliasing = find_aliasing(region->base, region->bounds.len);
		atomic_store_explicit(region->aliasing, aliasing, memory_order_relaxed);
	}
	return aliasing != PTRMA_NOT_ALIASED;
}
