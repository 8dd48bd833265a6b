/* SPDX-License-Identifier: MIT */
/* A set of address ranges that do not overlap: what is attached to a dynamic window. */
#ifndef PTRMA_BASE_RANGES_H
#define PTRMA_BASE_RANGES_H

#include "base/aliasing.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ptrma_range {
	uint64_t start, end;
	enum ptrma_aliasing aliasing;
};

/* Zero is the empty set. */
struct ptrma_ranges {
	struct ptrma_range *sorted;
	size_t count, capacity;
};

int ptrma_ranges_add(struct ptrma_ranges *ranges, uint64_t start, uint64_t len);
int ptrma_ranges_remove(struct ptrma_ranges *ranges, uint64_t start);
/* By one range, or by several that touch. The sum must not wrap around. */
bool ptrma_ranges_cover(const struct ptrma_ranges *ranges, uint64_t start, uint64_t len);
/* The one range that holds it all, or NULL. */
struct ptrma_range *ptrma_ranges_find(const struct ptrma_ranges *ranges, uint64_t start,
				      uint64_t len);
void ptrma_ranges_clear(struct ptrma_ranges *ranges);

#endif
