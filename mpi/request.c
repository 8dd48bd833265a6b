/* SPDX-License-Identifier: MIT */
/* Nothing in the MPI would read our completion queue, so its calls that wait and test pass here. */

#include "request.h"

#include "error.h"

#include <sched.h>
#include <stdlib.h>

/* Then a wait offers its CPU to others, such as the thread that is to serve it. */
#define POLLS_PER_YIELD 64

struct request {
	MPI_Request handle;
	atomic_int holders; /* the MPI and the flush: MPI_Request_free() may come first */
	struct outcome {
		int code;
		MPI_Win win;
		const char *call;
	} outcome;
};

static atomic_size_t pending;
/* The MPI would give a generalized request's error to a communicator's handler, so we keep it. */
static _Thread_local struct outcome unreported;

static int query(void *state, MPI_Status *status)
{
	struct request *request = state;

	status->MPI_SOURCE = MPI_UNDEFINED;
	status->MPI_TAG = MPI_UNDEFINED;
	status->MPI_ERROR = MPI_SUCCESS;
	PMPI_Status_set_elements(status, MPI_BYTE, 0);
	PMPI_Status_set_cancelled(status, false);
	if (!unreported.code) {
		unreported = request->outcome;
		request->outcome.code = 0;
	}
	return MPI_SUCCESS;
}

/* What a call that waits or tests returns, given what the MPI's did. */
static int conclude(int ret)
{
	const struct outcome outcome = unreported;
	const struct window *window;

	if (!outcome.code)
		return ret;
	unreported.code = 0;
	window = window_find(outcome.win);
	if (window)
		error_raise_code(window, outcome.call, outcome.code);
	return ret ? ret : error_class(outcome.code);
}

static int release(void *state)
{
	struct request *request = state;

	if (!--request->holders)
		free(request);
	return MPI_SUCCESS;
}

static int refuse_cancel(void *request, int complete)
{
	return MPI_SUCCESS;
}

void request_complete(struct request *request, int code)
{
	request->outcome.code = code;
	PMPI_Grequest_complete(request->handle);
	release(request);
	pending--;
}

static int flush(const struct window *window, int rank, struct request *request)
{
	int ret;

	while ((ret = fi_ptrma_flush_local(window->win, window->members[rank].address,
					   FI_PTRMA_ASYNC, request)) == -FI_EAGAIN)
		window_await_room();
	return ret;
}

int request_start(const struct window *window, const char *call, int rank, MPI_Request *handle)
{
	struct request *request = malloc(sizeof(*request));
	int ret;

	if (!request || PMPI_Grequest_start(query, release, refuse_cancel, request, handle)) {
		free(request);
		return error_raise_code(window, call, -FI_ENOMEM);
	}
	*request = (struct request){ *handle, 2, { 0, window->handle, call } };
	pending++;
	ret = rank == MPI_PROC_NULL ? 0 : flush(window, rank, request);
	if (ret || rank == MPI_PROC_NULL)
		request_complete(request, 0);
	if (!ret)
		return MPI_SUCCESS;
	PMPI_Request_free(handle);
	return error_raise_code(window, call, ret);
}

/* False if no request of ours is pending, so that the MPI can wait by itself. */
static bool poll_pending(void)
{
	static _Thread_local unsigned int polls;

	if (!pending)
		return false;
	fabric_poll();
	if (pending && !(++polls % POLLS_PER_YIELD))
		sched_yield();
	return true;
}

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = PMPI_Test(request, &done, status);
	return conclude(ret || done ? ret : PMPI_Wait(request, status));
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = PMPI_Testall(count, requests, &done, statuses);
	return conclude(ret || done ? ret : PMPI_Waitall(count, requests, statuses));
}

int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
	int done = false, ret = MPI_SUCCESS;

	while (!ret && !done && poll_pending())
		ret = PMPI_Testany(count, requests, index, &done, status);
	return conclude(ret || done ? ret : PMPI_Waitany(count, requests, index, status));
}

int MPI_Waitsome(int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses)
{
	while (poll_pending()) {
		int ret = PMPI_Testsome(count, requests, done, indices, statuses);

		if (ret || *done)
			return conclude(ret);
	}
	return conclude(PMPI_Waitsome(count, requests, done, indices, statuses));
}

int MPI_Test(MPI_Request *request, int *done, MPI_Status *status)
{
	poll_pending();
	return conclude(PMPI_Test(request, done, status));
}

int MPI_Testall(int count, MPI_Request requests[], int *done, MPI_Status *statuses)
{
	poll_pending();
	return conclude(PMPI_Testall(count, requests, done, statuses));
}

int MPI_Testany(int count, MPI_Request requests[], int *index, int *done, MPI_Status *status)
{
	poll_pending();
	return conclude(PMPI_Testany(count, requests, index, done, status));
}

int MPI_Testsome(int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses)
{
	poll_pending();
	return conclude(PMPI_Testsome(count, requests, done, indices, statuses));
}

int MPI_Request_get_status(MPI_Request request, int *done, MPI_Status *status)
{
	poll_pending();
	return conclude(PMPI_Request_get_status(request, done, status));
}

#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
int MPI_Request_get_status_all(int count, const MPI_Request requests[], int *done,
			       MPI_Status *statuses)
{
	poll_pending();
	return conclude(PMPI_Request_get_status_all(count, requests, done, statuses));
}

int MPI_Request_get_status_any(int count, const MPI_Request requests[], int *index, int *done,
			       MPI_Status *status)
{
	poll_pending();
	return conclude(PMPI_Request_get_status_any(count, requests, index, done, status));
}

int MPI_Request_get_status_some(int count, const MPI_Request requests[], int *done, int indices[],
				MPI_Status *statuses)
{
	poll_pending();
	return conclude(PMPI_Request_get_status_some(count, requests, done, indices, statuses));
}
#endif
