/* SPDX-License-Identifier: MIT */
#include "local/attached.h"

#define CELLS_OF_A_RANGE 3

static uint64_t levels_of(struct ptrma_dir_view view, uint64_t window_key, bool only_mappable)
{
	uint32_t index = ptrma_directory_find(view, window_key, PTRMA_ENTRY_WINDOW);
	struct ptrma_area *area = ptrma_entry_area(&view.entries[index]);

	if (!index || view.count - index <= sizeof(*area) / PTRMA_CACHE_LINE)
		return 0;
	/* Relaxed: a level that is missed only sends the operation by frames. */
	return atomic_load_explicit(only_mappable ? &area->mappable_levels : &area->range_levels,
				    memory_order_relaxed);
}

/* The owner may be writing the entry for its next use. */
static bool holds(const volatile struct ptrma_dir_entry *entry, uint64_t window_key, uint64_t addr)
{
	return entry->window_key == window_key && addr - entry->bounds.start < entry->bounds.len;
}

uint32_t ptrma_attached_find(struct ptrma_dir_view view, uint64_t window_key, uint64_t addr,
			     bool only_mappable)
{
	for (uint64_t levels = levels_of(view, window_key, only_mappable); levels;
	     levels &= levels - 1) {
		unsigned int level = (unsigned int)__builtin_ctzll(levels);

		for (uint64_t back = 0; back < CELLS_OF_A_RANGE; back++) {
			uint64_t key =
				ptrma_attached_key(window_key, level, (addr >> level) - back);
			uint32_t index = ptrma_directory_find(view, key, PTRMA_ENTRY_RANGE);

			if (index && holds(&view.entries[index], window_key, addr))
				return index;
		}
	}
	return 0;
}
