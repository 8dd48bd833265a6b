/* SPDX-License-Identifier: MIT */
#include "core/rx_queue.h"

#include "core/backlog.h"
#include "core/internal.h"
#include "util/log.h"

#include <stdlib.h>

#define DEFAULT_MIN_MULTI_RECV 64

/* On the heap, so that its frame and its credit are free at once. */
struct held_message {
	struct ptrma_unexpected unexpected; /* once claimed, `order` links it in the claimed list */
	struct ptrma_envelope envelope;
	struct ptrma_list rndv_node; /* among its connection's unmatched_rts */
	void *claimant;
	char payload[];
};

void ptrma_rx_queue_init(struct ptrma_rx_queue *rx_queue, struct ptrma_domain *domain,
			 const struct ptrma_rx_queue_upcalls *up)
{
	*rx_queue = (struct ptrma_rx_queue){ .domain = domain,
					     .up = up,
					     .min_multi_recv = DEFAULT_MIN_MULTI_RECV };
	for (size_t i = 0; i < count_of(rx_queue->matchers); i++)
		ptrma_matcher_init(&rx_queue->matchers[i]);
	ptrma_list_init(&rx_queue->claimed);
	ptrma_list_init(&rx_queue->spare);
	ptrma_backlogs_init(rx_queue);
}

static size_t size_of(const struct held_message *message)
{
	return sizeof(*message) + message->envelope.payload_len;
}

PTRMA_OUT_OF_LINE static void forget(struct ptrma_rx_queue *rx_queue, struct held_message *message)
{
	struct ptrma_peer *peer = message->envelope.peer;

	rx_queue->unexpected_count--;
	rx_queue->unexpected_bytes -= size_of(message);
	peer->unexpected_bytes -= size_of(message);
	if (peer->backlogs || !ptrma_list_empty(&rx_queue->backlogs))
		ptrma_backlog_shrunk(rx_queue, peer);
	ptrma_peer_put(&rx_queue->domain->peers, peer);
	ptrma_list_remove(&message->rndv_node);
	free(message);
}

static void discard(struct ptrma_rx_queue *rx_queue, struct held_message *message)
{
	ptrma_envelope_discard(&message->envelope);
	forget(rx_queue, message);
}

void ptrma_rx_queue_forget_ep(struct ptrma_rx_queue *rx_queue, const struct ptrma_ep *ep)
{
	struct held_message *message;

	for (size_t i = 0; i < count_of(rx_queue->matchers); i++) {
		ptrma_list_for_each (&rx_queue->matchers[i].unexpected, message, unexpected.order) {
			if (ep && message->envelope.ep != ep)
				continue;
			ptrma_matcher_remove_unexpected(&rx_queue->matchers[i],
							&message->unexpected);
			discard(rx_queue, message);
		}
	}
	ptrma_list_for_each (&rx_queue->claimed, message, unexpected.order) {
		if (ep && message->envelope.ep != ep)
			continue;
		ptrma_list_remove(&message->unexpected.order);
		discard(rx_queue, message);
	}
}

void ptrma_rx_queue_disconnect(struct ptrma_rx_queue *rx_queue)
{
	rx_queue->disconnected = true;
	for (size_t i = 0; i < count_of(rx_queue->matchers); i++) {
		struct ptrma_list *posted = &rx_queue->matchers[i].posted;

		while (!ptrma_list_empty(posted))
			ptrma_receive_retire(
				ptrma_list_first(posted, struct ptrma_receive, posted.order),
				PTRMA_CANCELED);
	}
}

void ptrma_rx_queue_destroy(struct ptrma_rx_queue *rx_queue)
{
	rx_queue->closing = true;
	ptrma_backlogs_end(rx_queue);
	ptrma_rx_queue_forget_ep(rx_queue, NULL);
	ptrma_rx_queue_disconnect(rx_queue);
	for (size_t i = 0; i < count_of(rx_queue->matchers); i++)
		ptrma_matcher_destroy(&rx_queue->matchers[i]);
	while (!ptrma_list_empty(&rx_queue->spare))
		free(ptrma_list_pop(&rx_queue->spare, struct ptrma_receive, posted.order));
}

