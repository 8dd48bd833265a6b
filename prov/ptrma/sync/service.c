/* SPDX-License-Identifier: MIT */
/* A window as a target: answers the members' calls, with no help from the application. */

#include "sync/window.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* A peer's request for the lock, from its arrival until its release. */
struct request {
	struct ptrma_lock_request entry;
	struct ptrma_list node; /* among the peer's claims */
	struct ptrma_window *window;
	struct ptrma_control_msg *call;
	struct ptrma_control_msg *answer; /* NULL once it is sent */
	struct ptrma_piggyback_run run;
	uint32_t rank;
	bool and_unlock;
	uint64_t waits_since; /* 0 if it has not had to */
};

static struct request *request_of(struct ptrma_lock_request *entry)
{
	return container_of(entry, struct request, entry);
}

static void answer_plainly(struct ptrma_control_msg *call, enum ptrma_status status)
{
	call->len = 0;
	ptrma_control_answer(call, call, status);
}

static void send_answer(struct request *request, enum ptrma_status status)
{
	if (status)
		request->answer->len = 0;
	ptrma_control_answer(request->call, request->answer, status);
	request->answer = NULL;
}

static void free_request(struct request *request)
{
	ptrma_list_remove(&request->node);
	free(request->answer);
	free(request->call);
	free(request);
}

static void remove_request(struct request *request, enum ptrma_parting why)
{
	ptrma_queue_leave(&request->window->queue, &request->entry, why);
	free_request(request);
}

static void run_granted(struct request *request)
{
	struct ptrma_window *window = request->window;

	if (!ptrma_piggyback_apply(request->call->conn, &request->run)) {
		ptrma_timer_back_off(&window->ep->domain->env.loop, &window->retry,
				     &window->backoff);
		return;
	}
	window->backoff = 0;
	send_answer(request, PTRMA_OK);
	if (request->and_unlock)
		remove_request(request, PTRMA_PARTING_UNLOCK);
}

/* A waiter whose death is on its way to us must not become a dead owner. */
static bool died_waiting(const struct request *request)
{
	const struct ptrma_conn *conn = request->call->conn;

	return conn->failure || (request->waits_since && conn->stream->ops->hung_up &&
				 conn->stream->ops->hung_up(conn->stream));
}

static void count_wait(const struct request *request)
{
	struct ptrma_stats *stats = &request->window->ep->stats;

	if (!request->waits_since)
		return;
	stats->lock_waits++;
	stats->lock_wait_time += ptrma_now() - request->waits_since;
}

static void serve_queue(struct ptrma_window *window)
{
	enum ptrma_status verdict;
	struct request *newest;

	for (struct ptrma_lock_request *entry;
	     (entry = ptrma_queue_next(&window->queue, &verdict));) {
		struct request *request = request_of(entry);

		count_wait(request);
		if (verdict) {
			send_answer(request, verdict);
			free_request(request);
		} else if (died_waiting(request)) {
			remove_request(request, PTRMA_PARTING_UNUSED);
		} else {
			run_granted(request);
		}
	}
	if (!window->queue.waiters)
		return;
	newest = request_of(
		container_of(window->queue.waiting.prev, struct ptrma_lock_request, node));
	if (!newest->waits_since)
		newest->waits_since = ptrma_now();
}

static void on_retry(struct ptrma_timer *timer)
{
	struct ptrma_window *window = container_of(timer, struct ptrma_window, retry);
	struct ptrma_lock_request *entry;

	ptrma_list_for_each (&window->queue.holding, entry, node) {
		if (request_of(entry)->answer)
			run_granted(request_of(entry));
	}
	serve_queue(window);
}

static void on_lock(struct ptrma_window *window, struct ptrma_control_msg *call,
		    const struct ptrma_sync_header *header)
{
	const char *piggyback = call->body + sizeof(*header);
	ssize_t answer_len = ptrma_piggyback_check(piggyback, call->len - sizeof(*header));
	struct ptrma_control_msg *answer =
		answer_len < 0 ? NULL : ptrma_control_msg_new((size_t)answer_len);
	struct request *request = answer ? malloc(sizeof(*request)) : NULL;

	if (!request) {
		free(answer);
		answer_plainly(call, answer_len < 0 ? PTRMA_PROTOCOL : PTRMA_NO_MEMORY);
		return;
	}
	*request = (struct request){
		.entry = { .exclusive = header->flags & PTRMA_LOCK_EXCLUSIVE,
			   .try_only = header->flags & PTRMA_LOCK_TRY,
			   .recover = header->flags & PTRMA_LOCK_RECOVER },
		.window = window,
		.call = call,
		.answer = answer,
		.run = { piggyback, call->body + call->len, answer->body },
		.rank = header->rank,
		.and_unlock = header->flags & PTRMA_LOCK_AND_UNLOCK,
	};
	ptrma_list_append(&call->conn->control.lock_requests, &request->node);
	ptrma_queue_join(&window->queue, &request->entry);
}

/* Finding no request is no error: a withdrawal can cross the answer that ended it. */
static enum ptrma_status on_unlock(struct ptrma_window *window, struct ptrma_conn *conn,
				   const struct ptrma_sync_header *header)
{
	bool unused = header->flags & PTRMA_LOCK_UNUSED;
	struct request *request;

	ptrma_list_for_each (&conn->control.lock_requests, request, node) {
		if (request->call->id != header->lock || request->window != window)
			continue;
		if (request->entry.granted && request->answer) {
			/* Its bundle is half applied, and is finished first. */
			request->and_unlock = true;
			return PTRMA_OK;
		}
		if (request->answer)
			send_answer(request, PTRMA_CANCELED);
		remove_request(request, unused ? PTRMA_PARTING_UNUSED : PTRMA_PARTING_UNLOCK);
		return PTRMA_OK;
	}
	return unused ? PTRMA_OK : PTRMA_NO_WINDOW;
}

