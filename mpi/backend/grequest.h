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
int request_add_lost_error(const struct window *window, int code);

#endif
