/* SPDX-License-Identifier: MIT */
/* The contexts of a scalable endpoint, and those that endpoints share.  */

#include "ofi/ep.h"
#include "ofi/info.h"
#include "ofi/trigger.h"

#include <stdlib.h>

struct context {
	struct ptrma_ctx ctx;
	unsigned int index;
	struct ptrma_list node; /* in its scalable endpoint's contexts */
	struct ptrma_transmitter tx;
	struct ptrma_receiver receiver;
};

_Static_assert(offsetof(struct fid_stx, ops) == offsetof(struct fid_ep, ops),
	       "a context can stand for a fid_stx");

static struct context *context_of(struct ptrma_ctx *ctx)
{
	return container_of(ctx, struct context, ctx);
}

/* Returns whether a context of this direction and index was open before. */
static bool mark_open(const struct ptrma_ctx *ctx, unsigned int index, bool open)
{
	uint64_t *word = &(ctx->tx ? ctx->ep->tx_opened : ctx->ep->rx_opened)[index / 64];
	uint64_t bit = UINT64_C(1) << index % 64, before = *word;

	*word = open ? before | bit : before & ~bit;
	return before & bit;
}

static int context_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	int ret;

	ptrma_ofi_domain_lock(ctx->domain);
	if (ctx->ep && other->fclass == FI_CLASS_AV && ptrma_av_of(other) == ctx->ep->av)
		ret = 0;
	else
		ret = ptrma_bind(ctx, other, flags);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret;
}

static int enable(struct ptrma_ctx *ctx)
{
	struct ptrma_ofi_ep *ep = ctx->ep;
	int ret;

	if (ep) {
		/* Some users enable only the contexts. */
		if ((!ep->ctx.enabled && (ret = ptrma_ofi_ep_enable(&ep->ctx))) ||
		    (ret = ptrma_bind_defaults(ctx)))
			return ret;
		if (ctx->rx)
			ep->receivers[context_of(ctx)->index] = ctx->rx;
		ptrma_list_append(&ep->contexts, &context_of(ctx)->node);
	}
	ctx->enabled = true;
	return 0;
}

int ptrma_ofi_ep_bind_contexts(struct ptrma_ofi_ep *ep)
{
	struct context *context;

	ptrma_list_for_each (&ep->contexts, context, node) {
		int ret = ptrma_bind_defaults(&context->ctx);

		if (ret)
			return ret;
	}
	return 0;
}

static int context_control(struct fid *fid, int command, void *arg)
{
	return ptrma_ctx_control(fid, command, arg, enable);
}

/* A send that a FIN has completed is still queued until its RTS has an ack. */
static bool in_use(const struct context *context)
{
	return context->tx.outstanding || context->tx.core.queued ||
	       context->receiver.rx_queue.remote_gets;
}

static enum ptrma_status await_operations(struct context *context)
{
	struct ptrma_ofi_domain *domain = context->ctx.domain;
	struct ptrma_wait wait = { .cond = &domain->core.drained,
				   .timeout = ptrma_run_time() + domain->core.env.params.timeout };
	struct ptrma_closer closer;

	/* A shared context has no injects, only receives that have begun. */
	if (!context->ctx.ep) {
		while (in_use(context) && ptrma_progress_wait(&domain->core, &wait))
			;
		return PTRMA_OK;
	}
	ptrma_ep_add_closer(&context->ctx.ep->core, &closer, &context->tx.core);
	while (in_use(context) && ptrma_ep_wait_to_close(&context->ctx.ep->core, &closer, &wait))
		;
	ptrma_list_remove(&closer.node);
	return closer.lost;
}

/* Its operations share connections with the other contexts', so they cannot just be dropped. */
static int drain(struct context *context, enum ptrma_status *lost)
{
	struct ptrma_ofi_domain *domain = context->ctx.domain;

	if (context->ctx.dependents)
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL, "the context still has aliases");
	ptrma_transmitter_await_local(&context->tx, domain);
	ptrma_triggers_drop_binding(domain, &context->tx.binding, false);
	ptrma_triggers_drop_binding(domain, &context->receiver.binding, false);

	*lost = await_operations(context);
	return in_use(context) ? PTRMA_FAIL(FI_EBUSY, EP_CTRL,
					    "the context still has operations outstanding")
			       : 0;
}

static int context_close(struct fid *fid)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	struct context *context = context_of(ctx);
	struct ptrma_ofi_domain *domain = ctx->domain;
	enum ptrma_status lost = PTRMA_OK;
	int ret;

	if (ptrma_domain_inherited(&domain->core))
		return 0;
	ptrma_ofi_domain_lock(domain);
	/* The events that have arrived belong in its CQ and counters. */
	if (ctx->rx)
		ptrma_progress_poll(&domain->core);
	ret = drain(context, &lost);
	if (!ret) {
		if (ctx->ep && ctx->rx) {
			ptrma_ep_refuse_events(&ctx->ep->core, context->index);
			ctx->ep->receivers[context->index] = NULL;
		}
		if (ctx->ep)
			mark_open(ctx, context->index, false);
		ptrma_list_remove(&context->node);
		--*(ctx->ep ? &ctx->ep->ctx.dependents : &domain->children);
		if (ctx->tx)
			ptrma_tx_destroy(&ctx->tx->core);
		while (!ptrma_list_empty(&context->receiver.endpoints))
			ptrma_ofi_ep_unshare(ptrma_list_first(&context->receiver.endpoints,
							      struct ptrma_ofi_ep, shared_node));
		ptrma_receiver_destroy(&context->receiver, domain);
		ptrma_binding_unbind(domain, &context->tx.binding);
		/* Requests that waited for room in its CQ now fail. */
		ptrma_progress_poll(&domain->core);
	}
	ptrma_ofi_domain_unlock(domain);
	if (ret)
		return ret;
	free(context);
	return -ptrma_status_code(lost);
}

