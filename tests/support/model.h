/* SPDX-License-Identifier: MIT */
/*
 * The atomics of fi_atomic(3), one element at a time. Unlike the provider, the model has no code
 * for each type: it widens every element to 128 bits or to long double complex.
 */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include <rdma/fi_atomic.h>
#include <stdbool.h>

#define TYPE_COUNT (FI_UINT128 + 1)
#define OP_COUNT (FI_MSWAP + 1)
#define LARGEST_ELEMENT (2 * sizeof(long double))

enum call {
	CALL_PLAIN,
	CALL_FETCH,
	CALL_COMPARE,
	CALL_COUNT
};

size_t model_size(enum fi_datatype type);
const char *model_name(enum fi_datatype type);
bool model_defines(enum call call, enum fi_datatype type, enum fi_op op);

/* An element from a small set with the edge cases, so that compares go both ways. */
void model_pick(enum fi_datatype type, enum fi_op op, void *element);
void model_apply(enum fi_datatype type, enum fi_op op, void *target, const void *operand,
		 const void *compare);
/* By value: long double has padding, and a NaN has many forms. */
bool model_same(enum fi_datatype type, const void *a, const void *b);

#endif
