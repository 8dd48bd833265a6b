/* SPDX-License-Identifier: MIT */
/* The source and destination addresses in an answer of fi_getinfo(). */

#include "ofi/av.h"
#include "ofi/info.h"
#include "util/log.h"

/* An address that is not known has no family. */
struct ends {
	union ptrma_address source, destination;
};

static bool known(const union ptrma_address *address)
{
	return address->any.sa_family != AF_UNSPEC;
}

/* An opaque name is made with its endpoint. Until then the source address is this. */
static const struct ptrma_name placeholder = { .form = PTRMA_NAME_OPAQUE };

static bool is_placeholder(const struct fi_info *hints)
{
	return hints->src_addrlen == sizeof(placeholder) &&
	       !memcmp(hints->src_addr, &placeholder, sizeof(placeholder));
}

static int set_placeholder(struct fi_info *info)
{
	info->src_addrlen = sizeof(placeholder);
	return ptrma_info_duplicate(&info->src_addr, &placeholder, sizeof(placeholder))
		       ? 0
		       : -FI_ENOMEM;
}

/* fi_pingpong passes its peer's name as a hint, and inserts the answer's. */
static bool names_opaque_peer(const struct fi_info *hints)
{
	struct ptrma_name name;
	size_t size;

	return hints && hints->dest_addr && hints->dest_addrlen == sizeof(name) &&
	       ptrma_name_import(FI_FORMAT_UNSPEC, hints->dest_addr, &name, &size);
}

static int find_ends(const char *node, const char *service, uint64_t flags,
		     const struct fi_info *hints, int family, struct ends *ends)
{
	bool named_source = (node || service) && (flags & FI_SOURCE);

	memset(ends, 0, sizeof(*ends));
	if (hints && hints->src_addr && !named_source && !is_placeholder(hints) &&
	    !ptrma_address_import(&ends->source, hints->src_addr, hints->src_addrlen))
		return -FI_ENODATA;
	if (hints && hints->dest_addr && (named_source || (!node && !service)) &&
	    !ptrma_address_import(&ends->destination, hints->dest_addr, hints->dest_addrlen))
		return -FI_ENODATA;
	if (!node && !service)
		return 0;
	if (family == AF_UNSPEC)
		family = (named_source ? ends->destination : ends->source).any.sa_family;
	return ptrma_address_resolve(node, service, family, named_source, flags & FI_NUMERICHOST,
				     named_source ? &ends->source : &ends->destination);
}

static int choose_source(int family, struct ends *ends)
{
	struct ptrma_params params;
	struct ptrma_addresses ours;

	if (ptrma_params_read(&params))
		return -FI_ENODATA;

	if (known(&ends->destination)) {
		family = ends->destination.any.sa_family;
		if (!*params.iface && ptrma_address_towards(&ends->destination, &ends->source))
			return 0;
	}
	if (ptrma_addresses_discover(params.iface, family, &ours) || !ours.count)
		return -FI_ENODATA;
	ends->source = ours.at[0];
	return 0;
}

/* Names are opaque unless the caller has spoken of a socket address in some way. */
int ptrma_info_set_addresses(struct fi_info *info, const char *node, const char *service,
			     uint64_t flags, const struct fi_info *hints)
{
	int family = ptrma_format_family(info->addr_format), ret;
	struct ends ends;

	if (!node && !service && !info->addr_format && names_opaque_peer(hints)) {
		info->dest_addrlen = hints->dest_addrlen;
		return ptrma_info_duplicate(&info->dest_addr, hints->dest_addr, info->dest_addrlen)
			       ? set_placeholder(info)
			       : -FI_ENOMEM;
	}

	ret = find_ends(node, service, flags, hints, family, &ends);
	if (ret)
		return ret;
	if (!info->addr_format && !known(&ends.source) && !known(&ends.destination))
		return set_placeholder(info);
	if (!known(&ends.source))
		ret = choose_source(family, &ends);
	else if (ptrma_address_check_local(&ends.source))
		ret = PTRMA_FAIL(FI_ENODATA, CORE, "%s is no address of this host",
				 ptrma_address_format(&ends.source).text);
	if (ret)
		return ret;
	if (family == AF_UNSPEC)
		family = ends.source.any.sa_family;
	if (ends.source.any.sa_family != family ||
	    (known(&ends.destination) && ends.destination.any.sa_family != family))
		return -FI_ENODATA;
	if (info->addr_format != FI_SOCKADDR && info->addr_format != PTRMA_SOCKADDR_IP)
		info->addr_format = family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	info->src_addrlen = ptrma_address_len(&ends.source);
	info->dest_addrlen = known(&ends.destination) ? info->src_addrlen : 0;
	if (!ptrma_info_duplicate(&info->src_addr, &ends.source, info->src_addrlen) ||
	    (info->dest_addrlen &&
	     !ptrma_info_duplicate(&info->dest_addr, &ends.destination, info->dest_addrlen)))
		return -FI_ENOMEM;
	return 0;
}
