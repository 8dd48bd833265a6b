/* SPDX-License-Identifier: MIT */
/* Polls the completion queues, and hands each entry to the code that it concerns. */

#include "link/verbs/internal.h"

#include "util/log.h"

#define BATCH 16
/* After this many, return so that the core can reply and release the lock. */
#define BATCHES_AT_ONCE 8

void ptrma_verbs_break_link(struct verbs_link *link, const char *why)
{
	if (link->broken)
		return;
	PTRMA_WARN(DOMAIN, "verbs gives up %s: %s", link->device.context->device->name, why);
	link->broken = true;
	for (struct verbs_queue *queue = link->queues; queue; queue = queue->hh.next)
		ptrma_verbs_fail(queue->stream, PTRMA_ADAPTER);
}

static void take_ctrl(struct verbs_stream *verbs, const char *bytes)
{
	struct verbs_ctrl ctrl;

	memcpy(&ctrl, bytes, sizeof(ctrl));
	if (ctrl.type == VERBS_OPEN)
		ptrma_verbs_answer_open(verbs, ctrl.info);
	else if (ctrl.type == VERBS_OPENED)
		ptrma_verbs_rdma_opened(verbs, ctrl.info);
	else if (ctrl.type == VERBS_KEY_REQUEST)
		ptrma_verbs_answer_key_request(verbs, &ctrl);
	else
		ptrma_verbs_update_key(verbs, &ctrl);
}

static void take_packet(struct verbs_stream *verbs, const char *bytes, size_t len)
{
	while (len && !verbs->closed) {
		uint32_t prefix = UINT32_MAX, size;

		if (len >= sizeof(prefix))
			memcpy(&prefix, bytes, sizeof(prefix));
		size = prefix & ~VERBS_CTRL_FLAG;
		if (verbs->confirmed || sizeof(prefix) + size > len || size > PTRMA_FRAME_MAX ||
		    (prefix != size && size != sizeof(struct verbs_ctrl))) {
			ptrma_verbs_fail(verbs, PTRMA_PROTOCOL);
			return;
		}
		if (prefix == size)
			verbs->stream.link->env->up->frame(&verbs->stream, bytes + sizeof(prefix),
							   size);
		else
			take_ctrl(verbs, bytes + sizeof(prefix));
		bytes += sizeof(prefix) + size;
		len -= sizeof(prefix) + size;
	}
}

static void complete(struct verbs_link *link, const struct ibv_wc *done)
{
	struct verbs_queue *queue = ptrma_verbs_queue_find(link, done->qp_num);
	struct verbs_stream *verbs = queue && !queue->stream->closed ? queue->stream : NULL;
	uint32_t count = (uint32_t)(done->wr_id >> 32);

	/* After an error the opcode is not valid, so the id tells what it was. */
	if (done->wr_id & 1) {
		uint64_t index = done->wr_id >> 1;

		if (verbs && done->status)
			ptrma_verbs_fail_work(verbs, done->status);
		else if (verbs)
			take_packet(verbs,
				    (const char *)(uintptr_t)link->receives.buffers[index].addr,
				    done->byte_len);
		if (ptrma_verbs_post_receive(link, index))
			ptrma_verbs_break_link(link, "it refuses a receive buffer");
	} else if (!verbs || (uint32_t)done->wr_id != queue->serial << 1) {
		return;
	} else if (queue != &verbs->frames) {
		ptrma_verbs_rdma_ended(verbs, count, done->status);
	} else if (done->status) {
		ptrma_verbs_fail_work(verbs, done->status);
	} else {
		ptrma_verbs_frames_sent(verbs, count);
	}
}

static int poll_batch(struct verbs_link *link, struct ibv_cq *cq)
{
	struct ibv_wc done[BATCH];
	int count = ibv_poll_cq(cq, BATCH, done);

	if (count < 0)
		ptrma_verbs_break_link(link, "its completion queue cannot be read");
	for (int i = 0; i < count; i++)
		complete(link, &done[i]);
	return count;
}

static bool poll_cq(struct verbs_link *link, struct ibv_cq *cq)
{
	for (int batch = 0; batch < BATCHES_AT_ONCE; batch++) {
		int count = poll_batch(link, cq);

		if (count < BATCH)
			return batch || count > 0;
	}
	/* The channel reports only new entries, so wake the thread for those that remain. */
	ptrma_loop_kick(&link->link.env->loop);
	return true;
}

bool ptrma_verbs_poll(struct ptrma_link *base, uint64_t now)
{
	struct verbs_link *link = verbs_link_of(base);
	bool any = false;

	for (unsigned int i = 0; i < link->cq_count; i++)
		any |= poll_cq(link, link->cqs[i].cq);
	return any;
}

void ptrma_verbs_poll_all(struct verbs_link *link)
{
	for (unsigned int i = 0; i < link->cq_count; i++) {
		struct ibv_cq *cq = link->cqs[i].cq;

		for (int left = cq->cqe; left > 0 && poll_batch(link, cq) == BATCH;)
			left -= BATCH;
	}
}

void ptrma_verbs_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state)
{
	struct verbs_link *link = verbs_link_of(base);

	for (unsigned int i = 0; poll_state == PTRMA_ASLEEP && i < link->cq_count; i++) {
		if (!link->cqs[i].armed && ibv_req_notify_cq(link->cqs[i].cq, 0))
			ptrma_verbs_break_link(link, "its completion queue cannot be armed");
		link->cqs[i].armed = true;
	}
}

/* Only consumes the event: the progress thread polls every link once it is awake. */
void ptrma_verbs_on_completions(struct ptrma_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, completions);
	struct ibv_cq *cq;
	void *context;

	if (!link->device.api.ibv_get_cq_event(link->channel, &cq, &context)) {
		link->device.api.ibv_ack_cq_events(cq, 1);
		((struct verbs_cq *)context)->armed = false;
	} else if (errno != EAGAIN && errno != EINTR) {
		ptrma_loop_remove(&link->link.env->loop, watch);
		ptrma_verbs_break_link(link, "its completion channel has ended");
	}
}
