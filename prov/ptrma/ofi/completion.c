/* SPDX-License-Identifier: MIT */
/* Turns what the engine reports into CQ entries and counter ticks. */

#include "ofi/ep.h"

#include <inttypes.h>
#include <stdlib.h>

/* How far a multi-receive buffer of tiny messages may fill a CQ past its limit. */
#define MULTI_RECV_SLACK PTRMA_MIB

static struct ptrma_ep *ep_of(struct ptrma_port *port)
{
	return container_of(port, struct ptrma_ep, port);
}

static void on_discard(struct ptrma_port *port, const struct ptrma_op *op)
{
	struct ptrma_cq *cq = ep_of(port)->tx.cq;

	if (cq)
		cq->reserved--;
}

static void on_complete(struct ptrma_port *port, const struct ptrma_op *op)
{
	struct ptrma_ep *ep = ep_of(port);
	uint64_t flags = ptrma_kind_flags(op->kind);
	enum ptrma_counted counted = flags & FI_READ ? PTRMA_COUNT_READ : PTRMA_COUNT_WRITE;

	on_discard(port, op);
	if (ep->tx.cq && ((op->flags & FI_COMPLETION) || op->status))
		*ptrma_cq_add(ep->tx.cq) =
			(struct ptrma_completion){ .entry = { op->context, flags },
						   .status = op->status,
						   .source = FI_ADDR_NOTAVAIL };
	ptrma_cntr_tick(ep->counters[flags & FI_SEND ? PTRMA_COUNT_SEND : counted], op->status);
}

static const struct ptrma_name *name_of(struct ptrma_port *port, fi_addr_t addr)
{
	return ptrma_av_name(ep_of(port)->av, addr);
}

static int event_room(struct ptrma_port *port)
{
	struct ptrma_cq *cq = ep_of(port)->rx.cq;

	if (!cq)
		return -FI_ENOCQ;
	if (ptrma_cq_has_room(cq))
		return 0;
	cq->wanted = true;
	return -FI_EAGAIN;
}

static fi_addr_t address_of(const struct ptrma_ep *ep, struct ptrma_source *source)
{
	return source && (ep->caps & FI_SOURCE) ? ptrma_av_find(ep->av, source) : FI_ADDR_NOTAVAIL;
}

static void on_served(struct ptrma_port *port, const struct ptrma_event *event)
{
	struct ptrma_ep *ep = ep_of(port);
	bool fetches = ptrma_kind_fetches(event->kind);
	uint64_t flags = (ptrma_kind_flags(event->kind) & (FI_RMA | FI_ATOMIC)) |
			 (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);

	if (event->has_cq_data)
		*ptrma_cq_add(ep->rx.cq) = (struct ptrma_completion){
			.entry = { .flags = flags | FI_REMOTE_CQ_DATA,
				   .len = event->len,
				   .data = event->cq_data },
			.source = address_of(ep, event->source),
		};
	ptrma_cntr_tick(ep->counters[fetches ? PTRMA_COUNT_REMOTE_READ : PTRMA_COUNT_REMOTE_WRITE],
			false);
}

static void on_region_written(void *counter)
{
	ptrma_cntr_tick(counter, false);
}

const struct ptrma_port_upcalls ptrma_ep_upcalls = {
	.complete = on_complete,
	.discard = on_discard,
	.name_of = name_of,
	.event_room = event_room,
	.served = on_served,
	.region_written = on_region_written,
};

static struct ptrma_ep *owner_of(struct ptrma_inbox *inbox)
{
	return container_of(inbox, struct ptrma_ep, inbox);
}

static bool reserve_receipt(struct ptrma_inbox *inbox)
{
	struct ptrma_cq *cq = owner_of(inbox)->rx.cq;

	if (cq && (cq->count >= cq->limit + MULTI_RECV_SLACK || !ptrma_cq_make_room(cq)))
		return false;
	if (cq)
		cq->reserved++;
	return true;
}

static void unreserve_receipt(struct ptrma_inbox *inbox)
{
	struct ptrma_cq *cq = owner_of(inbox)->rx.cq;

	if (cq)
		cq->reserved--;
}

static struct ptrma_completion entry_for(const struct ptrma_ep *ep,
					 const struct ptrma_receipt *receipt)
{
	struct ptrma_completion completion = {
		.entry = { receipt->context, receipt->releases ? FI_MULTI_RECV : 0, receipt->len,
			   receipt->buf, receipt->cq_data, receipt->tag },
		.status = receipt->status,
		.overflow = receipt->overflow,
		.source = address_of(ep, receipt->source),
	};

	if (receipt->has_message || receipt->status)
		completion.entry.flags |= FI_RECV | (receipt->tagged ? FI_TAGGED : FI_MSG);
	if (receipt->has_cq_data)
		completion.entry.flags |= FI_REMOTE_CQ_DATA;
	if (receipt->has_message && !receipt->status && completion.source == FI_ADDR_NOTAVAIL &&
	    (ep->caps & (FI_SOURCE | FI_SOURCE_ERR)) == (FI_SOURCE | FI_SOURCE_ERR)) {
		completion.status = PTRMA_UNKNOWN_SOURCE;
		completion.stranger = malloc(sizeof(*completion.stranger));
		if (completion.stranger)
			*completion.stranger = receipt->source->name;
	}
	return completion;
}

static void on_received(struct ptrma_inbox *inbox, const struct ptrma_receipt *receipt)
{
	struct ptrma_ep *ep = owner_of(inbox);

	unreserve_receipt(inbox);
	if (receipt->has_message && receipt->status)
		PTRMA_WARN(EP_DATA, "receiving a message of %" PRIu64 " bytes failed: %s",
			   receipt->len + receipt->overflow, ptrma_status_text(receipt->status));
	if (ep->rx.cq) {
		struct ptrma_completion completion = entry_for(ep, receipt);

		if (completion.status || receipt->releases || (receipt->flags & FI_COMPLETION))
			*ptrma_cq_add(ep->rx.cq) = completion;
	}
	/* A peek receives nothing. */
	if ((receipt->has_message || receipt->status) && !(receipt->flags & FI_PEEK))
		ptrma_cntr_tick(ep->counters[PTRMA_COUNT_RECV], receipt->status);
}

const struct ptrma_inbox_upcalls ptrma_ep_inbox_upcalls = {
	.reserve = reserve_receipt,
	.unreserve = unreserve_receipt,
	.received = on_received,
};
