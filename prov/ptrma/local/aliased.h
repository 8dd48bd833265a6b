/* SPDX-License-Identifier: MIT */
/*
 * Atomics on memory that may have a second mapping, whose users hold other stripes than ours.
 * Only the CPU knows that two addresses are one, so the elements change by compare-and-swap.
 */
#ifndef PTRMA_LOCAL_ALIASED_H
#define PTRMA_LOCAL_ALIASED_H

#include "local/atomic.h"

/* As ptrma_atomic_apply(), and slower. */
void ptrma_atomic_apply_aliased(const struct ptrma_operands *operands, char *target, size_t len);

static inline void ptrma_kind_apply(enum ptrma_kind kind, const struct ptrma_operands *operands,
				    char *target, size_t len, bool aliased)
{
	if (kind == PTRMA_KIND_WRITE)
		ptrma_copy(target, operands->operand, len);
	else if (kind == PTRMA_KIND_READ)
		ptrma_copy(operands->result, target, len);
	else if (aliased)
		ptrma_atomic_apply_aliased(operands, target, len);
	else
		ptrma_atomic_apply(operands, target, len);
}

#endif
