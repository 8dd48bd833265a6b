/* SPDX-License-Identifier: MIT */
/* Binds CQs and counters to the two directions of an endpoint or a context, and enables it. */

#include "ofi/info.h"
#include "ofi/trigger.h"

/* Its two directions, of which either may be NULL. */
struct sides {
	struct ptrma_binding *tx, *rx;
};

/* An endpoint reports for itself, also if its receives are shared. */
static struct sides sides_of(struct ptrma_ctx *ctx)
{
	struct ptrma_receiver *rx =
		ctx->rx && ctx->rx->shared && ctx->ep ? &ctx->ep->receiver : ctx->rx;

	return (struct sides){ ctx->tx ? &ctx->tx->binding : NULL, rx ? &rx->binding : NULL };
}

/*
 * The local path reads the transmit binding without the mutex, so this drives it out. A window's
 * handles are made for the endpoint's own binding, and cannot be reached from here.
 */
static int prepare_transmitter(struct ptrma_ctx *ctx)
{
	if (ctx->tx == &ctx->ep->tx && ctx->ep->windows)
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "bind it before opening a window on the endpoint");
	ptrma_cache_unbind_all(&ctx->tx->core.handles);
	return 0;
}

/* Whether operations may be under way that would give back room in a CQ which they never took. */
static bool has_unreserved(const struct ptrma_ctx *ctx, const struct ptrma_binding *binding)
{
	if (ctx->tx && binding == &ctx->tx->binding)
		return binding->unreserved || ctx->tx->outstanding;
	return binding->unreserved && ctx->ep;
}

static int bind_cq(struct ptrma_ctx *ctx, struct ptrma_cq *cq, uint64_t flags)
{
	const struct sides sides = sides_of(ctx);
	struct ptrma_binding *bindings[2] = { flags & FI_TRANSMIT ? sides.tx : NULL,
					      flags & FI_RECV ? sides.rx : NULL };
	uint64_t forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	int ret;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT, FI_RECV or both");
	for (int i = 0; i < 2; i++) {
		struct ptrma_binding *binding = bindings[i];

		if (!binding)
			continue;
		if (binding->cq == cq && binding->forced_flags == forced_flags)
			bindings[i] = NULL;
		else if (binding->cq)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a CQ for this direction already");
		else if (has_unreserved(ctx, binding))
			return PTRMA_FAIL(FI_EBUSY, EP_CTRL, "bind a CQ before posting operations");
	}
	if (bindings[0] && (ret = prepare_transmitter(ctx)))
		return ret;
	for (int i = 0; i < 2; i++) {
		if (!bindings[i])
			continue;
		bindings[i]->cq = cq;
		bindings[i]->forced_flags = forced_flags;
		cq->bindings++;
	}
	return 0;
}

static int bind_cntr(struct ptrma_ctx *ctx, struct ptrma_cntr *cntr, uint64_t flags)
{
	static const uint64_t counted[2 * PTRMA_COUNTED] = { FI_SEND,	     FI_READ,
							     FI_WRITE,	     FI_RECV,
							     FI_REMOTE_READ, FI_REMOTE_WRITE };
	const struct sides sides = sides_of(ctx);
	struct ptrma_cntr **places[2 * PTRMA_COUNTED];
	uint64_t added = 0;
	size_t count = 0;
	int ret = 0;

	if (flags & ~(PTRMA_TX_MODIFIERS | PTRMA_RX_MODIFIERS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "unknown flags for binding a counter");
	/* It must not count the events of operations that are complete at their origins. */
	if (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		ptrma_progress_poll(&ctx->domain->core);
	for (size_t i = 0; i < count_of(counted); i++) {
		struct ptrma_binding *binding = i < PTRMA_COUNTED ? sides.tx : sides.rx;

		if (!binding || !(flags & counted[i]) ||
		    binding->counters[i % PTRMA_COUNTED] == cntr)
			continue;
		places[count] = &binding->counters[i % PTRMA_COUNTED];
		if (*places[count++])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a counter for this already");
		added |= counted[i];
	}
	if (added & PTRMA_TX_MODIFIERS)
		ret = prepare_transmitter(ctx);
	if (!ret && ctx->ep && (added & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		ret = ptrma_ep_count_access(&ctx->ep->core);
	if (ret)
		return ret;
	cntr->bindings += count;
	while (count)
		*places[--count] = cntr;
	return 0;
}

int ptrma_bind(struct ptrma_ctx *ctx, struct fid *other, uint64_t flags)
{
	bool is_cq = other->fclass == FI_CLASS_CQ;

	if (!is_cq && other->fclass != FI_CLASS_CNTR)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "this kind of object cannot be bound here");
	if ((is_cq ? ptrma_cq_of(other)->domain : ptrma_cntr_of(other)->domain) != ctx->domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL,
				  "the object to bind belongs to another domain");
	return is_cq ? bind_cq(ctx, ptrma_cq_of(other), flags)
		     : bind_cntr(ctx, ptrma_cntr_of(other), flags);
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

/* What is not bound yet may follow, as on the sockets provider. */
int ptrma_ofi_ep_enable(struct ptrma_ctx *ctx)
{
	struct ptrma_listener *listener = &ctx->ep->core.listener;
	int ret = 0;

	listener->asks_names = ctx->caps & FI_SOURCE_ERR;
	listener->tells_name = ctx->caps & FI_SEND;
	/* A receive context with a remote counter may be opened after a peer has met us on verbs.
	 */
	if (!ctx->rx && (ctx->caps & FI_RMA_EVENT))
		ret = ptrma_ep_count_access(&ctx->ep->core);
	if (!ret)
		ret = ptrma_ep_enable(&ctx->ep->core);
	ctx->enabled = !ret;
	return ret;
}
