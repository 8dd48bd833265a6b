/* SPDX-License-Identifier: MIT */
/*
 * Frames over a connection's two rings, and who gets woken for them. A writer publishes, fences,
 * then looks at whether the reader is dormant or asleep. A reader announces either, fences, then
 * looks at the ring again. So at least one of them sees the other.
 */

#include "link/shm/shm.h"

/* A connection that was empty this often goes dormant, unless so few are active anyway. */
#define IDLE_POLLS 1024
#define FEW_ACTIVE 4
/* A peer that says it is polling, and has not answered by then, has probably stopped. */
#define NUDGE_AFTER (10 * PTRMA_US)
#define NUDGE_UNTIMED 1

void ptrma_shm_stop_polling(struct shm_conn *shm)
{
	shm_link_of(shm->conn.link)->active_count -= shm->active;
	shm->active = false;
	ptrma_list_remove(&shm->poll_node);
}

void ptrma_shm_activate(struct shm_conn *shm)
{
	struct shm_link *link = shm_link_of(shm->conn.link);

	shm->idle_polls = 0;
	if (shm->active || shm->hung_up)
		return;
	atomic_store_explicit(&shm->ours->dormant, false, memory_order_relaxed);
	ptrma_list_move(&link->active, &shm->poll_node);
	shm->active = true;
	link->active_count++;
}

PTRMA_OUT_OF_LINE static void doze(struct shm_conn *shm)
{
	ptrma_shm_stop_polling(shm);
	ptrma_list_append(&shm_link_of(shm->conn.link)->dormant[shm->our_terms.group],
			  &shm->poll_node);
	atomic_store_explicit(&shm->ours->dormant, true, memory_order_relaxed);
	ptrma_fence();
	if (ptrma_ring_pending(&shm->reader)) {
		ptrma_shm_activate(shm);
		ptrma_shm_receive(shm);
	}
}

PTRMA_OUT_OF_LINE static void ring_doorbell(struct shm_conn *shm)
{
	shm->conn.stats->doorbells++;
	ptrma_shm_wake_thread(shm);
}

static void notify(struct shm_conn *shm)
{
	uint32_t attention;

	ptrma_fence();
	if (atomic_load_explicit(&shm->theirs->dormant, memory_order_relaxed)) {
		atomic_store_explicit(&shm->theirs->dormant, false, memory_order_relaxed);
		atomic_fetch_or(&shm->board->stirred, UINT64_C(1) << shm->terms.group % SHM_GROUPS);
	}
	attention = atomic_load(&shm->board->attention);
	/* Once for each sleep. The writer clears nothing, so one that is stopped here harms nobody.
	 */
	if ((attention & 3) == PTRMA_ASLEEP && attention != shm->rung_for) {
		shm->rung_for = attention;
		ring_doorbell(shm);
	}
}

PTRMA_SPECIALIZED char *ptrma_shm_reserve(struct ptrma_conn *conn, size_t len,
					  enum ptrma_slot_class class)
{
	struct shm_conn *shm = shm_conn_of(conn);
	char *frame = ptrma_ring_reserve(&shm->writer, len);

	if (!frame) {
		shm->refused = true;
		ptrma_shm_activate(shm);
	} else if (shm->refused) {
		/* This call has used up the news of room that the poll was waiting for. */
		shm->refused = false;
		conn->link->env->up->writable(conn);
	}
	return frame;
}

void ptrma_shm_commit(struct ptrma_conn *conn, size_t len)
{
	ptrma_ring_commit(&shm_conn_of(conn)->writer, len);
}

PTRMA_SPECIALIZED void ptrma_shm_flush(struct ptrma_conn *conn)
{
	struct shm_conn *shm = shm_conn_of(conn);

	notify(shm);
	if (conn->awaited && !shm->nudge_at) {
		shm->nudge_at = NUDGE_UNTIMED;
		ptrma_shm_activate(shm);
	}
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE bool ptrma_shm_receive(struct shm_conn *shm)
{
	bool wake_writer = false;
	int frames = ptrma_ring_deliver(&shm->reader, &shm->conn, &wake_writer);

	if (frames < 0)
		shm->conn.link->env->up->closed(&shm->conn, PTRMA_PROTOCOL);
	if (wake_writer)
		notify(shm);
	if (frames) {
		shm->idle_polls = 0;
		shm->nudge_at = shm->conn.awaited ? NUDGE_UNTIMED : 0;
	}
	return frames;
}

/* Otherwise the answer would wait until the peer's lease lapses. */
static void nudge(struct shm_conn *shm)
{
	shm->nudge_at = 0;
	if (shm_peer_polls(shm))
		ring_doorbell(shm);
}

static void nudge_if_late(struct shm_conn *shm, uint64_t now)
{
	if (shm->nudge_at == NUDGE_UNTIMED)
		shm->nudge_at = now + NUDGE_AFTER;
	else if (now >= shm->nudge_at)
		nudge(shm);
}

void ptrma_shm_nudge(struct ptrma_link *link)
{
	struct shm_conn *shm;

	ptrma_list_for_each (&shm_link_of(link)->active, shm, poll_node) {
		if (shm->nudge_at)
			nudge(shm);
	}
}

PTRMA_OUT_OF_LINE static void wake_stirred(struct shm_link *link)
{
	uint64_t groups = atomic_exchange(&link->directory.board->stirred, 0);
	struct shm_conn *shm;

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
	struct shm_conn *shm;
	bool any = false;

	if (atomic_load_explicit(&link->directory.board->stirred, memory_order_relaxed))
		wake_stirred(link);
	ptrma_list_for_each (&link->active, shm, poll_node) {
		if (shm->refused && ptrma_ring_drained(&shm->writer)) {
			shm->refused = false;
			base->env->up->writable(&shm->conn);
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

void ptrma_shm_attend(struct ptrma_link *base, enum ptrma_attention attention)
{
	struct shm_link *link = shm_link_of(base);

	link->attention = ((link->attention | 3) + 1) | attention;
	atomic_store_explicit(&link->directory.board->attention, link->attention,
			      memory_order_relaxed);
	ptrma_fence();
}
