/* SPDX-License-Identifier: MIT */
#include "core/pieces.h"

#include "core/bands.h"
#include "local/order.h"
#include "local/strided.h"

/* A probe faults in the gaps too. */
#define EXTENT_PROBED_WHOLE (64 * PTRMA_KIB)
/* A probe of so many pages costs more than Linux 6.11's query for one mapping. */
#define EXTENT_WORTH_A_QUERY (16 * PTRMA_KIB)
/* Asking for the mappings costs as much as so many probes, and more before Linux 6.11. */
#define WORTH_MAPPINGS 32
/* CPUs fetch cache lines in pairs. */
#define MERGED_WIDTH (2 * PTRMA_CACHE_LINE)

PTRMA_OUT_OF_LINE void ptrma_pieces_merge(struct ptrma_op *op, bool has_bulk)
{
	const size_t len = op->iovs->len;
	size_t most = MERGED_WIDTH / len;
	struct ptrma_columns columns;
	unsigned int merged = 0;

	if (most < 2 || op->iov_count < 2 || op->next.iov || op->next.offset ||
	    (ptrma_kind_is_atomic(op->result.kind) &&
	     (op->result.kind != PTRMA_KIND_ATOMIC || ptrma_datatypes[op->datatype].locate)) ||
	    !ptrma_columns_of(op->iovs, op->strides, op->iov_count, &columns))
		return;
	op->band.is_used = has_bulk && ptrma_bands_pay(op, &columns);
	if (op->band.is_used)
		most = op->iov_count;
	op->column.len = len;
	op->column.distance = columns.buffer.column;
	for (size_t first = 0; first < op->iov_count; first += most, merged++) {
		op->iovs[merged] = op->iovs[first];
		op->iovs[merged].len = op->iovs[merged].reach =
			len * ptrma_min(most, op->iov_count - first);
	}
	op->iov_count = merged;
}

/* What a request has taken so far. */
struct filling {
	struct ptrma_extent extent;
	uint64_t most; /* of the extent */
	uint64_t room, blocks;
};

/* Returns how many of the blocks fit. */
static uint64_t fill(struct filling *filling, const struct ptrma_iov *first,
		     const struct fi_ptrma_stride *stride)
{
	uint64_t count = stride->count;
	struct ptrma_extent extent;

	if (!count || sizeof(struct ptrma_piece) + first->len > filling->room)
		return 0;
	if (count > 1)
		count = ptrma_blocks_within(
			filling->most, first->len,
			ptrma_min(count, (filling->room - sizeof(struct ptrma_piece)) / first->len),
			stride->addr);
	extent = ptrma_extent_with(filling->extent, first->addr, first->len, count, stride->addr);
	if (extent.high - extent.low > filling->most)
		return 0;
	filling->extent = extent;
	filling->room -= sizeof(struct ptrma_piece) + count * first->len;
	filling->blocks += count;
	return count;
}

PTRMA_OUT_OF_LINE bool ptrma_pieces_next(const struct ptrma_op *op, struct ptrma_request *request)
{
	/* So that one hold of the stripes serves all of an atomic's. */
	struct filling filling = { PTRMA_NO_EXTENT,
				   ptrma_kind_is_atomic(op->result.kind) ? PTRMA_STRIPES_EXTENT
									 : INT32_MAX,
				   .room = PTRMA_INLINE_MAX };
	struct ptrma_cursor cursor = op->next;
	uint32_t pieces = 0, len = 0;

	if (op->result.kind == PTRMA_KIND_COMPARE_ATOMIC)
		return false;
	/* Only the last piece may be a part of its iov. */
	do {
		const struct ptrma_iov first = ptrma_op_rest_at(op, &cursor);
		const struct fi_ptrma_stride stride = ptrma_op_blocks_at(op, &cursor);
		uint64_t bytes = fill(&filling, &first, &stride) * first.len;

		if (!bytes)
			break;
		pieces++;
		len += (uint32_t)bytes;
		ptrma_cursor_advance(&cursor, op, bytes);
	} while (!cursor.offset && !ptrma_cursor_at_end(&cursor, op));
	if (filling.blocks < 2 && !op->column.len)
		return false;
	*request = (struct ptrma_request){
		.kind = (uint8_t)op->result.kind,
		.flags = PTRMA_REQUEST_PIECES |
			 (ptrma_cursor_at_end(&cursor, op) ? PTRMA_REQUEST_LAST : 0) |
			 (op->by_frames ? PTRMA_REQUEST_PROBE : 0),
		.op = op->op,
		.datatype = op->datatype,
		.len = len,
		.context = op->rx_context,
		.key = op->iovs->key,
		.addr = filling.extent.low,
		.pieces = { pieces, (uint32_t)(filling.extent.high - filling.extent.low) },
	};
	return true;
}

