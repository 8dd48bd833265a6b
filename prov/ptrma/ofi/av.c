/* SPDX-License-Identifier: MIT */
#include "ofi/av.h"

#include "ofi/ep.h"
#include "ofi/eq.h"
#include "ofi/unsupported.h"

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

void ptrma_av_catch_up(struct ptrma_av *av)
{
	struct ptrma_ofi_ep *ep;

	av->shared->removals = atomic_load(&av->shared->header->removals);
	av->first_free = 0;
	ptrma_list_for_each (&av->endpoints, ep, av_node)
		ptrma_ep_recheck_conns(&ep->core);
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

static int check_removal(struct ptrma_av *av, fi_addr_t addr)
{
	struct ptrma_ofi_ep *ep;

	if (!ptrma_av_name(av, addr))
		return PTRMA_FAIL(FI_EINVAL, AV, "address %" PRIu64 " is not in the address vector",
				  addr);
	/* A lock on it could never be released. */
	ptrma_list_for_each (&av->endpoints, ep, av_node) {
		if (ep->windows && ptrma_windows_have_member(&av->domain->windows, &ep->core, addr))
			return PTRMA_FAIL(FI_EBUSY, AV,
					  "address %" PRIu64 " is a member of an open window",
					  addr);
	}
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *fi_addr, size_t count, uint64_t flags)
{
	struct ptrma_av *av = ptrma_av_of(&fid->fid);
	struct ptrma_ofi_ep *ep;
	int ret = 0;

	if (flags)
		return PTRMA_FAIL(FI_EBADFLAGS, AV, "fi_av_remove takes no flags");
	if (av->read_only)
		return PTRMA_FAIL(FI_EACCES, AV, "the address vector was opened with FI_READ");
	ptrma_ofi_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		int refused = check_removal(av, fi_addr[i]);

		if (refused) {
			ret = refused;
			continue;
		}
		ptrma_list_for_each (&av->endpoints, ep, av_node)
			ptrma_ep_unbind_conn(&ep->core, fi_addr[i]);
		if (av->shared)
			ptrma_shared_av_remove(av->shared, fi_addr[i]);
		else
			av->names[fi_addr[i]].form = PTRMA_NAME_NONE;
		record_change(av);
		av->first_free = ptrma_min(av->first_free, fi_addr[i]);
	}
	ptrma_ofi_domain_unlock(av->domain);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t fi_addr, void *addr, size_t *len)
{
	struct ptrma_av *av = ptrma_av_of(&fid->fid);
	const struct ptrma_name *name;

	ptrma_ofi_domain_lock(av->domain);
	name = ptrma_av_name(av, fi_addr & av->address_mask);
	if (name)
		ptrma_name_export(name, addr, len);
	ptrma_ofi_domain_unlock(av->domain);
	return name ? 0
		    : PTRMA_FAIL(FI_EINVAL, AV, "address %" PRIu64 " is not in the address vector",
				 fi_addr);
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	struct ptrma_name_text text = { "ptrma://invalid" };
	struct ptrma_name name;
	size_t size;

	if (ptrma_name_import(ptrma_av_of(&fid->fid)->domain->addr_format, addr, &name, &size))
		text = ptrma_name_format(&name);
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%s", text.text) + 1;
	return buf;
}

static int av_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return flags ? PTRMA_FAIL(FI_EBADFLAGS, AV, "fi_av_bind takes no flags")
		     : ptrma_eq_bind(&ptrma_av_of(fid)->eq, other);
}

static int av_close(struct fid *fid)
{
	struct ptrma_av *av = ptrma_av_of(fid);
	int ret = ptrma_ofi_domain_release(av->domain, &av->bindings, "address vector");

	if (ret <= 0)
		return ret;
	if (av->shared)
		ptrma_shared_av_close(av->domain, av->shared);
	else
		free(av->names);
	ptrma_eq_unbind(av->eq);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = av_close,
	.bind = av_bind,
	.control = ptrma_no_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = ptrma_av_insert,
	.insertsvc = ptrma_av_insertsvc,
	.insertsym = ptrma_av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	PTRMA_NOSYS(fi_ops_av, av_set),
};

int ptrma_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
		  void *context)
{
	struct ptrma_av *av;
	int ret;

	if (!attr || attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > 32)
		return PTRMA_FAIL(FI_EINVAL, AV,
				  "unknown type of address vector, or more than 32 rx_ctx_bits");
	if ((attr->flags & ~(FI_SYMMETRIC | FI_EVENT | FI_READ)) ||
	    ((attr->flags & FI_READ) && !attr->name))
		return PTRMA_FAIL(
			FI_EINVAL, AV,
			"an address vector takes FI_SYMMETRIC, FI_EVENT and, if it is named, FI_READ");
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->domain = ptrma_ofi_domain_of(&domain->fid);
	ret = attr->name ? ptrma_shared_av_open(av->domain, attr, &av->shared) : 0;
	if (ret) {
		free(av);
		return ret;
	}
	if (av->shared) {
		av->names = av->shared->names;
		if (!attr->map_addr)
			attr->map_addr = av->shared->addresses;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->av = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
	av->asynchronous = attr->flags & FI_EVENT;
	av->read_only = attr->flags & FI_READ;
	av->context_bits = (unsigned int)attr->rx_ctx_bits;
	av->address_mask = UINT64_MAX >> av->context_bits;
	av->version = UINT64_MAX;
	ptrma_list_init(&av->endpoints);
	ptrma_ofi_domain_adopt(av->domain);
	*out = &av->av;
	return 0;
}
