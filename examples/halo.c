/* SPDX-License-Identifier: MIT */
/*
 * A halo exchange. A row of cells is split among the ranks, and at each step a cell is computed
 * from its neighbours. So each rank first puts its edge cells into the halos of the ranks beside
 * it: between fences, which involve all ranks, or by post and start, which involve only those.
 *
 * usage: halo [RANKS]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ranks.h"

#define WINDOW_KEY 1
#define CELLS 16 /* of each rank: 1 to CELLS, between the halo cells 0 and CELLS + 1 */
#define STEPS 100

static struct fid_ptrma_win *win;
static uint64_t *cells;

static void put_cell(size_t from, fi_addr_t target, size_t to)
{
	CHECK(fi_write(ep, &cells[from], sizeof(*cells), NULL, target, to * sizeof(*cells),
		       WINDOW_KEY, NULL));
}

static void put_edges(void)
{
	if (rank > 0)
		put_cell(1, rank - 1, CELLS + 1);
	if (rank + 1 < ranks)
		put_cell(CELLS, rank + 1, 0);
}

static void exchange_by_fence(void)
{
	CHECK(fi_ptrma_fence(win, FI_PTRMA_NOPRECEDE, NULL));
	put_edges();
	CHECK(fi_ptrma_fence(win, FI_PTRMA_NOSUCCEED, NULL));
}

static void exchange_by_post_and_start(void)
{
	fi_addr_t neighbours[2] = { 0 };
	size_t count = 0;

	if (rank > 0)
		neighbours[count++] = rank - 1;
	if (rank + 1 < ranks)
		neighbours[count++] = rank + 1;

	CHECK(fi_ptrma_post(win, neighbours, count, 0, NULL));	/* they may write here */
	CHECK(fi_ptrma_start(win, neighbours, count, 0, NULL)); /* we will write there */
	put_edges();
	CHECK(fi_ptrma_complete(win, 0, NULL)); /* our puts have arrived */
	CHECK(fi_ptrma_wait(win, 0, NULL));	/* and so have theirs */
}

static void fill(uint64_t *row, size_t count, size_t first)
{
	for (size_t i = 1; i <= count; i++)
		row[i] = first + i;
}

/* Integers that wrap: the result is exact, and one stale halo cell spoils it. */
static void step(uint64_t *row, size_t count)
{
	uint64_t left = row[0];

	for (size_t i = 1; i <= count; i++) {
		uint64_t old = row[i];

		row[i] = left + 3 * old + 5 * row[i + 1];
		left = old;
	}
}

static void solve(const char *name, void (*exchange)(void))
{
	uint64_t *whole = calloc(ranks * CELLS + 2, sizeof(*whole));

	if (!whole)
		die("calloc", "no memory");
	fill(cells, CELLS, rank * CELLS);
	for (int i = 0; i < STEPS; i++) {
		exchange();
		step(cells, CELLS);
	}

	/* To check, each rank computes the whole row by itself. */
	fill(whole, ranks * CELLS, 0);
	for (int i = 0; i < STEPS; i++)
		step(whole, ranks * CELLS);
	if (memcmp(&cells[1], &whole[rank * CELLS + 1], CELLS * sizeof(*cells)) != 0)
		die(name, "the cells differ from those computed alone");
	free(whole);

	barrier();
	if (!rank)
		printf("%zu ranks took %d steps by %s, and every cell is right\n", ranks, STEPS,
		       name);
}

static void solve_both_ways(void)
{
	win = open_window(WINDOW_KEY, (CELLS + 2) * sizeof(*cells));
	cells = fi_ptrma_win_base(win);
	solve("fence", exchange_by_fence);
	solve("post and start", exchange_by_post_and_start);
	close_window(win);
}

int main(int argc, char **argv)
{
	return run_ranks(argc, argv, solve_both_ways);
}
