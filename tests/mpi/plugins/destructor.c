// SPDX-License-Identifier: MIT
/* A library that frees a window and ends MPI as the process exits, as a static C++ object may. */
#include <mpi.h>

MPI_Win last_window;

__attribute__((destructor)) static void end(void)
{
	MPI_Win_free(&last_window);
	MPI_Finalize();
}
