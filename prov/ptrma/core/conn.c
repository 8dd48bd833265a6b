/* SPDX-License-Identifier: MIT */
#include "core/conn.h"

#include <stdlib.h>

static void end_ack_delay(struct ptrma_work *work)
{
	struct ptrma_queue *queue = container_of(work, struct ptrma_queue, target.delayed_ack);

	queue->target.ack_now = true;
	ptrma_queue_wake(queue);
}

static void init_queue(struct ptrma_queue *queue, struct ptrma_conn *conn, unsigned int id)
{
	*queue = (struct ptrma_queue){ .conn = conn, .id = (uint16_t)id };
	ptrma_list_init(&queue->node);
	ptrma_list_init(&queue->origin.ops);
	ptrma_list_init(&queue->origin.batch);
	ptrma_list_init(&queue->target.deferred);
	ptrma_work_init(&queue->target.delayed_ack, end_ack_delay);
}

void ptrma_queue_reset(struct ptrma_queue *queue)
{
	assert(ptrma_list_empty(&queue->origin.ops) && ptrma_list_empty(&queue->target.deferred));
	ptrma_list_remove(&queue->node);
	ptrma_list_remove(&queue->origin.batch);
	ptrma_list_remove(&queue->target.delayed_ack.node);
	init_queue(queue, queue->conn, queue->id);
}

PTRMA_OUT_OF_LINE struct ptrma_queue *ptrma_conn_add_queue(struct ptrma_conn *conn, unsigned int id)
{
	assert(id < PTRMA_QUEUES);
	if (id >= conn->queue_count) {
		struct ptrma_queue **queues =
			realloc(conn->queues, (id + 1) * sizeof(struct ptrma_queue *));

		if (!queues)
			return NULL;
		conn->queues = queues;
		while (conn->queue_count <= id)
			queues[conn->queue_count++] = NULL;
	}
	conn->queues[id] = malloc(sizeof(struct ptrma_queue));
	if (conn->queues[id])
		init_queue(conn->queues[id], conn, id);
	return conn->queues[id];
}

bool ptrma_conn_has_ops(const struct ptrma_conn *conn)
{
	ptrma_for_each_queue (conn, queue) {
		if (!ptrma_list_empty(&queue->origin.ops))
			return true;
	}
	return false;
}

PTRMA_OUT_OF_LINE void ptrma_conn_retry(struct ptrma_conn *conn)
{
	ptrma_conn_stall(conn);
	ptrma_timer_back_off(&conn->ep->domain->env.loop, &conn->retry, &conn->backoff);
}

PTRMA_RARE void ptrma_conn_fail(struct ptrma_conn *conn, enum ptrma_status status)
{
	assert(status);
	if (!conn->failure)
		conn->failure = status;
	ptrma_conn_wake(conn);
}

PTRMA_OUT_OF_LINE bool ptrma_queue_select(struct ptrma_queue *queue, enum ptrma_role role)
{
	const struct ptrma_select select = { PTRMA_FRAME_SELECT, (uint8_t)role, queue->id };
	char *frame =
		ptrma_conn_reserve(queue->conn, sizeof(select),
				   role == PTRMA_REQUESTS ? PTRMA_SLOT_DATA : PTRMA_SLOT_CONTROL);

	if (!frame)
		return false;
	memcpy(frame, &select, sizeof(select));
	ptrma_conn_commit(queue->conn, sizeof(select));
	queue->conn->sending[role] = queue;
	return true;
}

static size_t frame_len(const struct ptrma_request *request)
{
	return sizeof(*request) +
	       (ptrma_request_is_bulk(request) ? 0 : ptrma_request_payload(request));
}

char *ptrma_queue_reserve_request(struct ptrma_queue *queue, const struct ptrma_request *request)
{
	assert(!queue->conn->must_introduce);
	if (queue->origin.credits_used + ptrma_request_cost(request) >
	    queue->conn->stream->ops->credits)
		return NULL;
	return ptrma_queue_reserve(queue, PTRMA_REQUESTS, frame_len(request));
}

void ptrma_queue_commit_request(struct ptrma_queue *queue, struct ptrma_op *op,
				const struct ptrma_request *request)
{
	struct ptrma_conn *conn = queue->conn;
	bool bulk = ptrma_request_is_bulk(request);

	assert(op == queue->origin.unsent && !queue->origin.rdmas);
	ptrma_conn_commit(conn, frame_len(request));
	if (!op->frames++)
		op->fetched = op->next;
	if (op->frames == 1 || bulk)
		op->result.path = conn->stream->ops->frame_path(conn->stream, bulk);
	queue->origin.sent++;
	queue->origin.credits_used += ptrma_request_cost(request);
	conn->credits_used += ptrma_request_cost(request);
	queue->origin.prompt = !(request->flags & PTRMA_REQUEST_DELAY_ACK);
}
