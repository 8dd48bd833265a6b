/* SPDX-License-Identifier: MIT */
#include "ofi/cm.h"

#include "ofi/connreq.h"
#include "ofi/eq.h"
#include "ofi/unsupported.h"
#include "util/fd.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

enum state {
	IDLE,
	REQUESTED, /* it was opened for a connection request */
	CONNECTING,
	CONNECTED,
	ENDED,
};

struct ptrma_cm {
	enum state state;
	struct ptrma_eq *eq; /* the endpoint's, or else the domain's; set from CONNECTING on */
	struct ptrma_eq_event *last_event; /* until it has been reported */
	struct ptrma_name peer;
	int port_fd; /* keeps the port in its name from others; or -1 */
	struct ptrma_cm_exchange exchange;
};

/* Its mask turns every address into 0, so posting needs no test of the endpoint's type. */
static struct ptrma_av no_av;

void ptrma_cm_connected(struct ptrma_ep *core, struct ptrma_conn *conn)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of_core(core);
	struct ptrma_cm *cm = ep->cm;
	struct ptrma_eq_event *event =
		ptrma_ep_set_only_conn(core, conn) ? ptrma_eq_new_cm_event() : NULL;

	if (!event) {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		return;
	}
	cm->state = CONNECTED;
	ptrma_eq_report_cm(cm->eq, event,
			   &(struct ptrma_cm_report){ FI_CONNECTED, .fid = &ep->ctx.fid.fid,
						      .data = &cm->exchange.theirs });
}

void ptrma_cm_disconnected(struct ptrma_ep *core, enum ptrma_status status)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of_core(core);
	struct ptrma_cm *cm = ep->cm;
	const struct ptrma_cm_report report = {
		.type = FI_SHUTDOWN,
		.error = cm->state == CONNECTED ? 0 : ptrma_status_code(status),
		.fid = &ep->ctx.fid.fid,
		.data = status == PTRMA_REJECTED ? &cm->exchange.theirs : NULL,
	};

	/* First, so that whoever reads the event finds every completion. */
	ptrma_rx_queue_disconnect(&ep->receiver.rx_queue);
	ptrma_eq_report_cm(cm->eq, cm->last_event, &report);
	cm->last_event = NULL;
	cm->state = ENDED;
}

/* Nobody can connect to this address. It only tells the endpoint from others. */
static int take_address(struct ptrma_ofi_ep *ep, union ptrma_address address)
{
	int fd = PTRMA_FD(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
	const int reuse = ptrma_address_port(&address) != 0;
	socklen_t len = ptrma_address_len(&address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) ||
	    bind(fd, &address.any, len) || getsockname(fd, &address.any, &len)) {
		ptrma_fd_close(&fd);
		return PTRMA_FAIL_ERRNO(EP_CTRL, "cannot take the endpoint's address");
	}
	ptrma_fd_close(&ep->cm->port_fd);
	ep->cm->port_fd = fd;
	ptrma_name_of_address(&ep->core.listener.alias, &address);
	return 0;
}

