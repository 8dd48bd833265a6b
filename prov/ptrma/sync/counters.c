/* SPDX-License-Identifier: MIT */
/*
 * Fences, posts and completes that members on this host leave in the window's counters
 * (local/area.h), in place of a message. The machine gets each as if it were one. A counter holds
 * only a number, so a failure always travels as a message.
 *
 * A window stops using counters when it meets a member on another host, whose messages the waiter
 * has to poll for anyway. It also stops when a member is lost, since only the answer to a message
 * can tell a sender that its epoch has been given up.
 */
#include "sync/window.h"

_Atomic uint64_t *ptrma_counter_for(struct ptrma_area *area, uint32_t members, uint32_t sender,
				    const struct ptrma_sync_msg *msg)
{
	uint32_t rounds = ptrma_area_rounds(members);

	if (!area || !ptrma_area_has_counters(members))
		return NULL;
	if (msg->type == PTRMA_SYNC_FENCE)
		return msg->round < rounds ? &area->counters[msg->round] : NULL;
	if (msg->type != PTRMA_SYNC_POST && msg->type != PTRMA_SYNC_COMPLETE)
		return NULL;
	return &area->counters[rounds + 2 * sender + (msg->type == PTRMA_SYNC_COMPLETE)];
}

/* Gives the machine the counter's number, but at most `most`, if that is more than `known`. */
static void collect(struct ptrma_window *window, uint32_t rank, struct ptrma_sync_msg msg,
		    uint64_t known, uint64_t most)
{
	_Atomic uint64_t *counter = ptrma_counter_for(window->area, window->sync.count, rank, &msg);

	msg.number = counter ? ptrma_min(atomic_load(counter), most) : 0;
	if (msg.number > known)
		ptrma_sync_received(&window->sync, rank, &msg);
}

static void collect_fence(struct ptrma_window *window)
{
	for (unsigned int round = 0; round < ptrma_area_rounds(window->sync.count); round++)
		collect(window, ptrma_fence_source(&window->sync, round),
			(struct ptrma_sync_msg){ PTRMA_SYNC_FENCE, round, .number = 0 },
			window->sync.fence.rounds[round].heard, UINT64_MAX);
}

static void collect_post(struct ptrma_window *window, uint32_t rank)
{
	const struct ptrma_member *member = ptrma_member_find(&window->sync, rank);

	collect(window, rank, (struct ptrma_sync_msg){ .type = PTRMA_SYNC_POST },
		member ? member->posts : 0, UINT64_MAX);
}

/* One that comes before its exposure stays in the counter until then. */
static void collect_complete(struct ptrma_window *window, const struct ptrma_member *member)
{
	if (member && member->exposed)
		collect(window, member->rank,
			(struct ptrma_sync_msg){ .type = PTRMA_SYNC_COMPLETE },
			member->exposures.number - 1, member->exposures.number);
}

void ptrma_window_collect(struct ptrma_window *window)
{
	struct ptrma_sync *sync = &window->sync;
	struct ptrma_member *member;

	if (sync->fence.running)
		collect_fence(window);
	ptrma_list_for_each (&sync->expected, member, expected) {
		if (!ptrma_list_empty(&member->starting))
			collect_post(window, member->rank);
		collect_complete(window, member);
		if (!member->exposed && ptrma_list_empty(&member->starting))
			ptrma_list_remove(&member->expected);
	}
}

void ptrma_window_collect_before(struct ptrma_window *window, uint32_t rank,
				 const struct ptrma_sync_msg *msg)
{
	if (msg->type == PTRMA_SYNC_FENCE)
		collect_fence(window);
	else if (msg->type == PTRMA_SYNC_POST)
		collect_post(window, rank);
	else if (msg->type == PTRMA_SYNC_COMPLETE)
		collect_complete(window, ptrma_member_find(&window->sync, rank));
}

/* An exposure that nobody waits for yet will be looked at by the call that does. */
static bool is_waiting(const struct ptrma_sync *sync)
{
	const struct ptrma_member *member;

	if (sync->fence.running || sync->exposure.awaited)
		return true;
	ptrma_list_for_each (&sync->expected, member, expected) {
		if (!ptrma_list_empty(&member->starting))
			return true;
	}
	return false;
}

void ptrma_window_listen(struct ptrma_window *window)
{
	bool waits = is_waiting(&window->sync);
	enum ptrma_listening listener = waits ? PTRMA_LISTENER_SLEEPS : PTRMA_LISTENER_LOOKS;

	/* Every writer reads this line, so it is written only when it changes. */
	if (window->uses_counters &&
	    atomic_load_explicit(&window->area->listener, memory_order_relaxed) != listener)
		atomic_store(&window->area->listener, listener);
	if (waits)
		ptrma_window_collect(window);
}

void ptrma_window_refuse_counters(struct ptrma_window *window)
{
	if (!window->area || !ptrma_area_has_counters(window->sync.count))
		return;
	window->uses_counters = false;
	atomic_store(&window->area->listener, PTRMA_LISTENER_REFUSES);
	collect_fence(window);
	for (uint32_t rank = 0; rank < window->sync.count; rank++) {
		collect_post(window, rank);
		collect_complete(window, ptrma_member_find(&window->sync, rank));
	}
}

PTRMA_OUT_OF_LINE void ptrma_window_meet(struct ptrma_window *window, const struct ptrma_conn *conn)
{
	if (window->uses_counters && ptrma_channel_is_remote(conn))
		ptrma_window_refuse_counters(window);
}
