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

struct fi_ops_msg ptrma_no_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	PTRMA_NOSYS(fi_ops_msg, recv),
	PTRMA_NOSYS(fi_ops_msg, recvv),
	PTRMA_NOSYS(fi_ops_msg, recvmsg),
	PTRMA_NOSYS(fi_ops_msg, send),
	PTRMA_NOSYS(fi_ops_msg, sendv),
	PTRMA_NOSYS(fi_ops_msg, sendmsg),
	PTRMA_NOSYS(fi_ops_msg, inject),
	PTRMA_NOSYS(fi_ops_msg, senddata),
	PTRMA_NOSYS(fi_ops_msg, injectdata),
};

struct fi_ops_tagged ptrma_no_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	PTRMA_NOSYS(fi_ops_tagged, recv),
	PTRMA_NOSYS(fi_ops_tagged, recvv),
	PTRMA_NOSYS(fi_ops_tagged, recvmsg),
	PTRMA_NOSYS(fi_ops_tagged, send),
	PTRMA_NOSYS(fi_ops_tagged, sendv),
	PTRMA_NOSYS(fi_ops_tagged, sendmsg),
	PTRMA_NOSYS(fi_ops_tagged, inject),
	PTRMA_NOSYS(fi_ops_tagged, senddata),
	PTRMA_NOSYS(fi_ops_tagged, injectdata),
};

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
