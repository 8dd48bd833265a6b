/* SPDX-License-Identifier: MIT */
/* Nothing in the MPI would read our completion queue, so its calls that wait and test pass here. */

#include "fabric.h"
#include "grequest.h"
#include "pmpi.h"

#include <sched.h>

/* After this many polls a wait yields its CPU, which the thread that serves it may need. */
#define POLLS_PER_YIELD 64

/* False if no request of ours is pending, so that the MPI can wait by itself. */
static bool poll_pending(void)
{
	static _Thread_local unsigned int polls;

	if (!requests_pending())
		return false;
	fabric_poll();
	if (requests_pending() && !(++polls % POLLS_PER_YIELD))
		sched_yield();
	return true;
}

/* For a call that fills all statuses or none. */
static int report_all(int ret, int count, const int *done, MPI_Status *statuses)
{
	return request_report_in_statuses(ret, ret || *done ? count : 0, statuses);
}

/*
 * For a call that fills `done` statuses. Without active requests that is MPI_UNDEFINED, which is
 * negative.
 */
static int report_some(int ret, const int *done, MPI_Status *statuses)
{
	return request_report_in_statuses(ret, done ? *done : 0, statuses);
}

int PMPI_Wait(MPI_Request *request, MPI_Status *status)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = NEXT(PMPI_Test)(request, &done, status);
	return request_report(ret || done ? ret : NEXT(PMPI_Wait)(request, status));
}

int PMPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = NEXT(PMPI_Testall)(count, requests, &done, statuses);
	if (!ret && !done)
		ret = NEXT(PMPI_Waitall)(count, requests, statuses);
	return request_report_in_statuses(ret, count, statuses);
}

int PMPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = NEXT(PMPI_Testany)(count, requests, index, &done, status);
	return request_report(ret || done ? ret
					  : NEXT(PMPI_Waitany)(count, requests, index, status));
}

int PMPI_Waitsome(int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses)
{
	while (poll_pending()) {
		int ret = NEXT(PMPI_Testsome)(count, requests, done, indices, statuses);

		if (ret || *done)
			return report_some(ret, done, statuses);
	}
	return report_some(NEXT(PMPI_Waitsome)(count, requests, done, indices, statuses), done,
			   statuses);
}

int PMPI_Test(MPI_Request *request, int *done, MPI_Status *status)
{
	poll_pending();
	return request_report(NEXT(PMPI_Test)(request, done, status));
}

int PMPI_Testall(int count, MPI_Request requests[], int *done, MPI_Status *statuses)
{
	poll_pending();
	return report_all(NEXT(PMPI_Testall)(count, requests, done, statuses), count, done,
			  statuses);
}

int PMPI_Testany(int count, MPI_Request requests[], int *index, int *done, MPI_Status *status)
{
	poll_pending();
	return request_report(NEXT(PMPI_Testany)(count, requests, index, done, status));
}

int PMPI_Testsome(int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses)
{
	poll_pending();
	return report_some(NEXT(PMPI_Testsome)(count, requests, done, indices, statuses), done,
			   statuses);
}

int PMPI_Request_get_status(MPI_Request request, int *done, MPI_Status *status)
{
	poll_pending();
	return request_report(NEXT(PMPI_Request_get_status)(request, done, status));
}

int PMPI_Request_get_status_all(int count, const MPI_Request requests[], int *done,
				MPI_Status *statuses)
{
	poll_pending();
	return report_all(NEXT(PMPI_Request_get_status_all)(count, requests, done, statuses), count,
			  done, statuses);
}

int PMPI_Request_get_status_any(int count, const MPI_Request requests[], int *index, int *done,
				MPI_Status *status)
{
	poll_pending();
	return request_report(
		NEXT(PMPI_Request_get_status_any)(count, requests, index, done, status));
}

int PMPI_Request_get_status_some(int count, const MPI_Request requests[], int *done, int indices[],
				 MPI_Status *statuses)
{
	poll_pending();
	return report_some(
		NEXT(PMPI_Request_get_status_some)(count, requests, done, indices, statuses), done,
		statuses);
}
