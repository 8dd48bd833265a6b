/* SPDX-License-Identifier: MIT */
/* Random datatypes from every constructor. No byte is in one twice, nor in two of its copies. */
#ifndef PTRMA_TESTS_MPI_RANDOM_TYPE_H
#define PTRMA_TESTS_MPI_RANDOM_TYPE_H

#include "job.h"

void random_seed(int seed);
int random_below(int limit);

/* Committed, and perhaps empty. Made of MPI_INT alone unless `mixed`. */
MPI_Datatype random_type(bool mixed);

#endif
