/* SPDX-License-Identifier: MIT */
/* The model's datatypes: a constructor's arguments, and the type map that the standard gives them.
 */
#ifndef PTRMA_TESTS_DIFFERENTIAL_TYPEMAP_H
#define PTRMA_TESTS_DIFFERENTIAL_TYPEMAP_H

#include "element.h"

#define MOST_PARTS 4 /* listed blocks, or dimensions */

enum constructor {
	NAMED,
	DUP,
	CONTIGUOUS,
	VECTOR,
	HVECTOR,
	INDEXED,
	HINDEXED,
	INDEXED_BLOCK,
	HINDEXED_BLOCK,
	STRUCT,
	SUBARRAY,
	DARRAY,
	RESIZED
};

struct block {
	long offset, length;
	const struct datatype *part;
};

struct datatype {
	enum constructor constructor;
	bool large; /* made by the large-count form, if the MPI has that */
	const struct element *element;
	const struct datatype *parts[MOST_PARTS];
	int count; /* of blocks, or dimensions */
	long stride, lengths[MOST_PARTS], displacements[MOST_PARTS];

	/* A subarray has its subsizes in lengths, and its starts in displacements. */
	long sizes[MOST_PARTS];
	int order, distributions[MOST_PARTS], arguments[MOST_PARTS], grid[MOST_PARTS];
	int processes, process;

	/* typemap_derive() sets the rest, and the bounds unless the constructor is RESIZED. */
	long lower_bound, extent;
	bool has_markers;
	long elements, size;
	long low, high; /* where the data lies */
	struct block *blocks;
	long block_count;
};

struct entry {
	long offset;
	const struct element *element;
};

/* A count and a datatype, as a call takes them. */
struct shape {
	const struct datatype *type;
	long count;
	long low, high, length;
	struct entry *map; /* of that length, after shape_flatten() */

	bool kept; /* it is committed for a whole round, and not for one call */
	MPI_Datatype handle;
};

void typemap_derive(struct datatype *type, struct pool *pool);
struct shape shape_of(const struct datatype *type, long count);
void shape_flatten(struct shape *shape, struct pool *pool);

#endif
