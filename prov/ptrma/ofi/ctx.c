/* SPDX-License-Identifier: MIT */
/* What endpoints, contexts and aliases have in common. */

#include "ofi/ep.h"
#include "ofi/info.h"
#include "ofi/trigger.h"
#include "ofi/unsupported.h"
#include "ofi/win.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

struct ptrma_ep *ptrma_handle_endpoint(const struct ptrma_handle *handle)
{
	if (handle->ep || ptrma_list_empty(&handle->rx->endpoints))
		return handle->ep;
	return ptrma_list_first(&handle->rx->endpoints, struct ptrma_ep, shared_node);
}

static int access_op_flags(struct ptrma_handle *handle, uint64_t *flags, bool set)
{
	bool transmit = *flags & FI_TRANSMIT;
	uint64_t *field = transmit ? &handle->tx_flags : &handle->rx_flags;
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
	struct ptrma_handle *alias = ptrma_handle_of(fid);

	if (ptrma_engine_inherited(&alias->domain->engine))
		return 0;
	ptrma_domain_lock(alias->domain);
	alias->owner->dependents--;
	ptrma_domain_unlock(alias->domain);
	free(alias);
	return 0;
}

static int alias_control(struct fid *fid, int command, void *arg)
{
	struct fid *owner = &ptrma_handle_of(fid)->owner->fid.fid;

	return command == FI_ENABLE ? fi_control(owner, command, arg)
				    : ptrma_handle_control(fid, command, arg, NULL);
}

static struct fi_ops alias_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = alias_close,
	.bind = ptrma_no_bind,
	.control = alias_control,
	.ops_open = ptrma_ep_ops_open,
};

static int open_alias(struct ptrma_handle *handle, const struct fi_alias *request)
{
	struct ptrma_handle *alias;
	uint64_t flags = request->flags;
	int ret;

	if (!handle->owner->enabled)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL,
				  "an alias is made of an endpoint that is enabled");
	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	*alias = *handle;
	alias->fid.fid.ops = &alias_fid_ops;
	ret = access_op_flags(alias, &flags, true);
	if (ret) {
		free(alias);
		return ret;
	}
	alias->owner->dependents++;
	*request->fid = &alias->fid.fid;
	return 0;
}

int ptrma_handle_control(struct fid *fid, int command, void *arg,
			 int (*enable)(struct ptrma_handle *handle))
{
	struct ptrma_handle *handle = ptrma_handle_of(fid);
	int ret = -FI_ENOSYS;

	ptrma_domain_lock(handle->domain);
	if (command == FI_ENABLE && enable)
		ret = handle->enabled ? 0 : enable(handle);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		ret = access_op_flags(handle, arg, command == FI_SETOPSFLAG);
	else if (command == FI_ALIAS)
		ret = open_alias(handle, arg);
	ptrma_domain_unlock(handle->domain);
	return ret;
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	const struct ptrma_ep *ep = ptrma_ep_of(fid);
	size_t room = addr ? *len : 0;

	if (!ep)
		return -FI_ENOSYS;
	ptrma_name_export(ptrma_station_public_name(&ep->port.station), addr, len);
	return *len <= room ? 0 : -FI_ETOOSMALL;
}

/* Sends, RMA and atomics cannot be called back once they have begun. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct ptrma_handle *handle = ptrma_handle_of(fid);
	bool found;

	ptrma_domain_lock(handle->domain);
	found = (handle->rx && ptrma_inbox_cancel(&handle->rx->inbox, context)) ||
		(handle->ep && ptrma_win_cancel(handle->ep, context)) ||
		ptrma_works_cancel(handle, context);
	ptrma_engine_settle(&handle->domain->engine);
	ptrma_domain_unlock(handle->domain);
	return found ? 0 : -FI_ENOENT;
}

/* On a scalable endpoint it is the default for contexts that are opened later. */
static size_t *option(struct ptrma_handle *handle, int level, int name)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return NULL;
	return &(handle->rx ? handle->rx : &handle->ep->receiver)->inbox.min_multi_recv;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	struct ptrma_handle *handle = ptrma_handle_of(fid);
	const size_t *field = option(handle, level, name);
	size_t room = *len;

	if (!field)
		return -FI_ENOPROTOOPT;
	*len = sizeof(*field);
	if (room < *len)
		return -FI_ETOOSMALL;
	ptrma_domain_lock(handle->domain);
	memcpy(value, field, *len);
	ptrma_domain_unlock(handle->domain);
	return 0;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	struct ptrma_handle *handle = ptrma_handle_of(fid);
	size_t *field = option(handle, level, name);

	if (!field)
		return -FI_ENOPROTOOPT;
	if (len != sizeof(*field))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	ptrma_domain_lock(handle->domain);
	memcpy(field, value, len);
	ptrma_domain_unlock(handle->domain);
	return 0;
}

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = ptrma_tx_context,
	.rx_ctx = ptrma_rx_context,
	PTRMA_NOSYS(fi_ops_ep, rx_size_left),
	PTRMA_NOSYS(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	PTRMA_NOSYS(fi_ops_cm, setname),
	.getname = ep_getname,
	PTRMA_NOSYS(fi_ops_cm, getpeer),
	PTRMA_NOSYS(fi_ops_cm, connect),
	PTRMA_NOSYS(fi_ops_cm, listen),
	PTRMA_NOSYS(fi_ops_cm, accept),
	PTRMA_NOSYS(fi_ops_cm, reject),
	PTRMA_NOSYS(fi_ops_cm, shutdown),
	PTRMA_NOSYS(fi_ops_cm, join),
};

void ptrma_handle_init(struct ptrma_handle *handle, struct ptrma_domain *domain, struct fid fid)
{
	*handle = (struct ptrma_handle){
		.fid = { fid, &ep_ops, &cm_ops, &ptrma_msg_ops, &ptrma_rma_ops, &ptrma_tagged_ops,
			 &ptrma_atomic_ops, &ptrma_no_collective_ops },
		.domain = domain,
		.owner = handle,
	};
}
