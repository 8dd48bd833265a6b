/* SPDX-License-Identifier: MIT */
/* What a round must leave in each window and each result buffer. It calls no MPI. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_MODEL_H
#define PTRMA_TESTS_DIFFERENTIAL_MODEL_H

#include "program.h"

/* Sets `expected` in the operations and checks of this rank. */
void model_round(const struct program *program, struct round *round, int rank);

/*
 * In a CHAINED area the order is open, but each element passes through one chain of values: every
 * value that it gets, at the start or from an operation, is fetched by the next operation or is
 * there at the end. So the hashes of the first kind less those of the second add up to zero over
 * all ranks, and they do not if an update was lost, repeated or torn.
 *
 * Each of these compares what MPI left with the model, fails if they differ, and returns the
 * caller's share of that sum. They may change the bytes that they are given.
 */
uint64_t model_check_result(const struct operation *operation);
void model_check_memory(const struct program *program, const struct round *round,
			const struct step *check, int rank, unsigned char *memory,
			uint64_t balances[MOST_AREAS]);

#endif