static void on_query(struct ptrma_window *window, struct ptrma_control_msg *call)
{
	struct ptrma_queue *queue = &window->queue;
	bool lockword_writer = ptrma_lockword_writer(queue->lockword) != PTRMA_NO_LOCAL_RANK;
	struct ptrma_lock_report report = {
		.holders = (uint32_t)(queue->holders + lockword_writer +
				      ptrma_lockword_readers(queue->lockword)),
		.waiters = (uint32_t)queue->waiters,
		.holder = PTRMA_NO_RANK,
		.exclusive = queue->holders ? queue->exclusive : lockword_writer,
		.owner_dead = queue->owner_dead,
	};

	_Static_assert(sizeof(report) <= sizeof(struct ptrma_sync_header),
		       "the call has room for its answer");
	if (queue->holders)
		report.holder = request_of(ptrma_list_first(&queue->holding,
							    struct ptrma_lock_request, node))
					->rank;
	memcpy(call->body, &report, sizeof(report));
	call->len = sizeof(report);
	ptrma_control_answer(call, call, PTRMA_OK);
}

static enum ptrma_status find_window(struct ptrma_windows *windows,
				     const struct ptrma_control_msg *call,
				     struct ptrma_sync_header *header, struct ptrma_window **window)
{
	if (call->len < sizeof(*header))
		return PTRMA_PROTOCOL;
	memcpy(header, call->body, sizeof(*header));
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

void ptrma_service_called(struct ptrma_control_upcalls *up, struct ptrma_control_msg *call)
{
	struct ptrma_window *window = NULL;
	struct ptrma_sync_header header;
	enum ptrma_status status =
		find_window(container_of(up, struct ptrma_windows, up), call, &header, &window);

	if (status) {
		answer_plainly(call, status);
	} else if (header.type == PTRMA_SYNC_LOCK) {
		on_lock(window, call, &header);
	} else if (header.type == PTRMA_SYNC_UNLOCK) {
		answer_plainly(call, on_unlock(window, call->conn, &header));
	} else if (header.type == PTRMA_SYNC_RELEASED) {
		answer_plainly(call, PTRMA_OK);
	} else if (header.type == PTRMA_SYNC_QUERY) {
		on_query(window, call);
	} else {
		const struct ptrma_sync_msg msg = ptrma_sync_header_msg(&header);

		answer_plainly(call, ptrma_sync_received(&window->sync, header.rank, &msg));
	}
	if (window)
		serve_queue(window);
}

static void warn_of_dead_owner(const struct ptrma_window *window, bool before)
{
	if (window->queue.owner_dead && !before)
		PTRMA_WARN(EP_CTRL,
			   "the exclusive holder of window %#" PRIx64
			   " died; its lock now needs FI_PTRMA_RECOVER",
			   window->key);
}

void ptrma_service_conn_lost(struct ptrma_windows *windows, struct ptrma_conn *conn,
			     unsigned int local_rank)
{
	if (local_rank == PTRMA_NO_LOCAL_RANK && ptrma_list_empty(&conn->control.lock_requests))
		return;
	/* All of them go before any queue moves, or one might be granted. */
	while (!ptrma_list_empty(&conn->control.lock_requests)) {
		struct request *request =
			ptrma_list_pop(&conn->control.lock_requests, struct request, node);
		const struct ptrma_window *window = request->window;
		bool before = window->queue.owner_dead;

		remove_request(request, PTRMA_PARTING_DEATH);
		warn_of_dead_owner(window, before);
	}
	for (struct ptrma_window *window = windows->by_key; window; window = window->hh.next) {
		bool before = window->queue.owner_dead;

		if (local_rank != PTRMA_NO_LOCAL_RANK)
			ptrma_queue_local_rank_died(&window->queue, local_rank);
		warn_of_dead_owner(window, before);
		serve_queue(window);
	}
}

void ptrma_service_open(struct ptrma_window *window)
{
	struct ptrma_link **links = window->ep->domain->env.links;
	struct ptrma_lockword *lockword = NULL;

	for (int id = 0; id < PTRMA_LINK_COUNT && !lockword; id++) {
		if (links[id] && links[id]->ops->open_lockword &&
		    (lockword = links[id]->ops->open_lockword(links[id], window->key)))
			window->lockword_link = links[id];
	}
	ptrma_queue_init(&window->queue, lockword ? lockword : &window->private_lockword);
	ptrma_lockword_admit(window->queue.lockword, window->sync.count);
	ptrma_timer_init(&window->retry, on_retry);
}

static void dismiss(struct ptrma_list *lock_requests)
{
	while (!ptrma_list_empty(lock_requests)) {
		struct request *request =
			request_of(ptrma_list_pop(lock_requests, struct ptrma_lock_request, node));

		if (request->answer)
			send_answer(request, PTRMA_NO_WINDOW);
		free_request(request);
	}
}

void ptrma_service_close(struct ptrma_window *window)
{
	dismiss(&window->queue.waiting);
	dismiss(&window->queue.holding);
	ptrma_timer_stop(&window->ep->domain->env.loop, &window->retry);
	if (window->lockword_link)
		window->lockword_link->ops->close_lockword(window->lockword_link,
							   window->queue.lockword);
}
