/* SPDX-License-Identifier: MIT */
/* Endpoint names, which hold the addresses and the secret that a peer needs to connect. */
#ifndef PTRMA_LINK_CONNECT_NAME_H
#define PTRMA_LINK_CONNECT_NAME_H

#include "link/connect/address.h"

#include <stdatomic.h>
#include <stdint.h>

#define PTRMA_SECRET_SIZE 16
#define PTRMA_HOST_ID_SIZE 4

enum ptrma_name_form {
	PTRMA_NAME_NONE,
	PTRMA_NAME_OPAQUE = 0xb2, /* what fi_getname() gives; the low digit is its version */
	PTRMA_NAME_SOCKET = 0x5c, /* a user's socket address, kept in the same shape */
};

struct ptrma_name {
	uint8_t form;
	uint8_t addresses[25]; /* compressed; see name.c */
	uint16_t port;
	uint8_t host[PTRMA_HOST_ID_SIZE]; /* equal where loopback and Unix sockets are shared */
	uint8_t secret[PTRMA_SECRET_SIZE];
};

_Static_assert(sizeof(struct ptrma_name) == 48, "the smallest room that a runtime has for a name");

/* For a name in a table that other processes write. */
static inline _Atomic uint8_t *ptrma_name_form(struct ptrma_name *name)
{
	return (_Atomic uint8_t *)&name->form;
}

/*
 * Where else an endpoint that is known by a socket address listens, on the same port. A wildcard
 * stands for its family's loopback addresses. All but the count crosses the wire.
 */
struct ptrma_other_addresses {
	size_t count;
	uint8_t host[PTRMA_HOST_ID_SIZE];
	struct in6_addr at[PTRMA_ADDRESSES_MAX]; /* packed */
};

/* Identifies a name in public, without giving its secret away. */
struct ptrma_id {
	uint8_t bytes[16];
};

struct ptrma_id_text {
	char text[17];
};

struct ptrma_name_text {
	char text[96];
};

/* An opaque name on this host with a new secret, and no address yet. A negative errno. */
int ptrma_name_create(struct ptrma_name *name);
void ptrma_name_of_address(struct ptrma_name *name, const union ptrma_address *address);

/* False if the name is full. */
bool ptrma_name_add_address(struct ptrma_name *name, const union ptrma_address *address);
void ptrma_name_addresses(const struct ptrma_name *name, struct ptrma_addresses *addresses);

bool ptrma_name_valid(const struct ptrma_name *name);
struct ptrma_id ptrma_name_id(const struct ptrma_name *name);
struct ptrma_id_text ptrma_id_format(const struct ptrma_id *id);

/* For people: never holds the secret. */
struct ptrma_name_text ptrma_name_format(const struct ptrma_name *name);

#endif
