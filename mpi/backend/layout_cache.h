/* SPDX-License-Identifier: MIT */
/* The layout of each datatype that is in use. An int result is one of MPI's error classes. */
#ifndef PTRMA_MPI_LAYOUT_CACHE_H
#define PTRMA_MPI_LAYOUT_CACHE_H

#include "layout.h"
#include "table.h"

extern struct table layouts;
int layout_add(MPI_Datatype type, const struct layout **layout);

/* Once the MPI has ended, and taken its datatypes with it. */
void layouts_forget(void);

/* Flattens a datatype at its first use. The layout lasts until the datatype is freed. */
static inline int layout_get(MPI_Datatype type, const struct layout **layout)
{
	*layout = table_find(&layouts, (uintptr_t)type);
	return *layout ? MPI_SUCCESS : layout_add(type, layout);
}

#endif
