/* SPDX-License-Identifier: MIT */
/* The environment in which a job's ranks get libptrma-mpi. share/modulefile.in sets the same. */
#ifndef PTRMA_TOOL_PRELOAD_H
#define PTRMA_TOOL_PRELOAD_H

#include "tool.h"

/* For a rank of Open MPI's mpirun, or any other process. False, after a complaint, if it cannot be.
 */
bool preload_set_up(void);

/* Like setenv(), but without memory it ends the program. */
void set_variable(const char *name, const char *value);

#endif
