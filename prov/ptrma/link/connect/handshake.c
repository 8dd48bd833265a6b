/* SPDX-License-Identifier: MIT */
#include "link/connect/handshake.h"

#include "link/connect/steps.h"
#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <assert.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>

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

static enum ptrma_status on_readable(struct ptrma_handshake *hs)
{
	enum ptrma_status status = ptrma_hs_check_for_stranger(hs);
	int ret;

	if (status)
		return status;
	ret = receive_some(hs);
	if (ret)
		return ret == -EAGAIN ? PTRMA_OK : ptrma_hs_status_of(ret);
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
		return ptrma_hs_on_refusal(hs);
	switch (hs->in.step == hs->awaited ? hs->awaited : PTRMA_GREETING_REFUSAL) {
	case PTRMA_GREETING_HELLO:
		return ptrma_hs_on_hello(hs);
	case PTRMA_GREETING_CHALLENGE:
		return ptrma_hs_on_challenge(hs);
	case PTRMA_GREETING_PROOF:
		return ptrma_hs_on_proof(hs);
	case PTRMA_GREETING_WELCOME:
		return ptrma_hs_on_welcome(hs);
	case PTRMA_GREETING_NAME:
		return ptrma_hs_on_name(hs);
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
		awaited == PTRMA_GREETING_CONNECTED ? ptrma_hs_on_connected(hs) : on_readable(hs);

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
		conclude(hs, ptrma_hs_challenge(hs));
	} else if (hs->awaited == PTRMA_GREETING_ACCEPT) {
		conclude(hs, ptrma_hs_has_link(hs) && !hs->received ? ptrma_hs_welcome(hs)
								    : PTRMA_REFUSED);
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
		enum ptrma_status status = ptrma_hs_send_offer(hs, hs->watch.fd);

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

void ptrma_handshake_reject(struct ptrma_handshake *hs, const struct ptrma_cm_data *data)
{
	assert(!hs->listener);
	ptrma_hs_send_rejection(hs, data);
	ptrma_fd_close(&hs->watch.fd);
	ptrma_hs_close_their_fds(hs);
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
		ptrma_hs_send_rejection(hs, &(struct ptrma_cm_data){ .len = 0 });
	if (ptrma_list_linked(&hs->outgoing))
		ptrma_hs_release_held(hs);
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
	ptrma_hs_close_their_fds(hs);
	if (hs->stream)
		hs->stream->ops->disconnect(hs->stream);
	free(hs);
}
