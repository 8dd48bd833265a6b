/* SPDX-License-Identifier: MIT */
#include "local/access.h"

#include "local/aliased.h"
#include "local/attached.h"
#include "local/order.h"
#include "local/strided.h"
#include "local/view.h"

/* Past this, one copy by the kernel beats two through the ring. An atomic would take it two. */
#define RING_MAX (8 * PTRMA_KIB)
/* Waking the target's thread costs about as much as so many copies by the kernel. */
#define WAKE_UP_COPIES 8
/* Asking the kernel about an attached range costs more than doing so many atomics the slow way. */
#define USES_BEFORE_ASKING 16
#define STACK_BOUNCE 1024
/* The data of an atomic that holds several stripes, so that it keeps nobody waiting for long. */
#define LIST_ATOMIC_MAX (4 * PTRMA_STRIPE_SPAN)

/*
 * Counts a use of memory of which nobody knows yet, and asks when that pays. If we cannot tell, the
 * owner of a peer's memory finds out when it gets the frame.
 */
PTRMA_OUT_OF_LINE static bool find_aliasing(const struct ptrma_handle *handle, uint16_t seen)
{
	uint16_t found = ptrma_max(seen, PTRMA_ALIASED) + 1;

	if (ptrma_generation_kind(handle->generation) != PTRMA_ENTRY_RANGE ||
	    found > PTRMA_ALIASED + USES_BEFORE_ASKING) {
		found = ptrma_aliasing_of(handle->peer->pid, handle->address, handle->bounds.len);
		found = !found && handle->peer->self ? PTRMA_ALIASED : found;
	}
	atomic_compare_exchange_strong(&handle->entry->aliasing, &seen, found);
	return found != PTRMA_NOT_ALIASED;
}

/* Whether the memory may have a second address. Relaxed, as in ptrma_region_aliased(). */
static bool is_aliased(const struct ptrma_handle *handle)
{
	uint16_t seen;

	if (handle->aliased)
		return atomic_load_explicit(handle->aliased, memory_order_relaxed);
	seen = atomic_load_explicit(&handle->entry->aliasing, memory_order_relaxed);
	return seen != PTRMA_NOT_ALIASED && (seen == PTRMA_ALIASED || find_aliasing(handle, seen));
}

bool ptrma_local_reads_its_ring(const struct ptrma_local_peer *peer)
{
	return (peer->local->shm_paths & PTRMA_SHM_RING) && ptrma_local_peer_polls(peer);
}

static bool ring_beats_copy(const struct ptrma_local_peer *peer, struct ptrma_shape shape)
{
	bool small = shape.len <= shape.blocks * RING_MAX;

	/* One wake-up serves them all, where the kernel would take a call for each. */
	if (small && (shape.in_burst || shape.blocks >= WAKE_UP_COPIES))
		return true;
	return (small || ptrma_kind_is_atomic(shape.kind)) && ptrma_local_reads_its_ring(peer);
}

bool ptrma_coop_pays(const struct ptrma_handle *handle, enum ptrma_kind kind, size_t len)
{
	return ptrma_may_coop(kind, len) && handle->path == PTRMA_LOCAL_COPY &&
	       !(kind == PTRMA_KIND_READ && handle->unbounded) &&
	       ptrma_local_reads_its_ring(handle->peer);
}

/* Relaxed, here and below: it is only a guess. */
PTRMA_OUT_OF_LINE static bool find_unmappable(struct ptrma_local_peer *peer,
					      const struct ptrma_iov *iov)
{
	uint32_t index = ptrma_directory_find(ptrma_local_view(peer), iov->key, PTRMA_ENTRY_REGION);
	const struct ptrma_dir_entry *entry = &peer->view.entries[index];
	uint32_t generation;

	if (!index) {
		index = ptrma_attached_find(peer->view, iov->key, iov->addr, true);
		return !index ||
		       ptrma_entry_block(&peer->view.entries[index]) == PTRMA_NOT_MAPPABLE;
	}
	generation = atomic_load_explicit(&entry->generation, memory_order_relaxed);
	if (ptrma_entry_block(entry) != PTRMA_NOT_MAPPABLE)
		return false;
	peer->unmappable.entry = generation ? entry : NULL;
	peer->unmappable.key = iov->key;
	peer->unmappable.generation = generation;
	return true;
}

bool ptrma_local_prefers_frames(struct ptrma_local_peer *peer, const struct ptrma_iov *iov,
				struct ptrma_shape shape)
{
	const struct ptrma_dir_entry *known = peer->unmappable.entry;

	if (peer->self || !ring_beats_copy(peer, shape))
		return false;
	return (known && peer->unmappable.key == iov->key &&
		atomic_load_explicit(&known->generation, memory_order_relaxed) ==
			peer->unmappable.generation) ||
	       find_unmappable(peer, iov);
}

