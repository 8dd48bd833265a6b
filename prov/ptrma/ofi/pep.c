/* SPDX-License-Identifier: MIT */
#include "ofi/pep.h"

#include "ofi/av.h"
#include "ofi/info.h"
#include "ofi/unsupported.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

#define DEFAULT_BACKLOG 4096

static struct ptrma_pep *pep_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_pep, pep.fid);
}

static void on_request(struct ptrma_listener *listener, struct ptrma_handshake *request)
{
	struct ptrma_pep *pep = container_of(listener, struct ptrma_pep, listener);
	struct fid *handle = ptrma_connreq_add(&pep->handle, request);
	struct fi_info *info = handle ? fi_dupinfo(pep->info) : NULL;
	struct ptrma_eq_event *event =
		info && !ptrma_info_take_handle(info, handle) ? ptrma_eq_new_cm_event() : NULL;

	if (event) {
		ptrma_eq_report_cm(pep->eq, event,
				   &(struct ptrma_cm_report){ FI_CONNREQ, 0, &pep->pep.fid, info,
							      &request->data });
		return;
	}
	PTRMA_WARN(EP_CTRL, "rejected a request from %s: FI_BACKLOG is reached, or memory is short",
		   request->where.text);
	fi_freeinfo(info);
	ptrma_connreq_reject(handle ? ptrma_connreq_take(handle) : request, NULL);
}

static void unbind_address(struct ptrma_pep *pep)
{
	if (!pep->is_bound)
		return;
	ptrma_listener_close(&pep->listener);
	ptrma_cm_handle_remove(&pep->handle);
	pep->is_bound = false;
}

/* With the mutex. Without `addr` it takes any port of any interface. */
static int bind_address(struct ptrma_pep *pep, const void *addr, size_t len)
{
	const struct fi_info *info = pep->info;
	struct ptrma_listener_attr attr = { .type = PTRMA_EP_MSG };
	union ptrma_address address = { .v6.sin6_family = info->addr_format == FI_SOCKADDR_IN6
								  ? AF_INET6
								  : AF_INET };
	int ret;

	if (info->addr_format != FI_FORMAT_UNSPEC) {
		if (addr && !ptrma_address_import(&address, addr, len))
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "the address is neither IPv4 nor IPv6");
		attr.address = &address;
	}
	ptrma_choose_job_key(&attr, info->ep_attr, info->domain_attr->auth_key,
			     info->domain_attr->auth_key_size, &pep->domain.env.params);
	unbind_address(pep);
	ret = ptrma_listener_open(&pep->listener, &pep->domain.env, &attr);
	if (ret)
		return ret;
	pep->listener.requested = on_request;
	pep->handle.name = *ptrma_listener_public_name(&pep->listener);
	ptrma_cm_handle_add(&pep->handle);
	pep->is_bound = true;
	return 0;
}

static int pep_setname(fid_t fid, void *addr, size_t len)
{
	struct ptrma_pep *pep = pep_of(fid);
	int ret;

	if (!addr || pep->info->addr_format == FI_FORMAT_UNSPEC)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "only a socket address can be set");
	ptrma_lock(&pep->domain.lock);
	ret = pep->is_listening
		      ? PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the passive endpoint listens already")
		      : bind_address(pep, addr, len);
	ptrma_unlock(&pep->domain.lock);
	return ret;
}

static int no_address(void)
{
	return PTRMA_FAIL(FI_EADDRNOTAVAIL, EP_CTRL,
			  "the passive endpoint has no address, since fi_setname failed");
}

static int pep_getname(fid_t fid, void *addr, size_t *len)
{
	struct ptrma_pep *pep = pep_of(fid);
	int ret;

	ptrma_lock(&pep->domain.lock);
	ret = pep->is_bound ? ptrma_name_give(&pep->handle.name, addr, len) : no_address();
	ptrma_unlock(&pep->domain.lock);
	return ret;
}

static int pep_listen(struct fid_pep *fid)
{
	struct ptrma_pep *pep = pep_of(&fid->fid);
	int ret = 0;

	ptrma_lock(&pep->domain.lock);
	if (!pep->eq)
		ret = PTRMA_FAIL(FI_ENOEQ, EP_CTRL, "bind an event queue before listening");
	else if (!pep->is_listening)
		ret = pep->is_bound ? ptrma_listener_start(&pep->listener) : no_address();
	pep->is_listening = !ret;
	ptrma_unlock(&pep->domain.lock);
	return ret;
}

