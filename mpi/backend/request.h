/* SPDX-License-Identifier: MIT */
/* The request of a one-sided call is a generalized one, which its operations' entries complete. */
#ifndef PTRMA_MPI_REQUEST_H
#define PTRMA_MPI_REQUEST_H

struct window;
struct request;

#include "pmpi.h"

#include <stdbool.h>

/* With one step to go, which is the caller's. NULL without memory. */
struct request *request_start(const struct window *window, const char *call, MPI_Request *handle);
void request_add_step(struct request *request);
/* With 0 or a negative libfabric code. The last step completes the request. */
void request_end_step(struct request *request, int code);

/* Whether any is incomplete. */
bool requests_pending(void);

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
