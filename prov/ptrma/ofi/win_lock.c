/* SPDX-License-Identifier: MIT */
/* The locks and flushes of one target. They try the local path here, and else go to win_sync.c. */
#include "ofi/win_at_once.h"
#include "ofi/win_handle.h"
#include "ofi/win_sync.h"

/*
 * A lock that need not wait for its grant does so in shared memory all the same, since a request
 * costs two wake-ups. It stops when the line has stood still for the first time, or after the
 * second.
 */
#define LINE_STANDS_STILL (500 * PTRMA_US)
#define LINE_PATIENCE (4 * PTRMA_MS)
/* With an idle function too, since only the owner's queue tells that the holder has died. */
#define IDLING_LINE_STANDS_STILL (10 * PTRMA_MS)

PTRMA_OUT_OF_LINE static int call_on_target(struct fid_ptrma_win *win, enum ptrma_verb verb,
					    fi_addr_t target, uint64_t flags, void *context)
{
	uint32_t rank = 0;

	return ptrma_win_call(
		ptrma_win_of(&win->fid),
		&(struct ptrma_win_call){ verb, flags, context, &target, 1, .ranks = &rank });
}

PTRMA_OUT_OF_LINE static void tell_changed(struct ptrma_win *win, uint32_t rank)
{
	ptrma_ofi_domain_lock(win->ep->domain);
	ptrma_window_tell_changed(win->window, rank);
	ptrma_domain_drain(&win->ep->domain->core);
	ptrma_ofi_domain_unlock(win->ep->domain);
}

/*
 * ThreadSanitizer cannot see an order that passes through a peer. Our own lock is ordered in that
 * way against the progress thread, which applies that peer's requests under the mutex.
 */
static void show_order_to_sanitizer(struct ptrma_win *win, uint32_t rank)
{
#ifdef __SANITIZE_THREAD__
	if (rank == win->window->sync.rank) {
		ptrma_ofi_domain_lock(win->ep->domain);
		ptrma_ofi_domain_unlock(win->ep->domain);
	}
#endif
}

/* NULL if the machine has not met it, or it is no member. */
static struct ptrma_member *member_at(const struct ptrma_win *win, fi_addr_t target)
{
	uint32_t rank = win->window ? ptrma_window_rank(win->window, target) : PTRMA_NO_RANK;

	return rank == PTRMA_NO_RANK ? NULL : ptrma_member_find(&win->window->sync, rank);
}

static bool is_plain_lock(uint64_t flags)
{
	flags &= ~FI_PTRMA_WAIT;
	return flags == FI_PTRMA_SHARED || flags == FI_PTRMA_EXCLUSIVE;
}

/* The holder may be waiting for us to serve its operations. */
static void back_off(struct ptrma_win *win)
{
	if (!atomic_load_explicit(&win->ep->unmapped_windows, memory_order_relaxed)) {
		ptrma_back_off();
		return;
	}
	for (uint64_t end = ptrma_now() + PTRMA_BACK_OFF; ptrma_now() < end;)
		ptrma_progress_try_poll(&win->ep->domain->core);
}

static enum ptrma_take wait_in_line(struct ptrma_win *win, struct ptrma_member *member,
				    bool exclusive, struct ptrma_lock_wait *wait,
				    struct ptrma_spin *spin)
{
	enum ptrma_take taken = PTRMA_BUSY;
	uint64_t moved = 0;

	if (ptrma_win_is_crowded(win))
		wait->tries = PTRMA_TRIES_WITHOUT_TICKET;
	while (taken == PTRMA_BUSY && ptrma_win_pause(win, spin, wait->first || !wait->in_line)) {
		uint32_t oldest = wait->oldest;

		if (wait->tries < PTRMA_TRIES_WITHOUT_TICKET && !wait->in_line)
			back_off(win);
		taken = ptrma_window_lock_locally(win->window, member, exclusive, NULL, wait);
		if (wait->oldest != oldest)
			moved = spin->waited;
		if (spin->idles ? spin->waited - moved >= IDLING_LINE_STANDS_STILL
				: spin->waited - moved >= LINE_STANDS_STILL ||
					  spin->waited >= LINE_PATIENCE)
			break;
	}
	return taken;
}

