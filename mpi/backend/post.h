/* SPDX-License-Identifier: MIT */
/* Gives one operation to the provider. */
#ifndef PTRMA_MPI_POST_H
#define PTRMA_MPI_POST_H

#include "grequest.h"

/* What the operations of one MPI call share. */
struct call {
	struct window *window;
	const char *name;
	MPI_Request *handle;	 /* NULL if the call has no request */
	struct request *request; /* NULL until an operation needs it */
};

/* Acquire, since another thread may have asked for it. NULL until the first operation. */
static inline struct fi_ptrma_handle *member_handle(const struct member *member)
{
	return atomic_load_explicit(&member->handle, memory_order_acquire);
}

/* For all operations of a transfer of `len` bytes. */
static inline uint64_t post_flags(struct window *window, struct member *member, size_t len)
{
	/* A copy costs less than the round trip for which a local flush would have to wait. */
	uint64_t flags = len <= FI_PTRMA_INJECT_MAX ? FI_INJECT : 0;

	return member->is_private && burst_count(&member->burst, LOAD(window->calls))
		       ? flags | FI_MORE
		       : flags;
}

/* A request waits for as long as the buffers are in use. */
static inline bool post_needs_request(enum fi_ptrma_kind kind, uint64_t flags)
{
	return !(flags & FI_INJECT) || (kind != FI_PTRMA_PUT && kind != FI_PTRMA_ATOMIC);
}

/* `strides` may be NULL. Returns the provider's code. */
static inline int post_once(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
			    const struct fi_ptrma_stride *strides, uint64_t flags)
{
	const struct fi_ptrma_piece *piece = msg->pieces;

	if (strides)
		return fi_ptrma_handle_strided(handle, msg, strides, flags);
	if (msg->count == 1 && msg->kind == FI_PTRMA_PUT)
		return fi_ptrma_handle_put(handle, piece->operand, piece->len, piece->addr, flags,
					   msg->context);
	if (msg->count == 1 && msg->kind == FI_PTRMA_GET)
		return fi_ptrma_handle_get(handle, piece->result, piece->len, piece->addr, flags,
					   msg->context);
	return fi_ptrma_handle_transfer(handle, msg, flags);
}

/* These return an error class, and have then raised that error. */

/* Waits for room, and starts the call's request if the operation does not complete at once. */
int post(struct call *call, struct fi_ptrma_handle *handle, struct fi_ptrma_msg *msg,
	 const struct fi_ptrma_stride *strides, uint64_t flags);
/* After the operations of a call that has a request. `ret` is their result. */
int post_finish(struct call *call, int ret);

#endif
