/* SPDX-License-Identifier: MIT */
/* Makes a program's calls, and has the model check each buffer as soon as MPI says that it may. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_RUNNER_H
#define PTRMA_TESTS_DIFFERENTIAL_RUNNER_H

#include "program.h"

/* Collective over `world`, which has RANKS ranks. If `verbose`, it prints every step. */
void run_program(struct program *program, MPI_Comm world, bool verbose);

/* The rest is between the runner's files. */

#if MPI_VERSION >= 4
#define EITHER(large, call, ...) ((large) ? call##_c(__VA_ARGS__) : call(__VA_ARGS__))
#else
#define EITHER(large, call, ...) call(__VA_ARGS__)
#endif

struct runner {
	const struct program *program;
	struct round *round;
	MPI_Comm comm;
	MPI_Win win;
	int rank;
	unsigned char *memory; /* with the margins */
	MPI_Aint bases[RANKS]; /* of a dynamic window */
	/* This rank's shares of the sums that model.h describes. */
	_Atomic uint64_t balances[MOST_ROUNDS][MOST_AREAS];
};

/* A committed datatype that is the model's, moved by so many bytes. */
MPI_Datatype datatype_commit(const struct datatype *type, MPI_Aint shift);

void run_operation(struct runner *runner, struct operation *operation);
/* Checks the operations that the step has completed at their origin: a thread's, or EVERY one's. */
void retire_operations(struct runner *runner, const struct step *step, int thread);
void complete_requests(struct runner *runner, const struct step *step);

#endif
