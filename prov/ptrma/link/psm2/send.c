/* SPDX-License-Identifier: MIT */
/* Collects frames in a slot, and sends them and any bulk data behind them as credit allows. */

#include "link/psm2/internal.h"

#include "util/memory.h"

char *ptrma_psm2_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class)
{
	struct psm_stream *psm = psm_stream_of(stream);
	char *frame = NULL;

	if (ptrma_batch_reserve(&psm->batch, stream, len, class, &frame) == -FI_ENOMEM)
		ptrma_psm2_fail(psm, PTRMA_NO_MEMORY);
	return frame;
}

void ptrma_psm2_commit(struct ptrma_stream *stream, size_t len)
{
	ptrma_batch_commit(&psm_stream_of(stream)->batch, len);
}

static uint32_t credit_of(const struct psm_stream *psm)
{
	return psm->ours.connected && !psm->ended && !psm->closed
		       ? psm->theirs.granted - psm->ours.sent
		       : 0;
}

static enum ptrma_status send_packet(struct psm_stream *psm)
{
	const struct psm_header header = { psm->token, psm->ours.sent, psm->ours.granted };
	size_t len = ptrma_min(psm->batch.filled - psm->batch.sent, psm->packet);
	enum ptrma_status status = ptrma_psm2_post_packet(
		psm->device, psm->route, &header, psm->batch.slot.data + psm->batch.sent, len);

	if (status)
		return status;
	psm->reported.granted = header.granted;
	psm->ours.sent++;
	psm->batch.sent += len;
	return PTRMA_OK;
}

static enum ptrma_status send_chunk(struct psm_stream *psm)
{
	const struct psm_header header = { psm->token, .first = psm->ours.sent };
	struct ptrma_bulk *bulk = &psm->stream.out;
	size_t len =
		ptrma_min(bulk->left, ptrma_min(credit_of(psm), PSM_CHUNK_PACKETS) * psm->packet);
	enum ptrma_status status;

	if (bulk->addr && !ptrma_memory_usable(bulk->addr, len, false)) {
		if (bulk->vital)
			return PTRMA_UNMAPPED;
		ptrma_bulk_fault(bulk);
	}
	status = ptrma_psm2_post_chunk(psm->device, psm->route, &header, bulk->addr, len);
	if (status)
		return status;
	psm->ours.sent += psm_packets(psm, len);
	ptrma_bulk_advance(bulk, len);
	return PTRMA_OK;
}

static uint32_t backlog(const struct psm_stream *psm)
{
	return psm_packets(psm, psm->batch.filled - psm->batch.sent) +
	       psm_packets(psm, psm->stream.out.left);
}

static bool has_sends_in_flight(const struct psm_stream *psm)
{
	return atomic_load_explicit(&psm->route->refs, memory_order_relaxed) > 1;
}

/*
 * Over an adapter, libpsm2 sends and resends only while it is polled. Another thread may confirm
 * the last send at any time, so only end_flush() ends the polling for a flush that has sent all.
 */
bool ptrma_psm2_unconfirmed(const struct psm_stream *psm)
{
	return psm->flushing && (has_sends_in_flight(psm) || !backlog(psm));
}

static void end_flush(struct psm_stream *psm)
{
	psm->batch.sent = psm->batch.filled = 0;
	/* Keep the slot while sends are in flight, so that a closing endpoint waits for them. */
	if (!has_sends_in_flight(psm)) {
		psm->flushing = false;
		ptrma_link_give_slot(psm->stream.link, &psm->batch.slot);
	}
	if (psm->batch.refused) {
		psm->batch.refused = false;
		psm->stream.link->env->up->writable(&psm->stream);
	}
}

bool ptrma_psm2_send(struct psm_stream *psm)
{
	uint32_t before = psm->ours.sent;

	psm->batch.refused |= psm->stream.out.left != 0;
	psm->ours.wanted = psm->ours.sent + backlog(psm);
	ptrma_psm2_announce(psm, (uint32_t)ptrma_min(backlog(psm), credit_of(psm)));
	while (backlog(psm) && credit_of(psm)) {
		enum ptrma_status status =
			psm->batch.sent < psm->batch.filled ? send_packet(psm) : send_chunk(psm);

		if (status)
			ptrma_psm2_fail(psm, status);
	}
	if (!backlog(psm))
		end_flush(psm);
	if (psm->ours.sent != before)
		psm->remind_at = 0;
	return psm->ours.sent != before;
}

void ptrma_psm2_flush(struct ptrma_stream *stream)
{
	struct psm_stream *psm = psm_stream_of(stream);

	psm->flushing = true;
	ptrma_psm2_send(psm);
	ptrma_psm2_send_ctrl(psm);
	if (ptrma_psm2_unconfirmed(psm))
		ptrma_psm2_keep_polling(psm);
}
