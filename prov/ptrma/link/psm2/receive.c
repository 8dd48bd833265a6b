/* SPDX-License-Identifier: MIT */
/* Sorts received buffers, splits packets into frames, and copies chunks to their destination. */

#include "link/psm2/internal.h"

#include "util/memory.h"

#include <stdlib.h>

#define PREFIX sizeof(uint32_t)

static bool within_credit(const struct psm_stream *psm, const struct psm_buffer *buffer)
{
	uint64_t offset = buffer->header.first - psm->delivered;

	return offset + psm_packets(psm, buffer->len) <= psm->ours.granted - psm->delivered;
}

/* Searches from the end, where a new buffer usually belongs. False if the peer misbehaves. */
static bool insert(struct psm_stream *psm, struct psm_buffer *buffer)
{
	struct ptrma_list *next = &psm->reorder;

	if (!within_credit(psm, buffer))
		return false;
	for (; next->prev != &psm->reorder; next = next->prev) {
		uint32_t before = container_of(next->prev, struct psm_buffer, node)->header.first;

		if (before == buffer->header.first)
			return false;
		if (psm_ahead(buffer->header.first, before))
			break;
	}
	ptrma_list_append(next, &buffer->node);
	if (!buffer->bulk)
		ptrma_psm2_accept_grant(psm, buffer->header.granted);
	return true;
}

void ptrma_psm2_collect(struct psm_link *link)
{
	enum ptrma_status error;
	struct psm_mailbox *mailbox;
	struct ptrma_list buffers;

	ptrma_list_init(&buffers);
	while ((mailbox = ptrma_psm2_mailbox_next(link->device, &link->ready, &buffers, &error))) {
		struct psm_stream *psm = container_of(mailbox, struct psm_stream, mailbox);

		/* No peer sends during the handshake, and there is no owner to report to yet. */
		if (psm->socket.fd < 0) {
			ptrma_psm2_buffers_free(&buffers);
			continue;
		}
		while (!ptrma_list_empty(&buffers)) {
			struct psm_buffer *buffer =
				ptrma_list_pop(&buffers, struct psm_buffer, node);

			if (!insert(psm, buffer)) {
				free(buffer);
				error = PTRMA_PROTOCOL;
			}
		}
		if (error)
			ptrma_psm2_fail(psm, error);
		ptrma_psm2_mark_busy(psm);
	}
}

/* A frame's length with its prefix, or just the prefix's while that is incomplete. */
static size_t whole_len(const char *start, size_t arrived)
{
	uint32_t len = 0;

	if (arrived >= PREFIX)
		memcpy(&len, start, PREFIX);
	return PREFIX + len;
}

/* These two return how many bytes they have used, or 0 if the connection has failed. */

static size_t gather_frame(struct psm_stream *psm, const char *bytes, size_t len)
{
	if (!psm->partial && !(psm->partial = malloc(PREFIX + PTRMA_FRAME_MAX))) {
		ptrma_psm2_fail(psm, PTRMA_NO_MEMORY);
		return 0;
	}
	len = ptrma_min(len, whole_len(psm->partial, psm->partial_len) - psm->partial_len);
	assert(psm->partial_len + len <= PREFIX + PTRMA_FRAME_MAX);
	memcpy(psm->partial + psm->partial_len, bytes, len);
	psm->partial_len += len;
	if (psm->partial_len == whole_len(psm->partial, psm->partial_len)) {
		psm->stream.link->env->up->frame(&psm->stream, psm->partial + PREFIX,
						 psm->partial_len - PREFIX);
		free(psm->partial);
		psm->partial = NULL;
		psm->partial_len = 0;
	}
	return len;
}

static size_t parse_frame(struct psm_stream *psm, const char *bytes, size_t len)
{
	size_t whole = psm->partial_len ? whole_len(psm->partial, psm->partial_len)
					: whole_len(bytes, len);

	if (whole > PREFIX + PTRMA_FRAME_MAX || psm->stream.in.left) {
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		return 0;
	}
	if (psm->partial_len || whole > len)
		return gather_frame(psm, bytes, len);
	psm->stream.link->env->up->frame(&psm->stream, bytes + PREFIX, whole - PREFIX);
	return whole;
}

static void take_packet(struct psm_stream *psm, const struct psm_buffer *buffer)
{
	for (size_t done = 0; done < buffer->len && !psm->closed;)
		done += parse_frame(psm, buffer->data + done, buffer->len - done);
}

static void take_chunk(struct psm_stream *psm, const struct psm_buffer *buffer)
{
	struct ptrma_bulk *bulk = &psm->stream.in;
	size_t len = ptrma_min(buffer->len, bulk->left);

	if (!len || psm_chunk_len(len) != buffer->len) {
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		return;
	}
	if (bulk->addr && !ptrma_memory_usable(bulk->addr, len, true))
		ptrma_bulk_fault(bulk);
	if (bulk->addr)
		memcpy(bulk->addr, buffer->data, len);
	ptrma_bulk_advance(bulk, len);
	if (!bulk->left)
		psm->stream.link->env->up->bulk_received(&psm->stream);
}

bool ptrma_psm2_deliver(struct psm_stream *psm)
{
	uint32_t before = psm->delivered;

	while (!ptrma_list_empty(&psm->reorder) && !psm->closed) {
		struct psm_buffer *buffer =
			ptrma_list_first(&psm->reorder, struct psm_buffer, node);

		if (psm_ahead(psm->delivered, buffer->header.first))
			ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		if (buffer->header.first != psm->delivered)
			break;
		ptrma_list_shift(&psm->reorder);
		psm->delivered += psm_packets(psm, buffer->len);
		if (buffer->bulk)
			take_chunk(psm, buffer);
		else
			take_packet(psm, buffer);
		free(buffer);
	}
	/* Without control messages these fall behind, and would seem ahead once counts wrap. */
	psm->theirs.sent += psm_ahead(psm->delivered, psm->theirs.sent);
	psm->theirs.wanted += psm_ahead(psm->delivered, psm->theirs.wanted);
	return psm->delivered != before;
}
