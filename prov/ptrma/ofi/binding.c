/* SPDX-License-Identifier: MIT */
/* Binds CQs and counters to the two directions of an endpoint or a context, and enables it. */

#include "ofi/info.h"
#include "ofi/trigger.h"

static int bind_cq(struct ptrma_binding *bindings[2], struct ptrma_cq *cq, uint64_t flags)
{
	static const uint64_t directions[2] = { FI_TRANSMIT, FI_RECV };

	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT, FI_RECV or both");
	for (int i = 0; i < 2; i++) {
		if (bindings[i] && (flags & directions[i]) && bindings[i]->cq)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a CQ for this direction already");
	}
	for (int i = 0; i < 2; i++) {
		if (!bindings[i] || !(flags & directions[i]))
			continue;
		bindings[i]->cq = cq;
		bindings[i]->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
		cq->bindings++;
	}
	return 0;
}

static int bind_cntr(struct ptrma_binding *bindings[2], struct ptrma_cntr *cntr, uint64_t flags)
{
	static const uint64_t counted[2 * PTRMA_COUNTED] = { FI_SEND,	     FI_READ,
							     FI_WRITE,	     FI_RECV,
							     FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct ptrma_cntr **places[2 * PTRMA_COUNTED];
	size_t count = 0;

	if (flags & ~(PTRMA_TX_MODIFIERS | PTRMA_RX_MODIFIERS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "unknown flags for binding a counter");
	for (size_t i = 0; i < count_of(counted); i++) {
		struct ptrma_binding *binding = bindings[i / PTRMA_COUNTED];

		if (!binding || !(flags & counted[i]))
			continue;
		places[count] = &binding->counters[i % PTRMA_COUNTED];
		if (*places[count++])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a counter for this already");
	}
	cntr->bindings += count;
	while (count)
		*places[--count] = cntr;
	return 0;
}

int ptrma_bind(struct ptrma_ofi_domain *domain, struct ptrma_binding *tx, struct ptrma_binding *rx,
	       struct fid *other, uint64_t flags)
{
	struct ptrma_binding *bindings[2] = { tx, rx };
	bool is_cq = other->fclass == FI_CLASS_CQ;

	if ((!is_cq && other->fclass != FI_CLASS_CNTR) || (!tx && !rx))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "this kind of object cannot be bound here");
	if ((is_cq ? ptrma_cq_of(other)->domain : ptrma_cntr_of(other)->domain) != domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL,
				  "the object to bind belongs to another domain");
	return is_cq ? bind_cq(bindings, ptrma_cq_of(other), flags)
		     : bind_cntr(bindings, ptrma_cntr_of(other), flags);
}

void ptrma_binding_unbind(struct ptrma_ofi_domain *domain, struct ptrma_binding *binding)
{
	ptrma_triggers_drop_binding(domain, binding, true);
	if (binding->cq)
		binding->cq->bindings--;
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if (binding->counters[i])
			binding->counters[i]->bindings--;
	}
}

int ptrma_binding_check_tx(const struct ptrma_binding *tx, uint64_t caps)
{
	bool reported = tx->cq;

	for (int i = 0; i < PTRMA_COUNTED; i++)
		reported |= tx->counters[i] != NULL;
	if (!reported && (caps & PTRMA_TX_MODIFIERS))
		return PTRMA_FAIL(FI_ENOCQ, EP_CTRL,
				  "the endpoint has neither a transmit CQ nor a counter");
	return 0;
}

void ptrma_transmitter_await_local(struct ptrma_transmitter *tx, struct ptrma_ofi_domain *domain)
{
	ptrma_cache_unbind_all(&tx->core.handles);
	while (tx->notifying)
		ptrma_cond_wait(&domain->core.drained, &domain->core.lock, PTRMA_NEVER);
}

void ptrma_receiver_init(struct ptrma_receiver *receiver, struct ptrma_ofi_domain *domain)
{
	ptrma_rx_queue_init(&receiver->rx_queue, &domain->core, &ptrma_receiver_upcalls);
	ptrma_list_init(&receiver->endpoints);
}

void ptrma_receiver_destroy(struct ptrma_receiver *receiver, struct ptrma_ofi_domain *domain)
{
	ptrma_rx_queue_destroy(&receiver->rx_queue);
	ptrma_binding_unbind(domain, &receiver->binding);
}

int ptrma_ofi_ep_enable(struct ptrma_ctx *ctx)
{
	struct ptrma_ofi_ep *ep = ctx->ep;
	struct ptrma_cntr *const *remote = ep->receiver.binding.counters;
	/* A context with a remote counter may be opened after a peer has connected. */
	bool counts_access = ctx->rx ? remote[PTRMA_COUNT_READS] || remote[PTRMA_COUNT_WRITES]
				     : ctx->caps & FI_RMA_EVENT;
	int ret = ep->av ? 0 : PTRMA_FAIL(FI_ENOAV, EP_CTRL, "the endpoint has no address vector");

	if (!ret && ctx->tx)
		ret = ptrma_binding_check_tx(&ep->tx.binding, ctx->caps);
	if (ret)
		return ret;
	ep->core.listener.asks_names = ctx->caps & FI_SOURCE_ERR;
	ep->core.listener.tells_name = ctx->caps & FI_SEND;
	ret = ptrma_ep_enable(&ep->core, counts_access);
	ctx->enabled = !ret;
	if (!ret && ep->shared_rx)
		ep->shared_rx->enabled = true;
	return ret;
}
