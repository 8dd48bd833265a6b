/* SPDX-License-Identifier: MIT */
#include "ofi/av.h"

#include "ofi/ep.h"
#include "ofi/info.h"
#include "ofi/unsupported.h"

#include <inttypes.h>
#include <stdlib.h>

static struct ptrma_av *av_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_av, av.fid);
}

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

fi_addr_t ptrma_av_find(const struct ptrma_av *av, struct ptrma_source *source)
{
	const struct ptrma_name *known = ptrma_av_name(av, source->addr);

	if (source->looked_up_in == av->version)
		return source->addr;
	source->looked_up_in = av->version;
	if (known && ptrma_source_has_name(source, known))
		return source->addr;
	for (source->addr = 0; source->addr < av->count; source->addr++) {
		if (ptrma_source_has_name(source, &av->names[source->addr]))
			return source->addr;
	}
	source->addr = FI_ADDR_NOTAVAIL;
	return source->addr;
}

static void note_change(struct ptrma_av *av)
{
	av->version = ++av->domain->av_changes;
}

/* Sets *size to the distance to the next address in an array, also when this one is wrong. */
static bool import_name(const struct ptrma_av *av, const void *addr, struct ptrma_name *name,
			size_t *size)
{
	uint32_t format = av->domain->addr_format;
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

static int add_name(struct ptrma_av *av, const struct ptrma_name *name, fi_addr_t *addr)
{
	while (av->first_free < av->count && av->names[av->first_free].form)
		av->first_free++;
	if (av->first_free == av->capacity) {
		size_t capacity = av->capacity + av->capacity / 2 + 64;
		struct ptrma_name *names = realloc(av->names, capacity * sizeof(*names));

		if (!names)
			return PTRMA_FAIL(FI_ENOMEM, AV, "no memory to grow the address vector");
		av->names = names;
		av->capacity = capacity;
	}
	*addr = av->first_free++;
	av->names[*addr] = *name;
	note_change(av);
	av->count = ptrma_max(av->count, av->first_free);
	return 0;
}

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *fi_addr,
		     uint64_t flags, void *context)
{
	struct ptrma_av *av = av_of(&fid->fid);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	const char *next = addr;
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return PTRMA_FAIL(FI_EBADFLAGS, AV,
				  "fi_av_insert takes only FI_MORE and FI_SYNC_ERR");
	if ((count && !addr) || count > INT_MAX)
		return PTRMA_FAIL(FI_EINVAL, AV, "fi_av_insert needs up to INT_MAX addresses");
	ptrma_domain_lock(av->domain);
	for (size_t i = 0, size; i < count; i++, next += size) {
		fi_addr_t index = FI_ADDR_NOTAVAIL;
		struct ptrma_name name;
		int ret =
			import_name(av, next, &name, &size)
				? add_name(av, &name, &index)
				: PTRMA_FAIL(
					  FI_EINVAL, AV,
					  "address %zu is no endpoint's name in this domain's format",
					  i);

		inserted += !ret;
		if (fi_addr)
			fi_addr[i] = index;
		if (errors)
			errors[i] = -ret;
	}
	ptrma_domain_unlock(av->domain);
	return inserted;
}

static int av_remove(struct fid_av *fid, fi_addr_t *fi_addr, size_t count, uint64_t flags)
{
	struct ptrma_av *av = av_of(&fid->fid);
	struct ptrma_ep *ep;
	int ret = 0;

	if (flags)
		return PTRMA_FAIL(FI_EBADFLAGS, AV, "fi_av_remove takes no flags");
	ptrma_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (!ptrma_av_name(av, fi_addr[i])) {
			ret = PTRMA_FAIL(FI_EINVAL, AV,
					 "address %" PRIu64 " is not in the address vector",
					 fi_addr[i]);
			continue;
		}
		ptrma_list_for_each (&av->endpoints, ep, av_node)
			ptrma_port_unbind_peer(&ep->port, fi_addr[i]);
		av->names[fi_addr[i]].form = PTRMA_NAME_NONE;
		note_change(av);
		av->first_free = ptrma_min(av->first_free, fi_addr[i]);
	}
	ptrma_domain_unlock(av->domain);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t fi_addr, void *addr, size_t *len)
{
	struct ptrma_av *av = av_of(&fid->fid);
	const struct ptrma_name *name;

	ptrma_domain_lock(av->domain);
	name = ptrma_av_name(av, fi_addr);
	if (name)
		ptrma_name_export(name, addr, len);
	ptrma_domain_unlock(av->domain);
	return name ? 0
		    : PTRMA_FAIL(FI_EINVAL, AV, "address %" PRIu64 " is not in the address vector",
				 fi_addr);
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	struct ptrma_name_text text = { "ptrma://invalid" };
	struct ptrma_name name;
	size_t size;

	if (import_name(av_of(&fid->fid), addr, &name, &size))
		text = ptrma_name_format(&name);
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%s", text.text) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct ptrma_av *av = av_of(fid);
	int ret = ptrma_domain_release(av->domain, &av->bindings, "address vector");

	if (ret <= 0)
		return ret;
	free(av->names);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = av_close,
	.bind = ptrma_no_bind,
	.control = ptrma_no_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	PTRMA_NOSYS(fi_ops_av, insertsvc),
	PTRMA_NOSYS(fi_ops_av, insertsym),
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	PTRMA_NOSYS(fi_ops_av, av_set),
};

int ptrma_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
		  void *context)
{
	struct ptrma_av *av;

	if (!attr || attr->type > FI_AV_TABLE)
		return PTRMA_FAIL(FI_EINVAL, AV, "unknown type of address vector");
	if (attr->name || attr->rx_ctx_bits || (attr->flags & ~FI_SYMMETRIC))
		return PTRMA_FAIL(
			FI_ENOSYS, AV,
			"named, asynchronous and scalable address vectors are not supported");
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->av = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
	av->domain = ptrma_domain_of(&domain->fid);
	av->version = UINT64_MAX;
	ptrma_list_init(&av->endpoints);
	ptrma_domain_adopt(av->domain);
	*out = &av->av;
	return 0;
}
