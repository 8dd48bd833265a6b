/* SPDX-License-Identifier: MIT */
/*
 * Under FI_HOOK the user holds a hook's objects in place of ours. The hook exchanges them in
 * libfabric's own calls, but not in the extension's, nor inside a trigger or deferred work. It does
 * pass on fi_open_ops(), so that is how we ask an object for the one behind it.
 */
#ifndef PTRMA_OFI_HOOK_H
#define PTRMA_OFI_HOOK_H

#include <rdma/fabric.h>

/* Our object behind any number of hooks. NULL for NULL, or for another provider's. */
struct fid *ptrma_unhook(struct fid *fid);

/* The ops_open() that answers it. */
int ptrma_unhook_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			  void *context);

#endif
