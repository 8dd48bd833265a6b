/* SPDX-License-Identifier: MIT */
/* For hosts whose first address has failed: the one that worked, so that it is found only once. */
#ifndef PTRMA_LINK_CONNECT_ROUTES_H
#define PTRMA_LINK_CONNECT_ROUTES_H

#include "link/connect/name.h"

/* A table of them is a pointer, NULL at first. */
struct ptrma_route;

/* Moves the address that has worked for the name's host to the front, if it is among these. */
void ptrma_routes_prefer(struct ptrma_route *routes, const struct ptrma_name *name,
			 struct ptrma_addresses *addresses);
/* It is only a hint, and so is dropped if there is no memory. */
void ptrma_routes_remember(struct ptrma_route **routes, const struct ptrma_name *name,
			   const union ptrma_address *address);
void ptrma_routes_free(struct ptrma_route **routes);

#endif
