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

MPI_Request _Atomic request_shared;

/*
 * Incomplete in the MPI, and unknown to the program. They are as many as it has had under way at
 * once, as in an MPI's own free list. Nothing is called under the lock.
 */
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static struct request *spare;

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

static struct request *take_spare(void)
{
	struct request *request;

	pthread_mutex_lock(&spare_lock);
	request = spare;
	if (request)
		spare = request->next;
	pthread_mutex_unlock(&spare_lock);
	return request;
}

static void add_spare(struct request *request)
{
	pthread_mutex_lock(&spare_lock);
	request->next = spare;
	spare = request;
	pthread_mutex_unlock(&spare_lock);
}

/* For one that the program has never seen, or has seen end. */
static void discard(struct request *request)
{
	MPI_Request handle = request->handle;

	requests_incomplete++;
	request_end_op(request, 0);
	NEXT(PMPI_Request_free)(&handle);
}

static struct request *create(void)
{
	struct request *request = malloc(sizeof(*request));
	MPI_Request handle;

	if (!request ||
	    NEXT(PMPI_Grequest_start)(query, request_release, refuse_cancel, request, &handle)) {
		free(request);
		return NULL;
	}
	*request = (struct request){ handle, .ops_left = 1, .refs = 2 };
	if (table_add(&requests_open, (uintptr_t)handle, request))
		return request;
	discard(request);
	return NULL;
}

struct request *request_start(const struct window *window, const char *call, MPI_Request *handle)
{
	struct request *request = take_spare();

	if (!request && !(request = create()))
		return NULL;
	request->win = window->handle;
	request->call = call;
	requests_incomplete++;
	*handle = request->handle;
	return request;
}

struct request *request_claim(MPI_Request handle)
{
	/* The program's own reference keeps it alive, even if it completes just now. */
	struct request *request = table_find(&requests_open, (uintptr_t)handle);
	int ops = request && !request->is_claimed ? request->ops_left : 0;

	while (ops && !atomic_compare_exchange_weak(&request->ops_left, &ops, ops + 1))
		;
	if (!ops)
		return NULL;
	request->is_claimed = true;
	return request;
}

bool request_reclaim(struct request *request, bool to_mpi)
{
	request->is_claimed = false;
	if (to_mpi || request->code) {
		request_end_op(request, 0);
		return false;
	}
	add_spare(request);
	requests_incomplete--;
	return true;
}

void requests_free_spare(void)
{
	for (struct request *request; (request = take_spare());)
		discard(request);
}

static void keep_for_its_operations(void *request)
{
}

void requests_forget(void)
{
	table_clear(&requests_open, keep_for_its_operations);
	for (struct request *request; (request = take_spare());)
		free(request);
	STORE(request_shared, (MPI_Request)0);
}

/* Whether the MPI gives this one request to everybody, and counts no references to it. */
static bool is_shared(MPI_Request handle)
{
#if defined(OPEN_MPI)
	return handle == CACHED(front->variable("ompi_request_empty"));
#elif defined(MPICH) && !defined(MPI_ABI_VERSION)
	/* The top two bits of a handle give its kind, and 1 is built in. */
	return (unsigned int)handle >> 30 == 1;
#else
	return false;
#endif
}

int request_get_complete(const struct window *window, MPI_Request *handle)
{
	int ret;

	if ((*handle = LOAD(request_shared)))
		return MPI_SUCCESS;
	ret = NEXT(PMPI_Isend)(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, window->shadow_comm, handle);
	if (!ret && is_shared(*handle))
		STORE(request_shared, *handle);
	return ret;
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
