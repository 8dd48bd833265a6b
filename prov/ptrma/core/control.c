/* SPDX-License-Identifier: MIT */
#include "core/control.h"

#include "core/conn.h"

#include <stdlib.h>

/* Bounds what one peer can make this process hold. */
#define MAX_UNANSWERED 65536

struct ptrma_control_msg *ptrma_control_msg_new(size_t len)
{
	struct ptrma_control_msg *message = malloc(sizeof(*message) + len);

	if (message)
		*message = (struct ptrma_control_msg){ .len = len };
	return message;
}

void ptrma_control_init(struct ptrma_control *control)
{
	ptrma_list_init(&control->unsent);
	ptrma_list_init(&control->awaited);
	ptrma_list_init(&control->early);
	ptrma_list_init(&control->lock_requests);
}

static void queue(struct ptrma_conn *conn, struct ptrma_control_msg *message,
		  enum ptrma_frame_type type)
{
	message->type = (uint8_t)type;
	ptrma_list_append(&conn->control.unsent, &message->node);
	ptrma_conn_wake(conn);
}

void ptrma_control_call(struct ptrma_conn *conn, struct ptrma_control_msg *call)
{
	call->conn = conn;
	call->id = ++conn->ep->last_handle;
	queue(conn, call, PTRMA_FRAME_CALL);
}

void ptrma_control_answer(const struct ptrma_control_msg *call, struct ptrma_control_msg *answer,
			  enum ptrma_status status)
{
	answer->id = call->id;
	answer->status = status;
	queue(call->conn, answer, PTRMA_FRAME_ANSWER);
}

void ptrma_control_finish_rndv(struct ptrma_control_msg *fin, enum ptrma_path path)
{
	fin->path = (uint8_t)path;
	fin->conn->ep->obligations++;
	queue(fin->conn, fin, PTRMA_FRAME_FIN);
}

void ptrma_control_announce_closing(struct ptrma_conn *conn, uint64_t requests)
{
	struct ptrma_control_msg *message = ptrma_control_msg_new(0);

	if (!message)
		return;
	message->id = requests;
	queue(conn, message, PTRMA_FRAME_CLOSING);
}

/* For one that is no call. */
static void dispose(struct ptrma_conn *conn, struct ptrma_control_msg *message)
{
	if (message->type == PTRMA_FRAME_FIN)
		ptrma_ep_discharge(conn->ep);
	else if (message->type == PTRMA_FRAME_ANSWER)
		conn->control.unanswered--;
	free(message);
}

static bool send_message(struct ptrma_conn *conn, const struct ptrma_control_msg *message)
{
	const struct ptrma_control_header header = { message->type, (uint8_t)message->status,
						     message->path, .id = message->id,
						     .after = message->after };
	char *frame = ptrma_conn_reserve(conn, sizeof(header) + message->len, PTRMA_SLOT_CONTROL);

	if (!frame)
		return false;
	memcpy(frame, &header, sizeof(header));
	memcpy(frame + sizeof(header), message->body, message->len);
	ptrma_conn_commit(conn, sizeof(header) + message->len);
	return true;
}

static void deliver_calls(struct ptrma_conn *conn)
{
	struct ptrma_control_upcalls *up = conn->ep->domain->control;
	struct ptrma_control_msg *call;

	ptrma_list_for_each (&conn->control.early, call, node) {
		if (call->after > conn->target.finished)
			continue;
		ptrma_list_remove(&call->node);
		up->called(up, call);
	}
}

void ptrma_control_run(struct ptrma_conn *conn)
{
	struct ptrma_control *control = &conn->control;
	struct ptrma_control_msg *message;

	deliver_calls(conn);
	ptrma_list_for_each (&control->unsent, message, node) {
		if ((message->answered && conn->must_introduce) || !send_message(conn, message))
			break;
		ptrma_list_remove(&message->node);
		if (message->answered)
			ptrma_list_append(&control->awaited, &message->node);
		else
			dispose(conn, message);
	}
}

static enum ptrma_status take_call(struct ptrma_conn *conn,
				   const struct ptrma_control_header *header, const char *body,
				   size_t len)
{
	struct ptrma_control_msg *call;

	if (!conn->stream->trusted || conn->control.unanswered == MAX_UNANSWERED)
		return PTRMA_PROTOCOL;
	call = ptrma_control_msg_new(len);
	if (!call)
		return PTRMA_NO_MEMORY;
	call->conn = conn;
	call->id = header->id;
	call->after = header->after;
	memcpy(call->body, body, len);
	conn->control.unanswered++;
	conn->ep->domain->requests++;
	ptrma_list_append(&conn->control.early, &call->node);
	deliver_calls(conn);
	return PTRMA_OK;
}

static enum ptrma_status take_answer(struct ptrma_conn *conn,
				     const struct ptrma_control_header *header, const char *body,
				     size_t len)
{
	struct ptrma_control_msg *call;

	ptrma_list_for_each (&conn->control.awaited, call, node) {
		if (call->id != header->id || header->status >= PTRMA_STATUS_COUNT)
			continue;
		ptrma_list_remove(&call->node);
		call->answered(call, (enum ptrma_status)header->status, body, len);
		free(call);
		return PTRMA_OK;
	}
	return PTRMA_PROTOCOL;
}

PTRMA_OUT_OF_LINE void ptrma_control_receive(struct ptrma_conn *conn, const char *frame, size_t len)
{
	enum ptrma_status status = PTRMA_PROTOCOL;
	struct ptrma_control_header header;

	if (len >= sizeof(header)) {
		memcpy(&header, frame, sizeof(header));
		status = (header.type == PTRMA_FRAME_CALL ? take_call : take_answer)(
			conn, &header, frame + sizeof(header), len - sizeof(header));
	}
	if (status)
		ptrma_conn_fail(conn, status);
}

void ptrma_control_reset(struct ptrma_conn *conn, struct ptrma_list *calls)
{
	struct ptrma_control *control = &conn->control;

	while (!ptrma_list_empty(&control->awaited))
		ptrma_list_append(calls, ptrma_list_shift(&control->awaited));
	while (!ptrma_list_empty(&control->early))
		free(ptrma_list_pop(&control->early, struct ptrma_control_msg, node));
	while (!ptrma_list_empty(&control->unsent)) {
		struct ptrma_control_msg *message =
			ptrma_list_pop(&control->unsent, struct ptrma_control_msg, node);

		if (message->answered)
			ptrma_list_append(calls, &message->node);
		else
			dispose(conn, message);
	}
	control->unanswered = 0;
}

void ptrma_control_fail(struct ptrma_list *calls, enum ptrma_status status)
{
	while (!ptrma_list_empty(calls)) {
		struct ptrma_control_msg *call =
			ptrma_list_pop(calls, struct ptrma_control_msg, node);

		call->answered(call, status, NULL, 0);
		free(call);
	}
}
