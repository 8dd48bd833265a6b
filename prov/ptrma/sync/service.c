/* SPDX-License-Identifier: MIT */
/* A window as a target: answers the members' messages, with no help from the application. */

#include "sync/home.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* A peer's request for the lock, from its arrival until its release. */
struct request {
	struct ptrma_lock_request entry;
	struct ptrma_list node; /* among its connection's */
	struct ptrma_window *window;
	struct ptrma_lock_queue
		*queue; /* the window's or its home's; NULL while it is pending there */
	struct ptrma_control_msg *msg;
	struct ptrma_control_msg *reply; /* NULL once it is sent */
	struct ptrma_piggyback_run run;
	uint32_t rank;
	bool and_unlock;
	uint64_t waits_since; /* 0 if it has not had to */
};

static struct request *request_of(struct ptrma_lock_request *entry)
{
	return container_of(entry, struct request, entry);
}

static void reply_plainly(struct ptrma_control_msg *msg, enum ptrma_status status)
{
	msg->len = 0;
	ptrma_control_reply(msg, msg, status);
}

static void send_reply(struct request *request, enum ptrma_status status)
{
	if (status)
		request->reply->len = 0;
	ptrma_control_reply(request->msg, request->reply, status);
	request->reply = NULL;
}

static void free_request(struct request *request)
{
	ptrma_list_remove(&request->node);
	free(request->reply);
	free(request->msg);
	free(request);
}

static void remove_request(struct request *request, enum ptrma_parting why)
{
	if (request->queue)
		ptrma_lock_queue_leave(request->queue, &request->entry, why);
	else
		ptrma_list_remove(&request->entry.node);
	free_request(request);
}

static void run_granted(struct request *request)
{
	struct ptrma_window *window = request->window;

	if (!ptrma_piggyback_apply(request->msg->conn, &request->run)) {
		ptrma_timer_back_off(window->local->loop, &window->retry, &window->backoff);
		return;
	}
	window->backoff = 0;
	send_reply(request, PTRMA_OK);
	if (request->and_unlock)
		remove_request(request, PTRMA_PARTING_UNLOCK);
}

/* A waiter whose death is on its way to us must not become a dead owner. */
static bool died_waiting(const struct request *request)
{
	return ptrma_channel_is_failing(request->msg->conn, request->waits_since);
}

static void count_wait(const struct request *request)
{
	struct ptrma_stats *stats = ptrma_channel_stats(request->window->ep);

	if (!request->waits_since)
		return;
	stats->lock_waits++;
	stats->lock_wait_time += ptrma_now() - request->waits_since;
}

/* Returns whether somebody has had to wait, or has tried in vain. */
static bool serve_queue(struct ptrma_lock_queue *queue)
{
	enum ptrma_status verdict;
	struct request *newest;
	bool was_busy = false;

	for (struct ptrma_lock_request *entry; (entry = ptrma_lock_queue_next(queue, &verdict));) {
		struct request *request = request_of(entry);

		count_wait(request);
		if (verdict) {
			was_busy |= verdict == PTRMA_LOCK_BUSY;
			send_reply(request, verdict);
			free_request(request);
		} else if (died_waiting(request)) {
			remove_request(request, PTRMA_PARTING_UNUSED);
		} else {
			run_granted(request);
		}
	}
	if (!queue->waiters)
		return was_busy;
	newest = request_of(container_of(queue->waiting.prev, struct ptrma_lock_request, node));
	if (!newest->waits_since)
		newest->waits_since = ptrma_now();
	return true;
}

static void serve_home(struct ptrma_home *home)
{
	serve_queue(&home->queue);
	while (!home->unanswered && !ptrma_list_empty(&home->pending)) {
		struct request *request =
			request_of(ptrma_list_pop(&home->pending, struct ptrma_lock_request, node));

		if (home->missing) {
			send_reply(request, PTRMA_LOCK_BUSY);
			free_request(request);
			continue;
		}
		request->queue = &home->queue;
		ptrma_lock_queue_join(request->queue, &request->entry, PTRMA_NO_LOCAL_RANK);
		serve_queue(request->queue);
	}
}