bool ptrma_handle_suits(const struct ptrma_handle *handle, struct ptrma_shape shape)
{
	if (handle->path != PTRMA_LOCAL_COPY)
		return true;
	if (ring_beats_copy(handle->peer, shape))
		return false;
	if (!ptrma_copy_is_allowed(handle->peer))
		return false;
	/* A read and a write by the kernel do not exclude an atomic through a second mapping. */
	return !ptrma_kind_is_atomic(shape.kind) ||
	       (handle->unbounded ? ptrma_copy_has_pagemap(handle->peer) : !is_aliased(handle));
}

/* A range of a peer that only the kernel can reach. */
struct remote {
	struct ptrma_local_peer *peer;
	uint64_t address;
	size_t len; /* an atomic lowers it to what it has done */
};

static int copy(const struct remote *remote, const char *local, size_t offset, size_t len,
		bool write)
{
	return ptrma_copy_by_kernel(remote->peer, (char *)local, remote->address + offset, &len,
				    write);
}

/* What is written before a fault must not be written again, over a later atomic. */
static int replace_by_copy(struct remote *remote, const struct ptrma_operands *operands)
{
	size_t size = ptrma_datatype_size(operands->datatype), moved = remote->len;
	int ret = ptrma_copy_by_kernel(remote->peer, (char *)operands->operand, remote->address,
				       &moved, true);

	if (ret != PTRMA_LOCAL_FAULTED || moved < size)
		return ret;
	remote->len = moved - moved % size;
	return PTRMA_OK;
}

/* A failed compare writes nothing. */
static int write_changed(struct remote *remote, size_t size, const char *before, const char *after)
{
	for (size_t start = 0, end; start < remote->len; start = end + size) {
		int ret;

		for (end = start;
		     end < remote->len && memcmp(before + end, after + end, size) != 0;)
			end += size;
		ret = end > start ? copy(remote, after + start, start, end - start, true)
				  : PTRMA_OK;
		if (ret == PTRMA_LOCAL_REFUSED && start) {
			/* What is written must not be applied again; frames go on from here. */
			remote->len = start;
			break;
		}
		if (ret)
			return ret;
	}
	return PTRMA_OK;
}

/* Read, compute, write. The result is given last: if the write is refused, nothing has happened. */
PTRMA_OUT_OF_LINE static int apply_by_copy(struct remote *remote, struct ptrma_operands operands,
					   char *bounce, size_t room)
{
	char stack[STACK_BOUNCE], *result = operands.result, *before = bounce ? bounce : stack;
	size_t most = (bounce ? room : sizeof(stack)) >> (result != NULL);
	char *after;
	int ret;

	remote->len = ptrma_min(remote->len, most & ~(size_t)(PTRMA_ELEMENT_MAX - 1));
	if (operands.op == FI_ATOMIC_READ)
		return copy(remote, result, 0, remote->len, false);
	/* A pair may have a gap, which must keep its bytes. */
	if (operands.op == FI_ATOMIC_WRITE && !result && !ptrma_datatypes[operands.datatype].locate)
		return replace_by_copy(remote, &operands);
	ret = copy(remote, before, 0, remote->len, false);
	if (ret)
		return ret;
	after = result ? memcpy(before + remote->len, before, remote->len) : before;
	operands.result = NULL;
	ptrma_atomic_apply(&operands, after, remote->len);
	ret = operands.compare
		      ? write_changed(remote, ptrma_datatype_size(operands.datatype), before, after)
		      : copy(remote, after, 0, remote->len, true);
	if (!ret && result)
		ptrma_copy(result, before, remote->len);
	/* The kernel could read it, so it is read-only. */
	return ret == PTRMA_LOCAL_FAULTED ? PTRMA_UNMAPPED : ret;
}

/* What one hold of the stripes serves. A long range goes up to the end of its first stripe. */
static size_t stripe_step(uint64_t address, size_t len, size_t size)
{
	if (len <= PTRMA_STRIPE_SPAN)
		return len;
	return ptrma_max((PTRMA_STRIPE_SPAN - address % PTRMA_STRIPE_SPAN) & ~(size - 1), size);
}

/* An atomic read of one aligned word needs no stripe. False if it is to take it all the same. */
static bool read_word(const struct ptrma_handle *handle, const struct ptrma_access *access,
		      uint64_t offset)
{
	const size_t size = ptrma_datatype_size(access->datatype);
	const uint64_t address = handle->address + offset;
	uint64_t word;

	assert(access->iov.result);
	if (access->iov.len != size || (size != sizeof(uint64_t) && size != sizeof(uint32_t)) ||
	    (address & (size - 1)) ||
	    !ptrma_stripe_read(handle->peer->stripes, address, handle->base + offset, size, &word))
		return false;
	ptrma_copy(access->iov.result, (const char *)&word, size);
	return true;
}

