/* SPDX-License-Identifier: MIT */
#include "core/rx_queue.h"

#include "core/conn.h"
#include "core/receive.h"
#include "util/log.h"

#include <stdlib.h>

#define DEFAULT_MIN_MULTI_RECV 64
/* A sender with less than this waiting here is not the one who floods. */
#define FAIR_SHARE (64 * PTRMA_KIB)

/* On the heap, so that its frame and its credit are free at once. */
struct unexpected {
	struct ptrma_arrived arrived; /* once claimed, `order` links it in the claimed list */
	struct ptrma_envelope envelope;
	struct ptrma_list lent; /* among its lender's */
	void *claimant;
	char payload[];
};

void ptrma_inbox_init(struct ptrma_inbox *inbox, struct ptrma_engine *engine,
		      const struct ptrma_inbox_upcalls *up)
{
	*inbox = (struct ptrma_inbox){ .engine = engine,
				       .up = up,
				       .min_multi_recv = DEFAULT_MIN_MULTI_RECV };
	for (size_t i = 0; i < count_of(inbox->matchers); i++)
		ptrma_matcher_init(&inbox->matchers[i]);
	ptrma_list_init(&inbox->claimed);
	ptrma_list_init(&inbox->spare);
}

static size_t size_of(const struct unexpected *message)
{
	return sizeof(*message) + message->envelope.payload_len;
}

static uint64_t fair_share(const struct ptrma_engine *engine)
{
	return ptrma_min(FAIR_SHARE, engine->env.params.unexpected_size / 2);
}

static void relieve_peer(struct ptrma_peer *peer)
{
	struct ptrma_message *note = ptrma_message_new(0);

	peer->target.crowded = false;
	/* Then the answer to its next message tells it. */
	if (!note)
		return;
	note->peer = peer;
	note->id = PTRMA_LOAN_RELIEF;
	ptrma_control_return_loan(note, PTRMA_PATH_SELF_QUEUED);
}

/*
 * A sender would hear that its backlog is gone only after lending one more message, and a program
 * that relies on a small send to complete by itself would hang on that one.
 */
static void relieve(struct ptrma_engine *engine, struct ptrma_source *source)
{
	struct ptrma_port *port;
	struct ptrma_peer *peer;

	source->backlogged = false;
	ptrma_list_for_each (&engine->ports, port, node) {
		if (port->stats.unexpected_high_water <= engine->env.params.unexpected_size)
			continue;
		ptrma_list_for_each (&port->peers, peer, node) {
			if (peer->source == source && peer->conn)
				relieve_peer(peer);
		}
	}
}

PTRMA_OUT_OF_LINE static void forget(struct ptrma_inbox *inbox, struct unexpected *message)
{
	struct ptrma_source *source = message->envelope.source;

	inbox->unexpected_count--;
	inbox->unexpected_bytes -= size_of(message);
	source->unexpected_bytes -= size_of(message);
	if (source->backlogged && source->unexpected_bytes <= fair_share(inbox->engine) / 2 &&
	    !inbox->closing)
		relieve(inbox->engine, source);
	ptrma_source_put(&inbox->engine->sources, source);
	ptrma_list_remove(&message->lent);
	free(message);
}

static void discard(struct ptrma_inbox *inbox, struct unexpected *message)
{
	ptrma_envelope_discard(&message->envelope);
	forget(inbox, message);
}

void ptrma_inbox_forget_port(struct ptrma_inbox *inbox, const struct ptrma_port *port)
{
	struct unexpected *message;

	for (size_t i = 0; i < count_of(inbox->matchers); i++) {
		ptrma_list_for_each (&inbox->matchers[i].arrived, message, arrived.order) {
			if (port && message->envelope.port != port)
				continue;
			ptrma_matcher_remove_arrived(&inbox->matchers[i], &message->arrived);
			discard(inbox, message);
		}
	}
	ptrma_list_for_each (&inbox->claimed, message, arrived.order) {
		if (port && message->envelope.port != port)
			continue;
		ptrma_list_remove(&message->arrived.order);
		discard(inbox, message);
	}
}

void ptrma_inbox_destroy(struct ptrma_inbox *inbox)
{
	inbox->closing = true;
	ptrma_inbox_forget_port(inbox, NULL);
	for (size_t i = 0; i < count_of(inbox->matchers); i++) {
		struct ptrma_matcher *matcher = &inbox->matchers[i];

		while (!ptrma_list_empty(&matcher->wanted))
			ptrma_receive_retire(ptrma_list_first(&matcher->wanted,
							      struct ptrma_receive, wanted.order),
					     PTRMA_CANCELED);
		ptrma_matcher_destroy(matcher);
	}
	while (!ptrma_list_empty(&inbox->spare))
		free(ptrma_list_pop(&inbox->spare, struct ptrma_receive, wanted.order));
}

