/* SPDX-License-Identifier: MIT */
/* A set of address ranges: what is attached to a dynamic window. */
#ifndef PTRMA_UTIL_RANGES_H
#define PTRMA_UTIL_RANGES_H

#include "util/aliasing.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A node of a treap, ordered by start. Of equal starts, the longest comes first. */
struct ptrma_range {
	uint64_t start, end;
	uint64_t reach; /* the greatest end in its subtree */
	struct ptrma_range *children[2];
	uint32_t priority;
	uint32_t published; /* its place in the shm directory, or 0 */
	enum ptrma_aliasing aliasing;
	uint32_t swapped; /* bytes of atomics while that is unknown */
};

/* Zero is the empty set. */
struct ptrma_ranges {
	struct ptrma_range *root;
	uint64_t added;
};

int ptrma_ranges_add(struct ptrma_ranges *ranges, uint64_t start, uint64_t len, bool may_overlap,
		     struct ptrma_range **range);
/*
 * The one to remove, or NULL. Of several that start there it is the shortest, so that no range
 * which may still be in use loses a byte.
 */
struct ptrma_range *ptrma_ranges_at(const struct ptrma_ranges *ranges, uint64_t start);
/* For what ptrma_ranges_at() has just returned. */
void ptrma_ranges_remove(struct ptrma_ranges *ranges, struct ptrma_range *range);
/* By one range, or by several that touch or overlap. The sum must not wrap around. */
bool ptrma_ranges_cover(const struct ptrma_ranges *ranges, uint64_t start, uint64_t len);
/* The one range that holds it all, or NULL. */
struct ptrma_range *ptrma_ranges_find(const struct ptrma_ranges *ranges, uint64_t start,
				      uint64_t len);
/* Visits every range, and returns whether all visits returned true. */
bool ptrma_ranges_all(const struct ptrma_ranges *ranges,
		      bool (*visit)(struct ptrma_range *range, void *arg), void *arg);
void ptrma_ranges_clear(struct ptrma_ranges *ranges);

#endif