static int wait_for_lock(struct ptrma_win *win, fi_addr_t target, struct ptrma_member *member,
			 uint64_t flags, enum ptrma_take taken)
{
	uint32_t rank = member->rank;
	struct ptrma_spin spin = { .idles = win->idle && (flags & FI_PTRMA_WAIT) };
	struct ptrma_lock_wait wait = { .tries = 0 };

	if (taken == PTRMA_BUSY)
		taken = wait_in_line(win, member, flags & FI_PTRMA_EXCLUSIVE, &wait, &spin);
	if (taken >= PTRMA_BUSY)
		return ptrma_win_call(win, &(struct ptrma_win_call){
						   PTRMA_VERB_LOCK, flags, NULL, &target, 1, &rank,
						   .in_line = wait.in_line, .began = spin.began });
	if (taken == PTRMA_TAKEN_TELL)
		tell_changed(win, rank);
	show_order_to_sanitizer(win, rank);
	return 0;
}

/* After a first try that has failed with `taken`. */
PTRMA_OUT_OF_LINE static int lock_contended(struct ptrma_win *win, fi_addr_t target,
					    struct ptrma_member *member, uint64_t flags,
					    enum ptrma_take taken)
{
	int ret;

	win->threads_in_line++;
	ret = wait_for_lock(win, target, member, flags, taken);
	win->threads_in_line--;
	return ret;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE int ptrma_win_lock(struct fid_ptrma_win *fid, fi_addr_t target,
						       uint64_t flags, void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	struct ptrma_member *member = member_at(win, target);
	enum ptrma_take taken;

	if (!(flags & FI_PTRMA_SHARED) == !(flags & FI_PTRMA_EXCLUSIVE))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a lock is either FI_PTRMA_SHARED or FI_PTRMA_EXCLUSIVE");
	if (!is_plain_lock(flags) || !member)
		return call_on_target(fid, PTRMA_VERB_LOCK, target, flags, context);
	taken = ptrma_window_lock_locally(win->window, member, flags & FI_PTRMA_EXCLUSIVE, NULL,
					  NULL);
	if (taken != PTRMA_TAKEN)
		return lock_contended(win, target, member, flags, taken);
	show_order_to_sanitizer(win, member->rank);
	return 0;
}

/* After a try, or none, that has not taken the lock. */
PTRMA_OUT_OF_LINE static int handle_lock_again(struct ptrma_win_handle *own, uint64_t flags,
					       enum ptrma_take taken)
{
	if (taken != PTRMA_UNTRIED)
		return lock_contended(own->win, own->target, own->member, flags, taken);
	ptrma_win_handle_used(own, &own->locks);
	return ptrma_win_lock(&own->win->win, own->target, flags, NULL);
}

static int lock_by_handle(struct ptrma_win_handle *own, uint64_t flags, bool exclusive)
{
	enum ptrma_take taken = PTRMA_UNTRIED;

	if (PTRMA_LIKELY(own->window))
		taken = ptrma_window_lock_locally(own->window, own->member, exclusive, &own->light,
						  NULL);
	if (PTRMA_UNLIKELY(taken != PTRMA_TAKEN))
		return handle_lock_again(own, flags, taken);
	show_order_to_sanitizer(own->win, own->member->rank);
	return 0;
}

/* A function for each mode saves fewer registers than one for both. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int lock_exclusive(struct ptrma_win_handle *own,
							      uint64_t flags)
{
	return lock_by_handle(own, flags, true);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int lock_shared(struct ptrma_win_handle *own,
							   uint64_t flags)
{
	return lock_by_handle(own, flags, false);
}

int ptrma_win_handle_lock(struct fi_ptrma_handle *handle, uint64_t flags)
{
	struct ptrma_win_handle *own = ptrma_win_handle_of(handle);

	if ((flags & ~FI_PTRMA_WAIT) == FI_PTRMA_EXCLUSIVE)
		return lock_exclusive(own, flags);
	if ((flags & ~FI_PTRMA_WAIT) == FI_PTRMA_SHARED)
		return lock_shared(own, flags);
	return handle_lock_again(own, flags, PTRMA_UNTRIED);
}

/* After a try that has not just released the lock. */
PTRMA_OUT_OF_LINE static int finish_unlock(struct ptrma_win *win, fi_addr_t target,
					   struct ptrma_member *member,
					   enum ptrma_local_unlock result)
{
	uint32_t rank = member->rank;
	int flushed = 0, ret = 0;

