/* SPDX-License-Identifier: MIT */
/* Plain and scalable endpoints. */

#include "ofi/eq.h"

#include "ofi/cm.h"
#include "ofi/info.h"
#include "ofi/trigger.h"

#include <stdlib.h>

static int bind_av(struct ptrma_ofi_ep *ep, struct ptrma_av *av)
{
	if (av == ep->av)
		return 0;
	if (ep->cm)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "a connected endpoint has no address vector");
	if (av->domain != ep->domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL,
				  "the address vector belongs to another domain");
	if (ep->av)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the endpoint has an address vector already");
	ep->av = av;
	ep->av_user.ep = &ep->core;
	ptrma_list_append(&av->users, &ep->av_user.node);
	av->bindings++;
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(fid);
	int ret;

	ptrma_ofi_domain_lock(ep->domain);
	if (other->fclass == FI_CLASS_EQ)
		ret = ptrma_eq_bind(&ep->eq, other);
	else if (other->fclass == FI_CLASS_MR) /* It reaches all of the domain's already. */
		ret = 0;
	else if (other->fclass == FI_CLASS_AV)
		ret = bind_av(ep, ptrma_av_of(other));
	else if (other->fclass == FI_CLASS_STX_CTX || other->fclass == FI_CLASS_SRX_CTX)
		ret = ptrma_ofi_ep_share(ep, other);
	else if (!(ret = ptrma_bind(&ep->ctx, other, flags)))
		ret = ptrma_ofi_ep_bind_contexts(ep);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	return ptrma_ctx_control(fid, command, arg, ptrma_ofi_ep_enable);
}

/* Returns why an inject was lost. */
static enum ptrma_status dismantle(struct ptrma_ofi_ep *ep)
{
	enum ptrma_status lost;

	ptrma_transmitter_await_local(&ep->tx, ep->domain);
	ptrma_triggers_drop_binding(ep->domain, &ep->tx.binding, false);
	ptrma_triggers_drop_binding(ep->domain, &ep->receiver.binding, false);
	lost = ptrma_ep_finish(&ep->core);
	ep->receiver.rx_queue.closing = true;
	ptrma_ep_close(&ep->core);
	ptrma_tx_destroy(&ep->tx.core);
	ptrma_ofi_ep_unshare(ep);
	ptrma_receiver_destroy(&ep->receiver, ep->domain);
	ptrma_binding_unbind(ep->domain, &ep->tx.binding);
	if (ep->cm) {
		ptrma_cm_close(ep);
	} else if (ep->av) {
		ptrma_list_remove(&ep->av_user.node);
		ep->av->bindings--;
	}
	ptrma_eq_unbind(ep->eq);
	ep->domain->children--;
	ptrma_domain_drain(&ep->domain->core);
	return lost;
}

static int ep_close(struct fid *fid)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(fid);
	enum ptrma_status lost = PTRMA_OK;
	bool busy;

	if (ptrma_domain_inherited(&ep->domain->core))
		return 0;
	ptrma_ofi_domain_lock(ep->domain);
	busy = ep->windows || ep->ctx.dependents;
	if (!busy)
		lost = dismantle(ep);
	ptrma_ofi_domain_unlock(ep->domain);
	if (busy)
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "the endpoint still has open windows, contexts or aliases");
	free(ep);
	return -ptrma_status_code(lost);
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = ptrma_ctx_ops_open,
};

static enum fi_ep_type type_of(const struct fi_info *info)
{
	return info->ep_attr && info->ep_attr->type ? info->ep_attr->type : FI_EP_RDM;
}

static int open_core(struct ptrma_ofi_ep *ep, const struct fi_info *info)
{
	struct ptrma_ofi_domain *domain = ep->domain;
	struct ptrma_listener_attr attr = { .type = PTRMA_EP_RDM };
	size_t tx_depth =
		info->tx_attr && info->tx_attr->size ? info->tx_attr->size : PTRMA_QUEUE_SIZE;
	union ptrma_address address = { .v6.sin6_family = domain->addr_format == FI_SOCKADDR_IN6
								  ? AF_INET6
								  : AF_INET };
	int ret;

	if (tx_depth > PTRMA_QUEUE_SIZE_MAX)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the transmit queue holds at most %d",
				  PTRMA_QUEUE_SIZE_MAX);
	if (domain->addr_format != FI_FORMAT_UNSPEC) {
		if (info->src_addr &&
		    !ptrma_address_import(&address, info->src_addr, info->src_addrlen))
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "src_addr is neither IPv4 nor IPv6");
		attr.address = &address;
	}
	ptrma_choose_job_key(&attr, info->ep_attr, domain->auth_key, domain->auth_key_size,
			     &domain->core.env.params);
	attr.tclass =
		info->tx_attr && info->tx_attr->tclass ? info->tx_attr->tclass : domain->tclass;
	if (type_of(info) == FI_EP_DGRAM)
		attr.type = PTRMA_EP_DGRAM;
	if (type_of(info) == FI_EP_MSG && (ret = ptrma_cm_open(ep, &attr)))
		return ret;
	ret = ptrma_ep_open(&ep->core, &domain->core, &ptrma_ofi_ep_upcalls, &attr, tx_depth);
	if (!ret && ep->cm && (ret = ptrma_cm_take_name(ep, info, attr.address)))
		ptrma_ep_close(&ep->core);
	if (ret && ep->cm)
		ptrma_cm_close(ep);
	return ret;
}

