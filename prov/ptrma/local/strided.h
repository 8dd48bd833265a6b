/* SPDX-License-Identifier: MIT */
/* The loops over a piece that occurs many times, a stride apart. Each occurrence is a block. */
#ifndef PTRMA_LOCAL_STRIDED_H
#define PTRMA_LOCAL_STRIDED_H

#include "local/atomic.h"

/* The addresses that some blocks span. */
struct ptrma_extent {
	uint64_t low, high;
};

#define PTRMA_NO_EXTENT ((struct ptrma_extent){ UINT64_MAX, 0 })

/* The caller knows that the blocks do not wrap around. */
static inline struct ptrma_extent ptrma_extent_with(struct ptrma_extent extent, uint64_t addr,
						    uint64_t len, uint64_t count, int64_t stride)
{
	uint64_t last = addr + (count - 1) * (uint64_t)stride;

	return (struct ptrma_extent){ ptrma_min(extent.low, ptrma_min(addr, last)),
				      ptrma_max(extent.high, ptrma_max(addr, last) + len) };
}

/* How many blocks, of at most `count`, span no more than `most` bytes. One at least. */
static inline uint64_t ptrma_blocks_within(uint64_t most, uint64_t len, uint64_t count,
					   int64_t stride)
{
	uint64_t step = stride < 0 ? -(uint64_t)stride : (uint64_t)stride;

	if (len >= most)
		return 1;
	return (count - 1) * step <= most - len ? count : (most - len) / step + 1;
}

void ptrma_copy_blocks(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
		       size_t len, size_t count);

/* Any kind of operation but a compare. For an atomic the caller holds the stripes. */
void ptrma_apply_blocks(enum ptrma_kind kind, struct ptrma_operands operands, char *target,
			size_t len, const struct fi_ptrma_stride *stride, bool aliased);

/*
 * Carries out the first few of these pieces of a put or a get, and returns how many. `base` is
 * where their address 0 would be.
 */
size_t ptrma_copy_pieces(char *base, const struct fi_ptrma_piece *pieces,
			 const struct fi_ptrma_stride *strides, size_t count, bool write);

#endif
