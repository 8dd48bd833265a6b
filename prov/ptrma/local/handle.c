/* SPDX-License-Identifier: MIT */
#include "local/handle.h"

#include "util/heavy_fence.h"

bool ptrma_handle_enter_locked(const struct ptrma_handle *handle)
{
	struct ptrma_local *local = handle->peer->local;

	assert(ptrma_lock_held(local->lock));
	if (!ptrma_hazard_set(&local->hazards, PTRMA_LOCKED_SLOT, handle->hazard))
		return false;
	if (ptrma_handle_is_live(handle))
		return true;
	ptrma_handle_leave(local, PTRMA_LOCKED_SLOT);
	return false;
}

void ptrma_handle_bind(struct ptrma_handle *handle)
{
	assert(ptrma_lock_held(handle->peer->local->lock) && !ptrma_handle_is_bound(handle));
	assert(!handle->peer->detached);
	ptrma_list_append(handle->owner, &handle->node);
	/* Release: a thread that finds it bound sees its fields. */
	atomic_store_explicit(&handle->bound, handle->hazard, memory_order_release);
}

void ptrma_handle_make_light(struct ptrma_handle *handle)
{
	if (!ptrma_handle_is_bound(handle) || handle->counts_as_light ||
	    !handle->peer->terms.has_heavy_fence || !ptrma_heavy_fence_reaches_us() ||
	    !ptrma_handle_enter_locked(handle))
		return;
	/* A peer that dies does not take its count back, and the sum must not wrap. */
	if (handle->entry->lights < INT16_MAX) {
		/* seq_cst: an owner that misses these has revoked before any light access looks. */
		handle->entry->lights++;
		handle->peer->ours->lights++;
		handle->counts_as_light = true;
		handle->light = handle->hazard;
	}
	ptrma_handle_leave(handle->peer->local, PTRMA_LOCKED_SLOT);
}

bool ptrma_handle_begin_heavy(struct ptrma_handle *handle)
{
	if (handle->counts_as_light)
		handle->light = 0;
	return handle->counts_as_light;
}

void ptrma_handle_end_heavy(struct ptrma_handle *handle)
{
	if (!handle->counts_as_light)
		return;
	handle->counts_as_light = false;
	handle->peer->ours->lights--;
	/* An entry that is no longer live may be another region's by now. */
	if (!ptrma_handle_enter_locked(handle))
		return;
	handle->entry->lights--;
	ptrma_handle_leave(handle->peer->local, PTRMA_LOCKED_SLOT);
}

void ptrma_handle_make_heavy(struct ptrma_handle *handle)
{
	if (ptrma_handle_begin_heavy(handle))
		ptrma_heavy_fence();
	ptrma_handle_end_heavy(handle);
}

void ptrma_handle_unbind(struct ptrma_handle *handle)
{
	if (!ptrma_handle_is_bound(handle))
		return;
	assert(ptrma_lock_held(handle->peer->local->lock));
	ptrma_handle_make_heavy(handle);
	/* seq_cst: this is the "revoke" of local/hazard.h. */
	atomic_store(&handle->bound, 0);
	ptrma_hazards_drain(&handle->peer->local->hazards, handle->hazard, PTRMA_HAZARD_ENTRY,
			    PTRMA_NEVER);
	ptrma_list_remove(&handle->node);
}

void ptrma_handles_unbind(struct ptrma_list *handles)
{
	struct ptrma_handle *handle;

	ptrma_list_for_each (handles, handle, node)
		ptrma_handle_unbind(handle);
}
