/* SPDX-License-Identifier: MIT */
#include "link/connect/handshake.h"

#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <assert.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>

#define MAGIC UINT32_C(0x414d5270) /* "pRMA" */

enum step {
	STEP_CONNECTED, /* no message: the socket becoming writable */
	STEP_HELLO,
	STEP_CHALLENGE,
	STEP_PROOF,
	STEP_WELCOME,
	STEP_NAME,
	STEP_REFUSAL,
};

struct ptrma_proof ptrma_session_prove(const struct ptrma_session *session,
				       enum ptrma_proof_purpose purpose, const uint8_t *secret)
{
	uint8_t text[1 + sizeof(session->transcript)] = { (uint8_t)purpose };
	struct ptrma_proof proof;

	memcpy(text + 1, session->transcript, sizeof(session->transcript));
	crypto_generichash(proof.bytes, sizeof(proof.bytes), text, sizeof(text), secret,
			   PTRMA_SECRET_SIZE);
	return proof;
}

bool ptrma_session_verify(const struct ptrma_session *session, enum ptrma_proof_purpose purpose,
			  const uint8_t *secret, const struct ptrma_proof *proof)
{
	struct ptrma_proof right = ptrma_session_prove(session, purpose, secret);

	return !sodium_memcmp(&right, proof, sizeof(right));
}

static void begin_session(struct ptrma_handshake *hs, const struct ptrma_greeting *challenge)
{
	const struct ptrma_greeting both[] = { hs->hello, *challenge };

	crypto_generichash(hs->session.transcript, sizeof(hs->session.transcript),
			   (const uint8_t *)both, sizeof(both), NULL, 0);
	hs->session.name_asked = challenge->asks_name;
}

static struct ptrma_greeting greeting(enum step step)
{
	return (struct ptrma_greeting){ MAGIC, PTRMA_PROTOCOL_VERSION, .step = (uint8_t)step };
}

/* Each side sends only two small messages on a new socket, so the socket is never full. */
static int send_greeting(int fd, struct ptrma_greeting *message, const struct ptrma_offer *offer)
{
	ssize_t sent;

	if (offer)
		memcpy(message->body, offer->body, sizeof(message->body));
	sent = ptrma_send_with(fd, message, sizeof(*message), offer ? offer->fds : NULL,
			       offer ? offer->fd_count : 0);
	if (sent < 0)
		return (int)sent;
	return sent == sizeof(*message) ? 0 : -ENOBUFS;
}

/* Never reads past the message: frames may follow it. */
static int receive_some(struct ptrma_handshake *hs)
{
	ssize_t got = ptrma_receive_with(
		hs->watch.fd, (char *)&hs->in + hs->received, sizeof(hs->in) - hs->received,
		hs->same_host && !hs->theirs.fd_count ? hs->theirs.fds : NULL,
		&hs->theirs.fd_count);

	if (got < 0)
		return (int)got;
	hs->received += (size_t)got;
	return 0;
}

static enum ptrma_status status_of(int ret)
{
	return ret ? ptrma_status_of_errno(-ret) : PTRMA_OK;
}

static uint64_t time_stopped(void)
{
	const uint64_t run_time = ptrma_run_time();

	return ptrma_now() - run_time;
}

/* There is none on one host: the kernel reports a death, and a stopped peer may resume. */
static void start_timeout(struct ptrma_handshake *hs)
{
	struct ptrma_link_env *env = hs->listener->env;

	if (hs->same_host)
		return;
	ptrma_timer_start_timeout(&env->loop, &hs->timer, env->params.timeout);
	hs->stopped_before = time_stopped();
}

bool ptrma_handshake_was_stopped(const struct ptrma_handshake *hs)
{
	/* The run time tells only while somebody waits by it. */
	return !hs->same_host && ptrma_timer_running(&hs->timer) &&
	       time_stopped() > hs->stopped_before + 2 * PTRMA_RUN_TIME_TICK;
}

static bool is_listening(const struct ptrma_handshake *hs)
{
	return hs->awaited == STEP_HELLO || hs->awaited == STEP_PROOF;
}

static int prepare_stream(struct ptrma_handshake *hs, bool initiator, struct ptrma_offer *ours)
{
	struct ptrma_link *link = hs->listener->env->links[hs->hello.link];
	struct ptrma_stream_attr attr = hs->listener->stream_attr;

	assert(!hs->stream);
	attr.initiator = initiator;
	return link->ops->prepare(link, &attr, &hs->stream, ours);
}

/* The socket then belongs to the connection. */
static int start_stream(struct ptrma_handshake *hs)
{
	int ret;

	ptrma_loop_remove(&hs->listener->env->loop, &hs->watch);
	memcpy(hs->theirs.body, hs->in.body, sizeof(hs->theirs.body));
	ret = hs->stream->link->ops->start(hs->stream, hs->watch.fd, &hs->theirs);
	if (!ret)
		hs->watch.fd = -1;
	return ret;
}

static enum ptrma_status on_connected(struct ptrma_handshake *hs)
{
	int ret = send_greeting(hs->watch.fd, &hs->hello, NULL);

