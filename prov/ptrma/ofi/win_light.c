/* SPDX-License-Identifier: MIT */
/*
 * The local path through a light handle (local/light.h). What cannot change while a handle is
 * bound has been checked once, as it was made light: the memory is mapped, all rights and
 * capabilities are there, and a completion would have nothing to write or count.
 */
#include "local/kernels.h"
#include "local/light.h"
#include "local/order.h"
#include "ofi/post.h"
#include "ofi/win_handle.h"

/* So many calls cost about as much as the heavy fences at the end. */
#define USES_BEFORE_LIGHT 256

static bool is_plain_mapping(const struct ptrma_handle *handle)
{
	/* A dynamic window's handle moves from range to range. */
	return ptrma_handle_is_bound(handle) && handle->path != PTRMA_LOCAL_COPY &&
	       handle->permits && ptrma_generation_kind(handle->generation) == PTRMA_ENTRY_REGION &&
	       handle->bounds.rights == (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

/* A later bind of a CQ or a counter unbinds the handles. */
static bool completes_silently(const struct ptrma_ofi_ep *ep)
{
	const uint64_t caps = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;
	const struct ptrma_transmitter *tx = ep->ctx.tx;

	return tx && (ep->ctx.caps & caps) == caps && !tx->binding.forced_flags &&
	       !ep->av->shared && !tx->binding.counters[PTRMA_COUNT_READS] &&
	       !tx->binding.counters[PTRMA_COUNT_WRITES];
}

PTRMA_OUT_OF_LINE static void make_light(struct ptrma_win_handle *own, bool for_locks)
{
	ptrma_ofi_domain_lock(own->win->ep->domain);
	if (!completes_silently(own->win->ep)) {
		own->may_be_light = false;
	} else if (own->member && for_locks && own->member->delegated) {
		ptrma_handle_make_light(own->member->area);
		own->light.area = own->member->area;
	} else if (!for_locks && is_plain_mapping(&own->handle)) {
		ptrma_handle_make_light(&own->handle);
	}
	own->win->has_light_handles = true;
	ptrma_ofi_domain_unlock(own->win->ep->domain);
}

void ptrma_win_handle_used(struct ptrma_win_handle *own, atomic_uint *count)
{
	const bool for_locks = count == &own->locks;
	unsigned int uses;

	/* Or threads that operate side by side would pass the count's cache line about for ever. */
	if (!atomic_load_explicit(&own->may_be_light, memory_order_relaxed) ||
	    (!for_locks && atomic_load_explicit(&own->handle.light, memory_order_relaxed)))
		return;
	uses = atomic_load_explicit(count, memory_order_relaxed) + 1;
	atomic_store_explicit(count, uses, memory_order_relaxed);
	if (!(uses % USES_BEFORE_LIGHT))
		make_light(own, for_locks);
}

void ptrma_win_make_handles_heavy_locked(struct ptrma_win *win)
{
	bool any = false;

	if (!atomic_exchange(&win->has_light_handles, false))
		return;
	for (struct ptrma_win_handle *own = win->handles; own; own = own->hh.next) {
		any |= ptrma_handle_begin_heavy(&own->handle);
		any |= own->member && own->member->area &&
		       ptrma_handle_begin_heavy(own->member->area);
	}
	if (any)
		ptrma_heavy_fence();
	for (struct ptrma_win_handle *own = win->handles; own; own = own->hh.next) {
		ptrma_handle_end_heavy(&own->handle);
		if (own->member && own->member->area)
			ptrma_handle_end_heavy(own->member->area);
	}
}

void ptrma_win_make_handles_heavy(struct ptrma_win *win)
{
	if (!win->has_light_handles)
		return;
	ptrma_ofi_domain_lock(win->ep->domain);
	ptrma_win_make_handles_heavy_locked(win);
	ptrma_ofi_domain_unlock(win->ep->domain);
}

/* Enters the handle if the operation is next and in range, and gives its offset in the region. */
static bool begin(const struct ptrma_win_handle *own, uint64_t addr, size_t len,
		  struct ptrma_stay *stay, uint64_t *offset)
{
	const struct ptrma_handle *handle = &own->handle;

	if (!ptrma_handle_enter_lightly(&own->light, handle, stay))
		return false;
	*offset = addr - handle->bounds.start;
	if (PTRMA_LIKELY(ptrma_is_next_in_epoch(handle) && *offset < handle->bounds.len &&
			 len <= handle->bounds.len - *offset))
		return true;
	ptrma_stay_end(*stay);
	return false;
}

static void count(const struct ptrma_handle *handle, struct ptrma_stay stay, enum ptrma_kind kind,
		  size_t len)
{
	ptrma_local_stats_count(&handle->stats[stay.slot], handle->path, kind, len);
}

bool ptrma_win_copy_lightly(const struct ptrma_win_handle *own, void *buf, size_t len,
			    uint64_t addr, bool write)
{
	const struct ptrma_handle *handle = &own->handle;
	struct ptrma_stay stay;
	uint64_t offset;

	if (!begin(own, addr, len, &stay, &offset))
		return false;
	count(handle, stay, write ? PTRMA_KIND_WRITE : PTRMA_KIND_READ, len);
	if (write)
		ptrma_order_writes();
	memmove(write ? handle->base + offset : buf, write ? buf : handle->base + offset, len);
	ptrma_stay_end(stay);
	return true;
}

/* With a constant size of 4 or 8, under the stripe. Returns the old value. */
static uint64_t apply(unsigned int op, unsigned int datatype, char *target, const void *operand,
		      size_t size)
{
	uint64_t old = 0, word = 0;

	memcpy(&old, target, size);
	/* What a counter or a flag needs. Any other arithmetic is a kernel's. */
	if (op == FI_ATOMIC_WRITE || (op == FI_SUM && datatype <= FI_UINT64)) {
		memcpy(&word, operand, size);
		word += op == FI_SUM ? old : 0;
	} else {
		uint64_t copy = old;

		ptrma_datatypes[datatype].kernels[op]((char *)&copy, operand, NULL, 1);
		word = copy;
	}
	/* Release, for a reader that does not take the stripe; and as local/order.h says. */
	if (size == sizeof(uint64_t))
		atomic_store_explicit((_Atomic uint64_t *)target, word, memory_order_release);
	else
		atomic_store_explicit((_Atomic uint32_t *)target, (uint32_t)word,
				      memory_order_release);
	return old;
}

static bool is_known_not_aliased(const struct ptrma_handle *handle)
{
	/* Relaxed, as in ptrma_region_aliased(). */
	return handle->aliased ? !atomic_load_explicit(handle->aliased, memory_order_relaxed)
			       : atomic_load_explicit(&handle->entry->aliasing,
						      memory_order_relaxed) == PTRMA_NOT_ALIASED;
}

static bool try_on_word(const struct ptrma_handle *handle, unsigned int op, unsigned int datatype,
			uint64_t offset, const void *operand, uint64_t *old, size_t size)
{
	const struct ptrma_local_peer *peer = handle->peer;
	const uint64_t address = handle->address + offset;
	_Atomic uint32_t *stripe;

	if (PTRMA_UNLIKELY(address % size || !is_known_not_aliased(handle)))
		return false;
	if (op == FI_ATOMIC_READ)
		return ptrma_stripe_read(peer->stripes, address, handle->base + offset, size, old);
	stripe = ptrma_stripe_try(peer->stripes, address, peer->terms.conn_id);
	if (PTRMA_UNLIKELY(!stripe))
		return false;
	*old = apply(op, datatype, handle->base + offset, operand, size);
	ptrma_stripe_release(stripe);
	return true;
}

static bool apply_to_word(const struct ptrma_win_handle *own, unsigned int op,
			  unsigned int datatype, uint64_t addr, const void *operand, void *result,
			  size_t size)
{
	const struct ptrma_handle *handle = &own->handle;
	struct ptrma_stay stay;
	uint64_t offset, old;
	bool done;

	if (!begin(own, addr, size, &stay, &offset))
		return false;
	done = try_on_word(handle, op, datatype, offset, operand, &old, size);
	if (PTRMA_LIKELY(done)) {
		/* Last, since it may overwrite the operand. */
		if (result)
			memcpy(result, &old, size);
		count(handle, stay, result ? PTRMA_KIND_FETCH_ATOMIC : PTRMA_KIND_ATOMIC, size);
	}
	ptrma_stay_end(stay);
	return done;
}

bool ptrma_win_apply_lightly(const struct ptrma_win_handle *own, unsigned int op,
			     unsigned int datatype, uint64_t addr, const void *operand,
			     void *result)
{
	if (op == FI_ATOMIC_READ ? !result : !operand || op > FI_ATOMIC_WRITE)
		return false;
	/* Of these, only the real numbers lack some operations. */
	if ((datatype == FI_DOUBLE || datatype == FI_FLOAT) && op != FI_ATOMIC_READ &&
	    !ptrma_datatypes[datatype].kernels[op])
		return false;
	if (datatype == FI_INT64 || datatype == FI_UINT64 || datatype == FI_DOUBLE)
		return apply_to_word(own, op, datatype, addr, operand, result, sizeof(uint64_t));
	return (datatype == FI_INT32 || datatype == FI_UINT32 || datatype == FI_FLOAT) &&
	       apply_to_word(own, op, datatype, addr, operand, result, sizeof(uint32_t));
}
