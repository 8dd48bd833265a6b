/* SPDX-License-Identifier: MIT */
/* The environment in which a job's ranks get libptrma-mpi. share/modulefile.in sets the same. */
#ifndef PTRMA_TOOL_PRELOAD_H
#define PTRMA_TOOL_PRELOAD_H

#include "tool.h"

/*
 * Sets up this process's environment, be it a rank or a launcher. Prints an error and returns false
 * if it cannot.
 */
bool preload_set_up(void);

/* Like setenv(), but without memory it ends the program. */
void set_variable(const char *name, const char *value);

#endif
