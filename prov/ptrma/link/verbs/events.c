/* SPDX-License-Identifier: MIT */
/* Handles the adapter's asynchronous events, one of which lets a stopped queue pair be freed. */

#include "link/verbs/internal.h"

#include <stdlib.h>

void ptrma_verbs_destroy(struct verbs_stream *verbs)
{
	assert(verbs->closed && !verbs->responder && !verbs->rdma.queue.qp);
	ptrma_list_remove(&verbs->node);
	ptrma_verbs_queue_close(&verbs->frames);
	free(verbs);
}

/* A driver may drop a destroyed queue pair's completions, and their receive buffers with them. */
void ptrma_verbs_reap(struct ptrma_timer *timer)
{
	struct verbs_link *link = container_of(timer, struct verbs_link, reap);
	uint64_t now = ptrma_now();
	struct verbs_stream *verbs;

	ptrma_verbs_poll_all(link);
	ptrma_list_for_each (&link->draining, verbs, node) {
		if (verbs->reap_due <= now)
			ptrma_verbs_destroy(verbs);
	}
	if (!ptrma_list_empty(&link->draining) && !ptrma_timer_running(timer))
		ptrma_timer_start(&link->link.env->loop, timer, VERBS_DRAIN_TIME);
}

static void on_drained(struct verbs_stream *verbs)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);

	if (!verbs->reap_due)
		return;
	verbs->reap_due = ptrma_now();
	ptrma_timer_stop(&link->link.env->loop, &link->reap);
	ptrma_verbs_reap(&link->reap);
}

/* Ignores errors of one queue pair: its requester sees them too, and resets or hangs up. */
void ptrma_verbs_on_events(struct ptrma_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, events);
	struct ibv_async_event event;

	if (link->device.api.ibv_get_async_event(link->device.context, &event)) {
		if (errno != EAGAIN && errno != EINTR) {
			ptrma_loop_remove(&link->link.env->loop, watch);
			ptrma_verbs_break_link(link, "it has been removed");
		}
		return;
	}
	link->device.api.ibv_ack_async_event(&event);
	if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
		on_drained(event.element.qp->qp_context);
	else if (event.event_type == IBV_EVENT_DEVICE_FATAL ||
		 event.event_type == IBV_EVENT_CQ_ERR || event.event_type == IBV_EVENT_SRQ_ERR)
		ptrma_verbs_break_link(link, "it reports a fatal error");
}
