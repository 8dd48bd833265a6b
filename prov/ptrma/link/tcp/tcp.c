/* SPDX-License-Identifier: MIT */
/* The tcp link: its connections, polling them, and noticing a host that has gone silent. */

#include "link/tcp/internal.h"

#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#define POLLS_UNTIL_BARE 256

/*
 * Keepalive covers only an idle connection. TCP_USER_TIMEOUT would cover the rest, but also drops
 * a peer that is alive and not reading, as in a debugger. So look for retransmissions or window
 * probes that the peer's kernel leaves unanswered.
 */
static void check_silence(struct tcp_stream *tcp, uint64_t timeout)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	tcp->unconfirmed = false;
	if (ptrma_socket_acknowledged(tcp->fd) ||
	    getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &len))
		return;
	if ((info.tcpi_retransmits > 1 || info.tcpi_probes > 1) &&
	    info.tcpi_last_ack_recv * PTRMA_MS >= timeout)
		ptrma_tcp_fail(tcp, PTRMA_SILENT);
	else
		ptrma_tcp_expect_ack(tcp);
}

static void on_silence_timer(struct ptrma_timer *timer)
{
	struct tcp_link *link = container_of(timer, struct tcp_link, silence);
	struct tcp_stream *tcp;

	ptrma_list_for_each (&link->streams, tcp, node) {
		if (tcp->unconfirmed)
			check_silence(tcp, link->link.env->params.timeout);
	}
}

static bool poll_by_epoll(struct tcp_link *link)
{
	struct epoll_event events[64];
	int count = epoll_wait(link->sockets.fd, events, count_of(events), 0);

	for (int i = 0; i < count; i++) {
		struct tcp_stream *tcp = events[i].data.ptr;

		if (events[i].events & EPOLLOUT) {
			ptrma_tcp_set_socket_full(tcp, false);
			ptrma_tcp_flush(&tcp->stream);
		}
		if (events[i].events & ~EPOLLOUT)
			ptrma_tcp_receive(tcp);
	}
	return count > 0;
}

/*
 * Each segment for a socket in an epoll costs the sender's CPU a callback, a twentieth of a round
 * trip. Taking the socket out and putting it back costs as much as a few of those.
 */
static bool poll_directly(struct tcp_link *link, struct tcp_stream *only)
{
	if (!link->watched && !link->slept_on && !link->bare &&
	    ++link->direct_polls >= POLLS_UNTIL_BARE &&
	    !tcp_watch_socket(only, EPOLL_CTL_DEL, only->fd))
		link->bare = only;
	/* An empty read takes the socket's lock, and so holds up the segments that are arriving. */
	if (only->stream.in.left && !ptrma_socket_readable(only->fd))
		return false;
	return ptrma_tcp_receive(only);
}

/* Trying one socket is quicker than asking epoll first. Trying two in vain is already slower. */
static bool tcp_poll(struct ptrma_link *base, uint64_t now)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_stream *first;

	if (!link->stream_count)
		return false;
	first = ptrma_list_first(&link->streams, struct tcp_stream, node);
	return link->stream_count > 1 || first->socket_full ? poll_by_epoll(link)
							    : poll_directly(link, first);
}

static void tcp_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state)
{
	struct tcp_link *link = tcp_link_of(base);
	bool watched = poll_state < PTRMA_POLLING;

	link->slept_on = false;
	if (watched)
		tcp_watch_all(link);
	if (watched != link->watched)
		ptrma_loop_change(&base->env->loop, &link->sockets, watched ? EPOLLIN : 0);
	link->watched = watched;
}

static int tcp_input_fd(struct ptrma_link *base)
{
	struct tcp_link *link = tcp_link_of(base);

	tcp_watch_all(link);
	link->slept_on = true;
	return link->sockets.fd;
}

/* Nothing to do: the progress thread polls every link once it is awake. */
static void on_sockets_ready(struct ptrma_watch *watch)
{
}

static void tcp_close(struct ptrma_link *base)
{
	struct tcp_link *link = tcp_link_of(base);

	if (link->scratch.data)
		ptrma_pool_give(&base->env->pool, &link->scratch);
	ptrma_timer_stop(&base->env->loop, &link->silence);
	ptrma_loop_remove(&base->env->loop, &link->sockets);
	ptrma_fd_close(&link->sockets.fd);
	free(link);
}

