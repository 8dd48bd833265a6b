/* SPDX-License-Identifier: MIT */
/* A set of address ranges: what is attached to a dynamic window. */
#ifndef PTRMA_UTIL_RANGES_H
#define PTRMA_UTIL_RANGES_H

#include "util/aliasing.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ptrma_range {
	uint64_t start, end;
	uint64_t reach; /* the greatest end of this range and those before it */
	enum ptrma_aliasing aliasing;
	uint32_t swapped; /* bytes of atomics while that is unknown */
};

/* Zero is the empty set. */
struct ptrma_ranges {
	struct ptrma_range *sorted;
	size_t count, capacity;
};

int ptrma_ranges_add(struct ptrma_ranges *ranges, uint64_t start, uint64_t len, bool may_overlap);
/* Of several that start there, the shortest: no range that may still be in use loses a byte. */
int ptrma_ranges_remove(struct ptrma_ranges *ranges, uint64_t start);
/* By one range, or by several that touch or overlap. The sum must not wrap around. */
bool ptrma_ranges_cover(const struct ptrma_ranges *ranges, uint64_t start, uint64_t len);
/* The one range that holds it all, or NULL. */
struct ptrma_range *ptrma_ranges_find(const struct ptrma_ranges *ranges, uint64_t start,
				      uint64_t len);
void ptrma_ranges_clear(struct ptrma_ranges *ranges);

#endif
