/* SPDX-License-Identifier: MIT */
/* Puts parcels in order, cuts packets into frames, and copies chunks to their place. */

#include "link/psm2/internal.h"

#include "util/memory.h"

#include <stdlib.h>

#define PREFIX sizeof(uint32_t)

static bool within_credit(const struct psm_stream *psm, const struct psm_parcel *parcel)
{
	uint64_t offset = parcel->label.first - psm->taken;

	return offset + psm_packets(psm, parcel->len) <= psm->ours.granted - psm->taken;
}

/* From the end, where a new one mostly belongs. */
static bool insert(struct psm_stream *psm, struct psm_parcel *parcel)
{
	struct ptrma_list *next = &psm->inbox;

	if (!within_credit(psm, parcel))
		return false;
	for (; next->prev != &psm->inbox; next = next->prev) {
		uint32_t before = container_of(next->prev, struct psm_parcel, node)->label.first;

		if (before == parcel->label.first)
			return false;
		if (psm_ahead(parcel->label.first, before))
			break;
	}
	ptrma_list_append(next, &parcel->node);
	if (!parcel->bulk)
		ptrma_psm2_accept_grant(psm, parcel->label.granted);
	return true;
}

void ptrma_psm2_collect(struct psm_link *link)
{
	enum ptrma_status trouble;
	struct psm_mailbox *mailbox;
	struct ptrma_list parcels;

	ptrma_list_init(&parcels);
	while ((mailbox = ptrma_psm2_mailbox_next(link->device, &link->stirred, &parcels,
						  &trouble))) {
		struct psm_stream *psm = container_of(mailbox, struct psm_stream, mailbox);

		/* Nothing is sent to one that is still in its handshake and has no owner to tell.
		 */
		if (psm->socket.fd < 0) {
			ptrma_psm2_parcels_free(&parcels);
			continue;
		}
		while (!ptrma_list_empty(&parcels)) {
			struct psm_parcel *parcel =
				ptrma_list_pop(&parcels, struct psm_parcel, node);

			if (!insert(psm, parcel)) {
				free(parcel);
				trouble = PTRMA_PROTOCOL;
			}
		}
		if (trouble)
			ptrma_psm2_fail(psm, trouble);
		ptrma_psm2_mark_busy(psm);
	}
}

/* With its prefix. As much as is known so far, when not even that has arrived. */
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
	if (!psm->carry && !(psm->carry = malloc(PREFIX + PTRMA_FRAME_MAX))) {
		ptrma_psm2_fail(psm, PTRMA_NO_MEMORY);
		return 0;
	}
	len = ptrma_min(len, whole_len(psm->carry, psm->carried) - psm->carried);
	memcpy(psm->carry + psm->carried, bytes, len);
	psm->carried += len;
	if (psm->carried == whole_len(psm->carry, psm->carried)) {
		psm->stream.link->env->up->frame(&psm->stream, psm->carry + PREFIX,
						 psm->carried - PREFIX);
		free(psm->carry);
		psm->carry = NULL;
		psm->carried = 0;
	}
	return len;
}

static size_t cut_frame(struct psm_stream *psm, const char *bytes, size_t len)
{
	size_t whole = psm->carried ? whole_len(psm->carry, psm->carried) : whole_len(bytes, len);

	if (whole > PREFIX + PTRMA_FRAME_MAX || psm->stream.in.left) {
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		return 0;
	}
	if (psm->carried || whole > len)
		return gather_frame(psm, bytes, len);
	psm->stream.link->env->up->frame(&psm->stream, bytes + PREFIX, whole - PREFIX);
	return whole;
}

static void take_packet(struct psm_stream *psm, const struct psm_parcel *parcel)
{
	for (size_t done = 0; done < parcel->len && !psm->closed;)
		done += cut_frame(psm, parcel->data + done, parcel->len - done);
}

static void take_chunk(struct psm_stream *psm, const struct psm_parcel *parcel)
{
	struct ptrma_bulk *bulk = &psm->stream.in;
	size_t len = ptrma_min(parcel->len, bulk->left);

	if (!len || psm_chunk_len(len) != parcel->len) {
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		return;
	}
	if (bulk->addr && !ptrma_memory_usable(bulk->addr, len, true))
		ptrma_bulk_fault(bulk);
	if (bulk->addr)
		memcpy(bulk->addr, parcel->data, len);
	ptrma_bulk_advance(bulk, len);
	if (!bulk->left)
		psm->stream.link->env->up->bulk_received(&psm->stream);
}

bool ptrma_psm2_deliver(struct psm_stream *psm)
{
	uint32_t before = psm->taken;

	while (!ptrma_list_empty(&psm->inbox) && !psm->closed) {
		struct psm_parcel *parcel = ptrma_list_first(&psm->inbox, struct psm_parcel, node);

		if (psm_ahead(psm->taken, parcel->label.first))
			ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
		if (parcel->label.first != psm->taken)
			break;
		ptrma_list_shift(&psm->inbox);
		psm->taken += psm_packets(psm, parcel->len);
		if (parcel->bulk)
			take_chunk(psm, parcel);
		else
			take_packet(psm, parcel);
		free(parcel);
	}
	/* Packets can flow without notes for so long that these would seem to be ahead again. */
	psm->theirs.sent += psm_ahead(psm->taken, psm->theirs.sent);
	psm->theirs.wanted += psm_ahead(psm->taken, psm->theirs.wanted);
	return psm->taken != before;
}
