/* SPDX-License-Identifier: MIT */
/*
 * The MPI would give a generalized request's error to a communicator's handler, and not to the
 * window's. So we tell the MPI that the request succeeded, and raise the error ourselves once its
 * wait or test has returned.
 */

#include "grequest.h"

#include "error.h"

#include <limits.h>
#include <stdlib.h>

/*
 * Until then, a failed request's status has this tag plus the error class. No message has such a
 * tag.
 */
#define FAILED_TAG INT_MIN

/* The failed requests that this thread's present call has found complete, the last one first. */
static _Thread_local struct request *found;
static int query(void *state, MPI_Status *status)
{
	struct request *request = state;

	status->MPI_SOURCE = MPI_UNDEFINED;
	status->MPI_TAG = request->code ? FAILED_TAG + error_class(request->code) : MPI_UNDEFINED;
	status->MPI_ERROR = MPI_SUCCESS;
	NEXT(PMPI_Status_set_elements)(status, MPI_BYTE, 0);
	NEXT(PMPI_Status_set_cancelled)(status, false);
	if (request->code && !request->is_found) {
		request->is_found = true;
		request->refs++;
		request->next = found;
		found = request;
	}
	return MPI_SUCCESS;
}

static int refuse_cancel(void *request, int complete)
{
	return MPI_SUCCESS;
}

struct request *request_start(const struct window *window, const char *call, MPI_Request *handle)
{
	struct request *request = malloc(sizeof(*request));

	if (!request ||
	    NEXT(PMPI_Grequest_start)(query, request_release, refuse_cancel, request, handle)) {
		free(request);
		return NULL;
	}
	*request = (struct request){ *handle, window->handle, call, .ops_left = 1, .refs = 2 };
	requests_incomplete++;
	return request;
}

/*
 * Empties `found`, and raises the errors in the order found if `report`. Returns the class of the
 * first.
 */
static int empty_found(bool report)
{
	struct request *first = NULL, *request;
	int class;

	/* The list is emptied before any handler runs, as that may wait for requests itself. */
	while ((request = found)) {
		found = request->next;
		request->next = first;
		first = request;
	}
	class = first ? error_class(first->code) : MPI_SUCCESS;
	while ((request = first)) {
		const struct window *window = window_find(request->win);

		first = request->next;
		request->is_found = false;
		request->reported |= report;
		if (report && window)
			error_raise_code(window, request->call, request->code);
		request_release(request);
	}
	return class;
}

int request_report(int ret)
{
	int class = found ? empty_found(true) : MPI_SUCCESS;

	return ret ? ret : class;
}

/* The MPI leaves the tag of a send's status as it was, which may be anything. */
static bool is_failed_tag(int tag)
{
	for (const struct request *request = found; request; request = request->next) {
		if (tag == FAILED_TAG + error_class(request->code))
			return true;
	}
	return false;
}

int request_report_in_statuses(int ret, int count, MPI_Status *statuses)
{
	int class = MPI_SUCCESS;

	if (!found)
		return ret;
	if (ret)
		NEXT(PMPI_Error_class)(ret, &class);
	for (int i = 0; statuses != MPI_STATUSES_IGNORE && i < count; i++) {
		MPI_Status *status = &statuses[i];

		if (is_failed_tag(status->MPI_TAG)) {
			status->MPI_ERROR = status->MPI_TAG - FAILED_TAG;
			status->MPI_TAG = MPI_UNDEFINED;
		} else if (class != MPI_ERR_IN_STATUS) {
			status->MPI_ERROR = MPI_SUCCESS;
		}
	}
	/* MPICH's MPI_Testall() looks at the complete requests even when it returns none. */
	empty_found(count > 0);
	return ret || count <= 0 ? ret : MPI_ERR_IN_STATUS;
}

int request_add_lost_error(const struct window *window, int code)
{
	int lost_code;

	/* What the caller has just completed may still be in the queue. */
	if (requests_incomplete)
		fabric_poll();
	lost_code = requests_lost ? request_take_lost_error(window->handle) : 0;
	return code ? code : lost_code;
}