void ptrma_service_run(struct ptrma_window *window)
{
	if (serve_queue(&window->queue) && ptrma_share_recall(window))
		serve_queue(&window->queue);
	if (window->home)
		serve_home(window->home);
}

static void on_retry(struct ptrma_timer *timer)
{
	struct ptrma_window *window = container_of(timer, struct ptrma_window, retry);
	struct ptrma_lock_request *entry;

	ptrma_list_for_each (&window->queue.holding, entry, node) {
		if (request_of(entry)->reply)
			run_granted(request_of(entry));
	}
	ptrma_service_run(window);
}

/* NULL, with the message answered, if it is wrong or there is no memory. */
static struct request *new_request(struct ptrma_window *window, struct ptrma_control_msg *msg,
				   const struct ptrma_sync_header *header)
{
	const char *piggyback = msg->body + sizeof(*header);
	ssize_t reply_len = ptrma_piggyback_check(piggyback, msg->len - sizeof(*header));
	struct ptrma_control_msg *reply =
		reply_len < 0 ? NULL : ptrma_control_msg_new((size_t)reply_len);
	struct request *request = reply ? malloc(sizeof(*request)) : NULL;

	if (!request) {
		free(reply);
		reply_plainly(msg, reply_len < 0 ? PTRMA_PROTOCOL : PTRMA_NO_MEMORY);
		return NULL;
	}
	*request = (struct request){
		.entry = { .exclusive = header->flags & PTRMA_LOCK_EXCLUSIVE,
			   .try_only = header->flags & PTRMA_LOCK_TRY,
			   .recover = header->flags & PTRMA_LOCK_RECOVER },
		.window = window,
		.msg = msg,
		.reply = reply,
		.run = { piggyback, msg->body + msg->len, reply->body },
		.rank = header->rank,
		.and_unlock = header->flags & PTRMA_LOCK_AND_UNLOCK,
	};
	ptrma_list_append(ptrma_channel_lock_requests(msg->conn), &request->node);
	return request;
}

static void on_lock(struct ptrma_window *window, struct ptrma_control_msg *msg,
		    const struct ptrma_sync_header *header)
{
	const struct ptrma_local_peer *peer = ptrma_channel_local_peer(msg->conn);
	const unsigned int local_rank = peer ? peer->offered.local_rank : PTRMA_NO_LOCAL_RANK;
	struct request *request = new_request(window, msg, header);

	if (!request) {
		if (local_rank != PTRMA_NO_LOCAL_RANK)
			ptrma_lockword_stop_waiting(window->queue.lockword, local_rank);
		return;
	}
	request->queue = &window->queue;
	/* One that has waited in line keeps its place, and so need not be the newest. */
	if (ptrma_lock_queue_join(request->queue, &request->entry, local_rank))
		request->waits_since = ptrma_now();
}

/* A lock for all members, or the recall of a share. */
static void on_home_request(struct ptrma_window *window, struct ptrma_control_msg *msg,
			    struct ptrma_sync_header header)
{
	const bool is_recall = header.type == PTRMA_SYNC_RECALL;
	struct ptrma_home *home;
	struct request *request;

	if (window->sync.rank != PTRMA_HOME_RANK || msg->len != sizeof(header)) {
		reply_plainly(msg,
			      msg->len != sizeof(header) ? PTRMA_PROTOCOL : PTRMA_OTHER_MEMBERS);
		return;
	}
	home = ptrma_home_get(window);
	if (!home) {
		reply_plainly(msg, PTRMA_NO_MEMORY);
		return;
	}
	if (is_recall)
		ptrma_home_forget(home, header.rank);
	header.flags = is_recall ? PTRMA_LOCK_EXCLUSIVE | PTRMA_LOCK_AND_UNLOCK
				 : PTRMA_LOCK_TRY | (header.flags & PTRMA_LOCK_AND_UNLOCK);
	request = new_request(window, msg, &header);
	if (request && is_recall) {
		request->queue = &home->queue;
		ptrma_lock_queue_join(request->queue, &request->entry, PTRMA_NO_LOCAL_RANK);
	} else if (request) {
		ptrma_list_append(&home->pending, &request->entry.node);
		ptrma_home_ask(window);
	}
}

