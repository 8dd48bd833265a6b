/* SPDX-License-Identifier: MIT */
/* An operation at its origin, from posting to completion. */
#ifndef PTRMA_CORE_OP_H
#define PTRMA_CORE_OP_H

#include "local/atomic.h"
#include "util/status.h"

#define PTRMA_IOV_LIMIT 4
#define PTRMA_INJECT_SIZE 256
/* Each cut in each of four vectors starts a segment, and one more may carry the CQ data. */
#define PTRMA_OP_IOV_MAX (4 * (PTRMA_IOV_LIMIT - 1) + 2)

/* A piece that is contiguous at the target and in each local buffer that the operation has. */
struct ptrma_iov {
	const char *operand, *compare;
	char *result;
	uint64_t key, addr, len;
	uint64_t reach; /* from addr to the end of the remote range that this is part of */
};

struct ptrma_cursor {
	unsigned int iov;
	uint64_t offset;
};

struct ptrma_op {
	struct ptrma_list node;
	void *owner, *context; /* the upper layer's */
	uint64_t flags;	       /* libfabric's */
	uint64_t cq_data;
	uint64_t len;
	enum ptrma_kind kind;
	uint8_t op, datatype;
	uint8_t rx_context;
	bool awaited;		/* of a message: its success will be reported */
	unsigned int iov_count; /* at least one */

	enum ptrma_status status;
	enum ptrma_path path;
	struct ptrma_cursor next;    /* what is still to be done or sent */
	struct ptrma_cursor fetched; /* where the next reply's data belongs */
	uint64_t frames, answered;
	unsigned int moving; /* transfers by RDMA in flight, which begin at `fetched` */
	bool unmoved;	     /* one, or a kernel copy, was refused: the rest goes by frames */
	bool triggered;	     /* its poster may be the progress thread */
	bool held;	     /* it takes no place in the transmit queue */
	void *epoch;	     /* the upper layer's, as is the ticket */
	uint64_t ticket;
	uint64_t rndv; /* a message that was lent: the loan completes, in its place */
	struct ptrma_remote_get *remote_get; /* the engine's own read of a loan */

	struct ptrma_iov *iovs;
	struct ptrma_iov own_iovs[PTRMA_OP_IOV_MAX];
	char injected[2 * PTRMA_INJECT_SIZE];
};

/*
 * Its segments, with room behind them for an inject's data, are from malloc() and freed at its
 * completion. They have one key, and may share requests.
 */
static inline bool ptrma_op_is_listed(const struct ptrma_op *op)
{
	return op->iovs != op->own_iovs;
}

/* Shared requests then cost less than a system call, or an adapter's transfer, for each segment. */
static inline bool ptrma_op_is_fine_grained(const struct ptrma_op *op)
{
	return op->iov_count > 16 && op->len <= op->iov_count * PTRMA_KIB;
}

static inline void ptrma_cursor_advance(struct ptrma_cursor *cursor, const struct ptrma_op *op,
					uint64_t len)
{
	cursor->offset += len;
	if (cursor->offset == op->iovs[cursor->iov].len)
		*cursor = (struct ptrma_cursor){ cursor->iov + 1, 0 };
}

static inline bool ptrma_cursor_at_end(const struct ptrma_cursor *cursor, const struct ptrma_op *op)
{
	return cursor->iov == op->iov_count;
}

#endif
