/* SPDX-License-Identifier: MIT */
/* A window's synchronization calls on the posted path: blocking, or reporting to the CQ. */

#include "ofi/win_sync.h"

#include "core/batch.h"
#include "ofi/win_at_once.h"

#include <inttypes.h>
#include <stdlib.h>

#define LOCK_OPTIONS (FI_PTRMA_NOCHECK | FI_PTRMA_TRY | FI_PTRMA_RECOVER)

static const struct {
	const char *name;
	uint64_t flags;
	/*
	 * It ends with a memory fence. A put to mapped memory is a plain store, which a later get
	 * or load could otherwise pass; taking and releasing a mutex does not prevent that.
	 */
	bool completes;
} verbs[] = {
	[PTRMA_VERB_LOCK] = { "lock", .flags = FI_PTRMA_SHARED | FI_PTRMA_EXCLUSIVE |
					       FI_PTRMA_WAIT | LOCK_OPTIONS },
	[PTRMA_VERB_UNLOCK] = { "unlock", .completes = true },
	[PTRMA_VERB_FLUSH] = { "flush", .completes = true },
	[PTRMA_VERB_FLUSH_LOCAL] = { "flush_local", .completes = true },
	[PTRMA_VERB_LOCK_ALL] = { "lock_all",
				  .flags = FI_PTRMA_SHARED | FI_PTRMA_HOME | LOCK_OPTIONS },
	[PTRMA_VERB_UNLOCK_ALL] = { "unlock_all", .completes = true },
	[PTRMA_VERB_FLUSH_ALL] = { "flush_all", .completes = true },
	[PTRMA_VERB_FLUSH_LOCAL_ALL] = { "flush_local_all", .completes = true },
	[PTRMA_VERB_FENCE] = { "fence",
			       .flags = FI_PTRMA_NOPRECEDE | FI_PTRMA_NOSUCCEED | FI_PTRMA_LOCAL,
			       .completes = true },
	[PTRMA_VERB_POST] = { "post", .flags = FI_PTRMA_NOCHECK },
	[PTRMA_VERB_START] = { "start", .flags = FI_PTRMA_NOCHECK | FI_PTRMA_WAIT },
	[PTRMA_VERB_COMPLETE] = { "complete", .flags = FI_PTRMA_LOCAL, .completes = true },
	[PTRMA_VERB_WAIT] = { "wait", .flags = 0 },
	[PTRMA_VERB_TEST] = { "test", .flags = 0 },
	[PTRMA_VERB_AWAIT_POST] = { "start", .flags = 0 },
};

struct pending {
	struct ptrma_cq_callback callback; /* first, since the CQ frees it */
	struct ptrma_sync_wait wait;
	struct ptrma_win *win;
	enum ptrma_verb verb;
	bool over;
	/* Only if it is asynchronous. */
	struct ptrma_list node;
	void *context;
	/* The window may be closed before the entry is read. */
	struct ptrma_windows *windows;
	uint64_t key;
};

static int submit(struct ptrma_sync *sync, const struct ptrma_win_call *request,
		  struct ptrma_sync_wait *wait)
{
	enum ptrma_verb verb = request->verb;

	switch (verb) {
	case PTRMA_VERB_LOCK:
		return ptrma_sync_lock(sync, request->ranks[0], request->flags,
				       (uintptr_t)pthread_self(), wait);
	case PTRMA_VERB_UNLOCK:
		return ptrma_sync_unlock(sync, request->ranks[0], wait);
	case PTRMA_VERB_FLUSH:
	case PTRMA_VERB_FLUSH_LOCAL:
		return ptrma_sync_flush(sync, request->ranks[0], verb == PTRMA_VERB_FLUSH_LOCAL,
					wait);
	case PTRMA_VERB_LOCK_ALL:
		return ptrma_sync_lock_all(sync, request->flags, (uintptr_t)pthread_self(), wait);
	case PTRMA_VERB_UNLOCK_ALL:
		return ptrma_sync_unlock_all(sync, wait);
	case PTRMA_VERB_FLUSH_ALL:
	case PTRMA_VERB_FLUSH_LOCAL_ALL:
		return ptrma_sync_flush_all(sync, verb == PTRMA_VERB_FLUSH_LOCAL_ALL, wait);
	case PTRMA_VERB_FENCE:
		return ptrma_sync_fence(sync, request->flags, wait);
	case PTRMA_VERB_POST:
		return ptrma_sync_post(sync, request->ranks, request->count, request->flags, wait);
	case PTRMA_VERB_START:
		return ptrma_sync_start(sync, request->ranks, request->count, request->flags, wait);
	case PTRMA_VERB_COMPLETE:
		return ptrma_sync_complete(sync, request->flags, wait);
	case PTRMA_VERB_AWAIT_POST:
		return ptrma_sync_await_post(sync, request->ranks[0], wait);
	default:
		return ptrma_sync_wait_for_origins(sync, verb == PTRMA_VERB_TEST, wait);
	}
}

