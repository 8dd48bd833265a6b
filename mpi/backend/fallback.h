/* SPDX-License-Identifier: MIT */
/*
 * Windows that ptrma cannot serve but the MPI may. Each function returns true, and fills in the
 * reason, if the window must be left to the MPI.
 */
#ifndef PTRMA_MPI_FALLBACK_H
#define PTRMA_MPI_FALLBACK_H

#include "interface.h"

#include <stdbool.h>
#include <stddef.h>

bool fallback_for_gpu(struct failure *failure);
bool fallback_for_memory(const void *base, size_t len, struct failure *failure);

#endif
