/* SPDX-License-Identifier: MIT */
#include "core/peer.h"

#include "util/util.h"

#include <stdlib.h>

static bool is_whole(const struct ptrma_id *id, const struct ptrma_name *name)
{
	struct ptrma_id own = ptrma_name_id(name);

	return !memcmp(&own, id, sizeof(own));
}

bool ptrma_source_also_has_name(const struct ptrma_source *source, const struct ptrma_name *name)
{
	struct ptrma_addresses addresses;
	struct in6_addr wanted, wildcard;

	if (!source->others || name->form != PTRMA_NAME_SOCKET || name->port != source->name.port ||
	    !ptrma_name_valid(name))
		return false;
	ptrma_name_addresses(name, &addresses);
	wildcard = wanted = ptrma_address_pack(&addresses.at[0]);
	if (ptrma_address_is_loopback(&addresses.at[0]))
		wildcard = ptrma_address_pack(
			&(union ptrma_address){ .v6.sin6_family = addresses.at[0].any.sa_family });
	for (size_t i = 0; i < source->others->count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&source->others->at[i], &wanted) ||
		    IN6_ARE_ADDR_EQUAL(&source->others->at[i], &wildcard))
			return true;
	}
	return false;
}

static void join(struct ptrma_source *alias, struct ptrma_source *primary)
{
	alias->primary = primary;
	alias->next_alias = primary->aliases;
	primary->aliases = alias;
	primary->references++;
}

/* Returns its primary, whose reference the caller now has. */
static struct ptrma_source *leave(struct ptrma_source *alias)
{
	struct ptrma_source *primary = alias->primary, **link;

	if (!primary)
		return NULL;
	for (link = &primary->aliases; *link != alias; link = &(*link)->next_alias)
		;
	*link = alias->next_alias;
	alias->primary = NULL;
	return primary;
}

static void drop_others(struct ptrma_sources *sources, struct ptrma_source *source)
{
	while (source->aliases)
		leave(source->aliases)->references--;
	sources->multihomed -= source->others != NULL;
	free(source->others);
	source->others = NULL;
}

static void look_for_primary(struct ptrma_sources *sources, struct ptrma_source *source)
{
	struct ptrma_source *best = NULL;

	for (struct ptrma_source *other = sources->by_id; other; other = other->hh.next) {
		if ((!best || other->connections) &&
		    ptrma_source_also_has_name(other, &source->name))
			best = other;
	}
	if (best)
		join(source, best);
}

/* One that is connected under its own name is another endpoint, whatever `primary` says. */
static void look_for_aliases(struct ptrma_sources *sources, struct ptrma_source *primary)
{
	for (struct ptrma_source *source = sources->by_id, *next; source; source = next) {
		source->references++;
		if (source != primary && !source->connections &&
		    ptrma_source_also_has_name(primary, &source->name)) {
			ptrma_source_put(sources, leave(source));
			drop_others(sources, source);
			join(source, primary);
		}
		next = source->hh.next;
		ptrma_source_put(sources, source);
	}
}

bool ptrma_source_introduce(struct ptrma_sources *sources, struct ptrma_source *source,
			    const struct ptrma_other_addresses *others, bool same_host)
{
	ptrma_source_put(sources, leave(source));
	drop_others(sources, source);
	source->looked_up_in = 0;
	if (!others->count)
		return true;
	source->others = calloc(1, sizeof(*source->others));
	if (!source->others)
		return false;
	sources->multihomed++;
	for (size_t i = 0; i < others->count; i++) {
		const union ptrma_address address = ptrma_address_unpack(&others->at[i]);

		/* Loopback, or a container bridge that both hosts have, leads back to this one. */
		if (same_host ||
		    (!ptrma_address_is_wildcard(&address) && !ptrma_address_is_loopback(&address) &&
		     ptrma_address_check_local(&address)))
			source->others->at[source->others->count++] = others->at[i];
	}
	look_for_aliases(sources, source);
	return true;
}

struct ptrma_source *ptrma_source_get(struct ptrma_sources *sources, const struct ptrma_id *id,
				      const struct ptrma_name *name)
{
	struct ptrma_source *source;

	HASH_FIND(hh, sources->by_id, id, sizeof(*id), source);
	if (source) {
		if (is_whole(id, name))
			source->name = *name;
		source->references++;
		return source;
	}
	source = malloc(sizeof(*source));
	if (!source)
		return NULL;
	*source = (struct ptrma_source){ .id = *id, .name = *name, .references = 1 };
	HASH_ADD(hh, sources->by_id, id, sizeof(source->id), source);
	if (!PTRMA_HASH_ADDED(source)) {
		free(source);
		return NULL;
	}
	if (sources->multihomed)
		look_for_primary(sources, source);
	return source;
}

PTRMA_OUT_OF_LINE void ptrma_source_put(struct ptrma_sources *sources, struct ptrma_source *source)
{
	while (source && !--source->references) {
		struct ptrma_source *primary = leave(source);

		drop_others(sources, source);
		/* NOLINTNEXTLINE(clang-analyzer-*): it forgets that the primary is in the table */
		HASH_DELETE(hh, sources->by_id, source);
		free(source);
		source = primary;
	}
}

bool ptrma_source_has_name(const struct ptrma_source *source, const struct ptrma_name *name)
{
	return !memcmp(name, &source->name, offsetof(struct ptrma_name, secret)) &&
	       !memcmp(name->addresses, source->name.addresses, sizeof(name->addresses)) &&
	       is_whole(&source->id, name);
}