static void log_failure(const struct pending *pending)
{
	enum ptrma_status status = pending->wait.status;

	if (status && status != PTRMA_LOCK_BUSY && status != PTRMA_CANCELED)
		PTRMA_WARN(EP_CTRL, "%s on window %#" PRIx64 " failed: %s",
			   verbs[pending->verb].name, pending->win->mr->region.key,
			   ptrma_status_text(status));
}

static void wake_caller(struct ptrma_sync_wait *wait)
{
	struct pending *pending = container_of(wait, struct pending, wait);

	pending->over = true;
	ptrma_cond_wake(&pending->win->changed);
}

static int call_blocking(struct ptrma_win *win, const struct ptrma_win_call *request)
{
	struct pending pending = { .wait.done = wake_caller, .win = win, .verb = request->verb };
	int ret = submit(&win->window->sync, request, &pending.wait);

	if (ret)
		return ret;
	if (!pending.over &&
	    !ptrma_win_block_until(win, &pending.over, request->verb < PTRMA_VERB_FENCE,
				   request->began))
		ptrma_sync_give_up(&win->window->sync, &pending.wait, PTRMA_TIMED_OUT);
	if (verbs[request->verb].completes)
		ptrma_fence();
	log_failure(&pending);
	return -ptrma_status_code(pending.wait.status);
}

int ptrma_win_flush_all(struct ptrma_win *win)
{
	uint32_t no_rank = 0;

	return call_blocking(
		win, &(struct ptrma_win_call){ .verb = PTRMA_VERB_FLUSH_ALL, .ranks = &no_rank });
}

static void on_failure_read(struct ptrma_cq_callback *callback)
{
	struct pending *pending = container_of(callback, struct pending, callback);
	struct ptrma_window *window = ptrma_window_find(pending->windows, pending->key);

	if (window)
		ptrma_sync_failure_read(&window->sync, &pending->wait);
}

static void write_entry(struct ptrma_sync_wait *wait)
{
	struct pending *pending = container_of(wait, struct pending, wait);
	struct ptrma_cq *cq = pending->win->ep->tx.binding.cq;
	bool failed_lock = wait->status && (pending->verb == PTRMA_VERB_LOCK ||
					    pending->verb == PTRMA_VERB_LOCK_ALL);

	if (verbs[pending->verb].completes)
		ptrma_fence();
	log_failure(pending);
	cq->reserved--;
	ptrma_cq_add(cq, (struct ptrma_completion){
				 .entry = { pending->context, .flags = FI_PTRMA_SYNC_EVENT },
				 .status = wait->status,
				 .source = FI_ADDR_NOTAVAIL,
				 .callback = failed_lock ? &pending->callback : NULL });
	ptrma_list_remove(&pending->node);
	if (!failed_lock)
		free(pending);
}

static int call_async(struct ptrma_win *win, const struct ptrma_win_call *request)
{
	struct ptrma_cq *cq = win->ep->tx.binding.cq;
	struct pending *pending;
	int ret;

	if (!cq)
		return PTRMA_FAIL(FI_ENOCQ, EP_CTRL, "FI_PTRMA_ASYNC needs a transmit CQ");
	if (!ptrma_cq_has_room(cq))
		return -FI_EAGAIN;
	pending = malloc(sizeof(*pending));
	if (!pending)
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for an asynchronous call");
	*pending = (struct pending){ .callback.read = on_failure_read,
				     .wait.done = write_entry,
				     .win = win,
				     .verb = request->verb,
				     .context = request->context,
				     .windows = win->window->windows,
				     .key = win->window->key };
	cq->reserved++;
	ptrma_list_append(&win->ep->async_calls, &pending->node);
	ret = submit(&win->window->sync, request, &pending->wait);
	if (ret) {
		cq->reserved--;
		ptrma_list_remove(&pending->node);
		free(pending);
	}
	return ret;
}

bool ptrma_win_cancel(struct ptrma_ofi_ep *ep, void *context)
{
	struct pending *pending;

	ptrma_list_for_each (&ep->async_calls, pending, node) {
		if (pending->context == context) {
			ptrma_sync_give_up(&pending->win->window->sync, &pending->wait,
					   PTRMA_CANCELED);
			ptrma_domain_drain(&ep->domain->core);
			return true;
		}
	}
	return false;
}

