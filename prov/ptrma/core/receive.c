/* SPDX-License-Identifier: MIT */
/* Moves a matched message into its receive: out of its frame, or by reading the sender's loan. */

#include "core/receive.h"

#include "core/conn.h"

#include <stdlib.h>

/* A message on its way in, and the note that will return its loan. */
struct ptrma_pull {
	struct ptrma_receive *receive;
	struct ptrma_receipt receipt;
	struct ptrma_message *note;
};

static struct ptrma_sources *sources_of(const struct ptrma_receive *receive)
{
	return &receive->inbox->engine->sources;
}

struct ptrma_receive *ptrma_receive_new(struct ptrma_inbox *inbox,
					const struct ptrma_receive_attr *attr)
{
	struct ptrma_receive *receive =
		ptrma_list_empty(&inbox->spare)
			? malloc(sizeof(*receive))
			: ptrma_list_pop(&inbox->spare, struct ptrma_receive, wanted.order);

	if (!receive)
		return NULL;
	*receive = (struct ptrma_receive){
		.wanted = { .tag = attr->tag, .ignore = attr->ignore, .source = attr->source },
		.inbox = inbox,
		.source = attr->source,
		.context = attr->context,
		.flags = attr->flags,
		.tagged = attr->tagged,
		.posted = true,
		.len = attr->len,
		.min_room = inbox->min_multi_recv,
		.iov_count = attr->iov_count,
	};
	ptrma_list_init(&receive->wanted.order);
	ptrma_list_init(&receive->wanted.link);
	for (size_t i = 0; i < attr->iov_count; i++)
		receive->iov[i] = attr->iov[i];
	if (receive->source)
		receive->source->references++;
	return receive;
}

static void hand_up(struct ptrma_receive *receive, struct ptrma_receipt *receipt)
{
	struct ptrma_inbox *inbox = receive->inbox;
	bool last = !receive->posted && !receive->pulls && !receive->ending;

	receipt->context = receive->context;
	receipt->flags = receive->flags;
	receipt->tagged = receive->tagged;
	receipt->releases = last && (receive->flags & FI_MULTI_RECV);
	if (inbox->closing)
		inbox->up->unreserve(inbox);
	else
		inbox->up->received(inbox, receipt);
	if (!last)
		return;
	/* Each of a multi-receive buffer's messages has made a reservation of its own. */
	if (receipt->releases && receipt->has_message)
		inbox->up->unreserve(inbox);
	ptrma_source_put(sources_of(receive), receive->source);
	ptrma_list_append(inbox->spare.next, &receive->wanted.order);
}

static void unpost(struct ptrma_receive *receive)
{
	ptrma_matcher_remove_wanted(&receive->wanted);
	receive->posted = false;
}

static void end(struct ptrma_receive *receive, enum ptrma_status status)
{
	receive->ending = PTRMA_OK;
	hand_up(receive, &(struct ptrma_receipt){ .status = status, .tag = receive->wanted.tag });
}

PTRMA_OUT_OF_LINE void ptrma_receive_retire(struct ptrma_receive *receive, enum ptrma_status status)
{
	unpost(receive);
	if (receive->pulls)
		receive->ending = status;
	else
		end(receive, status);
}

bool ptrma_receive_admit(struct ptrma_receive *receive, const struct ptrma_envelope *envelope)
{
	if (!(receive->flags & FI_MULTI_RECV))
		return true;
	/* What would not fit an empty buffer either is cut; anything else waits for the next. */
	if ((envelope->len <= receive->len - receive->used || !receive->used) &&
	    receive->inbox->up->reserve(receive->inbox))
		return true;
	ptrma_receive_retire(receive, PTRMA_OK);
	return false;
}

struct ptrma_receipt ptrma_envelope_receipt(const struct ptrma_envelope *envelope)
{
	return (struct ptrma_receipt){ .has_message = true,
				       .has_cq_data = envelope->has_cq_data,
				       .len = envelope->len,
				       .tag = envelope->tag,
				       .cq_data = envelope->cq_data,
				       .source = envelope->source,
				       .port = envelope->port };
}

/* The contiguous room at an offset that lies within the receive. */
static struct iovec room_at(const struct ptrma_receive *receive, size_t offset)
{
	const struct iovec *iov = receive->iov;

	for (; offset >= iov->iov_len; iov++)
		offset -= iov->iov_len;
	return (struct iovec){ (char *)iov->iov_base + offset, iov->iov_len - offset };
}

static void copy_in(const struct ptrma_receive *receive, size_t offset, const char *data,
		    size_t len)
{
	for (size_t done = 0, piece; done < len; done += piece) {
		struct iovec room = room_at(receive, offset + done);

		piece = ptrma_min(room.iov_len, len - done);
		ptrma_copy(room.iov_base, data + done, piece);
	}
}

