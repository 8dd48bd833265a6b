/* SPDX-License-Identifier: MIT */
/* The steps of the end that connects. */
#include "link/connect/steps.h"

#include "util/log.h"

enum ptrma_status ptrma_hs_on_connected(struct ptrma_handshake *hs)
{
	int ret = ptrma_greeting_send(hs->watch.fd, hs->hello, NULL);

	if (ret == -EAGAIN)
		return PTRMA_OK;
	hs->awaited = hs->hello.credential == PTRMA_BY_USER ? PTRMA_GREETING_NAME
							    : PTRMA_GREETING_CHALLENGE;
	ptrma_loop_change(&hs->listener->env->loop, &hs->watch, EPOLLIN);
	/* A listener that has hung up may have said why. */
	return ptrma_hs_status_of(ret) == PTRMA_PEER_GONE ? PTRMA_OK : ptrma_hs_status_of(ret);
}

enum ptrma_status ptrma_hs_on_challenge(struct ptrma_handshake *hs)
{
	struct ptrma_cm_exchange *exchange = hs->listener->exchange;
	int ret;

	hs->answered_late = hs->half_closed;
	if (hs->answered_late)
		return PTRMA_SILENT;
	/* Several addresses may lead to the listener, which must hear of the request only once. */
	if (exchange && exchange->asking)
		return PTRMA_REFUSED;
	if (exchange)
		exchange->asking = hs;
	ret = ptrma_hs_prepare_stream(hs);
	if (ret)
		return ptrma_hs_status_of(ret);
	ptrma_hs_begin_session(hs, &hs->in);
	hs->awaited = PTRMA_GREETING_WELCOME;
	return ptrma_hs_send_offer(hs, hs->watch.fd);
}

/* Of a WELCOME or a rejection. */
static enum ptrma_status take_answer(struct ptrma_handshake *hs)
{
	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_LISTENER, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	if (!ptrma_hs_has_right_data(hs))
		return PTRMA_PROTOCOL;
	if (hs->listener->exchange)
		hs->listener->exchange->theirs = hs->data;
	return PTRMA_OK;
}

enum ptrma_status ptrma_hs_on_refusal(struct ptrma_handshake *hs)
{
	enum ptrma_status status = PTRMA_OK;

	if (hs->in.status == PTRMA_REJECTED)
		status = hs->awaited == PTRMA_GREETING_WELCOME ? take_answer(hs) : PTRMA_PROTOCOL;
	return status ? status : (enum ptrma_status)hs->in.status;
}

enum ptrma_status ptrma_hs_on_welcome(struct ptrma_handshake *hs)
{
	enum ptrma_status status = take_answer(hs);
	int ret;

	if (status)
		return status;
	ret = ptrma_hs_take_offer(hs);
	if (!ret)
		ptrma_hs_finish(hs);
	return ptrma_hs_status_of(ret);
}

enum ptrma_status ptrma_hs_on_name(struct ptrma_handshake *hs)
{
	memcpy(&hs->found, hs->in.body, sizeof(hs->found));
	hs->finished = hs->found.form == PTRMA_NAME_OPAQUE && ptrma_name_valid(&hs->found);
	return hs->finished ? PTRMA_OK : PTRMA_PROTOCOL;
}

/* Our listener answers a HELLO that it has read, and closing without reading it gives a reset. */
enum ptrma_status ptrma_hs_check_for_stranger(const struct ptrma_handshake *hs)
{
	ssize_t got;

	if (!hs->half_closed || hs->received)
		return PTRMA_OK;
	got = recv(hs->watch.fd, &(char){ 0 }, 1, MSG_PEEK);
	/* Even a peek takes the socket's error, and the next read would find a mere hang-up. */
	if (got)
		return got > 0 || errno == EAGAIN ? PTRMA_OK : ptrma_hs_status_of(-ptrma_errno());
	PTRMA_WARN(EP_CTRL,
		   "the process at %s has hung up without an answer, so it is no ptrma endpoint",
		   hs->where.text);
	return PTRMA_REFUSED;
}
