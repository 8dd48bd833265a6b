/* SPDX-License-Identifier: MIT */
/* The origin's side of RDMA. */

#include "link/verbs/internal.h"

/* The connection's other contexts share the queue, and wait behind what is in it. */
#define PIECE_MAX PTRMA_MIB

void ptrma_verbs_rdma_open(struct verbs_stream *verbs)
{
	struct verbs_ctrl open = { .type = VERBS_OPEN };

	assert(!verbs->rdma.queue.qp);
	if (!ptrma_verbs_queue_open(&verbs->rdma.queue, verbs, NULL))
		open.info = verbs->rdma.queue.info;
	verbs->rdma.state = VERBS_RDMA_OPENING;
	ptrma_verbs_send_ctrl(verbs, open);
}

void ptrma_verbs_rdma_opened(struct verbs_stream *verbs, struct verbs_qp_info theirs)
{
	const struct ptrma_link_upcalls *up = verbs->stream.link->env->up;
	struct verbs_rdma *rdma = &verbs->rdma;
	struct verbs_queue *queue = &rdma->queue;

	if (rdma->state != VERBS_RDMA_OPENING) {
		ptrma_verbs_fail(verbs, PTRMA_PROTOCOL);
		return;
	}
	if (queue->qp && theirs.qp_num &&
	    !ptrma_verbs_qp_connect(verbs, queue->qp, queue->info.psn, theirs)) {
		rdma->state = VERBS_RDMA_READY;
	} else {
		ptrma_verbs_queue_close(queue);
		rdma->state = VERBS_RDMA_OFF;
	}
	if (queue->posted != queue->retired) {
		/* The target got our VERBS_OPEN after those writes, so they are visible. */
		ptrma_verbs_report_acked(verbs);
		ptrma_verbs_queue_abandon(queue);
		up->unmoved(&verbs->stream);
	}
	up->writable(&verbs->stream);
}

/* Points `sge` at the user's buffer of `len` bytes, if that is registered by now. */
static bool use_in_place(struct verbs_link *link, size_t len, bool write, struct ibv_sge *sge,
			 struct verbs_work *work)
{
	struct verbs_pin *pin =
		ptrma_verbs_cache_get(link, sge->addr, len, write ? 0 : IBV_ACCESS_LOCAL_WRITE);

	if (!pin || !pin->done)
		return false;
	pin->users++;
	work->pin = pin;
	sge->lkey = pin->mr->lkey;
	sge->length = (uint32_t)ptrma_min(sge->length, pin->attr.base + pin->attr.len - sge->addr);
	return true;
}

/* Points `sge` at the user's buffer, or at a bounce buffer. False until writable(). */
static bool map_local(struct verbs_stream *verbs, size_t len, bool write, struct ibv_sge *sge,
		      struct verbs_work *work)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	size_t slot_size = link->link.env->pool.slot_size;
	struct verbs_queue *queue = &verbs->rdma.queue;
	char *local = (char *)(uintptr_t)sge->addr;

	if (len > slot_size && use_in_place(link, len, write, sge, work))
		return true;
	sge->length = (uint32_t)ptrma_min(sge->length, slot_size);
	if (!ptrma_verbs_queue_stage(queue, sge->length, PTRMA_SLOT_DATA))
		return false;
	if (write)
		memcpy(queue->stage.data + queue->staged, local, sge->length);
	else
		*work = (struct verbs_work){ .staged = queue->stage.data + queue->staged,
					     .result = local };
	*sge = ptrma_verbs_queue_use_stage(queue, sge->length);
	return true;
}

size_t ptrma_verbs_rdma(struct ptrma_stream *stream, const struct ptrma_rdma_access *access,
			char *local, size_t len)
{
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct verbs_rdma *rdma = &verbs->rdma;
	struct verbs_queue *queue = &rdma->queue;
	const struct verbs_ctrl *region = &rdma->found->answer;
	bool write = access->rights & FI_REMOTE_WRITE;
	size_t most = ptrma_min(PIECE_MAX, verbs_link_of(stream->link)->device.port.max_msg_sz);
	size_t in_block = region->id.size - (access->addr - region->id.start);
	struct ibv_sge sge = { (uintptr_t)local,
			       (uint32_t)ptrma_min(ptrma_min(len, most), in_block), 0 };
	struct ibv_send_wr request = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		/* Some drivers blame an error on the oldest request that has not completed. */
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { region->iova + (access->addr - region->bounds.start), region->rkey },
	};
	struct verbs_work work = { 0 };

	assert(rdma->state == VERBS_RDMA_READY && region->type == VERBS_KEY);
	if (verbs->closed || verbs_queue_room(queue) <= 1)
		return 0;
	if (write && sge.length <= queue->inline_max)
		request.send_flags |= IBV_SEND_INLINE;
	else if (!map_local(verbs, len, write, &sge, &work))
		return 0;
	if (!write) {
		rdma->last_read = rdma->fence_before = queue->posted + 1;
	} else if (verbs_queue_pending(queue, rdma->fence_before)) {
		/* An adapter may let a write change what an earlier read has yet to fetch. */
		request.send_flags |= IBV_SEND_FENCE;
	}
	work.moved = sge.length;
	work.context = access->context;
	work.write = write;
	ptrma_verbs_queue_post(queue, &request, work);
	return sge.length;
}

/*
 * The target's adapter may ack a write before the data is in memory. A read cannot overtake the
 * write, so one read flushes all the writes before it.
 */
void ptrma_verbs_rdma_flush(struct verbs_stream *verbs)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	struct verbs_queue *queue = &verbs->rdma.queue;
	struct ibv_sge sge = { (uintptr_t)link->flush_page, 1, link->flush_mr->lkey };
	struct ibv_send_wr read = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = { verbs->peer.flush_addr, verbs->peer.flush_rkey } };

	ptrma_verbs_queue_end_idle_stage(queue);
	if (verbs->rdma.state != VERBS_RDMA_READY || queue->posted == queue->retired ||
	    verbs_queue_pending(queue, verbs->rdma.last_read))
		return;
	verbs->rdma.last_read = queue->posted + 1;
	ptrma_verbs_queue_post(queue, &read, (struct verbs_work){ 0 });
}

void ptrma_verbs_rdma_ended(struct verbs_stream *verbs, uint32_t count, enum ibv_wc_status status)
{
	if (status == IBV_WC_SUCCESS) {
		verbs->rdma.acked = count;
		if (verbs->rdma.queue.work[(count - 1) % VERBS_DEPTH].write)
			return;
		ptrma_verbs_report_acked(verbs);
		ptrma_verbs_rdma_flush(verbs);
		verbs->stream.link->env->up->writable(&verbs->stream);
	} else if (status == IBV_WC_REM_ACCESS_ERR) {
		/* A stale key. The requests before this one were carried out, and none after it. */
		verbs->stream.stats->rdma_resets++;
		ptrma_verbs_queue_close(&verbs->rdma.queue);
		ptrma_verbs_rdma_open(verbs);
	} else {
		ptrma_verbs_fail_work(verbs, status);
	}
}
