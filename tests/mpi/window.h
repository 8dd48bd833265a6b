/* SPDX-License-Identifier: MIT */
/* What the MPI tests share: a window of any flavour on MPI_COMM_WORLD, and checks of values. */
#ifndef PTRMA_TESTS_MPI_WINDOW_H
#define PTRMA_TESTS_MPI_WINDOW_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

#define RANKS 4

struct window {
	MPI_Win win;
	int rank;
	int64_t *words;
	MPI_Aint origin[RANKS]; /* the displacement of each rank's first word */
	bool allocated;
	bool dynamic;
};

/* Collective. The flavour is "create", "allocate" or "dynamic". */
void window_open(struct window *w, const char *flavour, int words);
void window_close(struct window *w);
MPI_Aint window_disp(const struct window *w, int target, int word);

/* A value that differs in both halves for each set of arguments, with room for sums. */
int64_t pattern(int salt, int rank, int index);

/* These end the job on a failure. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void expect(const char *what, int index, int64_t got, int64_t want);

#endif
