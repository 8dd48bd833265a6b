/* SPDX-License-Identifier: MIT */
/* A window's synchronization calls: their arguments, and blocking or reporting to the CQ. */

#include "ofi/win.h"

#include <inttypes.h>
#include <stdlib.h>

#define LOCK_OPTIONS (FI_PTRMA_NOCHECK | FI_PTRMA_TRY | FI_PTRMA_RECOVER)

enum verb {
	/* The first four have one target. */
	LOCK,
	UNLOCK,
	FLUSH,
	FLUSH_LOCAL,
	LOCK_ALL,
	UNLOCK_ALL,
	FLUSH_ALL,
	FLUSH_LOCAL_ALL,
	FENCE,
	POST,
	START,
	COMPLETE,
	WAIT,
	TEST,
};

static const struct {
	const char *name;
	uint64_t flags;
	/*
	 * It ends with a memory fence. A put to mapped memory is a plain store, which a later get
	 * or load could otherwise pass; taking and releasing a mutex does not prevent that.
	 */
	bool completes;
} verbs[] = {
	[LOCK] = { "lock", .flags = FI_PTRMA_SHARED | FI_PTRMA_EXCLUSIVE | LOCK_OPTIONS },
	[UNLOCK] = { "unlock", .completes = true },
	[FLUSH] = { "flush", .completes = true },
	[FLUSH_LOCAL] = { "flush_local", .completes = true },
	[LOCK_ALL] = { "lock_all", .flags = FI_PTRMA_SHARED | LOCK_OPTIONS },
	[UNLOCK_ALL] = { "unlock_all", .completes = true },
	[FLUSH_ALL] = { "flush_all", .completes = true },
	[FLUSH_LOCAL_ALL] = { "flush_local_all", .completes = true },
	[FENCE] = { "fence", .flags = FI_PTRMA_NOPRECEDE | FI_PTRMA_NOSUCCEED, .completes = true },
	[POST] = { "post", .flags = FI_PTRMA_NOCHECK },
	[START] = { "start", .flags = FI_PTRMA_NOCHECK },
	[COMPLETE] = { "complete", .completes = true },
	[WAIT] = { "wait", .flags = 0 },
	[TEST] = { "test", .flags = 0 },
};

struct request {
	enum verb verb;
	uint64_t flags;
	void *context;
	const fi_addr_t *addrs; /* the target, or the group */
	size_t count;
	uint32_t *ranks;
};

struct pending {
	struct ptrma_cq_callback callback; /* first, since the CQ frees it */
	struct ptrma_sync_wait wait;
	struct ptrma_win *win;
	enum verb verb;
	bool over;
	/* Only if it is asynchronous. */
	struct ptrma_list node;
	void *context;
	/* The window may be closed before the entry is read. */
	struct ptrma_windows *windows;
	uint64_t key;
};

static int submit(struct ptrma_sync *sync, const struct request *request,
		  struct ptrma_sync_wait *wait)
{
	enum verb verb = request->verb;