PTRMA_OUT_OF_LINE static enum ptrma_status keep(struct ptrma_rx_queue *rx_queue,
						struct ptrma_conn *conn,
						struct ptrma_message_class class,
						const struct ptrma_envelope *envelope)
{
	const size_t size = sizeof(struct held_message) + envelope->payload_len;
	struct held_message *message;

	if (ptrma_rx_queue_is_full(rx_queue) && ptrma_ep_is(conn->ep, PTRMA_EP_DGRAM)) {
		conn->ep->stats.errors++;
		return PTRMA_OK;
	}
	if (ptrma_rx_queue_is_full(rx_queue) && !ptrma_backlog_admit(rx_queue, conn, class, size))
		return PTRMA_FLOODED;
	message = malloc(size);
	if (!message)
		return PTRMA_NO_MEMORY;
	message->unexpected.tag = envelope->tag;
	message->unexpected.peer = envelope->peer;
	message->envelope = *envelope;
	message->envelope.payload = message->payload;
	ptrma_copy(message->payload, envelope->payload, envelope->payload_len);
	ptrma_list_init(&message->rndv_node);
	if (envelope->sender)
		ptrma_list_append(&envelope->sender->unmatched_rts, &message->rndv_node);
	ptrma_matcher_add_unexpected(&rx_queue->matchers[class.tagged], &message->unexpected);
	envelope->peer->references++;
	envelope->peer->unexpected_bytes += size;
	rx_queue->unexpected_count++;
	rx_queue->unexpected_bytes += size;
	envelope->ep->stats.messages_unexpected++;
	envelope->ep->stats.unexpected_high_water =
		ptrma_max(envelope->ep->stats.unexpected_high_water, rx_queue->unexpected_bytes);
	return PTRMA_OK;
}

/* `spans` is room for a copy, as a peer can still write to a shared ring. */
static bool read_rndv(struct ptrma_envelope *envelope, struct ptrma_span *spans)
{
	size_t count = envelope->payload_len / sizeof(*spans);

	if (count > PTRMA_IOV_LIMIT || envelope->payload_len % sizeof(*spans))
		return false;
	memcpy(spans, envelope->payload, envelope->payload_len);
	envelope->payload = (const char *)spans;
	envelope->len = 0;
	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(envelope->len, spans[i].len, &envelope->len))
			return false;
	}
	return true;
}

PTRMA_OUT_OF_LINE static struct ptrma_posted *older_by_alias(struct ptrma_matcher *matcher,
							     uint64_t tag,
							     const struct ptrma_peer *peer,
							     struct ptrma_posted *best)
{
	for (const struct ptrma_peer *alias = peer->aliases; alias; alias = alias->next_alias) {
		struct ptrma_posted *posted = ptrma_matcher_find_posted(matcher, tag, alias);

		if (posted && (!best || posted->ticket < best->ticket))
			best = posted;
	}
	return best;
}

/* The oldest receive that fits, by whichever address it names the source. */
static struct ptrma_posted *find_posted(struct ptrma_matcher *matcher, uint64_t tag,
					const struct ptrma_peer *peer)
{
	struct ptrma_posted *best = ptrma_matcher_find_posted(matcher, tag, peer);

	return PTRMA_UNLIKELY(peer->aliases) ? older_by_alias(matcher, tag, peer, best) : best;
}

enum ptrma_status ptrma_rx_queue_arrive(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
					const struct ptrma_request *request, const char *payload)
{
	const struct ptrma_message_class class = { request->context,
						   request->kind == PTRMA_KIND_TAGGED_SEND };
	struct ptrma_matcher *matcher = &rx_queue->matchers[class.tagged];
	struct ptrma_span spans[PTRMA_IOV_LIMIT];
	struct ptrma_envelope envelope = {
		.ep = conn->ep,
		.peer = conn->peer,
		.tag = request->key,
		.len = request->len,
		.cq_data = request->cq_data,
		.has_cq_data = request->flags & PTRMA_REQUEST_CQ_DATA,
		.sender = request->flags & PTRMA_REQUEST_RNDV ? conn : NULL,
		.rndv = request->addr,
		.payload = payload,
		.payload_len = request->len,
	};

	if (!envelope.peer || (envelope.sender && !read_rndv(&envelope, spans)))
		return PTRMA_PROTOCOL;
	for (struct ptrma_posted *posted;
	     (posted = find_posted(matcher, envelope.tag, envelope.peer));) {
		struct ptrma_receive *receive = container_of(posted, struct ptrma_receive, posted);

		if (ptrma_receive_admit(receive, &envelope)) {
			ptrma_receive_fill(receive, &envelope);
			return PTRMA_OK;
		}
	}
	return keep(rx_queue, conn, class, PTRMA_COPY_OF(&envelope));
}

