// SPDX-License-Identifier: MIT
/* Times a pattern within its epoch, and checks both ranks' memory afterwards. */
#include "patterns.h"

/* A sample is long enough to include what an MPI does only now and then. */
#define SAMPLE_US 1e3
#define PATTERN_US 2e4
/* So that the origin's last sample ends before the target calls the MPI again. */
#define COMPUTE_US (PATTERN_US + 1e4)
#define MAX_SAMPLES 64

/* Both ranks get the same time, so that they agree on what to do next. */
static double time_steps(const struct pattern *pattern, long count)
{
	double time = bench_now();

	for (long i = 0; i < count; i++) {
		job.step++;
		pattern->step();
	}
	time = bench_now() - time;
	if (pattern->flags & BOTH_RANKS)
		MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return time;
}

static double median_step(const struct pattern *pattern)
{
	double samples[MAX_SAMPLES];
	/* The first step makes contact, and faults the pages in. */
	double spent = time_steps(pattern, 1);
	double least = spent;
	size_t taken = 0;
	long count = 1;

	do {
		double time = time_steps(pattern, count);

		spent += time;
		samples[taken++] = time / count;
		/* Samples that were too short only warmed up. One may be long only by a preemption.
		 */
		least = time / count < least ? time / count : least;
		if (least * count < SAMPLE_US && spent < PATTERN_US / 2) {
			count *= 2;
			taken = 0;
		}
	} while (!taken || (taken < MAX_SAMPLES && spent < PATTERN_US));
	bench_sort(samples, taken);
	return samples[taken / 2];
}

static void check(const struct pattern *pattern)
{
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.rank, 0, job.window.handle);
	if (pattern->check)
		pattern->check();
	for (long i = 0; i < job.shape.words; i++)
		expect(job.window.memory[i], i);
	MPI_Win_unlock(job.rank, job.window.handle);
}

double pattern_run(const struct pattern *pattern, bool target_computes)
{
	MPI_Win win = job.window.handle;
	double time = 0;

	for (long i = 0; i < job.shape.words; i++)
		job.local[i] = 1;
	job.step = 0;
	if (pattern->flags & IN_LOCK_ALL)
		MPI_Win_lock_all(0, win);
	if (pattern->flags & IN_FENCE)
		MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
	MPI_Barrier(MPI_COMM_WORLD);

	if (job.rank == ORIGIN || (pattern->flags & BOTH_RANKS))
		time = median_step(pattern);
	else if (target_computes)
		bench_wait_until(bench_now() + COMPUTE_US);
	MPI_Barrier(MPI_COMM_WORLD);

	if (pattern->flags & IN_LOCK_ALL)
		MPI_Win_unlock_all(win);
	if (pattern->flags & IN_FENCE)
		MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	MPI_Bcast(&job.step, 1, MPI_LONG, ORIGIN, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	check(pattern);
	/* No figure is printed unless the target's check has passed too. */
	MPI_Barrier(MPI_COMM_WORLD);
	return time;
}
