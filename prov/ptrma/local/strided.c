/* SPDX-License-Identifier: MIT */
#include "local/strided.h"

#include "local/aliased.h"

/*
 * Pieces that lie side by side, as the columns of a matrix do, are copied so many at a time. A
 * cache line and a page are then visited once for all of them.
 */
#define ABREAST 4

/* With a constant `len`, each block is a load and a store. */
static inline __attribute__((always_inline)) void copy_loop(char *to, ptrdiff_t to_stride,
							    const char *from, ptrdiff_t from_stride,
							    size_t len, size_t count)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		memmove(to + (ptrdiff_t)i * to_stride, from + (ptrdiff_t)i * from_stride, len);
}

/* Longer blocks go to the C library, which has chosen its vectors for this CPU. */
PTRMA_OUT_OF_LINE void ptrma_copy_blocks(char *to, ptrdiff_t to_stride, const char *from,
					 ptrdiff_t from_stride, size_t len, size_t count)
{
	switch (len) {
	case 1:
		copy_loop(to, to_stride, from, from_stride, 1, count);
		break;
	case 2:
		copy_loop(to, to_stride, from, from_stride, 2, count);
		break;
	case 4:
		copy_loop(to, to_stride, from, from_stride, 4, count);
		break;
	case 8:
		copy_loop(to, to_stride, from, from_stride, 8, count);
		break;
	case 16:
		copy_loop(to, to_stride, from, from_stride, 16, count);
		break;
	case PTRMA_CACHE_LINE:
		for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
			char line[PTRMA_CACHE_LINE];

			memcpy(line, from + i * from_stride, sizeof(line));
			memcpy(to + i * to_stride, line, sizeof(line));
		}
		break;
	default:
		copy_loop(to, to_stride, from, from_stride, len, count);
	}
}

/* The commonest atomic: it fetches nothing, and needs no more than its kernel. */
static void accumulate(const struct ptrma_operands *operands, char *target, size_t len,
		       const struct fi_ptrma_stride *stride)
{
	const struct ptrma_datatype *type = &ptrma_datatypes[operands->datatype];
	size_t elements = len / type->size;
	ptrma_kernel *kernel = elements == 1
				       ? type->kernels[operands->op]
				       : ptrma_kernel_for_vectors(operands->datatype, operands->op);

	for (ptrdiff_t i = 0; i < (ptrdiff_t)stride->count; i++)
		kernel(target + i * stride->addr, operands->operand + i * stride->operand, NULL,
		       elements);
}

PTRMA_OUT_OF_LINE void ptrma_apply_blocks(enum ptrma_kind kind, struct ptrma_operands operands,
					  char *target, size_t len,
					  const struct fi_ptrma_stride *stride, bool aliased)
{
	if (kind == PTRMA_KIND_WRITE) {
		ptrma_copy_blocks(target, stride->addr, operands.operand, stride->operand, len,
				  stride->count);
	} else if (kind == PTRMA_KIND_READ) {
		ptrma_copy_blocks(operands.result, stride->result, target, stride->addr, len,
				  stride->count);
	} else if (!aliased && !operands.result && !ptrma_datatypes[operands.datatype].locate) {
		accumulate(&operands, target, len, stride);
	} else {
		for (size_t i = 0; i < stride->count; i++, target += stride->addr) {
			ptrma_kind_apply(kind, &operands, target, len, aliased);
			operands.operand =
				operands.operand ? operands.operand + stride->operand : NULL;
			operands.result = operands.result ? operands.result + stride->result : NULL;
		}
	}
}

/* One piece of a put or a get, as a copy. */
struct copy {
	char *to;
	const char *from;
	ptrdiff_t to_stride, from_stride;
};

static struct copy copy_of(char *base, const struct fi_ptrma_piece *piece,
			   const struct fi_ptrma_stride *stride, bool write)
{
	char *target = base + piece->addr;

	return write ? (struct copy){ target, piece->operand, stride->addr, stride->operand }
		     : (struct copy){ piece->result, target, stride->result, stride->addr };
}

/* Whether each is `len` after the one before, and none reaches the next block of the first. */
static bool are_adjacent(const char *first, const char *other, ptrdiff_t stride, size_t len,
			 size_t place)
{
	return other == first + place * len && stride >= (ptrdiff_t)(ABREAST * len);
}

/* Whether the copies write to different bytes, so that their order does not matter. */
static bool are_abreast(const struct copy *copies, size_t len, size_t count)
{
	const struct copy *first = copies;

	for (size_t i = 1; i < ABREAST; i++) {
		const struct copy *copy = &copies[i];
		bool reads_beside =
			are_adjacent(first->from, copy->from, first->from_stride, len, i);

		if (copy->to_stride != first->to_stride || copy->from_stride != first->from_stride)
			return false;
		if (!are_adjacent(first->to, copy->to, first->to_stride, len, i) &&
		    !(reads_beside && first->to_stride == (ptrdiff_t)len &&
		      copy->to >= copy[-1].to + count * len))
			return false;
	}
	return true;
}

static inline __attribute__((always_inline)) void copy_abreast(const struct copy *copies,
							       size_t len, size_t count)
{
	/* Copies, which the compiler need not load again after each store. */
	const struct copy own[ABREAST] = { copies[0], copies[1], copies[2], copies[3] };

	for (ptrdiff_t block = 0; block < (ptrdiff_t)count; block++) {
#pragma GCC unroll 4
		for (size_t i = 0; i < ABREAST; i++)
			memmove(own[i].to + block * own->to_stride,
				own[i].from + block * own->from_stride, len);
	}
}

static bool copy_several(char *base, const struct fi_ptrma_piece *pieces,
			 const struct fi_ptrma_stride *strides, bool write)
{
	struct copy copies[ABREAST];
	size_t len = pieces->len, count = strides->count;

	for (size_t i = 0; i < ABREAST; i++) {
		if (pieces[i].len != len || strides[i].count != count)
			return false;
		copies[i] = copy_of(base, &pieces[i], &strides[i], write);
	}
	if (!are_abreast(copies, len, count))
		return false;
	if (len == 4)
		copy_abreast(copies, 4, count);
	else if (len == 8)
		copy_abreast(copies, 8, count);
	else
		copy_abreast(copies, 16, count);
	return true;
}

size_t ptrma_copy_pieces(char *base, const struct fi_ptrma_piece *pieces,
			 const struct fi_ptrma_stride *strides, size_t count, bool write)
{
	const struct copy copy = copy_of(base, pieces, strides, write);
	size_t len = pieces->len;

	if (strides->count == 1) {
		ptrma_copy(copy.to, copy.from, len);
		return 1;
	}
	if (count >= ABREAST && (len == 4 || len == 8 || len == 16) &&
	    copy_several(base, pieces, strides, write))
		return ABREAST;
	ptrma_copy_blocks(copy.to, copy.to_stride, copy.from, copy.from_stride, len,
			  strides->count);
	return 1;
}
