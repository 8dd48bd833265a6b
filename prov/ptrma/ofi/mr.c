/* SPDX-License-Identifier: MIT */
#include "ofi/mr.h"

#include "ofi/cntr.h"
#include "ofi/eq.h"
#include "ofi/hook.h"
#include "ofi/newer.h"
#include "ofi/unsupported.h"

#include <stdlib.h>

/* Clear of the keys that callers are likely to give their windows. */
#define FIRST_PROVIDER_KEY (UINT64_C(1) << 56)

/* Other access bits restrict nothing. LCI, for one, adds the capability FI_RMA to them. */
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct ptrma_mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_mr, mr.fid);
}

static int mr_close(struct fid *fid)
{
	struct ptrma_mr *mr = mr_of(fid);
	int ret;

	if (ptrma_domain_inherited(&mr->domain->core))
		return 0;
	ptrma_ofi_domain_lock(mr->domain);
	if (mr->region.window || mr->subregions)
		ret = PTRMA_FAIL(FI_EBUSY, MR, "a window or a sub-region is open on the region");
	else
		ret = ptrma_domain_remove_region(&mr->domain->core, &mr->region);
	if (!ret) {
		mr->domain->children--;
		if (mr->base)
			mr->base->subregions--;
		ptrma_list_remove(&mr->counter_node);
	}
	ptrma_ofi_domain_unlock(mr->domain);
	if (!ret)
		free(mr);
	return ret;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ptrma_mr *mr = mr_of(fid);
	int ret;

	/* Every endpoint of the domain reaches the region already. */
	if (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
	    other->fclass == FI_CLASS_TX_CTX || other->fclass == FI_CLASS_RX_CTX)
		return 0;
	if (flags == FI_REMOTE_WRITE && mr->region.counter == ptrma_cntr_of(other))
		return 0;
	if (other->fclass != FI_CLASS_CNTR || ptrma_cntr_of(other)->domain != mr->domain ||
	    flags != FI_REMOTE_WRITE || mr->region.counter)
		return PTRMA_FAIL(FI_EINVAL, MR,
				  "a region takes one counter of its domain, for FI_REMOTE_WRITE");
	ptrma_ofi_domain_lock(mr->domain);
	ret = ptrma_domain_count_region(&mr->domain->core, &mr->region, ptrma_cntr_of(other));
	if (!ret)
		ptrma_list_move(&ptrma_cntr_of(other)->regions, &mr->counter_node);
	ptrma_ofi_domain_unlock(mr->domain);
	return ret;
}

/* A raw key is the bytes of the ordinary one. */
static int get_raw_key(const struct ptrma_mr *mr, const struct fi_mr_raw_attr *attr)
{
	size_t room = *attr->key_size;

	if (attr->flags)
		return PTRMA_FAIL(FI_EBADFLAGS, MR, "fi_mr_raw_attr takes no flags");
	*attr->key_size = sizeof(mr->mr.key);
	if (room < sizeof(mr->mr.key))
		return -FI_ETOOSMALL;
	memcpy(attr->raw_key, &mr->mr.key, sizeof(mr->mr.key));
	*attr->base_addr = mr->region.bounds.start;
	return 0;
}

int ptrma_mr_map_raw(const struct fi_mr_map_raw *map)
{
	if (map->flags)
		return PTRMA_FAIL(FI_EBADFLAGS, MR, "fi_mr_map_raw takes no flags");
	if (map->key_size != sizeof(*map->key))
		return PTRMA_FAIL(FI_EINVAL, MR, "a raw key has 8 bytes, not %zu", map->key_size);
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_GET_RAW_MR)
		return get_raw_key(mr_of(fid), arg);
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
	.ops_open = ptrma_unhook_ops_open,
};

