/* SPDX-License-Identifier: MIT */
/* Control messages on the wire; channel.h says what they are. */
#include "core/internal.h"

#include "core/progress.h"

#include <stdlib.h>

/* Bounds what one peer can make this process hold. */
#define MAX_UNANSWERED 65536

struct ptrma_control_msg *ptrma_control_msg_new(size_t len)
{
	struct ptrma_control_msg *msg = malloc(sizeof(*msg) + len);

	if (msg)
		*msg = (struct ptrma_control_msg){ .len = len };
	return msg;
}

void ptrma_control_enqueue(struct ptrma_conn *conn, struct ptrma_control_msg *msg,
			   enum ptrma_frame_type type)
{
	msg->type = (uint8_t)type;
	ptrma_list_append(&conn->control.unsent, &msg->node);
	ptrma_conn_wake(conn);
}

void ptrma_control_send(struct ptrma_control_msg *msg)
{
	assert(msg->on_reply);
	msg->id = ++msg->conn->ep->last_id;
	ptrma_control_enqueue(msg->conn, msg, PTRMA_FRAME_CONTROL);
}

static bool may_delay(const struct ptrma_control_msg *msg)
{
	const struct ptrma_conn *conn = msg->conn;

	return msg->delay_reply && conn->stream->ops->costly_flush &&
	       conn->ep->domain->progress.leased && !conn->ep->finished;
}

void ptrma_control_reply(const struct ptrma_control_msg *msg, struct ptrma_control_msg *reply,
			 enum ptrma_status status)
{
	struct ptrma_conn *conn = msg->conn;
	struct ptrma_queue *queue = ptrma_conn_find_queue(conn, msg->after.queue);

	assert(conn->control.unanswered);
	reply->id = msg->id;
	reply->status = status;
	if (status || !may_delay(msg)) {
		ptrma_control_enqueue(conn, reply, PTRMA_FRAME_CONTROL_REPLY);
		return;
	}
	if (queue && msg->after.requests == queue->target.finished && msg->after.requests)
		queue->target.ack_now = false;
	reply->type = PTRMA_FRAME_CONTROL_REPLY;
	ptrma_list_append(&conn->control.delayed, &reply->node);
	ptrma_progress_delay_past_polls(conn->ep->domain, &conn->control.delay);
}

static void take_delayed(struct ptrma_conn *conn)
{
	ptrma_list_remove(&conn->control.delay.node);
	while (!ptrma_list_empty(&conn->control.delayed))
		ptrma_list_append(&conn->control.unsent, ptrma_list_shift(&conn->control.delayed));
}

static void end_delay(struct ptrma_work *work)
{
	struct ptrma_conn *conn = container_of(work, struct ptrma_conn, control.delay);

	take_delayed(conn);
	ptrma_conn_wake(conn);
}

void ptrma_control_init(struct ptrma_conn *conn)
{
	ptrma_list_init(&conn->control.unsent);
	ptrma_list_init(&conn->control.awaited);
	ptrma_list_init(&conn->control.early);
	ptrma_list_init(&conn->control.delayed);
	ptrma_work_init(&conn->control.delay, end_delay);
}

void ptrma_control_send_fin(struct ptrma_control_msg *fin, enum ptrma_path path)
{
	fin->path = (uint8_t)path;
	fin->conn->ep->obligations++;
	ptrma_control_enqueue(fin->conn, fin, PTRMA_FRAME_FIN);
}

void ptrma_control_send_closing(struct ptrma_queue *queue, uint64_t requests)
{
	struct ptrma_control_msg *msg = ptrma_control_msg_new(0);

	if (!msg)
		return;
	msg->id = requests;
	msg->after.queue = queue->id;
	ptrma_control_enqueue(queue->conn, msg, PTRMA_FRAME_CLOSING);
}

/* For one that gets no reply. */
static void dispose(struct ptrma_conn *conn, struct ptrma_control_msg *msg)
{
	if (msg->type == PTRMA_FRAME_FIN)
		ptrma_ep_discharge(conn->ep);
	else if (msg->type == PTRMA_FRAME_CONTROL_REPLY)
		conn->control.unanswered--;
	free(msg);
}

static bool write_frame(struct ptrma_conn *conn, const struct ptrma_control_msg *msg)
{
	const struct ptrma_control_header header = { .type = msg->type,
						     .status = (uint8_t)msg->status,
						     .path = msg->path,
						     .delay_reply =
							     msg->on_reply && msg->delay_reply,
						     .queue = msg->after.queue,
						     .id = msg->id,
						     .after = msg->after.requests };
	char *frame = ptrma_conn_reserve(conn, sizeof(header) + msg->len, PTRMA_SLOT_CONTROL);

	if (!frame)
		return false;
	memcpy(frame, &header, sizeof(header));
	memcpy(frame + sizeof(header), msg->body, msg->len);
	ptrma_conn_commit(conn, sizeof(header) + msg->len);
	return true;
}

