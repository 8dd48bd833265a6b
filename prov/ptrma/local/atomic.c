/* SPDX-License-Identifier: MIT */
#include "local/atomic.h"

size_t ptrma_datatype_size(unsigned int datatype)
{
	return datatype < PTRMA_DATATYPE_COUNT ? ptrma_datatypes[datatype].size : 0;
}

bool ptrma_atomic_defined(enum ptrma_kind kind, unsigned int op, unsigned int datatype)
{
	if (!ptrma_datatype_size(datatype))
		return false;
	if (op == FI_ATOMIC_READ)
		return kind == PTRMA_KIND_FETCH_ATOMIC;
	if (ptrma_datatypes[datatype].locate)
		return kind != PTRMA_KIND_COMPARE_ATOMIC &&
		       (op == FI_ATOMIC_WRITE || op == FI_PTRMA_MINLOC || op == FI_PTRMA_MAXLOC);
	return op < PTRMA_OP_COUNT && ptrma_datatypes[datatype].kernels[op] &&
	       (op >= FI_CSWAP) == (kind == PTRMA_KIND_COMPARE_ATOMIC);
}

bool ptrma_atomic_valid(enum ptrma_kind kind, unsigned int op, unsigned int datatype)
{
	return datatype <= FI_UINT128 && ptrma_atomic_defined(kind, op, datatype);
}

bool ptrma_atomic_fits(unsigned int datatype, size_t len)
{
	size_t size = ptrma_datatypes[datatype].size;

	return ptrma_datatypes[datatype].locate ? len == size : !(len & (size - 1));
}

PTRMA_OUT_OF_LINE static void apply_to_pair(const struct ptrma_operands *operands, char *target,
					    size_t len)
{
	char old[PTRMA_ELEMENT_MAX];

	memcpy(old, target, len);
	if (operands->op != FI_ATOMIC_READ)
		ptrma_datatypes[operands->datatype].locate(target, operands->operand, operands->op);
	if (operands->result)
		memcpy(operands->result, old, len);
}

/* But for pairs every size is a power of two, and a division would double a scalar's cost. */
PTRMA_OUT_OF_LINE static void apply_to_vector(const struct ptrma_operands *operands, char *target,
					      size_t len)
{
	ptrma_kernel *apply = ptrma_kernel_for_vectors(operands->datatype, operands->op);
	int shift = __builtin_ctzl(ptrma_datatypes[operands->datatype].size);
	char old[64 * PTRMA_ELEMENT_MAX];

	if (!apply) {
		memmove(operands->result, target, len);
		return;
	}
	if (!operands->result) {
		apply(target, operands->operand, operands->compare, len >> shift);
		return;
	}
	/* The result goes last, since it may overwrite the operands. */
	for (size_t done = 0, piece; done < len; done += piece) {
		piece = ptrma_min(len - done, sizeof(old));
		ptrma_copy(old, target + done, piece);
		apply(target + done, operands->operand + done,
		      operands->compare ? operands->compare + done : NULL, piece >> shift);
		ptrma_copy(operands->result + done, old, piece);
	}
}

void ptrma_atomic_apply(const struct ptrma_operands *operands, char *target, size_t len)
{
	const struct ptrma_datatype *type = &ptrma_datatypes[operands->datatype];
	char old[sizeof(uint64_t)];

	if (type->locate) {
		apply_to_pair(operands, target, len);
	} else if (len != type->size || len > sizeof(old) || operands->op == FI_ATOMIC_READ) {
		apply_to_vector(operands, target, len);
	} else {
		ptrma_copy(old, target, len);
		type->kernels[operands->op](target, operands->operand, operands->compare, 1);
		if (operands->result)
			ptrma_copy(operands->result, old, len);
	}
}
