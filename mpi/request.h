/* SPDX-License-Identifier: MIT */
/* The request of a one-sided call is a generalized one, which an asynchronous flush completes. */
#ifndef PTRMA_MPI_REQUEST_H
#define PTRMA_MPI_REQUEST_H

struct window;
struct request;

#include <mpi.h>

/* For what has been posted to the rank so far. An error has been raised. */
int request_start(const struct window *window, const char *call, int rank, MPI_Request *handle);
/* With 0 or a negative libfabric code. */
void request_complete(struct request *request, int code);

#endif
