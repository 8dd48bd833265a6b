/* SPDX-License-Identifier: MIT */
/* What the adapter reports: completions, and events. */

#include "link/verbs/verbs.h"

#include "util/log.h"

#define BATCH 16
/* Then the engine may answer, and the lock be let go. */
#define BATCHES_AT_ONCE 8

int ptrma_verbs_post_receive(struct verbs_link *link, uint64_t index)
{
	struct ibv_recv_wr receive = { index << 1 | 1, NULL, &link->receives[index], 1 }, *refused;

	return -ibv_post_srq_recv(link->srq, &receive, &refused);
}

static void break_link(struct verbs_link *link, const char *why)
{
	if (link->broken)
		return;
	PTRMA_WARN(DOMAIN, "verbs gives up %s: %s", link->device.context->device->name, why);
	link->broken = true;
	for (struct verbs_queue *queue = link->queues; queue; queue = queue->hh.next)
		ptrma_verbs_fail(queue->stream, PTRMA_ADAPTER);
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
			ptrma_verbs_packet(verbs,
					   (const char *)(uintptr_t)link->receives[index].addr,
					   done->byte_len);
		if (ptrma_verbs_post_receive(link, index))
			break_link(link, "it refuses a receive buffer");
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

static int poll_batch(struct verbs_link *link)
{
	struct ibv_wc done[BATCH];
	int count = ibv_poll_cq(link->cq, BATCH, done);

	if (count < 0)
		break_link(link, "its completion queue cannot be read");
	for (int i = 0; i < count; i++)
		complete(link, &done[i]);
	return count;
}

bool ptrma_verbs_poll(struct ptrma_link *base, uint64_t now)
{
	struct verbs_link *link = verbs_link_of(base);

	if (!link->cq)
		return false;
	for (int batch = 0; batch < BATCHES_AT_ONCE; batch++) {
		int count = poll_batch(link);

		if (count < BATCH)
			return batch || count > 0;
	}
	/* The channel tells only of entries that are yet to come. */
	ptrma_loop_kick(&base->env->loop);
	return true;
}

void ptrma_verbs_catch_up(struct verbs_link *link)
{
	for (int left = link->cq->cqe; left > 0 && poll_batch(link) == BATCH;)
		left -= BATCH;
}

void ptrma_verbs_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state)
{
	struct verbs_link *link = verbs_link_of(base);

	if (poll_state != PTRMA_ASLEEP || !link->cq || link->armed)
		return;
	link->armed = true;
	if (ibv_req_notify_cq(link->cq, 0))
		break_link(link, "its completion queue cannot be armed");
}

/* The thread polls every link once it is awake. */
void ptrma_verbs_on_completions(struct ptrma_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, completions);
	struct ibv_cq *cq;
	void *context;

	if (!link->device.api.ibv_get_cq_event(link->channel, &cq, &context)) {
		link->device.api.ibv_ack_cq_events(cq, 1);
		link->armed = false;
	} else if (errno != EAGAIN && errno != EINTR) {
		ptrma_loop_remove(&link->link.env->loop, watch);
		break_link(link, "its completion channel has ended");
	}
}

/* An error of one queue pair needs no care: its requester sees it too, and resets or hangs up. */
void ptrma_verbs_on_events(struct ptrma_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, events);
	struct ibv_async_event event;

	if (link->device.api.ibv_get_async_event(link->device.context, &event)) {
		if (errno != EAGAIN && errno != EINTR) {
			ptrma_loop_remove(&link->link.env->loop, watch);
			break_link(link, "it has been removed");
		}
		return;
	}
	link->device.api.ibv_ack_async_event(&event);
	if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
		ptrma_verbs_drained(event.element.qp->qp_context);
	else if (event.event_type == IBV_EVENT_DEVICE_FATAL ||
		 event.event_type == IBV_EVENT_CQ_ERR || event.event_type == IBV_EVENT_SRQ_ERR)
		break_link(link, "it reports a fatal error");
}
