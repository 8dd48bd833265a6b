/* SPDX-License-Identifier: MIT */
/* Loading the back end, and with it the provider. Both lie beside the front. */
#ifndef PTRMA_MPI_LOAD_H
#define PTRMA_MPI_LOAD_H

#include "interface.h"

/* The one for this ABI. NULL if it is not there or does not load. */
const struct backend *load_backend(const char *abi, const struct front *front,
				   struct failure *failure);

/* NULL until that has succeeded. */
const struct backend *load_result(void);

#endif
