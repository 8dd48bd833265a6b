/* SPDX-License-Identifier: MIT */
/*
 * Frames over a connection's two rings, and who gets woken for them. A writer publishes, fences,
 * then looks at whether the reader is dormant or asleep. A reader announces either, fences, then
 * looks at the ring again. So at least one of them sees the other.
 */

#include "link/shm/shm.h"

#include "local/watch.h"

#include <sys/socket.h>

/* A connection that was empty this often goes dormant, unless so few are active anyway. */
#define IDLE_POLLS 1024
#define FEW_ACTIVE 4
/* A peer that says it is polling, and has not answered by then, has probably stopped. */
#define NUDGE_AFTER (10 * PTRMA_US)
#define NUDGE_UNTIMED 1
/*
 * After a long run of answers an interrupt is the likelier cause, and waking its thread would hold
 * it up further. So each answer adds a little time, and each nudge takes half of that away.
 */
#define PATIENCE_PER_ANSWER 16
#define PATIENCE_MAX (50 * PTRMA_US)

void ptrma_shm_stop_polling(struct shm_stream *shm)
{
	shm_link_of(shm->stream.link)->active_count -= shm->active;
	shm->active = false;
	ptrma_list_remove(&shm->poll_node);
}

void ptrma_shm_activate(struct shm_stream *shm)
{
	struct shm_link *link = shm_link_of(shm->stream.link);

	shm->idle_polls = 0;
	if (shm->active || shm->local.hung_up)
		return;
	atomic_store_explicit(&shm->ours->dormant, false, memory_order_relaxed);
	ptrma_list_move(&link->active, &shm->poll_node);
	shm->active = true;
	link->active_count++;
}

PTRMA_OUT_OF_LINE static void doze(struct shm_stream *shm)
{
	ptrma_shm_stop_polling(shm);
	ptrma_list_append(&shm_link_of(shm->stream.link)->dormant[shm->our_group], &shm->poll_node);
	atomic_store_explicit(&shm->ours->dormant, true, memory_order_relaxed);
	ptrma_fence();
	if (ptrma_ring_pending(&shm->reader)) {
		ptrma_shm_activate(shm);
		ptrma_shm_receive(shm);
	}
}

/* A full socket will wake it anyway, and a broken one shows as a hang-up. */
void ptrma_shm_wake_thread(struct ptrma_local_peer *peer)
{
	send(container_of(peer, struct shm_stream, local)->socket.fd, "", 1,
	     MSG_NOSIGNAL | MSG_DONTWAIT);
}

PTRMA_OUT_OF_LINE static void ring_doorbell(struct shm_stream *shm)
{
	shm->stream.stats->doorbells++;
	ptrma_shm_wake_thread(&shm->local);
}

static void notify(struct shm_stream *shm, bool is_event)
{
	uint32_t poll_state;

	ptrma_fence();
	if (atomic_load_explicit(&shm->theirs->dormant, memory_order_relaxed)) {
		atomic_store_explicit(&shm->theirs->dormant, false, memory_order_relaxed);
		atomic_fetch_or(&shm->local.control->ready,
				UINT64_C(1) << shm->their_group % SHM_GROUPS);
	}
	poll_state = atomic_load(&shm->local.control->poll_state);
	/* Once for each sleep. The writer clears nothing, so stopping it here harms nobody. */
	if ((poll_state & 3) == PTRMA_ASLEEP && poll_state != shm->rung_for &&
	    (!is_event || ptrma_local_peer_watches(&shm->local) ||
	     ptrma_ring_half_full(&shm->writer))) {
		shm->rung_for = poll_state;
		ring_doorbell(shm);
	}
}

PTRMA_SPECIALIZED char *ptrma_shm_reserve(struct ptrma_stream *stream, size_t len,
					  enum ptrma_slot_class class)
{
	struct shm_stream *shm = shm_stream_of(stream);
	char *frame = ptrma_ring_reserve(&shm->writer, len);

	if (!frame) {
		/* Events that woke nobody may be in the way. */
		notify(shm, false);
		shm->refused = true;
		ptrma_shm_activate(shm);
	} else if (shm->refused) {
		/* This call has used up the news of room that the poll was waiting for. */
		shm->refused = false;
		stream->link->env->up->writable(stream);
	}
	return frame;
}

static void commit(struct shm_stream *shm, size_t len)
{
	ptrma_ring_commit(&shm->writer, len);
	shm->stream.polled_line = ptrma_ring_next_line(&shm->writer);
}

