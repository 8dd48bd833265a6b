/* SPDX-License-Identifier: MIT */
/* The arithmetic of fi_atomic(3), at any alignment. The caller holds the stripes. */
#ifndef PTRMA_LOCAL_ATOMIC_H
#define PTRMA_LOCAL_ATOMIC_H

#include <rdma/fi_domain.h>
#include <stdbool.h>

#include "local/kernels.h"
#include "util/kind.h"
#include "util/util.h"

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

#endif
