/* SPDX-License-Identifier: MIT */
#include "link/connect/handshake.h"

#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <assert.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>

#define FIRST_BLOCKED_DELAY (200 * PTRMA_US)
#define MAX_BLOCKED_DELAY (25 * PTRMA_MS)

static void begin_session(struct ptrma_handshake *hs, const struct ptrma_greeting *challenge)
{
	const struct ptrma_greeting both[] = { hs->hello, *challenge };

	crypto_generichash(hs->session.transcript, sizeof(hs->session.transcript),
			   (const uint8_t *)both, sizeof(both), NULL, 0);
	hs->session.name_asked = challenge->asks_name;
}

static bool has_greeting(const struct ptrma_handshake *hs)
{
	return hs->received >= sizeof(hs->in);
}

static size_t missing(const struct ptrma_handshake *hs)
{
	return sizeof(hs->in) + (has_greeting(hs) && hs->in.has_data ? sizeof(hs->data) : 0) -
	       hs->received;
}

/* Never reads past the message: frames may follow it. */
static int receive_some(struct ptrma_handshake *hs)
{
	char *next = has_greeting(hs) ? (char *)&hs->data + (hs->received - sizeof(hs->in))
				      : (char *)&hs->in + hs->received;
	ssize_t got =
		ptrma_receive_with(hs->watch.fd, next, missing(hs),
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

static int prepare_stream(struct ptrma_handshake *hs)
{
	struct ptrma_link *link = hs->listener->env->links[hs->hello.link];
	struct ptrma_stream_attr attr = hs->listener->stream_attr;

	assert(!hs->stream);
	attr.initiator = hs->initiator;
	return link->ops->prepare(link, &attr, &hs->stream, &hs->ours);
}

static void close_their_fds(struct ptrma_handshake *hs)
{
	for (unsigned int i = 0; i < hs->theirs.fd_count; i++)
		ptrma_fd_close(&hs->theirs.fds[i]);
}

/* On a network the socket then belongs to the connection. On one host, finish() follows. */
static int take_offer(struct ptrma_handshake *hs)
{
	int ret;

	if (!hs->same_host)
		ptrma_loop_remove(&hs->listener->env->loop, &hs->watch);
	memcpy(hs->theirs.body, hs->in.body, sizeof(hs->theirs.body));
	ret = hs->stream->link->ops->start(hs->stream, hs->watch.fd, &hs->theirs);
	close_their_fds(hs);
	if (!ret && !hs->same_host)
		hs->watch.fd = -1;
	return ret;
}

static void finish(struct ptrma_handshake *hs)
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

/*
 * Sends PROOF or WELCOME. A user may have only `ulimit -n` descriptors on their way, in all
 * processes together, and a crowd exceeds that. The greeting then waits until receivers take some.
 */
static enum ptrma_status send_offer(struct ptrma_handshake *hs, int fd)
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
		finish(hs);
	return status_of(ret);
}

static enum ptrma_status on_connected(struct ptrma_handshake *hs)
{
	int ret = ptrma_greeting_send(hs->watch.fd, hs->hello, NULL);

	if (ret == -EAGAIN)
		return PTRMA_OK;
	hs->awaited = hs->hello.credential == PTRMA_BY_USER ? PTRMA_GREETING_NAME
							    : PTRMA_GREETING_CHALLENGE;
	ptrma_loop_change(&hs->listener->env->loop, &hs->watch, EPOLLIN);
	/* A listener that has hung up may have said why. */
	return status_of(ret) == PTRMA_PEER_GONE ? PTRMA_OK : status_of(ret);
}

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

/* If our attempt has succeeded, the peer has dropped its own, and the challenge finds nobody. */
static void release_held(const struct ptrma_handshake *own)
{
	struct ptrma_handshake *hs;

	ptrma_list_for_each (&own->listener->pending, hs, node) {
		if (hs->awaited == PTRMA_GREETING_RELEASE && have_same_peer(own, hs))
			ptrma_timer_start(&own->listener->env->loop, &hs->timer, 0);
	}
}

static enum ptrma_status challenge(struct ptrma_handshake *hs)
{
	struct ptrma_greeting out = ptrma_greeting(PTRMA_GREETING_CHALLENGE);

	if (must_hold(hs)) {
		hs->awaited = PTRMA_GREETING_RELEASE;
		return PTRMA_OK;
	}
	out.asks_name = hs->listener->asks_names;
	randombytes_buf(out.nonce, sizeof(out.nonce));
	begin_session(hs, &out);
	hs->awaited = PTRMA_GREETING_PROOF;
	return status_of(ptrma_greeting_send(hs->watch.fd, out, NULL));
}

static bool has_link(const struct ptrma_handshake *hs)
{
	const struct ptrma_link *link =
		hs->hello.link < PTRMA_LINK_COUNT ? hs->listener->env->links[hs->hello.link] : NULL;

	return link && link->ops->start && link->ops->same_host == hs->same_host;
}

static enum ptrma_status on_hello(struct ptrma_handshake *hs)
{
	const struct ptrma_listener *listener = hs->listener;

	hs->hello = hs->in;
	if (hs->hello.credential == PTRMA_BY_USER && hs->same_host && listener->alias.form) {
		struct ptrma_greeting out = ptrma_greeting(PTRMA_GREETING_NAME);

		memcpy(out.body, &listener->name, sizeof(listener->name));
		hs->finished = true;
		return status_of(ptrma_greeting_send(hs->watch.fd, out, NULL));
	}
	if (!has_link(hs) || hs->hello.ep_type != listener->type)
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
	return challenge(hs);
}

static enum ptrma_status on_challenge(struct ptrma_handshake *hs)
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
	ret = prepare_stream(hs);
	if (ret)
		return status_of(ret);
	begin_session(hs, &hs->in);
	hs->awaited = PTRMA_GREETING_WELCOME;
	return send_offer(hs, hs->watch.fd);
}

