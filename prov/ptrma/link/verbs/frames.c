/* SPDX-License-Identifier: MIT */
/* Collects frames and the link's own control messages in a slot, and sends them as packets. */

#include "link/verbs/internal.h"

#include <stdlib.h>

/* An inline packet holds only a queue entry, so few of them need a completion. */
#define SIGNAL_EVERY (VERBS_DEPTH / 4)
#define RESEND_DELAY PTRMA_MS

struct queued_ctrl {
	struct ptrma_list node;
	struct verbs_ctrl ctrl;
};

static void post_packet(struct verbs_stream *verbs)
{
	struct verbs_queue *queue = &verbs->frames;
	struct ibv_sge sge = { (uintptr_t)queue->stage.data + queue->staged,
			       (uint32_t)verbs->packet_len, 0 };
	struct ibv_send_wr send = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	if (!verbs->packet_len)
		return;
	if (verbs->packet_len <= queue->inline_max)
		send.send_flags = IBV_SEND_INLINE;
	else
		sge = ptrma_verbs_queue_use_stage(queue, verbs->packet_len);
	if (!send.send_flags || queue->posted - queue->signalled >= SIGNAL_EVERY)
		send.send_flags |= IBV_SEND_SIGNALED;
	verbs->packet_len = 0;
	ptrma_verbs_queue_post(queue, &send, (struct verbs_work){ 0 });
}

/* Its completion says that the peer's adapter has every packet before it. */
static void post_empty_packet(struct verbs_stream *verbs, struct ptrma_slot slot)
{
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };

	ptrma_verbs_queue_post(&verbs->frames, &send, (struct verbs_work){ .slot = slot });
}

static char *packet_end(const struct verbs_stream *verbs)
{
	return verbs->frames.stage.data + verbs->frames.staged + verbs->packet_len;
}

char *ptrma_verbs_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class)
{
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct verbs_queue *queue = &verbs->frames;
	size_t need = sizeof(uint32_t) + len;

	if (verbs->packet_len + need >
	    ptrma_min(VERBS_PACKET_SIZE, stream->link->env->pool.slot_size - queue->staged))
		post_packet(verbs);
	if (!verbs->packet_len) {
		verbs->refused |= verbs_queue_room(queue) <= 1;
		if (verbs->closed || verbs_queue_room(queue) <= 1 ||
		    !ptrma_verbs_queue_stage(queue, need, class))
			return NULL;
	}
	return packet_end(verbs) + sizeof(uint32_t);
}

static void append(struct verbs_stream *verbs, size_t len, uint32_t flag)
{
	uint32_t prefix = (uint32_t)len | flag;

	assert(verbs->packet_len + sizeof(prefix) + len <= VERBS_PACKET_SIZE);
	memcpy(packet_end(verbs), &prefix, sizeof(prefix));
	verbs->packet_len += sizeof(prefix) + len;
}

void ptrma_verbs_commit(struct ptrma_stream *stream, size_t len)
{
	append(verbs_stream_of(stream), len, 0);
}

static bool is_answer(const struct verbs_ctrl *ctrl)
{
	return ctrl->type != VERBS_OPEN && ctrl->type != VERBS_KEY_REQUEST &&
	       ctrl->type != VERBS_FORGET;
}

static void write_ctrl(struct verbs_stream *verbs)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);

	while (!ptrma_list_empty(&verbs->ctrl_queue)) {
		char *room = ptrma_verbs_reserve(&verbs->stream, sizeof(struct verbs_ctrl),
						 PTRMA_SLOT_CONTROL);
		struct queued_ctrl *first;

		if (!room) {
			/* Only the core hears of a free slot, so we retry by timer. */
			if (ptrma_list_linked(&verbs->stream.starved) &&
			    !ptrma_timer_running(&link->resend))
				ptrma_timer_start(&link->link.env->loop, &link->resend,
						  RESEND_DELAY);
			return;
		}
		first = ptrma_list_pop(&verbs->ctrl_queue, struct queued_ctrl, node);
		memcpy(room, &first->ctrl, sizeof(first->ctrl));
		append(verbs, sizeof(first->ctrl), VERBS_CTRL_FLAG);
		verbs->answers -= is_answer(&first->ctrl);
		free(first);
	}
}

