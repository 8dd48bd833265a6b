/* SPDX-License-Identifier: MIT */
#include "core/peer.h"

#include "util/util.h"

#include <stdlib.h>

static bool is_whole(const struct ptrma_id *id, const struct ptrma_name *name)
{
	struct ptrma_id own = ptrma_name_id(name);

	return !memcmp(&own, id, sizeof(own));
}

bool ptrma_peer_also_has_name(const struct ptrma_peer *peer, const struct ptrma_name *name)
{
	struct ptrma_addresses addresses;
	struct in6_addr wanted, wildcard;

	if (!peer->others || name->form != PTRMA_NAME_SOCKET || name->port != peer->name.port ||
	    !ptrma_name_valid(name))
		return false;
	ptrma_name_addresses(name, &addresses);
	wildcard = wanted = ptrma_address_pack(&addresses.at[0]);
	if (ptrma_address_is_loopback(&addresses.at[0]))
		wildcard = ptrma_address_pack(
			&(union ptrma_address){ .v6.sin6_family = addresses.at[0].any.sa_family });
	for (size_t i = 0; i < peer->others->count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&peer->others->at[i], &wanted) ||
		    IN6_ARE_ADDR_EQUAL(&peer->others->at[i], &wildcard))
			return true;
	}
	return false;
}

static void join(struct ptrma_peer *alias, struct ptrma_peer *primary)
{
	alias->primary = primary;
	alias->next_alias = primary->aliases;
	primary->aliases = alias;
	primary->references++;
}

/* Returns its primary, whose reference the caller now has. */
static struct ptrma_peer *leave(struct ptrma_peer *alias)
{
	struct ptrma_peer *primary = alias->primary, **link;

	if (!primary)
		return NULL;
	for (link = &primary->aliases; *link != alias; link = &(*link)->next_alias)
		;
	*link = alias->next_alias;
	alias->primary = NULL;
	return primary;
}

static void drop_others(struct ptrma_peers *peers, struct ptrma_peer *peer)
{
	while (peer->aliases)
		leave(peer->aliases)->references--;
	peers->multihomed -= peer->others != NULL;
	free(peer->others);
	peer->others = NULL;
}

static void look_for_primary(struct ptrma_peers *peers, struct ptrma_peer *peer)
{
	struct ptrma_peer *best = NULL;

	for (struct ptrma_peer *other = peers->by_id; other; other = other->hh.next) {
		if ((!best || other->connections) && ptrma_peer_also_has_name(other, &peer->name))
			best = other;
	}
	if (best)
		join(peer, best);
}

/* One that is connected under its own name is another endpoint, whatever `primary` says. */
static void look_for_aliases(struct ptrma_peers *peers, struct ptrma_peer *primary)
{
	for (struct ptrma_peer *peer = peers->by_id, *next; peer; peer = next) {
		peer->references++;
		if (peer != primary && !peer->connections &&
		    ptrma_peer_also_has_name(primary, &peer->name)) {
			ptrma_peer_put(peers, leave(peer));
			drop_others(peers, peer);
			join(peer, primary);
		}
		next = peer->hh.next;
		ptrma_peer_put(peers, peer);
	}
}

bool ptrma_peer_introduce(struct ptrma_peers *peers, struct ptrma_peer *peer,
			  const struct ptrma_other_addresses *others, bool same_host)
{
	ptrma_peer_put(peers, leave(peer));
	drop_others(peers, peer);
	peer->looked_up_in = 0;
	if (!others->count)
		return true;
	peer->others = calloc(1, sizeof(*peer->others));
	if (!peer->others)
		return false;
	peers->multihomed++;
	for (size_t i = 0; i < others->count; i++) {
		const union ptrma_address address = ptrma_address_unpack(&others->at[i]);

		/* Loopback, or a container bridge that both hosts have, leads back to this one. */
		if (same_host ||
		    (!ptrma_address_is_wildcard(&address) && !ptrma_address_is_loopback(&address) &&
		     ptrma_address_check_local(&address)))
			peer->others->at[peer->others->count++] = others->at[i];
	}
	look_for_aliases(peers, peer);
	return true;
}

struct ptrma_peer *ptrma_peer_get(struct ptrma_peers *peers, const struct ptrma_id *id,
				  const struct ptrma_name *name)
{
	struct ptrma_peer *peer;

	HASH_FIND(hh, peers->by_id, id, sizeof(*id), peer);
	if (peer) {
		if (is_whole(id, name))
			peer->name = *name;
		peer->references++;
		return peer;
	}
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct ptrma_peer){ .id = *id, .name = *name, .references = 1 };
	HASH_ADD(hh, peers->by_id, id, sizeof(peer->id), peer);
	if (!PTRMA_HASH_ADDED(peer)) {
		free(peer);
		return NULL;
	}
	if (peers->multihomed)
		look_for_primary(peers, peer);
	return peer;
}

PTRMA_OUT_OF_LINE void ptrma_peer_put(struct ptrma_peers *peers, struct ptrma_peer *peer)
{
	while (peer && !--peer->references) {
		struct ptrma_peer *primary = leave(peer);

		drop_others(peers, peer);
		/* NOLINTNEXTLINE(clang-analyzer-*): it forgets that the primary is in the table */
		HASH_DELETE(hh, peers->by_id, peer);
		free(peer);
		peer = primary;
	}
}

bool ptrma_peer_has_name(const struct ptrma_peer *peer, const struct ptrma_name *name)
{
	return !memcmp(name, &peer->name, offsetof(struct ptrma_name, secret)) &&
	       is_whole(&peer->id, name);
}
