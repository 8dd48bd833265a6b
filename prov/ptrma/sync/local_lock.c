/* SPDX-License-Identifier: MIT */
/*
 * The local path for locks and flushes. It takes no mutex, and acts only where the machine has
 * permitted it (delegate.c). Between threads, the lock word itself decides who holds the lock.
 */
#include "local/access.h"
#include "sync/window.h"

/* Enters the handle of a delegated member's lock word, and returns the slot; or 0. */
static unsigned int enter(struct ptrma_window *window, struct ptrma_member *member,
			  const struct ptrma_handle **handle)
{
	unsigned int slot;

	*handle = member ? atomic_load_explicit(&member->delegated, memory_order_acquire) : NULL;
	slot = *handle ? ptrma_handle_enter(window->local, *handle) : 0;
	/* Again, and seq_cst, now that the hazard is set: a reclaim from here on waits for us. */
	if (!slot || atomic_load(&member->delegated))
		return slot;
	ptrma_handle_leave(window->local, slot);
	return 0;
}

bool ptrma_window_lock_locally(struct ptrma_window *window, uint32_t rank, bool exclusive)
{
	struct ptrma_member *member = ptrma_member_find(&window->sync, rank);
	const struct ptrma_handle *handle;
	unsigned int slot;
	bool taken;

	/* It must not pass an earlier request of this thread. Relaxed, since we made that one. */
	if (atomic_load_explicit(&window->sync.work_queue->ordered, memory_order_relaxed) ||
	    !(slot = enter(window, member, &handle)))
		return false;
	taken = !atomic_load_explicit(&member->permits, memory_order_relaxed) &&
		ptrma_local_lock(handle, window->sync.rank, exclusive);
	if (taken) {
		/* Release: a thread that operates under this sees what the last holder wrote. */
		atomic_store_explicit(
			&member->permits,
			PTRMA_MAY_ACCESS | PTRMA_MAY_FLUSH |
				(exclusive ? PTRMA_HOLDS_EXCLUSIVE : PTRMA_HOLDS_SHARED),
			memory_order_release);
		ptrma_stat_add(&handle->stats[slot].locks, 1);
	}
	ptrma_handle_leave(window->local, slot);
	return taken;
}

bool ptrma_window_unlock_locally(struct ptrma_window *window, uint32_t rank, bool *waiters)
{
	struct ptrma_member *member = ptrma_member_find(&window->sync, rank);
	const struct ptrma_handle *handle;
	unsigned int slot = enter(window, member, &handle), permits;

	if (!slot)
		return false;
	/* Before the lock word, or this could clear the permits of the next thread to take it. */
	permits = atomic_exchange_explicit(&member->permits, 0, memory_order_acquire);
	*waiters = permits && ptrma_local_unlock(handle, permits & PTRMA_HOLDS_EXCLUSIVE);
	ptrma_handle_leave(window->local, slot);
	return permits;
}

/* A local operation is complete when its call returns, and the permit says that no other is due. */
bool ptrma_window_flush_locally(struct ptrma_window *window, uint32_t rank)
{
	const struct ptrma_member *member = ptrma_member_find(&window->sync, rank);

	return member &&
	       (atomic_load_explicit(&member->permits, memory_order_acquire) & PTRMA_MAY_FLUSH);
}

void ptrma_window_resume_locally(struct ptrma_window *window, uint32_t rank)
{
	struct ptrma_member *member = ptrma_member_find(&window->sync, rank);

	assert(ptrma_lock_held(window->local->lock));
	if (!member)
		return;
	ptrma_sync_permit(&window->sync, member);
	if (member->lockword && ptrma_handle_is_bound(member->lockword))
		ptrma_sync_delegate(&window->sync, member, member->lockword);
}
