/* SPDX-License-Identifier: MIT */
/* libfabric's core matches only the provider's name. The rest of the hints is checked here. */

#include "ofi/info.h"

#include "ofi/ep.h"
#include "util/log.h"

#include <inttypes.h>
#include <rdma/providers/fi_prov.h>
#include <string.h>
#include <strings.h>

/* What libfabric's utility providers add to the flags as they look for a provider to layer on. */
#define ASKED_BY_UTILITY (1ULL << 59)

/* Written once, as libfabric loads the provider. */
static bool named_by_filter, rxm_is_named, rxd_is_named;

static bool list_names(const char *list, const char *separators, const char *name)
{
	while (list && *list) {
		size_t len = strcspn(list, separators);

		if (len == strlen(name) && !strncasecmp(list, name, len))
			return true;
		list += len + strspn(list + len, separators);
	}
	return false;
}

void ptrma_filter_read(void)
{
	char *filter = NULL;

	/* The core's own parameter, which may also come from libfabric.conf. */
	fi_param_get_str(NULL, "provider", &filter);
	named_by_filter = filter && *filter != '^' && list_names(filter, ",;", PTRMA_NAME);
	rxm_is_named = named_by_filter && list_names(filter, ",;", "ofi_rxm");
	rxd_is_named = named_by_filter && list_names(filter, ",;", "ofi_rxd");
}

bool ptrma_is_named(const struct fi_info *hints)
{
	return named_by_filter || (hints && hints->fabric_attr &&
				   list_names(hints->fabric_attr->prov_name, ";", PTRMA_NAME));
}

/*
 * Their endpoints would be listed before ptrma's own. Only FI_PROVIDER can tell whether that is
 * wanted: they pass on the same prov_name for "ptrma" as for "ptrma;ofi_rxm".
 */
bool ptrma_refuses_layering(uint64_t flags, enum fi_ep_type type)
{
	return (flags & ASKED_BY_UTILITY) &&
	       ((type == FI_EP_MSG && !rxm_is_named) || (type == FI_EP_DGRAM && !rxd_is_named));
}

static bool unmet(const char *what, uint64_t asked, uint64_t offered)
{
	PTRMA_INFO(CORE, "hint not met: %s is %#" PRIx64 ", and ptrma offers %#" PRIx64, what,
		   asked, offered);
	return false;
}

static bool subset(const char *what, uint64_t asked, uint64_t offered)
{
	return !(asked & ~offered) || unmet(what, asked, offered);
}

static bool at_most(const char *what, uint64_t asked, uint64_t offered)
{
	return asked <= offered || unmet(what, asked, offered);
}

static bool same_if_set(const char *what, uint64_t asked, uint64_t offered)
{
	return !asked || asked == offered || unmet(what, asked, offered);
}

static bool same_name(const char *what, const char *asked, const char *offered)
{
	if (!asked || !strcasecmp(asked, offered))
		return true;
	PTRMA_INFO(CORE, "hint not met: the %s name is not %s", what, offered);
	return false;
}

#define SUBSET(field) subset(#field, hint->field, offer->field)
#define AT_MOST(field) at_most(#field, hint->field, offer->field)
#define SAME_IF_SET(field) same_if_set(#field, hint->field, offer->field)

/* Callers often copy the same capabilities to both sides, so each side is lenient. */
static bool tx_met(const struct fi_tx_attr *hint, const struct fi_tx_attr *offer, uint64_t caps)
{
	return !hint ||
	       (subset("tx caps", hint->caps, caps) &&
		subset("tx op_flags", hint->op_flags, PTRMA_TX_OP_FLAGS) && SUBSET(msg_order) &&
		SUBSET(comp_order) && AT_MOST(inject_size) && AT_MOST(iov_limit) &&
		AT_MOST(rma_iov_limit) && at_most("tx size", hint->size, PTRMA_QUEUE_SIZE_MAX));
}

static bool rx_met(const struct fi_rx_attr *hint, const struct fi_rx_attr *offer, uint64_t caps)
{
	return !hint || (subset("rx caps", hint->caps, caps) &&
			 subset("rx op_flags", hint->op_flags, PTRMA_RX_OP_FLAGS) &&
			 SUBSET(msg_order) && SUBSET(comp_order) && AT_MOST(iov_limit) &&
			 at_most("rx size", hint->size, PTRMA_QUEUE_SIZE_MAX));
}

