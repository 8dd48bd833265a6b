// SPDX-License-Identifier: MIT
/*
 * usage: contend RANKS
 *
 * Every rank, the owner too, increments one counter by get and put under ptrma's exclusive lock.
 * The window is allocated by ptrma. mpi.c has the same loop.
 */
#include "../examples/ranks.h"
#include "measure.h"
#include "stats.h"

#include <stdio.h>

#define OWNER 0
#define KEY 1

/* The ranks talk here, so that the provider carries only what is measured. */
static struct {
	double start;
	struct bench_turns turns[MAX_RANKS];
} * board;

static struct fid_ptrma_win *win;
static uint64_t value;

static void lock_and_get(void)
{
	CHECK(fi_ptrma_lock(win, OWNER, FI_PTRMA_EXCLUSIVE, NULL));
	CHECK(fi_read(ep, &value, sizeof(value), NULL, OWNER, 0, KEY, NULL));
	CHECK(fi_ptrma_flush(win, OWNER, 0, NULL));
}

static void unlock(void)
{
	CHECK(fi_ptrma_unlock(win, OWNER, 0, NULL));
}

static void put_next_and_unlock(void)
{
	value++;
	CHECK(fi_write(ep, &value, sizeof(value), NULL, OWNER, 0, KEY, NULL));
	unlock();
}

static void report(void)
{
	uint64_t expected = bench_print_turns("contended_lock", board->turns, ranks);

	bench_print_stats(ep);
	lock_and_get();
	unlock();
	if (value != expected)
		bench_fail("the counter", "wrong result");
}

static void contend(void)
{
	/* Not the owner, whose statistics show only its link to itself. */
	bool reports = rank == OWNER + 1;

	if (ranks < 2)
		bench_fail("usage", "contend RANKS, from 2");
	win = open_window(KEY, sizeof(value));
	/* First contact is not measured. */
	lock_and_get();
	unlock();
	barrier();
	if (reports) {
		bench_print_stats(ep);
		board->start = bench_now() + SETTLE_US;
	}
	barrier();
	board->turns[rank] = bench_contend(board->start, lock_and_get, put_next_and_unlock);
	barrier();
	if (reports)
		report();
	close_window(win);
}

int main(int argc, char **argv)
{
	int status;

	setlinebuf(stdout);
	board = bench_shared_alloc(sizeof(*board));
	/* There is one case, so its name may follow and is not needed. */
	status = run_ranks(argc > 2 ? 2 : argc, argv, contend);
	if (!status)
		puts("verified");
	return status;
}
