/* SPDX-License-Identifier: MIT */
/*
 * A large get of columns that lie side by side in private memory, while their owner computes. The
 * kernel copies them row by row into a buffer, from which we pick them. The owner's thread would
 * have to gather them on half of a CPU at best.
 */
#ifndef PTRMA_LOCAL_ROWS_H
#define PTRMA_LOCAL_ROWS_H

#include "local/access.h"
#include "local/columns.h"

bool ptrma_rows_pay(const struct ptrma_columns *columns, const struct ptrma_local_peer *peer);
/* With the mutex, inside the handle. Returns as ptrma_local_access() does. */
int ptrma_rows_get(const struct ptrma_columns *columns, const struct ptrma_handle *handle);

#endif
