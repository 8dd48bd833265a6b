/* SPDX-License-Identifier: MIT */
/* A send queue: its work requests end in order, so one completion retires all before it. */

#include "link/verbs/internal.h"

#include "util/log.h"

#define INLINE_WANTED 256

/* An error makes every request complete, signalled or not, and an overrun would be fatal. */
static int grow_cq(struct verbs_link *link)
{
	int need = link->cq_need + (int)VERBS_DEPTH, most = link->device.limits.max_cqe,
	    ret = ENOSPC;

	if (need <= link->cq->cqe)
		return 0;
	if (need <= most)
		ret = link->device.api.ibv_resize_cq(link->cq, need < most / 2 ? 2 * need : most);
	return ret ? PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "verbs cannot have %d completion entries: %s",
				need, fi_strerror(ret))
		   : 0;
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
						  .max_inline_data = INLINE_WANTED } };
	int ret = grow_cq(link);

	if (ret)
		return ret;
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
	link->cq_need += (int)VERBS_DEPTH;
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
	link->cq_need -= (int)VERBS_DEPTH;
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
