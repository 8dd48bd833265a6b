/* SPDX-License-Identifier: MIT */
/* The library's own environment variables. */
#ifndef PTRMA_MPI_SETTING_H
#define PTRMA_MPI_SETTING_H

#include <stdbool.h>

/* False by default, and for a value that is refused. The first of those gets a message. */
bool setting_is_on(const char *name);

#endif
