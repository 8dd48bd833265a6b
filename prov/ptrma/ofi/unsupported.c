/* SPDX-License-Identifier: MIT */
#include "ofi/unsupported.h"

ssize_t ptrma_nosys(void)
{
	return -FI_ENOSYS;
}

int ptrma_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int ptrma_no_control(struct fid *fid, int command, void *arg)
{
	return -FI_ENOSYS;
}

int ptrma_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective ptrma_no_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	PTRMA_NOSYS(fi_ops_collective, barrier),
	PTRMA_NOSYS(fi_ops_collective, broadcast),
	PTRMA_NOSYS(fi_ops_collective, alltoall),
	PTRMA_NOSYS(fi_ops_collective, allreduce),
	PTRMA_NOSYS(fi_ops_collective, allgather),
	PTRMA_NOSYS(fi_ops_collective, reduce_scatter),
	PTRMA_NOSYS(fi_ops_collective, reduce),
	PTRMA_NOSYS(fi_ops_collective, scatter),
	PTRMA_NOSYS(fi_ops_collective, gather),
	PTRMA_NOSYS(fi_ops_collective, msg),
	PTRMA_NOSYS(fi_ops_collective, barrier2),
};
