/* SPDX-License-Identifier: MIT */
/* MPI's predefined datatypes and operations, in the provider's terms. */
#ifndef PTRMA_MPI_ELEMENT_H
#define PTRMA_MPI_ELEMENT_H

#include "pmpi.h"

#include <stdbool.h>
#include <stddef.h>

enum family {
	FAMILY_NONE, /* no elements, or several types of them */
	FAMILY_INTEGER,
	FAMILY_REAL,
	FAMILY_COMPLEX,
	FAMILY_PAIR,
	FAMILY_OPAQUE, /* an MPI's own addition, which can only be fetched and replaced */
};

struct element {
	enum family family;
	unsigned int datatype; /* the provider's */
	unsigned int size;     /* of its data */
	unsigned int span;     /* the size, and in a pair any gap before the index */
};

struct element element_of_named(MPI_Datatype type, size_t size, size_t span);
/* The unsigned integer of this size. Its family is FAMILY_NONE if there is none. */
struct element element_of_bits(size_t size);
/* `parameters` are the arguments of MPI_Type_create_f90_real(), _complex() or _integer(). */
struct element element_of_fortran(int combiner, const MPI_Count *parameters, size_t size);

static inline bool elements_agree(const struct element *a, const struct element *b)
{
	return a->family == b->family && a->datatype == b->datatype;
}

/* False unless the operation is predefined, and defined for the element. */
bool element_op(const struct element *element, MPI_Op op, unsigned int *provider_op);

#endif