int ptrma_mr_open(struct ptrma_ofi_domain *domain, const void *buf, size_t len,
		  struct ptrma_ranges *attached, uint64_t access, uint64_t key, struct fid_mr **out,
		  void *context)
{
	struct ptrma_mr *mr;
	int ret;

	if (len > UINTPTR_MAX - (uintptr_t)buf)
		return PTRMA_FAIL(FI_EINVAL, MR, "the range wraps around");
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	ptrma_list_init(&mr->counter_node);
	mr->region.base = (uintptr_t)buf;
	mr->region.bounds = (struct ptrma_bounds){ domain->virtual_addresses ? (uintptr_t)buf : 0,
						   len, access & REMOTE_ACCESS };
	mr->region.attached = attached;
	mr->region.key = key;
	mr->mr = (struct fid_mr){ { FI_CLASS_MR, context, &mr_fid_ops }, NULL, mr->region.key };
	ptrma_ofi_domain_lock(domain);
	ret = ptrma_domain_add_region(&domain->core, &mr->region);
	domain->children += !ret;
	ptrma_ofi_domain_unlock(domain);
	if (ret)
		free(mr);
	else
		*out = &mr->mr;
	return ret;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(fid);
	int ret;

	if (flags & ~FI_RMA_EVENT)
		return PTRMA_FAIL(FI_EBADFLAGS, MR, "registration takes only FI_RMA_EVENT");
	if (count != 1 || !iov)
		return PTRMA_FAIL(FI_EINVAL, MR, "a region is one range, not %zu", count);
	if (offset)
		return PTRMA_FAIL(FI_EINVAL, MR, "the offset of a region must be 0");
	/* Programs leave the key of a local buffer 0, since fi_mr(3) lets a provider ignore it. */
	if (domain->provider_keys || (!key && access && !(access & REMOTE_ACCESS)))
		key = atomic_fetch_add(&domain->next_key, 1) + FIRST_PROVIDER_KEY;
	ret = ptrma_mr_open(domain, iov->iov_base, iov->iov_len, NULL, access, key, mr, context);
	if (ret || !domain->reports_regions)
		return ret;
	ret = ptrma_eq_report(domain->eq, FI_MR_COMPLETE,
			      (struct fi_eq_entry){ &(*mr)->fid, context, 0 }, 0);
	if (ret)
		mr_close(&(*mr)->fid);
	return ret;
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)buf, len }, 1, access, offset, key, flags, mr,
		       context);
}

static bool has_own_key(const struct ptrma_ofi_domain *domain, const struct fi_mr_attr *attr)
{
	return attr->auth_key_size && attr->auth_key &&
	       (attr->auth_key_size != domain->auth_key_size ||
		memcmp(attr->auth_key, domain->auth_key, attr->auth_key_size) != 0);
}

static bool holds(const struct ptrma_region *region, const struct iovec *iov)
{
	uint64_t offset = (uintptr_t)iov->iov_base - region->base;

	return offset <= region->bounds.len && iov->iov_len <= region->bounds.len - offset;
}

/* A sub-region is a region like any other, which keeps its base open. */
static int find_base(const struct ptrma_ofi_domain *domain, const struct fi_mr_attr *attr,
		     struct ptrma_mr **base)
{
	struct fid *given, *own;

	memcpy(&given, (const char *)attr + PTRMA_BASE_MR, sizeof(struct fid *));
	if (!given)
		return 0;
	own = ptrma_unhook(given);
	if (!own || own->fclass != FI_CLASS_MR || mr_of(own)->domain != domain || !attr->mr_iov ||
	    !holds(&mr_of(own)->region, attr->mr_iov))
		return PTRMA_FAIL(FI_EINVAL, MR,
				  "base_mr is no region of this domain that holds the range");
	*base = mr_of(own);
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(fid);
	/* An older caller's structure ends before these fields. */
	uint32_t version = domain->fabric->fabric.api_version;
	struct ptrma_mr *base = NULL;
	int ret;

	if (FI_VERSION_GE(version, FI_VERSION(1, 5)) && has_own_key(domain, attr))
		return PTRMA_FAIL(
			FI_EINVAL, MR,
			"a region cannot have another auth_key than its domain, as every connected peer reaches it");
	if (FI_VERSION_GE(version, FI_VERSION(1, 10)) && attr->iface != FI_HMEM_SYSTEM)
		return PTRMA_FAIL(FI_ENOSYS, MR, "device memory is not supported");
	if (FI_VERSION_GE(version, FI_VERSION(2, 0)) && (ret = find_base(domain, attr, &base)))
		return ret;
	ret = mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		      attr->requested_key, flags, mr, attr->context);
	if (ret || !base)
		return ret;
	ptrma_ofi_domain_lock(domain);
	mr_of(&(*mr)->fid)->base = base;
	base->subregions++;
	ptrma_ofi_domain_unlock(domain);
	return 0;
}

struct fi_ops_mr ptrma_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
