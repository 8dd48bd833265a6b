// SPDX-License-Identifier: MIT
/*
 * usage: spawn CHILD'S COMMAND...
 *
 * A parent and its child share a window. Then each has one of its own job, on a communicator that
 * is cut from the shared one.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void count_members(MPI_Comm comm)
{
	const int one = 1;
	int *sum, rank, count;
	MPI_Win win;

	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &count);
	MPI_Win_allocate(sizeof(*sum), sizeof(*sum), MPI_INFO_NULL, comm, &sum, &win);
	*sum = 0;
	MPI_Win_fence(0, win);
	MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
	MPI_Win_fence(0, win);
	if (!rank && *sum != count) {
		fprintf(stderr, "%d of %d additions arrived\n", *sum, count);
		MPI_Abort(comm, EXIT_FAILURE);
	}
	MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
	MPI_Comm inter, both, own;
	int is_child;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&inter);
	is_child = inter != MPI_COMM_NULL;
	if (!is_child)
		MPI_Comm_spawn(argv[1], argv + 2, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
			       MPI_ERRCODES_IGNORE);
	MPI_Intercomm_merge(inter, is_child, &both);
	count_members(both);
	MPI_Comm_split(both, is_child, 0, &own);
	count_members(own);
	MPI_Comm_free(&own);
	MPI_Comm_free(&both);
	MPI_Comm_disconnect(&inter);
	MPI_Finalize();
	return 0;
}