void ptrma_rx_queue_sender_lost(struct ptrma_conn *conn, enum ptrma_status status)
{
	ptrma_backlogs_drop(conn);
	while (!ptrma_list_empty(&conn->unmatched_rts)) {
		struct held_message *message =
			ptrma_list_pop(&conn->unmatched_rts, struct held_message, rndv_node);

		message->envelope.sender = NULL;
		message->envelope.status = status;
	}
}

static struct held_message *find_unexpected(struct ptrma_matcher *matcher,
					    const struct ptrma_posted *posted)
{
	const struct ptrma_peer *peer = posted->peer;
	struct ptrma_unexpected *unexpected = ptrma_matcher_find_unexpected(matcher, posted);

	if (!unexpected && peer && peer->primary)
		unexpected = ptrma_matcher_find_unexpected(
			matcher, &(struct ptrma_posted){ .tag = posted->tag,
							 .ignore = posted->ignore,
							 .peer = peer->primary });
	return unexpected ? container_of(unexpected, struct held_message, unexpected) : NULL;
}

/* Tells of a message, or that there is none, without moving data. */
static void describe(struct ptrma_rx_queue *rx_queue, const struct ptrma_receive_attr *attr,
		     const struct held_message *message)
{
	struct ptrma_receipt receipt = { .status = PTRMA_NO_MESSAGE, .tag = attr->tag };

	if (message)
		receipt = ptrma_envelope_receipt(&message->envelope);
	if (message && attr->peer)
		receipt.peer = attr->peer;
	receipt.context = attr->context;
	receipt.flags = attr->flags;
	receipt.tagged = attr->tagged;
	rx_queue->up->received(rx_queue, &receipt);
}

PTRMA_OUT_OF_LINE static void peek(struct ptrma_rx_queue *rx_queue,
				   const struct ptrma_receive_attr *attr)
{
	const struct ptrma_posted posted = { .tag = attr->tag,
					     .ignore = attr->ignore,
					     .peer = attr->peer };
	struct ptrma_matcher *matcher = &rx_queue->matchers[attr->tagged];
	struct held_message *message = find_unexpected(matcher, &posted);

	describe(rx_queue, attr, message);
	if (!message)
		ptrma_backlogs_missed(rx_queue, attr);
	if (!message || !(attr->flags & (FI_CLAIM | FI_DISCARD)))
		return;
	ptrma_matcher_remove_unexpected(matcher, &message->unexpected);
	if (attr->flags & FI_DISCARD) {
		discard(rx_queue, message);
	} else {
		message->claimant = attr->context;
		ptrma_list_append(&rx_queue->claimed, &message->unexpected.order);
	}
}

static int no_memory(void)
{
	return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a receive");
}

PTRMA_OUT_OF_LINE static int take_claimed(struct ptrma_rx_queue *rx_queue,
					  const struct ptrma_receive_attr *attr)
{
	struct ptrma_receive *receive;
	struct held_message *message;

	ptrma_list_for_each (&rx_queue->claimed, message, unexpected.order) {
		if (message->claimant != attr->context)
			continue;
		if (attr->flags & FI_DISCARD) {
			describe(rx_queue, attr, message);
			ptrma_envelope_discard(&message->envelope);
		} else if ((receive = ptrma_receive_new(rx_queue, attr))) {
			ptrma_receive_fill(receive, &message->envelope);
		} else {
			return no_memory();
		}
		ptrma_list_remove(&message->unexpected.order);
		forget(rx_queue, message);
		return 0;
	}
	return PTRMA_FAIL(FI_EINVAL, EP_DATA, "no message was claimed with this context");
}

