/* SPDX-License-Identifier: MIT */
/* The info keys that MPI 4.1 defines for a window. The shadow keeps any others. */
#ifndef PTRMA_MPI_HINTS_H
#define PTRMA_MPI_HINTS_H

#include "pmpi.h"

#include <stddef.h>

enum hint {
	HINT_NO_LOCKS,
	HINT_ORDERING,
	HINT_OPS,
	HINT_GRANULARITY,
	/* These are fixed at the window's creation. */
	HINT_SAME_SIZE,
	HINT_SAME_UNIT,
	HINT_ALIGNMENT,
	HINT_COUNT
};

#define HINT_VALUE_MAX 32

struct hints {
	char values[HINT_COUNT][HINT_VALUE_MAX]; /* empty if there is none */
};

void hints_init(struct hints *hints, MPI_Info info, int flavor);
/* Takes the hints that may change after the window's creation. */
void hints_update(struct hints *hints, MPI_Info info);
/* Sets each hint that has a value in `info`. Returns the MPI's error code. */
int hints_to_info(const struct hints *hints, MPI_Info info);

/* 0 if none was asked for. */
size_t hints_alignment(const struct hints *hints);

#endif
