/* SPDX-License-Identifier: MIT */
/* The target's replies as they leave. Acks gather, so that one frame answers many requests. */
#include "core/internal.h"

#define DELAYED_ACKS_MAX 64

void ptrma_reply_commit(struct ptrma_queue *queue, char *frame, enum ptrma_outcome outcome,
			uint32_t len)
{
	struct ptrma_target *target = &queue->target;
	struct __attribute__((packed)) unaligned {
		struct ptrma_reply reply;
	} *to = (struct unaligned *)frame;

	assert(queue->conn->sending[PTRMA_REPLIES] == queue);
	/* In place, for the reason at ptrma_request_store(). */
	to->reply = (struct ptrma_reply){ .type = PTRMA_FRAME_REPLY,
					  .outcome = (uint8_t)outcome,
					  .status = (uint8_t)target->failure,
					  .acks = target->acks,
					  .credit = target->credit,
					  .len = len };
	ptrma_conn_commit(queue->conn,
			  sizeof(to->reply) + (outcome == PTRMA_OUTCOME_DATA ? len : 0));
	target->acks = target->credit = 0;
	target->ack_now = false;
	target->failure = PTRMA_OK;
	ptrma_list_remove(&target->delayed_ack.node);
}

void ptrma_acks_send(struct ptrma_queue *queue)
{
	char *frame = queue->target.credit ? ptrma_queue_reserve(queue, PTRMA_REPLIES,
								 sizeof(struct ptrma_reply))
					   : NULL;

	if (frame)
		ptrma_reply_commit(
			queue, frame,
			queue->target.failure ? PTRMA_OUTCOME_FAILED : PTRMA_OUTCOME_NONE, 0);
}

/* A polling application may be about to answer a message, and then the ack costs no write. */
static bool acks_can_wait(const struct ptrma_queue *queue)
{
	const struct ptrma_stream_ops *ops = queue->conn->stream->ops;
	const struct ptrma_target *target = &queue->target;
	const struct ptrma_ep *ep = queue->conn->ep;

	return target->credit && ops->costly_flush && ep->domain->progress.leased &&
	       !ep->finished && !target->ack_now && !target->failure &&
	       target->acks < DELAYED_ACKS_MAX && target->credit < ops->credits / 4;
}

/* Each further message starts the delay anew, so that a flood gets few acks. */
static void delay_acks(struct ptrma_queue *queue)
{
	struct ptrma_target *target = &queue->target;

	if (target->last_delayed != target->finished)
		ptrma_list_remove(&target->delayed_ack.node);
	target->last_delayed = target->finished;
	ptrma_progress_delay_past_polls(queue->conn->ep->domain, &target->delayed_ack);
}

void ptrma_acks_send_or_delay(struct ptrma_queue *queue)
{
	if (!acks_can_wait(queue))
		ptrma_acks_send(queue);
	/* Otherwise they leave with those replies. */
	else if (ptrma_list_empty(&queue->conn->control.delayed))
		delay_acks(queue);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_conn_flush(struct ptrma_conn *conn)
{
	struct ptrma_queue *queue;

	if (!conn->unflushed)
		return;
	ptrma_list_for_each (&conn->active, queue, node)
		ptrma_acks_send(queue);
	if (!ptrma_list_empty(&conn->control.delayed))
		ptrma_control_send_delayed(conn);
	conn->unflushed = false;
	ptrma_conn_update_awaited(conn);
	conn->stream->ops->flush(conn->stream);
}
