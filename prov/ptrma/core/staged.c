/* SPDX-License-Identifier: MIT */
/*
 * A staged read is a long one from the private memory of a local peer that polls. The peer copies
 * chunks from the front into its staging buffer, which the origin maps. Whenever no chunk
 * comes, the origin has the kernel copy from the back. So it depends on the peer for nothing, and a
 * late peer writes only to its own buffer. tests/model/staged.pml checks this.
 *
 * Between cores that share a cache, the two plain copies take half the time of the kernel's, which
 * pins every page. Between others they can take four times as long. So the origin times both ways.
 */
#include "core/internal.h"

#include "local/access.h"
#include "local/view.h"
#include "util/memory.h"

#define CHUNK PTRMA_STAGING_CHUNK
#define SLOTS (PTRMA_STAGING_SIZE / CHUNK)
/* One invitation. The peer serves nobody else meanwhile. */
#define PIECE_MAX PTRMA_MIB
/* The kernel copies so much in about the time in which the peer fills its buffer. */
#define KERNEL_STEP (64 * PTRMA_KIB)
/* The origin waits so long for a chunk, and the peer so long for room. */
#define ORIGIN_PATIENCE (3 * PTRMA_US)
#define PEER_PATIENCE (30 * PTRMA_US)

/* Both ends' words have the invitation's number above a count of chunks. */
#define COUNT_MASK UINT64_C(0xffff)

_Static_assert(PIECE_MAX / CHUNK < COUNT_MASK && !(KERNEL_STEP % CHUNK), "whole chunks");
_Static_assert(PIECE_MAX / CHUNK < 1 << count_of(((struct ptrma_local_peer *)NULL)->stages),
	       "a choice for each size");

/* Acquire: the other end has written those chunks, or has finished with their slots. */
static size_t count_in(const _Atomic uint64_t *word, uint64_t number)
{
	const uint64_t seen = atomic_load_explicit(word, memory_order_acquire);

	return (seen & ~COUNT_MASK) == number ? seen & COUNT_MASK : 0;
}

static void publish(_Atomic uint64_t *word, uint64_t number, size_t count)
{
	atomic_store_explicit(word, number | count, memory_order_release);
}

static size_t chunks_in(size_t len)
{
	return (len + CHUNK - 1) / CHUNK;
}

/* A piece at the origin, which still lacks the bytes from `low` to `high`. */
struct piece {
	const struct ptrma_handle *handle;
	struct ptrma_iov range;
	uint64_t number;
	size_t low, high;
	bool is_staged; /* chunks may still come */
};

/* The peer goes no further than the free slots, nor into what the kernel has copied. */
static void ask(const struct piece *piece)
{
	publish(&piece->handle->peer->ours->wanted, piece->number,
		piece->is_staged ? ptrma_min(piece->low / CHUNK + SLOTS, chunks_in(piece->high))
				 : 0);
}

static void invite(struct ptrma_conn *conn, struct piece *piece)
{
	const struct ptrma_coop_frame coop = { PTRMA_FRAME_COOP,
					       .is_read = true,
					       .len = (uint32_t)piece->range.len,
					       .word = piece->number,
					       .key = piece->range.key,
					       .addr = piece->range.addr,
					       .address = ptrma_handle_address(piece->handle,
									       piece->range.addr) };
	char *frame = ptrma_conn_reserve(conn, sizeof(coop), PTRMA_SLOT_DATA);

	if (!frame)
		return;
	piece->is_staged = true;
	ask(piece);
	memcpy(frame, &coop, sizeof(coop));
	ptrma_conn_commit_event(conn, sizeof(coop));
	/* A bad buffer is to give the kernel copy's error. */
	piece->is_staged = ptrma_memory_is_mapped(piece->range.result, piece->range.len);
}

static bool await_chunk(const struct piece *piece)
{
	const _Atomic uint64_t *staged = &piece->handle->peer->theirs->staged;

	for (uint64_t until = 0; count_in(staged, piece->number) <= piece->low / CHUNK;) {
		const uint64_t now = ptrma_now();

		if (!until)
			until = now + ORIGIN_PATIENCE;
		else if (now >= until)
			return false;
	}
	return true;
}

