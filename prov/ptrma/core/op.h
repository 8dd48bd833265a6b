/* SPDX-License-Identifier: MIT */
/* A posted operation at its origin, from its beginning to its completion. */
#ifndef PTRMA_CORE_OP_H
#define PTRMA_CORE_OP_H

#include "core/ep.h"
#include "local/transfer.h"

#define PTRMA_IOV_LIMIT 4
#define PTRMA_INJECT_SIZE 256
/* Each cut in each of four vectors starts an iov, and one more may carry the CQ data. */
#define PTRMA_OP_IOV_MAX (4 * (PTRMA_IOV_LIMIT - 1) + 2)

struct ptrma_cursor {
	size_t iov;
	uint64_t offset; /* in its data, which has no gaps */
};

/* What a pause applies to. */
struct ptrma_message_class {
	uint16_t context; /* the receiver's */
	bool tagged;
};

static inline bool ptrma_message_class_equal(struct ptrma_message_class a,
					     struct ptrma_message_class b)
{
	return a.context == b.context && a.tagged == b.tagged;
}

struct ptrma_op {
	struct ptrma_list node;
	struct ptrma_result result; /* filled in as the operation goes along */
	uint64_t cq_data;
	uint8_t op, datatype;
	uint16_t rx_context;
	bool awaited;	/* its success will be reported */
	bool held;	/* it has waited for a grant, and takes no place in the transmit queue */
	bool by_frames; /* RDMA or a kernel copy was refused, so the rest goes by frames */
	bool invited;	/* the target was asked to copy data past `next`; see coop.c */
	unsigned int batch_room; /* the most iovs, while it is an open batch; else 0 */
	fi_addr_t batch_target;
	unsigned int iov_count; /* at least one */
	unsigned int rdmas;	/* transfers in flight, which begin at `fetched` */

	struct ptrma_cursor next;    /* what is still to be done or sent */
	struct ptrma_cursor fetched; /* where the next reply's data belongs */
	uint64_t frames, answered;
	uint64_t rndv; /* of a message: the rendezvous that completes in its place */
	/* In place of a completion: for a remote get, and for a send that has `withheld`. */
	void (*done)(const struct ptrma_op *op);
	struct ptrma_withheld *withheld;
	struct ptrma_epoch_ref epoch;

	struct ptrma_iov *iovs;
	/* NULL, or one for each iov, which is then the first of its blocks. */
	struct fi_ptrma_stride *strides;
	uint64_t blocks; /* of all iovs */
	/* See ptrma_pieces_merge(). A block then has a part of `len` bytes from each of several
	 * columns. */
	struct {
		size_t len;	    /* 0 unless they are merged */
		ptrdiff_t distance; /* between their buffers */
	} column;
	struct {
		bool is_used; /* see bands.h */
		uint32_t len; /* of the one that is arriving */
		char *data;   /* allocated for the first, and freed at completion */
	} band;
	struct ptrma_iov own_iovs[PTRMA_OP_IOV_MAX];
	char injected[2 * PTRMA_INJECT_SIZE];
};

/*
 * Copies what it needs from the transfer. -FI_EAGAIN if the context's queue is full, unless
 * `past_limit`. The caller must post the operation, hold it or complete it.
 */
int ptrma_op_new(struct ptrma_tx *tx, const struct ptrma_transfer *transfer, bool past_limit,
		 struct ptrma_op **op);
/* Puts it on a list of operations that wait for a grant. */
void ptrma_op_hold(struct ptrma_op *op, struct ptrma_list *held);
void ptrma_op_complete(struct ptrma_op *op);
void ptrma_op_log_failure(const struct ptrma_op *op, const char *where);

/*
 * Its iovs, with room behind them for strides and an inject's data, are allocated, and freed at
 * its completion. They have one key, and may share requests.
 */
static inline bool ptrma_op_is_listed(const struct ptrma_op *op)
{
	return op->iovs != op->own_iovs;
}

static inline bool ptrma_needs_rndv(uint64_t flags, uint64_t len)
{
	return !(flags & FI_INJECT) && (len > PTRMA_INLINE_MAX || (flags & FI_MATCH_COMPLETE));
}

/* Nobody is to hear of its success, and its place in the transmit queue is not needed soon. */
static inline bool ptrma_op_ack_can_wait(const struct ptrma_op *op)
{
	const struct ptrma_tx *tx = op->result.tx;

	return (!op->awaited || op->rndv) && tx->queued <= tx->ep->tx_depth / 2;
}

/* Shared requests then cost less than an adapter's transfer for each block. */
static inline bool ptrma_op_is_fine_grained(const struct ptrma_op *op)
{
	return op->blocks > 16 && op->result.len <= op->blocks * PTRMA_KIB;
}

/* The bytes of all of an iov's blocks. */
static inline uint64_t ptrma_op_iov_len(const struct ptrma_op *op, size_t iov)
{
	return op->iovs[iov].len * (op->strides ? op->strides[iov].count : 1);
}

/* What is left of the block at the cursor. */
static inline struct ptrma_iov ptrma_op_rest_at(const struct ptrma_op *op,
						const struct ptrma_cursor *cursor)
{
	const struct ptrma_iov *iov = &op->iovs[cursor->iov];
	uint64_t offset = cursor->offset;
	struct fi_ptrma_stride moved = { .count = 0 };

	if (op->strides) {
		const struct fi_ptrma_stride *stride = &op->strides[cursor->iov];
		ptrdiff_t block = (ptrdiff_t)(offset / iov->len);

		moved = (struct fi_ptrma_stride){ 0, block * stride->addr, block * stride->operand,
						  block * stride->result };
		offset %= iov->len;
	}
	return (struct ptrma_iov){ iov->operand ? iov->operand + moved.operand + offset : NULL,
				   iov->compare ? iov->compare + offset : NULL,
				   iov->result ? iov->result + moved.result + offset : NULL,
				   iov->key,
				   iov->addr + (uint64_t)moved.addr + offset,
				   iov->len - offset,
				   iov->reach - offset };
}

static inline struct ptrma_iov ptrma_op_rest(const struct ptrma_op *op)
{
	return ptrma_op_rest_at(op, &op->next);
}

/* The iov's whole blocks from the cursor on. The count is 0 if the cursor is inside one. */
static inline struct fi_ptrma_stride ptrma_op_blocks_at(const struct ptrma_op *op,
							const struct ptrma_cursor *cursor)
{
	struct fi_ptrma_stride stride =
		op->strides ? op->strides[cursor->iov] : (struct fi_ptrma_stride){ .count = 1 };
	uint64_t len = op->iovs[cursor->iov].len;

	if (cursor->offset)
		stride.count = cursor->offset % len ? 0 : stride.count - cursor->offset / len;
	return stride;
}

static inline void ptrma_cursor_advance(struct ptrma_cursor *cursor, const struct ptrma_op *op,
					uint64_t len)
{
	cursor->offset += len;
	assert(cursor->iov < op->iov_count && cursor->offset <= ptrma_op_iov_len(op, cursor->iov));
	if (cursor->offset == ptrma_op_iov_len(op, cursor->iov))
		*cursor = (struct ptrma_cursor){ cursor->iov + 1, 0 };
}

static inline bool ptrma_cursor_at_end(const struct ptrma_cursor *cursor, const struct ptrma_op *op)
{
	return cursor->iov == op->iov_count;
}

#endif