static void plan_pull(struct ptrma_op *op, const struct ptrma_receive *receive, size_t offset,
		      const struct ptrma_envelope *envelope)
{
	uint64_t left = op->len;

	op->segment_count = 0;
	for (size_t i = 0; left; i++) {
		struct ptrma_span span;

		memcpy(&span, envelope->payload + i * sizeof(span), sizeof(span));
		for (uint64_t piece; span.len && left;
		     span.len -= piece, span.address += piece, left -= piece, offset += piece) {
			struct iovec room = room_at(receive, offset);

			piece = ptrma_min(ptrma_min(span.len, left), room.iov_len);
			op->segments[op->segment_count++] =
				(struct ptrma_segment){ .result = room.iov_base,
							.key = envelope->loan + i,
							.addr = span.address,
							.len = piece,
							.reach = piece };
		}
	}
}

static struct ptrma_message *return_note(const struct ptrma_envelope *envelope)
{
	struct ptrma_message *note = ptrma_message_new(0);

	if (!note) {
		ptrma_peer_fail(envelope->lender, PTRMA_NO_MEMORY);
		return NULL;
	}
	note->peer = envelope->lender;
	note->id = envelope->loan;
	return note;
}

PTRMA_OUT_OF_LINE void ptrma_envelope_discard(const struct ptrma_envelope *envelope)
{
	struct ptrma_message *note = envelope->lender ? return_note(envelope) : NULL;

	if (note)
		ptrma_control_return_loan(
			note, note->peer->conn->ops->frame_path(note->peer->conn, false));
}

PTRMA_OUT_OF_LINE static bool start_pull(struct ptrma_receive *receive, size_t offset,
					 const struct ptrma_envelope *envelope,
					 const struct ptrma_receipt *receipt)
{
	struct ptrma_port *port = envelope->lender->port;
	struct ptrma_pull *pull = malloc(sizeof(*pull));
	struct ptrma_message *note = pull ? return_note(envelope) : NULL;
	struct ptrma_op *op = NULL;

	if (!note || ptrma_port_next_op(port, true, &op)) {
		ptrma_peer_fail(envelope->lender, PTRMA_NO_MEMORY);
		free(note);
		free(pull);
		return false;
	}
	*pull = (struct ptrma_pull){ receive, *receipt, note };
	receipt->source->references++;
	receive->pulls++;
	receive->inbox->pulls++;
	op->kind = PTRMA_KIND_READ;
	op->op = op->datatype = op->rx_context = 0;
	op->flags = 0;
	op->len = receipt->len;
	plan_pull(op, receive, offset, envelope);
	ptrma_op_begin(port, op);
	op->pull = pull;
	ptrma_op_hold(port, op);
	ptrma_post_pull(envelope->lender, op);
	return true;
}

bool ptrma_receive_fill(struct ptrma_receive *receive, const struct ptrma_envelope *envelope)
{
	struct ptrma_receipt receipt = ptrma_envelope_receipt(envelope);
	size_t offset = receive->used, room = receive->len - offset;
	bool multi = receive->flags & FI_MULTI_RECV, posted;

	/* Of the sender's addresses, the one that the user has named. */
	if (receive->source)
		receipt.source = receive->source;
	receipt.len = ptrma_min(envelope->len, room);
	receipt.overflow = envelope->len - receipt.len;
	receipt.status = envelope->status;
	if (!receipt.status && receipt.overflow)
		receipt.status = PTRMA_TRUNCATED;
	if (receive->iov_count)
		receipt.buf = (char *)receive->iov[0].iov_base + offset;
	receive->used += receipt.len;
	room -= receipt.len;
	posted = multi && room && room >= receive->min_room;
	if (!posted)
		unpost(receive);
	envelope->port->stats.messages_received++;
	envelope->port->stats.messages_lent += envelope->lender != NULL;

	if (envelope->lender && receipt.len) {
		if (start_pull(receive, offset, envelope, &receipt))
			return posted;
		receipt.status = PTRMA_NO_MEMORY;
	} else if (envelope->lender) {
		ptrma_envelope_discard(envelope);
	} else if (!envelope->status) {
		copy_in(receive, offset, envelope->payload, receipt.len);
	}
	hand_up(receive, &receipt);
	return posted;
}

PTRMA_OUT_OF_LINE void ptrma_inbox_pulled(const struct ptrma_op *op)
{
	struct ptrma_pull *pull = op->pull;
	struct ptrma_receive *receive = pull->receive;
	struct ptrma_sources *sources = sources_of(receive);
	enum ptrma_status ending = receive->pulls == 1 ? receive->ending : PTRMA_OK;

	pull->note->status = op->status;
	/* Without a connection the loan has ended at the sender too. */
	if (pull->note->peer->conn)
		ptrma_control_return_loan(pull->note,
					  op->status ? PTRMA_PATH_SELF_QUEUED : op->path);
	else
		free(pull->note);
	if (op->status)
		pull->receipt.status = op->status;
	receive->pulls--;
	receive->inbox->pulls--;
	hand_up(receive, &pull->receipt);
	if (ending)
		end(receive, ending);
	ptrma_source_put(sources, pull->receipt.source);
	free(pull);
}
