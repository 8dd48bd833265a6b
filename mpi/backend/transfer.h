/* SPDX-License-Identifier: MIT */
/* What every one-sided communication call comes down to. */
#ifndef PTRMA_MPI_TRANSFER_H
#define PTRMA_MPI_TRANSFER_H

#include "element.h"
#include "post.h"

struct buffer {
	const void *address;
	MPI_Count count;
	MPI_Datatype type;
};

struct target {
	int rank;
	MPI_Aint displacement;
	MPI_Count count;
	MPI_Datatype type;
};

struct transfer {
	enum fi_ptrma_kind kind;
	struct target target;
	struct buffer operand, result; /* as far as the kind has them */
	const void *compare;
	MPI_Op op;
};

static inline bool transfer_has_operand(const struct transfer *transfer)
{
	return transfer->kind == FI_PTRMA_FETCH_ATOMIC ? transfer->op != MPI_NO_OP
						       : transfer->kind != FI_PTRMA_GET;
}

static inline bool transfer_has_result(const struct transfer *transfer)
{
	return transfer->kind != FI_PTRMA_PUT && transfer->kind != FI_PTRMA_ATOMIC;
}

static inline bool transfer_is_atomic(const struct transfer *transfer)
{
	return transfer->kind != FI_PTRMA_PUT && transfer->kind != FI_PTRMA_GET;
}

/* The provider's operation for an atomic on `len` bytes of this element. False if there is none. */
static inline __attribute__((always_inline)) bool transfer_op(const struct transfer *transfer,
							      const struct element *element,
							      MPI_Aint len, unsigned int *op)
{
	*op = FI_CSWAP;
	if (transfer->kind == FI_PTRMA_COMPARE_ATOMIC)
		return element->family == FAMILY_INTEGER && len == element->size;
	return element_op(element, transfer->op, op) &&
	       (transfer->kind == FI_PTRMA_FETCH_ATOMIC || *op != FI_ATOMIC_READ);
}

/* Checks and posts the transfer. If it returns an error class, it has raised that error. */
int transfer_post(struct call *call, const struct transfer *transfer);

#endif
