/* SPDX-License-Identifier: MIT */
/* The steps of the end that listens. */
#include "link/connect/steps.h"

#include "link/socket.h"

#include <sodium.h>

static bool have_same_peer(const struct ptrma_handshake *a, const struct ptrma_handshake *b)
{
	return a->session.identified && b->session.identified &&
	       !memcmp(&a->session.peer, &b->session.peer, sizeof(a->session.peer));
}

/*
 * Of two attempts that cross on shm, the one that was answered first goes on, or else that of the
 * lower id. Both ends agree, because an answer is in the socket as soon as it has been sent.
 */
static bool must_hold(const struct ptrma_handshake *hs)
{
	const struct ptrma_listener *listener = hs->listener;
	struct ptrma_handshake *own;

	ptrma_list_for_each (&listener->outgoing, own, outgoing) {
		if (have_same_peer(own, hs))
			return memcmp(&listener->id, &hs->session.peer, sizeof(listener->id)) < 0 ||
			       own->awaited == PTRMA_GREETING_WELCOME ||
			       ptrma_socket_readable(own->watch.fd);
	}
	return false;
}

void ptrma_hs_release_held(const struct ptrma_handshake *own)
{
	struct ptrma_handshake *hs;

	ptrma_list_for_each (&own->listener->pending, hs, node) {
		if (hs->awaited == PTRMA_GREETING_RELEASE && have_same_peer(own, hs))
			ptrma_timer_start(&own->listener->env->loop, &hs->timer, 0);
	}
}

enum ptrma_status ptrma_hs_challenge(struct ptrma_handshake *hs)
{
	struct ptrma_greeting out = ptrma_greeting(PTRMA_GREETING_CHALLENGE);

	if (must_hold(hs)) {
		hs->awaited = PTRMA_GREETING_RELEASE;
		return PTRMA_OK;
	}
	out.asks_name = hs->listener->asks_names;
	randombytes_buf(out.nonce, sizeof(out.nonce));
	ptrma_hs_begin_session(hs, &out);
	hs->awaited = PTRMA_GREETING_PROOF;
	return ptrma_hs_status_of(ptrma_greeting_send(hs->watch.fd, out, NULL));
}

bool ptrma_hs_has_link(const struct ptrma_handshake *hs)
{
	const struct ptrma_link *link =
		hs->hello.link < PTRMA_LINK_COUNT ? hs->listener->env->links[hs->hello.link] : NULL;

	return link && link->ops->start && link->ops->same_host == hs->same_host;
}

enum ptrma_status ptrma_hs_on_hello(struct ptrma_handshake *hs)
{
	const struct ptrma_listener *listener = hs->listener;

	hs->hello = hs->in;
	if (hs->hello.credential == PTRMA_BY_USER && hs->same_host && listener->alias.form) {
		struct ptrma_greeting out = ptrma_greeting(PTRMA_GREETING_NAME);

		memcpy(out.body, &listener->name, sizeof(listener->name));
		hs->finished = true;
		return ptrma_hs_status_of(ptrma_greeting_send(hs->watch.fd, out, NULL));
	}
	if (!ptrma_hs_has_link(hs) || hs->hello.ep_type != listener->type)
		return PTRMA_REFUSED;
	if (hs->hello.credential == PTRMA_BY_SECRET)
		memcpy(hs->secret, listener->name.secret, sizeof(hs->secret));
	else if (hs->hello.credential == PTRMA_BY_JOB_KEY && listener->has_job_key)
		memcpy(hs->secret, listener->job_key, sizeof(hs->secret));
	else
		return PTRMA_BAD_SECRET;
	/* The id is not proved yet, but the caller is our own user. */
	memcpy(&hs->session.peer, hs->hello.body, sizeof(hs->session.peer));
	hs->session.identified =
		hs->same_host && !sodium_is_zero(hs->session.peer.bytes, sizeof(hs->session.peer));
	return ptrma_hs_challenge(hs);
}

enum ptrma_status ptrma_hs_welcome(struct ptrma_handshake *hs)
{
	int fd = hs->watch.fd, ret;

	hs->awaited = PTRMA_GREETING_SENT;
	if ((ret = ptrma_hs_prepare_stream(hs)) || (ret = ptrma_hs_take_offer(hs)))
		return ptrma_hs_status_of(ret);
	return ptrma_hs_send_offer(hs, fd);
}

enum ptrma_status ptrma_hs_on_proof(struct ptrma_handshake *hs)
{
	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_INITIATOR, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	if (!ptrma_hs_has_right_data(hs) || (hs->in.has_data && !ptrma_name_valid(&hs->data.name)))
		return PTRMA_PROTOCOL;
	if (!hs->listener->requested)
		return ptrma_hs_welcome(hs);
	hs->awaited = PTRMA_GREETING_ACCEPT;
	hs->finished = true;
	return PTRMA_OK;
}

void ptrma_hs_send_rejection(const struct ptrma_handshake *hs, const struct ptrma_cm_data *data)
{
	struct ptrma_greeting out = ptrma_greeting_refusal(PTRMA_REJECTED);

	out.proof = ptrma_session_prove(&hs->session, PTRMA_PROOF_LISTENER, hs->secret);
	ptrma_greeting_send_with_data(hs->watch.fd, out, NULL, data);
}
