/* SPDX-License-Identifier: MIT */
#include "local/rows.h"

#include "util/lock.h"

#include <stdlib.h>

/* It fits a level 2 cache, and gives each column several cache lines at a time. */
#define BUFFER_SIZE (256 * PTRMA_KIB)
/* The kernel takes as long to find a row as to copy so many bytes. */
#define WIDTH_MIN 512
#define WIDTH_MAX (BUFFER_SIZE / 8)
/* Less is as quick through the ring, with its one wake-up. */
#define LEN_MIN (64 * PTRMA_KIB)

bool ptrma_rows_pay(const struct ptrma_columns *columns, const struct ptrma_local_peer *peer)
{
	const size_t width = columns->count * columns->len, len = width * columns->rows;

	return !peer->self && len >= LEN_MIN && len <= PTRMA_LOCAL_BUDGET && width >= WIDTH_MIN &&
	       width <= WIDTH_MAX && !ptrma_local_peer_polls(peer);
}

int ptrma_rows_get(const struct ptrma_columns *columns, const struct ptrma_handle *handle)
{
	const uint64_t width = columns->count * columns->len, stride = (uint64_t)columns->stride;
	const uint64_t address = handle->address + (columns->addr - handle->bounds.start);
	char **buffer = &handle->peer->local->row_buffer;

	assert(ptrma_lock_held(handle->peer->local->lock));
	if (handle->path != PTRMA_LOCAL_COPY ||
	    ptrma_bounds_check(&handle->bounds, columns->addr, (columns->rows - 1) * stride + width,
			       FI_REMOTE_READ) ||
	    !ptrma_copy_is_allowed(handle->peer) || (!*buffer && !(*buffer = malloc(BUFFER_SIZE))))
		return PTRMA_LOCAL_REFUSED;
	for (size_t row = 0, rows; row < columns->rows; row += rows) {
		rows = ptrma_min(ptrma_min(columns->rows - row, BUFFER_SIZE / width),
				 PTRMA_COPY_ROWS_MAX);
		if (!ptrma_copy_rows(handle->peer, *buffer, address + row * stride, width, stride,
				     rows))
			return PTRMA_LOCAL_FAULTED;
		ptrma_copy_matrix(
			(struct ptrma_matrix){ columns->buffer.at +
						       (ptrdiff_t)row * columns->buffer.row,
					       columns->buffer.row, columns->buffer.column },
			(struct ptrma_matrix){ *buffer, (ptrdiff_t)width, (ptrdiff_t)columns->len },
			columns->len, rows, columns->count);
	}
	return PTRMA_OK;
}
