// SPDX-License-Identifier: MIT
/* Collectives on the world, a copy of it and its halves, at sizes that take different algorithms.
 */
#include <stdlib.h>
#include <string.h>

#include "job.h"

#define MOST 40000

static const int counts[] = { 1, 33, 1025, MOST };

static MPI_Comm comm;
static int rank, size, root, count, salt;
static int64_t *mine, *result;

static int64_t sum_below(int ranks, int index)
{
	int64_t sum = 0;

	for (int r = 0; r < ranks; r++)
		sum += pattern(salt, r, index);
	return sum;
}

static void expect_sums(int ranks, int first)
{
	for (int i = 0; i < count; i++)
		expect("sum", i, result[i], sum_below(ranks, first + i));
}

static void expect_block(int block, int from, int first)
{
	for (int i = 0; i < count; i++)
		expect("word", i, result[block * count + i], pattern(salt, from, first + i));
}

static void bcast(void)
{
	MPI_Bcast(rank == root ? mine : result, count, MPI_INT64_T, root, comm);
	if (rank != root)
		expect_block(0, root, 0);
}

static void reduce(void)
{
	MPI_Reduce(mine, result, count, MPI_INT64_T, MPI_SUM, root, comm);
	if (rank == root)
		expect_sums(size, 0);
}

static void allreduce(void)
{
	MPI_Allreduce(mine, result, count, MPI_INT64_T, MPI_SUM, comm);
	expect_sums(size, 0);
}

static void iallreduce(void)
{
	MPI_Request request;

	MPI_Iallreduce(mine, result, count, MPI_INT64_T, MPI_SUM, comm, &request);
	/* Its messages must not be taken for those of another collective. */
	MPI_Barrier(comm);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no MPI_Iallreduce */
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_sums(size, 0);
}

static void scan(void)
{
	MPI_Scan(mine, result, count, MPI_INT64_T, MPI_SUM, comm);
	expect_sums(rank + 1, 0);
}

static void reduce_scatter(void)
{
	MPI_Reduce_scatter_block(mine, result, count, MPI_INT64_T, MPI_SUM, comm);
	expect_sums(size, rank * count);
}

static void scatter(void)
{
	MPI_Scatter(mine, count, MPI_INT64_T, result, count, MPI_INT64_T, root, comm);
	expect_block(0, root, rank * count);
}

static void gather(void)
{
	MPI_Gather(mine, count, MPI_INT64_T, result, count, MPI_INT64_T, root, comm);
	for (int from = 0; rank == root && from < size; from++)
		expect_block(from, from, 0);
}

static void allgather(void)
{
	MPI_Allgather(mine, count, MPI_INT64_T, result, count, MPI_INT64_T, comm);
	for (int from = 0; from < size; from++)
		expect_block(from, from, 0);
}

static void alltoall(void)
{
	MPI_Alltoall(mine, count, MPI_INT64_T, result, count, MPI_INT64_T, comm);
	for (int from = 0; from < size; from++)
		expect_block(from, from, rank * count);
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "bcast", bcast },	      { "reduce", reduce }, { "allreduce", allreduce },
	{ "iallreduce", iallreduce }, { "scan", scan },	    { "reduce_scatter", reduce_scatter },
	{ "scatter", scatter },	      { "gather", gather }, { "allgather", allgather },
	{ "alltoall", alltoall },
};

static void run_at_each_count(void (*run)(void))
{
	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &size);
	for (int c = 0; c < ARRAY_SIZE(counts); c++) {
		count = counts[c];
		root = c % size;
		salt++;
		for (int i = 0; i < size * count; i++)
			mine[i] = pattern(salt, rank, i);
		memset(result, 0, sizeof(*result) * size * count);
		run();
	}
}

void test_collectives(void)
{
	MPI_Comm comms[3] = { MPI_COMM_WORLD };

	mine = allocate(sizeof(*mine) * RANKS * MOST);
	result = allocate(sizeof(*result) * RANKS * MOST);
	MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
	/* In reverse, so that a rank in the half is not the rank in the world. */
	MPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, -world_rank(), &comms[2]);
	for (int c = 0; c < ARRAY_SIZE(cases); c++) {
		if (!start_case(cases[c].name))
			continue;
		for (int i = 0; i < ARRAY_SIZE(comms); i++) {
			comm = comms[i];
			run_at_each_count(cases[c].run);
		}
	}
	MPI_Comm_free(&comms[1]);
	MPI_Comm_free(&comms[2]);
	free(mine);
	free(result);
}
