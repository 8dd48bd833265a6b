/* SPDX-License-Identifier: MIT */
/* What every send, RMA and atomic call comes down to. */
#ifndef PTRMA_OFI_TRANSFER_H
#define PTRMA_OFI_TRANSFER_H

#include "ofi/ep.h"

/* A user's vector, in bytes or in elements: struct iovec and struct fi_ioc have one layout. */
struct ptrma_vector {
	const struct iovec *iov;
	size_t count;
};

struct ptrma_transfer {
	enum ptrma_kind kind;
	unsigned int op, datatype;
	struct ptrma_vector operand, compare, result;
	const struct fi_rma_iov *remote; /* NULL: one range, as long as the local buffers */
	size_t remote_count;
	uint64_t addr, key; /* a message has its tag as the key */
	fi_addr_t peer;
	void *context;
	uint64_t flags, cq_data;
};

#define PTRMA_ONE(buf, len) \
	((struct ptrma_vector){ &(const struct iovec){ (void *)(buf), (len) }, 1 })

/* For the msg calls, where no array means no range. */
static inline void ptrma_transfer_set_remote(struct ptrma_transfer *transfer,
					     const struct fi_rma_iov *remote, size_t count)
{
	static const struct fi_rma_iov none;

	transfer->remote = remote ? remote : &none;
	transfer->remote_count = remote ? count : 0;
}

static inline uint64_t ptrma_msg_flags(struct fid_ep *fid, uint64_t flags)
{
	const struct ptrma_binding *tx = ptrma_ctx_of(&fid->fid)->tx;

	return flags | (tx ? tx->forced_flags : 0);
}

/* For a call that has no flags argument. */
static inline uint64_t ptrma_default_flags(struct fid_ep *fid)
{
	return ptrma_msg_flags(fid, ptrma_ctx_of(&fid->fid)->tx_flags);
}

/* A transfer that has been checked. */
struct ptrma_plan {
	const struct ptrma_transfer *transfer;
	uint64_t flags;
	size_t units;
	int shift; /* from units to bytes */
};

/* With the lock, and room in the CQ. A triggered one has reserved that, and is never told to wait.
 */
int ptrma_transfer_issue(struct ptrma_ctx *ctx, const struct ptrma_plan *plan, bool triggered);

/* In the vector's own units; it saturates just past any legal length. */
int ptrma_vector_measure(const struct ptrma_vector *vector, size_t *units);

ssize_t ptrma_transfer(struct fid_ep *fid, const struct ptrma_transfer *transfer);

#endif
