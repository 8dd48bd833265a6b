/* SPDX-License-Identifier: MIT */
#include "core/pieces.h"

/* A probe faults in the gaps too. */
#define EXTENT_PROBED_WHOLE (64 * PTRMA_KIB)

PTRMA_OUT_OF_LINE bool ptrma_pieces_next(const struct ptrma_op *op, struct ptrma_request *request)
{
	const struct ptrma_iov *first = &op->iovs[op->next.iov], *iov = first;
	const struct ptrma_iov *end = op->iovs + op->iov_count;
	/* So that one hold of the stripes serves all of an atomic's. */
	uint64_t most = ptrma_kind_is_atomic(op->result.kind) ? PTRMA_STRIPE_SPAN : UINT32_MAX;
	uint64_t low = UINT64_MAX, high = 0, len = 0, room = PTRMA_INLINE_MAX;

	if (op->next.offset || op->result.kind == PTRMA_KIND_COMPARE_ATOMIC)
		return false;
	for (; iov < end && sizeof(struct ptrma_piece) + iov->len <= room; iov++) {
		uint64_t new_low = ptrma_min(low, iov->addr);
		uint64_t new_high = ptrma_max(high, iov->addr + iov->len);

		if (new_high - new_low > most)
			break;
		low = new_low;
		high = new_high;
		len += iov->len;
		room -= sizeof(struct ptrma_piece) + iov->len;
	}
	if (iov - first < 2)
		return false;
	*request = (struct ptrma_request){
		.kind = (uint8_t)op->result.kind,
		.flags = PTRMA_REQUEST_PIECES | (iov == end ? PTRMA_REQUEST_LAST : 0) |
			 (op->by_frames ? PTRMA_REQUEST_PROBE : 0),
		.op = op->op,
		.datatype = op->datatype,
		.len = (uint32_t)len,
		.context = op->rx_context,
		.key = first->key,
		.addr = low,
		.pieces = { (uint32_t)(iov - first), (uint32_t)(high - low) },
	};
	return true;
}

PTRMA_OUT_OF_LINE void ptrma_pieces_write(const struct ptrma_request *request,
					  const struct ptrma_op *op, char *frame)
{
	const struct ptrma_iov *iov = &op->iovs[op->next.iov];
	char *list = frame + sizeof(*request), *data = list + ptrma_request_list_len(request);

	memcpy(frame, request, sizeof(*request));
	for (uint32_t i = 0; i < request->pieces.count; i++, iov++) {
		const struct ptrma_piece piece = { (uint32_t)(iov->addr - request->addr),
						   (uint32_t)iov->len };

		memcpy(list + i * sizeof(piece), &piece, sizeof(piece));
		if (iov->operand) {
			ptrma_copy(data, iov->operand, piece.len);
			data += piece.len;
		}
	}
}

PTRMA_OUT_OF_LINE bool ptrma_pieces_scatter(struct ptrma_op *op, const char *data, size_t len)
{
	while (len && !ptrma_cursor_at_end(&op->fetched, op)) {
		const struct ptrma_iov *iov = &op->iovs[op->fetched.iov];
		size_t part = ptrma_min(len, iov->len - op->fetched.offset);

		ptrma_copy(iov->result + op->fetched.offset, data, part);
		ptrma_cursor_advance(&op->fetched, op, part);
		data += part;
		len -= part;
	}
	return !len;
}

/*
 * Piece `index` as a plain request, given the bytes of those before it. False if it leaves the
 * bounds in the header, which is checked at every reading: a peer can still write to a shared ring.
 */
static bool read_piece(const struct ptrma_request *request, const char *list, uint32_t index,
		       uint32_t before, struct ptrma_request *plain)
{
	struct ptrma_piece piece;

	memcpy(&piece, list + index * sizeof(piece), sizeof(piece));
	*plain = *request;
	plain->flags = PTRMA_REQUEST_LAST | (request->flags & PTRMA_REQUEST_PROBE);
	plain->addr += piece.offset;
	plain->len = piece.len;
	return piece.len <= request->len - before &&
	       (uint64_t)piece.offset + piece.len <= request->pieces.extent &&
	       (!ptrma_kind_is_atomic(request->kind) ||
		ptrma_atomic_fits(request->datatype, piece.len));
}

PTRMA_OUT_OF_LINE enum ptrma_status ptrma_pieces_probe(const struct ptrma_request *request,
						       const struct ptrma_region *region,
						       const char *payload,
						       struct ptrma_probed *known)
{
	enum ptrma_status status = PTRMA_OK;
	struct ptrma_request plain;
	uint32_t done = 0;

	/* One call for all. A no may be about a gap, and so decides nothing. */
	if (known && request->pieces.extent <= EXTENT_PROBED_WHOLE)
		ptrma_request_probe(request, region, known);
	for (uint32_t i = 0; i < request->pieces.count && !status; i++, done += plain.len) {
		if (!read_piece(request, payload, i, done, &plain))
			return PTRMA_PROTOCOL;
		/* Any other region that has the extent has all that lies within. */
		if (ptrma_region_unbounded(region))
			status = ptrma_request_check(&plain, region);
		if (!status)
			status = ptrma_request_probe(&plain, region, known);
	}
	return status || done == request->len ? status : PTRMA_PROTOCOL;
}

PTRMA_OUT_OF_LINE void ptrma_pieces_apply(const struct ptrma_request *request,
					  const struct ptrma_region *region, const char *payload,
					  char *result)
{
	const char *data = payload + ptrma_request_list_len(request);
	unsigned int inputs = ptrma_kind_inputs(request->kind, request->op);
	struct ptrma_request plain;

	for (uint32_t i = 0, done = 0;
	     i < request->pieces.count && read_piece(request, payload, i, done, &plain);
	     i++, done += plain.len)
		ptrma_request_apply(&plain, region, data + done * inputs,
				    result ? result + done : NULL);
}
