/* SPDX-License-Identifier: MIT */
/* What ptrma offers, and fi_getinfo(). */

#include "ofi/connreq.h"
#include "ofi/deprecated.h"
#include "ofi/ep.h"
#include "ofi/info.h"
#include "util/log.h"

#include <stdlib.h>

#define ALL_ORDERS                                                                            \
	(FI_ORDER_STRICT | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |           \
	 FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)

/* A datagram endpoint has these only on request. */
#define RMA_CAPS \
	(FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT)

static const struct fi_tx_attr tx_offer = {
	.caps = PTRMA_TX_CAPS,
	.msg_order = ALL_ORDERS,
	.inject_size = PTRMA_INJECT_SIZE,
	.size = PTRMA_QUEUE_SIZE,
	.iov_limit = PTRMA_IOV_LIMIT,
	.rma_iov_limit = PTRMA_IOV_LIMIT,
};

static const struct fi_rx_attr rx_offer = {
	.caps = PTRMA_RX_CAPS,
	.msg_order = ALL_ORDERS,
	.size = PTRMA_QUEUE_SIZE,
	.iov_limit = PTRMA_IOV_LIMIT,
};

static const struct fi_ep_attr ep_offer = {
	.type = FI_EP_RDM,
	.protocol = FI_PROV_SPECIFIC | 0x7074,
	.protocol_version = PTRMA_PROTOCOL_VERSION,
	.max_msg_size = PTRMA_MAX_MSG_SIZE,
	.max_order_raw_size = SIZE_MAX,
	.max_order_war_size = SIZE_MAX,
	.max_order_waw_size = SIZE_MAX,
	.mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa),
	.tx_ctx_cnt = 1,
	.rx_ctx_cnt = 1,
};

static const struct fi_domain_attr domain_offer = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_AUTO,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_UNSPEC,
	.mr_key_size = sizeof(uint64_t),
	.cq_data_size = sizeof(uint64_t),
	.cq_cnt = 2 * (size_t)PTRMA_CONTEXTS_MAX,
	.ep_cnt = 1024,
	.tx_ctx_cnt = PTRMA_CONTEXTS_MAX,
	.rx_ctx_cnt = PTRMA_CONTEXTS_MAX,
	.max_ep_tx_ctx = PTRMA_CONTEXTS_MAX,
	.max_ep_rx_ctx = PTRMA_CONTEXTS_MAX,
	.max_ep_stx_ctx = 1024,
	.max_ep_srx_ctx = 1024,
	.max_err_data = sizeof(struct ptrma_name),
	.cntr_cnt = 65536,
	.mr_iov_limit = 1,
	.caps = PTRMA_DOMAIN_CAPS,
	.mr_cnt = UINT32_MAX,
};

static void offer_newer(struct fi_info *info)
{
	struct ptrma_newer_domain_attr *attr = ptrma_newer_domain_attr(info->domain_attr);

	if (FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)))
		attr->max_ep_auth_key = 1;
	if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 0)))
		info->caps |= PTRMA_CAPS_OF_V2;
	if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 5)))
		attr->max_cntr_value = attr->max_err_cntr_value = UINT64_MAX;
}

/* The core allocates it, as a newer core's structures are longer than ours. */
static struct fi_info *make_offer(uint32_t version, enum fi_ep_type type)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = PTRMA_CAPS & ~PTRMA_CAPS_OF_V2;
	*info->tx_attr = tx_offer;
	*info->rx_attr = rx_offer;
	*info->ep_attr = ep_offer;
	*info->domain_attr = domain_offer;
	offer_newer(info);
	info->caps &= ptrma_caps_of_type(type);
	info->ep_attr->type = type;
	if (type == FI_EP_DGRAM)
		info->ep_attr->max_msg_size = PTRMA_INLINE_MAX;
	if (type != FI_EP_RDM)
		info->domain_attr->max_ep_tx_ctx = info->domain_attr->max_ep_rx_ctx = 1;
	if (FI_VERSION_LT(version, FI_VERSION(1, 5)))
		info->domain_attr->mr_mode = FI_MR_SCALABLE;
	info->domain_attr->name = strdup(PTRMA_NAME);
	info->fabric_attr->name = strdup(PTRMA_NAME);
	if (info->domain_attr->name && info->fabric_attr->name)
		return info;
	fi_freeinfo(info);
	return NULL;
}

static void narrow_caps(struct fi_info *info, const struct fi_info *hints)
{
	uint64_t tx = hints && hints->tx_attr ? hints->tx_attr->caps : 0;
	uint64_t rx = hints && hints->rx_attr ? hints->rx_attr->caps : 0;
	uint64_t asked = hints ? hints->caps | tx | rx : 0;

	/* These change what a receive does or reports, and MPICH asks for whatever it is offered.
	 */
	info->caps &= ~(FI_SOURCE | FI_SOURCE_ERR | PTRMA_CAPS_OF_V2);
	/*
	 * Unnamed, ptrma is only listed. MPICH scores that list and then names the winner itself,
	 * but gives no score to a provider without multi-receive buffers.
	 */
	if (!ptrma_is_named(hints))
		info->caps &= ~FI_MULTI_RECV;
	if (hints && hints->caps)
		info->caps = ptrma_caps_complete(hints->caps) | PTRMA_DOMAIN_CAPS | FI_FENCE;
	info->caps = (info->caps | tx | rx) & ptrma_caps_of_type(info->ep_attr->type);
	if (info->ep_attr->type == FI_EP_DGRAM && !(asked & RMA_CAPS))
		info->caps &= ~RMA_CAPS;
	info->tx_attr->caps = info->caps & PTRMA_TX_CAPS;
	info->rx_attr->caps = info->caps & PTRMA_RX_CAPS;
	if (tx)
		info->tx_attr->caps &= ptrma_caps_complete(tx) | PTRMA_TX_OPTIONS;
	if (rx)
		info->rx_attr->caps &= ptrma_caps_complete(rx) | PTRMA_RX_OPTIONS;
}