/* Finding no request is no error: a withdrawal can cross the answer that ended it. */
static enum ptrma_status on_unlock(struct ptrma_window *window, struct ptrma_conn *conn,
				   const struct ptrma_sync_header *header)
{
	bool unused = header->flags & PTRMA_LOCK_UNUSED;
	struct request *request;

	ptrma_list_for_each (ptrma_channel_lock_requests(conn), request, node) {
		if (request->msg->id != header->lock || request->window != window)
			continue;
		if (request->entry.granted && request->reply) {
			/* Its operations are half applied, and are finished first. */
			request->and_unlock = true;
			return PTRMA_OK;
		}
		if (request->reply)
			send_reply(request, PTRMA_CANCELED);
		remove_request(request, unused ? PTRMA_PARTING_UNUSED : PTRMA_PARTING_UNLOCK);
		return PTRMA_OK;
	}
	return unused ? PTRMA_OK : PTRMA_NO_WINDOW;
}

static void on_query(struct ptrma_window *window, struct ptrma_control_msg *msg)
{
	struct ptrma_lock_queue *queue = &window->queue;
	bool lockword_writer = ptrma_lockword_writer(queue->lockword) != PTRMA_NO_LOCAL_RANK;
	struct ptrma_lock_report report = {
		.holders = (uint32_t)(queue->holders + lockword_writer +
				      ptrma_lockword_readers(queue->lockword)),
		.waiters = (uint32_t)(queue->waiters + ptrma_lockword_waiters(queue->lockword)),
		.holder = PTRMA_NO_RANK,
		.exclusive = queue->holders ? queue->exclusive : lockword_writer,
		.owner_dead = queue->owner_dead,
	};

	_Static_assert(sizeof(report) <= sizeof(struct ptrma_sync_header),
		       "the msg has room for its reply");
	if (queue->is_cached)
		report.holder = PTRMA_HOME_RANK;
	if (!ptrma_list_empty(&queue->holding))
		report.holder = request_of(ptrma_list_first(&queue->holding,
							    struct ptrma_lock_request, node))
					->rank;
	memcpy(msg->body, &report, sizeof(report));
	msg->len = sizeof(report);
	ptrma_control_reply(msg, msg, PTRMA_OK);
}

static enum ptrma_status find_window(struct ptrma_windows *windows,
				     const struct ptrma_control_msg *msg,
				     struct ptrma_sync_header *header, struct ptrma_window **window)
{
	if (msg->len < sizeof(*header))
		return PTRMA_PROTOCOL;
	memcpy(header, msg->body, sizeof(*header));
	if (header->type >= PTRMA_SYNC_TYPES || header->status >= PTRMA_STATUS_COUNT)
		return PTRMA_PROTOCOL;
	*window = ptrma_window_find(windows, header->key);
	if (!*window) {
		windows->refused_msg |=
			header->type == PTRMA_SYNC_POST || header->type == PTRMA_SYNC_FENCE;
		return PTRMA_NO_WINDOW;
	}
	return header->rank < (*window)->sync.count ? PTRMA_OK : PTRMA_OTHER_MEMBERS;
}

void ptrma_service_received(struct ptrma_channel_upcalls *up, struct ptrma_control_msg *msg)
{
	struct ptrma_window *window = NULL;
	struct ptrma_sync_header header;
	enum ptrma_status status =
		find_window(container_of(up, struct ptrma_windows, up), msg, &header, &window);

	if (status) {
		reply_plainly(msg, status);
	} else if (header.type == PTRMA_SYNC_RECALL ||
		   (header.type == PTRMA_SYNC_LOCK && (header.flags & PTRMA_LOCK_AT_HOME))) {
		on_home_request(window, msg, header);
	} else if (header.type == PTRMA_SYNC_UNCACHE) {
		ptrma_share_uncache(window);
		reply_plainly(msg, PTRMA_OK);
	} else if (header.type == PTRMA_SYNC_CACHE) {
		reply_plainly(msg, ptrma_share_cache(window));
	} else if (header.type == PTRMA_SYNC_LOCK) {
		on_lock(window, msg, &header);
	} else if (header.type == PTRMA_SYNC_UNLOCK) {
		reply_plainly(msg, on_unlock(window, msg->conn, &header));
	} else if (header.type == PTRMA_SYNC_CHANGED) {
		reply_plainly(msg, PTRMA_OK);
		ptrma_window_collect(window);
	} else if (header.type == PTRMA_SYNC_QUERY) {
		on_query(window, msg);
	} else {
		const struct ptrma_sync_msg body = ptrma_sync_header_msg(&header);

		ptrma_window_meet(window, msg->conn);
		ptrma_window_collect_before(window, header.rank, &body);
		reply_plainly(msg, ptrma_sync_received(&window->sync, header.rank, &body));
	}
	if (window)
		ptrma_service_run(window);
}

