/* SPDX-License-Identifier: MIT */
/* Turns what the core reports into CQ entries and counter ticks. */

#include "ofi/cm.h"
#include "ofi/trigger.h"

#include <inttypes.h>
#include <stdlib.h>

/* How far a multi-receive buffer of tiny messages, or a closing peer, may overfill a CQ. */
#define CQ_SLACK PTRMA_MIB

static struct ptrma_report report_for(void *context, uint64_t flags, bool last)
{
	if (flags & PTRMA_IS_TRIGGERED)
		return ptrma_trigger_completed(context, last);
	return (struct ptrma_report){ .context = context };
}

static struct ptrma_transmitter *transmitter_of(const struct ptrma_result *result)
{
	return container_of(result->tx, struct ptrma_transmitter, core);
}

static struct ptrma_report retire(const struct ptrma_result *result)
{
	struct ptrma_transmitter *tx = transmitter_of(result);

	assert(tx->outstanding && (!tx->binding.cq || tx->binding.cq->reserved));
	if (tx->binding.cq)
		tx->binding.cq->reserved--;
	if (!--tx->outstanding)
		ptrma_cond_wake(&tx->core.ep->domain->drained);
	return report_for(result->context, result->flags, true);
}

static void on_discard(const struct ptrma_result *result)
{
	retire(result);
}

PTRMA_SPECIALIZED static void on_complete(const struct ptrma_result *result)
{
	const struct ptrma_binding *tx = &transmitter_of(result)->binding;
	const struct ptrma_report report = retire(result);

	if (ptrma_complete(tx, result->kind, result->flags, &report, result->status))
		ptrma_complete_notify(tx);
	ptrma_cntr_tick(report.counter, result->status);
}

static const struct ptrma_name *name_of(struct ptrma_ep *core, fi_addr_t addr)
{
	return ptrma_av_name(ptrma_ofi_ep_of_core(core)->av, addr);
}

static struct ptrma_receiver *receiver_at(struct ptrma_ep *core, unsigned int context)
{
	return context < ptrma_ofi_ep_of_core(core)->rx_contexts
		       ? ptrma_ofi_ep_of_core(core)->receivers[context]
		       : NULL;
}

static struct ptrma_rx_queue *rx_queue_at(struct ptrma_ep *core, unsigned int context)
{
	struct ptrma_receiver *receiver = receiver_at(core, context);

	if (!(ptrma_ofi_ep_of_core(core)->ctx.caps & FI_RECV))
		return NULL;
	if (receiver && ptrma_ofi_ep_of_core(core)->shared_rx)
		receiver = ptrma_ofi_ep_of_core(core)->shared_rx->rx;
	return receiver ? &receiver->rx_queue : NULL;
}

static bool has_room_past_limit(struct ptrma_cq *cq)
{
	return ptrma_cq_count(cq) < cq->limit + CQ_SLACK && ptrma_cq_make_room(cq);
}

static int event_room(struct ptrma_ep *core, unsigned int context, bool overfill)
{
	const struct ptrma_receiver *receiver = receiver_at(core, context);
	struct ptrma_cq *cq = receiver ? receiver->binding.cq : NULL;

	if (!cq)
		return -FI_ENOCQ;
	if (overfill ? has_room_past_limit(cq) : ptrma_cq_has_room(cq))
		return 0;
	ptrma_cq_want_room(cq);
	/* Again, since a reader who has made room meanwhile did not know that it was wanted. */
	return !overfill && ptrma_cq_has_room(cq) ? 0 : -FI_EAGAIN;
}

static bool reports_sources(struct ptrma_ep *core)
{
	return core && (ptrma_ofi_ep_of_core(core)->ctx.caps & FI_SOURCE);
}

static fi_addr_t address_of(struct ptrma_ep *core, struct ptrma_peer *peer)
{
	if (!reports_sources(core) || !peer || !ptrma_ofi_ep_of_core(core)->av)
		return FI_ADDR_NOTAVAIL;
	return ptrma_av_find(ptrma_ofi_ep_of_core(core)->av, peer);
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
		ptrma_cq_add(receiver->binding.cq,
			     (struct ptrma_completion){
				     .entry = { .flags = flags | FI_REMOTE_CQ_DATA,
						.len = event->len,
						.data = event->cq_data },
				     .source = address_of(core, event->peer),
			     });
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
	.connected = ptrma_cm_connected,
	.disconnected = ptrma_cm_disconnected,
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
	++*(cq ? &cq->reserved : &receiver_of(rx_queue)->unreserved);
	return true;
}

static void unreserve_receipt(struct ptrma_rx_queue *rx_queue)
{
	if (reserving_cq(rx_queue))
		reserving_cq(rx_queue)->reserved--;
	else
		receiver_of(rx_queue)->unreserved--;
}

