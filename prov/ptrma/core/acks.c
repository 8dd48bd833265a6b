/* SPDX-License-Identifier: MIT */
/*
 * The target's replies as they leave. Acks gather, so that one frame answers many requests.
 *
 * On shm a frame would take a cache line from an origin that is polling for the application's
 * answer. But acks cannot just be held back, since the origin's local path waits for them. So those
 * of the first queue wait in the stream's ack word, where the origin can claim them.
 * tests/model/acks.pml checks this.
 */
#include "core/internal.h"

#define DELAYED_ACKS_MAX 64

/* Relaxed: the reply that takes them along is ordered by the ring. */
static void take_back(struct ptrma_queue *queue)
{
	struct ptrma_target *target = &queue->target;
	uint64_t word;

	if (!target->left_acks)
		return;
	word = atomic_exchange_explicit(queue->conn->stream->our_acks, 0, memory_order_relaxed);
	target->acks += ptrma_ack_word_acks(word);
	target->credit += ptrma_ack_word_credit(word);
	target->left_acks = false;
}

void ptrma_reply_commit(struct ptrma_queue *queue, char *frame, enum ptrma_outcome outcome,
			uint32_t len)
{
	struct ptrma_target *target = &queue->target;
	struct __attribute__((packed)) unaligned {
		struct ptrma_reply reply;
	} *to = (struct unaligned *)frame;

	assert(queue->conn->sending[PTRMA_REPLIES] == queue);
	take_back(queue);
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
	char *frame;

	if (queue->conn->failure)
		return;
	if (queue->target.ack_now)
		take_back(queue);
	if (!queue->target.credit)
		return;
	frame = ptrma_queue_reserve(queue, PTRMA_REPLIES, sizeof(struct ptrma_reply));
	if (frame)
		ptrma_reply_commit(
			queue, frame,
			queue->target.failure ? PTRMA_OUTCOME_FAILED : PTRMA_OUTCOME_NONE, 0);
}

/* A polling application may be about to answer a message, and then the ack costs no write. */
static bool acks_can_wait(const struct ptrma_queue *queue)
{
	const struct ptrma_target *target = &queue->target;
	const struct ptrma_ep *ep = queue->conn->ep;

	return target->credit && ep->domain->progress.leased && !ep->finished && !target->ack_now &&
	       !target->failure;
}

static bool are_few(const struct ptrma_stream *stream, uint32_t acks, uint32_t credit)
{
	return acks < DELAYED_ACKS_MAX && credit < stream->ops->credits / 4;
}

bool ptrma_acks_leave(struct ptrma_queue *queue)
{
	const struct ptrma_stream *stream = queue->conn->stream;
	struct ptrma_target *target = &queue->target;
	uint64_t word = ptrma_ack_word(target->acks, target->credit);

	if (!acks_can_wait(queue) || queue->id || !stream->our_acks)
		return false;
	/* Release: an origin that takes them sees what the requests did. */
	word += atomic_fetch_add_explicit(stream->our_acks, word, memory_order_release);
	target->acks = target->credit = 0;
	target->left_acks = true;
	target->ack_now = (word & PTRMA_ACKS_WANTED) ||
			  !are_few(stream, ptrma_ack_word_acks(word), ptrma_ack_word_credit(word));
	ptrma_progress_delay_past_polls(queue->conn->ep->domain, &target->delayed_ack);
	return !target->ack_now;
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
	const struct ptrma_stream *stream = queue->conn->stream;

	if (!stream->ops->costly_flush || !acks_can_wait(queue) ||
	    !are_few(stream, queue->target.acks, queue->target.credit))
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
