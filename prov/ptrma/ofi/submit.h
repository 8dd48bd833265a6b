/* SPDX-License-Identifier: MIT */
/* Checks the arguments of libfabric's sends, RMA and atomics, and makes a transfer of them. */
#ifndef PTRMA_OFI_SUBMIT_H
#define PTRMA_OFI_SUBMIT_H

#include "ofi/post.h"

/* A user's vector, in bytes or in elements: struct iovec and struct fi_ioc have one layout. */
struct ptrma_vector {
	const struct iovec *iov;
	size_t count;
};

struct ptrma_args {
	enum ptrma_kind kind;
	unsigned int op, datatype;
	struct ptrma_vector operand, compare, result;
	const struct fi_rma_iov *remote; /* NULL: one range, as long as the local buffers */
	size_t remote_count;
	uint64_t addr, key; /* a message has its tag as the key */
	fi_addr_t peer;
	void *context;
	uint64_t flags, cq_data;
	bool never_local; /* a constant of the call, for ptrma_post_with_mutex() */
};

#define PTRMA_ONE(buf, len) \
	((struct ptrma_vector){ &(const struct iovec){ (void *)(buf), (len) }, 1 })

/* For the msg calls, where no array means no range. */
static inline void ptrma_args_set_remote(struct ptrma_args *args, const struct fi_rma_iov *remote,
					 size_t count)
{
	static const struct fi_rma_iov none;

	args->remote = remote ? remote : &none;
	args->remote_count = remote ? count : 0;
}

static inline uint64_t ptrma_msg_flags(struct fid_ep *fid, uint64_t flags)
{
	const struct ptrma_transmitter *tx = ptrma_ctx_of(&fid->fid)->tx;

	return flags | (tx ? tx->binding.forced_flags : 0);
}

/* For a call that has no flags argument. */
static inline uint64_t ptrma_default_flags(struct fid_ep *fid)
{
	return ptrma_msg_flags(fid, ptrma_ctx_of(&fid->fid)->tx_flags);
}

/* In the vector's own units; it saturates just past any legal length. */
int ptrma_vector_measure(const struct ptrma_vector *vector, size_t *units);

ssize_t ptrma_submit(struct fid_ep *fid, const struct ptrma_args *args);

#endif
