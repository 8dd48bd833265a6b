/* SPDX-License-Identifier: MIT */
#include "base/region.h"

#include "base/log.h"

#include <inttypes.h>

struct ptrma_region *ptrma_regions_find(struct ptrma_regions *regions, uint64_t key)
{
	struct ptrma_region *region;

	HASH_FIND(hh, regions->by_key, &key, sizeof(key), region);
	return region;
}

int ptrma_regions_add(struct ptrma_regions *regions, struct ptrma_region *region)
{
	if (ptrma_regions_find(regions, region->key))
		return PTRMA_FAIL(FI_ENOKEY, MR, "key %#" PRIx64 " is in use", region->key);
	HASH_ADD(hh, regions->by_key, key, sizeof(region->key), region);
	if (!PTRMA_HASH_ADDED(region))
		return PTRMA_FAIL(FI_ENOMEM, MR, "no memory for the region table");
	return 0;
}

void ptrma_regions_remove(struct ptrma_regions *regions, struct ptrma_region *region)
{
	HASH_DELETE(hh, regions->by_key, region);
}
