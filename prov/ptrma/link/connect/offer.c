/* SPDX-License-Identifier: MIT */
/* What both ends of a handshake do: each offers its half of a stream, and takes the other's. */
#include "link/connect/steps.h"

#include "util/fd.h"

#include <assert.h>
#include <sodium.h>

#define FIRST_BLOCKED_DELAY (200 * PTRMA_US)
#define MAX_BLOCKED_DELAY (25 * PTRMA_MS)

void ptrma_hs_begin_session(struct ptrma_handshake *hs, const struct ptrma_greeting *challenge)
{
	const struct ptrma_greeting both[] = { hs->hello, *challenge };

	crypto_generichash(hs->session.transcript, sizeof(hs->session.transcript),
			   (const uint8_t *)both, sizeof(both), NULL, 0);
	hs->session.name_asked = challenge->asks_name;
}

bool ptrma_hs_has_right_data(const struct ptrma_handshake *hs)
{
	if (hs->listener->type != PTRMA_EP_MSG)
		return !hs->in.has_data;
	return hs->in.has_data && hs->data.len <= sizeof(hs->data.bytes);
}

int ptrma_hs_prepare_stream(struct ptrma_handshake *hs)
{
	struct ptrma_link *link = hs->listener->env->links[hs->hello.link];
	struct ptrma_stream_attr attr = hs->listener->stream_attr;

	assert(!hs->stream);
	attr.initiator = hs->initiator;
	return link->ops->prepare(link, &attr, &hs->stream, &hs->ours);
}

void ptrma_hs_close_their_fds(struct ptrma_handshake *hs)
{
	for (unsigned int i = 0; i < hs->theirs.fd_count; i++)
		ptrma_fd_close(&hs->theirs.fds[i]);
}

int ptrma_hs_take_offer(struct ptrma_handshake *hs)
{
	int ret;

	if (!hs->same_host)
		ptrma_loop_remove(&hs->listener->env->loop, &hs->watch);
	memcpy(hs->theirs.body, hs->in.body, sizeof(hs->theirs.body));
	ret = hs->stream->link->ops->start(hs->stream, hs->watch.fd, &hs->theirs);
	ptrma_hs_close_their_fds(hs);
	if (!ret && !hs->same_host)
		hs->watch.fd = -1;
	return ret;
}

void ptrma_hs_finish(struct ptrma_handshake *hs)
{
	if (hs->same_host) {
		hs->stream->link->ops->adopt(hs->stream, hs->watch.fd);
		hs->watch.fd = -1;
	}
	hs->finished = true;
}

/* Starts the timer of the blocked handshakes, for longer each time until one gets through. */
static void await_room(struct ptrma_listener *listener)
{
	if (ptrma_timer_running(&listener->blocked.retry))
		return;
	if (!listener->blocked.delay)
		listener->blocked.timeout = ptrma_run_time() + listener->env->params.timeout;
	listener->blocked.delay =
		ptrma_min(2 * listener->blocked.delay + FIRST_BLOCKED_DELAY, MAX_BLOCKED_DELAY);
	ptrma_timer_start(&listener->env->loop, &listener->blocked.retry, listener->blocked.delay);
}

enum ptrma_status ptrma_hs_send_offer(struct ptrma_handshake *hs, int fd)
{
	struct ptrma_greeting out =
		ptrma_greeting(hs->initiator ? PTRMA_GREETING_PROOF : PTRMA_GREETING_WELCOME);
	const struct ptrma_cm_exchange *exchange = hs->listener->exchange;
	int ret;

	out.proof = ptrma_session_prove(
		&hs->session, hs->initiator ? PTRMA_PROOF_INITIATOR : PTRMA_PROOF_LISTENER,
		hs->secret);
	ret = ptrma_greeting_send_with_data(fd, out, &hs->ours, exchange ? &exchange->ours : NULL);
	if (ret == -ETOOMANYREFS) {
		if (!ptrma_list_linked(&hs->blocked))
			ptrma_list_append(&hs->listener->blocked.handshakes, &hs->blocked);
		await_room(hs->listener);
		return PTRMA_OK;
	}
	ptrma_list_remove(&hs->blocked);
	hs->listener->blocked.delay = 0;
	if (!ret && !hs->initiator)
		ptrma_hs_finish(hs);
	return ptrma_hs_status_of(ret);
}