static bool contexts_met(const char *what, size_t asked, enum fi_ep_type type)
{
	return asked == FI_SHARED_CONTEXT ||
	       at_most(what, asked, type == FI_EP_RDM ? PTRMA_CONTEXTS_MAX : 1);
}

static bool ep_met(const struct fi_ep_attr *hint, const struct fi_ep_attr *offer)
{
	/* No address space holds a buffer that long, so a greater hint asks for nothing more. */
	const bool unlimited = offer->max_msg_size == PTRMA_MAX_MSG_SIZE;

	return !hint || (SAME_IF_SET(type) && SAME_IF_SET(protocol) && AT_MOST(protocol_version) &&
			 (unlimited || AT_MOST(max_msg_size)) && AT_MOST(max_order_raw_size) &&
			 AT_MOST(max_order_war_size) && AT_MOST(max_order_waw_size) &&
			 contexts_met("tx_ctx_cnt", hint->tx_ctx_cnt, offer->type) &&
			 contexts_met("rx_ctx_cnt", hint->rx_ctx_cnt, offer->type));
}

/* The core has lengthened an older caller's hints to its own structures. */
static bool newer_met(const struct ptrma_newer_domain_attr *hint,
		      const struct ptrma_newer_domain_attr *offer)
{
	return (FI_VERSION_LT(fi_version(), FI_VERSION(1, 20)) || AT_MOST(max_ep_auth_key)) &&
	       (FI_VERSION_LT(fi_version(), FI_VERSION(2, 0)) || AT_MOST(max_group_id));
}

static bool domain_met(const struct fi_domain_attr *hint, const struct fi_domain_attr *offer)
{
	/* It only relaxes the rules. */
	const uint64_t last_progress = PTRMA_PROGRESS_CONTROL_UNIFIED;

	return !hint || (same_name("domain", hint->name, offer->name) &&
			 at_most("threading", hint->threading, FI_THREAD_ENDPOINT) &&
			 at_most("control_progress", hint->control_progress, last_progress) &&
			 at_most("data_progress", hint->data_progress, last_progress) &&
			 at_most("resource_mgmt", hint->resource_mgmt, FI_RM_ENABLED) &&
			 at_most("av_type", hint->av_type, FI_AV_TABLE) && SUBSET(caps) &&
			 AT_MOST(mr_key_size) && AT_MOST(cq_data_size) && AT_MOST(cq_cnt) &&
			 AT_MOST(ep_cnt) && AT_MOST(tx_ctx_cnt) && AT_MOST(rx_ctx_cnt) &&
			 AT_MOST(max_ep_tx_ctx) && AT_MOST(max_ep_rx_ctx) &&
			 AT_MOST(max_ep_stx_ctx) && AT_MOST(max_ep_srx_ctx) && AT_MOST(cntr_cnt) &&
			 AT_MOST(mr_iov_limit) && AT_MOST(mr_cnt) &&
			 at_most("auth_key_size", hint->auth_key_size, FI_AV_AUTH_KEY - 1) &&
			 newer_met(ptrma_newer_domain_attr(hint), ptrma_newer_domain_attr(offer)));
}

bool ptrma_hints_met(const struct fi_info *hint, const struct fi_info *offer)
{
	/* Or installing ptrma would move every program that takes the first provider to match. */
	if (!ptrma_is_named(hint)) {
		PTRMA_INFO(CORE, "hint not met: neither FI_PROVIDER nor prov_name names ptrma");
		return false;
	}
	return SUBSET(caps) &&
	       (ptrma_format_family(hint->addr_format) >= 0 ||
		unmet("addr_format", hint->addr_format, FI_SOCKADDR)) &&
	       ep_met(hint->ep_attr, offer->ep_attr) &&
	       tx_met(hint->tx_attr, offer->tx_attr, offer->caps) &&
	       rx_met(hint->rx_attr, offer->rx_attr, offer->caps) &&
	       domain_met(hint->domain_attr, offer->domain_attr) &&
	       (!hint->fabric_attr ||
		same_name("fabric", hint->fabric_attr->name, offer->fabric_attr->name));
}