PTRMA_OUT_OF_LINE static enum ptrma_status keep(struct ptrma_inbox *inbox,
						struct ptrma_matcher *matcher,
						const struct ptrma_envelope *envelope)
{
	struct unexpected *message;

	if (inbox->unexpected_count >= inbox->engine->env.params.unexpected_count)
		return PTRMA_FLOODED;
	message = malloc(sizeof(*message) + envelope->payload_len);
	if (!message)
		return PTRMA_NO_MEMORY;
	message->arrived.tag = envelope->tag;
	message->arrived.source = envelope->source;
	message->envelope = *envelope;
	message->envelope.payload = message->payload;
	ptrma_copy(message->payload, envelope->payload, envelope->payload_len);
	ptrma_list_init(&message->lent);
	if (envelope->lender)
		ptrma_list_append(&envelope->lender->borrowed, &message->lent);
	ptrma_matcher_add_arrived(matcher, &message->arrived);
	envelope->source->references++;
	envelope->source->unexpected_bytes += size_of(message);
	if (envelope->source->unexpected_bytes > fair_share(inbox->engine))
		envelope->source->backlogged = true;
	inbox->unexpected_count++;
	inbox->unexpected_bytes += size_of(message);
	envelope->port->stats.messages_unexpected++;
	envelope->port->stats.unexpected_high_water =
		ptrma_max(envelope->port->stats.unexpected_high_water, inbox->unexpected_bytes);
	return PTRMA_OK;
}

/* `spans` is room for a copy, as a peer can still write to a shared ring. */
static bool read_loan(struct ptrma_envelope *envelope, struct ptrma_span *spans)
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

/* The oldest receive that fits, by whichever address it names the source. */
static struct ptrma_wanted *find_wanted(struct ptrma_matcher *matcher, uint64_t tag,
					const struct ptrma_source *source)
{
	struct ptrma_wanted *best = ptrma_matcher_find_wanted(matcher, tag, source);

	for (const struct ptrma_source *alias = source->aliases; alias; alias = alias->next_alias) {
		struct ptrma_wanted *wanted = ptrma_matcher_find_wanted(matcher, tag, alias);

		if (wanted && (!best || wanted->ticket < best->ticket))
			best = wanted;
	}
	return best;
}

enum ptrma_status ptrma_inbox_arrive(struct ptrma_inbox *inbox, struct ptrma_peer *peer,
				     const struct ptrma_request *request, const char *payload)
{
	struct ptrma_matcher *matcher = &inbox->matchers[request->kind == PTRMA_KIND_TAGGED_SEND];
	struct ptrma_span spans[PTRMA_IOV_LIMIT];
	struct ptrma_envelope envelope = {
		.port = peer->port,
		.source = peer->source,
		.tag = request->key,
		.len = request->len,
		.cq_data = request->cq_data,
		.has_cq_data = request->flags & PTRMA_REQUEST_CQ_DATA,
		.lender = request->flags & PTRMA_REQUEST_LOAN ? peer : NULL,
		.loan = request->addr,
		.payload = payload,
		.payload_len = request->len,
	};

	if (!envelope.source || (envelope.lender && !read_loan(&envelope, spans)))
		return PTRMA_PROTOCOL;
	for (struct ptrma_wanted *wanted;
	     (wanted = find_wanted(matcher, envelope.tag, envelope.source));) {
		struct ptrma_receive *receive = container_of(wanted, struct ptrma_receive, wanted);

		if (ptrma_receive_admit(receive, &envelope)) {
			ptrma_receive_fill(receive, &envelope);
			return PTRMA_OK;
		}
	}
	return keep(inbox, matcher, &envelope);
}

bool ptrma_inbox_crowded(const struct ptrma_inbox *inbox, const struct ptrma_source *source)
{
	return inbox->unexpected_bytes > inbox->engine->env.params.unexpected_size && source &&
	       source->unexpected_bytes > fair_share(inbox->engine);
}

void ptrma_inbox_lender_lost(struct ptrma_peer *peer, enum ptrma_status status)
{
	while (!ptrma_list_empty(&peer->borrowed)) {
		struct unexpected *message =
			ptrma_list_pop(&peer->borrowed, struct unexpected, lent);

		message->envelope.lender = NULL;
		message->envelope.status = status;
	}
}

