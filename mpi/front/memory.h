/* SPDX-License-Identifier: MIT */
/* MPI_Alloc_mem() and MPI_Free_mem(). Each returns false if the call is the MPI's. */
#ifndef PTRMA_MPI_MEMORY_H
#define PTRMA_MPI_MEMORY_H

#include "interface.h"

bool memory_allocate(intptr_t size, word info, void *result);
bool memory_free(void *base);

#endif
