/* SPDX-License-Identifier: MIT */
/* While a rank waits inside the library, the MPI must still move the rank's messages. */
#ifndef PTRMA_MPI_PROGRESS_H
#define PTRMA_MPI_PROGRESS_H

/* Before the first window, and after the last. progress_open() returns the MPI's error code. */
int progress_open(void);
void progress_close(void);

/* Runs the MPI's progress engine once. Only while a window exists. */
void progress_mpi(void);

/* Call this between two tries of a call that gave -FI_EAGAIN. */
void progress_before_retry(void);

#endif
