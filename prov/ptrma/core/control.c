/* SPDX-License-Identifier: MIT */
#include "core/control.h"

#include "core/conn.h"

#include <stdlib.h>

/* Bounds what one peer can make this process hold. */
#define MAX_UNANSWERED 65536

struct ptrma_message *ptrma_message_new(size_t len)
{
	struct ptrma_message *message = malloc(sizeof(*message) + len);

	if (message)
		*message = (struct ptrma_message){ .len = len };
	return message;
}

void ptrma_control_init(struct ptrma_control *control)
{
	ptrma_list_init(&control->unsent);
	ptrma_list_init(&control->awaited);
	ptrma_list_init(&control->early);
	ptrma_list_init(&control->claims);
}

static void queue(struct ptrma_peer *peer, struct ptrma_message *message,
		  enum ptrma_frame_type type)
{
	message->type = (uint8_t)type;
	ptrma_list_append(&peer->control.unsent, &message->node);
	ptrma_peer_wake(peer);
}

void ptrma_control_call(struct ptrma_peer *peer, struct ptrma_message *call)
{
	call->peer = peer;
	call->id = ++peer->port->last_handle;
	queue(peer, call, PTRMA_FRAME_CALL);
}

void ptrma_control_answer(const struct ptrma_message *call, struct ptrma_message *answer,
			  enum ptrma_status status)
{
	answer->id = call->id;
	answer->status = status;
	queue(call->peer, answer, PTRMA_FRAME_ANSWER);
}

void ptrma_control_return_loan(struct ptrma_message *note, enum ptrma_path path)
{
	note->path = (uint8_t)path;
	note->peer->port->obligations++;
	queue(note->peer, note, PTRMA_FRAME_RETURN);
}

void ptrma_control_announce_closing(struct ptrma_peer *peer, uint64_t requests)
{
	struct ptrma_message *message = ptrma_message_new(0);

	if (!message)
		return;
	message->id = requests;
	queue(peer, message, PTRMA_FRAME_CLOSING);
}

/* For one that is no call. */
static void dispose(struct ptrma_peer *peer, struct ptrma_message *message)
{
	if (message->type == PTRMA_FRAME_RETURN)
		ptrma_port_discharge(peer->port);
	else if (message->type == PTRMA_FRAME_ANSWER)
		peer->control.unanswered--;
	free(message);
}

static bool send_message(struct ptrma_peer *peer, const struct ptrma_message *message)
{
	const struct ptrma_control_header header = { message->type, (uint8_t)message->status,
						     message->path, .id = message->id,
						     .after = message->after };
	char *frame = ptrma_peer_reserve(peer, sizeof(header) + message->len, PTRMA_SLOT_CONTROL);

	if (!frame)
		return false;
	memcpy(frame, &header, sizeof(header));
	memcpy(frame + sizeof(header), message->body, message->len);
	ptrma_peer_commit(peer, sizeof(header) + message->len);
	return true;
}

static void deliver_calls(struct ptrma_peer *peer)
{
	struct ptrma_control_upcalls *up = peer->port->engine->control;
	struct ptrma_message *call;

	ptrma_list_for_each (&peer->control.early, call, node) {
		if (call->after > peer->target.finished)
			continue;
		ptrma_list_remove(&call->node);
		up->called(up, call);
	}
}

void ptrma_control_run(struct ptrma_peer *peer)
{
	struct ptrma_control *control = &peer->control;
	struct ptrma_message *message;

	deliver_calls(peer);
	ptrma_list_for_each (&control->unsent, message, node) {
		if ((message->answered && peer->must_introduce) || !send_message(peer, message))
			break;
		ptrma_list_remove(&message->node);
		if (message->answered)
			ptrma_list_append(&control->awaited, &message->node);
		else
			dispose(peer, message);
	}
}

static enum ptrma_status take_call(struct ptrma_peer *peer,
				   const struct ptrma_control_header *header, const char *body,
				   size_t len)
{
	struct ptrma_message *call;

	if (!peer->conn->trusted || peer->control.unanswered == MAX_UNANSWERED)
		return PTRMA_PROTOCOL;
	call = ptrma_message_new(len);
	if (!call)
		return PTRMA_NO_MEMORY;
	call->peer = peer;
	call->id = header->id;
	call->after = header->after;
	memcpy(call->body, body, len);
	peer->control.unanswered++;
	peer->port->engine->requests++;
	ptrma_list_append(&peer->control.early, &call->node);
	deliver_calls(peer);
	return PTRMA_OK;
}

static enum ptrma_status take_answer(struct ptrma_peer *peer,
				     const struct ptrma_control_header *header, const char *body,
				     size_t len)
{
	struct ptrma_message *call;

	ptrma_list_for_each (&peer->control.awaited, call, node) {
		if (call->id != header->id || header->status >= PTRMA_STATUS_COUNT)
			continue;
		ptrma_list_remove(&call->node);
		call->answered(call, (enum ptrma_status)header->status, body, len);
		free(call);
		return PTRMA_OK;
	}
	return PTRMA_PROTOCOL;
}

PTRMA_OUT_OF_LINE void ptrma_control_receive(struct ptrma_peer *peer, const char *frame, size_t len)
{
	enum ptrma_status status = PTRMA_PROTOCOL;
	struct ptrma_control_header header;

	if (len >= sizeof(header)) {
		memcpy(&header, frame, sizeof(header));
		status = (header.type == PTRMA_FRAME_CALL ? take_call : take_answer)(
			peer, &header, frame + sizeof(header), len - sizeof(header));
	}
	if (status)
		ptrma_peer_fail(peer, status);
}

void ptrma_control_reset(struct ptrma_peer *peer, struct ptrma_list *calls)
{
	struct ptrma_control *control = &peer->control;

	while (!ptrma_list_empty(&control->awaited))
		ptrma_list_append(calls, ptrma_list_shift(&control->awaited));
	while (!ptrma_list_empty(&control->early))
		free(ptrma_list_pop(&control->early, struct ptrma_message, node));
	while (!ptrma_list_empty(&control->unsent)) {
		struct ptrma_message *message =
			ptrma_list_pop(&control->unsent, struct ptrma_message, node);

		if (message->answered)
			ptrma_list_append(calls, &message->node);
		else
			dispose(peer, message);
	}
	control->unanswered = 0;
}

void ptrma_control_fail(struct ptrma_list *calls, enum ptrma_status status)
{
	while (!ptrma_list_empty(calls)) {
		struct ptrma_message *call = ptrma_list_pop(calls, struct ptrma_message, node);

		call->answered(call, status, NULL, 0);
		free(call);
	}
}
