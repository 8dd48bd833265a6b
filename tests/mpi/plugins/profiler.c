// SPDX-License-Identifier: MIT
/*
 * A profiler of a few calls, which prints its counts at the end. It reaches the MPI by the PMPI
 * names, or with BY_DLSYM by the next definitions of its own names.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#ifdef BY_DLSYM
#define BENEATH(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#else
#define BENEATH(name) P##name
#endif

static int inits, locks, waits;

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
	inits++;
	return BENEATH(MPI_Init_thread)(argc, argv, required, provided);
}

int MPI_Win_lock(int type, int rank, int assertions, MPI_Win win)
{
	locks++;
	return BENEATH(MPI_Win_lock)(type, rank, assertions, win);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
	waits++;
	return BENEATH(MPI_Wait)(request, status);
}

int MPI_Finalize(void)
{
	printf("profiler: %d inits, %d locks, %d waits\n", inits, locks, waits);
	fflush(stdout);
	return BENEATH(MPI_Finalize)();
}
