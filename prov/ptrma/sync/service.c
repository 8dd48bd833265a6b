/* SPDX-License-Identifier: MIT */
/* A window as a target: answers the members' calls, with no help from the application. */

#include "sync/window.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* A peer's request for the lock, from its arrival until its release. */
struct request {
	struct ptrma_claim claim;
	struct ptrma_list node; /* among the peer's claims */
	struct ptrma_window *window;
	struct ptrma_message *call;
	struct ptrma_message *answer; /* NULL once it is sent */
	struct ptrma_bundle_run run;
	uint32_t rank;
	bool and_unlock;
	uint64_t waits_since; /* 0 if it has not had to */
};

static struct request *request_of(struct ptrma_claim *claim)
{
	return container_of(claim, struct request, claim);
}

static void answer_plainly(struct ptrma_message *call, enum ptrma_status status)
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
	ptrma_queue_leave(&request->window->queue, &request->claim, why);
	free_request(request);
}

static void run_granted(struct request *request)
{
	struct ptrma_window *window = request->window;

	if (!ptrma_bundle_apply(request->call->peer, &request->run)) {
		ptrma_timer_back_off(&window->port->engine->env.loop, &window->retry,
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
	const struct ptrma_peer *peer = request->call->peer;

	return peer->failure || (request->waits_since && peer->conn->ops->hung_up &&
				 peer->conn->ops->hung_up(peer->conn));
}

static void count_wait(const struct request *request)
{
	struct ptrma_stats *stats = &request->window->port->stats;

	if (!request->waits_since)
		return;
	stats->lock_waits++;
	stats->lock_wait_time += ptrma_now() - request->waits_since;
}

static void serve_queue(struct ptrma_window *window)
{
	enum ptrma_status verdict;
	struct request *newest;

	for (struct ptrma_claim *claim; (claim = ptrma_queue_next(&window->queue, &verdict));) {
		struct request *request = request_of(claim);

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
	newest = request_of(container_of(window->queue.waiting.prev, struct ptrma_claim, node));
	if (!newest->waits_since)
		newest->waits_since = ptrma_now();
}

static void on_retry(struct ptrma_timer *timer)
{
	struct ptrma_window *window = container_of(timer, struct ptrma_window, retry);
	struct ptrma_claim *claim;

	ptrma_list_for_each (&window->queue.holding, claim, node) {
		if (request_of(claim)->answer)
			run_granted(request_of(claim));
	}
	serve_queue(window);
}

static void on_lock(struct ptrma_window *window, struct ptrma_message *call,
		    const struct ptrma_note *note)
{
	const char *bundle = call->body + sizeof(*note);
	ssize_t answer_len = ptrma_bundle_check(bundle, call->len - sizeof(*note));
	struct ptrma_message *answer =
		answer_len < 0 ? NULL : ptrma_message_new((size_t)answer_len);
	struct request *request = answer ? malloc(sizeof(*request)) : NULL;

	if (!request) {
		free(answer);
		answer_plainly(call, answer_len < 0 ? PTRMA_PROTOCOL : PTRMA_NO_MEMORY);
		return;
	}
	*request = (struct request){
		.claim = { .exclusive = note->flags & PTRMA_NOTE_EXCLUSIVE,
			   .try_only = note->flags & PTRMA_NOTE_TRY,
			   .recover = note->flags & PTRMA_NOTE_RECOVER },
		.window = window,
		.call = call,
		.answer = answer,
		.run = { bundle, call->body + call->len, answer->body },
		.rank = note->rank,
		.and_unlock = note->flags & PTRMA_NOTE_AND_UNLOCK,
	};
	ptrma_list_append(&call->peer->control.claims, &request->node);
	ptrma_queue_join(&window->queue, &request->claim);
}

/* Finding no request is no error: a withdrawal can cross the answer that ended it. */
static enum ptrma_status on_unlock(struct ptrma_window *window, struct ptrma_peer *peer,
				   const struct ptrma_note *note)
{
	bool unused = note->flags & PTRMA_NOTE_UNUSED;
	struct request *request;

	ptrma_list_for_each (&peer->control.claims, request, node) {
		if (request->call->id != note->lock || request->window != window)
			continue;
		if (request->claim.granted && request->answer) {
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

static void on_query(struct ptrma_window *window, struct ptrma_message *call)
{
	struct ptrma_queue *queue = &window->queue;
	bool latch_writer = ptrma_latch_writer(queue->latch) != PTRMA_NO_SEAT;
	struct ptrma_lock_report report = {
		.holders = (uint32_t)(queue->holders + latch_writer +
				      ptrma_latch_readers(queue->latch)),
		.waiters = (uint32_t)queue->waiters,
		.holder = PTRMA_NO_RANK,
		.exclusive = queue->holders ? queue->exclusive : latch_writer,
		.owner_dead = queue->owner_dead,
	};

	_Static_assert(sizeof(report) <= sizeof(struct ptrma_note),
		       "the call has room for its answer");
	if (queue->holders)
		report.holder =
			request_of(ptrma_list_first(&queue->holding, struct ptrma_claim, node))
				->rank;
	memcpy(call->body, &report, sizeof(report));
	call->len = sizeof(report);
	ptrma_control_answer(call, call, PTRMA_OK);
}

static enum ptrma_status find_window(struct ptrma_windows *windows,
				     const struct ptrma_message *call, struct ptrma_note *note,
				     struct ptrma_window **window)
{
	if (call->len < sizeof(*note))
		return PTRMA_PROTOCOL;
	memcpy(note, call->body, sizeof(*note));
	if (note->type >= PTRMA_NOTE_TYPES || note->status >= PTRMA_STATUS_COUNT)
		return PTRMA_PROTOCOL;
	*window = ptrma_window_find(windows, note->key);
	if (!*window) {
		windows->refused_signal |=
			note->type == PTRMA_NOTE_POST || note->type == PTRMA_NOTE_FENCE;
		return PTRMA_NO_WINDOW;
	}
	return note->rank < (*window)->sync.count ? PTRMA_OK : PTRMA_OTHER_MEMBERS;
}

void ptrma_service_called(struct ptrma_control_upcalls *up, struct ptrma_message *call)
{
	struct ptrma_window *window = NULL;
	struct ptrma_note note;
	enum ptrma_status status =
		find_window(container_of(up, struct ptrma_windows, up), call, &note, &window);

	if (status) {
		answer_plainly(call, status);
	} else if (note.type == PTRMA_NOTE_LOCK) {
		on_lock(window, call, &note);
	} else if (note.type == PTRMA_NOTE_UNLOCK) {
		answer_plainly(call, on_unlock(window, call->peer, &note));
	} else if (note.type == PTRMA_NOTE_LATCH_DROPPED) {
		answer_plainly(call, PTRMA_OK);
	} else if (note.type == PTRMA_NOTE_QUERY) {
		on_query(window, call);
	} else {
		const struct ptrma_signal signal = ptrma_note_signal(&note);

		answer_plainly(call, ptrma_sync_signalled(&window->sync, note.rank, &signal));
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

void ptrma_service_peer_lost(struct ptrma_windows *windows, struct ptrma_peer *peer,
			     unsigned int seat)
{
	if (seat == PTRMA_NO_SEAT && ptrma_list_empty(&peer->control.claims))
		return;
	/* All of them go before any queue moves, or one might be granted. */
	while (!ptrma_list_empty(&peer->control.claims)) {
		struct request *request =
			ptrma_list_pop(&peer->control.claims, struct request, node);
		const struct ptrma_window *window = request->window;
		bool before = window->queue.owner_dead;

		remove_request(request, PTRMA_PARTING_DEATH);
		warn_of_dead_owner(window, before);
	}
	for (struct ptrma_window *window = windows->by_key; window; window = window->hh.next) {
		bool before = window->queue.owner_dead;

		if (seat != PTRMA_NO_SEAT)
			ptrma_queue_seat_died(&window->queue, seat);
		warn_of_dead_owner(window, before);
		serve_queue(window);
	}
}

void ptrma_service_open(struct ptrma_window *window)
{
	struct ptrma_link **links = window->port->engine->env.links;
	struct ptrma_latch *latch = NULL;

	for (int id = 0; id < PTRMA_LINK_COUNT && !latch; id++) {
		if (links[id] && links[id]->ops->open_latch &&
		    (latch = links[id]->ops->open_latch(links[id], window->key)))
			window->latch_link = links[id];
	}
	ptrma_queue_init(&window->queue, latch ? latch : &window->private_latch);
	ptrma_latch_admit(window->queue.latch, window->sync.count);
	ptrma_timer_init(&window->retry, on_retry);
}

static void dismiss(struct ptrma_list *claims)
{
	while (!ptrma_list_empty(claims)) {
		struct request *request =
			request_of(ptrma_list_pop(claims, struct ptrma_claim, node));

		if (request->answer)
			send_answer(request, PTRMA_NO_WINDOW);
		free_request(request);
	}
}

void ptrma_service_close(struct ptrma_window *window)
{
	dismiss(&window->queue.waiting);
	dismiss(&window->queue.holding);
	ptrma_timer_stop(&window->port->engine->env.loop, &window->retry);
	if (window->latch_link)
		window->latch_link->ops->close_latch(window->latch_link, window->queue.latch);
}
