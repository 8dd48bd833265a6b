/* SPDX-License-Identifier: MIT */
/* Turns what the engine reports into CQ entries and counter ticks. */

#include "ofi/ep.h"
#include "ofi/trigger.h"

#include <inttypes.h>
#include <stdlib.h>

/* How far a multi-receive buffer of tiny messages, or a closing peer, may fill a CQ past its limit.
 */
#define CQ_SLACK PTRMA_MIB

static struct ptrma_ep *ep_of(struct ptrma_port *port)
{
	return container_of(port, struct ptrma_ep, port);
}

static struct ptrma_work_report report_for(void *context, uint64_t flags, bool last)
{
	if (flags & PTRMA_IS_WORK)
		return ptrma_work_completed(context, last);
	return (struct ptrma_work_report){ .context = context };
}

static void tick(const struct ptrma_work_report *report, struct ptrma_cntr *own, bool failed)
{
	if (!report->silent && own != report->counter)
		ptrma_cntr_tick(own, failed);
	ptrma_cntr_tick(report->counter, failed);
}

static struct ptrma_work_report retire(struct ptrma_port *port, const struct ptrma_op *op)
{
	struct ptrma_side *tx = op->owner;

	if (tx->cq)
		tx->cq->reserved--;
	if (!--tx->outstanding)
		ptrma_cond_wake(&ep_of(port)->domain->drained);
	return report_for(op->context, op->flags, true);
}

static void on_discard(struct ptrma_port *port, const struct ptrma_op *op)
{
	retire(port, op);
}

static inline void complete(struct ptrma_side *tx, enum ptrma_kind kind, uint64_t op_flags,
			    const struct ptrma_work_report *report, enum ptrma_status status)
{
	uint64_t flags = ptrma_kind_flags(kind);
	enum ptrma_counted counted = flags & FI_READ ? PTRMA_COUNT_READS : PTRMA_COUNT_WRITES;

	if (tx->cq && (status || ((op_flags & FI_COMPLETION) && !report->silent)))
		*ptrma_cq_add(tx->cq) =
			(struct ptrma_completion){ .entry = { report->context, .flags = flags },
						   .status = status,
						   .source = FI_ADDR_NOTAVAIL };
	tick(report, tx->counters[flags & FI_SEND ? PTRMA_COUNT_MESSAGES : counted], status);
}

void ptrma_side_succeeded(struct ptrma_side *tx, enum ptrma_kind kind, uint64_t flags,
			  void *context)
{
	complete(tx, kind, flags, &(struct ptrma_work_report){ .context = context }, PTRMA_OK);
}

PTRMA_SPECIALIZED static void on_complete(struct ptrma_port *port, const struct ptrma_op *op)
{
	const struct ptrma_work_report report = retire(port, op);

	complete(op->owner, op->kind, op->flags, &report, op->status);
}

static const struct ptrma_name *name_of(struct ptrma_port *port, fi_addr_t addr)
{
	return ptrma_av_name(ep_of(port)->av, addr);
}

static struct ptrma_receiver *receiver_at(struct ptrma_port *port, unsigned int context)
{
	return context < PTRMA_CONTEXTS_MAX ? ep_of(port)->receivers[context] : NULL;
}

static struct ptrma_inbox *inbox_at(struct ptrma_port *port, unsigned int context)
{
	struct ptrma_receiver *receiver = receiver_at(port, context);

	if (!(ep_of(port)->handle.caps & FI_RECV))
		return NULL;
	if (receiver && ep_of(port)->shared_rx)
		receiver = ep_of(port)->shared_rx->rx;
	return receiver ? &receiver->inbox : NULL;
}

static bool has_room_past_limit(struct ptrma_cq *cq)
{
	return cq->count < cq->limit + CQ_SLACK && ptrma_cq_make_room(cq);
}

static int event_room(struct ptrma_port *port, unsigned int context, bool overfill)
{
	const struct ptrma_receiver *receiver = receiver_at(port, context);
	struct ptrma_cq *cq = receiver ? receiver->side.cq : NULL;

	if (!cq)
		return -FI_ENOCQ;
	if (overfill ? has_room_past_limit(cq) : ptrma_cq_has_room(cq))
		return 0;
	cq->wanted = true;
	return -FI_EAGAIN;
}

static fi_addr_t address_of(struct ptrma_port *port, struct ptrma_source *source)
{
	if (!port || !source || !(ep_of(port)->handle.caps & FI_SOURCE))
		return FI_ADDR_NOTAVAIL;
	return ptrma_av_find(ep_of(port)->av, source);
}