static struct fi_ops context_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = context_bind,
	.control = context_control,
	.ops_open = ptrma_ctx_ops_open,
};

static struct context *create(struct ptrma_ofi_domain *domain, size_t class, void *user_context)
{
	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;
	ptrma_ctx_init(&context->ctx, domain,
		       (struct fid){ class, user_context, &context_fid_ops });
	ptrma_list_init(&context->node);
	ptrma_receiver_init(&context->receiver, domain);
	if (class == FI_CLASS_TX_CTX)
		context->ctx.tx = &context->tx;
	else
		context->ctx.rx = &context->receiver;
	return context;
}

static int open_context(struct fid_ep *sep, size_t class, int index, const uint64_t *op_flags,
			struct fid_ep **out, void *user_context)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(&sep->fid);
	bool transmit = class == FI_CLASS_TX_CTX, taken;
	struct context *context;

	if ((transmit ? !!ep->ctx.tx : !!ep->ctx.rx) || index < 0 ||
	    (size_t)index >= (transmit ? ep->tx_contexts : ep->rx_contexts))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the endpoint has no context %d", index);
	context = create(ep->domain, class, user_context);
	if (!context)
		return -FI_ENOMEM;
	context->index = (unsigned int)index;
	context->ctx.ep = ep;
	context->ctx.caps = ep->ctx.caps;
	context->ctx.tx_flags = op_flags ? *op_flags & PTRMA_TX_OP_FLAGS : ep->ctx.tx_flags;
	context->ctx.rx_flags = op_flags ? *op_flags & PTRMA_RX_OP_FLAGS : ep->ctx.rx_flags;
	ptrma_ofi_domain_lock(ep->domain);
	context->receiver.rx_queue.min_multi_recv = ep->receiver.rx_queue.min_multi_recv;
	taken = mark_open(&context->ctx, context->index, true);
	ep->ctx.dependents += !taken;
	if (transmit && !taken)
		ptrma_tx_init(&context->tx.core, &ep->core, context->index);
	ptrma_ofi_domain_unlock(ep->domain);
	if (taken) {
		free(context);
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL, "context %d is open already", index);
	}
	*out = &context->ctx.fid;
	return 0;
}

int ptrma_tx_context(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
		     void *context)
{
	return open_context(sep, FI_CLASS_TX_CTX, index, attr ? &attr->op_flags : NULL, tx,
			    context);
}

int ptrma_rx_context(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
		     void *context)
{
	return open_context(sep, FI_CLASS_RX_CTX, index, attr ? &attr->op_flags : NULL, rx,
			    context);
}

/* Endpoints of a domain share everything that transmitting needs anyway. */
int ptrma_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		   void *user_context)
{
	struct context *context =
		create(ptrma_ofi_domain_of(&domain->fid), FI_CLASS_STX_CTX, user_context);

	if (!context)
		return -FI_ENOMEM;
	ptrma_ofi_domain_adopt(context->ctx.domain);
	*stx = (struct fid_stx *)&context->ctx.fid;
	return 0;
}

int ptrma_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		   void *user_context)
{
	struct context *context;

	if (attr && (attr->op_flags & ~PTRMA_RX_OP_FLAGS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "these cannot be a shared receive context's default flags");
	context = create(ptrma_ofi_domain_of(&domain->fid), FI_CLASS_SRX_CTX, user_context);
	if (!context)
		return -FI_ENOMEM;
	context->receiver.shared = true;
	context->ctx.caps = ptrma_caps_complete(attr ? attr->caps & PTRMA_CAPS : 0);
	context->ctx.rx_flags = attr ? attr->op_flags : 0;
	ptrma_ofi_domain_adopt(context->ctx.domain);
	*srx = &context->ctx.fid;
	return 0;
}

static void receive_by(struct ptrma_ofi_ep *ep, struct ptrma_ctx *shared)
{
	struct ptrma_ctx *alias;

	ep->shared_rx = shared;
	ep->ctx.rx = shared ? shared->rx : &ep->receiver;
	ptrma_list_for_each (&ep->ctx.aliases, alias, alias_node)
		alias->rx = ep->ctx.rx;
}

int ptrma_ofi_ep_share(struct ptrma_ofi_ep *ep, struct fid *other)
{
	struct ptrma_ctx *shared = ptrma_ctx_of(other)->owner;
	bool transmit = other->fclass == FI_CLASS_STX_CTX;

	if (shared->domain != ep->domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL, "the context belongs to another domain");
	if (transmit ? !ep->ctx.tx : !ep->ctx.rx)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the endpoint has scalable contexts for this direction");
	/* A shared transmit context holds nothing, so it may also be closed first. */
	if (transmit || ep->shared_rx == shared)
		return 0;
	if (ep->shared_rx)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the endpoint has a shared receive context already");
	receive_by(ep, shared);
	ptrma_list_append(&shared->rx->endpoints, &ep->shared_node);
	ptrma_triggers_share(ep);
	ptrma_rx_queue_merge(&shared->rx->rx_queue, &ep->receiver.rx_queue);
	ptrma_domain_drain(&ep->domain->core);
	return 0;
}

void ptrma_ofi_ep_unshare(struct ptrma_ofi_ep *ep)
{
	if (!ep->shared_rx)
		return;
	ptrma_rx_queue_forget_ep(&ep->shared_rx->rx->rx_queue, &ep->core);
	ptrma_list_remove(&ep->shared_node);
	receive_by(ep, NULL);
}
