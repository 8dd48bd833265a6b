/* SPDX-License-Identifier: MIT */
#include "local/columns.h"

#include "local/strided.h"

#define WORD ((ptrdiff_t)sizeof(uint64_t))

typedef uint64_t two_words __attribute__((vector_size(2 * sizeof(uint64_t))));

static struct ptrma_matrix buffer_of(const struct ptrma_iov *iov,
				     const struct fi_ptrma_stride *stride)
{
	return iov->result ? (struct ptrma_matrix){ iov->result, .row = stride->result }
			   : (struct ptrma_matrix){ (char *)iov->operand, .row = stride->operand };
}

bool ptrma_columns_of(const struct ptrma_iov *iovs, const struct fi_ptrma_stride *strides,
		      size_t count, struct ptrma_columns *columns)
{
	struct ptrma_matrix first = buffer_of(iovs, strides);
	const ptrdiff_t len = (ptrdiff_t)iovs->len;

	if (!iovs->operand == !iovs->result || strides->addr < (ptrdiff_t)count * len)
		return false;
	first.column = count > 1 ? buffer_of(&iovs[1], &strides[1]).at - first.at : 0;
	if (iovs->result &&
	    (first.row < len ||
	     (count > 1 && first.column < (ptrdiff_t)(strides->count - 1) * first.row + len)))
		return false;
	for (size_t i = 1; i < count; i++) {
		const struct ptrma_matrix buffer = buffer_of(&iovs[i], &strides[i]);

		if (iovs[i].len != iovs->len || iovs[i].addr != iovs->addr + i * iovs->len ||
		    strides[i].count != strides->count || strides[i].addr != strides->addr ||
		    buffer.at - first.at != (ptrdiff_t)i * first.column || buffer.row != first.row)
			return false;
	}
	*columns = (struct ptrma_columns){ count,      strides->count, iovs->len,
					   iovs->addr, strides->addr,  first };
	return true;
}

static void transpose_square(char *to, ptrdiff_t to_column, const char *from, ptrdiff_t from_row)
{
	two_words upper, lower, left, right;

	memcpy(&upper, from, sizeof(upper));
	memcpy(&lower, from + from_row, sizeof(lower));
	left = (two_words){ upper[0], lower[0] };
	right = (two_words){ upper[1], lower[1] };
	memcpy(to, &left, sizeof(left));
	memcpy(to + to_column, &right, sizeof(right));
}

static char *element_at(struct ptrma_matrix matrix, size_t row, size_t column)
{
	return matrix.at + (ptrdiff_t)row * matrix.row + (ptrdiff_t)column * matrix.column;
}

/* From rows of words to columns of words, two by two. */
static void transpose_words(struct ptrma_matrix to, struct ptrma_matrix from, size_t rows,
			    size_t columns)
{
	to.row = from.column = WORD;
	for (size_t column = 0; column + 1 < columns; column += 2) {
#pragma GCC unroll 4
		for (size_t row = 0; row + 1 < rows; row += 2)
			transpose_square(element_at(to, row, column), to.column,
					 element_at(from, row, column), from.row);
	}
	if (rows % 2)
		ptrma_copy_blocks(element_at(to, rows - 1, 0), to.column,
				  element_at(from, rows - 1, 0), WORD, WORD, columns);
	if (columns % 2)
		ptrma_copy_blocks(element_at(to, 0, columns - 1), WORD,
				  element_at(from, 0, columns - 1), from.row, WORD, rows);
}

static struct ptrma_matrix transposed(struct ptrma_matrix matrix)
{
	return (struct ptrma_matrix){ matrix.at, matrix.column, matrix.row };
}

PTRMA_OUT_OF_LINE void ptrma_copy_matrix(struct ptrma_matrix to, struct ptrma_matrix from,
					 size_t len, size_t rows, size_t columns)
{
	if (columns == 1 &&
	    (rows == 1 || (to.row == (ptrdiff_t)len && from.row == (ptrdiff_t)len))) {
		ptrma_copy(to.at, from.at, rows * len);
	} else if (len == WORD && to.row == WORD && from.column == WORD) {
		transpose_words(to, from, rows, columns);
	} else if (len == WORD && to.column == WORD && from.row == WORD) {
		transpose_words(transposed(to), transposed(from), columns, rows);
	} else {
		for (size_t column = 0; column < columns; column++)
			ptrma_copy_blocks(element_at(to, 0, column), to.row,
					  element_at(from, 0, column), from.row, len, rows);
	}
}
