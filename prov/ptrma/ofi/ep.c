/* SPDX-License-Identifier: MIT */
#include "ofi/ep.h"

#include "ofi/info.h"
#include "ofi/unsupported.h"
#include "ofi/win.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_ptrma.h>
#include <stdlib.h>

static const uint64_t counted_flags[PTRMA_COUNTED] = {
	[PTRMA_COUNT_SEND] = FI_SEND,
	[PTRMA_COUNT_RECV] = FI_RECV,
	[PTRMA_COUNT_READ] = FI_READ,
	[PTRMA_COUNT_WRITE] = FI_WRITE,
	[PTRMA_COUNT_REMOTE_READ] = FI_REMOTE_READ,
	[PTRMA_COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
};

static int other_domain(void)
{
	return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL, "the object to bind belongs to another domain");
}

static int bind_av(struct ptrma_ep *ep, struct ptrma_av *av)
{
	if (av->domain != ep->domain)
		return other_domain();
	if (ep->av)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the endpoint has an address vector already");
	ep->av = av;
	ptrma_list_append(&av->endpoints, &ep->av_node);
	av->bindings++;
	return 0;
}

static void bind_side(struct ptrma_side *side, struct ptrma_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	cq->bindings++;
}

static int bind_cq(struct ptrma_ep *ep, struct ptrma_cq *cq, uint64_t flags)
{
	if (cq->domain != ep->domain)
		return other_domain();
	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT, FI_RECV or both");
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the endpoint has a CQ for this direction already");
	if (flags & FI_TRANSMIT)
		bind_side(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_side(&ep->rx, cq, flags);
	return 0;
}

static int bind_cntr(struct ptrma_ep *ep, struct ptrma_cntr *cntr, uint64_t flags)
{
	uint64_t known = 0;

	if (cntr->domain != ep->domain)
		return other_domain();
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if ((flags & counted_flags[i]) && ep->counters[i])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the endpoint has a counter for this already");
		known |= counted_flags[i];
	}
	if (flags & ~known)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "unknown flags for binding a counter");
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if (flags & counted_flags[i]) {
			ep->counters[i] = cntr;
			cntr->bindings++;
		}
	}
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);
	int ret;

	ptrma_domain_lock(ep->domain);
	if (ep->enabled)
		ret = PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the endpoint is enabled already");
	else if (other->fclass == FI_CLASS_AV)
		ret = bind_av(ep, container_of(other, struct ptrma_av, av.fid));
	else if (other->fclass == FI_CLASS_CQ)
		ret = bind_cq(ep, container_of(other, struct ptrma_cq, cq.fid), flags);
	else if (other->fclass == FI_CLASS_CNTR)
		ret = bind_cntr(ep, ptrma_cntr_of(other), flags);
	else
		ret = PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				 "an endpoint cannot be bound to this kind of object");
	ptrma_domain_unlock(ep->domain);
	return ret;
}

static int enable(struct ptrma_ep *ep)
{
	int ret;

	if (ep->enabled)
		return 0;
	if (!ep->av)
		return PTRMA_FAIL(FI_ENOAV, EP_CTRL, "the endpoint has no address vector");
	if ((ep->caps & PTRMA_TX_MODIFIERS) && !ep->tx.cq && !ep->counters[PTRMA_COUNT_READ] &&
	    !ep->counters[PTRMA_COUNT_WRITE] && !ep->counters[PTRMA_COUNT_SEND])
		return PTRMA_FAIL(FI_ENOCQ, EP_CTRL,
				  "the endpoint has neither a transmit CQ nor a counter");
	ep->port.station.asks_names = ep->caps & FI_SOURCE_ERR;
	ep->port.station.tells_name = ep->caps & FI_SEND;
	ret = ptrma_port_enable(&ep->port, &ep->inbox,
				ep->counters[PTRMA_COUNT_REMOTE_READ] ||
					ep->counters[PTRMA_COUNT_REMOTE_WRITE]);
	ep->enabled = !ret;
	return ret;
}

static int access_op_flags(struct ptrma_ep *ep, uint64_t *flags, bool set)
{
	bool transmit = *flags & FI_TRANSMIT;
	struct ptrma_side *side = transmit ? &ep->tx : &ep->rx;
	uint64_t wanted = *flags & ~(FI_TRANSMIT | FI_RECV);

	if (transmit == !!(*flags & FI_RECV))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "name either FI_TRANSMIT or FI_RECV");
	if (!set)
		*flags = side->op_flags;
	else if (wanted & ~(transmit ? PTRMA_TX_OP_FLAGS : PTRMA_RX_OP_FLAGS))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL,
				  "these cannot be an endpoint's default flags");
	else
		side->op_flags = wanted;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);
	int ret = -FI_ENOSYS;

	ptrma_domain_lock(ep->domain);
	if (command == FI_ENABLE)
		ret = enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		ret = access_op_flags(ep, arg, command == FI_SETOPSFLAG);
	ptrma_domain_unlock(ep->domain);
	return ret;
}

static int ep_close(struct fid *fid)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);

	if (ptrma_engine_inherited(&ep->domain->engine))
		return 0;
	ptrma_domain_lock(ep->domain);
	if (ep->windows) {
		ptrma_domain_unlock(ep->domain);
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL, "the endpoint still has open windows");
	}
	ptrma_port_finish(&ep->port);
	ep->inbox.closing = true;
	ptrma_port_close(&ep->port);
	ptrma_inbox_destroy(&ep->inbox);
	if (ep->av) {
		ptrma_list_remove(&ep->av_node);
		ep->av->bindings--;
	}
	if (ep->tx.cq)
		ep->tx.cq->bindings--;
	if (ep->rx.cq)
		ep->rx.cq->bindings--;
	for (int i = 0; i < PTRMA_COUNTED; i++) {
		if (ep->counters[i])
			ep->counters[i]->bindings--;
	}
	ep->domain->children--;
	ptrma_domain_unlock(ep->domain);
	free(ep);
	return 0;
}

