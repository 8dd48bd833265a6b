/* SPDX-License-Identifier: MIT */
/* A peer's lock word, through the handle of its sync area. The caller is inside the handle. */
#ifndef PTRMA_LOCAL_LOCK_H
#define PTRMA_LOCAL_LOCK_H

#include "local/handle.h"

static inline struct ptrma_lockword *ptrma_handle_lockword(const struct ptrma_handle *handle)
{
	return &ptrma_entry_area(handle->entry)->lockword;
}

/* True if the owner must be told, because a request is queued. */
static inline bool ptrma_local_unlock(const struct ptrma_handle *handle, bool exclusive)
{
	return ptrma_lockword_drop(ptrma_handle_lockword(handle), handle->local_rank, exclusive);
}

/*
 * Tries the lock for the member with this rank. With `oldest` it waits in line, as
 * ptrma_lockword_take_in_turn() does.
 */
static inline enum ptrma_take ptrma_local_lock(const struct ptrma_handle *handle, uint32_t rank,
					       bool exclusive, uint32_t *oldest)
{
	struct ptrma_lockword *lockword = ptrma_handle_lockword(handle);
	enum ptrma_take taken;

	/* The owner's queue tells a rank that is out of range that it is no member. */
	if (!PTRMA_LIKELY(rank < handle->members))
		return PTRMA_BUSY_ASK;
	taken = oldest ? ptrma_lockword_take_in_turn(lockword, &handle->peer->control->tickets,
						     handle->local_rank, exclusive, oldest)
		       : ptrma_lockword_take(lockword, handle->local_rank, exclusive);
	if (PTRMA_LIKELY(!ptrma_is_gone(handle->liveness)))
		return taken;
	/* An owner that has just ended the connection has cleared our rank, and will not again. */
	ptrma_lockword_stop_waiting(lockword, handle->local_rank);
	if (taken < PTRMA_BUSY)
		ptrma_local_unlock(handle, exclusive);
	return PTRMA_BUSY_ASK;
}

#endif
