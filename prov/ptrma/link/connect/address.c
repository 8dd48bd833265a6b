/* SPDX-License-Identifier: MIT */
#include "link/connect/address.h"

#include "util/log.h"
#include "util/params.h"
#include "util/parse.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static bool is_v6(const union ptrma_address *address)
{
	return address->any.sa_family == AF_INET6;
}

socklen_t ptrma_address_len(const union ptrma_address *address)
{
	return is_v6(address) ? sizeof(address->v6) : sizeof(address->v4);
}

uint16_t ptrma_address_port(const union ptrma_address *address)
{
	return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void ptrma_address_set_port(union ptrma_address *address, uint16_t port)
{
	*(is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(port);
}

bool ptrma_address_is_wildcard(const union ptrma_address *address)
{
	return is_v6(address) ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
			      : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool ptrma_address_is_loopback(const union ptrma_address *address)
{
	return is_v6(address) ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
			      : ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

struct in6_addr ptrma_address_pack(const union ptrma_address *address)
{
	struct in6_addr mapped = { .s6_addr32 = { 0, 0, htonl(0xffff),
						  address->v4.sin_addr.s_addr } };

	return is_v6(address) ? address->v6.sin6_addr : mapped;
}

union ptrma_address ptrma_address_unpack(const struct in6_addr *packed)
{
	union ptrma_address address = { .v6.sin6_family = AF_INET6 };

	if (IN6_IS_ADDR_V4MAPPED(packed))
		address.v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						   .sin_addr.s_addr = packed->s6_addr32[3] };
	else
		address.v6.sin6_addr = *packed;
	return address;
}

int ptrma_address_check_local(const union ptrma_address *address)
{
	union ptrma_address any_port = *address;
	int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), ret;

	if (fd < 0)
		return errno == EMFILE || errno == ENFILE ? -ptrma_errno() : -EHOSTUNREACH;
	ptrma_address_set_port(&any_port, 0);
	ret = bind(fd, &any_port.any, ptrma_address_len(address)) ? -EHOSTUNREACH : 0;
	close(fd);
	return ret;
}

bool ptrma_address_towards(const union ptrma_address *remote, union ptrma_address *local)
{
	int fd = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t len = sizeof(*local);
	bool routed;

	if (fd < 0)
		return false;
	memset(local, 0, sizeof(*local));
	routed = !connect(fd, &remote->any, ptrma_address_len(remote)) &&
		 !getsockname(fd, &local->any, &len);
	close(fd);
	ptrma_address_set_port(local, 0);
	return routed;
}

struct ptrma_address_text ptrma_address_format(const union ptrma_address *address)
{
	struct ptrma_address_text out;
	char host[INET6_ADDRSTRLEN] = "?";

	if (is_v6(address))
		inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
	else
		inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
	snprintf(out.text, sizeof(out.text), is_v6(address) ? "[%s]:%u" : "%s:%u", host,
		 ptrma_address_port(address));
	return out;
}

bool ptrma_address_import(union ptrma_address *address, const void *sockaddr, size_t len)
{
	memset(address, 0, sizeof(*address));
	if (!sockaddr || len < sizeof(address->v4))
		return false;
	memcpy(&address->any.sa_family, sockaddr, sizeof(address->any.sa_family));
	if ((address->any.sa_family != AF_INET && !is_v6(address)) ||
	    len < ptrma_address_len(address))
		return false;
	memcpy(address, sockaddr, ptrma_address_len(address));
	return true;
}

int ptrma_address_resolve(const char *node, const char *service, int family, bool passive,
			  bool numeric, union ptrma_address *address)
{
	struct addrinfo *list, hints = {
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = (passive ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0),
	};
	const struct addrinfo *best;
	uint64_t port = 0;
	int ret;

	/* getaddrinfo() would cut a number down to 16 bits. */
	if (service && !isalpha((unsigned char)*service) &&
	    (!ptrma_parse_number(service, &port) || port > UINT16_MAX))
		return PTRMA_FAIL(FI_ENODATA, CORE,
				  "%s is no port: allowed are 0 to 65535, or a name", service);
	ret = getaddrinfo(node, service, &hints, &list);
	if (ret)
		return PTRMA_FAIL(FI_ENODATA, CORE, "cannot resolve %s:%s: %s", node ? node : "",
				  service ? service : "", gai_strerror(ret));
	/* IPv4 first, so that both ends read "localhost" alike. */
	for (best = list; best && best->ai_family != AF_INET; best = best->ai_next)
		;
	if (!best)
		best = list;
	ret = best && ptrma_address_import(address, best->ai_addr, best->ai_addrlen) ? 0
										     : -FI_ENODATA;
	freeaddrinfo(list);
	return ret;
}

/* Link-local IPv6 needs a scope, which means nothing on another host. */
static bool usable(const struct ifaddrs *entry, int family, union ptrma_address *address)
{
	return (entry->ifa_flags & IFF_UP) &&
	       ptrma_address_import(address, entry->ifa_addr, sizeof(*address)) &&
	       (family == AF_UNSPEC || family == address->any.sa_family) &&
	       !(is_v6(address) && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static void add(struct ptrma_addresses *found, const union ptrma_address *address)
{
	for (size_t i = 0; i < found->count; i++) {
		if (!memcmp(&found->at[i], address, ptrma_address_len(address)))
			return;
	}
	if (found->count < count_of(found->at))
		found->at[found->count++] = *address;
}

enum rank {
	RANK_V4,
	RANK_V6,
	RANK_DOUBTFUL,
	RANK_LOOPBACK,
};

static enum rank rank_of(const struct ifaddrs *entry, const union ptrma_address *address)
{
	/* Every host has the same address on these, so a peer would reach itself. */
	static const char *const bridges[] = { "docker", "br-", "virbr", "cni",
					       "lxc",	 "lxd", "podman" };

	if (ptrma_address_is_loopback(address))
		return RANK_LOOPBACK;
	for (size_t i = 0; i < count_of(bridges); i++) {
		if (!strncmp(entry->ifa_name, bridges[i], strlen(bridges[i])))
			return RANK_DOUBTFUL;
	}
	if (!(entry->ifa_flags & IFF_RUNNING))
		return RANK_DOUBTFUL;
	return is_v6(address) ? RANK_V6 : RANK_V4;
}

/* An item of FI_PTRMA_IFACE. */
struct selector {
	const char *interface; /* NULL for a subnet, of which an address is the smallest */
	union ptrma_address subnet;
	uint64_t prefix_len;
};

static const uint8_t *bytes_of(const union ptrma_address *address)
{
	return is_v6(address) ? address->v6.sin6_addr.s6_addr
			      : (const uint8_t *)&address->v4.sin_addr;
}

static unsigned int bits_in(const union ptrma_address *address)
{
	return is_v6(address) ? 128 : 32;
}

/* "16" or "255.255.0.0". */
static bool parse_prefix_len(const char *text, uint64_t *len)
{
	struct in_addr mask;
	uint32_t hosts;

	if (inet_pton(AF_INET, text, &mask) != 1)
		return ptrma_parse_number(text, len);
	hosts = ~ntohl(mask.s_addr);
	*len = (uint64_t)__builtin_popcount(~hosts);
	return !(hosts & (hosts + 1));
}

static bool parse_selector(const char *item, struct selector *selector)
{
	const char *slash = strchr(item, '/');
	union ptrma_address *subnet = &selector->subnet;
	char host[INET6_ADDRSTRLEN + 1];

	snprintf(host, sizeof(host), "%.*s", (int)strcspn(item, "/"), item);
	*selector = (struct selector){ .subnet.v6.sin6_family =
					       strchr(host, ':') ? AF_INET6 : AF_INET };
	if (inet_pton(subnet->any.sa_family, host, (void *)bytes_of(subnet)) != 1) {
		selector->interface = item;
		return !slash && *item != '^';
	}
	selector->prefix_len = bits_in(subnet);
	return !slash || (parse_prefix_len(slash + 1, &selector->prefix_len) &&
			  selector->prefix_len <= bits_in(subnet));
}

static bool selects(const struct selector *selector, const struct ifaddrs *entry)
{
	const uint8_t *subnet = bytes_of(&selector->subnet);
	size_t whole = selector->prefix_len / 8, rest = selector->prefix_len % 8;
	union ptrma_address address;

	if (selector->interface)
		return !strcasecmp(entry->ifa_name, selector->interface);
	return ptrma_address_import(&address, entry->ifa_addr, sizeof(address)) &&
	       is_v6(&address) == is_v6(&selector->subnet) &&
	       !memcmp(bytes_of(&address), subnet, whole) &&
	       (!rest || !((bytes_of(&address)[whole] ^ subnet[whole]) >> (8 - rest)));
}

static void add_all(struct ptrma_addresses *found, const struct ifaddrs *list, int family)
{
	union ptrma_address address;

	for (enum rank rank = RANK_V4; rank < RANK_LOOPBACK + !found->count; rank++) {
		for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
			if (usable(entry, family, &address) && rank_of(entry, &address) == rank)
				add(found, &address);
		}
	}
}

/* False if this host has no such interface or address. */
static bool add_selected(struct ptrma_addresses *found, const struct ifaddrs *list, int family,
			 const struct selector *selector)
{
	union ptrma_address address = selector->subnet;
	bool exists = false;

	/* The list lacks some of a host's addresses, such as 127.0.0.2. */
	if (selector->prefix_len == bits_in(&address)) {
		/* If the check itself failed, bind() will fail later and name the cause. */
		exists = ptrma_address_check_local(&address) != -EHOSTUNREACH &&
			 !ptrma_address_is_wildcard(&address);
		if (exists && (family == AF_UNSPEC || family == address.any.sa_family))
			add(found, &address);
		return exists;
	}
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!selects(selector, entry))
			continue;
		exists = true;
		if (usable(entry, family, &address))
			add(found, &address);
	}
	return exists;
}

/* What is excluded counts as down. */
static void exclude(struct ifaddrs *list, const struct selector *selector)
{
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (selects(selector, entry))
			entry->ifa_flags &= ~(unsigned int)IFF_UP;
	}
}