static size_t count_contexts(size_t asked)
{
	return asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

static int check_info(const struct fi_info *info, bool scalable)
{
	const struct fi_ep_attr *attr = info ? info->ep_attr : NULL;

	if (!info || !ptrma_caps_of_type(type_of(info)))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "ptrma has no endpoints of this type");
	if (scalable && type_of(info) != FI_EP_RDM)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "a scalable endpoint is an FI_EP_RDM one");
	if (scalable && (!attr || count_contexts(attr->tx_ctx_cnt) > PTRMA_CONTEXTS_MAX ||
			 count_contexts(attr->rx_ctx_cnt) > PTRMA_CONTEXTS_MAX))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "a scalable endpoint has up to %d contexts each way",
				  PTRMA_CONTEXTS_MAX);
	return 0;
}

/* Lenient about the fi_info, which OpenSHMEM for one edits after fi_getinfo(). */
static int open_ep(struct fid_domain *domain, const struct fi_info *info, size_t class,
		   struct fid_ep **out, void *context)
{
	int ret = check_info(info, class == FI_CLASS_SEP);
	/* In a direction that is shared, a scalable endpoint acts as a plain one. */
	struct fi_ep_attr attr = { .tx_ctx_cnt = FI_SHARED_CONTEXT,
				   .rx_ctx_cnt = FI_SHARED_CONTEXT };
	struct ptrma_ofi_ep *ep;

	if (ret)
		return ret;
	if (class == FI_CLASS_SEP)
		attr = *info->ep_attr;
	ep = calloc(1, sizeof(*ep) +
			       count_contexts(attr.rx_ctx_cnt) * sizeof(struct ptrma_receiver *));
	if (!ep)
		return -FI_ENOMEM;
	ep->tx_contexts = count_contexts(attr.tx_ctx_cnt);
	ep->rx_contexts = count_contexts(attr.rx_ctx_cnt);
	ep->domain = ptrma_ofi_domain_of(&domain->fid);
	ptrma_ctx_init(&ep->ctx, ep->domain, (struct fid){ class, context, &ep_fid_ops });
	ep->ops = *ep->ctx.fid.ops;
	ep->ops.tx_ctx = ptrma_tx_context;
	ep->ops.rx_ctx = ptrma_rx_context;
	ep->ctx.fid.ops = &ep->ops;
	ep->ctx.ep = ep;
	ep->ctx.caps =
		ptrma_caps_complete(info->caps & PTRMA_CAPS) & ptrma_caps_of_type(type_of(info));
	ep->ctx.tx_flags = info->tx_attr ? info->tx_attr->op_flags & PTRMA_TX_OP_FLAGS : 0;
	ep->ctx.rx_flags = info->rx_attr ? info->rx_attr->op_flags & PTRMA_RX_OP_FLAGS : 0;
	if (attr.tx_ctx_cnt == FI_SHARED_CONTEXT)
		ep->ctx.tx = &ep->tx;
	if (attr.rx_ctx_cnt == FI_SHARED_CONTEXT)
		ep->ctx.rx = ep->receivers[0] = &ep->receiver;
	ptrma_receiver_init(&ep->receiver, ep->domain);
	ptrma_work_queue_init(&ep->work_queue);
	ptrma_list_init(&ep->async_calls);
	ptrma_list_init(&ep->contexts);
	ptrma_list_init(&ep->wins);
	ptrma_ofi_domain_lock(ep->domain);
	ret = open_core(ep, info);
	if (!ret) {
		ptrma_tx_init(&ep->tx.core, &ep->core, 0);
		ep->domain->children++;
	}
	ptrma_ofi_domain_unlock(ep->domain);
	if (ret)
		free(ep);
	else
		*out = &ep->ctx.fid;
	return ret;
}

int ptrma_ofi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context)
{
	return open_ep(domain, info, FI_CLASS_EP, ep, context);
}

int ptrma_scalable_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			   void *context)
{
	return open_ep(domain, info, FI_CLASS_SEP, ep, context);
}
