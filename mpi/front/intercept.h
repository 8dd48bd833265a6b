/* SPDX-License-Identifier: MIT */
#ifndef PTRMA_MPI_INTERCEPT_H
#define PTRMA_MPI_INTERCEPT_H

#include "calls.h"

/* Carries out a call that needs more of the front than a jump. */
int intercept(enum call call, const word *arguments);

/* What must precede a call of KIND_LIFETIME, even if a profiler takes it past intercept(). */
void intercept_enter(enum call call);

/* What must follow a call even if a profiler has taken it past intercept(). Returns `ret`. */
int intercept_return(enum call call, int ret);

#endif
