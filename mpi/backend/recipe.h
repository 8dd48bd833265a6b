/* SPDX-License-Identifier: MIT */
/* How a datatype was made: its constructor and that one's arguments. */
#ifndef PTRMA_MPI_RECIPE_H
#define PTRMA_MPI_RECIPE_H

#include "pmpi.h"

#include <stdbool.h>

struct recipe {
	int combiner;
	MPI_Count *numbers; /* in the order of the constructor's parameters, of whatever type */
	MPI_Datatype *types;
	MPI_Count type_count;
};

/* Returns one of MPI's error classes. Clear the recipe in any case. */
int recipe_read(MPI_Datatype type, struct recipe *recipe);
void recipe_clear(struct recipe *recipe);

static inline bool combiner_is_predefined(int combiner)
{
	return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_INTEGER ||
	       combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX;
}

#endif