static int tcp_open(struct ptrma_link_env *env, struct ptrma_link **out)
{
	struct tcp_link *link = malloc(sizeof(*link));
	int ret;

	if (!link)
		return -ENOMEM;
	*link = (struct tcp_link){ .link = { &ptrma_tcp_ops, env }, .watched = true };
	ptrma_list_init(&link->streams);
	ptrma_timer_init(&link->silence, on_silence_timer);
	link->sockets =
		(struct ptrma_watch){ on_sockets_ready, PTRMA_FD(epoll_create1(EPOLL_CLOEXEC)) };
	ret = link->sockets.fd < 0 ? -ptrma_errno()
				   : ptrma_loop_add(&env->loop, &link->sockets, EPOLLIN);
	if (ret)
		tcp_close(&link->link);
	else
		*out = &link->link;
	return ret;
}

static int tcp_prepare(struct ptrma_link *base, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_stream *tcp;

	if (!link->scratch.data) {
		if (ptrma_pool_take(&base->env->pool, PTRMA_SLOT_CONTROL, 0, &link->scratch))
			return -ENOMEM;
		base->env->resident_slots++;
	}
	tcp = calloc(1, sizeof(*tcp));
	if (!tcp)
		return -ENOMEM;
	ptrma_stream_init(&tcp->stream, base, attr);
	ptrma_list_init(&tcp->node);
	tcp->fd = -1;
	*stream = &tcp->stream;
	return 0;
}

static int tcp_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct tcp_link *link = tcp_link_of(stream->link);
	struct tcp_stream *tcp = tcp_stream_of(stream);

	tcp_watch_all(link);
	if (tcp_watch_socket(tcp, EPOLL_CTL_ADD, fd))
		return -ptrma_errno();
	tcp->fd = fd;
	ptrma_socket_keep_alive(fd, stream->link->env->params.timeout);
	ptrma_list_append(&link->streams, &tcp->node);
	link->stream_count++;
	return 0;
}

static void tcp_disconnect(struct ptrma_stream *stream)
{
	struct tcp_link *link = tcp_link_of(stream->link);
	struct tcp_stream *tcp = tcp_stream_of(stream);

	ptrma_list_remove(&stream->starved);
	ptrma_tcp_release_slot(tcp);
	if (tcp->fd >= 0) {
		if (link->bare != tcp)
			tcp_watch_socket(tcp, EPOLL_CTL_DEL, tcp->fd);
		link->bare = NULL;
		ptrma_fd_close(&tcp->fd);
		ptrma_list_remove(&tcp->node);
		assert(link->stream_count);
		if (!--link->stream_count)
			ptrma_timer_stop(&stream->link->env->loop, &link->silence);
	}
	free(tcp->partial);
	free(tcp);
}

static enum ptrma_path tcp_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return bulk ? PTRMA_PATH_TCP_BULK : PTRMA_PATH_TCP_BATCHED;
}

static const struct ptrma_slot *tcp_unsent(struct ptrma_stream *stream)
{
	const struct tcp_stream *tcp = tcp_stream_of(stream);

	return tcp->batch.filled ? &tcp->batch.slot : NULL;
}

static bool tcp_hung_up(struct ptrma_stream *stream)
{
	return ptrma_socket_hung_up(tcp_stream_of(stream)->fd);
}

static const struct ptrma_stream_ops stream_ops = {
	.costly_flush = true,
	.probes = true,
	.bulk_max = PTRMA_MIB,
	.credits = 4 * PTRMA_MIB + 64 * PTRMA_KIB,
	.reserve = ptrma_tcp_reserve,
	.commit = ptrma_tcp_commit,
	.flush = ptrma_tcp_flush,
	.frame_path = tcp_frame_path,
	.hung_up = tcp_hung_up,
	.disconnect = tcp_disconnect,
	.unsent = tcp_unsent,
};

const struct ptrma_link_ops ptrma_tcp_ops = {
	.name = "tcp",
	.stream = &stream_ops,
	.open = tcp_open,
	.close = tcp_close,
	.prepare = tcp_prepare,
	.start = tcp_start,
	.poll = tcp_poll,
	.set_poll_state = tcp_set_poll_state,
	.input_fd = tcp_input_fd,
};
