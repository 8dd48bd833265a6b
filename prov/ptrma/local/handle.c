/* SPDX-License-Identifier: MIT */
#include "local/handle.h"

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

void ptrma_handle_unbind(struct ptrma_handle *handle)
{
	if (!ptrma_handle_is_bound(handle))
		return;
	assert(ptrma_lock_held(handle->peer->local->lock));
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
