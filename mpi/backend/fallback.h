/* SPDX-License-Identifier: MIT */
/* What ptrma cannot carry but the MPI may. Each is true, with the reason, if the MPI is to. */
#ifndef PTRMA_MPI_FALLBACK_H
#define PTRMA_MPI_FALLBACK_H

#include "interface.h"

#include <stdbool.h>
#include <stddef.h>

bool fallback_for_gpu(struct failure *failure);
bool fallback_for_memory(const void *base, size_t len, struct failure *failure);

#endif
