/* SPDX-License-Identifier: MIT */
/* The layouts of the predefined datatypes. Each is made at its first use, and lasts as long as the
 * MPI. */
#ifndef PTRMA_MPI_PREDEFINED_H
#define PTRMA_MPI_PREDEFINED_H

#include "layout.h"
#include "table.h"
#include "type_args.h"

extern struct table predefined_layouts __attribute__((visibility("hidden")));

/* NULL for a derived datatype, and before the first use. */
static inline const struct layout *predefined_find(MPI_Datatype type)
{
	return table_find(&predefined_layouts, (uintptr_t)type);
}

/* Returns one of MPI's error classes. */
int predefined_add(MPI_Datatype type, const struct type_args *args, const struct layout **layout);

/* Frees a layout that is from malloc(), for table_clear(). */
void layout_destroy(void *layout);

#endif
