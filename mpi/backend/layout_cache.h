/* SPDX-License-Identifier: MIT */
/* The layout of each datatype that is in use. An int result is one of MPI's error classes. */
#ifndef PTRMA_MPI_LAYOUT_CACHE_H
#define PTRMA_MPI_LAYOUT_CACHE_H

#include "predefined.h"

/* NULL unless the layout is known. It lasts until the datatype is freed. */
const struct layout *layout_find(MPI_Datatype type);

/* If that points *layout to `room`, the caller clears it afterwards. */
int layout_get(MPI_Datatype type, struct layout *room, const struct layout **layout);

/* Once the MPI has ended, and taken its datatypes with it. */
void layouts_forget(void);

#endif
