/* SPDX-License-Identifier: MIT */
#include "sync/home.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

enum share {
	SHARE_MISSING,
	SHARE_ASKED,
	SHARE_VOID, /* asked for, and recalled before the answer has come by another connection */
	SHARE_CACHED,
};

struct ptrma_home *ptrma_home_get(struct ptrma_window *window)
{
	struct ptrma_home *home = window->home;

	if (home || !(home = calloc(1, sizeof(*home) + window->sync.count)))
		return home;
	ptrma_lock_queue_init(&home->queue, &home->lockword, window->queue.tickets);
	ptrma_list_init(&home->pending);
	home->missing = window->sync.count;
	return window->home = home;
}

static void on_cached(struct ptrma_control_msg *msg, enum ptrma_status status, const char *body,
		      size_t len)
{
	struct ptrma_window *window = msg->owner;
	struct ptrma_home *home = window->home;
	const bool is_cached = !status && home->shares[msg->tag] == SHARE_ASKED;

	home->shares[msg->tag] = is_cached ? SHARE_CACHED : SHARE_MISSING;
	home->missing -= is_cached;
	if (!--home->unanswered && !window->sync.closed)
		window->windows->serve(window);
	ptrma_sync_release(&window->sync);
}

void ptrma_home_ask(struct ptrma_window *window)
{
	struct ptrma_home *home = window->home;

	if (!home->missing || home->unanswered || home->queue.waiters)
		return;
	for (uint32_t rank = 0; rank < window->sync.count; rank++) {
		if (home->shares[rank] ||
		    ptrma_window_send(window, rank, PTRMA_SYNC_CACHE, on_cached))
			continue;
		home->shares[rank] = SHARE_ASKED;
		home->unanswered++;
		ptrma_sync_retain(&window->sync);
	}
}

void ptrma_home_forget(struct ptrma_home *home, uint32_t rank)
{
	if (home->shares[rank] == SHARE_ASKED) {
		home->shares[rank] = SHARE_VOID;
	} else if (home->shares[rank] == SHARE_CACHED) {
		home->shares[rank] = SHARE_MISSING;
		home->missing++;
	}
}

enum ptrma_status ptrma_share_cache(struct ptrma_window *window)
{
	if (window->is_recalling)
		return PTRMA_LOCK_BUSY;
	return window->queue.is_cached ? PTRMA_OK : ptrma_lock_queue_cache(&window->queue);
}

void ptrma_share_uncache(struct ptrma_window *window)
{
	if (window->queue.is_cached)
		ptrma_lock_queue_uncache(&window->queue, false);
}

void ptrma_share_inherit(struct ptrma_window *window)
{
	const struct ptrma_window *earlier;

	if (!window->windows->closed_recalls)
		return;
	ptrma_list_for_each (&window->windows->all, earlier, node) {
		if (earlier->key == window->key && earlier->is_recalling)
			ptrma_share_cache(window);
	}
}

/* A home that is gone cannot tell whether a caller still counts on the share. */
static void end_recall(struct ptrma_window *window, enum ptrma_status status)
{
	const bool is_unsure = window->queue.is_cached && status && status != PTRMA_NO_WINDOW;

	if (is_unsure)
		PTRMA_WARN(EP_CTRL,
			   "the home of window %#" PRIx64
			   " is lost (%s); its lock here now needs FI_PTRMA_RECOVER",
			   window->key, ptrma_status_text(status));
	window->is_recalling = false;
	if (window->queue.is_cached)
		ptrma_lock_queue_uncache(&window->queue, is_unsure);
}

static void on_recalled(struct ptrma_control_msg *msg, enum ptrma_status status, const char *body,
			size_t len)
{
	struct ptrma_window *window = msg->owner;

	if (window->sync.closed) {
		window->windows->closed_recalls--;
		window->is_recalling = false;
	} else {
		end_recall(window, status);
		window->windows->serve(window);
	}
	ptrma_sync_release(&window->sync);
}

bool ptrma_share_recall(struct ptrma_window *window)
{
	enum ptrma_status status;

	if (!window->queue.is_cached || window->is_recalling)
		return false;
	window->is_recalling = true;
	status = ptrma_window_send(window, PTRMA_HOME_RANK, PTRMA_SYNC_RECALL, on_recalled);
	if (status)
		end_recall(window, status);
	else
		ptrma_sync_retain(&window->sync);
	return status;
}

void ptrma_home_close(struct ptrma_window *window)
{
	for (uint32_t rank = 0; window->home && rank < window->sync.count; rank++) {
		if (window->home->shares[rank] && rank != window->sync.rank)
			ptrma_window_send(window, rank, PTRMA_SYNC_UNCACHE, NULL);
	}
	if (window->sync.rank != PTRMA_HOME_RANK)
		ptrma_share_recall(window);
	window->windows->closed_recalls += window->is_recalling;
}
