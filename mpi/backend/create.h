/* SPDX-License-Identifier: MIT */
/* Creating a window, in the steps of struct backend. It is ptrma's for all ranks, or for none. */
#ifndef PTRMA_MPI_CREATE_H
#define PTRMA_MPI_CREATE_H

#include "interface.h"

struct attempt *create_prepare(const struct creation *creation, struct failure *failure);
bool create_open(struct attempt *attempt);
void create_finish(struct attempt *attempt);

#endif
