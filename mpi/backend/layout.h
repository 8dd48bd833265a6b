/* SPDX-License-Identifier: MIT */
/* A datatype as a list of contiguous blocks, in the order of its type map. */
#ifndef PTRMA_MPI_LAYOUT_H
#define PTRMA_MPI_LAYOUT_H

#include "element.h"

struct block {
	MPI_Aint offset, len;
};

struct layout {
	struct block *blocks; /* none is empty */
	size_t count, capacity;
	MPI_Aint size, extent;
	MPI_Aint low, high; /* the bounds of the blocks */
	struct element element;
};

/* Whether any number of copies is one block. */
static inline bool layout_is_dense(const struct layout *layout)
{
	return layout->count == 1 && layout->size == layout->extent;
}

/* An int result is one of MPI's error classes. Clear a layout after a failure too. */

/* Appends `copies` of `part`, one extent apart. */
int layout_append(struct layout *layout, const struct layout *part, MPI_Aint offset,
		  MPI_Count copies);
void layout_clear(struct layout *layout);

#endif
