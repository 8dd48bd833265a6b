/* SPDX-License-Identifier: MIT */
#include "core/bands.h"

#include <stdlib.h>

/* It fits a level 2 cache. A get of less than one band stays in frames. */
#define BAND_SIZE (256 * PTRMA_KIB)
/* So that a band gives each column of words a cache line. */
#define ROWS_MIN 8

bool ptrma_bands_pay(const struct ptrma_op *op, const struct ptrma_columns *columns)
{
	const size_t width = columns->count * columns->len;

	return op->result.kind == PTRMA_KIND_READ && (size_t)columns->stride == width &&
	       width <= BAND_SIZE / ROWS_MIN && op->result.len >= BAND_SIZE;
}

/* Of the band at the cursor. All columns have been merged into one iov, whose blocks are rows. */
static size_t len_at(const struct ptrma_op *op, const struct ptrma_cursor *cursor)
{
	return ptrma_min(BAND_SIZE - BAND_SIZE % op->iovs->len, op->result.len - cursor->offset);
}

struct ptrma_request ptrma_bands_next(const struct ptrma_op *op)
{
	const size_t len = len_at(op, &op->next), beyond = op->result.len - op->next.offset - len;

	return (struct ptrma_request){
		.kind = PTRMA_KIND_READ,
		.flags = PTRMA_REQUEST_BULK | (beyond ? 0 : PTRMA_REQUEST_LAST),
		.len_and_context = ptrma_len_and_context(len, op->rx_context),
		.key = op->iovs->key,
		.addr = op->iovs->addr + op->next.offset,
		.beyond = beyond,
	};
}

bool ptrma_bands_expect(struct ptrma_op *op, size_t len)
{
	if (ptrma_cursor_at_end(&op->fetched, op) || len != len_at(op, &op->fetched))
		return false;
	op->band.len = len;
	if (!op->band.data && !(op->band.data = malloc(BAND_SIZE)))
		op->result.status = PTRMA_NO_MEMORY;
	return true;
}
