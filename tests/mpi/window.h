/* SPDX-License-Identifier: MIT */
/* A window of any flavour on MPI_COMM_WORLD. */
#ifndef PTRMA_TESTS_MPI_WINDOW_H
#define PTRMA_TESTS_MPI_WINDOW_H

#include "job.h"

struct window {
	MPI_Win win;
	int rank;
	int64_t *words;
	MPI_Aint origin[RANKS]; /* the displacement of each rank's first word */
	bool allocated;
	bool dynamic;
};

#define FLAVOUR_COUNT 3
extern const char *const flavours[FLAVOUR_COUNT];

/* Collective. */
void window_open(struct window *w, const char *flavour, int words, MPI_Info info);
void window_close(struct window *w);
MPI_Aint window_disp(const struct window *w, int target, int word);

#endif
