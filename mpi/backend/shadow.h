/* SPDX-License-Identifier: MIT */
/*
 * The handle that the program gets is that of the window's shadow: a real window of the MPI, with
 * the caller as its only member. The shadow carries no data, but keeps the attributes, the name,
 * the info and the error handler.
 */
#ifndef PTRMA_MPI_SHADOW_H
#define PTRMA_MPI_SHADOW_H

#include "pmpi.h"

#include <stdbool.h>

struct window;

/* Local. Sets the window's handle. */
int shadow_open(struct window *window, MPI_Info info, MPI_Comm comm);
int shadow_close(struct window *window, MPI_Win *handle);
bool shadows_exist(void);
/* Once the MPI has ended, and taken them with it. */
void shadows_forget(void);

#endif