#define TAKE_IF_SET(field) (attr->field = hint->field ? hint->field : attr->field)

static bool narrow_domain(struct fi_domain_attr *attr, const struct fi_domain_attr *hint)
{
	TAKE_IF_SET(threading);
	TAKE_IF_SET(control_progress);
	TAKE_IF_SET(data_progress);
	TAKE_IF_SET(resource_mgmt);
	TAKE_IF_SET(av_type);
	TAKE_IF_SET(tclass);
	if (hint->mr_mode == FI_MR_BASIC || hint->mr_mode == FI_MR_SCALABLE)
		attr->mr_mode = hint->mr_mode;
	else if (hint->mr_mode == (FI_MR_BASIC | FI_MR_LOCAL))
		attr->mr_mode = FI_MR_BASIC;
	attr->auth_key_size = hint->auth_key ? hint->auth_key_size : 0;
	return !attr->auth_key_size ||
	       ptrma_info_duplicate(&attr->auth_key, hint->auth_key, hint->auth_key_size);
}

static bool narrow_ep(struct fi_ep_attr *attr, const struct fi_ep_attr *hint)
{
	/*
	 * All 64 bits match. From libfabric 2.0, 1 and 2 name layouts, and are echoed like any
	 * other.
	 */
	TAKE_IF_SET(mem_tag_format);
	attr->max_msg_size = ptrma_max(attr->max_msg_size, hint->max_msg_size);
	TAKE_IF_SET(tx_ctx_cnt);
	TAKE_IF_SET(rx_ctx_cnt);
	attr->auth_key_size = hint->auth_key ? hint->auth_key_size : 0;
	return !attr->auth_key_size ||
	       ptrma_info_duplicate(&attr->auth_key, hint->auth_key, hint->auth_key_size);
}

/* Never by copying the hints: a caller that finds its own open domain in the answer reuses it. */
static int narrow(struct fi_info *info, const struct fi_info *hints)
{
	narrow_caps(info, hints);
	info->addr_format = hints->addr_format;
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		info->tx_attr->size = ptrma_max(info->tx_attr->size, hints->tx_attr->size);
		info->tx_attr->tclass = hints->tx_attr->tclass;
	}
	if (hints->rx_attr) {
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
		info->rx_attr->size = ptrma_max(info->rx_attr->size, hints->rx_attr->size);
	}
	if ((hints->domain_attr && !narrow_domain(info->domain_attr, hints->domain_attr)) ||
	    (hints->ep_attr && !narrow_ep(info->ep_attr, hints->ep_attr)))
		return -FI_ENOMEM;
	return 0;
}

/* Leaves *out alone if this type cannot meet the hints. */
static int offer_type(uint32_t version, enum fi_ep_type type, const struct fi_info *hints,
		      struct fi_info **out)
{
	struct fi_info *info = make_offer(version, type);
	int ret = 0;

	if (!info)
		return -FI_ENOMEM;
	if (hints)
		ret = ptrma_hints_met(hints, info) ? narrow(info, hints) : -FI_ENODATA;
	else
		narrow_caps(info, NULL);
	if (ret)
		fi_freeinfo(info);
	else
		*out = info;
	return ret == -FI_ENODATA ? 0 : ret;
}

static bool is_wanted(enum fi_ep_type type, uint64_t flags, const struct fi_info *hints)
{
	if (ptrma_refuses_layering(flags, type))
		return false;
	if (hints && hints->ep_attr && hints->ep_attr->type)
		return hints->ep_attr->type == type;
	return type == FI_EP_RDM || ptrma_is_named(hints);
}

/* Resolving a host's name can be slow, so it is done once. */
static int copy_addresses(struct fi_info *info, const struct fi_info *first)
{
	info->addr_format = first->addr_format;
	info->src_addrlen = first->src_addrlen;
	info->dest_addrlen = first->dest_addrlen;
	return ptrma_info_duplicate(&info->src_addr, first->src_addr, first->src_addrlen) &&
			       (!first->dest_addr ||
				ptrma_info_duplicate(&info->dest_addr, first->dest_addr,
						     first->dest_addrlen))
		       ? 0
		       : -FI_ENOMEM;
}

int ptrma_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **out)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };
	struct fi_info *first = NULL, **end = &first;
	int ret = 0;

	for (size_t i = 0; i < count_of(types) && !ret; i++) {
		if (is_wanted(types[i], flags, hints))
			ret = offer_type(version, types[i], hints, end);
		if (*end)
			end = &(*end)->next;
	}
	if (!first)
		return ret ? ret : -FI_ENODATA;
	if (!ret)
		ret = ptrma_info_set_addresses(first, node, service, flags, hints);
	for (struct fi_info *info = first->next; info && !ret; info = info->next)
		ret = copy_addresses(info, first);
	for (struct fi_info *info = first; info && !ret; info = info->next) {
		if (hints && hints->handle && info->ep_attr->type == FI_EP_MSG)
			ret = ptrma_info_take_handle(info, hints->handle);
	}
	if (ret)
		fi_freeinfo(first);
	else
		*out = first;
	return ret;
}
