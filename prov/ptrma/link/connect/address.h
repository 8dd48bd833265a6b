/* SPDX-License-Identifier: MIT */
/* Parses, formats and discovers IP addresses: this host's, and those that users name. */
#ifndef PTRMA_LINK_CONNECT_ADDRESS_H
#define PTRMA_LINK_CONNECT_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

union ptrma_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

#define PTRMA_ADDRESSES_MAX 32

struct ptrma_addresses {
	size_t count;
	union ptrma_address at[PTRMA_ADDRESSES_MAX];
};

struct ptrma_address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

socklen_t ptrma_address_len(const union ptrma_address *address);
uint16_t ptrma_address_port(const union ptrma_address *address);
void ptrma_address_set_port(union ptrma_address *address, uint16_t port);
bool ptrma_address_is_wildcard(const union ptrma_address *address);
bool ptrma_address_is_loopback(const union ptrma_address *address);
struct ptrma_address_text ptrma_address_format(const union ptrma_address *address);

/* Without the port, and IPv4 as ::ffff:a.b.c.d. */
struct in6_addr ptrma_address_pack(const union ptrma_address *address);
union ptrma_address ptrma_address_unpack(const struct in6_addr *packed);

/* 0 if the address is this host's, -EHOSTUNREACH if not; another error if descriptors ran out. */
int ptrma_address_check_local(const union ptrma_address *address);

/* Copies a user's sockaddr, of which `len` bytes may be read. False unless it is IPv4 or IPv6. */
bool ptrma_address_import(union ptrma_address *address, const void *sockaddr, size_t len);

/* `family` may be AF_UNSPEC. Without a node: the wildcard if `passive`, else loopback. */
int ptrma_address_resolve(const char *node, const char *service, int family, bool passive,
			  bool numeric, union ptrma_address *address);

/* The address from which this host would reach `remote`. Sends nothing. */
bool ptrma_address_towards(const union ptrma_address *remote, union ptrma_address *local);

/* This host's addresses, best first: those of `iface` (FI_PTRMA_IFACE), or all if that is empty. */
int ptrma_addresses_discover(const char *iface, int family, struct ptrma_addresses *found);

#endif