/* Nobody reads the result of this complete, so it must not take an earlier epoch's error. */
static void end_failed_start(struct ptrma_win *win, const struct ptrma_win_call *start,
			     uint64_t began)
{
	struct ptrma_sync *sync = &win->window->sync;
	const enum ptrma_status earlier = sync->late_error;

	call_blocking(win, &(struct ptrma_win_call){ PTRMA_VERB_COMPLETE, .ranks = start->ranks,
						     .began = began });
	if (earlier)
		sync->late_error = earlier;
}

/* For a start with FI_PTRMA_WAIT. If it fails, it leaves no epoch open. */
static int await_posts(struct ptrma_win *win, const struct ptrma_win_call *start)
{
	/* All of its steps share one timeout. */
	const uint64_t began = win->timeout_ms > 0 ? ptrma_run_time() : 0;
	int ret = 0;

	ptrma_window_collect(win->window);
	for (size_t i = 0; i < start->count && !ret; i++) {
		const struct ptrma_member *member =
			ptrma_member_find(&win->window->sync, start->ranks[i]);

		if (!member->epoch || member->epoch->state != PTRMA_EPOCH_GRANTED ||
		    member->epoch->failure)
			ret = call_blocking(win,
					    &(struct ptrma_win_call){ PTRMA_VERB_AWAIT_POST,
								      .ranks = &start->ranks[i],
								      .began = began });
	}
	if (ret)
		end_failed_start(win, start, began);
	return ret;
}

/*
 * Once the thread delivers the members' messages, no call has to wait, so none would poll and earn
 * the lease that spares those wake-ups.
 */
static void keep_pace(struct ptrma_win *win)
{
	struct ptrma_domain *core = &win->ep->domain->core;

	if (win->window->uses_counters || core->progress.leased)
		return;
	ptrma_progress_set_mutual(core);
	ptrma_progress_poll(core);
}

static int carry_out(struct ptrma_win *win, const struct ptrma_win_call *request)
{
	int ret;

	/* Nothing may join them in another epoch. An unlock or a complete can then share their
	 * write. */
	ptrma_batches_close(&win->ep->domain->core);
	if (ptrma_win_call_at_once(win, request))
		return 0;
	if (request->verb == PTRMA_VERB_TEST)
		ptrma_progress_poll(&win->ep->domain->core);
	if (request->verb == PTRMA_VERB_WAIT)
		keep_pace(win);

	if (request->verb == PTRMA_VERB_TEST || request->verb == PTRMA_VERB_WAIT)
		ptrma_window_collect(win->window);
	if (request->flags & FI_PTRMA_ASYNC)
		return call_async(win, request);
	ret = call_blocking(win, request);
	return !ret && request->verb == PTRMA_VERB_START && (request->flags & FI_PTRMA_WAIT)
		       ? await_posts(win, request)
		       : ret;
}

/* Lets the next calls take the local path. */
static void resume_locally(struct ptrma_window *window, const struct ptrma_win_call *request)
{
	for (size_t i = 0; i < request->count && request->verb != PTRMA_VERB_POST; i++)
		ptrma_window_resume_locally(window, request->ranks[i]);
	ptrma_sync_permit_flush_all(&window->sync);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE int ptrma_win_call(struct ptrma_win *win,
						       const struct ptrma_win_call *request)
{
	struct ptrma_ofi_domain *domain = win->ep->domain;
	uint64_t unknown = request->flags & ~(verbs[request->verb].flags | FI_PTRMA_ASYNC);
	int ret;

	if (unknown)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "%s does not take the flags %#" PRIx64,
				  verbs[request->verb].name, unknown);
	if ((request->flags & FI_PTRMA_WAIT) && (request->flags & FI_PTRMA_ASYNC))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "FI_PTRMA_WAIT is for blocking calls");
	ptrma_ofi_domain_lock(domain);
	ret = ptrma_win_find_ranks(win, request->addrs, request->count, request->ranks);
	if (!ret) {
		ret = carry_out(win, request);
		if (ret && request->in_line)
			ptrma_window_stop_waiting(win->window, request->ranks[0]);
		if (request->verb >= PTRMA_VERB_FENCE)
			ptrma_window_listen(win->window);
	}
	ptrma_domain_drain(&domain->core);
	if (!ret)
		resume_locally(win->window, request);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}
