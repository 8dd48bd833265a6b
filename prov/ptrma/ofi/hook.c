/* SPDX-License-Identifier: MIT */
#include "ofi/hook.h"

#include <rdma/fi_ext_ptrma.h>
#include <string.h>

#define UNHOOK "ptrma_unhook"

struct fid *ptrma_unhook(struct fid *fid)
{
	return fid ? fi_ptrma_ops(fid, UNHOOK) : NULL;
}

int ptrma_unhook_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			  void *context)
{
	if (strcmp(name, UNHOOK) != 0)
		return -FI_ENOSYS;
	*ops = fid;
	return 0;
}
