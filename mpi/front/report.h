/* SPDX-License-Identifier: MIT */
/*
 * The screen of `ptrma run --measure` and `--report`. Rank 0 gathers the ranks' timings through the
 * MPI, so that no file system need be shared. These do nothing unless a report was asked for.
 */
#ifndef PTRMA_MPI_REPORT_H
#define PTRMA_MPI_REPORT_H

/* After MPI_Init(), once or more. The report comes within MPI_Finalize(). */
void report_begin(void);

/* Before MPI_Session_finalize(). */
void report_end_session(void);

#endif
