/* SPDX-License-Identifier: MIT */
/* Works out a datatype's layout from its constructors. Extents are always the MPI's own. */
#ifndef PTRMA_MPI_FLATTEN_H
#define PTRMA_MPI_FLATTEN_H

#include "layout.h"

/* `layout` must be all zeroes. Returns one of MPI's error classes. */
int layout_flatten(MPI_Datatype type, struct layout *layout, bool *predefined);

#endif