static void deliver(struct ptrma_conn *conn)
{
	struct ptrma_channel_upcalls *up = conn->ep->domain->channel;
	struct ptrma_control_msg *msg;

	ptrma_list_for_each (&conn->control.early, msg, node) {
		const struct ptrma_queue *queue = ptrma_conn_find_queue(conn, msg->after.queue);

		if (msg->after.requests > (queue ? queue->target.finished : 0))
			continue;
		ptrma_list_remove(&msg->node);
		up->received(up, msg);
	}
}

static void write_unsent(struct ptrma_conn *conn)
{
	struct ptrma_control_msg *msg;

	ptrma_list_for_each (&conn->control.unsent, msg, node) {
		if ((msg->on_reply && conn->must_introduce) || !write_frame(conn, msg))
			break;
		ptrma_list_remove(&msg->node);
		if (msg->on_reply)
			ptrma_list_append(&conn->control.awaited, &msg->node);
		else
			dispose(conn, msg);
	}
}

void ptrma_control_run(struct ptrma_conn *conn)
{
	deliver(conn);
	write_unsent(conn);
}

void ptrma_control_send_delayed(struct ptrma_conn *conn)
{
	take_delayed(conn);
	write_unsent(conn);
}

static enum ptrma_status take_message(struct ptrma_conn *conn,
				      const struct ptrma_control_header *header, const char *body,
				      size_t len)
{
	struct ptrma_control_msg *msg;

	if (!conn->stream->trusted || conn->control.unanswered == MAX_UNANSWERED ||
	    header->queue >= PTRMA_QUEUES)
		return PTRMA_PROTOCOL;
	msg = ptrma_control_msg_new(len);
	if (!msg)
		return PTRMA_NO_MEMORY;
	msg->conn = conn;
	msg->id = header->id;
	msg->delay_reply = header->delay_reply;
	msg->after = (struct ptrma_position){ header->queue, header->after };
	memcpy(msg->body, body, len);
	conn->control.unanswered++;
	conn->ep->domain->requests++;
	ptrma_list_append(&conn->control.early, &msg->node);
	deliver(conn);
	return PTRMA_OK;
}

static enum ptrma_status take_reply(struct ptrma_conn *conn,
				    const struct ptrma_control_header *header, const char *body,
				    size_t len)
{
	struct ptrma_control_msg *msg;

	ptrma_list_for_each (&conn->control.awaited, msg, node) {
		if (msg->id != header->id || header->status >= PTRMA_STATUS_COUNT)
			continue;
		ptrma_list_remove(&msg->node);
		msg->on_reply(msg, (enum ptrma_status)header->status, body, len);
		free(msg);
		return PTRMA_OK;
	}
	return PTRMA_PROTOCOL;
}

void ptrma_control_receive(struct ptrma_conn *conn, const struct ptrma_control_header *header,
			   const char *body, size_t len)
{
	enum ptrma_status status = header->type == PTRMA_FRAME_CONTROL
					   ? take_message(conn, header, body, len)
					   : take_reply(conn, header, body, len);

	if (status)
		ptrma_conn_fail(conn, status);
}

void ptrma_control_reset(struct ptrma_conn *conn, struct ptrma_list *unanswered)
{
	struct ptrma_control_msg *msg;

	take_delayed(conn);
	while (!ptrma_list_empty(&conn->control.awaited))
		ptrma_list_append(unanswered, ptrma_list_shift(&conn->control.awaited));
	while (!ptrma_list_empty(&conn->control.early))
		free(ptrma_list_pop(&conn->control.early, struct ptrma_control_msg, node));
	while (!ptrma_list_empty(&conn->control.unsent)) {
		msg = ptrma_list_pop(&conn->control.unsent, struct ptrma_control_msg, node);
		if (msg->on_reply)
			ptrma_list_append(unanswered, &msg->node);
		else
			dispose(conn, msg);
	}
	conn->control.unanswered = 0;
}

void ptrma_control_fail(struct ptrma_list *unanswered, enum ptrma_status status)
{
	while (!ptrma_list_empty(unanswered)) {
		struct ptrma_control_msg *msg =
			ptrma_list_pop(unanswered, struct ptrma_control_msg, node);

		msg->on_reply(msg, status, NULL, 0);
		free(msg);
	}
}
