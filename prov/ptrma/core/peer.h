/* SPDX-License-Identifier: MIT */
/*
 * Who sent a message: one record for each endpoint, whichever connection it uses or used. One with
 * several socket addresses also has an alias for each other address that is in use here.
 */
#ifndef PTRMA_CORE_PEER_H
#define PTRMA_CORE_PEER_H

#include "link/connect/name.h"
#include "util/hash.h"

#include <rdma/fabric.h>

struct ptrma_peer {
	struct ptrma_id id;	/* of the name by which users know it */
	struct ptrma_name name; /* with a blank secret, unless it told us that */
	size_t references;
	size_t unexpected_bytes;
	struct ptrma_backlog *backlogs;	      /* of its messages, in queues that are full */
	struct ptrma_other_addresses *others; /* those that lead to it from here; mostly NULL */
	struct ptrma_peer *primary;	      /* of an alias, which holds a reference to it */
	struct ptrma_peer *aliases, *next_alias;
	size_t connections; /* on which it has introduced itself */
	/* The upper layer's memo of its address. */
	uint64_t looked_up_in;
	fi_addr_t addr;
	UT_hash_handle hh;
};

struct ptrma_peers {
	struct ptrma_peer *by_id;
	size_t multihomed; /* those with other addresses */
};

/* Takes a reference. NULL without memory. */
struct ptrma_peer *ptrma_peer_get(struct ptrma_peers *peers, const struct ptrma_id *id,
				  const struct ptrma_name *name);
/* `peer` may be NULL. */
void ptrma_peer_put(struct ptrma_peers *peers, struct ptrma_peer *peer);

/*
 * The endpoint has said that it is `peer`, and where else it listens. This replaces what was
 * known of the one that had its address before. False without memory.
 */
bool ptrma_peer_introduce(struct ptrma_peers *peers, struct ptrma_peer *peer,
			  const struct ptrma_other_addresses *others, bool same_host);

bool ptrma_peer_also_has_name(const struct ptrma_peer *peer, const struct ptrma_name *name);

/* Quick to say no, so that a whole address vector can be searched. */
bool ptrma_peer_has_name(const struct ptrma_peer *peer, const struct ptrma_name *name);

#endif
