/* SPDX-License-Identifier: MIT */
#ifndef PTRMA_MPI_RECORD_H
#define PTRMA_MPI_RECORD_H

#include "timing.h"

/* Appends a rank's line to FI_PTRMA_STATS, if that is set. ptrma(1) has its format. */
void record_append(const struct profile *profile, bool final);

#endif
