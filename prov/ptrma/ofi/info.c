/* SPDX-License-Identifier: MIT */
#include "ofi/info.h"

#include "link/connect/listener.h"
#include "util/params.h"
#include "util/util.h"

#include <stdlib.h>
#include <sys/socket.h>

uint64_t ptrma_caps_of_type(enum fi_ep_type type)
{
	switch (type) {
	case FI_EP_RDM:
		return PTRMA_CAPS;
	case FI_EP_MSG:
		return PTRMA_CAPS & ~(FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV | FI_SOURCE |
				      FI_SOURCE_ERR | FI_NAMED_RX_CTX);
	case FI_EP_DGRAM:
		/* A datagram completes at once, so it cannot wait for what was posted before. */
		return PTRMA_CAPS & ~PTRMA_TX_OPTIONS;
	default:
		return 0;
	}
}

uint64_t ptrma_caps_complete(uint64_t caps)
{
	static const struct {
		uint64_t primaries, modifiers;
	} groups[] = {
		{ FI_MSG | FI_TAGGED, FI_SEND | FI_RECV },
		{ FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE },
	};
	bool any_primary = caps & PTRMA_PRIMARY_CAPS,
	     any_modifier = caps & (PTRMA_TX_MODIFIERS | PTRMA_RX_MODIFIERS);

	for (size_t i = 0; i < count_of(groups); i++) {
		if (!any_primary && (!any_modifier || (caps & groups[i].modifiers)))
			caps |= groups[i].primaries;
		if ((caps & groups[i].primaries) && !(caps & groups[i].modifiers))
			caps |= groups[i].modifiers;
	}
	return caps;
}

void ptrma_choose_job_key(struct ptrma_listener_attr *attr, const struct fi_ep_attr *ep_attr,
			  const void *domain_key, size_t domain_key_size,
			  const struct ptrma_params *params)
{
	if (ep_attr && ep_attr->auth_key && ep_attr->auth_key_size) {
		attr->job_key = ep_attr->auth_key;
		attr->job_key_len = ep_attr->auth_key_size;
	} else if (domain_key && domain_key_size) {
		attr->job_key = domain_key;
		attr->job_key_len = domain_key_size;
	} else {
		attr->job_key = params->auth_key;
		attr->job_key_len = strlen(params->auth_key);
	}
}

int ptrma_format_family(uint32_t addr_format)
{
	switch (addr_format) {
	case FI_FORMAT_UNSPEC:
	case FI_SOCKADDR:
	case PTRMA_SOCKADDR_IP:
		return AF_UNSPEC;
	case FI_SOCKADDR_IN:
		return AF_INET;
	case FI_SOCKADDR_IN6:
		return AF_INET6;
	default:
		return -1;
	}
}

bool ptrma_info_duplicate(void *field, const void *bytes, size_t len)
{
	void *copy = malloc(len);

	if (copy)
		memcpy(copy, bytes, len);
	memcpy(field, &copy, sizeof(copy));
	return copy;
}