/* Whole blocks, between a frame and the operation's buffer. */
static void copy_blocks(const struct ptrma_op *op, char *data, struct ptrma_matrix buffer,
			size_t len, size_t count, bool to_frame)
{
	const size_t part = op->column.len ? op->column.len : len;
	const struct ptrma_matrix frame = { data, (ptrdiff_t)len, (ptrdiff_t)part };

	assert(buffer.at);
	/* The commonest case by far, in a batch. */
	if (count == 1 && part == len) {
		ptrma_copy(to_frame ? data : buffer.at, to_frame ? buffer.at : data, len);
		return;
	}
	buffer.column = op->column.distance;
	ptrma_copy_matrix(to_frame ? frame : buffer, to_frame ? buffer : frame, part, count,
			  len / part);
}

/* As many of the whole blocks at the cursor as `len` bytes hold. */
static struct fi_ptrma_stride blocks_in(const struct ptrma_op *op,
					const struct ptrma_cursor *cursor, uint64_t len)
{
	struct fi_ptrma_stride stride = ptrma_op_blocks_at(op, cursor);

	if (stride.count * op->iovs[cursor->iov].len > len)
		stride.count = len / op->iovs[cursor->iov].len;
	return stride;
}

PTRMA_OUT_OF_LINE struct ptrma_cursor ptrma_pieces_write(const struct ptrma_request *request,
							 const struct ptrma_op *op, char *frame)
{
	char *list = frame + sizeof(*request), *data = list + ptrma_request_list_len(request);
	struct ptrma_cursor cursor = op->next;

	memcpy(frame, request, sizeof(*request));
	for (uint64_t done = 0, bytes; done < request->len; done += bytes) {
		const struct ptrma_iov first = ptrma_op_rest_at(op, &cursor);
		const struct fi_ptrma_stride stride = blocks_in(op, &cursor, request->len - done);
		const struct ptrma_piece piece = { (uint32_t)(first.addr - request->addr),
						   stride.count > 1 ? (int32_t)stride.addr : 0,
						   (uint16_t)first.len, (uint16_t)stride.count };

		memcpy(list, &piece, sizeof(piece));
		list += sizeof(piece);
		if (first.operand)
			copy_blocks(op, data + done,
				    (struct ptrma_matrix){ (char *)first.operand,
							   .row = stride.operand },
				    piece.len, piece.count, true);
		bytes = (uint64_t)piece.len * piece.count;
		ptrma_cursor_advance(&cursor, op, bytes);
	}
	return cursor;
}

PTRMA_OUT_OF_LINE bool ptrma_pieces_scatter(struct ptrma_op *op, const char *data, size_t len)
{
	while (len && !ptrma_cursor_at_end(&op->fetched, op)) {
		const struct ptrma_iov rest = ptrma_op_rest_at(op, &op->fetched);
		const struct fi_ptrma_stride stride = blocks_in(op, &op->fetched, len);
		size_t block = ptrma_min(len, rest.len), count = ptrma_max(stride.count, 1);

		if (op->column.len && !stride.count)
			return false;
		copy_blocks(op, (char *)data,
			    (struct ptrma_matrix){ rest.result, .row = stride.result }, block,
			    count, false);
		ptrma_cursor_advance(&op->fetched, op, block * count);
		data += block * count;
		len -= block * count;
	}
	return !len;
}

/*
 * Piece `index`, given the bytes of those before it. False if it leaves the bounds in the header,
 * which is checked at every reading: a peer can still write to a shared ring.
 */
static bool read_piece(const struct ptrma_request *request, const char *list, uint32_t index,
		       uint32_t before, struct ptrma_piece *piece)
{
	int64_t last;

	memcpy(piece, list + index * sizeof(*piece), sizeof(*piece));
	last = piece->offset + (piece->count - 1) * (int64_t)piece->stride;
	return piece->count && piece->len &&
	       (uint32_t)piece->len * piece->count <= request->len - before && last >= 0 &&
	       ptrma_max(piece->offset, (uint64_t)last) + piece->len <= request->pieces.extent &&
	       (!ptrma_kind_is_atomic(request->kind) ||
		ptrma_atomic_fits(request->datatype, piece->len));
}

