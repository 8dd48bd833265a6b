/* SPDX-License-Identifier: MIT */
/* Binding CQs and counters to the two directions of an endpoint or a context. */

#include "ofi/info.h"
#include "ofi/trigger.h"

static int bind_cq(struct ptrma_side *sides[2], struct ptrma_cq *cq, uint64_t flags)
{
	static const uint64_t directions[2] = { FI_TRANSMIT, FI_RECV };

	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT, FI_RECV or both");
	for (int i = 0; i < 2; i++) {
		if (sides[i] && (flags & directions[i]) && sides[i]->cq)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a CQ for this direction already");
	}
	for (int i = 0; i < 2; i++) {
		if (!sides[i] || !(flags & directions[i]))
			continue;
		sides[i]->cq = cq;
		sides[i]->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
		cq->bindings++;
	}
	return 0;
}

static int bind_cntr(struct ptrma_side *sides[2], struct ptrma_cntr *cntr, uint64_t flags)
{
	static const uint64_t counted[2 * PTRMA_COUNTED] = { FI_SEND,	     FI_READ,
							     FI_WRITE,	     FI_RECV,
							     FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct ptrma_cntr **places[2 * PTRMA_COUNTED];
	size_t count = 0;

	if (flags & ~(PTRMA_TX_MODIFIERS | PTRMA_RX_MODIFIERS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "unknown flags for binding a counter");
	for (size_t i = 0; i < count_of(counted); i++) {
		struct ptrma_side *side = sides[i / PTRMA_COUNTED];

		if (!side || !(flags & counted[i]))
			continue;
		places[count] = &side->counters[i % PTRMA_COUNTED];
		if (*places[count++])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a counter for this already");
	}
	cntr->bindings += count;
	while (count)
		*places[--count] = cntr;
	return 0;
}

int ptrma_bind_sides(struct ptrma_domain *domain, struct ptrma_side *tx, struct ptrma_side *rx,
		     struct fid *other, uint64_t flags)
{
	struct ptrma_side *sides[2] = { tx, rx };
	bool is_cq = other->fclass == FI_CLASS_CQ;

	if ((!is_cq && other->fclass != FI_CLASS_CNTR) || (!tx && !rx))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "this kind of object cannot be bound here");
	if ((is_cq ? ptrma_cq_of(other)->domain : ptrma_cntr_of(other)->domain) != domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL,
				  "the object to bind belongs to another domain");
	return is_cq ? bind_cq(sides, ptrma_cq_of(other), flags)
		     : bind_cntr(sides, ptrma_cntr_of(other), flags);
}

void ptrma_side_unbind(struct ptrma_domain *domain, struct ptrma_side *side)
{
	ptrma_works_drop_side(domain, side, true);
	if (side->cq)
		side->cq->bindings--;
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if (side->counters[i])
			side->counters[i]->bindings--;
	}
}

int ptrma_side_check_tx(const struct ptrma_side *tx, uint64_t caps)
{
	bool reported = tx->cq;

	for (int i = 0; i < PTRMA_COUNTED; i++)
		reported |= tx->counters[i] != NULL;
	if (!reported && (caps & PTRMA_TX_MODIFIERS))
		return PTRMA_FAIL(FI_ENOCQ, EP_CTRL,
				  "the endpoint has neither a transmit CQ nor a counter");
	return 0;
}

void ptrma_receiver_init(struct ptrma_receiver *receiver, struct ptrma_domain *domain)
{
	ptrma_inbox_init(&receiver->inbox, &domain->engine, &ptrma_receiver_upcalls);
	ptrma_list_init(&receiver->endpoints);
}

void ptrma_receiver_destroy(struct ptrma_receiver *receiver, struct ptrma_domain *domain)
{
	ptrma_inbox_destroy(&receiver->inbox);
	ptrma_side_unbind(domain, &receiver->side);
}
