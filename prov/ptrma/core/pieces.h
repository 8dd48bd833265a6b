/* SPDX-License-Identifier: MIT */
/* Requests that carry several small blocks of one operation, as a strided transfer has them. */
#ifndef PTRMA_CORE_PIECES_H
#define PTRMA_CORE_PIECES_H

#include "core/request.h"

/*
 * For a strided operation that is to go as frames. If its pieces are narrow columns, it merges
 * those that share a cache line. The target then visits each line once, and we transpose to or from
 * frames. If they are to go in bands, it merges all.
 */
void ptrma_pieces_merge(struct ptrma_op *op, bool has_bulk);

/* The request for a listed operation's next blocks; false unless two or more can share one. */
bool ptrma_pieces_next(const struct ptrma_op *op, struct ptrma_request *request);
/* Writes that request and its payload, and returns where the operation goes on. */
struct ptrma_cursor ptrma_pieces_write(const struct ptrma_request *request,
				       const struct ptrma_op *op, char *frame);
/* Hands a reply's data to the next blocks. False if they do not add up to it. */
bool ptrma_pieces_scatter(struct ptrma_op *op, const char *data, size_t len);

/*
 * At the target, after ptrma_request_check(): judges the pieces, by their extent if that can
 * decide. `for_op` keeps what is known from one of an operation's frames to the next.
 */
enum ptrma_status ptrma_pieces_probe(const struct ptrma_request *request,
				     const struct ptrma_region *region, const char *payload,
				     struct ptrma_probed *known, struct ptrma_probed *for_op,
				     int *maps_fd);
void ptrma_pieces_apply(const struct ptrma_request *request, const struct ptrma_region *region,
			const char *payload, char *result);

#endif
