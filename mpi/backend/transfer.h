/* SPDX-License-Identifier: MIT */
/* What every one-sided communication call comes down to. */
#ifndef PTRMA_MPI_TRANSFER_H
#define PTRMA_MPI_TRANSFER_H

#include "request.h"
#include "window.h"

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
	const char *call;
	enum fi_ptrma_kind kind;
	struct target target;
	const struct buffer *operand, *result; /* NULL if the kind has none */
	const void *compare;
	MPI_Op op;
	struct request *request; /* NULL if the call has none */
};

/* Checks and posts the transfer. If it returns an error class, it has raised that error. */
int transfer_post(struct window *window, const struct transfer *transfer);

#endif
