/* SPDX-License-Identifier: MIT */
/* A window's calls. Locks and flushes try the local path here, and the rest go to win_sync.c. */
#include "ofi/win_sync.h"

#include <stdlib.h>

/*
 * A lock that need not wait for its grant does so in shared memory all the same, since a request
 * costs two wake-ups. It stops when the line has stood still for the first time, or after the second.
 */
#define LINE_STANDS_STILL (500 * PTRMA_US)
#define LINE_PATIENCE (4 * PTRMA_MS)

#define LOCK_MODES (FI_PTRMA_SHARED | FI_PTRMA_EXCLUSIVE)

PTRMA_OUT_OF_LINE static int call_on_target(struct fid_ptrma_win *win, enum ptrma_verb verb,
					    fi_addr_t target, uint64_t flags, void *context)
{
	uint32_t rank = 0;

	return ptrma_win_call(ptrma_win_of(&win->fid),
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

static uint32_t rank_of(const struct ptrma_win *win, fi_addr_t target)
{
	return win->window ? ptrma_window_rank(win->window, target) : PTRMA_NO_RANK;
}

static enum ptrma_take wait_in_line(struct ptrma_win *win, uint32_t rank, bool exclusive,
				    struct ptrma_lock_wait *wait, struct ptrma_spin *spin)
{
	enum ptrma_take taken = PTRMA_BUSY;
	uint64_t moved = 0;

	while (taken == PTRMA_BUSY && ptrma_win_pause(win, spin, wait->first || !wait->in_line)) {
		uint32_t oldest = wait->oldest;

		taken = ptrma_window_lock_locally(win->window, rank, exclusive, wait);
		if (wait->oldest != oldest)
			moved = spin->waited;
		if (!spin->idles &&
		    (spin->waited - moved >= LINE_STANDS_STILL || spin->waited >= LINE_PATIENCE))
			break;
	}
	return taken;
}

/* After a first try that has failed with `taken`. */
PTRMA_OUT_OF_LINE static int lock_contended(struct ptrma_win *win, fi_addr_t target, uint32_t rank,
					    uint64_t flags, enum ptrma_take taken)
{
	struct ptrma_spin spin = { .idles = win->idle && (flags & FI_PTRMA_WAIT) };
	struct ptrma_lock_wait wait = { .tries = 0 };

	if (taken == PTRMA_BUSY)
		taken = wait_in_line(win, rank, flags & FI_PTRMA_EXCLUSIVE, &wait, &spin);
	if (taken >= PTRMA_BUSY)
		return ptrma_win_call(win, &(struct ptrma_win_call){ PTRMA_VERB_LOCK, flags, NULL, &target, 1, &rank,
								     .in_line = wait.in_line, .began = spin.began });
	if (taken == PTRMA_TAKEN_TELL)
		tell_changed(win, rank);
	show_order_to_sanitizer(win, rank);
	return 0;
}

PTRMA_SPECIALIZED static int win_lock(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags,
				      void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	uint32_t rank = rank_of(win, target);
	enum ptrma_take taken;

	if (!(flags & FI_PTRMA_SHARED) == !(flags & FI_PTRMA_EXCLUSIVE))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a lock is either FI_PTRMA_SHARED or FI_PTRMA_EXCLUSIVE");
	if ((flags & ~(LOCK_MODES | FI_PTRMA_WAIT)) || rank == PTRMA_NO_RANK)
		return call_on_target(fid, PTRMA_VERB_LOCK, target, flags, context);
	taken = ptrma_window_lock_locally(win->window, rank, flags & FI_PTRMA_EXCLUSIVE, NULL);
	if (taken != PTRMA_TAKEN)
		return lock_contended(win, target, rank, flags, taken);
	show_order_to_sanitizer(win, rank);
	return 0;
}

/* After a try that has not just released the lock. */
PTRMA_OUT_OF_LINE static int finish_unlock(struct ptrma_win *win, fi_addr_t target, uint32_t rank,
					   enum ptrma_local_unlock result)
{
	int flushed = 0, ret = 0;

	if (result == PTRMA_UNLOCK_AFTER_FLUSH) {
		flushed = call_on_target(&win->win, PTRMA_VERB_FLUSH, target, 0, NULL);
		show_order_to_sanitizer(win, rank);
		result = ptrma_window_unlock_locally(win->window, rank);
	}
	if (result == PTRMA_UNLOCKED_TELL)
		tell_changed(win, rank);
	else if (result != PTRMA_UNLOCKED)
		ret = call_on_target(&win->win, PTRMA_VERB_UNLOCK, target, 0, NULL);
	ptrma_fence();
	return flushed ? flushed : ret;
}

PTRMA_SPECIALIZED static int win_unlock(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags,
					void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	uint32_t rank = rank_of(win, target);
	enum ptrma_local_unlock result;

	if (flags || rank == PTRMA_NO_RANK)
		return call_on_target(fid, PTRMA_VERB_UNLOCK, target, flags, context);
	show_order_to_sanitizer(win, rank);
	result = ptrma_window_unlock_locally(win->window, rank);
	if (result != PTRMA_UNLOCKED)
		return finish_unlock(win, target, rank, result);
	ptrma_fence_after_atomic();
	return 0;
}

static int flush(struct fid_ptrma_win *fid, enum ptrma_verb verb, fi_addr_t target, uint64_t flags,
		 void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	uint32_t rank = rank_of(win, target);

	if (flags || rank == PTRMA_NO_RANK || !ptrma_window_flush_locally(win->window, rank))
		return call_on_target(fid, verb, target, flags, context);
	ptrma_fence();
	return 0;
}

PTRMA_SPECIALIZED static int win_flush(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				       void *context)
{
	return flush(win, PTRMA_VERB_FLUSH, target, flags, context);
}

PTRMA_SPECIALIZED static int win_flush_local(struct fid_ptrma_win *win, fi_addr_t target,
					     uint64_t flags, void *context)
{
	return flush(win, PTRMA_VERB_FLUSH_LOCAL, target, flags, context);
}

PTRMA_OUT_OF_LINE static int call_on_window(struct fid_ptrma_win *win, enum ptrma_verb verb, uint64_t flags, void *context)
{
	uint32_t no_rank = 0;

	return ptrma_win_call(ptrma_win_of(&win->fid), &(struct ptrma_win_call){ verb, flags, context, .ranks = &no_rank });
}

static int call_on_group(struct fid_ptrma_win *win, enum ptrma_verb verb, const fi_addr_t *group,
			 size_t count, uint64_t flags, void *context)
{
	uint32_t few[64], *ranks = few;
	int ret;

	if (count && !group)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the group is NULL");
	if (count > count_of(few) && !(ranks = calloc(count, sizeof(*ranks))))
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a group of %zu", count);
	ret = ptrma_win_call(ptrma_win_of(&win->fid), &(struct ptrma_win_call){ verb, flags, context, group, count, .ranks = ranks });
	if (ranks != few)
		free(ranks);
	return ret;
}

static int win_lock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_LOCK_ALL, flags, context);
}

