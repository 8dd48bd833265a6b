// SPDX-License-Identifier: MIT
/* Measures a step by the clock. */
#include "patterns.h"

/* A sample is long enough to include what an MPI does only now and then. */
#define SAMPLE_US 1e3
#define MAX_SAMPLES 64

void prepare_to_measure(void)
{
}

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

double median_step(const struct pattern *pattern)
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
