/* SPDX-License-Identifier: MIT */
#include "ofi/av.h"

#include <inttypes.h>
#include <stdlib.h>

void ptrma_name_export(const struct ptrma_name *name, void *addr, size_t *len)
{
	struct ptrma_addresses addresses;
	const void *bytes = name;
	size_t size = sizeof(*name);

	if (name->form == PTRMA_NAME_SOCKET) {
		ptrma_name_addresses(name, &addresses);
		bytes = &addresses.at[0];
		size = ptrma_address_len(&addresses.at[0]);
	}
	if (addr)
		memcpy(addr, bytes, ptrma_min(*len, size));
	*len = size;
}

int ptrma_name_give(const struct ptrma_name *name, void *addr, size_t *len)
{
	size_t room = addr ? *len : 0;

	ptrma_name_export(name, addr, len);
	return *len <= room ? 0 : -FI_ETOOSMALL;
}

bool ptrma_name_import(uint32_t format, const void *addr, struct ptrma_name *name, size_t *size)
{
	union ptrma_address address;

	if (format == FI_FORMAT_UNSPEC) {
		*size = sizeof(*name);
		memcpy(name, addr, sizeof(*name));
		return name->form == PTRMA_NAME_OPAQUE && ptrma_name_valid(name);
	}
	*size = format == FI_SOCKADDR_IN6 ? sizeof(address.v6) : sizeof(address.v4);
	if (!ptrma_address_import(&address, addr, format == FI_SOCKADDR ? sizeof(address) : *size))
		return false;
	if (format == FI_SOCKADDR)
		*size = ptrma_address_len(&address);
	ptrma_name_of_address(name, &address);
	return !ptrma_address_is_wildcard(&address);
}

static fi_addr_t search(const struct ptrma_av *av, const struct ptrma_peer *peer,
			bool (*fits)(const struct ptrma_peer *, const struct ptrma_name *))
{
	const struct ptrma_name *known = ptrma_av_name(av, peer->addr);
	size_t count = ptrma_av_count(av);

	if (known && fits(peer, known))
		return peer->addr;
	for (fi_addr_t addr = 0; addr < count; addr++) {
		if (fits(peer, &av->names[addr]))
			return addr;
	}
	return FI_ADDR_NOTAVAIL;
}

fi_addr_t ptrma_av_find(const struct ptrma_av *av, struct ptrma_peer *peer)
{
	fi_addr_t addr;

	if (peer->looked_up_in == av->version && !av->shared)
		return peer->addr;
	peer->looked_up_in = av->version;
	addr = search(av, peer, ptrma_peer_has_name);
	if (addr == FI_ADDR_NOTAVAIL && peer->others)
		addr = search(av, peer, ptrma_peer_also_has_name);
	peer->addr = addr;
	return addr;
}

static void record_change(struct ptrma_av *av)
{
	av->version = ++av->domain->av_changes;
}

PTRMA_OUT_OF_LINE void ptrma_av_catch_up(struct ptrma_av *av)
{
	uint64_t removals = atomic_load(&av->shared->header->removals);
	struct ptrma_av_user *user;

	av->first_free = 0;
	ptrma_list_for_each (&av->users, user, node)
		ptrma_ep_recheck_addresses(user->ep);
	/* Last, so that the local path stays shut until no handle leads to a removed address. */
	atomic_store(&av->shared->removals, removals);
	ptrma_domain_drain(&av->domain->core);
}

int ptrma_av_add(struct ptrma_av *av, const struct ptrma_name *name, fi_addr_t *addr)
{
	ptrma_av_refresh(av);
	while (ptrma_av_name(av, av->first_free))
		av->first_free++;
	*addr = av->first_free;
	if (av->shared)
		return ptrma_shared_av_add(av->shared, name, addr);
	if (*addr == av->capacity) {
		size_t capacity = av->capacity + av->capacity / 2 + 64;
		struct ptrma_name *names = realloc(av->names, capacity * sizeof(*names));

		if (!names)
			return PTRMA_FAIL(FI_ENOMEM, AV, "no memory to grow the address vector");
		av->names = names;
		av->capacity = capacity;
	}
	av->names[*addr] = *name;
	av->count = ptrma_max(av->count, *addr + 1);
	record_change(av);
	return 0;
}

int ptrma_av_remove(struct ptrma_av *av, fi_addr_t addr)
{
	struct ptrma_av_user *user;

	if (!ptrma_av_name(av, addr))
		return PTRMA_FAIL(FI_EINVAL, AV, "address %" PRIu64 " is not in the address vector",
				  addr);
	/* A lock on it could never be released. */
	ptrma_list_for_each (&av->users, user, node) {
		if (ptrma_windows_have_member(&av->domain->windows, user->ep, addr))
			return PTRMA_FAIL(FI_EBUSY, AV,
					  "address %" PRIu64 " is a member of an open window",
					  addr);
	}
	ptrma_list_for_each (&av->users, user, node)
		ptrma_ep_forget_address(user->ep, addr);
	if (av->shared)
		ptrma_shared_av_remove(av->shared, addr);
	else
		av->names[addr].form = PTRMA_NAME_NONE;
	record_change(av);
	av->first_free = ptrma_min(av->first_free, addr);
	ptrma_domain_drain(&av->domain->core);
	return 0;
}
