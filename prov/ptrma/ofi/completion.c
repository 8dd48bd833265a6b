/* SPDX-License-Identifier: MIT */
/* Turns what the engine reports into CQ entries and counter ticks. */

#include "ofi/ep.h"
#include "ofi/trigger.h"

#include <inttypes.h>
#include <stdlib.h>

/* How far a multi-receive buffer of tiny messages, or a closing peer, may fill a CQ past its limit.
 */
#define CQ_SLACK PTRMA_MIB

static struct ptrma_ofi_ep *ep_of(struct ptrma_ep *core)
{
	return container_of(core, struct ptrma_ofi_ep, core);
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

static struct ptrma_work_report retire(struct ptrma_ep *core, const struct ptrma_op *op)
{
	struct ptrma_binding *tx = op->owner;

	if (tx->cq)
		tx->cq->reserved--;
	if (!--tx->outstanding)
		ptrma_cond_wake(&ep_of(core)->domain->drained);
	return report_for(op->context, op->flags, true);
}

static void on_discard(struct ptrma_ep *core, const struct ptrma_op *op)
{
	retire(core, op);
}

static inline void complete(struct ptrma_binding *tx, enum ptrma_kind kind, uint64_t op_flags,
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

void ptrma_binding_succeeded(struct ptrma_binding *tx, enum ptrma_kind kind, uint64_t flags,
			     void *context)
{
	complete(tx, kind, flags, &(struct ptrma_work_report){ .context = context }, PTRMA_OK);
}

PTRMA_SPECIALIZED static void on_complete(struct ptrma_ep *core, const struct ptrma_op *op)
{
	const struct ptrma_work_report report = retire(core, op);

	complete(op->owner, op->kind, op->flags, &report, op->status);
}

static const struct ptrma_name *name_of(struct ptrma_ep *core, fi_addr_t addr)
{
	return ptrma_av_name(ep_of(core)->av, addr);
}

static struct ptrma_receiver *receiver_at(struct ptrma_ep *core, unsigned int context)
{
	return context < PTRMA_CONTEXTS_MAX ? ep_of(core)->receivers[context] : NULL;
}

static struct ptrma_rx_queue *rx_queue_at(struct ptrma_ep *core, unsigned int context)
{
	struct ptrma_receiver *receiver = receiver_at(core, context);

	if (!(ep_of(core)->ctx.caps & FI_RECV))
		return NULL;
	if (receiver && ep_of(core)->shared_rx)
		receiver = ep_of(core)->shared_rx->rx;
	return receiver ? &receiver->rx_queue : NULL;
}

static bool has_room_past_limit(struct ptrma_cq *cq)
{
	return cq->count < cq->limit + CQ_SLACK && ptrma_cq_make_room(cq);
}

static int event_room(struct ptrma_ep *core, unsigned int context, bool overfill)
{
	const struct ptrma_receiver *receiver = receiver_at(core, context);
	struct ptrma_cq *cq = receiver ? receiver->binding.cq : NULL;

	if (!cq)
		return -FI_ENOCQ;
	if (overfill ? has_room_past_limit(cq) : ptrma_cq_has_room(cq))
		return 0;
	cq->wanted = true;
	return -FI_EAGAIN;
}

static fi_addr_t address_of(struct ptrma_ep *core, struct ptrma_peer *source)
{
	if (!core || !source || !(ep_of(core)->ctx.caps & FI_SOURCE))
		return FI_ADDR_NOTAVAIL;
	return ptrma_av_find(ep_of(core)->av, source);
}

static void on_served(struct ptrma_ep *core, const struct ptrma_event *event)
{
	struct ptrma_receiver *receiver = receiver_at(core, event->context);
	bool fetches = ptrma_kind_fetches(event->kind);
	uint64_t flags = (ptrma_kind_flags(event->kind) & (FI_RMA | FI_ATOMIC)) |
			 (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);

	if (!receiver)
		return;
	if (event->has_cq_data)
		*ptrma_cq_add(receiver->binding.cq) = (struct ptrma_completion){
			.entry = { .flags = flags | FI_REMOTE_CQ_DATA,
				   .len = event->len,
				   .data = event->cq_data },
			.source = address_of(core, event->peer),
		};
	ptrma_cntr_tick(
		receiver->binding.counters[fetches ? PTRMA_COUNT_READS : PTRMA_COUNT_WRITES],
		false);
}

static void on_region_written(void *counter)
{
	ptrma_cntr_tick(counter, false);
}

const struct ptrma_ep_upcalls ptrma_ofi_ep_upcalls = {
	.complete = on_complete,
	.discard = on_discard,
	.name_of = name_of,
	.rx_queue_at = rx_queue_at,
	.event_room = event_room,
	.served = on_served,
	.region_written = on_region_written,
};

static struct ptrma_receiver *receiver_of(struct ptrma_rx_queue *rx_queue)
{
	return container_of(rx_queue, struct ptrma_receiver, rx_queue);
}

static struct ptrma_cq *reserving_cq(struct ptrma_rx_queue *rx_queue)
{
	return receiver_of(rx_queue)->shared ? NULL : receiver_of(rx_queue)->binding.cq;
}

static bool reserve_receipt(struct ptrma_rx_queue *rx_queue)
{
	struct ptrma_cq *cq = reserving_cq(rx_queue);

	if (cq && !has_room_past_limit(cq))
		return false;
	if (cq)
		cq->reserved++;
	return true;
}

static void unreserve_receipt(struct ptrma_rx_queue *rx_queue)
{
	if (reserving_cq(rx_queue))
		reserving_cq(rx_queue)->reserved--;
}

static struct ptrma_binding *binding_for(struct ptrma_receiver *receiver, struct ptrma_ep *core)
{
	if (!receiver->shared)
		return &receiver->binding;
	if (core && (ep_of(core)->receiver.binding.cq || !receiver->binding.cq))
		return &ep_of(core)->receiver.binding;
	if (receiver->binding.cq || ptrma_list_empty(&receiver->endpoints))
		return &receiver->binding;
	return &ptrma_list_first(&receiver->endpoints, struct ptrma_ofi_ep, shared_node)
			->receiver.binding;
}

static bool reports_unknown_sources(struct ptrma_ep *core)
{
	return core &&
	       (ep_of(core)->ctx.caps & (FI_SOURCE | FI_SOURCE_ERR)) == (FI_SOURCE | FI_SOURCE_ERR);
}

static struct ptrma_completion entry_for(const struct ptrma_receipt *receipt, void *context)
{
	struct ptrma_completion completion = {
		.entry = { context, receipt->releases ? FI_MULTI_RECV : 0, receipt->len,
			   receipt->buf, receipt->cq_data, receipt->tag },
		.status = receipt->status,
		.overflow = receipt->overflow,
		.source = address_of(receipt->ep, receipt->peer),
	};

	if (receipt->has_message || receipt->status)
		completion.entry.flags |= FI_RECV | (receipt->tagged ? FI_TAGGED : FI_MSG);
	if (receipt->has_cq_data)
		completion.entry.flags |= FI_REMOTE_CQ_DATA;
	if (!receipt->status && completion.source == FI_ADDR_NOTAVAIL &&
	    reports_unknown_sources(receipt->ep))
		completion.status = PTRMA_UNKNOWN_SOURCE;
	return completion;
}

static void write_entry(struct ptrma_cq *cq, struct ptrma_completion completion,
			const struct ptrma_peer *source)
{
	/* Only a shared receiver has reserved nothing. */
	if (!ptrma_cq_make_room(cq)) {
		PTRMA_WARN(CQ, "no memory for the completion of a shared receive");
		return;
	}
	if (completion.status == PTRMA_UNKNOWN_SOURCE &&
	    (completion.unknown_name = malloc(sizeof(*completion.unknown_name))))
		*completion.unknown_name = source->name;
	*ptrma_cq_add(cq) = completion;
}

static void on_received(struct ptrma_rx_queue *rx_queue, const struct ptrma_receipt *receipt)
{
	struct ptrma_binding *binding = binding_for(receiver_of(rx_queue), receipt->ep);
	bool last = receipt->releases || !(receipt->flags & FI_MULTI_RECV);
	const struct ptrma_work_report report = report_for(receipt->context, receipt->flags, last);
	const struct ptrma_completion completion = entry_for(receipt, report.context);
	bool asked = ((receipt->flags | binding->forced_flags) & FI_COMPLETION) && !report.silent;

	unreserve_receipt(rx_queue);
	if (!rx_queue->remote_gets)
		ptrma_cond_wake(
			&container_of(rx_queue->domain, struct ptrma_ofi_domain, core)->drained);
	if (receipt->has_message && receipt->status)
		PTRMA_WARN(EP_DATA, "receiving a message of %" PRIu64 " bytes failed: %s",
			   receipt->len + receipt->overflow, ptrma_status_text(receipt->status));
	if (binding->cq && (completion.status || receipt->releases || asked))
		write_entry(binding->cq, completion, receipt->peer);
	/* These two receive nothing. */
	if ((receipt->has_message || receipt->status) && !(receipt->flags & (FI_PEEK | FI_DISCARD)))
		tick(&report, binding->counters[PTRMA_COUNT_MESSAGES], receipt->status);
}

const struct ptrma_rx_queue_upcalls ptrma_receiver_upcalls = {
	.reserve = reserve_receipt,
	.unreserve = unreserve_receipt,
	.received = on_received,
};