static struct unexpected *find_unexpected(struct ptrma_matcher *matcher,
					  const struct ptrma_wanted *wanted)
{
	const struct ptrma_source *source = wanted->source;
	struct ptrma_arrived *arrived = ptrma_matcher_find_arrived(matcher, wanted);

	if (!arrived && source && source->primary)
		arrived = ptrma_matcher_find_arrived(
			matcher, &(struct ptrma_wanted){ .tag = wanted->tag,
							 .ignore = wanted->ignore,
							 .source = source->primary });
	return arrived ? container_of(arrived, struct unexpected, arrived) : NULL;
}

/* Tells of a message, or that there is none, without moving data. */
static void describe(struct ptrma_inbox *inbox, const struct ptrma_receive_attr *attr,
		     const struct unexpected *message)
{
	struct ptrma_receipt receipt = { .status = PTRMA_NO_MESSAGE, .tag = attr->tag };

	if (message)
		receipt = ptrma_envelope_receipt(&message->envelope);
	if (message && attr->source)
		receipt.source = attr->source;
	receipt.context = attr->context;
	receipt.flags = attr->flags;
	receipt.tagged = attr->tagged;
	inbox->up->received(inbox, &receipt);
}

PTRMA_OUT_OF_LINE static void peek(struct ptrma_inbox *inbox, const struct ptrma_receive_attr *attr)
{
	const struct ptrma_wanted wanted = { .tag = attr->tag,
					     .ignore = attr->ignore,
					     .source = attr->source };
	struct ptrma_matcher *matcher = &inbox->matchers[attr->tagged];
	struct unexpected *message = find_unexpected(matcher, &wanted);

	describe(inbox, attr, message);
	if (!message || !(attr->flags & (FI_CLAIM | FI_DISCARD)))
		return;
	ptrma_matcher_remove_arrived(matcher, &message->arrived);
	if (attr->flags & FI_DISCARD) {
		discard(inbox, message);
	} else {
		message->claimant = attr->context;
		ptrma_list_append(&inbox->claimed, &message->arrived.order);
	}
}

static int no_memory(void)
{
	return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a receive");
}

PTRMA_OUT_OF_LINE static int take_claimed(struct ptrma_inbox *inbox,
					  const struct ptrma_receive_attr *attr)
{
	struct ptrma_receive *receive;
	struct unexpected *message;

	ptrma_list_for_each (&inbox->claimed, message, arrived.order) {
		if (message->claimant != attr->context)
			continue;
		if (attr->flags & FI_DISCARD) {
			describe(inbox, attr, message);
			ptrma_envelope_discard(&message->envelope);
		} else if ((receive = ptrma_receive_new(inbox, attr))) {
			ptrma_receive_fill(receive, &message->envelope);
		} else {
			return no_memory();
		}
		ptrma_list_remove(&message->arrived.order);
		forget(inbox, message);
		return 0;
	}
	return PTRMA_FAIL(FI_EINVAL, EP_DATA, "no message was claimed with this context");
}

int ptrma_inbox_post(struct ptrma_inbox *inbox, const struct ptrma_receive_attr *attr)
{
	struct ptrma_matcher *matcher = &inbox->matchers[attr->tagged];
	struct ptrma_receive *receive;

	if (attr->flags & FI_PEEK) {
		peek(inbox, attr);
		return 0;
	}
	if (attr->flags & FI_CLAIM)
		return take_claimed(inbox, attr);
	receive = ptrma_receive_new(inbox, attr);
	if (!receive)
		return no_memory();
	for (struct unexpected *message; (message = find_unexpected(matcher, &receive->wanted));) {
		bool takes_more;

		if (!ptrma_receive_admit(receive, &message->envelope))
			return 0;
		ptrma_matcher_remove_arrived(matcher, &message->arrived);
		takes_more = ptrma_receive_fill(receive, &message->envelope);
		forget(inbox, message);
		if (!takes_more)
			return 0;
	}
	ptrma_matcher_add_wanted(matcher, &receive->wanted);
	return 0;
}

bool ptrma_inbox_cancel(struct ptrma_inbox *inbox, void *context)
{
	struct ptrma_receive *receive;

	for (size_t i = 0; i < count_of(inbox->matchers); i++) {
		ptrma_list_for_each (&inbox->matchers[i].wanted, receive, wanted.order) {
			if (receive->context == context) {
				ptrma_receive_retire(receive, PTRMA_CANCELED);
				return true;
			}
		}
	}
	return false;
}
