/* SPDX-License-Identifier: MIT */
/* libfabric calls most table entries without looking, so each needs something to call. */
#ifndef PTRMA_OFI_UNSUPPORTED_H
#define PTRMA_OFI_UNSUPPORTED_H

#include <rdma/fi_collective.h>

int ptrma_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ptrma_no_control(struct fid *fid, int command, void *arg);
int ptrma_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

extern struct fi_ops_collective ptrma_no_collective_ops;

/*
 * An entry that returns -FI_ENOSYS, whatever its parameters. A callee that reads no argument is
 * sound to call through any such type on the ABIs that ptrma supports.
 */
ssize_t ptrma_nosys(void);
#define PTRMA_NOSYS(table, entry) \
	.entry = (__typeof__(((struct table *)NULL)->entry))(void (*)(void))ptrma_nosys

#endif
