/* SPDX-License-Identifier: MIT */
/* A position in the data of a buffer, which holds consecutive copies of a layout. */
#ifndef PTRMA_MPI_CURSOR_H
#define PTRMA_MPI_CURSOR_H

#include "layout.h"

#include <stdint.h>

/* A run of parts that the cursor is inside. */
struct level {
	const struct run *run;
	uintptr_t copy; /* where the present copy of the part begins */
	MPI_Aint copies_left;
	size_t next_run; /* of the part */
};

struct cursor {
	/* The present run of blocks. */
	uintptr_t at;
	size_t left; /* of the block; 0 only at the end of the run */
	size_t len, blocks_after;
	ptrdiff_t stride;

	size_t depth;
	struct run root;
	struct level levels[LAYOUT_DEPTH_MAX];
};

/* The layout is not empty, and the cursor must not be moved in memory afterwards. */
void cursor_begin(struct cursor *cursor, const struct layout *layout, MPI_Aint copies,
		  uintptr_t address);
/* For a buffer that a transfer lacks. It is one endless block. */
void cursor_begin_endless(struct cursor *cursor);
/* There must be one. */
void cursor_next_run(struct cursor *cursor);

/* How many bytes are contiguous from here on. There must be more data. */
static inline size_t cursor_contiguous(struct cursor *cursor)
{
	if (!cursor->left)
		cursor_next_run(cursor);
	return cursor->left;
}

/* How often, up to `most`, `len` contiguous bytes follow here at one stride. */
static inline size_t cursor_repeats(const struct cursor *cursor, size_t len, size_t most)
{
	if (len == cursor->len)
		return cursor->blocks_after < most ? cursor->blocks_after + 1 : most;
	return most * len <= cursor->left ? most : cursor->left / len;
}

/* Passes over such blocks, and returns where they begin and their stride. */
static inline uintptr_t cursor_advance(struct cursor *cursor, size_t len, size_t count,
				       ptrdiff_t *stride)
{
	const uintptr_t at = cursor->at;

	if (len == cursor->len) {
		*stride = cursor->stride;
		cursor->at += (count - 1) * (uintptr_t)cursor->stride;
		cursor->blocks_after -= count - 1;
		count = 1;
	} else {
		*stride = (ptrdiff_t)len;
	}
	cursor->at += count * len;
	cursor->left -= count * len;
	if (!cursor->left && cursor->blocks_after) {
		cursor->at += (uintptr_t)cursor->stride - cursor->len;
		cursor->left = cursor->len;
		cursor->blocks_after--;
	}
	return at;
}

#endif
