/* SPDX-License-Identifier: MIT */
/* A send queue: its work requests end in order, so one completion retires all before it. */

#include "link/verbs/internal.h"

#include "util/log.h"

/* The first completion queue has room for about so many send queues. */
#define FIRST_CQ_ROOM 16
#define CQ_GROWTH_MAX 8

/*
 * An overrun would be fatal. So there is an entry for every receive buffer, and for every request
 * in a send queue, since an error completes unsignalled ones too. One more send queue's worth is
 * for what a destroyed queue pair leaves behind.
 */
static struct verbs_cq *add_cq(struct verbs_link *link)
{
	const struct verbs_device *device = &link->device;
	struct verbs_cq *added = &link->cqs[link->cq_count];
	uint32_t room = FIRST_CQ_ROOM << ptrma_min(2 * link->cq_count, CQ_GROWTH_MAX);
	/* Less one, as drivers add one and round up to a power of two. */
	uint32_t size = (uint32_t)ptrma_min(link->receives.most + room * VERBS_DEPTH - 1,
					    (uint64_t)device->limits.max_cqe);

	errno = ENOSPC;
	room = (size - link->receives.most) / VERBS_DEPTH;
	if (link->cq_count == VERBS_CQS_MAX || room < 2 ||
	    !(added->cq = device->api.ibv_create_cq(device->context, (int)size, added,
						    link->channel, 0))) {
		PTRMA_WARN(EP_CTRL, "verbs cannot make a completion queue of %u entries: %s", size,
			   fi_strerror(errno));
		return NULL;
	}
	added->room = room - 1;
	added->armed = false;
	link->cq_count++;
	/* The progress thread arms it. */
	ptrma_loop_kick(&link->link.env->loop);
	return added;
}

static struct verbs_cq *cq_with_room(struct verbs_link *link)
{
	for (unsigned int i = 0; i < link->cq_count; i++) {
		if (link->cqs[i].room)
			return &link->cqs[i];
	}
	return add_cq(link);
}

int ptrma_verbs_queue_open(struct verbs_queue *queue, struct verbs_stream *verbs,
			   struct ibv_srq *srq)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	struct ibv_qp_init_attr attr = { .srq = srq,
					 .cap = { .max_send_wr = VERBS_DEPTH,
						  .max_send_sge = 1,
						  .max_recv_wr = !srq,
						  .max_recv_sge = !srq,
						  .max_inline_data = link->inline_max } };

	queue->cq = cq_with_room(link);
	if (!queue->cq)
		return -ENOMEM;
	attr.send_cq = queue->cq->cq;
	queue->stream = verbs;
	queue->qp = ptrma_verbs_qp_create(verbs, &attr, 0, &queue->info);
	if (!queue->qp)
		return -ENOMEM;
	HASH_ADD(hh, link->queues, info.qp_num, sizeof(queue->info.qp_num), queue);
	if (!PTRMA_HASH_ADDED(queue)) {
		ptrma_verbs_qp_destroy(verbs, &queue->qp);
		return -ENOMEM;
	}
	queue->serial = ++link->last_serial;
	queue->inline_max = attr.cap.max_inline_data;
	queue->cq->room--;
	return 0;
}

void ptrma_verbs_queue_close(struct verbs_queue *queue)
{
	struct verbs_link *link;

	if (!queue->qp)
		return;
	link = verbs_link_of(queue->stream->stream.link);
	HASH_DELETE(hh, link->queues, queue);
	ptrma_verbs_qp_destroy(queue->stream, &queue->qp);
	queue->cq->room++;
}

struct verbs_queue *ptrma_verbs_queue_find(struct verbs_link *link, uint32_t qp_num)
{
	struct verbs_queue *queue;

	HASH_FIND(hh, link->queues, &qp_num, sizeof(qp_num), queue);
	return queue;
}

void ptrma_verbs_queue_post(struct verbs_queue *queue, struct ibv_send_wr *request,
			    struct verbs_work work)
{
	struct ibv_send_wr *refused;
	int ret;

	assert(verbs_queue_room(queue));
	queue->work[queue->posted++ % VERBS_DEPTH] = work;
	/* Even, to tell it from a receive. */
	request->wr_id = (uint64_t)queue->posted << 32 | queue->serial << 1;
	if (request->send_flags & IBV_SEND_SIGNALED)
		queue->signalled = queue->posted;
	ret = ibv_post_send(queue->qp, request, &refused);
	if (ret && !queue->stream->closed) {
		PTRMA_WARN(EP_DATA, "verbs refuses a work request: %s", fi_strerror(ret));
		ptrma_verbs_fail(queue->stream, PTRMA_ADAPTER);
	}
}

void ptrma_verbs_queue_abandon(struct verbs_queue *queue)
{
	while (queue->retired != queue->posted)
		ptrma_verbs_queue_retire(queue, false);
	ptrma_verbs_queue_end_stage(queue);
}

bool ptrma_verbs_queue_stage(struct verbs_queue *queue, size_t len, enum ptrma_slot_class class)
{
	struct ptrma_stream *stream = &queue->stream->stream;
	int ret;

	if (queue->staged + len > stream->link->env->pool.slot_size)
		ptrma_verbs_queue_end_stage(queue);
	if (queue->stage.data)
		return true;
	queue->stage_busy = queue->retired;
	ret = ptrma_stream_take_slot(stream, class, &queue->stage);
	if (ret && ret != -FI_EAGAIN)
		ptrma_verbs_fail(queue->stream, PTRMA_NO_MEMORY);
	return !ret;
}

struct ibv_sge ptrma_verbs_queue_use_stage(struct verbs_queue *queue, size_t len)
{
	struct ibv_sge sge = ptrma_verbs_sge(verbs_link_of(queue->stream->stream.link),
					     &queue->stage, queue->staged, len);

	assert(queue->stage.data &&
	       queue->staged + len <= queue->stream->stream.link->env->pool.slot_size);
	queue->staged += len;
	queue->stage_busy = queue->posted + 1;
	return sge;
}

void ptrma_verbs_queue_end_stage(struct verbs_queue *queue)
{
	if (!queue->stage.data)
		return;
	if (verbs_queue_pending(queue, queue->stage_busy))
		queue->work[(queue->stage_busy - 1) % VERBS_DEPTH].slot = queue->stage;
	else
		ptrma_link_give_slot(queue->stream->stream.link, &queue->stage);
	queue->stage.data = NULL;
	queue->staged = 0;
}

void ptrma_verbs_queue_end_idle_stage(struct verbs_queue *queue)
{
	if (!verbs_queue_pending(queue, queue->stage_busy))
		ptrma_verbs_queue_end_stage(queue);
}
