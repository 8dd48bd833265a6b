// SPDX-License-Identifier: MIT
/*
 * usage: meet RANKS
 *
 * What first contact costs a rank, when all ranks make it at once. In the case "neighbours" each
 * puts a word to the two beside it, and in the case "all" to all that are left. The figures are
 * means over the ranks, for each new peer, but for the time "ms" until the last rank has finished.
 */
#include "../examples/ranks.h"
#include "measure.h"
#include "stats.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY 1

enum cost {
	CPU,
	MEMORY,
	ADDRESS_SPACE,
	DESCRIPTORS,
	COSTS
};

static const char *const cost_names[COSTS] = { "cpu_us", "kib", "address_kib", "descriptors" };

/* The ranks talk here, so that the provider carries only what is measured. */
static struct {
	double start, end;
	double costs[COSTS];
} * board;

static struct fid_ptrma_win *win;

static double figure_in(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256] = "";

	MUST(file);
	while (strncmp(line, label, strlen(label)) != 0)
		MUST(fgets(line, sizeof(line), file));
	fclose(file);
	return strtod(line + strlen(label), NULL);
}

static double descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	double count = 0;

	MUST(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* Adds what this rank holds now, times `sign`. Shared pages are divided among their users. */
static void count_holdings(double sign)
{
	board[rank].costs[MEMORY] += sign * figure_in("/proc/self/smaps_rollup", "Pss:");
	board[rank].costs[ADDRESS_SPACE] += sign * figure_in("/proc/self/status", "VmSize:");
	board[rank].costs[DESCRIPTORS] += sign * descriptors();
}

static void report(const char *name, size_t peers)
{
	double start = board[0].start, end = 0;

	for (size_t i = 0; i < ranks; i++) {
		start = board[i].start < start ? board[i].start : start;
		end = board[i].end > end ? board[i].end : end;
	}
	printf("%s ms %.3f", name, (end - start) / 1e3);
	for (enum cost cost = 0; cost < COSTS; cost++) {
		double sum = 0;

		for (size_t i = 0; i < ranks; i++)
			sum += board[i].costs[cost];
		printf(" %s %.3f", cost_names[cost], sum / (double)(ranks * peers));
	}
	putchar('\n');
	bench_print_stats(ep);
}

/* With the ranks that lie from `nearest` to `farthest` away, in either direction. */
static void meet(const char *name, size_t nearest, size_t farthest)
{
	const uint64_t word = rank + 1;
	size_t peers = 0;

	memset(&board[rank], 0, sizeof(*board));
	count_holdings(-1);
	board[rank].costs[CPU] = -bench_clock(CLOCK_PROCESS_CPUTIME_ID);
	barrier();
	board[rank].start = bench_now();
	for (size_t ahead = nearest; ahead <= ranks - nearest; ahead++) {
		if (ahead > farthest && ranks - ahead > farthest)
			continue;
		CHECK(fi_write(ep, &word, sizeof(word), NULL, (rank + ahead) % ranks,
			       rank * sizeof(word), KEY, NULL));
		peers++;
	}
	CHECK(fi_ptrma_flush_all(win, 0, NULL));
	board[rank].end = bench_now();
	barrier();
	board[rank].costs[CPU] += bench_clock(CLOCK_PROCESS_CPUTIME_ID);
	count_holdings(1);
	barrier();
	if (!rank)
		report(name, peers);
	barrier();
}

static void run(void)
{
	const uint64_t *words;

	if (ranks < 4)
		bench_fail("usage", "meet RANKS, from 4");
	win = open_window(KEY, ranks * sizeof(*words));
	words = fi_ptrma_win_base(win);
	CHECK(fi_ptrma_lock_all(win, FI_PTRMA_NOCHECK, NULL));
	meet("neighbours", 1, 1);
	meet("all", 2, ranks);
	CHECK(fi_ptrma_unlock_all(win, 0, NULL));
	for (size_t i = 0; i < ranks; i++) {
		if (words[i] != (i == rank ? 0 : i + 1))
			bench_fail("a word", "wrong result");
	}
	close_window(win);
}

int main(int argc, char **argv)
{
	int status;

	setlinebuf(stdout);
	board = bench_shared_alloc(MAX_RANKS * sizeof(*board));
	/* Both cases always run, so their names may follow and are not needed. */
	status = run_ranks(argc > 2 ? 2 : argc, argv, run);
	/* The ranks return here too, and only the launcher knows how all have ended. */
	if (!status && rank == ranks)
		puts("verified");
	return status;
}
