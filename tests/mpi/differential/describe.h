/* SPDX-License-Identifier: MIT */
/* Prints parts of a program on standard error, for whoever has to understand a failure. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_DESCRIBE_H
#define PTRMA_TESTS_DIFFERENTIAL_DESCRIBE_H

#include "program.h"

void describe_program(const struct program *program);
void describe_round(const struct round *round);
void describe_operation(const struct operation *operation);
/* The steps that write on or around this byte of a rank's window. */
void describe_writers(const struct round *round, int rank, long offset);

#endif
