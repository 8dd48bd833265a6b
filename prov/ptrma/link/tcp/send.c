/* SPDX-License-Identifier: MIT */
/* Collects frames in a slot, and sends them and any bulk bytes behind them in one write. */

#include "link/tcp/internal.h"

#include <errno.h>
#include <sys/socket.h>

char *ptrma_tcp_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class)
{
	struct tcp_stream *tcp = tcp_stream_of(stream);
	char *frame = NULL;

	if (ptrma_batch_reserve(&tcp->batch, stream, len, class, &frame) == -FI_ENOMEM)
		ptrma_tcp_fail(tcp, PTRMA_NO_MEMORY);
	return frame;
}

void ptrma_tcp_commit(struct ptrma_stream *stream, size_t len)
{
	assert(tcp_stream_of(stream)->batch.slot.data);
	ptrma_batch_commit(&tcp_stream_of(stream)->batch, len);
}

void ptrma_tcp_release_slot(struct tcp_stream *tcp)
{
	tcp->batch.sent = tcp->batch.filled = 0;
	ptrma_link_give_slot(tcp->stream.link, &tcp->batch.slot);
}

void ptrma_tcp_set_socket_full(struct tcp_stream *tcp, bool full)
{
	tcp_watch_all(tcp_link_of(tcp->stream.link));
	tcp->socket_full = full;
	tcp_watch_socket(tcp, EPOLL_CTL_MOD, tcp->fd);
}

void ptrma_tcp_expect_ack(struct tcp_stream *tcp)
{
	struct tcp_link *link = tcp_link_of(tcp->stream.link);
	struct ptrma_link_env *env = link->link.env;

	tcp->unconfirmed = true;
	if (!ptrma_timer_running(&link->silence))
		ptrma_timer_start(&env->loop, &link->silence, env->params.timeout / 4);
}

static ssize_t write_once(struct tcp_stream *tcp)
{
	static char zeroes[16 * PTRMA_KIB];
	struct ptrma_bulk *bulk = &tcp->stream.out;
	uint32_t trailer_len = sizeof(bulk->trailer);
	struct iovec iov[] = {
		{ tcp->batch.slot.data + tcp->batch.sent, tcp->batch.filled - tcp->batch.sent },
		{ bulk->addr ? bulk->addr : zeroes,
		  bulk->addr ? bulk->left : ptrma_min(bulk->left, sizeof(zeroes)) },
		/* The kernel stops at a fault, so these leave only behind all of the data. */
		{ &trailer_len, sizeof(trailer_len) },
		{ bulk->trailer, trailer_len },
	};
	const struct msghdr msg = { .msg_iov = iov,
				    .msg_iovlen = bulk->addr && !bulk->vital ? count_of(iov) : 2 };

	tcp->stream.stats->socket_writes++;
	if (!bulk->left)
		return send(tcp->fd, iov[0].iov_base, iov[0].iov_len, MSG_NOSIGNAL);
	return sendmsg(tcp->fd, &msg, MSG_NOSIGNAL);
}

static void on_write_error(struct tcp_stream *tcp, int code)
{
	struct ptrma_bulk *bulk = &tcp->stream.out;

	if (code == EAGAIN) {
		ptrma_tcp_set_socket_full(tcp, true);
	} else if (code == EFAULT && bulk->addr && !bulk->vital) {
		ptrma_bulk_fault(bulk);
	} else if (code != EINTR) {
		/* Replies may still be unread, so the receive path reports the failure later. */
		tcp->broken = ptrma_status_of_errno(code);
		shutdown(tcp->fd, SHUT_RDWR);
	}
}

/* What is left of a trailer goes on as any other frame. */
static void advance(struct tcp_stream *tcp, size_t written)
{
	struct ptrma_bulk *bulk = &tcp->stream.out;
	const size_t framed = ptrma_min(written, tcp->batch.filled - tcp->batch.sent);
	const size_t bulky = ptrma_min(written - framed, bulk->left);

	tcp->batch.sent += framed;
	ptrma_bulk_advance(bulk, bulky);
	if (written == framed + bulky)
		return;
	bulk->has_sent_trailer = true;
	tcp->batch.filled = 0;
	memcpy(tcp->batch.slot.data + sizeof(uint32_t), bulk->trailer, sizeof(bulk->trailer));
	ptrma_batch_commit(&tcp->batch, sizeof(bulk->trailer));
	tcp->batch.sent = written - framed - bulky;
}

void ptrma_tcp_flush(struct ptrma_stream *stream)
{
	struct tcp_stream *tcp = tcp_stream_of(stream);

	tcp->batch.refused |= stream->out.left != 0;
	while (tcp->batch.sent < tcp->batch.filled || stream->out.left) {
		ssize_t written;

		if (tcp->socket_full || tcp->broken || tcp->closed)
			return;
		written = write_once(tcp);
		if (written < 0) {
			on_write_error(tcp, errno);
			continue;
		}
		advance(tcp, (size_t)written);
		if (!tcp->unconfirmed)
			ptrma_tcp_expect_ack(tcp);
	}
	ptrma_tcp_release_slot(tcp);
	if (tcp->batch.refused) {
		tcp->batch.refused = false;
		stream->link->env->up->writable(stream);
	}
}