static int pep_reject(struct fid_pep *fid, fid_t handle, const void *param, size_t len)
{
	struct ptrma_handshake *request;
	struct ptrma_cm_data data;
	int ret = ptrma_cm_data_set(&data, param, len);

	if (ret)
		return ret;
	request = ptrma_connreq_take(handle);
	if (!request)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the handle is no open connection request");
	ptrma_connreq_reject(request, &data);
	return 0;
}

static int pep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_pep *pep = pep_of(fid);
	int ret;

	ptrma_lock(&pep->domain.lock);
	ret = ptrma_eq_bind(&pep->eq, other);
	ptrma_unlock(&pep->domain.lock);
	return ret;
}

static int pep_control(struct fid *fid, int command, void *arg)
{
	const int *backlog = arg;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "FI_BACKLOG is an int of at least 1");
	ptrma_cm_handle_set_backlog(&pep_of(fid)->handle, (size_t)*backlog);
	return 0;
}

static void destroy(struct ptrma_pep *pep)
{
	ptrma_lock(&pep->domain.lock);
	unbind_address(pep);
	ptrma_unlock(&pep->domain.lock);
	ptrma_domain_close(&pep->domain);
	ptrma_eq_drop_cm(pep->eq, &pep->pep.fid);
	ptrma_eq_unbind(pep->eq);
	fi_freeinfo(pep->info);
	free(pep);
}

static int pep_close(struct fid *fid)
{
	struct ptrma_pep *pep = pep_of(fid);

	atomic_fetch_sub(&pep->fabric->children, 1);
	if (!ptrma_domain_inherited(&pep->domain))
		destroy(pep);
	return 0;
}

static int pep_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	return -FI_ENOPROTOOPT;
}

static struct fi_ops pep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = pep_close,
	.bind = pep_bind,
	.control = pep_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_ep pep_ops = {
	.size = sizeof(struct fi_ops_ep),
	PTRMA_NOSYS(fi_ops_ep, cancel),
	.getopt = ptrma_cm_getopt,
	.setopt = pep_setopt,
	PTRMA_NOSYS(fi_ops_ep, tx_ctx),
	PTRMA_NOSYS(fi_ops_ep, rx_ctx),
	PTRMA_NOSYS(fi_ops_ep, rx_size_left),
	PTRMA_NOSYS(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm pep_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = pep_setname,
	.getname = pep_getname,
	PTRMA_NOSYS(fi_ops_cm, getpeer),
	PTRMA_NOSYS(fi_ops_cm, connect),
	.listen = pep_listen,
	PTRMA_NOSYS(fi_ops_cm, accept),
	.reject = pep_reject,
	PTRMA_NOSYS(fi_ops_cm, shutdown),
	PTRMA_NOSYS(fi_ops_cm, join),
};

int ptrma_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **out,
		   void *context)
{
	struct ptrma_pep *pep;
	int ret;

	if (!info || !info->domain_attr || !info->ep_attr || info->ep_attr->type != FI_EP_MSG ||
	    ptrma_format_family(info->addr_format) < 0)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "a passive endpoint needs ptrma's fi_info for FI_EP_MSG");
	pep = calloc(1, sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	pep->info = fi_dupinfo(info);
	ret = pep->info ? ptrma_domain_open(&pep->domain, NULL) : -FI_ENOMEM;
	if (ret) {
		fi_freeinfo(pep->info);
		free(pep);
		return ret;
	}
	pep->pep =
		(struct fid_pep){ { FI_CLASS_PEP, context, &pep_fid_ops }, &pep_ops, &pep_cm_ops };
	pep->fabric = container_of(fabric, struct ptrma_fabric, fabric);
	pep->handle = (struct ptrma_cm_handle){ .fid = &pep->pep.fid, .backlog = DEFAULT_BACKLOG };
	ptrma_lock(&pep->domain.lock);
	ret = bind_address(pep, info->src_addr, info->src_addrlen);
	ptrma_unlock(&pep->domain.lock);
	if (ret) {
		destroy(pep);
		return ret;
	}
	atomic_fetch_add(&pep->fabric->children, 1);
	*out = &pep->pep;
	return 0;
}
