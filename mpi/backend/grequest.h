/* SPDX-License-Identifier: MIT */
/* Gives a request to the MPI as a generalized request, and reports its error to the program. */
#ifndef PTRMA_MPI_GREQUEST_H
#define PTRMA_MPI_GREQUEST_H

#include "request.h"
#include "window.h"

/* With one step to go, which is the caller's. NULL without memory. */
struct request *request_start(const struct window *window, const char *call, MPI_Request *handle);

/*
 * After a call of the MPI that waits or tests: raises the errors of the requests that it found
 * complete, and returns what that call is to. `ret` is what the MPI's returned.
 */
int request_report(int ret);
/* The same for a call that has filled `count` statuses, and reports errors in them. */
int request_report_in_statuses(int ret, int count, MPI_Status *statuses);

/* `code`, or else that of a request on the window that failed and was freed without a wait. */
int request_add_lost_error(const struct window *window, int code);

#endif
