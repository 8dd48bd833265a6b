/* SPDX-License-Identifier: MIT */
#include "util/aliasing.h"

#include "util/maps.h"

enum ptrma_aliasing ptrma_aliasing_of(pid_t pid, uint64_t addr, uint64_t len)
{
	struct ptrma_maps maps;
	struct ptrma_map map;
	bool shared = false;

	if (!ptrma_maps_open(&maps, pid))
		return PTRMA_ALIASING_UNKNOWN;
	for (uint64_t at = addr; !shared && at < addr + len && ptrma_maps_next(&maps, at, &map);
	     at = map.end)
		shared = map.shared && map.start < addr + len;
	ptrma_maps_close(&maps);
	if (shared)
		return PTRMA_ALIASED;
	return maps.failed ? PTRMA_ALIASING_UNKNOWN : PTRMA_NOT_ALIASED;
}
