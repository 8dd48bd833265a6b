/* SPDX-License-Identifier: MIT */
/*
 * A datatype as a tree of runs, in the order of its type map. It takes memory in proportion to the
 * calls that made the datatype, and not to its blocks.
 */
#ifndef PTRMA_MPI_LAYOUT_H
#define PTRMA_MPI_LAYOUT_H

#include "element.h"

/* No tree is deeper. Past the first few, each level at least doubles the size. */
#define LAYOUT_DEPTH_MAX 72

/* `count` blocks of `len` bytes, or so many copies of `part`, a stride apart. It is never empty. */
struct run {
	MPI_Aint offset, stride, count;
	MPI_Aint len;
	const struct layout *part;
};

/* Zero is empty. It may be moved by assignment. */
struct layout {
	MPI_Aint size, extent;
	MPI_Aint low, high; /* the bounds of the blocks */
	struct element element;
	MPI_Aint
		dense_size; /* the size, if any number of copies is one block at offset 0; else 0 */
	size_t count, capacity;
	struct run *runs; /* NULL while there is no more than `only` */
	struct run only;
	unsigned int depth;
	struct layout *parts, *next; /* those that it owns */
};

static inline const struct run *layout_runs(const struct layout *layout)
{
	return layout->runs ? layout->runs : &layout->only;
}

static inline bool layout_is_one_block(const struct layout *layout)
{
	return layout->count == 1 && !layout->only.part && layout->only.count == 1;
}

/* Whether any number of copies is one block. */
static inline bool layout_is_dense(const struct layout *layout)
{
	return layout_is_one_block(layout) && layout->size == layout->extent;
}

/* Copies of a layout that is not empty, as one run. It may refer to the layout. */
struct run layout_repeat(const struct layout *part, MPI_Aint offset, MPI_Aint count,
			 MPI_Aint stride);

/* An int result is one of MPI's error classes. Clear a layout after a failure too. */

/* `part` must last as long as the layout, unless it has at most one run. */
int layout_append(struct layout *layout, const struct layout *part, MPI_Aint offset, MPI_Aint count,
		  MPI_Aint stride);
/*
 * Takes over what `part` owns, and points *kept to a layout like it that layout_append() may be
 * given. That may be `part` itself, which need not be cleared any more.
 */
int layout_adopt(struct layout *layout, struct layout *part, const struct layout **kept);
void layout_clear(struct layout *layout);

#endif
