/* SPDX-License-Identifier: MIT */
/*
 * How a peer finds a dynamic window's attached range in the directory, knowing only an address in
 * it.
 *
 * A range's level is the whole part of the logarithm of its length. Each level cuts the addresses
 * into cells of that power of two, and a range is published under the cell in which it starts. No
 * two ranges of a level start in one cell unless they overlap, and none reaches past the second
 * cell after its own. So a peer tries three keys for each level that the window has used.
 */
#ifndef PTRMA_LOCAL_ATTACHED_H
#define PTRMA_LOCAL_ATTACHED_H

#include "local/directory.h"

static inline unsigned int ptrma_attached_level(uint64_t len)
{
	return 63 - (unsigned int)__builtin_clzll(len);
}

/* Keys may collide, so an entry names its window too. */
static inline uint64_t ptrma_attached_key(uint64_t window_key, unsigned int level, uint64_t cell)
{
	return window_key * UINT64_C(0xbf58476d1ce4e5b9) + (cell << 6 | level);
}

/*
 * The index of the entry of the range that holds the address, or 0. It is a hint, which the caller
 * checks again once it is inside that entry.
 */
uint32_t ptrma_attached_find(struct ptrma_dir_view view, uint64_t window_key, uint64_t addr,
			     bool only_mappable);

#endif