/* Judges each block as a request of its own. */
static enum ptrma_status probe_blocks(const struct ptrma_request *request,
				      const struct ptrma_region *region,
				      const struct ptrma_piece *piece, struct ptrma_probed *known)
{
	struct ptrma_request plain = *request;
	enum ptrma_status status = PTRMA_OK;

	plain.flags = PTRMA_REQUEST_LAST | (request->flags & PTRMA_REQUEST_PROBE);
	plain.addr += piece->offset;
	plain.len = piece->len;
	for (uint32_t i = 0; i < piece->count && !status;
	     i++, plain.addr += (uint64_t)piece->stride) {
		status = ptrma_request_check(&plain, region);
		if (!status)
			status = ptrma_request_probe(&plain, region, known);
	}
	return status;
}

/* A no may be about a gap, and so decides nothing. */
static bool extent_is_usable(const struct ptrma_request *request, const struct ptrma_region *region,
			     struct ptrma_probed *known, struct ptrma_probed *for_op, int *maps_fd)
{
	const char *memory = ptrma_region_at(region, request->addr);
	bool write = ptrma_kind_inputs(request->kind, request->op);
	uint64_t extent = request->pieces.extent;
	const bool is_narrow = extent <= EXTENT_PROBED_WHOLE;

	if (region->attached && !ptrma_ranges_cover(region->attached, request->addr, extent))
		return false;
	if (!ptrma_request_needs_probe(request, region, known) ||
	    ptrma_probed_covers(for_op, memory, extent, write) ||
	    (known && ptrma_probed_covers(known, memory, extent, write)))
		return true;
	if (is_narrow ? extent > EXTENT_WORTH_A_QUERY && *maps_fd != PTRMA_MAPS_ARE_SLOW
		      : request->len >= WORTH_MAPPINGS * sizeof(uint64_t))
		ptrma_memory_probe_mappings(maps_fd, for_op, memory, extent, write);
	return ptrma_probed_covers(for_op, memory, extent, write) ||
	       (is_narrow && !ptrma_request_probe(request, region, known));
}

PTRMA_OUT_OF_LINE enum ptrma_status ptrma_pieces_probe(const struct ptrma_request *request,
						       const struct ptrma_region *region,
						       const char *payload,
						       struct ptrma_probed *known,
						       struct ptrma_probed *for_op, int *maps_fd)
{
	bool usable = extent_is_usable(request, region, known, for_op, maps_fd);
	enum ptrma_status status = PTRMA_OK;
	struct ptrma_piece piece;
	uint32_t done = 0;

	for (uint32_t i = 0; i < request->pieces.count && !status; i++) {
		if (!read_piece(request, payload, i, done, &piece))
			return PTRMA_PROTOCOL;
		if (!usable)
			status = probe_blocks(request, region, &piece, known);
		done += (uint32_t)piece.len * piece.count;
	}
	return status || done == request->len ? status : PTRMA_PROTOCOL;
}

PTRMA_OUT_OF_LINE void ptrma_pieces_apply(const struct ptrma_request *request,
					  const struct ptrma_region *region, const char *payload,
					  char *result)
{
	const char *data = payload + ptrma_request_list_len(request);
	char *memory = ptrma_region_at(region, request->addr);
	bool writes = ptrma_kind_inputs(request->kind, request->op);
	bool aliased = ptrma_kind_is_atomic(request->kind) &&
		       ptrma_region_aliased(region, request->addr, request->pieces.extent);
	struct ptrma_piece piece;

	for (uint32_t i = 0, done = 0;
	     i < request->pieces.count && read_piece(request, payload, i, done, &piece);
	     i++, done += (uint32_t)piece.len * piece.count) {
		ptrma_apply_blocks(request->kind,
				   (struct ptrma_operands){ request->op, request->datatype,
							    writes ? data + done : NULL, NULL,
							    result ? result + done : NULL },
				   memory + piece.offset, piece.len,
				   &(struct fi_ptrma_stride){ piece.count, piece.stride, piece.len,
							      piece.len },
				   aliased);
		/* The pieces of a batch are operations of their own. */
		ptrma_order_writes();
	}
}