static int cm_setname(fid_t fid, void *addr, size_t len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(fid);
	union ptrma_address address;
	int ret;

	ret = ptrma_ofi_ep_import_address(ep, addr, len, &address);
	if (ret)
		return ret;
	ptrma_ofi_domain_lock(ep->domain);
	ret = ep->cm->state == IDLE
		      ? take_address(ep, address)
		      : PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the endpoint has a peer already");
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

static int not_connected(void)
{
	return PTRMA_FAIL(FI_ENOTCONN, EP_CTRL, "the endpoint is not connected");
}

static int cm_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(&fid->fid);
	int ret;

	ptrma_ofi_domain_lock(ep->domain);
	ret = ep->cm->state == IDLE ? not_connected() : ptrma_name_give(&ep->cm->peer, addr, len);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

/* What connecting and accepting have in common. */
static int prepare(struct ptrma_ofi_ep *ep, const void *param, size_t len)
{
	struct ptrma_cm *cm = ep->cm;

	cm->eq = ep->eq ? ep->eq : ep->domain->eq;
	if (!cm->eq)
		return PTRMA_FAIL(FI_ENOEQ, EP_CTRL,
				  "neither the endpoint nor its domain has an event queue");
	if (!cm->last_event && !(cm->last_event = ptrma_eq_new_cm_event()))
		return -FI_ENOMEM;
	return ptrma_cm_data_set(&cm->exchange.ours, param, len);
}

static int start_connecting(struct ptrma_ofi_ep *ep, const void *addr, const void *param,
			    size_t len)
{
	struct ptrma_cm *cm = ep->cm;
	size_t size;
	int ret;

	if (cm->state != IDLE)
		return PTRMA_FAIL(cm->state == CONNECTED ? FI_EISCONN : FI_EOPBADSTATE, EP_CTRL,
				  "an endpoint has only one connection in its life");
	if (!addr || !ptrma_name_import(ep->domain->addr_format, addr, &cm->peer, &size))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the address to connect to is none of the domain's format");
	ret = prepare(ep, param, len);
	if (ret)
		return ret;
	cm->exchange.ours.name = *ptrma_listener_public_name(&ep->core.listener);
	return ptrma_ep_connect(&ep->core, &cm->peer);
}

static int start_accepting(struct ptrma_ofi_ep *ep, const void *param, size_t len)
{
	struct ptrma_handshake *request;
	int ret;

	if (ep->cm->state != REQUESTED)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the endpoint has no request to accept");
	ret = prepare(ep, param, len);
	if (ret)
		return ret;
	request = ptrma_connreq_take_claimed(ep);
	if (!request)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the request has been rejected");
	ret = ptrma_ep_accept(&ep->core, request);
	if (ret)
		ptrma_connreq_reject(request, NULL);
	return ret;
}

static int finish_starting(struct ptrma_ofi_ep *ep, int ret)
{
	if (!ret)
		ep->cm->state = CONNECTING;
	ptrma_domain_drain(&ep->domain->core);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

static int cm_connect(struct fid_ep *fid, const void *addr, const void *param, size_t len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(&fid->fid);
	int ret = fi_enable(fid);

	if (ret)
		return ret;
	ptrma_ofi_domain_lock(ep->domain);
	return finish_starting(ep, start_connecting(ep, addr, param, len));
}

static int cm_accept(struct fid_ep *fid, const void *param, size_t len)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(&fid->fid);
	int ret = fi_enable(fid);

	if (ret)
		return ret;
	ptrma_ofi_domain_lock(ep->domain);
	return finish_starting(ep, start_accepting(ep, param, len));
}

static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(&fid->fid);
	int ret;

	if (flags)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_CTRL, "fi_shutdown takes no flags");
	/* The connection is the parent's. */
	if (ptrma_domain_inherited(&ep->domain->core))
		return 0;
	ptrma_ofi_domain_lock(ep->domain);
	ret = ep->cm->state < CONNECTING ? not_connected()
					 : -ptrma_status_code(ptrma_ep_shut_down(&ep->core));
	ptrma_domain_drain(&ep->domain->core);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = cm_setname,
	.getname = ptrma_ctx_getname,
	.getpeer = cm_getpeer,
	.connect = cm_connect,
	PTRMA_NOSYS(fi_ops_cm, listen),
	.accept = cm_accept,
	PTRMA_NOSYS(fi_ops_cm, reject),
	.shutdown = cm_shutdown,
	PTRMA_NOSYS(fi_ops_cm, join),
};

int ptrma_cm_open(struct ptrma_ofi_ep *ep, struct ptrma_listener_attr *attr)
{
	ep->cm = calloc(1, sizeof(*ep->cm));
	if (!ep->cm)
		return -FI_ENOMEM;
	ep->cm->port_fd = -1;
	ep->av = &no_av;
	ep->ctx.fid.cm = &cm_ops;
	attr->type = PTRMA_EP_MSG;
	attr->exchange = &ep->cm->exchange;
	return 0;
}

int ptrma_cm_take_name(struct ptrma_ofi_ep *ep, const struct fi_info *info,
		       const union ptrma_address *address)
{
	struct ptrma_name own;

	if (!info->handle)
		return address ? take_address(ep, *address) : 0;
	if (!ptrma_cm_handle_claim(info->handle, ep, &own, &ep->cm->peer))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the handle is no passive endpoint or open connection request");
	if (ep->cm->peer.form)
		ep->cm->state = REQUESTED;
	/* Not an opaque name for one that connects, which would show its secret to the peer. */
	if (ep->cm->peer.form || own.form == PTRMA_NAME_SOCKET)
		ep->core.listener.alias = own;
	return 0;
}

void ptrma_cm_close(struct ptrma_ofi_ep *ep)
{
	if (ep->cm->state == REQUESTED)
		ptrma_connreq_reject(ptrma_connreq_take_claimed(ep), NULL);
	ptrma_eq_drop_cm(ep->cm->eq, &ep->ctx.fid.fid);
	ptrma_fd_close(&ep->cm->port_fd);
	free(ep->cm->last_event);
	free(ep->cm);
}
