/* SPDX-License-Identifier: MIT */
/* Asks the MPI how a datatype was made, and builds its layout from that. */
#ifndef PTRMA_MPI_DECODE_H
#define PTRMA_MPI_DECODE_H

#include "layout.h"

/*
 * Points *layout to a predefined datatype's, or else to `room`, which is zero at first and is to be
 * cleared afterwards. Returns one of MPI's error classes.
 */
int layout_decode(MPI_Datatype type, struct layout *room, const struct layout **layout);

#endif
