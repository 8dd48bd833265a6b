/* SPDX-License-Identifier: MIT */
/*
 * The local path for locks and flushes. It takes no mutex, and acts only where the machine has
 * permitted it (delegate.c). Between threads, the lock word itself decides who holds the lock.
 */
#include "local/light.h"
#include "local/lock.h"
#include "sync/window.h"

/* Enters the handle of a delegated member's sync area, and returns it; or NULL. */
static const struct ptrma_handle *enter(struct ptrma_window *window, struct ptrma_member *member,
					const struct ptrma_light *light, struct ptrma_stay *stay)
{
	const struct ptrma_handle *handle = atomic_load_explicit(
		light ? &light->area : &member->delegated, memory_order_acquire);

	if (!PTRMA_LIKELY(handle && ptrma_handle_enter_as(window->local, handle, light, stay)))
		return NULL;
	/* Again, and seq_cst, now that the hazard is set: a reclaim from here on waits for us. */
	if (PTRMA_LIKELY(atomic_load(&member->delegated)))
		return handle;
	ptrma_stay_end(*stay);
	return NULL;
}

static enum ptrma_take retry(const struct ptrma_handle *handle, uint32_t rank, bool exclusive,
			     struct ptrma_lock_wait *wait)
{
	const bool had_ticket = wait->in_line;
	const uint32_t drawn = wait->ticket;
	enum ptrma_take taken;

	wait->in_line |= ++wait->tries > PTRMA_TRIES_WITHOUT_TICKET ||
			 ptrma_lockword_is_awaited(ptrma_handle_lockword(handle));
	taken = ptrma_local_lock(handle, rank, exclusive, wait->in_line ? &wait->oldest : NULL);
	if (wait->in_line)
		wait->ticket = atomic_load(&handle->peer->control->tickets.of[handle->local_rank]);
	wait->first = !wait->in_line || wait->oldest == wait->ticket;
	if (taken == PTRMA_BUSY && exclusive &&
	    ptrma_lockword_is_cached(ptrma_handle_lockword(handle)))
		return PTRMA_BUSY_ASK;
	/* Another thread has drawn for another lock of this owner, who may be waiting for our turn.
	 */
	return taken == PTRMA_BUSY && had_ticket && wait->ticket != drawn ? PTRMA_BUSY_ASK : taken;
}

enum ptrma_take ptrma_window_lock_locally(struct ptrma_window *window, struct ptrma_member *member,
					  bool exclusive, const struct ptrma_light *light,
					  struct ptrma_lock_wait *wait)
{
	enum ptrma_take taken = PTRMA_UNTRIED;
	const struct ptrma_handle *handle;
	struct ptrma_stay stay;

	/* It must not pass an earlier request of this thread. Relaxed, since we made that one. */
	if ((!wait &&
	     atomic_load_explicit(&window->sync.work_queue->ordered, memory_order_relaxed)) ||
	    !(handle = enter(window, member, light, &stay)))
		return taken;
	if (PTRMA_LIKELY(!atomic_load_explicit(&member->held, memory_order_relaxed)))
		taken = wait ? retry(handle, window->sync.rank, exclusive, wait)
			     : ptrma_local_lock(handle, window->sync.rank, exclusive, NULL);
	if (PTRMA_LIKELY(taken < PTRMA_BUSY)) {
		/* Release: a thread that goes on under these sees what the last holder wrote. */
		atomic_store_explicit(&member->held,
				      exclusive ? FI_PTRMA_EXCLUSIVE : FI_PTRMA_SHARED,
				      memory_order_release);
		if (!PTRMA_LIKELY(window->sync.relaxed))
			atomic_store_explicit(&member->permits, PTRMA_MAY_ACCESS | PTRMA_MAY_FLUSH,
					      memory_order_release);
		ptrma_stat_add(&handle->stats[stay.slot].locks, 1);
	}
	ptrma_stay_end(stay);
	return taken;
}

enum ptrma_local_unlock ptrma_window_unlock_locally(struct ptrma_window *window,
						    struct ptrma_member *member,
						    const struct ptrma_light *light)
{
	enum ptrma_local_unlock result = PTRMA_UNLOCK_BY_MACHINE;
	struct ptrma_stay stay;
	const struct ptrma_handle *handle = enter(window, member, light, &stay);
	unsigned int held;

	if (!handle)
		return result;
	held = atomic_load_explicit(&member->held, memory_order_acquire);
	if (PTRMA_LIKELY(held && ptrma_member_is_flushed(member))) {
		/* Before the lock word, or these could clear those of the next thread to take it.
		 */
		if (!PTRMA_LIKELY(window->sync.relaxed))
			atomic_store_explicit(&member->permits, 0, memory_order_relaxed);
		atomic_store_explicit(&member->held, 0, memory_order_relaxed);
		result = ptrma_local_unlock(handle, held == FI_PTRMA_EXCLUSIVE)
				 ? PTRMA_UNLOCKED_TELL
				 : PTRMA_UNLOCKED;
	} else if (held) {
		result = PTRMA_UNLOCK_AFTER_FLUSH;
	}
	ptrma_stay_end(stay);
	return result;
}

bool ptrma_window_flush_locally(struct ptrma_window *window, uint32_t rank)
{
	const struct ptrma_member *member = ptrma_member_find(&window->sync, rank);

	return member ? ptrma_member_is_flushed(member) : ptrma_window_flush_all_locally(window);
}

bool ptrma_window_flush_all_locally(struct ptrma_window *window)
{
	return atomic_load_explicit(&window->sync.may_flush_all, memory_order_acquire);
}

void ptrma_window_resume_locally(struct ptrma_window *window, uint32_t rank)
{
	struct ptrma_member *member = ptrma_member_find(&window->sync, rank);

	assert(ptrma_lock_held(window->local->lock));
	if (!member)
		return;
	ptrma_sync_permit(&window->sync, member);
	if (member->area && ptrma_handle_is_bound(member->area))
		ptrma_sync_delegate(&window->sync, member, member->area);
}
