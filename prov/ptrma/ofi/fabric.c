/* SPDX-License-Identifier: MIT */
/* The provider's entry point, and the fabric object. */

#include "ofi/cntr.h"
#include "ofi/cq.h"
#include "ofi/eq.h"
#include "ofi/info.h"
#include "ofi/pep.h"
#include "ofi/unsupported.h"
#include "util/fd.h"

#include <stdlib.h>

static int fabric_close(struct fid *fid)
{
	struct ptrma_fabric *fabric = container_of(fid, struct ptrma_fabric, fabric.fid);

	if (atomic_load(&fabric->children))
		return PTRMA_FAIL(FI_EBUSY, FABRIC,
				  "the fabric still has open domains, event queues or wait sets");
	free(fabric);
	return 0;
}

static int fabric_domain2(struct fid_fabric *fabric, struct fi_info *info,
			  struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : ptrma_ofi_domain_open(fabric, info, domain, context);
}

static struct ptrma_waiter *waiter_of(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return &ptrma_cq_of(fid)->waiter;
	case FI_CLASS_CNTR:
		return &ptrma_cntr_of(fid)->waiter;
	case FI_CLASS_EQ:
		return &ptrma_eq_of(fid)->waiter;
	default:
		return NULL;
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	bool any = false;

	for (int i = 0; i < count; i++) {
		struct ptrma_waiter *waiter = waiter_of(fids[i]);

		if (fids[i]->fclass == FI_CLASS_WAIT)
			any |= ptrma_waitset_any_ready(fids[i]);
		else if (waiter)
			any |= waiter->look(waiter, true);
		else
			return PTRMA_FAIL(FI_EINVAL, FABRIC,
					  "fi_trywait takes CQs, counters, EQs and wait sets");
	}
	return any ? -FI_EAGAIN : 0;
}

static int setting_error(struct fid_fabric *fabric, char *buf, size_t len)
{
	return ptrma_params_last_refusal(buf, buf ? len : 0) ? 0 : -FI_ENOMSG;
}

static int lowest_descriptor(struct fid_fabric *fabric, int fd)
{
	if (fd < 0)
		return PTRMA_FAIL(FI_EINVAL, FABRIC, "%d is no descriptor", fd);
	ptrma_fd_set_lowest(fd);
	return 0;
}

static int fabric_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context)
{
	static struct fi_ptrma_ops_fabric extension = { sizeof(extension), setting_error,
							lowest_descriptor };

	if (strcmp(name, FI_PTRMA_FABRIC_OPS) != 0)
		return -FI_ENOSYS;
	*ops = &extension;
	return 0;
}

static struct fi_ops fabric_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = fabric_close,
	.bind = ptrma_no_bind,
	.control = ptrma_no_control,
	.ops_open = fabric_ops_open,
};

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = ptrma_ofi_domain_open,
	.passive_ep = ptrma_pep_open,
	.eq_open = ptrma_eq_open,
	.wait_open = ptrma_wait_open,
	.trywait = fabric_trywait,
	.domain2 = fabric_domain2,
};

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
	struct ptrma_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fabric.fid = (struct fid){ FI_CLASS_FABRIC, context, &fabric_fid_ops };
	fabric->fabric.ops = &fabric_ops;
	*out = &fabric->fabric;
	return 0;
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	ptrma_provider.version = FI_VERSION(PTRMA_VERSION_MAJOR, PTRMA_VERSION_MINOR);
	/*
	 * The running core's, not our headers': a core skips providers older than the caller asks.
	 */
	ptrma_provider.fi_version = fi_version();
	ptrma_provider.getinfo = ptrma_getinfo;
	ptrma_provider.fabric = fabric_open;
	ptrma_provider.cleanup = ptrma_domains_abandon;
	ptrma_filter_read();
	ptrma_params_define();
	return &ptrma_provider;
}