/* False if an item makes no sense. */
static bool choose(struct ptrma_addresses *found, struct ifaddrs *list, int family, char *iface)
{
	struct ptrma_choices choices = ptrma_parse_choices(iface);
	bool all = !*iface || choices.excluded;
	struct selector selector;

	/* One list may serve hosts that differ, so it is enough that some item exists. */
	for (const char *item; (item = ptrma_parse_choice(&choices));) {
		if (!parse_selector(item, &selector))
			return false;
		if (choices.excluded)
			exclude(list, &selector);
		else if (!add_selected(found, list, family, &selector))
			PTRMA_WARN(EP_CTRL,
				   "FI_PTRMA_IFACE: this host has no interface or address %s",
				   item);
	}
	if (all)
		add_all(found, list, family);
	return true;
}

int ptrma_addresses_discover(const char *iface, int family, struct ptrma_addresses *found)
{
	char copy[sizeof(((struct ptrma_params *)NULL)->iface)];
	struct ifaddrs *list;
	bool understood;

	found->count = 0;
	if (getifaddrs(&list))
		return PTRMA_FAIL_ERRNO(EP_CTRL, "cannot list the network interfaces");
	snprintf(copy, sizeof(copy), "%s", iface);
	understood = choose(found, list, family, copy);
	freeifaddrs(list);
	if (understood && (found->count || !*iface))
		return 0;
	return ptrma_params_refuse(
		FI_EINVAL, "FI_PTRMA_IFACE=%.255s is refused; %s", iface,
		understood
			? "it selects no address of this host on an interface that is up"
			: "allowed: a list of interfaces, IP addresses or subnets such as 10.1.0.0/16, or ^ and those to leave out");
}
