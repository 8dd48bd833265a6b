/* SPDX-License-Identifier: MIT */
/* What the tcp link's files share. On the wire, each frame follows its 32-bit length. */
#ifndef PTRMA_TCP_INTERNAL_H
#define PTRMA_TCP_INTERNAL_H

#include "link/batch.h"

#include <assert.h>

struct tcp_link {
	struct ptrma_link link;
	/* An epoll of the sockets, nested in the thread's, so that one call unwatches them all. */
	struct ptrma_watch sockets;
	bool watched;
	bool slept_on;		   /* by a caller, until the next change of the poll state */
	unsigned int direct_polls; /* of the only socket, in a row and unwatched */
	struct tcp_stream *bare;   /* NULL, or that socket, which has been taken out of the epoll */
	struct ptrma_list streams;
	size_t stream_count;
	struct ptrma_slot scratch; /* where every connection receives */
	struct ptrma_timer silence;
};

struct tcp_stream {
	struct ptrma_stream stream;
	struct ptrma_list node;
	int fd;
	enum ptrma_status broken; /* why sending failed; reported after the last input */
	bool closed;
	bool unconfirmed; /* sent something that the peer's kernel may not have acknowledged */

	struct ptrma_batch batch;
	bool socket_full;

	char *partial; /* the start of a frame whose end has not arrived */
	size_t partial_len;
	unsigned int short_reads; /* to come, as more bulk data is likely */
};

static inline struct tcp_stream *tcp_stream_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct tcp_stream, stream);
}

static inline struct tcp_link *tcp_link_of(struct ptrma_link *link)
{
	return container_of(link, struct tcp_link, link);
}

static inline void ptrma_tcp_fail(struct tcp_stream *tcp, enum ptrma_status status)
{
	if (tcp->closed)
		return;
	tcp->closed = true;
	tcp->stream.link->env->up->closed(&tcp->stream, status);
}

static inline int tcp_watch_socket(struct tcp_stream *tcp, int command, int fd)
{
	struct epoll_event event = { EPOLLIN | (tcp->socket_full ? EPOLLOUT : 0), { .ptr = tcp } };

	return epoll_ctl(tcp_link_of(tcp->stream.link)->sockets.fd, command, fd, &event);
}

/* Puts the bare socket back into the epoll. */
static inline void tcp_watch_all(struct tcp_link *link)
{
	struct tcp_stream *bare = link->bare;

	link->direct_polls = 0;
	link->bare = NULL;
	if (bare && tcp_watch_socket(bare, EPOLL_CTL_ADD, bare->fd))
		ptrma_tcp_fail(bare, PTRMA_NO_MEMORY);
}

/* send.c */
char *ptrma_tcp_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
void ptrma_tcp_commit(struct ptrma_stream *stream, size_t len);
void ptrma_tcp_flush(struct ptrma_stream *stream);
void ptrma_tcp_release_slot(struct tcp_stream *tcp);
void ptrma_tcp_set_socket_full(struct tcp_stream *tcp, bool full);
void ptrma_tcp_expect_ack(struct tcp_stream *tcp);

/* receive.c */
bool ptrma_tcp_receive(struct tcp_stream *tcp);

#endif