void ptrma_verbs_flush_packets(struct verbs_stream *verbs)
{
	write_ctrl(verbs);
	post_packet(verbs);
	ptrma_verbs_queue_end_idle_stage(&verbs->frames);
}

void ptrma_verbs_send_ctrl(struct verbs_stream *verbs, struct verbs_ctrl ctrl)
{
	struct queued_ctrl *waiting;

	if (verbs->closed)
		return;
	/* A peer may be owed one VERBS_OPENED, and one answer for each key request. */
	if (is_answer(&ctrl) && verbs->answers > VERBS_KEY_REQUESTS_MAX) {
		ptrma_verbs_fail(verbs, PTRMA_PROTOCOL);
		return;
	}
	waiting = malloc(sizeof(*waiting));
	if (!waiting) {
		ptrma_verbs_fail(verbs, PTRMA_NO_MEMORY);
		return;
	}
	waiting->ctrl = ctrl;
	ptrma_list_append(&verbs->ctrl_queue, &waiting->node);
	verbs->answers += is_answer(&ctrl);
	ptrma_verbs_flush_packets(verbs);
}

void ptrma_verbs_drop_ctrl(struct verbs_stream *verbs)
{
	while (!ptrma_list_empty(&verbs->ctrl_queue))
		free(ptrma_list_pop(&verbs->ctrl_queue, struct queued_ctrl, node));
}

void ptrma_verbs_resend(struct ptrma_timer *timer)
{
	struct verbs_link *link = container_of(timer, struct verbs_link, resend);
	struct verbs_stream *verbs;

	ptrma_list_for_each (&link->streams, verbs, node) {
		if (!ptrma_list_empty(&verbs->ctrl_queue))
			ptrma_verbs_flush_packets(verbs);
	}
}

/*
 * Destroying a queue pair discards unsent packets. So the last request holds a slot until it
 * completes, and a closing endpoint waits for that slot.
 */
const struct ptrma_slot *ptrma_verbs_unsent(struct ptrma_stream *stream)
{
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct verbs_queue *queue = &verbs->frames;
	struct ptrma_slot slot;

	ptrma_verbs_flush_packets(verbs);
	ptrma_verbs_queue_end_stage(queue);
	if (verbs->closed || queue->posted == queue->retired)
		return NULL;
	if (!queue->work[(queue->posted - 1) % VERBS_DEPTH].slot.data && verbs_queue_room(queue) &&
	    !ptrma_pool_take(&stream->link->env->pool, PTRMA_SLOT_CONTROL, 0, &slot))
		post_empty_packet(verbs, slot);
	for (uint32_t count = queue->posted; count != queue->retired; count--) {
		if (queue->work[(count - 1) % VERBS_DEPTH].slot.data)
			return &queue->work[(count - 1) % VERBS_DEPTH].slot;
	}
	return NULL;
}

void ptrma_verbs_confirm(struct ptrma_stream *stream, ptrma_confirmed *done)
{
	verbs_stream_of(stream)->confirmed = done;
	post_empty_packet(verbs_stream_of(stream), (struct ptrma_slot){ 0 });
}

void ptrma_verbs_frames_sent(struct verbs_stream *verbs, uint32_t count)
{
	ptrma_confirmed *confirmed = verbs->confirmed;

	while (verbs_queue_pending(&verbs->frames, count))
		ptrma_verbs_queue_retire(&verbs->frames, true);
	verbs->confirmed = NULL;
	if (confirmed) {
		confirmed(&verbs->stream, PTRMA_OK);
		return;
	}
	if (!verbs->packet_len || !ptrma_list_empty(&verbs->ctrl_queue))
		ptrma_verbs_flush_packets(verbs);
	if (verbs->refused) {
		verbs->refused = false;
		verbs->stream.link->env->up->writable(&verbs->stream);
	}
}
