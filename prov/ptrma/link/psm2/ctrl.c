/* SPDX-License-Identifier: MIT */
/*
 * Control messages. They use the socket, which is all that a sleeping process can wait on. A
 * doorbell may overtake the packets, so it says how many were sent. A process that stops polling
 * says so, and sleeps only after the peer has answered with its count. So it never sleeps through a
 * packet.
 */

#include "link/psm2/internal.h"

#include <errno.h>
#include <sys/socket.h>

#define FIRST_REMINDER (10 * PTRMA_MS)

/* A broken socket shows as a hang-up. */
static void write_outgoing(struct psm_stream *psm)
{
	const char *end = (const char *)(&psm->outgoing + 1);
	ssize_t written = send(psm->socket.fd, end - psm->outgoing_left, psm->outgoing_left,
			       MSG_NOSIGNAL | MSG_DONTWAIT);

	psm->stream.stats->socket_writes++;
	if (written >= 0)
		psm->outgoing_left -= (size_t)written;
	else if (errno != EAGAIN && errno != EINTR)
		psm->outgoing_left = 0;
	if (psm->outgoing_left)
		ptrma_psm2_keep_polling(psm);
}

static bool needs_doorbell(const struct psm_stream *psm)
{
	return !psm_polls(&psm->theirs) && psm->ours.sent != psm->reported.sent;
}

static bool must_ask_for_credit(const struct psm_stream *psm)
{
	return psm_ahead(psm->ours.wanted, psm->theirs.granted) &&
	       psm->ours.wanted != psm->reported.wanted;
}

/* To save messages, grant only once the peer has less credit left than it would gain. */
static bool must_grant(const struct psm_stream *psm)
{
	return psm_ahead(psm->theirs.wanted, psm->reported.granted) &&
	       psm->ours.granted - psm->reported.granted >
		       psm_ahead(psm->reported.granted, psm->delivered);
}

static bool state_changed(const struct psm_stream *psm)
{
	return psm->ours.connect_req != psm->reported.connect_req ||
	       psm->ours.connect_ack != psm->reported.connect_ack ||
	       psm->ours.connected != psm->reported.connected ||
	       psm->ours.phase != psm->reported.phase ||
	       (!psm_polls(&psm->theirs) && psm->ours.phase_ack != psm->reported.phase_ack);
}

static bool can_send_ctrl(struct psm_stream *psm)
{
	if (!psm->ctrl_allowed || psm->ended)
		return false;
	if (psm->outgoing_left)
		write_outgoing(psm);
	return !psm->outgoing_left;
}

static void write_ctrl(struct psm_stream *psm, uint32_t yet_to_send)
{
	psm->outgoing = psm->reported = psm->ours;
	psm->outgoing.sent += yet_to_send;
	psm->outgoing_left = sizeof(psm->outgoing);
	write_outgoing(psm);
}

void ptrma_psm2_send_ctrl(struct psm_stream *psm)
{
	if (!can_send_ctrl(psm))
		return;
	psm->stream.stats->doorbells += needs_doorbell(psm);
	if (needs_doorbell(psm) || must_ask_for_credit(psm) || must_grant(psm) ||
	    state_changed(psm))
		write_ctrl(psm, 0);
}

/*
 * Sends the doorbell before several packets. On one host, senders take the queue's entries in turn.
 * If the others wrap around while we fill one, our next packet waits for the receiver to empty that
 * entry, and a doorbell after it would never be sent.
 */
void ptrma_psm2_announce(struct psm_stream *psm, uint32_t packets)
{
	if (packets > 1 && !psm_polls(&psm->theirs) && can_send_ctrl(psm))
		write_ctrl(psm, packets);
}

/*
 * An adapter's ack may be lost, or wait for a sleeping peer to poll. Any control message makes the
 * peer poll. The intervals double, so that we never fill a stopped peer's socket.
 */
void ptrma_psm2_remind(struct psm_stream *psm, uint64_t now)
{
	if (!psm->remind_at) {
		psm->remind_after = FIRST_REMINDER;
	} else if (now >= psm->remind_at && can_send_ctrl(psm)) {
		psm->remind_after *= 2;
		write_ctrl(psm, 0);
	} else {
		return;
	}
	psm->remind_at = now + psm->remind_after;
}

/* Our hang-up can overtake packets too, so tell the peer how many to wait for. */
void ptrma_psm2_send_last_ctrl(struct psm_stream *psm)
{
	if (can_send_ctrl(psm) && psm->ours.sent != psm->outgoing.sent)
		write_ctrl(psm, 0);
}

static void on_ctrl(struct psm_stream *psm)
{
	uint32_t granted = psm->theirs.granted;

	if (psm_ahead(psm->incoming.sent, psm->ours.granted)) {
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		return;
	}
	psm->theirs = psm->incoming;
	psm->theirs.granted = granted;
	ptrma_psm2_accept_grant(psm, psm->incoming.granted);
	psm->ctrl_allowed = true;
	psm->ours.phase_ack = psm->theirs.phase;
}

static void parse_ctrl(struct psm_stream *psm, const char *bytes, size_t len)
{
	while (len) {
		size_t part = ptrma_min(len, sizeof(psm->incoming) - psm->incoming_len);

		memcpy((char *)&psm->incoming + psm->incoming_len, bytes, part);
		psm->incoming_len = (psm->incoming_len + part) % sizeof(psm->incoming);
		if (!psm->incoming_len)
			on_ctrl(psm);
		bytes += part;
		len -= part;
	}
}

/* Only records the messages. The progress thread polls next, and acts on them then. */
void ptrma_psm2_on_socket(struct ptrma_watch *watch)
{
	struct psm_stream *psm = container_of(watch, struct psm_stream, socket);
	char bytes[128 * sizeof(struct psm_ctrl)];
	ssize_t got = recv(watch->fd, bytes, sizeof(bytes), 0);

	if (got > 0) {
		parse_ctrl(psm, bytes, (size_t)got);
	} else if (!got || (errno != EAGAIN && errno != EINTR)) {
		psm->ended = got ? ptrma_status_of_errno(errno) : PTRMA_PEER_GONE;
		psm->ended_at = ptrma_now();
		ptrma_loop_remove(&psm->stream.link->env->loop, watch);
	}
	ptrma_psm2_mark_busy(psm);
}
