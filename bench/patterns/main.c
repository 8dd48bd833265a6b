// SPDX-License-Identifier: MIT
/*
 * usage: patterns [--threads] FLAVOUR SEED CASE...
 *        patterns [--threads] FLAVOUR SEED --from PREFIX
 *
 * The one-sided patterns of real programs, in plain MPI, between two ranks. FLAVOUR is allocate,
 * alloc_mem, create or dynamic. A case is a pattern of steps.c, in which the target waits in the
 * MPI, or PATTERN_computing, in which it computes. two_threads needs --threads.
 *
 * With --from, each rank reads the cases from the named pipe PREFIX.RANK. It sleeps there between
 * them, so that several jobs can take turns.
 *
 * Linked with trips.c in place of times.c, the program is called trips, and prints round trips.
 */
#include "patterns.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job job;

static void open_job(long seed)
{
	MPI_Group world;
	int ranks;

	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks != 2)
		bench_fail("the patterns", "need two ranks");
	job.other = 1 - job.rank;
	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &job.other, &job.partner);
	MPI_Group_free(&world);
	/* Before the window, so that a thread which starts with that shares its rank's CPU. */
	bench_pin_origin();
	if (job.rank == TARGET)
		bench_pin_target();

	prepare_to_measure();
	shape_choose(&job.shape, seed);
	job.local = malloc(job.shape.words * sizeof(long));
	MUST(job.local);
	job.window = window_open(job.flavour, job.shape.words);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.rank, 0, job.window.handle);
	for (long i = 0; i < job.shape.words; i++)
		job.window.memory[i] = i;
	MPI_Win_unlock(job.rank, job.window.handle);
	if (job.flavour == DYNAMIC)
		MPI_Get_address(job.window.memory, &job.start[job.rank]);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, job.start, 1, MPI_AINT, MPI_COMM_WORLD);
}

static void close_job(void)
{
	window_close(job.flavour, &job.window);
	free(job.local);
	shape_free(&job.shape);
	MPI_Group_free(&job.partner);
}

static void run_case(char *name)
{
	char *computing = strstr(name, "_computing");
	const struct pattern *pattern;
	double figure;
	int level;

	if (computing)
		*computing = '\0';
	pattern = pattern_named(name);
	if (computing && (pattern->flags & BOTH_RANKS))
		bench_fail(name, "the target takes part, and cannot compute");
	MPI_Query_thread(&level);
	if ((pattern->flags & THREADED) && level != MPI_THREAD_MULTIPLE)
		bench_fail(name, "needs --threads, and an MPI that allows them");
	figure = pattern_run(pattern, computing);
	if (job.rank == ORIGIN)
		printf("%s%s median %.4f steps %ld\n", name, computing ? "_computing" : "", figure,
		       job.step);
}

static void run_cases_from(const char *prefix)
{
	char path[PATH_MAX], name[64];
	FILE *cases;

	snprintf(path, sizeof(path), "%s.%d", prefix, job.rank);
	cases = fopen(path, "r");
	MUST(cases);
	/* So that the first case does not also pay for what a library sets up at its first use. */
	pattern_run(pattern_named("put_flush"), false);
	if (job.rank == ORIGIN)
		puts("ready");
	while (fscanf(cases, "%63s", name) == 1)
		run_case(name);
	fclose(cases);
}

int main(int argc, char **argv)
{
	bool threads = argc > 1 && !strcmp(argv[1], "--threads");
	char **words = argv + 1 + threads;
	int level;

	if (argc < 4 + threads)
		bench_fail("usage", "[--threads] FLAVOUR SEED CASE...");
	job.flavour = flavour_named(words[0]);
	setlinebuf(stdout);
	MPI_Init_thread(NULL, NULL, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
	open_job(strtol(words[1], NULL, 10));
	if (!strcmp(words[2], "--from") && words[3])
		run_cases_from(words[3]);
	else
		for (char **name = words + 2; *name; name++)
			run_case(*name);
	close_job();
	if (job.rank == ORIGIN)
		puts("verified");
	MPI_Finalize();
	return 0;
}
