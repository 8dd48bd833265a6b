/* SPDX-License-Identifier: MIT */
/* How a datatype was made: its combiner, and the arguments of the call that created it. */
#ifndef PTRMA_MPI_TYPE_ARGS_H
#define PTRMA_MPI_TYPE_ARGS_H

#include "pmpi.h"

#include <stdbool.h>

/* Most datatypes have no more arguments of a kind, and so take no allocation to read. */
#define FEW_ARGUMENTS 16

struct type_args {
	int combiner;
	MPI_Count *numbers; /* in the order of the constructor's parameters, of whatever type */
	MPI_Datatype *types;
	MPI_Count type_count;
	MPI_Count few_numbers[FEW_ARGUMENTS];
	MPI_Datatype few_types[FEW_ARGUMENTS];
};

/* Returns one of MPI's error classes. Clear the result after a failure too. */
int type_args_read(MPI_Datatype type, struct type_args *args);
void type_args_clear(struct type_args *args);

static inline bool combiner_is_predefined(int combiner)
{
	return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_INTEGER ||
	       combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX;
}

#endif
