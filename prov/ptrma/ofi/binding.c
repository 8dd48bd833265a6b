/* SPDX-License-Identifier: MIT */
/* Binds CQs and counters to the two directions of an endpoint or a context, and enables it. */

#include "core/batch.h"
#include "ofi/info.h"
#include "ofi/trigger.h"
#include "ofi/win.h"

/* The flags of fi_ep_bind() for a binding's counters: those of transmitting, then of receiving. */
static const uint64_t counted[2 * PTRMA_COUNTED] = { FI_SEND, FI_READ,	      FI_WRITE,
						     FI_RECV, FI_REMOTE_READ, FI_REMOTE_WRITE };

/* Its two directions, of which either may be NULL. */
struct sides {
	struct ptrma_transmitter *tx;
	struct ptrma_receiver *rx;
};

/* An endpoint has both of its own, also if its receives are shared or it has contexts. */
static struct sides sides_of(struct ptrma_ctx *ctx)
{
	if (ctx->ep && ctx == &ctx->ep->ctx)
		return (struct sides){ &ctx->ep->tx, &ctx->ep->receiver };
	return (struct sides){ ctx->tx, ctx->rx };
}

static struct ptrma_binding *binding_of(struct sides sides, bool transmit)
{
	if (transmit)
		return sides.tx ? &sides.tx->binding : NULL;
	return sides.rx ? &sides.rx->binding : NULL;
}

/* The local path reads the transmit binding without the mutex, so this drives it out. */
static void prepare_transmitter(struct ptrma_ofi_ep *ep, struct ptrma_transmitter *tx)
{
	struct ptrma_win *win;

	ptrma_cache_unbind_all(&tx->core.handles);
	if (tx != &ep->tx)
		return;
	ptrma_list_for_each (&ep->wins, win, node)
		ptrma_win_unbind_access(win);
	/* An operation that joined one would go uncounted. */
	ptrma_batches_close(&ep->domain->core);
}

/* All or none. */
static int reserve(struct ptrma_cq *cq, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!ptrma_cq_make_room(cq)) {
			cq->reserved -= i;
			return PTRMA_FAIL(FI_ENOMEM, EP_CTRL,
					  "no memory for the completions of %zu posted operations",
					  count);
		}
		cq->reserved++;
	}
	return 0;
}

/* What was posted without a CQ will give back room in this one, and so takes that room now. */
static int take_cq(struct ptrma_ctx *ctx, bool transmit, struct ptrma_cq *cq, uint64_t forced_flags)
{
	const struct sides sides = sides_of(ctx);
	struct ptrma_binding *binding = binding_of(sides, transmit);

	if (transmit || !sides.rx->shared) {
		int ret = reserve(cq, (transmit ? sides.tx->outstanding : sides.rx->unreserved) +
					      ptrma_triggers_count_waiting(ctx->domain, binding));

		if (ret)
			return ret;
		ptrma_triggers_give_cq(ctx->domain, binding, cq);
	}
	if (transmit)
		prepare_transmitter(ctx->ep, sides.tx);
	binding->cq = cq;
	binding->forced_flags = forced_flags;
	cq->bindings++;
	return 0;
}

static int bind_cq(struct ptrma_ctx *ctx, struct ptrma_cq *cq, uint64_t flags)
{
	const struct sides sides = sides_of(ctx);
	const struct ptrma_binding *bindings[2] = {
		flags & FI_TRANSMIT ? binding_of(sides, true) : NULL,
		flags & FI_RECV ? binding_of(sides, false) : NULL
	};
	uint64_t forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	int ret = 0;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT, FI_RECV or both");
	for (int i = 0; i < 2; i++) {
		if (bindings[i] && bindings[i]->cq &&
		    (bindings[i]->cq != cq || bindings[i]->forced_flags != forced_flags))
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a CQ for this direction already");
	}
	for (int i = 0; i < 2 && !ret; i++) {
		if (bindings[i] && !bindings[i]->cq)
			ret = take_cq(ctx, !i, cq, forced_flags);
	}
	return ret;
}

static int bind_cntr(struct ptrma_ctx *ctx, struct ptrma_cntr *cntr, uint64_t flags)
{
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
		struct ptrma_binding *binding = binding_of(sides, i < PTRMA_COUNTED);

		if (!binding || !(flags & counted[i]) ||
		    binding->counters[i % PTRMA_COUNTED] == cntr)
			continue;
		places[count] = &binding->counters[i % PTRMA_COUNTED];
		if (*places[count++])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a counter for this already");
		added |= counted[i];
	}
	if (ctx->ep && (added & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		ret = ptrma_ep_count_access(&ctx->ep->core);
	if (ret)
		return ret;
	if (added & PTRMA_TX_MODIFIERS)
		prepare_transmitter(ctx->ep, sides.tx);
	cntr->bindings += count;
	while (count)
		*places[--count] = cntr;
	return 0;
}

int ptrma_bind(struct ptrma_ctx *ctx, struct fid *other, uint64_t flags)
{
	bool is_cq = other->fclass == FI_CLASS_CQ;
	int ret;

	if (!is_cq && other->fclass != FI_CLASS_CNTR)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "this kind of object cannot be bound here");
	if ((is_cq ? ptrma_cq_of(other)->domain : ptrma_cntr_of(other)->domain) != ctx->domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL,
				  "the object to bind belongs to another domain");
	ret = is_cq ? bind_cq(ctx, ptrma_cq_of(other), flags)
		    : bind_cntr(ctx, ptrma_cntr_of(other), flags);
	ptrma_domain_drain(&ctx->domain->core);
	return ret;
}

int ptrma_bind_defaults(struct ptrma_ctx *ctx)
{
	const bool transmit = ctx->tx;
	const struct ptrma_binding *own = binding_of(sides_of(ctx), transmit);
	const struct ptrma_binding *given = binding_of(sides_of(&ctx->ep->ctx), transmit);
	int ret = 0;

	if (given->cq && !own->cq)
		ret = take_cq(ctx, transmit, given->cq, given->forced_flags);
	for (int i = 0; i < PTRMA_COUNTED && !ret; i++) {
		if (given->counters[i] && !own->counters[i])
			ret = bind_cntr(ctx, given->counters[i],
					counted[transmit ? i : PTRMA_COUNTED + i]);
	}
	return ret;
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
	int ret;

	listener->asks_names = ctx->caps & FI_SOURCE_ERR;
	listener->tells_name = ctx->caps & FI_SEND;
	ret = ptrma_ep_enable(&ctx->ep->core);
	ctx->enabled = !ret;
	return ret;
}
