/* SPDX-License-Identifier: MIT */

#include "core/receive.h"

#include "core/internal.h"

#include <stdlib.h>

/* A message on its way in, and the FIN that will end its rendezvous. */
struct ptrma_remote_get {
	struct ptrma_receive *receive;
	struct ptrma_receipt receipt;
	struct ptrma_control_msg *fin;
};

static struct ptrma_peers *peers_of(const struct ptrma_receive *receive)
{
	return &receive->rx_queue->domain->peers;
}

struct ptrma_receive *ptrma_receive_new(struct ptrma_rx_queue *rx_queue,
					const struct ptrma_receive_attr *attr)
{
	struct ptrma_receive *receive =
		ptrma_list_empty(&rx_queue->spare)
			? malloc(sizeof(*receive))
			: ptrma_list_pop(&rx_queue->spare, struct ptrma_receive, posted.order);

	if (!receive)
		return NULL;
	/* Field by field, which spares clearing the vector. */
	receive->posted.tag = attr->tag;
	receive->posted.ignore = attr->ignore;
	receive->posted.peer = receive->peer = attr->peer;
	receive->posted.pattern = NULL;
	receive->rx_queue = rx_queue;
	receive->context = attr->context;
	receive->flags = attr->flags;
	receive->tagged = attr->tagged;
	receive->active = true;
	receive->remote_gets = receive->used = 0;
	receive->ending = PTRMA_OK;
	receive->len = attr->len;
	receive->min_room = rx_queue->min_multi_recv;
	receive->iov_count = attr->iov_count;
	ptrma_list_init(&receive->posted.order);
	ptrma_list_init(&receive->posted.link);
	for (size_t i = 0; i < attr->iov_count; i++)
		receive->iov[i] = attr->iov[i];
	if (receive->peer)
		receive->peer->references++;
	return receive;
}

static void hand_up(struct ptrma_receive *receive, struct ptrma_receipt *receipt)
{
	struct ptrma_rx_queue *rx_queue = receive->rx_queue;
	bool last = !receive->active && !receive->remote_gets && !receive->ending;

	receipt->context = receive->context;
	receipt->flags = receive->flags;
	receipt->tagged = receive->tagged;
	receipt->releases = last && (receive->flags & FI_MULTI_RECV);
	if (rx_queue->closing)
		rx_queue->up->unreserve(rx_queue);
	else
		rx_queue->up->received(rx_queue, receipt);
	if (!last)
		return;
	/* Each of a multi-receive buffer's messages has made a reservation of its own. */
	if (receipt->releases && receipt->has_message)
		rx_queue->up->unreserve(rx_queue);
	if (receive->peer)
		ptrma_peer_put(peers_of(receive), receive->peer);
	ptrma_list_append(rx_queue->spare.next, &receive->posted.order);
}

static void unpost(struct ptrma_receive *receive)
{
	ptrma_matcher_remove_posted(&receive->posted);
	receive->active = false;
}

static void end(struct ptrma_receive *receive, enum ptrma_status status)
{
	receive->ending = PTRMA_OK;
	hand_up(receive, &(struct ptrma_receipt){ .status = status, .tag = receive->posted.tag });
}

PTRMA_OUT_OF_LINE void ptrma_receive_retire(struct ptrma_receive *receive, enum ptrma_status status)
{
	unpost(receive);
	if (receive->remote_gets)
		receive->ending = status;
	else
		end(receive, status);
}

bool ptrma_receive_admit(struct ptrma_receive *receive, const struct ptrma_envelope *envelope)
{
	if (PTRMA_LIKELY(!(receive->flags & FI_MULTI_RECV)))
		return true;
	/* What would not fit an empty buffer either is cut; anything else waits for the next. */
	if ((envelope->len <= receive->len - receive->used || !receive->used) &&
	    receive->rx_queue->up->reserve(receive->rx_queue))
		return true;
	ptrma_receive_retire(receive, PTRMA_OK);
	return false;
}

struct ptrma_receipt ptrma_envelope_receipt(const struct ptrma_envelope *envelope)
{
	/* Every field is named, which spares clearing it first. */
	return (struct ptrma_receipt){ .context = NULL,
				       .flags = 0,
				       .tagged = false,
				       .has_message = true,
				       .releases = false,
				       .has_cq_data = envelope->has_cq_data,
				       .buf = NULL,
				       .status = PTRMA_OK,
				       .len = envelope->len,
				       .overflow = 0,
				       .tag = envelope->tag,
				       .cq_data = envelope->cq_data,
				       .peer = envelope->peer,
				       .ep = envelope->ep };
}

/* The contiguous room at an offset that lies within the receive. */
static struct iovec room_at(const struct ptrma_receive *receive, size_t offset)
{
	const struct iovec *iov = receive->iov;

	for (; offset >= iov->iov_len; iov++)
		offset -= iov->iov_len;
	return (struct iovec){ (char *)iov->iov_base + offset, iov->iov_len - offset };
}

PTRMA_OUT_OF_LINE static void scatter(const struct ptrma_receive *receive, size_t offset,
				      const char *data, size_t len)
{
	for (size_t done = 0, piece; done < len; done += piece) {
		struct iovec room = room_at(receive, offset + done);

		piece = ptrma_min(room.iov_len, len - done);
		ptrma_copy(room.iov_base, data + done, piece);
	}
}

