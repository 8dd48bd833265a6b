/* SPDX-License-Identifier: MIT */
/* fi_domain(3). */

#include "ofi/deprecated.h"
#include "ofi/eq.h"
#include "ofi/hook.h"
#include "ofi/info.h"
#include "ofi/mr.h"
#include "ofi/trigger.h"
#include "ofi/unsupported.h"

#include <rdma/fi_ext_ptrma.h>
#include <stdlib.h>

static int mem_alloc(struct fid_domain *fid, size_t len, void **base)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(ptrma_unhook(&fid->fid));
	int ret;

	if (!base)
		return PTRMA_FAIL(FI_EINVAL, MR,
				  "fi_ptrma_mem_alloc needs a place for the address");
	ptrma_ofi_domain_lock(domain);
	ret = ptrma_heap_alloc(&domain->core.env.local.heap, len, 0, base);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}

static int mem_free(struct fid_domain *fid, void *base)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(ptrma_unhook(&fid->fid));
	int ret;

	/* The pages are the parent's too. */
	if (ptrma_domain_inherited(&domain->core))
		return 0;
	ptrma_ofi_domain_lock(domain);
	ret = ptrma_heap_free(&domain->core.env.local.heap, base);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}

static int mem_source(struct fid_domain *fid, fi_ptrma_locate_fn *locate)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(ptrma_unhook(&fid->fid));

	ptrma_ofi_domain_lock(domain);
	domain->core.env.local.locate = locate;
	ptrma_ofi_domain_unlock(domain);
	return 0;
}

static int domain_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context)
{
	static struct fi_ptrma_ops_domain extension = { sizeof(extension), mem_alloc, mem_free,
							mem_source };

	if (strcmp(name, FI_PTRMA_DOMAIN_OPS) != 0)
		return ptrma_unhook_ops_open(fid, name, flags, ops, context);
	*ops = &extension;
	return 0;
}

/* fi_tostr(domain, FI_TYPE_FID) dumps the slot pool. */
static int domain_tostr(const struct fid *fid, char *buf, size_t len)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of((struct fid *)fid);
	FILE *out = fmemopen(buf, len, "w");

	if (!out)
		return -FI_ENOMEM;
	ptrma_ofi_domain_lock(domain);
	ptrma_pool_dump(&domain->core.env.pool, out);
	ptrma_ofi_domain_unlock(domain);
	fclose(out);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(fid);
	int ret = flags & ~FI_REG_MR ? PTRMA_FAIL(FI_EBADFLAGS, DOMAIN,
						  "binding a domain takes only FI_REG_MR")
				     : ptrma_eq_get(&domain->eq, other);

	if (!ret)
		domain->reports_regions = flags;
	return ret;
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_MAP_RAW_MR)
		return ptrma_mr_map_raw(arg);
	if (command == FI_UNMAP_KEY)
		return 0;
	return ptrma_triggers_control(ptrma_ofi_domain_of(fid), command, arg);
}

static int domain_close(struct fid *fid)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(fid);

	if (ptrma_domain_inherited(&domain->core)) {
		atomic_fetch_sub(&domain->fabric->children, 1);
		return 0;
	}
	if (domain->children)
		return PTRMA_FAIL(FI_EBUSY, DOMAIN, "the domain still has %zu open objects",
				  domain->children);
	ptrma_domain_close(&domain->core);
	ptrma_eq_put(domain->eq);
	atomic_fetch_sub(&domain->fabric->children, 1);
	free(domain->auth_key);
	free(domain);
	return 0;
}

static int domain_endpoint2(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			    uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : ptrma_ofi_ep_open(domain, info, ep, context);
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = domain_control,
	.ops_open = domain_ops_open,
	.tostr = domain_tostr,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = ptrma_av_open,
	.cq_open = ptrma_cq_open,
	.endpoint = ptrma_ofi_ep_open,
	.scalable_ep = ptrma_scalable_ep_open,
	.cntr_open = ptrma_cntr_open,
	.poll_open = ptrma_poll_open,
	.stx_ctx = ptrma_stx_open,
	.srx_ctx = ptrma_srx_open,
	.query_atomic = ptrma_query_atomic,
	PTRMA_NOSYS(fi_ops_domain, query_collective),
	.endpoint2 = domain_endpoint2,
};

static int take_attributes(struct ptrma_ofi_domain *domain, const struct fi_domain_attr *attr)
{
	domain->virtual_addresses = attr->mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR);
	domain->provider_keys = attr->mr_mode & (FI_MR_BASIC | FI_MR_PROV_KEY);
	domain->tclass = attr->tclass;
	if (attr->auth_key_size == FI_AV_AUTH_KEY)
		return PTRMA_FAIL(FI_EINVAL, DOMAIN, "FI_AV_AUTH_KEY is not supported");
	if (!attr->auth_key || !attr->auth_key_size)
		return 0;
	domain->auth_key = malloc(attr->auth_key_size);
	if (!domain->auth_key)
		return -FI_ENOMEM;
	memcpy(domain->auth_key, attr->auth_key, attr->auth_key_size);
	domain->auth_key_size = attr->auth_key_size;
	return 0;
}

int ptrma_ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
			  void *context)
{
	struct ptrma_ofi_domain *domain;
	int ret;

	if (!info || !info->domain_attr || ptrma_format_family(info->addr_format) < 0)
		return PTRMA_FAIL(FI_EINVAL, DOMAIN, "the fi_info is not one of ptrma's");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	ptrma_windows_init(&domain->windows, &domain->core.env.regions);
	ret = take_attributes(domain, info->domain_attr);
	if (!ret)
		ret = ptrma_domain_open(&domain->core, &domain->windows.up);
	if (ret) {
		free(domain->auth_key);
		free(domain);
		return ret;
	}
	domain->domain = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &domain_fid_ops },
					      &domain_ops,
					      &ptrma_mr_ops };
	domain->fabric = container_of(fabric, struct ptrma_fabric, fabric);
	domain->addr_format =
		info->addr_format == PTRMA_SOCKADDR_IP ? FI_SOCKADDR : info->addr_format;
	ptrma_triggers_init(domain);
	atomic_fetch_add(&domain->fabric->children, 1);
	*out = &domain->domain;
	return 0;
}
