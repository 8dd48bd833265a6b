/* SPDX-License-Identifier: MIT */
/* The kinds of operation, and which buffers each has. */
#ifndef PTRMA_UTIL_KIND_H
#define PTRMA_UTIL_KIND_H

#include <rdma/fi_domain.h>
#include <stdbool.h>

enum ptrma_kind {
	PTRMA_KIND_WRITE,
	PTRMA_KIND_READ,
	PTRMA_KIND_ATOMIC,
	PTRMA_KIND_FETCH_ATOMIC,
	PTRMA_KIND_COMPARE_ATOMIC,
	PTRMA_KIND_SEND,
	PTRMA_KIND_TAGGED_SEND,
	PTRMA_KIND_COUNT,
};

static inline bool ptrma_kind_is_atomic(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_ATOMIC || kind == PTRMA_KIND_FETCH_ATOMIC ||
	       kind == PTRMA_KIND_COMPARE_ATOMIC;
}

static inline bool ptrma_kind_is_message(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_SEND || kind == PTRMA_KIND_TAGGED_SEND;
}

static inline bool ptrma_kind_fetches(enum ptrma_kind kind)
{
	return kind == PTRMA_KIND_READ || kind == PTRMA_KIND_FETCH_ATOMIC ||
	       kind == PTRMA_KIND_COMPARE_ATOMIC;
}

/* How many buffers of the operation's length go to the target. */
static inline unsigned int ptrma_kind_inputs(enum ptrma_kind kind, unsigned int op)
{
	/* Without a branch, so that a function which asks often works it out once. */
	return 1U + (kind == PTRMA_KIND_COMPARE_ATOMIC) - (kind == PTRMA_KIND_READ) -
	       ((kind == PTRMA_KIND_FETCH_ATOMIC) & (op == FI_ATOMIC_READ));
}

static inline uint64_t ptrma_kind_rights(enum ptrma_kind kind, unsigned int op)
{
	return (ptrma_kind_fetches(kind) ? FI_REMOTE_READ : 0) |
	       (ptrma_kind_inputs(kind, op) ? FI_REMOTE_WRITE : 0);
}

#endif
