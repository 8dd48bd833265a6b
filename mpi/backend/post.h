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

/* A copy costs less than the round trip for which a local flush would have to wait. */
static inline uint64_t post_copies(size_t len)
{
	return len <= FI_PTRMA_INJECT_MAX ? FI_INJECT : 0;
}

/* The lock itself and one flush or request, as in a read, modify and write. */
#define SHORT_EPOCH_CALLS 2

/* Whether a message that ends the epoch is likely to come before anybody waits for an operation. */
static inline bool post_precedes_end(const struct window *window, const struct member *member,
				     bool is_small_write)
{
	if (LOAD(member->held))
		return is_small_write &&
		       window_steps(window) - LOAD(member->locked_at) <= SHORT_EPOCH_CALLS;
	return (LOAD(window->epochs.started) || LOAD(window->epochs.fence)) &&
	       !window_is_locked(window);
}

/* For all operations of a transfer of `len` bytes. */
static inline uint64_t post_flags(struct window *window, struct member *member, size_t len,
				  bool fetches)
{
	uint64_t flags = post_copies(len);

	if (!member->is_private)
		return flags;
	/* It can then share that message's write. */
	if (!member->is_here && post_precedes_end(window, member, !fetches && (flags & FI_INJECT)))
		return flags | FI_MORE;
	return burst_count(&member->burst, LOAD(window->calls)) ? flags | FI_MORE : flags;
}

/* These return an error class, and have then raised that error. */

/* Waits for room, and starts the call's request if the operation does not complete at once. */
int post(struct call *call, struct fi_ptrma_handle *handle, struct fi_ptrma_msg *msg,
	 const struct fi_ptrma_stride *strides, uint64_t flags);
/* After the operations of a call that has a request. `ret` is their result. */
int post_finish(struct call *call, int ret);

#endif
