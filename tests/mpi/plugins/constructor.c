// SPDX-License-Identifier: MIT
/*
 * Two libraries with constructors, as C++ makes for static objects. The first starts MPI, and the
 * second, which is linked with it, counts on that.
 */
#include <mpi.h>
#include <stdlib.h>

#ifdef STARTS_MPI
__attribute__((constructor)) static void start(void)
{
	MPI_Init(NULL, NULL);
}
#else
__attribute__((constructor)) static void use(void)
{
	int rank, count, *word;
	MPI_Win win;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &count);
	MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &word, &win);
	MPI_Win_fence(0, win);
	MPI_Put(&count, 1, MPI_INT, (rank + 1) % count, 0, 1, MPI_INT, win);
	MPI_Win_fence(0, win);
	if (*word != count)
		abort();
	MPI_Win_free(&win);
	MPI_Finalize();
}
#endif
