/* SPDX-License-Identifier: MIT */
#include "ofi/connreq.h"

#include "ofi/av.h"
#include "ofi/info.h"
#include "ofi/unsupported.h"
#include "util/fd.h"

#include <stdlib.h>

struct connreq {
	struct ptrma_cm_handle handle;
	struct fid fid;
	struct ptrma_cm_handle *pep; /* NULL once that has closed */
	struct ptrma_handshake *request;
	const void *claimant;
};

/* Oldest first, which is the order of their answers. Guarded by holding off forks. */
static struct ptrma_list handles = { &handles, &handles };

/* NULL if it is a passive endpoint. */
static struct connreq *connreq_of(struct ptrma_cm_handle *handle)
{
	return handle && handle->fid->fclass == FI_CLASS_CONNREQ
		       ? container_of(handle, struct connreq, handle)
		       : NULL;
}

static struct ptrma_cm_handle *find(const struct fid *fid)
{
	struct ptrma_cm_handle *handle;

	ptrma_list_for_each (&handles, handle, node) {
		if (handle->fid == fid && handle->generation == ptrma_fork_generation())
			return handle;
	}
	return NULL;
}

static struct ptrma_handshake *end(struct connreq *connreq)
{
	struct ptrma_handshake *request;

	if (!connreq)
		return NULL;
	request = connreq->request;
	if (connreq->pep)
		connreq->pep->requests--;
	ptrma_list_remove(&connreq->handle.node);
	free(connreq);
	return request;
}

void ptrma_cm_handle_add(struct ptrma_cm_handle *pep)
{
	pep->generation = ptrma_fork_generation();
	ptrma_fd_hold_forks();
	ptrma_list_append(&handles, &pep->node);
	ptrma_fd_allow_forks();
}

void ptrma_cm_handle_remove(struct ptrma_cm_handle *pep)
{
	struct ptrma_cm_handle *handle;
	struct ptrma_list unanswered;

	ptrma_list_init(&unanswered);
	ptrma_fd_hold_forks();
	ptrma_list_remove(&pep->node);
	ptrma_list_for_each (&handles, handle, node) {
		struct connreq *connreq = connreq_of(handle);

		if (!connreq || connreq->pep != pep)
			continue;
		connreq->pep = NULL;
		if (!connreq->claimant)
			ptrma_list_append(&unanswered, &end(connreq)->node);
	}
	ptrma_fd_allow_forks();
	while (!ptrma_list_empty(&unanswered))
		ptrma_connreq_reject(ptrma_list_pop(&unanswered, struct ptrma_handshake, node),
				     NULL);
}

void ptrma_cm_handle_set_backlog(struct ptrma_cm_handle *pep, size_t backlog)
{
	ptrma_fd_hold_forks();
	pep->backlog = backlog;
	ptrma_fd_allow_forks();
}

static int connreq_close(struct fid *fid)
{
	ptrma_connreq_reject(ptrma_connreq_take(fid), NULL);
	return 0;
}

static struct fi_ops connreq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = connreq_close,
	.bind = ptrma_no_bind,
	.control = ptrma_no_control,
	.ops_open = ptrma_no_ops_open,
};

struct fid *ptrma_connreq_add(struct ptrma_cm_handle *pep, struct ptrma_handshake *request)
{
	struct connreq *connreq;

	ptrma_fd_hold_forks();
	connreq = pep->requests < pep->backlog ? malloc(sizeof(*connreq)) : NULL;
	if (connreq) {
		*connreq = (struct connreq){ .handle = { .fid = &connreq->fid,
							 .generation = pep->generation,
							 .name = pep->name },
					     .fid = { FI_CLASS_CONNREQ, NULL, &connreq_fid_ops },
					     .pep = pep,
					     .request = request };
		ptrma_list_append(&handles, &connreq->handle.node);
		pep->requests++;
	}
	ptrma_fd_allow_forks();
	return connreq ? &connreq->fid : NULL;
}

struct ptrma_handshake *ptrma_connreq_take(const struct fid *handle)
{
	struct ptrma_handshake *request;

	ptrma_fd_hold_forks();
	request = end(connreq_of(find(handle)));
	ptrma_fd_allow_forks();
	return request;
}

struct ptrma_handshake *ptrma_connreq_take_claimed(const void *claimant)
{
	struct ptrma_handshake *request = NULL;
	struct ptrma_cm_handle *handle;

	ptrma_fd_hold_forks();
	ptrma_list_for_each (&handles, handle, node) {
		if (connreq_of(handle) && connreq_of(handle)->claimant == claimant) {
			request = end(connreq_of(handle));
			break;
		}
	}
	ptrma_fd_allow_forks();
	return request;
}

void ptrma_connreq_reject(struct ptrma_handshake *request, const struct ptrma_cm_data *data)
{
	static const struct ptrma_cm_data none;

	if (request)
		ptrma_handshake_reject(request, data ? data : &none);
}

bool ptrma_cm_handle_claim(const struct fid *fid, const void *claimant, struct ptrma_name *own,
			   struct ptrma_name *peer)
{
	struct ptrma_cm_handle *handle;
	struct connreq *connreq;
	bool is_free;

	ptrma_fd_hold_forks();
	handle = find(fid);
	connreq = connreq_of(handle);
	is_free = handle && (!connreq || !connreq->claimant);
	if (is_free)
		*own = handle->name;
	if (is_free && connreq) {
		*peer = connreq->request->data.name;
		connreq->claimant = claimant;
	}
	ptrma_fd_allow_forks();
	return is_free;
}

static bool set_address(void **addr, size_t *len, const struct ptrma_name *name)
{
	char bytes[sizeof(*name)];

	free(*addr);
	*len = sizeof(bytes);
	ptrma_name_export(name, bytes, len);
	return ptrma_info_duplicate(addr, bytes, *len);
}

int ptrma_info_take_handle(struct fi_info *info, struct fid *handle)
{
	struct ptrma_name own, peer = { .form = PTRMA_NAME_NONE };

	if (!ptrma_cm_handle_claim(handle, NULL, &own, &peer))
		return PTRMA_FAIL(FI_ENODATA, CORE,
				  "the handle is no passive endpoint or open connection request");
	info->handle = handle;
	if (own.form == PTRMA_NAME_SOCKET && !info->addr_format)
		info->addr_format = FI_SOCKADDR;
	/* A caller may have the other form of name, which this format cannot hold. */
	return set_address(&info->src_addr, &info->src_addrlen, &own) &&
			       (peer.form != own.form ||
				set_address(&info->dest_addr, &info->dest_addrlen, &peer))
		       ? 0
		       : -FI_ENOMEM;
}

int ptrma_cm_data_set(struct ptrma_cm_data *data, const void *bytes, size_t len)
{
	if (len && !bytes)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "the connection data has a length but no buffer");
	if (len > sizeof(data->bytes))
		PTRMA_WARN(EP_CTRL,
			   "%zu bytes of connection data are cut to FI_OPT_CM_DATA_SIZE, %d", len,
			   PTRMA_CM_DATA_MAX);
	*data = (struct ptrma_cm_data){ .len = (uint32_t)ptrma_min(len, sizeof(data->bytes)) };
	if (len)
		memcpy(data->bytes, bytes, data->len);
	return 0;
}

int ptrma_cm_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	const size_t size = PTRMA_CM_DATA_MAX, room = *len;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	*len = sizeof(size);
	if (room < *len)
		return -FI_ETOOSMALL;
	memcpy(value, &size, *len);
	return 0;
}