static struct ptrma_binding *binding_for(struct ptrma_receiver *receiver, struct ptrma_ep *core)
{
	if (!receiver->shared)
		return &receiver->binding;
	if (core && (ptrma_ofi_ep_of_core(core)->receiver.binding.cq || !receiver->binding.cq))
		return &ptrma_ofi_ep_of_core(core)->receiver.binding;
	if (receiver->binding.cq || ptrma_list_empty(&receiver->endpoints))
		return &receiver->binding;
	return &ptrma_list_first(&receiver->endpoints, struct ptrma_ofi_ep, shared_node)
			->receiver.binding;
}

static uint64_t flags_of(const struct ptrma_receipt *receipt)
{
	uint64_t flags = (receipt->releases ? FI_MULTI_RECV : 0) |
			 (receipt->has_cq_data ? FI_REMOTE_CQ_DATA : 0);

	if (receipt->has_message || receipt->status)
		flags |= FI_RECV | (receipt->tagged ? FI_TAGGED : FI_MSG);
	return flags;
}

/* Unless it was `asked` for, only a failure or the release of a buffer has an entry. */
static void write_entry(struct ptrma_cq *cq, const struct ptrma_receipt *receipt, void *context,
			bool asked, bool reserved)
{
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	enum ptrma_status status = receipt->status;
	struct ptrma_name *name = NULL;

	if (reports_sources(receipt->ep)) {
		source = address_of(receipt->ep, receipt->peer);
		if (!status && source == FI_ADDR_NOTAVAIL &&
		    (ptrma_ofi_ep_of_core(receipt->ep)->ctx.caps & FI_SOURCE_ERR))
			status = PTRMA_UNKNOWN_SOURCE;
	}
	if (!status && !receipt->releases && !asked)
		return;
	if (!reserved && !ptrma_cq_make_room(cq)) {
		PTRMA_WARN(CQ, "no memory for the completion of a shared receive");
		return;
	}
	if (status == PTRMA_UNKNOWN_SOURCE && (name = malloc(sizeof(*name))))
		*name = receipt->peer->name;
	*ptrma_cq_begin_entry(cq) =
		(struct ptrma_completion){ { context, flags_of(receipt), receipt->len, receipt->buf,
					     receipt->cq_data, receipt->tag },
					   status,
					   source,
					   receipt->overflow,
					   .unknown_name = name };
	if (ptrma_cq_end_entry(cq))
		ptrma_cq_notify(cq);
}

static void report_receipt(struct ptrma_rx_queue *rx_queue, const struct ptrma_receipt *receipt)
{
	struct ptrma_binding *binding = binding_for(receiver_of(rx_queue), receipt->ep);
	bool last = receipt->releases || !(receipt->flags & FI_MULTI_RECV);
	const struct ptrma_report report = report_for(receipt->context, receipt->flags, last);

	bool asked = ((receipt->flags | binding->forced_flags) & FI_COMPLETION) && !report.silent;

	unreserve_receipt(rx_queue);
	if (!rx_queue->remote_gets)
		ptrma_cond_wake(&rx_queue->domain->drained);
	if (PTRMA_UNLIKELY(receipt->status) && receipt->has_message)
		PTRMA_WARN(EP_DATA, "receiving a message of %" PRIu64 " bytes failed: %s",
			   receipt->len + receipt->overflow, ptrma_status_text(receipt->status));
	if (binding->cq)
		write_entry(binding->cq, receipt, report.context, asked,
			    !receiver_of(rx_queue)->shared);
	/* FI_PEEK and FI_DISCARD receive nothing. */
	if ((!receipt->has_message && !receipt->status) ||
	    (receipt->flags & (FI_PEEK | FI_DISCARD)))
		return;
	ptrma_cntr_tick(ptrma_report_counter(&report, binding, PTRMA_KIND_SEND), receipt->status);
	ptrma_cntr_tick(report.counter, receipt->status);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static void
report_any_receipt(struct ptrma_rx_queue *rx_queue, const struct ptrma_receipt *receipt)
{
	report_receipt(rx_queue, receipt);
}

/* The commonest, a whole message in an ordinary receive, gets a specialized copy. */
PTRMA_SPECIALIZED static void on_received(struct ptrma_rx_queue *rx_queue,
					  const struct ptrma_receipt *receipt)
{
	if (receipt->status || !receipt->has_message || (receipt->flags & ~FI_COMPLETION) ||
	    receiver_of(rx_queue)->shared) {
		report_any_receipt(rx_queue, receipt);
		return;
	}
	report_receipt(rx_queue, &(struct ptrma_receipt){ .context = receipt->context,
							  .flags = receipt->flags & FI_COMPLETION,
							  .tagged = receipt->tagged,
							  .has_message = true,
							  .has_cq_data = receipt->has_cq_data,
							  .buf = receipt->buf,
							  .len = receipt->len,
							  .tag = receipt->tag,
							  .cq_data = receipt->cq_data,
							  .peer = receipt->peer,
							  .ep = receipt->ep });
}

const struct ptrma_rx_queue_upcalls ptrma_receiver_upcalls = {
	.reserve = reserve_receipt,
	.unreserve = unreserve_receipt,
	.received = on_received,
};
