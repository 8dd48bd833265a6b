/* SPDX-License-Identifier: MIT */
/*
 * A get of columns that together are whole rows, as in a transpose. The target sends bands of rows
 * as the plain bytes that they are, with no copy, and the origin transposes each as it arrives.
 */
#ifndef PTRMA_CORE_BANDS_H
#define PTRMA_CORE_BANDS_H

#include "core/request.h"
#include "local/columns.h"

/* For an operation with these columns, on a link that has bulk transfers. */
bool ptrma_bands_pay(const struct ptrma_op *op, const struct ptrma_columns *columns);

struct ptrma_request ptrma_bands_next(const struct ptrma_op *op);

/*
 * For the reply that announces `len` bytes: false if no band has that length. Otherwise they are to
 * go to op->band.data. That is NULL, and the operation has failed, if there is no memory.
 */
bool ptrma_bands_expect(struct ptrma_op *op, size_t len);

#endif