static int ep_stats(struct fid_ep *fid, char *buf, size_t *len)
{
	struct ptrma_ep *ep = ptrma_ep_of(&fid->fid);
	size_t room = *len;
	char *json;

	ptrma_domain_lock(ep->domain);
	json = ptrma_port_format_stats(&ep->port);
	ptrma_domain_unlock(ep->domain);
	if (!json)
		return -FI_ENOMEM;
	*len = strlen(json) + 1;
	if (*len <= room)
		memcpy(buf, json, *len);
	free(json);
	return *len <= room ? 0 : -FI_ETOOSMALL;
}

static int ep_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	static struct fi_ptrma_ops_ep extension = { sizeof(extension), ep_stats, ptrma_win_open };

	if (strcmp(name, FI_PTRMA_EP_OPS) != 0)
		return -FI_ENOSYS;
	*ops = &extension;
	return 0;
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	const struct ptrma_station *station = &ptrma_ep_of(fid)->port.station;
	size_t room = addr ? *len : 0;

	ptrma_name_export(ptrma_station_public_name(station), addr, len);
	return *len <= room ? 0 : -FI_ETOOSMALL;
}

/* Sends, RMA and atomics cannot be called back. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);
	bool found;

	ptrma_domain_lock(ep->domain);
	found = ptrma_inbox_cancel(&ep->inbox, context) || ptrma_win_cancel(ep, context);
	ptrma_domain_unlock(ep->domain);
	return found ? 0 : -FI_ENOENT;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);
	size_t room = *len;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	*len = sizeof(size_t);
	if (room < *len)
		return -FI_ETOOSMALL;
	ptrma_domain_lock(ep->domain);
	memcpy(value, &ep->inbox.min_multi_recv, *len);
	ptrma_domain_unlock(ep->domain);
	return 0;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	struct ptrma_ep *ep = ptrma_ep_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (len != sizeof(size_t))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	ptrma_domain_lock(ep->domain);
	memcpy(&ep->inbox.min_multi_recv, value, len);
	ptrma_domain_unlock(ep->domain);
	return 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = ep_ops_open,
};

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

static int open_port(struct ptrma_ep *ep, const struct fi_info *info)
{
	struct ptrma_domain *domain = ep->domain;
	const char *key = domain->engine.env.params.auth_key;
	struct ptrma_station_attr attr = { NULL, key, strlen(key) };
	size_t op_limit =
		info->tx_attr && info->tx_attr->size ? info->tx_attr->size : PTRMA_QUEUE_SIZE;
	union ptrma_address address = {
		.v6 = { domain->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET }
	};

	if (op_limit > PTRMA_QUEUE_SIZE_MAX)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the transmit queue holds at most %d",
				  PTRMA_QUEUE_SIZE_MAX);
	if (domain->addr_format != FI_FORMAT_UNSPEC) {
		if (info->src_addr &&
		    !ptrma_address_import(&address, info->src_addr, info->src_addrlen))
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "src_addr is neither IPv4 nor IPv6");
		attr.address = &address;
	}
	if (info->ep_attr && info->ep_attr->auth_key && info->ep_attr->auth_key_size) {
		attr.job_key = info->ep_attr->auth_key;
		attr.job_key_len = info->ep_attr->auth_key_size;
	} else if (domain->auth_key) {
		attr.job_key = domain->auth_key;
		attr.job_key_len = domain->auth_key_size;
	}
	return ptrma_port_open(&ep->port, &domain->engine, &ptrma_ep_upcalls, &attr, op_limit);
}

/* Lenient about the fi_info, which OpenSHMEM for one edits after fi_getinfo(). */
int ptrma_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
		  void *context)
{
	struct ptrma_ep *ep;
	int ret;

	if (!info || (info->ep_attr && info->ep_attr->type != FI_EP_RDM &&
		      info->ep_attr->type != FI_EP_UNSPEC))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "ptrma has only FI_EP_RDM endpoints");
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->ep = (struct fid_ep){ { FI_CLASS_EP, context, &ep_fid_ops },
				  &ep_ops,
				  &cm_ops,
				  &ptrma_msg_ops,
				  &ptrma_rma_ops,
				  &ptrma_tagged_ops,
				  &ptrma_atomic_ops,
				  &ptrma_no_collective_ops };
	ep->domain = ptrma_domain_of(&domain->fid);
	ptrma_inbox_init(&ep->inbox, &ep->domain->engine, &ep->port.stats, &ptrma_ep_inbox_upcalls);
	ptrma_agenda_init(&ep->agenda);
	ptrma_list_init(&ep->async_calls);
	ep->caps = ptrma_caps_complete(info->caps & PTRMA_CAPS);
	ep->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags & PTRMA_TX_OP_FLAGS : 0;
	ep->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags & PTRMA_RX_OP_FLAGS : 0;
	ptrma_domain_lock(ep->domain);
	ret = open_port(ep, info);
	ep->domain->children += !ret;
	ptrma_domain_unlock(ep->domain);
	if (ret)
		free(ep);
	else
		*out = &ep->ep;
	return ret;
}
