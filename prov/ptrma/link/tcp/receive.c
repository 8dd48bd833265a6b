/* SPDX-License-Identifier: MIT */
/* Reads the sockets, splits the input into frames, and puts bulk bytes in their destination. */

#include "link/tcp/internal.h"

#include "util/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* After this many reads, the other connections get their turn. */
#define READS_AT_ONCE 16
/* More bulk data is likely to follow, so read little more than its frame, to avoid a copy. */
#define PEEK_AFTER_BULK 256
/* For so many reads, as a read's ack comes between. */
#define SHORT_READS 2
#define PARTIAL_SIZE (sizeof(uint32_t) + PTRMA_FRAME_MAX)

static void bulk_arrived(struct tcp_stream *tcp, size_t len)
{
	ptrma_bulk_advance(&tcp->stream.in, len);
	if (!tcp->stream.in.left)
		tcp->stream.link->env->up->bulk_received(&tcp->stream);
}

/* Copies the bulk bytes that came in the same read as their frame. Returns their count. */
static size_t take_bulk_head(struct tcp_stream *tcp, const char *bytes, size_t len)
{
	struct ptrma_bulk *bulk = &tcp->stream.in;

	len = ptrma_min(len, bulk->left);
	if (bulk->addr && !ptrma_memory_usable(bulk->addr, len, true))
		ptrma_bulk_fault(bulk);
	if (bulk->addr)
		memcpy(bulk->addr, bytes, len);
	bulk_arrived(tcp, len);
	return len;
}

static void keep_partial(struct tcp_stream *tcp, const char *bytes, size_t len)
{
	assert(len < PARTIAL_SIZE);
	tcp->partial_len = len;
	if (!len) {
		free(tcp->partial);
		tcp->partial = NULL;
	} else if (tcp->partial || (tcp->partial = malloc(PARTIAL_SIZE))) {
		memcpy(tcp->partial, bytes, len);
	} else {
		ptrma_tcp_fail(tcp, PTRMA_NO_MEMORY);
	}
}

static void parse_frames(struct tcp_stream *tcp, const char *bytes, size_t len)
{
	const char *end = bytes + len;
	uint32_t frame_len;

	while ((size_t)(end - bytes) >= sizeof(frame_len)) {
		memcpy(&frame_len, bytes, sizeof(frame_len));
		if (frame_len > PTRMA_FRAME_MAX) {
			ptrma_tcp_fail(tcp, PTRMA_PROTOCOL);
			return;
		}
		if ((size_t)(end - bytes) < sizeof(frame_len) + frame_len)
			break;
		tcp->stream.link->env->up->frame(&tcp->stream, bytes + sizeof(frame_len),
						 frame_len);
		bytes += sizeof(frame_len) + frame_len;
		if (tcp->stream.in.left) {
			tcp->short_reads = SHORT_READS;
			bytes += take_bulk_head(tcp, bytes, (size_t)(end - bytes));
		}
	}
	keep_partial(tcp, bytes, (size_t)(end - bytes));
}

/* These two return what recv() did, and set *more if it filled the room that it had. */
static ssize_t read_frames(struct tcp_stream *tcp, char *scratch, size_t size, bool *more)
{
	size_t room = tcp->short_reads ? PEEK_AFTER_BULK : size - tcp->partial_len;
	ssize_t got = recv(tcp->fd, scratch + tcp->partial_len, room, 0);

	if (got <= 0)
		return got;
	*more = (size_t)got == room;
	if (tcp->short_reads)
		tcp->short_reads = *more ? 0 : tcp->short_reads - 1;
	tcp->stream.link->env->probed.end = 0;
	if (tcp->partial_len)
		memcpy(scratch, tcp->partial, tcp->partial_len);
	parse_frames(tcp, scratch, tcp->partial_len + (size_t)got);
	return got;
}

static ssize_t read_bulk(struct tcp_stream *tcp, char *scratch, size_t size, bool *more)
{
	struct ptrma_bulk *bulk = &tcp->stream.in;
	size_t room = bulk->addr ? bulk->left : ptrma_min(bulk->left, size);
	ssize_t got = recv(tcp->fd, bulk->addr ? bulk->addr : scratch, room, 0);

	assert(!tcp->partial_len);
	if (got <= 0)
		return got;
	*more = (size_t)got == room;
	bulk_arrived(tcp, (size_t)got);
	return got;
}

bool ptrma_tcp_receive(struct tcp_stream *tcp)
{
	struct tcp_link *link = tcp_link_of(tcp->stream.link);
	size_t size = link->link.env->pool.slot_size;
	bool more = true;

	for (int reads = 0; more && reads < READS_AT_ONCE && !tcp->closed; reads++) {
		ssize_t got = tcp->stream.in.left
				      ? read_bulk(tcp, link->scratch.data, size, &more)
				      : read_frames(tcp, link->scratch.data, size, &more);

		if (got > 0)
			continue;
		if (got && (errno == EAGAIN || errno == EINTR))
			return reads;
		if (got && errno == EFAULT && tcp->stream.in.addr)
			ptrma_bulk_fault(&tcp->stream.in);
		else if (tcp->broken)
			ptrma_tcp_fail(tcp, tcp->broken);
		else
			ptrma_tcp_fail(tcp, got ? ptrma_status_of_errno(errno) : PTRMA_PEER_GONE);
	}
	return true;
}
