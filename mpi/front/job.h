/* SPDX-License-Identifier: MIT */
/* The beginning and the end of MPI in a process, and the job that the process belongs to. */
#ifndef PTRMA_MPI_JOB_H
#define PTRMA_MPI_JOB_H

#include "calls.h"

/* Carries out a call of KIND_LIFETIME. */
int job_begin_or_end(enum call call, const word *arguments);

/* The functions below need a known ABI. This one is true between MPI_Init() and MPI_Finalize(). */
bool job_has_world_model(void);
bool job_has_sessions(void);

/* The rank among all that were started together, or -1. */
int job_rank(void);

/*
 * Returns NULL if every rank of the communicator is sure to have the front. Otherwise returns the
 * reason, and sets `reporter` to a rank that has the front and should print it. It does not
 * communicate.
 */
const char *job_may_lack_front(word comm, int *reporter);

#endif
