/* SPDX-License-Identifier: MIT */
/* An operation whose arguments have been checked. Both paths start from this. */
#ifndef PTRMA_LOCAL_TRANSFER_H
#define PTRMA_LOCAL_TRANSFER_H

#include "util/kind.h"

#include <rdma/fi_ext_ptrma.h>

/* A part of an operation that is contiguous at the target and in each of its local buffers. */
struct ptrma_iov {
	const char *operand, *compare;
	char *result;
	uint64_t key, addr, len;
	uint64_t reach; /* from addr to the end of the remote range that this is part of */
};

struct ptrma_transfer {
	enum ptrma_kind kind;
	uint8_t op, datatype;
	uint16_t rx_context;
	fi_addr_t target; /* without the bits of the receive context */
	uint64_t key;	  /* the first range's; a message has its tag here */
	/* Pieces that are each a whole range under that key; or, if these are NULL, `iovs`. */
	const struct fi_ptrma_piece *pieces;
	const struct ptrma_iov *iovs;
	size_t count; /* at least one */
	uint64_t len;
	uint64_t flags; /* libfabric's */
	uint64_t cq_data;
	void *context;
	const struct fi_ptrma_stride *strides; /* NULL, or one for each piece */
};

/* The buffers that the kind does not use are NULL. */
static inline struct ptrma_iov ptrma_transfer_iov(const struct ptrma_transfer *transfer, size_t i)
{
	unsigned int inputs = ptrma_kind_inputs(transfer->kind, transfer->op);
	const struct fi_ptrma_piece *piece;

	if (!transfer->pieces)
		return transfer->iovs[i];
	piece = &transfer->pieces[i];
	return (struct ptrma_iov){ inputs ? piece->operand : NULL,
				   inputs == 2 ? piece->compare : NULL,
				   ptrma_kind_fetches(transfer->kind) ? piece->result : NULL,
				   transfer->key,
				   piece->addr,
				   piece->len,
				   piece->len };
}

struct ptrma_transfer_copy {
	struct ptrma_transfer transfer;
	struct fi_ptrma_piece piece;
};

/*
 * For a call that is out of line. The original can then stay in registers on the local path, as
 * long as it is copied field by field.
 */
static inline const struct ptrma_transfer *ptrma_transfer_copy(struct ptrma_transfer_copy *copy,
							       const struct ptrma_transfer *t)
{
	const struct fi_ptrma_piece *pieces = t->pieces;

	if (pieces && t->count == 1) {
		copy->piece = (struct fi_ptrma_piece){ pieces->addr, pieces->len, pieces->operand,
						       pieces->compare, pieces->result };
		pieces = &copy->piece;
	}
	copy->transfer = (struct ptrma_transfer){ t->kind,    t->op,	 t->datatype, t->rx_context,
						  t->target,  t->key,	 pieces,      t->iovs,
						  t->count,   t->len,	 t->flags,    t->cq_data,
						  t->context, t->strides };
	return &copy->transfer;
}

#endif