/* Gives the receive the messages that wait for it. False if it takes no more. */
static inline bool match_or_post(struct ptrma_rx_queue *rx_queue, struct ptrma_matcher *matcher,
				 struct ptrma_receive *receive)
{
	for (struct held_message *message;
	     (message = find_unexpected(matcher, &receive->posted));) {
		bool takes_more;

		if (!ptrma_receive_admit(receive, &message->envelope))
			return false;
		ptrma_matcher_remove_unexpected(matcher, &message->unexpected);
		takes_more = ptrma_receive_fill(receive, &message->envelope);
		forget(rx_queue, message);
		if (!takes_more)
			return false;
	}
	ptrma_matcher_add_posted(matcher, &receive->posted);
	return true;
}

int ptrma_rx_queue_post(struct ptrma_rx_queue *rx_queue, const struct ptrma_receive_attr *attr)
{
	struct ptrma_matcher *matcher = &rx_queue->matchers[attr->tagged];
	struct ptrma_receive *receive;

	if (attr->flags & FI_PEEK) {
		peek(rx_queue, PTRMA_COPY_OF(attr));
		return 0;
	}
	if (attr->flags & FI_CLAIM)
		return take_claimed(rx_queue, PTRMA_COPY_OF(attr));
	receive = ptrma_receive_new(rx_queue, attr);
	if (!receive)
		return no_memory();
	if (!match_or_post(rx_queue, matcher, receive))
		return 0;
	if (!ptrma_list_empty(&rx_queue->backlogs))
		ptrma_backlogs_missed(rx_queue, PTRMA_COPY_OF(attr));
	if (PTRMA_UNLIKELY(rx_queue->disconnected))
		ptrma_receive_retire(receive, PTRMA_CANCELED);
	return 0;
}

bool ptrma_rx_queue_cancel(struct ptrma_rx_queue *rx_queue, void *context)
{
	struct ptrma_receive *receive;

	for (size_t i = 0; i < count_of(rx_queue->matchers); i++) {
		ptrma_list_for_each (&rx_queue->matchers[i].posted, receive, posted.order) {
			if (receive->context == context) {
				ptrma_receive_retire(receive, PTRMA_CANCELED);
				return true;
			}
		}
	}
	return false;
}

/* A receive has a reservation, and so has each message that is on its way into it. */
static void move_receive(struct ptrma_receive *receive, struct ptrma_rx_queue *to)
{
	struct ptrma_rx_queue *from = receive->rx_queue;

	for (size_t i = 0; i <= receive->remote_gets; i++) {
		from->up->unreserve(from);
		to->up->reserve(to);
	}
	from->remote_gets -= receive->remote_gets;
	to->remote_gets += receive->remote_gets;
	receive->rx_queue = to;
}

static void take_posted(struct ptrma_matcher *matcher, struct ptrma_list *receives)
{
	struct ptrma_posted *posted;

	ptrma_list_for_each (&matcher->posted, posted, order) {
		ptrma_matcher_remove_posted(posted);
		posted->pattern = NULL;
		ptrma_list_append(receives, &posted->order);
	}
}

void ptrma_rx_queue_merge(struct ptrma_rx_queue *shared, struct ptrma_rx_queue *own)
{
	ptrma_backlogs_end(own);
	ptrma_backlogs_end(shared);
	shared->unexpected_count += own->unexpected_count;
	shared->unexpected_bytes += own->unexpected_bytes;
	own->unexpected_count = own->unexpected_bytes = 0;
	while (!ptrma_list_empty(&own->claimed))
		ptrma_list_append(&shared->claimed, ptrma_list_shift(&own->claimed));
	for (size_t i = 0; i < count_of(own->matchers); i++) {
		struct ptrma_matcher *from = &own->matchers[i], *to = &shared->matchers[i];
		struct ptrma_unexpected *message;
		struct ptrma_receive *receive;
		struct ptrma_list receives;

		ptrma_list_for_each (&from->unexpected, message, order) {
			ptrma_matcher_remove_unexpected(from, message);
			ptrma_matcher_add_unexpected(to, message);
		}
		ptrma_list_for_each (&from->posted, receive, posted.order)
			move_receive(receive, shared);
		/* Those of either queue may fit the other's messages, so all are posted anew. */
		ptrma_list_init(&receives);
		take_posted(to, &receives);
		take_posted(from, &receives);
		while (!ptrma_list_empty(&receives))
			match_or_post(
				shared, to,
				ptrma_list_pop(&receives, struct ptrma_receive, posted.order));
	}
}
