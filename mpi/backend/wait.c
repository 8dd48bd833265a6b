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

	burst_end_all();
	if (!requests_pending())
		return false;
	fabric_poll();
	if (requests_pending() && !(++polls % POLLS_PER_YIELD))
		sched_yield();
	return true;
}

static void await(const struct request *claimed)
{
	for (unsigned int polls = 1; !request_is_done(claimed); polls++) {
		fabric_poll();
		if (!(polls % POLLS_PER_YIELD) && !request_is_done(claimed))
			progress_before_retry();
	}
}

/*
 * Waits for those of the requests that are ours and incomplete. Without statuses, the MPI need not
 * hear of them at all.
 */
static void await_own(int count, MPI_Request requests[], bool has_statuses)
{
	for (int i = 0; i < count; i++)
		request_claim(requests[i]);
	for (int i = 0; i < count; i++) {
		struct request *request = table_find(&requests_open, (uintptr_t)requests[i]);

		if (!request || !request->is_claimed)
			continue;
		await(request);
		if (request_reclaim(request, has_statuses))
			requests[i] = MPI_REQUEST_NULL;
	}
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

__attribute__((noinline)) static int wait_for_any_kind(MPI_Request *request, MPI_Status *status)
{
	struct request *own = request && requests_pending() ? request_claim(*request) : NULL;
	int done = false, ret = MPI_SUCCESS;

	burst_end_all();
	if (own) {
		await(own);
		if (request_reclaim(own, status != MPI_STATUS_IGNORE)) {
			*request = MPI_REQUEST_NULL;
			return MPI_SUCCESS;
		}
	}
	while (!ret && !done && poll_pending())
		ret = NEXT(PMPI_Test)(request, &done, status);
	return request_report(ret || done ? ret : NEXT(PMPI_Wait)(request, status));
}

int PMPI_Wait(MPI_Request *request, MPI_Status *status)
{
	if (!request || !*request || *request != LOAD(request_shared) ||
	    status != MPI_STATUS_IGNORE)
		return wait_for_any_kind(request, status);
	burst_end_all();
	*request = MPI_REQUEST_NULL;
	return MPI_SUCCESS;
}

int PMPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
	int done = false, ret = MPI_SUCCESS;

	if (requests && requests_pending())
		await_own(count, requests, statuses != MPI_STATUSES_IGNORE);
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
