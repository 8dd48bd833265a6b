/* SPDX-License-Identifier: MIT */
/*
 * A rank that waits in any call of the MPI serves ptrma from the MPI's own progress loop, so that
 * its peers wake no thread, and on this host need no system call. So does a rank that is busy with
 * calls on such a window. An MPI without such a hook loses only speed.
 */
#ifndef PTRMA_MPI_SERVE_H
#define PTRMA_MPI_SERVE_H

#include "window.h"

void serve_add(struct window *window);
/* Harmless for a window that was not added. */
void serve_remove(struct window *window);
void serve_in_call(void);
/* Whether Open MPI's loop has turned since the last call. MPICH's may leave a transport out. */
bool serve_take_turned(void);
/* Before MPI_Finalize(), in which MPICH waits for the hook before it deletes any attribute. */
void serve_end(void);
/* Once the MPI has ended. */
void serve_forget(void);

#endif
