/* SPDX-License-Identifier: MIT */
#include "local/sieve.h"

#include "util/lock.h"

#include <stdlib.h>

/* It fits a level 2 cache, and gives each piece of a transpose several cache lines at a time. */
#define BUFFER_SIZE (256 * PTRMA_KIB)
#define PICKED_AT_ONCE 32
/* Longer blocks are as quick through the ring. */
#define BLOCK_MAX 256
#define EXTENT_MAX (2 * PTRMA_LOCAL_BUDGET)
/*
 * The kernel copies so many bytes while a target that polls gathers one block. One that computes
 * gives its thread half of a CPU at most.
 */
#define GAP_IF_POLLING 32
#define GAP_IF_COMPUTING 96
/* Up to this, a target that polls answers sooner than the kernel does. */
#define RING_MAX (8 * PTRMA_KIB)

bool ptrma_sieve_pays(struct ptrma_sieve *sieve, const struct ptrma_local_peer *peer,
		      struct ptrma_shape shape)
{
	const bool polls = ptrma_local_peer_polls(peer);
	const uint64_t most = ptrma_min(
		shape.len + shape.blocks * (polls ? GAP_IF_POLLING : GAP_IF_COMPUTING), EXTENT_MAX);
	const char *filled = NULL;

	if (peer->self || shape.len > EXTENT_MAX || (polls && shape.len <= RING_MAX))
		return false;
	sieve->extent = PTRMA_NO_EXTENT;
	for (size_t i = 0; i < sieve->count; i++) {
		const struct ptrma_iov *iov = &sieve->iovs[i];
		const struct fi_ptrma_stride *stride = &sieve->strides[i];

		sieve->extent = ptrma_extent_with(sieve->extent, iov->addr, iov->len, stride->count,
						  stride->addr);
		/* The pieces take turns, so their results must not overlap. */
		if (iov->len > BLOCK_MAX || iov->result < filled ||
		    (stride->count > 1 && (stride->addr <= 0 || stride->result < 0)) ||
		    sieve->extent.high - sieve->extent.low > most)
			return false;
		filled = iov->result + (ptrdiff_t)(stride->count - 1) * stride->result + iov->len;
	}
	return true;
}

static uint64_t blocks_before(const struct ptrma_iov *iov, const struct fi_ptrma_stride *stride,
			      uint64_t addr)
{
	if (addr <= iov->addr)
		return 0;
	return stride->count == 1 ? 1
				  : ptrma_min((addr - iov->addr - 1) / (uint64_t)stride->addr + 1,
					      stride->count);
}

/* Copies the blocks that begin in `part`, which the buffer holds. */
static void pick(const struct ptrma_sieve *sieve, struct ptrma_extent part, char *buffer)
{
	struct fi_ptrma_piece pieces[PICKED_AT_ONCE];
	struct fi_ptrma_stride strides[PICKED_AT_ONCE];

	for (size_t i = 0, count = 0; i < sieve->count; count = 0) {
		for (; i < sieve->count && count < PICKED_AT_ONCE; i++) {
			const struct ptrma_iov *iov = &sieve->iovs[i];
			struct fi_ptrma_stride stride = sieve->strides[i];
			ptrdiff_t first = (ptrdiff_t)blocks_before(iov, &stride, part.low);

			stride.count = blocks_before(iov, &stride, part.high) - (size_t)first;
			pieces[count] = (struct fi_ptrma_piece){
				iov->addr + (uint64_t)(first * stride.addr) - part.low, iov->len,
				.result = iov->result + first * stride.result
			};
			strides[count] = stride;
			count += stride.count > 0;
		}
		for (size_t done = 0; done < count;)
			done += ptrma_copy_pieces(buffer, &pieces[done], &strides[done],
						  count - done, false);
	}
}

int ptrma_sieve_get(const struct ptrma_sieve *sieve, const struct ptrma_handle *handle)
{
	const struct ptrma_extent all = sieve->extent;
	char **buffer = &handle->peer->local->sieve_buffer;

	assert(ptrma_lock_held(handle->peer->local->lock));
	if (handle->path != PTRMA_LOCAL_COPY ||
	    ptrma_bounds_check(&handle->bounds, all.low, all.high - all.low, FI_REMOTE_READ) ||
	    !ptrma_copy_is_allowed(handle->peer) || (!*buffer && !(*buffer = malloc(BUFFER_SIZE))))
		return PTRMA_LOCAL_REFUSED;
	for (struct ptrma_extent part = { .high = all.low }; part.high < all.high;) {
		size_t len = ptrma_min(BUFFER_SIZE, all.high - part.high);
		int ret = ptrma_copy_by_kernel(handle->peer, *buffer,
					       handle->address + (part.high - handle->bounds.start),
					       &len, false);

		if (ret)
			return ret;
		/* A block that begins in the last bytes may end beyond them. */
		part = (struct ptrma_extent){
			part.high, part.high + (len == BUFFER_SIZE ? len - BLOCK_MAX : len)
		};
		pick(sieve, part, *buffer);
	}
	return PTRMA_OK;
}
