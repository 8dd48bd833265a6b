/* SPDX-License-Identifier: MIT */
/* Which requests are of one-sided calls, so that a wait for them can be timed as a window call. */
#ifndef PTRMA_MPI_REQUESTS_H
#define PTRMA_MPI_REQUESTS_H

#include "calls.h"

struct watched;

/* Takes the address of its handle. */
void requests_remember(const void *request);

/* Before a call that waits or tests. NULL if none of its requests is one-sided. */
struct watched *requests_watch(enum call call, const word *arguments);

/* After that call. Frees `watched`, and returns whether the call has ended any of them. */
bool requests_forget_ended(struct watched *watched);

#endif
