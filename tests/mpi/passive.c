// SPDX-License-Identifier: MIT
/*
 * usage: passive FLAVOUR, in an empty directory that the ranks share
 *
 * The even ranks leave MPI, and stay out until the odd ones say by a file that they have locked,
 * put, got, accumulated, fetched and swapped on each of them. There is no clock: a job that needs
 * its targets never ends. On two hosts each origin has one target at home and one away.
 */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "window.h"

#define BLOCK 20000

/* The words of a window, then a block for each origin to put and get. */
enum {
	SUM,
	TICKETS,
	SWAPPED, /* one for each origin */
	BLOCKS = SWAPPED + RANKS,
	WORDS = BLOCKS + RANKS * BLOCK,
};

/* The salt of a window's first values; that of an origin's values is its rank. */
#define INITIAL RANKS

static struct window w;

static void signal_file(int rank)
{
	char name[32];
	FILE *file;

	snprintf(name, sizeof(name), "signal.%d", rank);
	file = fopen(name, "wx");
	if (!file || fclose(file))
		fail("cannot create %s", name);
}

static void await_file(int rank)
{
	const struct timespec nap = { .tv_nsec = 1000000 };
	char name[32];

	snprintf(name, sizeof(name), "signal.%d", rank);
	while (access(name, F_OK))
		nanosleep(&nap, NULL);
}

static void get_then_put(int target)
{
	static int64_t block[BLOCK];
	int first = BLOCKS + w.rank * BLOCK;
	MPI_Aint disp = window_disp(&w, target, first);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
	MPI_Get(block, BLOCK, MPI_INT64_T, target, disp, BLOCK, MPI_INT64_T, w.win);
	MPI_Win_flush(target, w.win);
	for (int i = 0; i < BLOCK; i++) {
		expect("fetched word", i, block[i], pattern(INITIAL, target, first + i));
		block[i] = pattern(w.rank, target, first + i);
	}
	MPI_Put(block, BLOCK, MPI_INT64_T, target, disp, BLOCK, MPI_INT64_T, w.win);
	MPI_Win_unlock(target, w.win);
}

static void atomics(int target)
{
	const int64_t one = 1, addend = pattern(w.rank, target, SUM);
	const int64_t old = pattern(INITIAL, target, SWAPPED + w.rank);
	const int64_t new = pattern(w.rank, target, SWAPPED + w.rank);
	int64_t ticket, swapped;

	MPI_Win_lock_all(0, w.win);
	MPI_Accumulate(&addend, 1, MPI_INT64_T, target, window_disp(&w, target, SUM), 1,
		       MPI_INT64_T, MPI_SUM, w.win);
	MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, target, window_disp(&w, target, TICKETS),
			 MPI_SUM, w.win);
	MPI_Compare_and_swap(&new, &old, &swapped, MPI_INT64_T, target,
			     window_disp(&w, target, SWAPPED + w.rank), w.win);
	MPI_Win_unlock_all(w.win);

	ticket -= pattern(INITIAL, target, TICKETS);
	if (ticket < 0 || ticket >= RANKS / 2)
		fail("the ticket from rank %d is out of range", target);
	expect("swapped word of rank", target, swapped, old);
}

static void be_origin(void)
{
	for (int target = 0; target < RANKS; target += 2)
		await_file(target);
	for (int target = 0; target < RANKS; target += 2) {
		get_then_put(target);
		atomics(target);
	}
	signal_file(w.rank);
}

static void be_target(void)
{
	static int64_t model[WORDS];

	signal_file(w.rank);
	for (int origin = 1; origin < RANKS; origin += 2)
		await_file(origin);

	for (int i = 0; i < WORDS; i++)
		model[i] = pattern(INITIAL, w.rank, i);
	for (int origin = 1; origin < RANKS; origin += 2) {
		model[SUM] += pattern(origin, w.rank, SUM);
		model[TICKETS]++;
		model[SWAPPED + origin] = pattern(origin, w.rank, SWAPPED + origin);
		for (int i = BLOCKS + origin * BLOCK; i < BLOCKS + (origin + 1) * BLOCK; i++)
			model[i] = pattern(origin, w.rank, i);
	}
	/* Before any MPI call, which could otherwise deliver what the origins only queued. */
	for (int i = 0; i < WORDS; i++)
		expect("window word", i, w.words[i], model[i]);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	if (argc != 2)
		fail("usage: %s FLAVOUR", argv[0]);
	window_open(&w, argv[1], WORDS);
	/* No lock: that would make contact with other ranks while they still call MPI. */
	for (int i = 0; i < WORDS; i++)
		w.words[i] = pattern(INITIAL, w.rank, i);
	MPI_Barrier(MPI_COMM_WORLD);

	if (w.rank % 2)
		be_origin();
	else
		be_target();

	window_close(&w);
	MPI_Finalize();
	return 0;
}
