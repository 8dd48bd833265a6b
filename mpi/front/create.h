/* SPDX-License-Identifier: MIT */
#ifndef PTRMA_MPI_FRONT_CREATE_H
#define PTRMA_MPI_FRONT_CREATE_H

#include "calls.h"

/* Collective. False if the window is to be the MPI's, which then also reports wrong arguments. */
bool create_on_ptrma(enum call call, const word *arguments);

/* Loads the back end, as the first window does. NULL if that fails. */
const struct backend *create_load_backend(struct failure *failure);

#endif
