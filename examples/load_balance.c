// SPDX-License-Identifier: MIT
/*
 * Dynamic load balancing without a manager rank: count the primes below a limit.
 *
 * The range is cut into uneven tasks. A rank that runs out of work draws the next task from a
 * counter in rank 0's memory. Rank 0 computes like the others, so if the MPI needs it to serve a
 * draw, the drawing rank idles until rank 0 has finished its own task.
 *
 * This is plain MPI-3, and knows nothing of ptrma. An argument asks for fewer tasks.
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_TASKS 400
#define OWNER 0

static int tasks = MAX_TASKS;

struct tally {
	int64_t primes;
	int runs[MAX_TASKS]; /* how often each task was done */
	int draws;	     /* from another rank's memory; the owner's are local and not counted */
	double waited;
	double longest_wait;
};

/* Task t covers bounds[t] <= n < bounds[t + 1]. Most are short, and a few 60 times as long. */
static void cut_tasks(uint32_t *bounds)
{
	uint32_t seed = 1;

	bounds[0] = 2;
	for (int t = 0; t < MAX_TASKS; t++) {
		uint32_t size;

		seed = seed * 1664525 + 1013904223;
		size = 1 + (seed >> 30);
		bounds[t + 1] = bounds[t] + 2000 * size * size * size;
	}
}

static bool is_prime(uint32_t n)
{
	if (n % 2 == 0)
		return n == 2;
	for (uint32_t d = 3; d * d <= n; d += 2)
		if (n % d == 0)
			return false;
	return true;
}

static int draw_task(MPI_Win win, int rank, struct tally *tally)
{
	const int64_t one = 1;
	double wait, start = MPI_Wtime();
	int64_t task;

	MPI_Fetch_and_op(&one, &task, MPI_INT64_T, OWNER, 0, MPI_SUM, win);
	MPI_Win_flush(OWNER, win);
	wait = MPI_Wtime() - start;

	if (rank != OWNER) {
		tally->draws++;
		tally->waited += wait;
		if (wait > tally->longest_wait)
			tally->longest_wait = wait;
	}
	return (int)task;
}

static void work(MPI_Win win, int rank, const uint32_t *bounds, struct tally *tally)
{
	int task;

	MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
	while ((task = draw_task(win, rank, tally)) < tasks) {
		for (uint32_t n = bounds[task]; n < bounds[task + 1]; n++)
			tally->primes += is_prime(n);
		tally->runs[task]++;
	}
	MPI_Win_unlock_all(win);
}

static void add_up(const struct tally *mine, struct tally *all)
{
	MPI_Comm world = MPI_COMM_WORLD;

	MPI_Reduce(&mine->primes, &all->primes, 1, MPI_INT64_T, MPI_SUM, OWNER, world);
	MPI_Reduce(mine->runs, all->runs, tasks, MPI_INT, MPI_SUM, OWNER, world);
	MPI_Reduce(&mine->draws, &all->draws, 1, MPI_INT, MPI_SUM, OWNER, world);
	MPI_Reduce(&mine->waited, &all->waited, 1, MPI_DOUBLE, MPI_SUM, OWNER, world);
	MPI_Reduce(&mine->longest_wait, &all->longest_wait, 1, MPI_DOUBLE, MPI_MAX, OWNER, world);
}

/* The same count by another method, to check the result. */
static int64_t sieve(uint32_t limit)
{
	bool *composite = calloc(limit, sizeof(*composite));
	int64_t primes = 0;

	if (!composite) {
		perror("sieve");
		return -1;
	}
	for (uint64_t n = 2; n < limit; n++) {
		if (composite[n])
			continue;
		primes++;
		for (uint64_t m = n * n; m < limit; m += n)
			composite[m] = true;
	}
	free(composite);
	return primes;
}

static bool report(const struct tally *all, uint32_t limit, double seconds)
{
	bool right = all->primes == sieve(limit);

	for (int t = 0; t < tasks; t++)
		right = right && all->runs[t] == 1;

	printf("tasks: %d\n", tasks);
	printf("remote draws: %d\n", all->draws);
	printf("mean wait for a task: %.1f us\n", all->draws ? 1e6 * all->waited / all->draws : 0);
	printf("longest wait for a task: %.1f us\n", 1e6 * all->longest_wait);
	printf("total time: %.2f s\n", seconds);
	printf("primes below %" PRIu32 ": %" PRId64 "\n", limit, all->primes);
	printf("checked against a sieve: %s\n", right ? "right" : "WRONG");
	return right;
}

int main(int argc, char **argv)
{
	struct tally mine = { 0 }, all = { 0 };
	uint32_t bounds[MAX_TASKS + 1];
	int64_t next_task = 0;
	bool right = true;
	double start;
	MPI_Win win;
	int rank;

	if (argc > 1)
		tasks = (int)strtol(argv[1], NULL, 10);
	if (tasks < 1 || tasks > MAX_TASKS) {
		fprintf(stderr, "usage: %s [TASKS], from 1 to %d\n", argv[0], MAX_TASKS);
		return EXIT_FAILURE;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	cut_tasks(bounds);
	MPI_Win_create(&next_task, sizeof(next_task), sizeof(next_task), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &win);

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	work(win, rank, bounds, &mine);
	add_up(&mine, &all);
	if (rank == OWNER)
		right = report(&all, bounds[tasks], MPI_Wtime() - start);

	MPI_Win_free(&win);
	MPI_Finalize();
	return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
