// SPDX-License-Identifier: MIT
/*
 * The lock cases in MPI, on MPI_Win_allocate, as references for ptrma's.
 *
 *   mpi lock_put_unlock     as in ofi.c: two ranks, and the target computes
 *   mpi contended_lock      as in contend.c: any number of ranks
 */
#include "measure.h"

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OWNER 0

static MPI_Win win;
static uint64_t *memory, value;
static int rank, ranks;

static void lock(void)
{
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, win);
}

static void put_next_and_unlock(void)
{
	value++;
	MPI_Put(&value, 1, MPI_UINT64_T, OWNER, 0, 1, MPI_UINT64_T, win);
	MPI_Win_unlock(OWNER, win);
}

static void lock_put_unlock(void)
{
	lock();
	put_next_and_unlock();
}

static void lock_and_get(void)
{
	lock();
	MPI_Get(&value, 1, MPI_UINT64_T, OWNER, 0, 1, MPI_UINT64_T, win);
	MPI_Win_flush(OWNER, win);
}

/* These two return, at the owner, what its memory must hold. */
static uint64_t run_uncontended(const char *name)
{
	const struct bench_method method = {
		.call = lock_put_unlock, .calls = 8, .ops = 1, .duration = DURATION
	};
	struct bench_times times = { 0 };

	if (ranks != 2)
		bench_fail(name, "needs two ranks");
	bench_pin_origin();
	if (rank == OWNER)
		bench_pin_target();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == OWNER) {
		bench_wait_until(bench_now() + DURATION + 2 * SETTLE_US);
	} else {
		bench_wait_until(bench_now() + SETTLE_US);
		times = bench_measure(&method);
	}
	/* One rank prints, since mpirun does not keep the order of several. */
	MPI_Bcast(&times, sizeof(times), MPI_BYTE, !OWNER, MPI_COMM_WORLD);
	MPI_Bcast(&value, 1, MPI_UINT64_T, !OWNER, MPI_COMM_WORLD);
	if (rank == OWNER) {
		bench_print(name, times);
		putchar('\n');
	}
	return value;
}

static uint64_t run_contended(const char *name)
{
	struct bench_turns mine, *all = calloc(ranks, sizeof(*all));
	double start = bench_now() + SETTLE_US;
	uint64_t total = 0;

	MUST(all);
	MPI_Bcast(&start, 1, MPI_DOUBLE, OWNER, MPI_COMM_WORLD);
	mine = bench_contend(start, lock_and_get, put_next_and_unlock);
	MPI_Gather(&mine, sizeof(mine), MPI_BYTE, all, sizeof(mine), MPI_BYTE, OWNER,
		   MPI_COMM_WORLD);
	if (rank == OWNER)
		total = bench_print_turns(name, all, ranks);
	free(all);
	return total;
}

static void print_version(void)
{
	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int len;

	MPI_Get_library_version(version, &len);
	printf("provider %s%.*s\n", strstr(version, "Debian") ? "Debian's " : "",
	       (int)strcspn(version, ",\n"), version);
}

int main(int argc, char **argv)
{
	bool contended = argc == 2 && !strcmp(argv[1], "contended_lock");
	uint64_t expected;

	if (!contended && (argc != 2 || strcmp(argv[1], "lock_put_unlock")))
		bench_fail("usage", "mpi lock_put_unlock|contended_lock");
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Win_allocate(sizeof(*memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
	*memory = 0;
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == OWNER)
		print_version();
	/* First contact is not measured. */
	lock_and_get();
	MPI_Win_unlock(OWNER, win);
	MPI_Barrier(MPI_COMM_WORLD);

	expected = contended ? run_contended(argv[1]) : run_uncontended(argv[1]);

	if (rank == OWNER) {
		lock_and_get();
		MPI_Win_unlock(OWNER, win);
		if (value != expected)
			bench_fail("the counter", "wrong result");
		puts("verified");
	}
	MPI_Win_free(&win);
	MPI_Finalize();
	return 0;
}
