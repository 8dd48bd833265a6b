/* SPDX-License-Identifier: MIT */
/* What the files of the patterns program share. Memory is counted in words, which are longs. */
#ifndef BENCH_PATTERNS_H
#define BENCH_PATTERNS_H

#include "../measure.h"

#include <mpi.h>

/* For so long a pattern is timed. */
#define PATTERN_US 2e4

/* Where only one rank works, it is the origin. */
enum {
	ORIGIN,
	TARGET
};

/* What the seed chooses. The window begins with a square matrix. */
struct shape {
	int words, side;
	int tile_rows, tile_columns;
	int batch, stride; /* of the scattered operations */
	int halo, payload;
	int opened_words; /* in each window of open_close */
	MPI_Datatype column, tile, transposed;
};

enum flavour {
	ALLOCATE,
	ALLOC_MEM,
	CREATE,
	DYNAMIC
};

struct window {
	MPI_Win handle;
	long *memory;
};

enum {
	BOTH_RANKS = 1,
	IN_LOCK_ALL = 2,
	IN_FENCE = 4,
	THREADED = 8
};

struct pattern {
	const char *name;
	void (*step)(void);
	/*
	 * Both ranks call it after the last step. It checks what was fetched, and checks and
	 * restores each word of the window that the steps should have changed.
	 */
	void (*check)(void);
	int flags;
};

/* Before a pattern, each word of the window holds its index and each local word 1. */
extern struct job {
	int rank, other;
	enum flavour flavour;
	struct shape shape;
	struct window window;
	MPI_Aint start[2]; /* the displacement of each rank's first word */
	MPI_Group partner;
	long *local;
	long step; /* from 1; afterwards, the number of steps */
} job;

/* shape.c */
void shape_choose(struct shape *shape, long seed);
MPI_Datatype shape_new_tile(const struct shape *shape);
void shape_free(struct shape *shape);

/* window.c */
enum flavour flavour_named(const char *name);
struct window window_open(enum flavour flavour, int words);
void window_close(enum flavour flavour, struct window *window);

/* steps.c */
const struct pattern *pattern_named(const char *name);

/* times.c or trips.c. The first is collective, and precedes all windows. */
void prepare_to_measure(void);
double median_step(const struct pattern *pattern);

/* run.c. Collective; returns what a step takes, on the origin. */
double pattern_run(const struct pattern *pattern, bool target_computes);

static inline void expect(long got, long wanted)
{
	if (got != wanted)
		bench_fail("a pattern", "wrong result");
}

#endif
