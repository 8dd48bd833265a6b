/* SPDX-License-Identifier: MIT */
/* Ends work requests: frees what they hold, and reports their success or failure to the core. */

#include "link/verbs/internal.h"

#include "link/socket.h"
#include "util/log.h"

uint32_t ptrma_verbs_queue_retire(struct verbs_queue *queue, bool succeeded)
{
	struct verbs_work *work = &queue->work[queue->retired % VERBS_DEPTH];

	assert(queue->retired != queue->posted);
	queue->retired++;
	if (succeeded && work->staged)
		ptrma_copy(work->result, work->staged, work->moved);
	if (work->pin)
		ptrma_verbs_pin_put(&verbs_link_of(queue->stream->stream.link)->pinner, work->pin);
	ptrma_link_give_slot(queue->stream->stream.link, &work->slot);
	return work->moved;
}

void ptrma_verbs_report_acked(struct verbs_stream *verbs)
{
	while (verbs_queue_pending(&verbs->rdma.queue, verbs->rdma.acked)) {
		void *context =
			verbs->rdma.queue.work[verbs->rdma.queue.retired % VERBS_DEPTH].context;
		uint32_t moved = ptrma_verbs_queue_retire(&verbs->rdma.queue, true);

		if (moved)
			verbs->stream.link->env->up->moved(&verbs->stream, context, moved);
	}
}

void ptrma_verbs_fail(struct verbs_stream *verbs, enum ptrma_status status)
{
	if (verbs->closed)
		return;
	verbs->closed = true;
	ptrma_loop_remove(&verbs->stream.link->env->loop, &verbs->socket);
	/* A target may exit once it sees a write, before our flushing read reaches it. */
	if (status == PTRMA_PEER_GONE)
		ptrma_verbs_report_acked(verbs);
	if (verbs->confirmed)
		verbs->confirmed(&verbs->stream, status);
	else if (verbs->stream.owner)
		verbs->stream.link->env->up->closed(&verbs->stream, status);
}

void ptrma_verbs_fail_work(struct verbs_stream *verbs, enum ibv_wc_status status)
{
	if (ptrma_socket_hung_up(verbs->socket.fd)) {
		ptrma_verbs_fail(verbs, PTRMA_PEER_GONE);
		return;
	}
	PTRMA_WARN(EP_DATA, "verbs: %s%s", verbs_api_of(verbs)->ibv_wc_status_str(status),
		   verbs->confirmed ? "; if the adapters cannot reach each other, leave verbs out "
				      "of FI_PTRMA_LINKS"
				    : "");
	ptrma_verbs_fail(verbs, status == IBV_WC_RETRY_EXC_ERR ? PTRMA_SILENT : PTRMA_ADAPTER);
}
