/* SPDX-License-Identifier: MIT */
/* The request of a one-sided call, which the completion entries of its operations complete. */
#ifndef PTRMA_MPI_REQUEST_H
#define PTRMA_MPI_REQUEST_H

#include "pmpi.h"

#include <stdbool.h>

struct request {
	MPI_Request handle;
	MPI_Win win;
	const char *call;
	atomic_int steps;
	atomic_int holders; /* the MPI, the steps, and `found`: MPI_Request_free() may come first */
	atomic_int code;    /* the first error */
	bool is_found, reported;
	struct request *next; /* in grequest.c's `found`, or in `requests_lost` */
};

extern atomic_size_t requests_incomplete __attribute__((visibility("hidden")));
/* The failed requests that were freed before their error was reported. */
extern struct request *_Atomic requests_lost __attribute__((visibility("hidden")));

static inline bool requests_pending(void)
{
	return requests_incomplete;
}

void request_add_step(struct request *request);
/* With 0 or a negative libfabric code. The last step completes the request. */
void request_end_step(struct request *request, int code);

/* Drops a reference. It has the type of a generalized request's free function. */
int request_release(void *state);

/* Frees the window's requests in `requests_lost`, and returns the error of one of them, or 0. */
int request_take_lost_error(MPI_Win win);

#endif
