/* SPDX-License-Identifier: MIT */
/* Strided pieces that lie side by side, as the columns of a matrix do, and copies that transpose.
 */
#ifndef PTRMA_LOCAL_COLUMNS_H
#define PTRMA_LOCAL_COLUMNS_H

#include "local/transfer.h"

/* Where the first element is, and the bytes from one row, and one column, to the next. */
struct ptrma_matrix {
	char *at;
	ptrdiff_t row, column;
};

struct ptrma_columns {
	size_t count, rows;
	size_t len; /* of an element */
	uint64_t addr;
	ptrdiff_t stride;	    /* of the target's rows */
	struct ptrma_matrix buffer; /* the operands, or else the results */
};

/*
 * False unless the pieces are such, with one kind of buffer. No two of their blocks then write the
 * same byte, so they can be carried out in any order.
 */
bool ptrma_columns_of(const struct ptrma_iov *iovs, const struct fi_ptrma_stride *strides,
		      size_t count, struct ptrma_columns *columns);

/* The two must not overlap. */
void ptrma_copy_matrix(struct ptrma_matrix to, struct ptrma_matrix from, size_t len, size_t rows,
		       size_t columns);

#endif
