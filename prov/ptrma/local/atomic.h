/* SPDX-License-Identifier: MIT */
/* The arithmetic of fi_atomic(3), at any alignment. The caller holds the stripes. */
#ifndef PTRMA_LOCAL_ATOMIC_H
#define PTRMA_LOCAL_ATOMIC_H

#include <rdma/fi_domain.h>
#include <stdbool.h>

#include "local/kernels.h"
#include "util/stats.h"

/* 0 for an unknown type. */
size_t ptrma_datatype_size(unsigned int datatype);

/* The first is for libfabric's operations and types; the second knows the extension's too. */
bool ptrma_atomic_valid(enum ptrma_kind kind, unsigned int op, unsigned int datatype);
bool ptrma_atomic_defined(enum ptrma_kind kind, unsigned int op, unsigned int datatype);

/* Whether a range of this length is whole elements of a known type. Pairs come one at a time. */
bool ptrma_atomic_fits(unsigned int datatype, size_t len);

struct ptrma_operands {
	uint8_t op, datatype;
	const char *operand, *compare;
	char *result; /* may be NULL, and may be either of the two above */
};

void ptrma_atomic_apply(const struct ptrma_operands *operands, char *target, size_t len);
/* The same for memory that may have a second mapping, and slower. */
void ptrma_atomic_apply_aliased(const struct ptrma_operands *operands, char *target, size_t len);

static inline bool ptrma_kind_is_atomic(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_ATOMIC || kind == PTRMA_KIND_FETCH_ATOMIC ||
	       kind == PTRMA_KIND_COMPARE_ATOMIC;
}

static inline bool ptrma_kind_is_message(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_SEND || kind == PTRMA_KIND_TAGGED_SEND;
}

static inline bool ptrma_kind_fetches(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_READ || kind == PTRMA_KIND_FETCH_ATOMIC ||
	       kind == PTRMA_KIND_COMPARE_ATOMIC;
}

/* How many buffers of the operation's length go to the target. */
static inline unsigned int ptrma_kind_inputs(enum ptrma_kind kind, unsigned int op)
{
	if (kind == PTRMA_KIND_READ || (kind == PTRMA_KIND_FETCH_ATOMIC && op == FI_ATOMIC_READ))
		return 0;
	return kind == PTRMA_KIND_COMPARE_ATOMIC ? 2 : 1;
}

static inline uint64_t ptrma_kind_rights(enum ptrma_kind kind, unsigned int op)
{
	return (ptrma_kind_fetches(kind) ? FI_REMOTE_READ : 0) |
	       (ptrma_kind_inputs(kind, op) ? FI_REMOTE_WRITE : 0);
}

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
