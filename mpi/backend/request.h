/* SPDX-License-Identifier: MIT */
/* The request of a one-sided call, which the completion entries of its operations complete. */
#ifndef PTRMA_MPI_REQUEST_H
#define PTRMA_MPI_REQUEST_H

#include "pmpi.h"
#include "table.h"

#include <stdbool.h>

struct request {
	MPI_Request handle;
	MPI_Win win;
	const char *call;
	atomic_int ops_left;
	atomic_int ops_set_aside; /* of those */
	atomic_int refs;	  /* from the MPI, the operations, and `found` */
	atomic_int code;	  /* the first error */
	bool is_found, reported;
	bool is_claimed;      /* by a wait, which counts as one of its operations */
	struct request *next; /* in one list of request.c or grequest.c */
};

extern atomic_size_t requests_incomplete __attribute__((visibility("hidden")));
/* Those that the MPI has not been told are complete, by handle. */
extern struct table requests_open __attribute__((visibility("hidden")));
/* The failed requests that were freed before their error was reported. */
extern struct request *_Atomic requests_lost __attribute__((visibility("hidden")));

static inline bool requests_pending(void)
{
	return requests_incomplete;
}

void request_add_op(struct request *request);
/* `code` is 0 or a negative libfabric code. The last operation completes the request. */
void request_end_op(struct request *request, int code);

/*
 * For an operation that has succeeded, but is to count as under way until the second call. A wait
 * that comes before then can still keep its request from the MPI.
 */
void request_set_op_aside(struct request *request);
void requests_end_ops_set_aside(void);

/*
 * Drops a reference: MPI_Request_free() may come before the operations complete. This is also the
 * generalized request's free function.
 */
int request_release(void *state);

/* Frees the window's requests in `requests_lost`, and returns the error of one of them, or 0. */
int request_take_lost_error(MPI_Win win);

#endif