static enum ptrma_status welcome(struct ptrma_handshake *hs)
{
	int fd = hs->watch.fd, ret;

	hs->awaited = PTRMA_GREETING_SENT;
	if ((ret = prepare_stream(hs)) || (ret = take_offer(hs)))
		return status_of(ret);
	return send_offer(hs, fd);
}

static bool has_right_data(const struct ptrma_handshake *hs)
{
	if (hs->listener->type != PTRMA_EP_MSG)
		return !hs->in.has_data;
	return hs->in.has_data && hs->data.len <= sizeof(hs->data.bytes);
}

static enum ptrma_status on_proof(struct ptrma_handshake *hs)
{
	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_INITIATOR, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	if (!has_right_data(hs) || (hs->in.has_data && !ptrma_name_valid(&hs->data.name)))
		return PTRMA_PROTOCOL;
	if (!hs->listener->requested)
		return welcome(hs);
	hs->awaited = PTRMA_GREETING_ACCEPT;
	hs->finished = true;
	return PTRMA_OK;
}

/* Of a WELCOME or a rejection. */
static enum ptrma_status take_answer(struct ptrma_handshake *hs)
{
	if (!ptrma_session_verify(&hs->session, PTRMA_PROOF_LISTENER, hs->secret, &hs->in.proof))
		return PTRMA_BAD_SECRET;
	if (!has_right_data(hs))
		return PTRMA_PROTOCOL;
	if (hs->listener->exchange)
		hs->listener->exchange->theirs = hs->data;
	return PTRMA_OK;
}

static enum ptrma_status on_refusal(struct ptrma_handshake *hs)
{
	enum ptrma_status status = PTRMA_OK;

	if (hs->in.status == PTRMA_REJECTED)
		status = hs->awaited == PTRMA_GREETING_WELCOME ? take_answer(hs) : PTRMA_PROTOCOL;
	return status ? status : (enum ptrma_status)hs->in.status;
}

static enum ptrma_status on_welcome(struct ptrma_handshake *hs)
{
	enum ptrma_status status = take_answer(hs);
	int ret;

	if (status)
		return status;
	ret = take_offer(hs);
	if (!ret)
		finish(hs);
	return status_of(ret);
}

static enum ptrma_status on_name(struct ptrma_handshake *hs)
{
	memcpy(&hs->found, hs->in.body, sizeof(hs->found));
	hs->finished = hs->found.form == PTRMA_NAME_OPAQUE && ptrma_name_valid(&hs->found);
	return hs->finished ? PTRMA_OK : PTRMA_PROTOCOL;
}

/* Our listener answers a HELLO that it has read, and closing without reading it gives a reset. */
static bool is_stranger(const struct ptrma_handshake *hs)
{
	if (!hs->half_closed || hs->received || recv(hs->watch.fd, &(char){ 0 }, 1, MSG_PEEK))
		return false;
	PTRMA_WARN(EP_CTRL,
		   "the process at %s has hung up without an answer, so it is no ptrma endpoint",
		   hs->where.text);
	return true;
}

static enum ptrma_status on_readable(struct ptrma_handshake *hs)
{
	int ret;