PTRMA_SPECIALIZED void ptrma_shm_commit(struct ptrma_stream *stream, size_t len)
{
	struct shm_stream *shm = shm_stream_of(stream);

	commit(shm, len);
	if (shm->unflushed)
		ptrma_ring_prefetch(&shm->writer);
	shm->unflushed = true;
}

PTRMA_SPECIALIZED void ptrma_shm_commit_event(struct ptrma_stream *stream, size_t len)
{
	struct shm_stream *shm = shm_stream_of(stream);

	commit(shm, len);
	notify(shm, true);
}

PTRMA_SPECIALIZED void ptrma_shm_flush(struct ptrma_stream *stream)
{
	struct shm_stream *shm = shm_stream_of(stream);

	shm->unflushed = false;
	notify(shm, false);
	if (stream->awaited && !shm->nudge_at) {
		shm->nudge_at = NUDGE_UNTIMED;
		ptrma_shm_activate(shm);
	}
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE bool ptrma_shm_receive(struct shm_stream *shm)
{
	bool wake_writer = false;
	int frames = ptrma_ring_deliver(&shm->reader, &shm->stream, &wake_writer);

	if (frames < 0)
		shm->stream.link->env->up->closed(&shm->stream, PTRMA_PROTOCOL);
	if (wake_writer)
		notify(shm, false);
	if (frames) {
		shm->idle_polls = 0;
		if (shm->nudge_at && shm->patience < PATIENCE_MAX)
			shm->patience += PATIENCE_PER_ANSWER;
		shm->nudge_at = shm->stream.awaited ? NUDGE_UNTIMED : 0;
	}
	return frames;
}

/* Otherwise the answer would wait until the peer's lease lapses. */
static void nudge(struct shm_stream *shm)
{
	/* Relaxed: it only tells whether the peer has anything left to serve. */
	uint64_t acks = atomic_load_explicit(&shm->theirs->acks, memory_order_relaxed);

	shm->nudge_at = 0;
	shm->patience /= 2;
	if (ptrma_local_peer_polls(&shm->local) &&
	    ptrma_ack_word_credit(acks) != shm->stream.awaited)
		ring_doorbell(shm);
}

static void nudge_if_late(struct shm_stream *shm, uint64_t now)
{
	if (shm->nudge_at == NUDGE_UNTIMED)
		shm->nudge_at = now + NUDGE_AFTER + shm->patience;
	else if (now >= shm->nudge_at)
		nudge(shm);
}

void ptrma_shm_nudge(struct ptrma_link *link)
{
	struct shm_stream *shm;

	ptrma_list_for_each (&shm_link_of(link)->active, shm, poll_node) {
		if (shm->nudge_at)
			nudge(shm);
	}
}

PTRMA_OUT_OF_LINE static void wake_ready(struct shm_link *link)
{
	uint64_t groups = atomic_exchange(&link->link.env->local.directory.control->ready, 0);
	struct shm_stream *shm;

	for (; groups; groups &= groups - 1) {
		ptrma_list_for_each (&link->dormant[__builtin_ctzll(groups)], shm, poll_node) {
			if (!atomic_load_explicit(&shm->ours->dormant, memory_order_relaxed))
				ptrma_shm_activate(shm);
		}
	}
}

bool ptrma_shm_poll(struct ptrma_link *base, uint64_t now)
{
	struct shm_link *link = shm_link_of(base);
	struct shm_stream *shm;
	bool any = false;

	if (atomic_load_explicit(&link->link.env->local.directory.control->ready,
				 memory_order_relaxed))
		wake_ready(link);
	ptrma_list_for_each (&link->active, shm, poll_node) {
		if (shm->refused && ptrma_ring_drained(&shm->writer)) {
			shm->refused = false;
			base->env->up->writable(&shm->stream);
			any = true;
		}
		if (ptrma_ring_pending(&shm->reader))
			any |= ptrma_shm_receive(shm);
		else if (shm->nudge_at)
			nudge_if_late(shm, now);
		else if (link->active_count > FEW_ACTIVE && !shm->refused &&
			 ++shm->idle_polls > IDLE_POLLS)
			doze(shm);
	}
	return any;
}

void ptrma_shm_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state)
{
	struct shm_link *link = shm_link_of(base);

	link->poll_state = ((link->poll_state | 3) + 1) | poll_state;
	atomic_store_explicit(&link->link.env->local.directory.control->poll_state,
			      link->poll_state, memory_order_relaxed);
	ptrma_fence();
}
