/* SPDX-License-Identifier: MIT */
/* What endpoints, contexts and aliases have in common. */

#include "ofi/connreq.h"
#include "ofi/ep.h"
#include "ofi/hook.h"
#include "ofi/info.h"
#include "ofi/post.h"
#include "ofi/trigger.h"
#include "ofi/unsupported.h"
#include "ofi/win.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

static int ep_stats(struct fid_ep *fid, char *buf, size_t *len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(ptrma_unhook(&fid->fid));
	size_t room = *len;
	char *json;

	ptrma_ofi_domain_lock(ep->domain);
	json = ptrma_ep_format_stats(&ep->core);
	ptrma_ofi_domain_unlock(ep->domain);
	if (!json)
		return -FI_ENOMEM;
	*len = strlen(json) + 1;
	if (*len <= room)
		memcpy(buf, json, *len);
	free(json);
	return *len <= room ? 0 : -FI_ETOOSMALL;
}

static int ep_progress(struct fid_ep *fid)
{
	/* Asking for the object behind a hook would cost as much as the poll. */
	struct fid *own =
		fid->fid.ops->ops_open == ptrma_ctx_ops_open ? &fid->fid : ptrma_unhook(&fid->fid);

	return ptrma_progress_serve(&ptrma_ofi_ep_of(own)->domain->core);
}

int ptrma_ctx_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	static struct fi_ptrma_ops_ep extension = { sizeof(extension), ep_stats, ptrma_win_open,
						    ep_progress };

	if (!ptrma_ofi_ep_of(fid) || strcmp(name, FI_PTRMA_EP_OPS) != 0)
		return ptrma_unhook_ops_open(fid, name, flags, ops, context);
	*ops = &extension;
	return 0;
}

static int access_op_flags(struct ptrma_ctx *ctx, uint64_t *flags, bool set)
{
	bool transmit = *flags & FI_TRANSMIT;
	uint64_t *field = transmit ? &ctx->tx_flags : &ctx->rx_flags;
	uint64_t wanted = *flags & ~(FI_TRANSMIT | FI_RECV);

	if (transmit == !!(*flags & FI_RECV))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "name either FI_TRANSMIT or FI_RECV");
	if (!set)
		*flags = *field;
	else if (wanted & ~(transmit ? PTRMA_TX_OP_FLAGS : PTRMA_RX_OP_FLAGS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "these cannot be an endpoint's default flags");
	else
		*field = wanted;
	return 0;
}

static int alias_close(struct fid *fid)
{
	struct ptrma_ctx *alias = ptrma_ctx_of(fid);

	if (ptrma_domain_inherited(&alias->domain->core))
		return 0;
	ptrma_ofi_domain_lock(alias->domain);
	alias->owner->dependents--;
	ptrma_list_remove(&alias->alias_node);
	ptrma_ofi_domain_unlock(alias->domain);
	free(alias);
	return 0;
}

static int alias_control(struct fid *fid, int command, void *arg)
{
	struct fid *owner = &ptrma_ctx_of(fid)->owner->fid.fid;

	return command == FI_ENABLE ? fi_control(owner, command, arg)
				    : ptrma_ctx_control(fid, command, arg, NULL);
}

static struct fi_ops alias_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = alias_close,
	.bind = ptrma_no_bind,
	.control = alias_control,
	.ops_open = ptrma_ctx_ops_open,
};

static int open_alias(struct ptrma_ctx *ctx, const struct fi_alias *request)
{
	struct ptrma_ctx *alias;
	uint64_t flags = request->flags;
	int ret;

	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	*alias = *ctx;
	alias->fid.fid.ops = &alias_fid_ops;
	ret = access_op_flags(alias, &flags, true);
	if (ret) {
		free(alias);
		return ret;
	}
	alias->owner->dependents++;
	ptrma_list_append(&alias->owner->aliases, &alias->alias_node);
	*request->fid = &alias->fid.fid;
	return 0;
}

int ptrma_ctx_control(struct fid *fid, int command, void *arg, int (*enable)(struct ptrma_ctx *ctx))
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	int ret = -FI_ENOSYS;

	ptrma_ofi_domain_lock(ctx->domain);
	if (command == FI_ENABLE && enable)
		ret = ctx->enabled ? 0 : enable(ctx);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		ret = access_op_flags(ctx, arg, command == FI_SETOPSFLAG);
	else if (command == FI_ALIAS)
		ret = open_alias(ctx, arg);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret;
}