	if (is_stranger(hs))
		return PTRMA_REFUSED;
	ret = receive_some(hs);
	if (ret)
		return ret == -EAGAIN ? PTRMA_OK : status_of(ret);
	if (hs->received < offsetof(struct ptrma_greeting, step))
		return PTRMA_OK;
	if (hs->in.magic != PTRMA_GREETING_MAGIC)
		return PTRMA_PROTOCOL;
	if (hs->in.version != PTRMA_PROTOCOL_VERSION) {
		PTRMA_WARN(EP_CTRL, "%s speaks protocol version %u, and this process version %u",
			   hs->where.text, hs->in.version, PTRMA_PROTOCOL_VERSION);
		return PTRMA_BAD_VERSION;
	}
	if (missing(hs))
		return PTRMA_OK;
	hs->received = 0;
	if (hs->in.step == PTRMA_GREETING_REFUSAL && hs->in.status &&
	    hs->in.status < PTRMA_STATUS_COUNT)
		return on_refusal(hs);
	switch (hs->in.step == hs->awaited ? hs->awaited : PTRMA_GREETING_REFUSAL) {
	case PTRMA_GREETING_HELLO:
		return on_hello(hs);
	case PTRMA_GREETING_CHALLENGE:
		return on_challenge(hs);
	case PTRMA_GREETING_PROOF:
		return on_proof(hs);
	case PTRMA_GREETING_WELCOME:
		return on_welcome(hs);
	case PTRMA_GREETING_NAME:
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

/* After each step. The handshake may be gone afterwards. */
static void conclude(struct ptrma_handshake *hs, enum ptrma_status status)
{
	if (status && !hs->initiator && hs->in.magic == PTRMA_GREETING_MAGIC && hs->watch.fd >= 0)
		ptrma_greeting_send(hs->watch.fd, ptrma_greeting_refusal(status), NULL);
	if (hs->finished && hs->awaited == PTRMA_GREETING_WELCOME &&
	    hs->stream->link->ops->confirm) {
		hs->finished = false;
		hs->stream->owner = hs;
		hs->stream->link->ops->confirm(hs->stream, on_confirmed);
	} else if (status || hs->finished) {
		hs->done(hs, status);
	}
}

static void step(struct ptrma_watch *watch)
{
	struct ptrma_handshake *hs = container_of(watch, struct ptrma_handshake, watch);
	const enum ptrma_greeting_step awaited = hs->awaited;
	enum ptrma_status status =
		awaited == PTRMA_GREETING_CONNECTED ? on_connected(hs) : on_readable(hs);

	/* An initiator gives each step the whole timeout. */
	if (!status && hs->initiator && (hs->awaited != awaited || hs->finished))
		start_timeout(hs);
	conclude(hs, status);
}

/*
 * The listener may be stopped. Keepalive tells if its host goes, and its kernel if it dies. Another
 * program may have the port and wait for more; that one hangs up when it reads the end of the
 * stream.
 */
static void outwait_silence(struct ptrma_handshake *hs)
{
	if (hs->half_closed)
		return;
	PTRMA_WARN(EP_CTRL, "waiting for the process at %s, which listens and does not answer",
		   hs->where.text);
	ptrma_socket_keep_alive(hs->watch.fd, hs->listener->env->params.timeout);
	if (hs->awaited == PTRMA_GREETING_CHALLENGE && !hs->received && !hs->patient)
		hs->half_closed = !shutdown(hs->watch.fd, SHUT_WR);
	/* Keepalive rests until that is acknowledged too. */
	if (hs->half_closed)
		start_timeout(hs);
}

static void on_timer(struct ptrma_timer *timer)
{
	struct ptrma_handshake *hs = container_of(timer, struct ptrma_handshake, timer);

	if (hs->awaited == PTRMA_GREETING_RELEASE) {
		conclude(hs, challenge(hs));
	} else if (hs->awaited == PTRMA_GREETING_ACCEPT) {
		conclude(hs, has_link(hs) && !hs->received ? welcome(hs) : PTRMA_REFUSED);
	} else if (hs->initiator && hs->awaited != PTRMA_GREETING_CONNECTED && hs->watch.fd >= 0 &&
		   ptrma_socket_acknowledged(hs->watch.fd)) {
		outwait_silence(hs);
	} else {
		hs->done(hs, PTRMA_SILENT);
	}
}

static void retry_blocked(struct ptrma_timer *timer)
{
	struct ptrma_listener *listener = container_of(timer, struct ptrma_listener, blocked.retry);

	while (!ptrma_list_empty(&listener->blocked.handshakes)) {
		struct ptrma_handshake *hs = ptrma_list_first(&listener->blocked.handshakes,
							      struct ptrma_handshake, blocked);
		enum ptrma_status status = send_offer(hs, hs->watch.fd);

		if (ptrma_list_linked(&hs->blocked)) {
			if (ptrma_run_time() < listener->blocked.timeout)
				return;
			PTRMA_WARN(
				EP_CTRL,
				"this user has had more descriptors in Unix sockets than ulimit -n allows, for all of FI_PTRMA_TIMEOUT");
			ptrma_list_remove(&hs->blocked);
			status = PTRMA_NO_DESCRIPTOR;
		}
		conclude(hs, status);
	}
}

void ptrma_handshakes_init(struct ptrma_listener *listener)
{
	ptrma_list_init(&listener->pending);
	ptrma_list_init(&listener->outgoing);
	ptrma_list_init(&listener->blocked.handshakes);
	ptrma_timer_init(&listener->blocked.retry, retry_blocked);
}

static struct ptrma_handshake *create(struct ptrma_listener *listener, int fd,
				      const union ptrma_address *address,
				      enum ptrma_greeting_step awaited, ptrma_handshake_done *done)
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
					.initiator = awaited == PTRMA_GREETING_CONNECTED,
					.awaited = awaited };
	ptrma_list_init(&hs->node);
	ptrma_list_init(&hs->outgoing);
	ptrma_list_init(&hs->blocked);
	ptrma_timer_init(&hs->timer, on_timer);
	if (ptrma_loop_add(loop, &hs->watch, hs->initiator ? EPOLLOUT : EPOLLIN)) {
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
	return create(listener, fd, same_host ? NULL : &address, PTRMA_GREETING_HELLO, done);
}

struct ptrma_handshake *ptrma_handshake_initiate(struct ptrma_listener *listener, int fd,
						 const struct ptrma_handshake_attr *attr,
						 ptrma_handshake_done *done)
{
	struct ptrma_handshake *hs =
		create(listener, fd, attr->address, PTRMA_GREETING_CONNECTED, done);

	if (!hs)
		return NULL;
	hs->address = attr->address;
	hs->patient = attr->patient;
	hs->hello = ptrma_greeting(PTRMA_GREETING_HELLO);
	hs->hello.link = (uint8_t)attr->link;
	hs->hello.credential = (uint8_t)attr->credential;
	hs->hello.ep_type = (uint8_t)listener->type;
	randombytes_buf(hs->hello.nonce, sizeof(hs->hello.nonce));
	if (attr->secret)
		memcpy(hs->secret, attr->secret, sizeof(hs->secret));
	if (attr->peer) {
		hs->session.identified = true;
		hs->session.peer = *attr->peer;
		memcpy(hs->hello.body, &listener->id, sizeof(listener->id));
		ptrma_list_append(&listener->outgoing, &hs->outgoing);
	}
	return hs;
}

void ptrma_handshake_park(struct ptrma_handshake *hs)
{
	ptrma_list_remove(&hs->node);
	ptrma_timer_stop(&hs->listener->env->loop, &hs->timer);
	ptrma_loop_remove(&hs->listener->env->loop, &hs->watch);
	hs->listener = NULL;
	hs->finished = false;
}

int ptrma_handshake_resume(struct ptrma_handshake *hs, struct ptrma_listener *listener,
			   ptrma_handshake_done *done)
{
	int ret = ptrma_loop_add(&listener->env->loop, &hs->watch, EPOLLIN);

	if (ret)
		return ret;
	hs->listener = listener;
	hs->done = done;
	ptrma_timer_start(&listener->env->loop, &hs->timer, 0);
	return 0;
}

static void send_rejection(const struct ptrma_handshake *hs, const struct ptrma_cm_data *data)
{
	struct ptrma_greeting out = ptrma_greeting_refusal(PTRMA_REJECTED);

	out.proof = ptrma_session_prove(&hs->session, PTRMA_PROOF_LISTENER, hs->secret);
	ptrma_greeting_send_with_data(hs->watch.fd, out, NULL, data);
}

void ptrma_handshake_reject(struct ptrma_handshake *hs, const struct ptrma_cm_data *data)
{
	assert(!hs->listener);
	send_rejection(hs, data);
	ptrma_fd_close(&hs->watch.fd);
	close_their_fds(hs);
	free(hs);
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
	struct ptrma_listener *listener = hs->listener;
	struct ptrma_loop *loop = &listener->env->loop;

	/* After a mere hang-up the caller would try again, and its request would come twice. */
	if (listener->exchange && !hs->initiator && hs->watch.fd >= 0)
		send_rejection(hs, &(struct ptrma_cm_data){ .len = 0 });
	if (ptrma_list_linked(&hs->outgoing))
		release_held(hs);
	if (listener->exchange && listener->exchange->asking == hs)
		listener->exchange->asking = NULL;
	ptrma_list_remove(&hs->node);
	ptrma_list_remove(&hs->outgoing);
	ptrma_list_remove(&hs->blocked);
	if (ptrma_list_empty(&listener->blocked.handshakes)) {
		ptrma_timer_stop(loop, &listener->blocked.retry);
		listener->blocked.delay = 0;
	}
	ptrma_timer_stop(loop, &hs->timer);
	ptrma_loop_remove(loop, &hs->watch);
	ptrma_fd_close(&hs->watch.fd);
	close_their_fds(hs);
	if (hs->stream)
		hs->stream->ops->disconnect(hs->stream);
	free(hs);
}