	if (ret == -EAGAIN)
		return PTRMA_OK;
	hs->awaited = hs->hello.credential == PTRMA_BY_USER ? STEP_NAME : STEP_CHALLENGE;
	ptrma_loop_change(&hs->listener->env->loop, &hs->watch, EPOLLIN);
	return status_of(ret);
}

static enum ptrma_status on_hello(struct ptrma_handshake *hs)
{
	const struct ptrma_listener *listener = hs->listener;
	struct ptrma_greeting out = greeting(STEP_CHALLENGE);
	const struct ptrma_link *link;

	hs->hello = hs->in;
	if (hs->hello.credential == PTRMA_BY_USER && hs->same_host && listener->alias.form) {
		out.step = STEP_NAME;
		memcpy(out.body, &listener->name, sizeof(listener->name));
		hs->finished = true;
		return status_of(send_greeting(hs->watch.fd, &out, NULL));
	}
	link = hs->hello.link < PTRMA_LINK_COUNT ? listener->env->links[hs->hello.link] : NULL;
	if (!link || !link->ops->start || link->ops->same_host != hs->same_host)
		return PTRMA_REFUSED;
	if (hs->hello.credential == PTRMA_BY_SECRET)
		memcpy(hs->secret, listener->name.secret, sizeof(hs->secret));
	else if (hs->hello.credential == PTRMA_BY_JOB_KEY && listener->has_job_key)
		memcpy(hs->secret, listener->job_key, sizeof(hs->secret));
	else
		return PTRMA_BAD_SECRET;
	out.asks_name = listener->asks_names;
	randombytes_buf(out.nonce, sizeof(out.nonce));
	begin_session(hs, &out);
	hs->awaited = STEP_PROOF;
	return status_of(send_greeting(hs->watch.fd, &out, NULL));
}

static enum ptrma_status on_challenge(struct ptrma_handshake *hs)
{
	struct ptrma_greeting out = greeting(STEP_PROOF);
	struct ptrma_offer ours = { 0 };
	int ret = prepare_stream(hs, true, &ours);

	if (ret)
		return status_of(ret);
	begin_session(hs, &hs->in);
	out.proof = ptrma_session_prove(&hs->session, PTRMA_PROOF_INITIATOR, hs->secret);
	hs->awaited = STEP_WELCOME;
	return status_of(send_greeting(hs->watch.fd, &out, &ours));
}

static enum ptrma_status on_proof(struct ptrma_handshake *hs)
{
	struct ptrma_greeting out = greeting(STEP_WELCOME);
	struct ptrma_offer ours = { 0 };
	int fd = hs->watch.fd, ret;

	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_INITIATOR, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	out.proof = ptrma_session_prove(&hs->session, PTRMA_PROOF_LISTENER, hs->secret);
	ret = prepare_stream(hs, false, &ours);
	if (!ret)
		ret = start_stream(hs);
	if (!ret)
		ret = send_greeting(fd, &out, &ours);
	hs->finished = !ret;
	return status_of(ret);
}

static enum ptrma_status on_welcome(struct ptrma_handshake *hs)
{
	int ret;

	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_LISTENER, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	ret = start_stream(hs);
	hs->finished = !ret;
	return status_of(ret);
}

static enum ptrma_status on_name(struct ptrma_handshake *hs)
{
	memcpy(&hs->found, hs->in.body, sizeof(hs->found));
	hs->finished = hs->found.form == PTRMA_NAME_OPAQUE && ptrma_name_valid(&hs->found);
	return hs->finished ? PTRMA_OK : PTRMA_PROTOCOL;
}

static enum ptrma_status on_readable(struct ptrma_handshake *hs)
{
	int ret = receive_some(hs);

	if (ret)
		return ret == -EAGAIN ? PTRMA_OK : status_of(ret);
	if (hs->received < offsetof(struct ptrma_greeting, step))
		return PTRMA_OK;
	if (hs->in.magic != MAGIC)
		return PTRMA_PROTOCOL;
	if (hs->in.version != PTRMA_PROTOCOL_VERSION) {
		PTRMA_WARN(EP_CTRL, "%s speaks protocol version %u, and this process version %u",
			   hs->where.text, hs->in.version, PTRMA_PROTOCOL_VERSION);
		return PTRMA_BAD_VERSION;
	}
	if (hs->received < sizeof(hs->in))
		return PTRMA_OK;
	hs->received = 0;
	if (hs->in.step == STEP_REFUSAL && hs->in.status && hs->in.status < PTRMA_STATUS_COUNT)
		return (enum ptrma_status)hs->in.status;
	switch (hs->in.step == hs->awaited ? hs->awaited : STEP_REFUSAL) {
	case STEP_HELLO:
		return on_hello(hs);
	case STEP_CHALLENGE:
		return on_challenge(hs);
	case STEP_PROOF:
		return on_proof(hs);
	case STEP_WELCOME:
		return on_welcome(hs);
	case STEP_NAME:
		return on_name(hs);
	default:
		return PTRMA_PROTOCOL;
	}
}