static void warn_of_dead_owner(const struct ptrma_window *window, bool before)
{
	if (window->queue.owner_dead && !before)
		PTRMA_WARN(EP_CTRL,
			   "the exclusive holder of window %#" PRIx64
			   " died; its lock now needs FI_PTRMA_RECOVER",
			   window->key);
}

void ptrma_service_local_rank_left(struct ptrma_channel_upcalls *up, unsigned int local_rank)
{
	struct ptrma_windows *windows = container_of(up, struct ptrma_windows, up);
	struct ptrma_window *window;

	ptrma_list_for_each (&windows->all, window, node) {
		bool before = window->queue.owner_dead;

		if (!window->region)
			continue;
		if (local_rank != PTRMA_NO_LOCAL_RANK)
			ptrma_lock_queue_local_rank_died(&window->queue, local_rank);
		warn_of_dead_owner(window, before);
		ptrma_service_run(window);
	}
}

void ptrma_service_conn_lost(struct ptrma_windows *windows, struct ptrma_conn *conn,
			     unsigned int local_rank)
{
	if (local_rank == PTRMA_NO_LOCAL_RANK &&
	    ptrma_list_empty(ptrma_channel_lock_requests(conn)))
		return;
	/* All of them go before any queue moves, or one might be granted. */
	while (!ptrma_list_empty(ptrma_channel_lock_requests(conn))) {
		struct request *request =
			ptrma_list_pop(ptrma_channel_lock_requests(conn), struct request, node);
		const struct ptrma_window *window = request->window;
		bool before = window->queue.owner_dead;

		remove_request(request, PTRMA_PARTING_DEATH);
		warn_of_dead_owner(window, before);
	}
	ptrma_service_local_rank_left(&windows->up, local_rank);
}

void ptrma_service_open(struct ptrma_window *window)
{
	const struct ptrma_sync *sync = &window->sync;

	window->area = ptrma_local_open_area(window->local, window->key, sync->count, sync->rank);
	window->uses_counters = window->area && ptrma_area_has_counters(sync->count);
	ptrma_lock_queue_init(&window->queue,
			      window->area ? &window->area->lockword : &window->private_lockword,
			      &window->local->directory.control->tickets);
	ptrma_timer_init(&window->retry, on_retry);
	ptrma_share_inherit(window);
	ptrma_service_run(window);
}

static void dismiss(struct ptrma_list *lock_requests)
{
	while (!ptrma_list_empty(lock_requests)) {
		struct request *request =
			request_of(ptrma_list_pop(lock_requests, struct ptrma_lock_request, node));

		if (request->reply)
			send_reply(request, PTRMA_NO_WINDOW);
		free_request(request);
	}
}

void ptrma_service_close(struct ptrma_window *window)
{
	ptrma_home_close(window);
	dismiss(&window->queue.waiting);
	dismiss(&window->queue.holding);
	if (window->home) {
		dismiss(&window->home->pending);
		dismiss(&window->home->queue.waiting);
		dismiss(&window->home->queue.holding);
	}
	ptrma_timer_stop(window->local->loop, &window->retry);
	if (window->area)
		ptrma_local_close_area(window->local, window->area, window->sync.count);
	window->area = NULL;
	window->uses_counters = false;
}
