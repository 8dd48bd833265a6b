/* SPDX-License-Identifier: MIT */
/* MPI's predefined datatypes and operations, in the provider's terms. */
#ifndef PTRMA_MPI_ELEMENT_H
#define PTRMA_MPI_ELEMENT_H

#include "pmpi.h"

#include <rdma/fi_ext_ptrma.h>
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

#define ONLY(family) (1u << FAMILY_##family)
#define ORDERED (ONLY(INTEGER) | ONLY(REAL))
#define NUMBERS (ORDERED | ONLY(COMPLEX))
#define ANY (NUMBERS | ONLY(PAIR) | ONLY(OPAQUE))

struct reduction {
	unsigned int provider_op, families;
};

/* The commonest come first. */
static inline __attribute__((always_inline)) struct reduction reduction_of(MPI_Op op)
{
#define MAPS(mpi_op, provider_op, families) \
	if (op == mpi_op)                   \
	return (struct reduction){ provider_op, families }

	MAPS(MPI_SUM, FI_SUM, NUMBERS);
	MAPS(MPI_NO_OP, FI_ATOMIC_READ, ANY);
	MAPS(MPI_REPLACE, FI_ATOMIC_WRITE, ANY);
	MAPS(MPI_PROD, FI_PROD, NUMBERS);
	MAPS(MPI_MIN, FI_MIN, ORDERED);
	MAPS(MPI_MAX, FI_MAX, ORDERED);
	MAPS(MPI_LAND, FI_LAND, ONLY(INTEGER));
	MAPS(MPI_LOR, FI_LOR, ONLY(INTEGER));
	MAPS(MPI_LXOR, FI_LXOR, ONLY(INTEGER));
	MAPS(MPI_BAND, FI_BAND, ONLY(INTEGER));
	MAPS(MPI_BOR, FI_BOR, ONLY(INTEGER));
	MAPS(MPI_BXOR, FI_BXOR, ONLY(INTEGER));
	MAPS(MPI_MINLOC, FI_PTRMA_MINLOC, ONLY(PAIR));
	MAPS(MPI_MAXLOC, FI_PTRMA_MAXLOC, ONLY(PAIR));
	return (struct reduction){ .families = 0 };
}

/* False unless the operation is predefined, and defined for the element. */
static inline __attribute__((always_inline)) bool element_op(const struct element *element,
							     MPI_Op op, unsigned int *provider_op)
{
	const struct reduction reduction = reduction_of(op);

	*provider_op = reduction.provider_op;
	return reduction.families & 1u << element->family;
}

#endif