int ptrma_ctx_getname(fid_t fid, void *addr, size_t *len)
{
	const struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(fid);

	return ep ? ptrma_name_give(ptrma_listener_public_name(&ep->core.listener), addr, len)
		  : -FI_ENOSYS;
}

/* Sends, RMA and atomics cannot be called back once they have begun. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	bool found, reports_miss;

	ptrma_ofi_domain_lock(ctx->domain);
	found = (ctx->rx && ptrma_rx_queue_cancel(&ctx->rx->rx_queue, context)) ||
		(ctx->ep && ptrma_win_cancel(ctx->ep, context)) ||
		ptrma_triggers_cancel(ctx, context) || ptrma_post_cancel(ctx, context);
	/* fi_endpoint(3) has no error for coming too late, but fi_ptrma_win_open(3) does. */
	reports_miss = ctx->ep && ctx->ep->windows;
	ptrma_domain_drain(&ctx->domain->core);
	ptrma_ofi_domain_unlock(ctx->domain);
	return found || !reports_miss ? 0 : -FI_ENOENT;
}

/* On a scalable endpoint it is the default for contexts that are opened later. */
static size_t *option(struct ptrma_ctx *ctx, int level, int name)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return NULL;
	return &(ctx->rx ? ctx->rx : &ctx->ep->receiver)->rx_queue.min_multi_recv;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	const size_t *field = option(ctx, level, name);
	size_t room = *len;

	if (!field)
		return ctx->ep && ctx->ep->cm ? ptrma_cm_getopt(fid, level, name, value, len)
					      : -FI_ENOPROTOOPT;
	*len = sizeof(*field);
	if (room < *len)
		return -FI_ETOOSMALL;
	ptrma_ofi_domain_lock(ctx->domain);
	memcpy(value, field, *len);
	ptrma_ofi_domain_unlock(ctx->domain);
	return 0;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(fid);
	size_t *field = option(ctx, level, name);

	if (!field)
		return -FI_ENOPROTOOPT;
	if (len != sizeof(*field))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	ptrma_ofi_domain_lock(ctx->domain);
	memcpy(field, value, len);
	ptrma_ofi_domain_unlock(ctx->domain);
	return 0;
}

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	PTRMA_NOSYS(fi_ops_ep, tx_ctx),
	PTRMA_NOSYS(fi_ops_ep, rx_ctx),
	PTRMA_NOSYS(fi_ops_ep, rx_size_left),
	PTRMA_NOSYS(fi_ops_ep, tx_size_left),
};

static int ep_setname(fid_t fid, void *addr, size_t len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(fid);
	union ptrma_address address;
	int ret;

	if (!ep)
		return -FI_ENOSYS;
	ret = ptrma_ofi_ep_import_address(ep, addr, len, &address);
	if (ret)
		return ret;
	ptrma_ofi_domain_lock(ep->domain);
	ret = ep->ctx.enabled ? PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL,
					   "set the name before enabling the endpoint")
			      : ptrma_ep_set_address(&ep->core, &address);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ptrma_ctx_getname,
	PTRMA_NOSYS(fi_ops_cm, getpeer),
	PTRMA_NOSYS(fi_ops_cm, connect),
	PTRMA_NOSYS(fi_ops_cm, listen),
	PTRMA_NOSYS(fi_ops_cm, accept),
	PTRMA_NOSYS(fi_ops_cm, reject),
	PTRMA_NOSYS(fi_ops_cm, shutdown),
	PTRMA_NOSYS(fi_ops_cm, join),
};

void ptrma_ctx_init(struct ptrma_ctx *ctx, struct ptrma_ofi_domain *domain, struct fid fid)
{
	*ctx = (struct ptrma_ctx){
		.fid = { fid, &ep_ops, &cm_ops, &ptrma_msg_ops, &ptrma_rma_ops, &ptrma_tagged_ops,
			 &ptrma_atomic_ops, &ptrma_no_collective_ops },
		.domain = domain,
		.owner = ctx,
	};
	ptrma_list_init(&ctx->aliases);
}
