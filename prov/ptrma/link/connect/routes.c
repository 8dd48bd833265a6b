/* SPDX-License-Identifier: MIT */
#include "link/connect/routes.h"

#include "util/hash.h"

#include <stdlib.h>

struct ptrma_route {
	uint8_t host[PTRMA_HOST_ID_SIZE];
	struct in6_addr address; /* packed */
	UT_hash_handle hh;
};

static struct ptrma_route *find(struct ptrma_route *routes, const struct ptrma_name *name)
{
	struct ptrma_route *route;

	HASH_FIND(hh, routes, name->host, sizeof(name->host), route);
	return route;
}

void ptrma_routes_prefer(struct ptrma_route *routes, const struct ptrma_name *name,
			 struct ptrma_addresses *addresses)
{
	const struct ptrma_route *route = find(routes, name);

	for (size_t i = 0; route && i < addresses->count; i++) {
		const union ptrma_address address = addresses->at[i];
		const struct in6_addr packed = ptrma_address_pack(&address);

		if (IN6_ARE_ADDR_EQUAL(&packed, &route->address)) {
			memmove(addresses->at + 1, addresses->at, i * sizeof(address));
			addresses->at[0] = address;
			return;
		}
	}
}

void ptrma_routes_remember(struct ptrma_route **routes, const struct ptrma_name *name,
			   const union ptrma_address *address)
{
	struct ptrma_route *route = find(*routes, name);

	if (!route) {
		route = calloc(1, sizeof(*route));
		if (!route)
			return;
		memcpy(route->host, name->host, sizeof(route->host));
		HASH_ADD(hh, *routes, host, sizeof(route->host), route);
		if (!PTRMA_HASH_ADDED(route)) {
			free(route);
			return;
		}
	}
	route->address = ptrma_address_pack(address);
}

void ptrma_routes_free(struct ptrma_route **routes)
{
	struct ptrma_route *route = *routes;

	HASH_CLEAR(hh, *routes);
	for (struct ptrma_route *next; route; route = next) {
		next = route->hh.next;
		free(route);
	}
}
