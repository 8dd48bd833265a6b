/* SPDX-License-Identifier: MIT */
/* fi_av(3), but for inserting. */

#include "ofi/av.h"
#include "ofi/eq.h"
#include "ofi/unsupported.h"

#include <inttypes.h>
#include <stdlib.h>

static int av_remove(struct fid_av *fid, fi_addr_t *fi_addr, size_t count, uint64_t flags)
{
	struct ptrma_av *av = ptrma_av_of(&fid->fid);
	int ret = 0;

	if (flags)
		return PTRMA_FAIL(FI_EBADFLAGS, AV, "fi_av_remove takes no flags");
	if (av->read_only)
		return PTRMA_FAIL(FI_EACCES, AV, "the address vector was opened with FI_READ");
	ptrma_ofi_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		int refused = ptrma_av_remove(av, fi_addr[i]);

		ret = refused ? refused : ret;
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
		     : ptrma_eq_get(&ptrma_av_of(fid)->eq, other);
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
	ptrma_eq_put(av->eq);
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
	ptrma_list_init(&av->users);
	ptrma_ofi_domain_adopt(av->domain);
	*out = &av->av;
	return 0;
}
