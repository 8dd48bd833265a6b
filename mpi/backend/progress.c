/* SPDX-License-Identifier: MIT */
#include "progress.h"

#include "fabric.h"
#include "pmpi.h"

#include <sched.h>

/*
 * A request that stays incomplete. Asking for its status makes the MPI poll all of its transports,
 * which a probe on one communicator does not.
 */
static MPI_Request unfinished;

static int query(void *unused, MPI_Status *status)
{
	return MPI_SUCCESS;
}

static int release(void *unused)
{
	return MPI_SUCCESS;
}

static int cancel(void *unused, int complete)
{
	return MPI_SUCCESS;
}

int progress_open(void)
{
	return NEXT(PMPI_Grequest_start)(query, release, cancel, NULL, &unfinished);
}

void progress_close(void)
{
	NEXT(PMPI_Grequest_complete)(unfinished);
	NEXT(PMPI_Wait)(&unfinished, MPI_STATUS_IGNORE);
}

void progress_mpi(void)
{
	int done;

	NEXT(PMPI_Request_get_status)(unfinished, &done, MPI_STATUS_IGNORE);
}

void progress_before_retry(void)
{
	fabric_make_room();
	progress_mpi();
	sched_yield();
}
