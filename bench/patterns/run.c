// SPDX-License-Identifier: MIT
/* Measures a pattern within its epoch, and checks both ranks' memory afterwards. */
#include "patterns.h"

/* So that the origin's last sample ends before the target calls the MPI again. */
#define COMPUTE_US (PATTERN_US + 1e4)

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
	double figure = 0;

	for (long i = 0; i < job.shape.words; i++)
		job.local[i] = 1;
	job.step = 0;
	if (pattern->flags & IN_LOCK_ALL)
		MPI_Win_lock_all(0, win);
	if (pattern->flags & IN_FENCE)
		MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
	MPI_Barrier(MPI_COMM_WORLD);

	if (job.rank == ORIGIN || (pattern->flags & BOTH_RANKS))
		figure = median_step(pattern);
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
	return figure;
}
