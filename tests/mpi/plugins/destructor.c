// SPDX-License-Identifier: MIT
/* A library that uses a window and ends MPI as the process exits, as a static C++ object may. */
#include <mpi.h>

MPI_Win last_window;

__attribute__((destructor)) static void end(void)
{
	const int one = 1;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, last_window);
	MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, last_window);
	MPI_Win_unlock(0, last_window);
	MPI_Win_free(&last_window);
	MPI_Finalize();
}