static void copy_in(const struct ptrma_receive *receive, size_t offset, const char *data,
		    size_t len)
{
	if (PTRMA_LIKELY(receive->iov_count == 1))
		ptrma_copy((char *)receive->iov->iov_base + offset, data, len);
	else
		scatter(receive, offset, data, len);
}

/* Cuts wherever the sender's spans or the receive's buffers have a gap. Returns the count. */
static size_t plan_remote_get(struct ptrma_iov *iovs, const struct ptrma_receive *receive,
			      size_t offset, uint64_t left, const struct ptrma_envelope *envelope)
{
	size_t count = 0;

	for (size_t i = 0; left; i++) {
		struct ptrma_span span;

		memcpy(&span, envelope->payload + i * sizeof(span), sizeof(span));
		for (uint64_t len; span.len && left;
		     span.len -= len, span.address += len, left -= len, offset += len) {
			struct iovec room = room_at(receive, offset);

			len = ptrma_min(ptrma_min(span.len, left), room.iov_len);
			iovs[count++] = (struct ptrma_iov){ .result = room.iov_base,
							    .key = envelope->rndv + i,
							    .addr = span.address,
							    .len = len,
							    .reach = len };
		}
	}
	return count;
}

static struct ptrma_control_msg *new_fin(const struct ptrma_envelope *envelope)
{
	struct ptrma_control_msg *fin = ptrma_control_msg_new(0);

	if (!fin) {
		ptrma_conn_fail(envelope->sender, PTRMA_NO_MEMORY);
		return NULL;
	}
	fin->conn = envelope->sender;
	fin->id = envelope->rndv;
	return fin;
}

PTRMA_OUT_OF_LINE void ptrma_envelope_discard(const struct ptrma_envelope *envelope)
{
	struct ptrma_control_msg *fin = envelope->sender ? new_fin(envelope) : NULL;

	if (fin)
		ptrma_control_send_fin(
			fin, fin->conn->stream->ops->frame_path(fin->conn->stream, false));
}

static void remote_get_done(const struct ptrma_op *op)
{
	struct ptrma_remote_get *get = op->result.context;
	struct ptrma_receive *receive = get->receive;
	struct ptrma_peers *peers = peers_of(receive);
	enum ptrma_status ending = receive->remote_gets == 1 ? receive->ending : PTRMA_OK;

	get->fin->status = op->result.status;
	/* Without a connection the rendezvous has ended at the sender too. */
	if (get->fin->conn->stream)
		ptrma_control_send_fin(get->fin, op->result.status ? PTRMA_PATH_SELF_QUEUED
								   : op->result.path);
	else
		free(get->fin);
	if (op->result.status)
		get->receipt.status = op->result.status;
	receive->remote_gets--;
	receive->rx_queue->remote_gets--;
	hand_up(receive, &get->receipt);
	if (ending)
		end(receive, ending);
	ptrma_peer_put(peers, get->receipt.peer);
	free(get);
}

PTRMA_OUT_OF_LINE static bool start_remote_get(struct ptrma_receive *receive, size_t offset,
					       const struct ptrma_envelope *envelope,
					       const struct ptrma_receipt *receipt)
{
	struct ptrma_conn *conn = envelope->sender;
	struct ptrma_queue *queue = ptrma_conn_queue(conn, PTRMA_QUEUE_RNDV);
	struct ptrma_remote_get *get = queue ? malloc(sizeof(*get)) : NULL;
	struct ptrma_control_msg *fin = get ? new_fin(envelope) : NULL;
	struct ptrma_iov iovs[PTRMA_OP_IOV_MAX];
	const struct ptrma_transfer transfer = {
		.kind = PTRMA_KIND_READ,
		.iovs = iovs,
		.count = plan_remote_get(iovs, receive, offset, receipt->len, envelope),
		.len = receipt->len,
		.context = get,
	};
	struct ptrma_op *op = NULL;

	if (!fin || ptrma_op_new(&conn->ep->remote_gets, &transfer, true, &op)) {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		free(fin);
		free(get);
		return false;
	}
	*get = (struct ptrma_remote_get){ receive, *receipt, fin };
	receipt->peer->references++;
	receive->remote_gets++;
	receive->rx_queue->remote_gets++;
	op->done = remote_get_done;
	ptrma_queue_post_later(queue, op);
	return true;
}

bool ptrma_receive_fill(struct ptrma_receive *receive, const struct ptrma_envelope *envelope)
{
	struct ptrma_receipt receipt = ptrma_envelope_receipt(envelope);
	size_t offset = receive->used, room = receive->len - offset;
	bool multi = receive->flags & FI_MULTI_RECV, posted;

	/* Of the sender's addresses, the one that the user has named. */
	if (receive->peer)
		receipt.peer = receive->peer;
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
	envelope->ep->stats.messages_received++;
	envelope->ep->stats.messages_by_rndv += envelope->sender != NULL;

	if (envelope->sender && receipt.len) {
		if (start_remote_get(receive, offset, PTRMA_COPY_OF(envelope), &receipt))
			return posted;
		receipt.status = PTRMA_NO_MEMORY;
	} else if (envelope->sender) {
		ptrma_envelope_discard(PTRMA_COPY_OF(envelope));
	} else if (!envelope->status) {
		copy_in(receive, offset, envelope->payload, receipt.len);
	}
	hand_up(receive, &receipt);
	return posted;
}