	switch (verb) {
	case LOCK:
		return ptrma_sync_lock(sync, request->ranks[0], request->flags,
				       (uintptr_t)pthread_self(), wait);
	case UNLOCK:
		return ptrma_sync_unlock(sync, request->ranks[0], wait);
	case FLUSH:
	case FLUSH_LOCAL:
		return ptrma_sync_flush(sync, request->ranks[0], verb == FLUSH_LOCAL, wait);
	case LOCK_ALL:
		return ptrma_sync_lock_all(sync, request->flags, (uintptr_t)pthread_self(), wait);
	case UNLOCK_ALL:
		return ptrma_sync_unlock_all(sync, wait);
	case FLUSH_ALL:
	case FLUSH_LOCAL_ALL:
		return ptrma_sync_flush_all(sync, verb == FLUSH_LOCAL_ALL, wait);
	case FENCE:
		return ptrma_sync_fence(sync, request->flags, wait);
	case POST:
		return ptrma_sync_post(sync, request->ranks, request->count, request->flags, wait);
	case START:
		return ptrma_sync_start(sync, request->ranks, request->count, request->flags, wait);
	case COMPLETE:
		return ptrma_sync_complete(sync, wait);
	default:
		return ptrma_sync_wait_for_origins(sync, verb == TEST, wait);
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

static int call_blocking(struct ptrma_win *win, const struct request *request)
{
	struct pending pending = { .wait.done = wake_caller, .win = win, .verb = request->verb };
	int ret = submit(&win->window->sync, request, &pending.wait);

	if (ret)
		return ret;
	if (!pending.over && !ptrma_win_block_until(win, &pending.over))
		ptrma_sync_give_up(&win->window->sync, &pending.wait, PTRMA_TIMED_OUT);
	if (verbs[request->verb].completes)
		ptrma_fence();
	log_failure(&pending);
	return -ptrma_status_code(pending.wait.status);
}

int ptrma_win_flush_all(struct ptrma_win *win)
{
	uint32_t no_rank = 0;

	return call_blocking(win, &(struct request){ .verb = FLUSH_ALL, .ranks = &no_rank });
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
	bool failed_lock = wait->status && (pending->verb == LOCK || pending->verb == LOCK_ALL);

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

static int call_async(struct ptrma_win *win, const struct request *request)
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

static int call(struct fid_ptrma_win *fid, const struct request *request)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	struct ptrma_ofi_domain *domain = win->ep->domain;
	uint64_t unknown = request->flags & ~(verbs[request->verb].flags | FI_PTRMA_ASYNC);
	int ret;

	if (unknown)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "%s does not take the flags %#" PRIx64,
				  verbs[request->verb].name, unknown);
	ptrma_ofi_domain_lock(domain);
	if (request->verb == TEST)
		ptrma_progress_poll(&domain->core);
	ret = ptrma_win_find_ranks(win, request->addrs, request->count, request->ranks);
	if (!ret)
		ret = request->flags & FI_PTRMA_ASYNC ? call_async(win, request)
						      : call_blocking(win, request);
	ptrma_domain_drain(&domain->core);
	if (!ret && request->verb <= FLUSH_LOCAL)
		ptrma_window_resume_locally(win->window, request->ranks[0]);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int call_on_target(struct fid_ptrma_win *win,
							      enum verb verb, fi_addr_t target,
							      uint64_t flags, void *context)
{
	uint32_t rank = 0;

	return call(win, &(struct request){ verb, flags, context, &target, 1, &rank });
}

PTRMA_OUT_OF_LINE static void tell_released(struct ptrma_win *win, uint32_t rank)
{
	ptrma_ofi_domain_lock(win->ep->domain);
	ptrma_window_tell_released(win->window, rank);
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

/* The local path, for a blocking call without options. False if the call is still to be made. */
static bool call_locally(struct ptrma_win *win, enum verb verb, fi_addr_t target, bool exclusive)
{
	struct ptrma_window *window = win->window;
	uint32_t rank = window ? ptrma_window_rank(window, target) : PTRMA_NO_RANK;
	bool waiters = false;

	if (rank == PTRMA_NO_RANK)
		return false;
	if (verb == LOCK && !ptrma_window_lock_locally(window, rank, exclusive))
		return false;
	if (verb <= UNLOCK)
		show_order_to_sanitizer(win, rank);
	if (verb == LOCK)
		return true;
	if (!(verb == UNLOCK ? ptrma_window_unlock_locally(window, rank, &waiters)
			     : ptrma_window_flush_locally(window, rank)))
		return false;
	if (waiters)
		tell_released(win, rank);
	ptrma_fence();
	return true;
}

static int call_either_way(struct fid_ptrma_win *win, enum verb verb, fi_addr_t target,
			   uint64_t flags, void *context)
{
	uint64_t options = verb == LOCK ? flags & ~(FI_PTRMA_SHARED | FI_PTRMA_EXCLUSIVE) : flags;

	if (!options &&
	    call_locally(ptrma_win_of(&win->fid), verb, target, flags & FI_PTRMA_EXCLUSIVE))
		return 0;
	return call_on_target(win, verb, target, flags, context);
}

static int call_on_window(struct fid_ptrma_win *win, enum verb verb, uint64_t flags, void *context)
{
	uint32_t no_rank = 0;

	return call(win, &(struct request){ verb, flags, context, NULL, 0, &no_rank });
}

static int call_on_group(struct fid_ptrma_win *win, enum verb verb, const fi_addr_t *group,
			 size_t count, uint64_t flags, void *context)
{
	uint32_t few[64], *ranks = few;
	int ret;

	if (count && !group)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "%s: the group is NULL", verbs[verb].name);
	if (count > count_of(few) && !(ranks = calloc(count, sizeof(*ranks))))
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a group of %zu", count);
	ret = call(win, &(struct request){ verb, flags, context, group, count, ranks });
	if (ranks != few)
		free(ranks);
	return ret;
}

PTRMA_SPECIALIZED static int win_lock(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				      void *context)
{
	if (!(flags & FI_PTRMA_SHARED) == !(flags & FI_PTRMA_EXCLUSIVE))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a lock is either FI_PTRMA_SHARED or FI_PTRMA_EXCLUSIVE");
	return call_either_way(win, LOCK, target, flags, context);
}

PTRMA_SPECIALIZED static int win_unlock(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
					void *context)
{
	return call_either_way(win, UNLOCK, target, flags, context);
}

PTRMA_SPECIALIZED static int win_flush(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				       void *context)
{
	return call_either_way(win, FLUSH, target, flags, context);
}

PTRMA_SPECIALIZED static int win_flush_local(struct fid_ptrma_win *win, fi_addr_t target,
					     uint64_t flags, void *context)
{
	return call_either_way(win, FLUSH_LOCAL, target, flags, context);
}

static int win_lock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, LOCK_ALL, flags, context);
}

static int win_unlock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, UNLOCK_ALL, flags, context);
}

static int win_flush_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, FLUSH_ALL, flags, context);
}

static int win_flush_local_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, FLUSH_LOCAL_ALL, flags, context);
}

static int win_fence(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, FENCE, flags, context);
}

static int win_complete(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, COMPLETE, flags, context);
}

static int win_wait(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, WAIT, flags, context);
}

static int win_post(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count, uint64_t flags,
		    void *context)
{
	return call_on_group(win, POST, group, count, flags, context);
}

static int win_start(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		     uint64_t flags, void *context)
{
	return call_on_group(win, START, group, count, flags, context);
}

static int win_test(struct fid_ptrma_win *win)
{
	return call_on_window(win, TEST, 0, NULL);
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