static void on_confirmed(struct ptrma_stream *stream, enum ptrma_status status)
{
	struct ptrma_handshake *hs = stream->owner;

	hs->finished = !status;
	hs->done(hs, status);
}

static void step(struct ptrma_watch *watch)
{
	struct ptrma_handshake *hs = container_of(watch, struct ptrma_handshake, watch);
	const enum step awaited = hs->awaited;
	enum ptrma_status status = awaited == STEP_CONNECTED ? on_connected(hs) : on_readable(hs);

	/* An initiator gives each step the whole timeout. */
	if (!status && !is_listening(hs) && (hs->awaited != awaited || hs->finished))
		start_timeout(hs);
	if (status && is_listening(hs) && hs->in.magic == MAGIC && hs->watch.fd >= 0) {
		struct ptrma_greeting refusal = greeting(STEP_REFUSAL);

		refusal.status = (uint8_t)status;
		send_greeting(hs->watch.fd, &refusal, NULL);
	}
	if (hs->finished && hs->awaited == STEP_WELCOME && hs->stream->link->ops->confirm) {
		hs->finished = false;
		hs->stream->owner = hs;
		hs->stream->link->ops->confirm(hs->stream, on_confirmed);
	} else if (status || hs->finished) {
		hs->done(hs, status);
	}
}

/* A listener whose kernel answers for it may be stopped. Keepalive tells if its host goes. */
static void time_out(struct ptrma_timer *timer)
{
	struct ptrma_handshake *hs = container_of(timer, struct ptrma_handshake, timer);

	if (is_listening(hs) || hs->awaited == STEP_CONNECTED || hs->watch.fd < 0 ||
	    !ptrma_socket_acknowledged(hs->watch.fd)) {
		hs->done(hs, PTRMA_SILENT);
		return;
	}
	PTRMA_WARN(EP_CTRL, "waiting for the process at %s, which listens and does not answer",
		   hs->where.text);
	ptrma_socket_keep_alive(hs->watch.fd, hs->listener->env->params.timeout);
}

static struct ptrma_handshake *create(struct ptrma_listener *listener, int fd,
				      const union ptrma_address *address, enum step awaited,
				      ptrma_handshake_done *done)
{
	struct ptrma_handshake *hs = malloc(sizeof(*hs));
	struct ptrma_loop *loop = &listener->env->loop;
	const int on = 1;

	if (!hs) {
		ptrma_fd_close(&fd);
		return NULL;
	}
	*hs = (struct ptrma_handshake){ .listener = listener,
					.where = { "this host" },
					.done = done,
					.watch = { step, fd },
					.same_host = !address,
					.awaited = (uint8_t)awaited };
	ptrma_list_init(&hs->node);
	ptrma_timer_init(&hs->timer, time_out);
	if (ptrma_loop_add(loop, &hs->watch, awaited == STEP_CONNECTED ? EPOLLOUT : EPOLLIN)) {
		ptrma_handshake_free(hs);
		return NULL;
	}
	if (address) {
		hs->where = ptrma_address_format(address);
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	}
	start_timeout(hs);
	return hs;
}

struct ptrma_handshake *ptrma_handshake_accept(struct ptrma_listener *listener, int fd,
					       bool same_host, ptrma_handshake_done *done)
{
	union ptrma_address address = { .v6.sin6_family = AF_INET };
	socklen_t len = sizeof(address);

	if (!same_host)
		getpeername(fd, &address.any, &len);
	return create(listener, fd, same_host ? NULL : &address, STEP_HELLO, done);
}

struct ptrma_handshake *ptrma_handshake_initiate(struct ptrma_listener *listener, int fd,
						 const struct ptrma_handshake_attr *attr,
						 ptrma_handshake_done *done)
{
	struct ptrma_handshake *hs = create(listener, fd, attr->address, STEP_CONNECTED, done);

	if (!hs)
		return NULL;
	hs->hello = greeting(STEP_HELLO);
	hs->hello.link = (uint8_t)attr->link;
	hs->hello.credential = (uint8_t)attr->credential;
	randombytes_buf(hs->hello.nonce, sizeof(hs->hello.nonce));
	if (attr->secret)
		memcpy(hs->secret, attr->secret, sizeof(hs->secret));
	return hs;
}

struct ptrma_stream *ptrma_handshake_take(struct ptrma_handshake *hs)
{
	struct ptrma_stream *stream = hs->finished ? hs->stream : NULL;

	if (stream)
		hs->stream = NULL;
	return stream;
}

void ptrma_handshake_free(struct ptrma_handshake *hs)
{
	struct ptrma_loop *loop = &hs->listener->env->loop;

	ptrma_list_remove(&hs->node);
	ptrma_timer_stop(loop, &hs->timer);
	ptrma_loop_remove(loop, &hs->watch);
	ptrma_fd_close(&hs->watch.fd);
	for (unsigned int i = 0; i < hs->theirs.fd_count; i++)
		ptrma_fd_close(&hs->theirs.fds[i]);
	if (hs->stream)
		hs->stream->ops->disconnect(hs->stream);
	free(hs);
}