	if (result == PTRMA_UNLOCK_AFTER_FLUSH) {
		if (!ptrma_win_flush_at_once(win, member))
			flushed = call_on_target(&win->win, PTRMA_VERB_FLUSH, target, 0, NULL);
		show_order_to_sanitizer(win, rank);
		result = ptrma_window_unlock_locally(win->window, member, NULL);
	}
	if (result == PTRMA_UNLOCKED_TELL)
		tell_changed(win, rank);
	else if (result != PTRMA_UNLOCKED)
		ret = call_on_target(&win->win, PTRMA_VERB_UNLOCK, target, 0, NULL);
	ptrma_fence();
	return flushed ? flushed : ret;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE int
ptrma_win_unlock(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags, void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	struct ptrma_member *member = member_at(win, target);
	enum ptrma_local_unlock result;

	if (flags || !member)
		return call_on_target(fid, PTRMA_VERB_UNLOCK, target, flags, context);
	show_order_to_sanitizer(win, member->rank);
	result = ptrma_window_unlock_locally(win->window, member, NULL);
	if (result != PTRMA_UNLOCKED)
		return finish_unlock(win, target, member, result);
	ptrma_fence_after_atomic();
	return 0;
}

PTRMA_SPECIALIZED int ptrma_win_handle_unlock(struct fi_ptrma_handle *handle)
{
	struct ptrma_win_handle *own = ptrma_win_handle_of(handle);
	enum ptrma_local_unlock result = PTRMA_UNLOCK_BY_MACHINE;

	if (PTRMA_LIKELY(own->window)) {
		show_order_to_sanitizer(own->win, own->member->rank);
		result = ptrma_window_unlock_locally(own->window, own->member, &own->light);
	}
	if (PTRMA_LIKELY(result == PTRMA_UNLOCKED)) {
		ptrma_fence_after_atomic();
		return 0;
	}
	return result == PTRMA_UNLOCK_BY_MACHINE
		       ? ptrma_win_unlock(&own->win->win, own->target, 0, NULL)
		       : finish_unlock(own->win, own->target, own->member, result);
}

static int flush(struct fid_ptrma_win *fid, enum ptrma_verb verb, fi_addr_t target, uint64_t flags,
		 void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	uint32_t rank = win->window ? ptrma_window_rank(win->window, target) : PTRMA_NO_RANK;

	if (flags || rank == PTRMA_NO_RANK || !ptrma_window_flush_locally(win->window, rank))
		return call_on_target(fid, verb, target, flags, context);
	ptrma_fence();
	return 0;
}

PTRMA_SPECIALIZED int ptrma_win_flush(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				      void *context)
{
	return flush(win, PTRMA_VERB_FLUSH, target, flags, context);
}

PTRMA_SPECIALIZED int ptrma_win_flush_local(struct fid_ptrma_win *win, fi_addr_t target,
					    uint64_t flags, void *context)
{
	return flush(win, PTRMA_VERB_FLUSH_LOCAL, target, flags, context);
}

PTRMA_OUT_OF_LINE static int flush_outstanding(struct ptrma_win_handle *own)
{
	if (!own->window || !ptrma_win_flush_at_once(own->win, own->member))
		return call_on_target(&own->win->win, PTRMA_VERB_FLUSH, own->target, 0, NULL);
	ptrma_fence();
	return 0;
}

int ptrma_win_handle_flush(struct fi_ptrma_handle *handle)
{
	struct ptrma_win_handle *own = ptrma_win_handle_of(handle);

	if (!PTRMA_LIKELY(own->window && ptrma_member_is_flushed(own->member)))
		return flush_outstanding(own);
	ptrma_fence();
	return 0;
}