static void on_served(struct ptrma_port *port, const struct ptrma_event *event)
{
	struct ptrma_receiver *receiver = receiver_at(port, event->context);
	bool fetches = ptrma_kind_fetches(event->kind);
	uint64_t flags = (ptrma_kind_flags(event->kind) & (FI_RMA | FI_ATOMIC)) |
			 (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);

	if (!receiver)
		return;
	if (event->has_cq_data)
		*ptrma_cq_add(receiver->side.cq) = (struct ptrma_completion){
			.entry = { .flags = flags | FI_REMOTE_CQ_DATA,
				   .len = event->len,
				   .data = event->cq_data },
			.source = address_of(port, event->source),
		};
	ptrma_cntr_tick(receiver->side.counters[fetches ? PTRMA_COUNT_READS : PTRMA_COUNT_WRITES],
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
	.inbox_at = inbox_at,
	.event_room = event_room,
	.served = on_served,
	.region_written = on_region_written,
};

static struct ptrma_receiver *receiver_of(struct ptrma_inbox *inbox)
{
	return container_of(inbox, struct ptrma_receiver, inbox);
}

static struct ptrma_cq *reserving_cq(struct ptrma_inbox *inbox)
{
	return receiver_of(inbox)->shared ? NULL : receiver_of(inbox)->side.cq;
}

static bool reserve_receipt(struct ptrma_inbox *inbox)
{
	struct ptrma_cq *cq = reserving_cq(inbox);

	if (cq && !has_room_past_limit(cq))
		return false;
	if (cq)
		cq->reserved++;
	return true;
}

static void unreserve_receipt(struct ptrma_inbox *inbox)
{
	if (reserving_cq(inbox))
		reserving_cq(inbox)->reserved--;
}

static struct ptrma_side *side_for(struct ptrma_receiver *receiver, struct ptrma_port *port)
{
	if (!receiver->shared)
		return &receiver->side;
	if (port && (ep_of(port)->receiver.side.cq || !receiver->side.cq))
		return &ep_of(port)->receiver.side;
	if (receiver->side.cq || ptrma_list_empty(&receiver->endpoints))
		return &receiver->side;
	return &ptrma_list_first(&receiver->endpoints, struct ptrma_ep, shared_node)->receiver.side;
}

static bool reports_strangers(struct ptrma_port *port)
{
	return port && (ep_of(port)->handle.caps & (FI_SOURCE | FI_SOURCE_ERR)) ==
			       (FI_SOURCE | FI_SOURCE_ERR);
}

static struct ptrma_completion entry_for(const struct ptrma_receipt *receipt, void *context)
{
	struct ptrma_completion completion = {
		.entry = { context, receipt->releases ? FI_MULTI_RECV : 0, receipt->len,
			   receipt->buf, receipt->cq_data, receipt->tag },
		.status = receipt->status,
		.overflow = receipt->overflow,
		.source = address_of(receipt->port, receipt->source),
	};

	if (receipt->has_message || receipt->status)
		completion.entry.flags |= FI_RECV | (receipt->tagged ? FI_TAGGED : FI_MSG);
	if (receipt->has_cq_data)
		completion.entry.flags |= FI_REMOTE_CQ_DATA;
	if (!receipt->status && completion.source == FI_ADDR_NOTAVAIL &&
	    reports_strangers(receipt->port))
		completion.status = PTRMA_UNKNOWN_SOURCE;
	return completion;
}

static void write_entry(struct ptrma_cq *cq, struct ptrma_completion completion,
			const struct ptrma_source *source)
{
	/* Only a shared receiver has reserved nothing. */
	if (!ptrma_cq_make_room(cq)) {
		PTRMA_WARN(CQ, "no memory for the completion of a shared receive");
		return;
	}
	if (completion.status == PTRMA_UNKNOWN_SOURCE &&
	    (completion.stranger = malloc(sizeof(*completion.stranger))))
		*completion.stranger = source->name;
	*ptrma_cq_add(cq) = completion;
}

static void on_received(struct ptrma_inbox *inbox, const struct ptrma_receipt *receipt)
{
	struct ptrma_side *side = side_for(receiver_of(inbox), receipt->port);
	bool last = receipt->releases || !(receipt->flags & FI_MULTI_RECV);
	const struct ptrma_work_report report = report_for(receipt->context, receipt->flags, last);
	const struct ptrma_completion completion = entry_for(receipt, report.context);
	bool asked = ((receipt->flags | side->forced_flags) & FI_COMPLETION) && !report.silent;

	unreserve_receipt(inbox);
	if (!inbox->pulls)
		ptrma_cond_wake(&container_of(inbox->engine, struct ptrma_domain, engine)->drained);
	if (receipt->has_message && receipt->status)
		PTRMA_WARN(EP_DATA, "receiving a message of %" PRIu64 " bytes failed: %s",
			   receipt->len + receipt->overflow, ptrma_status_text(receipt->status));
	if (side->cq && (completion.status || receipt->releases || asked))
		write_entry(side->cq, completion, receipt->source);
	/* These two receive nothing. */
	if ((receipt->has_message || receipt->status) && !(receipt->flags & (FI_PEEK | FI_DISCARD)))
		tick(&report, side->counters[PTRMA_COUNT_MESSAGES], receipt->status);
}

const struct ptrma_inbox_upcalls ptrma_receiver_upcalls = {
	.reserve = reserve_receipt,
	.unreserve = unreserve_receipt,
	.received = on_received,
};
