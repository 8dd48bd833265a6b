/* SPDX-License-Identifier: MIT */
/* Gives a request to the MPI as a generalized request, and reports its error to the program. */
#ifndef PTRMA_MPI_GREQUEST_H
#define PTRMA_MPI_GREQUEST_H

#include "request.h"
#include "window.h"

/*
 * The request starts with one operation counted, which the caller ends once it has posted the
 * others. Returns NULL without memory.
 */
struct request *request_start(const struct window *window, const char *call, MPI_Request *handle);

/* A request that is complete already, and takes no allocation in the MPI if that can be helped. */
int request_get_complete(const struct window *window, MPI_Request *handle);
/* That request, if there is one for all; else 0. */
extern MPI_Request _Atomic request_shared __attribute__((visibility("hidden")));

/*
 * A wait may claim a request of ours that is incomplete, and so keep it from the MPI. Once its
 * operations are done, request_reclaim() takes it back for the next call and returns true. If it
 * has failed, or `to_mpi` says so, it is completed instead, and the MPI's wait must follow.
 */
struct request *request_claim(MPI_Request handle);
bool request_reclaim(struct request *request, bool to_mpi);

static inline bool request_is_done(const struct request *claimed)
{
	return claimed->ops_left == 1;
}

/* Before the last window goes, and after the MPI has ended. */
void requests_free_spare(void);
void requests_forget(void);

/*
 * Call this after the MPI's wait or test, with its result in `ret`. Raises the errors of the
 * requests that it found complete, and returns the result for the program.
 */
int request_report(int ret);
/* The same for a call that has filled `count` statuses, and reports errors in them. */
int request_report_in_statuses(int ret, int count, MPI_Status *statuses);

/*
 * Returns `code`. If that is 0, returns the error of a request on the window that failed and was
 * freed without a wait.
 */
static inline int request_add_lost_error(const struct window *window, int code)
{
	int lost_code;

	/* What the caller has just completed may still be in the queue. */
	if (requests_pending())
		fabric_poll();
	lost_code = requests_lost ? request_take_lost_error(window->handle) : 0;
	return code ? code : lost_code;
}

#endif