/* False if the peer has given its buffer to another origin, and the bytes are to be read again. */
static bool take_chunk(struct piece *piece)
{
	struct ptrma_local_peer *peer = piece->handle->peer;
	const char *buffer = ptrma_view_staging(peer);
	const size_t len = ptrma_min(piece->high - piece->low, CHUNK);

	if (!buffer)
		return false;
	memcpy(piece->range.result + piece->low, buffer + piece->low % PTRMA_STAGING_SIZE, len);
	/* The copy, then this look: the mirror of the fence in ptrma_staged_serve(). */
	ptrma_load_fence();
	if (atomic_load_explicit(&peer->control->staging_for, memory_order_relaxed) !=
	    peer->terms.conn_id)
		return false;
	piece->low += len;
	return true;
}

static int copy_back_by_kernel(struct piece *piece)
{
	struct ptrma_access access = { PTRMA_KIND_READ, .iov = piece->range };
	const size_t end = piece->high;

	piece->high = piece->is_staged && end - piece->low > KERNEL_STEP
			      ? chunks_in(end - KERNEL_STEP) * CHUNK
			      : piece->low;
	ask(piece);
	access.iov.result += piece->high;
	access.iov.addr += piece->high;
	access.iov.reach = access.iov.len = end - piece->high;
	return ptrma_local_access(piece->handle, &access);
}

static int read_piece(struct ptrma_conn *conn, struct piece piece)
{
	struct ptrma_local_peer *peer = piece.handle->peer;
	struct ptrma_choice *choice = &peer->stages[ptrma_log2_up(chunks_in(piece.range.len))];
	const bool invites = ptrma_choice_next(choice);
	const uint64_t began = ptrma_now();
	int ret = PTRMA_OK;

	assert(piece.range.len);
	/* Relaxed: only we write it. */
	piece.number =
		(atomic_load_explicit(&peer->ours->wanted, memory_order_relaxed) | COUNT_MASK) + 1;
	if (invites)
		invite(conn, &piece);
	while (!ret && piece.low < piece.high) {
		if (piece.is_staged && await_chunk(&piece)) {
			piece.is_staged = take_chunk(&piece);
			ask(&piece);
			continue;
		}
		ret = copy_back_by_kernel(&piece);
		/* Small steps cost more, so they end unless the peer has been at work meanwhile. */
		piece.is_staged &=
			count_in(&peer->theirs->staged, piece.number) > piece.low / CHUNK;
	}
	publish(&peer->ours->wanted, piece.number, 0);
	ptrma_choice_record(choice, invites, (ptrma_now() - began) * CHUNK / piece.range.len);
	return ret;
}

PTRMA_OUT_OF_LINE int ptrma_staged_read(struct ptrma_conn *conn, const struct ptrma_handle *handle,
					struct ptrma_iov range)
{
	/* Equal pieces, so that the last is not too short to pay. */
	const size_t pieces = (range.len + PIECE_MAX - 1) / PIECE_MAX;
	const size_t most = chunks_in((range.len + pieces - 1) / pieces) * CHUNK;
	int ret = PTRMA_OK;

	for (size_t left = range.len; left && !ret; left -= range.len) {
		range.reach = range.len = ptrma_min(left, most);
		ret = read_piece(conn, (struct piece){ handle, range, .high = range.len });
		range.result += range.len;
		range.addr += range.len;
	}
	return ret;
}

/* False if the origin wants no more, or seems to have lost its CPU. */
static bool await_room(const struct ptrma_local_peer *peer, uint64_t number, size_t chunk)
{
	uint64_t until = 0;

	for (size_t wanted; (wanted = count_in(&peer->theirs->wanted, number)) <= chunk;) {
		const uint64_t now = ptrma_now();

		/* Less than all slots is the end of what it lacks. */
		if (wanted < ptrma_max(chunk, SLOTS) || (until && now >= until))
			return false;
		if (!until)
			until = now + PEER_PATIENCE;
	}
	return true;
}

void ptrma_staged_serve(struct ptrma_local_peer *peer, uint64_t number, const char *source,
			size_t len)
{
	struct ptrma_directory *directory = &peer->local->directory;
	char *buffer;

	if (!count_in(&peer->theirs->wanted, number) ||
	    !(buffer = ptrma_directory_staging(directory)) || !ptrma_memory_is_mapped(source, len))
		return;
	atomic_store_explicit(&directory->control->staging_for, peer->offered.conn_id,
			      memory_order_relaxed);
	/* An earlier origin that sees any of these bytes sees that the buffer is no longer its own.
	 */
	ptrma_store_fence();
	for (size_t at = 0; at < len && await_room(peer, number, at / CHUNK); at += CHUNK) {
		memcpy(buffer + at % PTRMA_STAGING_SIZE, source + at, ptrma_min(len - at, CHUNK));
		publish(&peer->ours->staged, number, at / CHUNK + 1);
	}
}
