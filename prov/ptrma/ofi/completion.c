/* SPDX-License-Identifier: MIT */
/* Turns what the engine reports into CQ entries and counter ticks. */

#include "ofi/ep.h"

static struct ptrma_ep *ep_of(struct ptrma_port *port)
{
	return container_of(port, struct ptrma_ep, port);
}

static uint64_t class_of(enum ptrma_kind kind)
{
	return ptrma_kind_is_atomic(kind) ? FI_ATOMIC : FI_RMA;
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
	bool fetches = ptrma_kind_fetches(op->kind);

	on_discard(port, op);
	if (ep->tx.cq && ((op->flags & FI_COMPLETION) || op->status))
		*ptrma_cq_add(ep->tx.cq) = (struct ptrma_completion){
			.entry = { op->context,
				   class_of(op->kind) | (fetches ? FI_READ : FI_WRITE) },
			.status = op->status,
		};
	ptrma_cntr_tick(ep->counters[fetches ? PTRMA_COUNT_READ : PTRMA_COUNT_WRITE], op->status);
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

static void on_served(struct ptrma_port *port, const struct ptrma_event *event)
{
	struct ptrma_ep *ep = ep_of(port);
	bool fetches = ptrma_kind_fetches(event->kind);
	uint64_t flags = class_of(event->kind) | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);

	if (event->has_cq_data)
		*ptrma_cq_add(ep->rx.cq) = (struct ptrma_completion){
			.entry = { .flags = flags | FI_REMOTE_CQ_DATA,
				   .len = event->len,
				   .data = event->cq_data },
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
