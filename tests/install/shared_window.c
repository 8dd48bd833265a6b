// SPDX-License-Identifier: MIT
/* Settings that put windows on ptrma must leave MPI_Win_allocate_shared working. */
#include <mpi.h>

int main(int argc, char **argv)
{
	int rank, unit, *own, *first;
	MPI_Aint size;
	MPI_Win win;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &own,
				&win);
	MPI_Win_shared_query(win, 0, &size, &unit, &first);
	*own = 7 + rank;
	MPI_Win_fence(0, win);
	if (*first != 7)
		MPI_Abort(MPI_COMM_WORLD, 1);
	MPI_Win_free(&win);
	return MPI_Finalize();
}
