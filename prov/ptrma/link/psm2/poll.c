/* SPDX-License-Identifier: MIT */
/*
 * Polls libpsm2 and serves the busy connections. A connection is busy while it waits for something
 * from libpsm2 that no control message will announce.
 */

#include "link/psm2/internal.h"

#include <errno.h>

/* How long we wait for the packets that a peer sent before it hung up. */
#define LAST_PACKETS PTRMA_SECOND

void ptrma_psm2_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state)
{
	struct psm_link *link = psm_link_of(base);

	link->poll_state = poll_state;
	/* The poll that follows tells the peers to send doorbells again. */
	while (poll_state == PTRMA_ASLEEP && !ptrma_list_empty(&link->polled)) {
		struct psm_stream *psm = ptrma_list_pop(&link->polled, struct psm_stream, polled);

		assert(psm_polls(&psm->ours));
		psm->ours.phase++;
		ptrma_psm2_mark_busy(psm);
	}
}

static bool packets_due(const struct psm_stream *psm)
{
	return psm_ahead(psm->theirs.sent, psm->delivered);
}

/* Until the peer knows that we sleep, it sends no doorbell and its send may wait for us. */
static bool sleep_unacked(const struct psm_stream *psm)
{
	return !psm_polls(&psm->ours) && psm->theirs.phase_ack != psm->ours.phase;
}

static bool stays_busy(const struct psm_stream *psm)
{
	return !psm->closed &&
	       (packets_due(psm) || sleep_unacked(psm) || ptrma_psm2_unconfirmed(psm) ||
		psm->peer_connecting || psm->outgoing_left || psm->ended);
}

/* `drained`: libpsm2 has been polled since the socket was read. */
static bool serve(struct psm_link *link, struct psm_stream *psm, bool drained, uint64_t now)
{
	bool any = ptrma_psm2_deliver(psm);

	if (psm->closed)
		return any;
	if (psm->ended) {
		if (drained && (!packets_due(psm) || now > psm->ended_at + LAST_PACKETS))
			ptrma_psm2_fail(psm, psm->ended);
		return any;
	}
	if (any && link->poll_state == PTRMA_POLLING && !psm_polls(&psm->ours)) {
		psm->ours.phase++;
		ptrma_list_append(&link->polled, &psm->polled);
	}
	ptrma_psm2_connect_progress(psm);
	ptrma_psm2_grant(psm);
	if (psm->flushing)
		any |= ptrma_psm2_send(psm);
	ptrma_psm2_send_ctrl(psm);
	if (ptrma_psm2_unconfirmed(psm))
		ptrma_psm2_remind(psm, now);
	return any;
}

bool ptrma_psm2_poll(struct ptrma_link *base, uint64_t now)
{
	struct psm_link *link = psm_link_of(base);
	struct psm_stream *psm;
	bool any = false;
	int ret;

	if (ptrma_list_empty(&link->streams) || link->abandoned)
		return false;
	ret = ptrma_psm2_post_poll(link->device);
	if (ret == -EIO) {
		ptrma_list_for_each (&link->streams, psm, node)
			ptrma_psm2_fail(psm, PTRMA_UNREACHABLE);
	}
	ptrma_psm2_collect(link);
	ptrma_list_for_each (&link->busy, psm, busy) {
		any |= serve(link, psm, !ret, now);
		if (!stays_busy(psm))
			ptrma_list_remove(&psm->busy);
	}
	if (any)
		link->backoff = 0;
	ptrma_psm2_set_timer(link);
	return any;
}