static int win_unlock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_UNLOCK_ALL, flags, context);
}

static int flush_all(struct fid_ptrma_win *fid, enum ptrma_verb verb, uint64_t flags, void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);

	if (flags || !win->window || !ptrma_window_flush_all_locally(win->window))
		return call_on_window(fid, verb, flags, context);
	ptrma_fence();
	return 0;
}

PTRMA_SPECIALIZED static int win_flush_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return flush_all(win, PTRMA_VERB_FLUSH_ALL, flags, context);
}

PTRMA_SPECIALIZED static int win_flush_local_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return flush_all(win, PTRMA_VERB_FLUSH_LOCAL_ALL, flags, context);
}

static int win_fence(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_FENCE, flags, context);
}

static int win_complete(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_COMPLETE, flags, context);
}

static int win_wait(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_WAIT, flags, context);
}

static int win_post(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count, uint64_t flags,
		    void *context)
{
	return call_on_group(win, PTRMA_VERB_POST, group, count, flags, context);
}

static int win_start(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		     uint64_t flags, void *context)
{
	return call_on_group(win, PTRMA_VERB_START, group, count, flags, context);
}

static int win_test(struct fid_ptrma_win *win)
{
	return call_on_window(win, PTRMA_VERB_TEST, 0, NULL);
}

static void *win_base(struct fid_ptrma_win *win)
{
	return ptrma_win_of(&win->fid)->base;
}

/* The mutex orders what the progress thread wrote; the fence, what peers write directly. */
static int win_sync(struct fid_ptrma_win *win)
{
	struct ptrma_ofi_domain *domain = ptrma_win_of(&win->fid)->ep->domain;

	ptrma_ofi_domain_lock(domain);
	ptrma_fence();
	ptrma_ofi_domain_unlock(domain);
	return 0;
}

const struct fi_ptrma_ops_win ptrma_win_ops = {
	.size = sizeof(struct fi_ptrma_ops_win),
	.base = win_base,
	.lock = win_lock,
	.unlock = win_unlock,
	.flush = win_flush,
	.flush_local = win_flush_local,
	.lock_all = win_lock_all,
	.unlock_all = win_unlock_all,
	.flush_all = win_flush_all,
	.flush_local_all = win_flush_local_all,
	.fence = win_fence,
	.post = win_post,
	.start = win_start,
	.complete = win_complete,
	.wait = win_wait,
	.test = win_test,
	.sync = win_sync,
	.lock_query = ptrma_win_lock_query,
	.transfer = ptrma_win_transfer,
	.attach = ptrma_win_attach,
	.detach = ptrma_win_detach,
	.map = ptrma_win_map,
	.handle = ptrma_win_handle,
};