static int apply(const struct ptrma_handle *handle, struct ptrma_access *access, uint64_t offset)
{
	const struct ptrma_operands operands = { access->op, access->datatype, access->iov.operand,
						 access->iov.compare, access->iov.result };
	struct ptrma_local_peer *peer = handle->peer;
	uint64_t address = handle->address + offset;
	size_t len = stripe_step(address, access->iov.len, ptrma_datatype_size(access->datatype));
	bool mapped = handle->path != PTRMA_LOCAL_COPY, aliased = mapped && is_aliased(handle);
	int ret = PTRMA_OK;

	if (mapped && !aliased && access->op == FI_ATOMIC_READ && read_word(handle, access, offset))
		return PTRMA_OK;
	/* The mappings in a whole address space come and go, so no answer holds for long. */
	if (!mapped && handle->unbounded && !ptrma_copy_pages_are_private(peer, address, len))
		return PTRMA_LOCAL_REFUSED;
	if (!ptrma_stripes_lock(peer->stripes, address, len, peer->terms.conn_id, access->patience))
		return PTRMA_LOCAL_BUSY;
	if (mapped) {
		ptrma_kind_apply(PTRMA_KIND_ATOMIC, &operands, handle->base + offset, len, aliased);
		access->iov.len = len;
	} else {
		struct remote remote = { peer, address, len };

		ret = apply_by_copy(&remote, operands, access->bounce, access->bounce_len);
		access->iov.len = remote.len;
	}
	ptrma_stripes_unlock(peer->stripes, address, len);
	return ret;
}

int ptrma_local_access(const struct ptrma_handle *handle, struct ptrma_access *access)
{
	const struct ptrma_iov *iov = &access->iov;
	uint64_t offset = iov->addr - handle->bounds.start;
	bool write = access->kind == PTRMA_KIND_WRITE;

	assert(ptrma_handle_covers(handle, access->kind, access->op, iov) &&
	       iov->len <= iov->reach);
	if (!iov->len)
		return PTRMA_OK;
	if (access->kind != PTRMA_KIND_READ)
		ptrma_order_writes();
	if (ptrma_kind_is_atomic(access->kind))
		return apply(handle, access, offset);
	assert(write ? iov->operand : iov->result);
	if (handle->path == PTRMA_LOCAL_COPY)
		return copy(&(struct remote){ handle->peer, handle->address + offset, iov->len },
			    write ? iov->operand : iov->result, 0, iov->len, write);
	if (write)
		ptrma_copy(handle->base + offset, iov->operand, iov->len);
	else
		ptrma_copy(iov->result, handle->base + offset, iov->len);
	return PTRMA_OK;
}

static bool covers_extent(const struct ptrma_handle *handle, enum ptrma_kind kind, unsigned int op,
			  struct ptrma_extent extent)
{
	return !ptrma_bounds_check(&handle->bounds, extent.low, extent.high - extent.low,
				   ptrma_kind_rights(kind, op));
}

static bool lock_extent(const struct ptrma_handle *handle, struct ptrma_extent extent,
			uint64_t patience)
{
	return ptrma_stripes_lock(handle->peer->stripes, ptrma_handle_address(handle, extent.low),
				  extent.high - extent.low, handle->peer->terms.conn_id, patience);
}

static void unlock_extent(const struct ptrma_handle *handle, struct ptrma_extent extent)
{
	ptrma_stripes_unlock(handle->peer->stripes, ptrma_handle_address(handle, extent.low),
			     extent.high - extent.low);
}

int ptrma_local_access_blocks(const struct ptrma_handle *handle, const struct ptrma_access *access,
			      struct fi_ptrma_stride *stride)
{
	const struct ptrma_iov *iov = &access->iov;
	const struct ptrma_operands operands = { access->op, access->datatype, iov->operand, NULL,
						 iov->result };
	bool atomic = ptrma_kind_is_atomic(access->kind), aliased = atomic && is_aliased(handle);
	struct ptrma_extent extent;

