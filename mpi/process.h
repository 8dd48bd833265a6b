/* SPDX-License-Identifier: MIT */
/* The job that the process belongs to. */
#ifndef PTRMA_MPI_PROCESS_H
#define PTRMA_MPI_PROCESS_H

#include <mpi.h>
#include <stdbool.h>

/* Between MPI_Init() and MPI_Finalize(). */
bool process_has_world_model(void);
bool process_has_sessions(void);

/*
 * NULL if all of the group were started together with the caller. Otherwise the reason, in words,
 * and in `first_own` the lowest rank that was. It does not communicate.
 */
const char *process_find_other_job(MPI_Group group, int *first_own);

#endif