	assert(handle->path != PTRMA_LOCAL_COPY && iov->len <= PTRMA_STRIPE_SPAN);
	if (atomic)
		stride->count = ptrma_blocks_within(
			PTRMA_STRIPES_EXTENT, iov->len,
			ptrma_min(stride->count, LIST_ATOMIC_MAX / iov->len), stride->addr);
	extent = ptrma_extent_with(PTRMA_NO_EXTENT, iov->addr, iov->len, stride->count,
				   stride->addr);
	if (!covers_extent(handle, access->kind, access->op, extent))
		return PTRMA_LOCAL_REFUSED;
	if (atomic && !lock_extent(handle, extent, access->patience))
		return PTRMA_LOCAL_BUSY;
	ptrma_order_writes();
	ptrma_apply_blocks(access->kind, operands,
			   handle->base + (iov->addr - handle->bounds.start), iov->len, stride,
			   aliased);
	if (atomic)
		unlock_extent(handle, extent);
	return PTRMA_OK;
}

static const struct fi_ptrma_stride *stride_of(const struct ptrma_transfer *transfer, size_t i)
{
	static const struct fi_ptrma_stride once = { .count = 1 };

	return transfer->strides ? &transfer->strides[i] : &once;
}

/* It holds all of its stripes at once, so that it is applied whole or not at all. */
static bool apply_list(const struct ptrma_handle *handle, const struct ptrma_transfer *transfer,
		       struct ptrma_extent extent)
{
	bool aliased;

	if (transfer->kind == PTRMA_KIND_COMPARE_ATOMIC || transfer->len > LIST_ATOMIC_MAX ||
	    extent.high - extent.low > PTRMA_STRIPES_EXTENT)
		return false;
	aliased = is_aliased(handle);
	if (!lock_extent(handle, extent, 0))
		return false;
	for (size_t i = 0; i < transfer->count; i++) {
		const struct ptrma_iov iov = ptrma_transfer_iov(transfer, i);

		ptrma_apply_blocks(transfer->kind,
				   (struct ptrma_operands){ transfer->op, transfer->datatype,
							    iov.operand, NULL, iov.result },
				   handle->base + (iov.addr - handle->bounds.start), iov.len,
				   stride_of(transfer, i), aliased);
	}
	unlock_extent(handle, extent);
	return true;
}

/* Several pieces or blocks, which are checked once by their extent. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static bool transfer_list(const struct ptrma_handle *handle,
							      const struct ptrma_transfer *transfer)
{
	struct ptrma_extent extent = PTRMA_NO_EXTENT;

	if (handle->path == PTRMA_LOCAL_COPY || transfer->len > PTRMA_LOCAL_BUDGET)
		return false;
	for (size_t i = 0; i < transfer->count; i++)
		extent = ptrma_extent_with(extent, transfer->pieces[i].addr,
					   transfer->pieces[i].len, stride_of(transfer, i)->count,
					   stride_of(transfer, i)->addr);
	if (!covers_extent(handle, transfer->kind, transfer->op, extent))
		return false;
	ptrma_order_writes();
	if (ptrma_kind_is_atomic(transfer->kind))
		return apply_list(handle, transfer, extent);
	for (size_t i = 0; i < transfer->count;)
		i += ptrma_copy_pieces(handle->base - handle->bounds.start, &transfer->pieces[i],
				       stride_of(transfer, i), transfer->count - i,
				       transfer->kind == PTRMA_KIND_WRITE);
	return true;
}

/* Whether one range is sure to end in one step, or else to change nothing that matters. */
static bool is_one_step(const struct ptrma_handle *handle, const struct ptrma_transfer *transfer)
{
	if (!ptrma_kind_is_atomic(transfer->kind))
		return transfer->len <= PTRMA_LOCAL_BUDGET &&
		       !ptrma_coop_pays(handle, transfer->kind, transfer->len);
	if (transfer->len > PTRMA_STRIPE_SPAN)
		return false;
	/* The kernel writes an aligned element whole or not at all. */
	return handle->path != PTRMA_LOCAL_COPY ||
	       (transfer->len == ptrma_datatype_size(transfer->datatype) &&
		!(ptrma_handle_address(handle, transfer->pieces->addr) & (transfer->len - 1)));
}

bool ptrma_local_transfer(const struct ptrma_handle *handle, const struct ptrma_transfer *transfer)
{
	struct ptrma_access access = { transfer->kind, transfer->op, transfer->datatype,
				       .patience = 0 };
	struct ptrma_transfer_copy copy;

	assert(transfer->pieces && !ptrma_kind_is_message(transfer->kind));
	if (transfer->count > 1 || transfer->strides)
		return transfer_list(handle, ptrma_transfer_copy(&copy, transfer));
	access.iov = ptrma_transfer_iov(transfer, 0);
	return is_one_step(handle, transfer) &&
	       ptrma_handle_covers(handle, access.kind, access.op, &access.iov) &&
	       ptrma_handle_suits(handle, (struct ptrma_shape){ access.kind, transfer->len, 1,
								transfer->flags & FI_MORE }) &&
	       !ptrma_local_access(handle, &access);
}
