/* SPDX-License-Identifier: MIT */
/* What the synchronization calls share. Those that return an int return an error class. */
#ifndef PTRMA_MPI_SYNC_H
#define PTRMA_MPI_SYNC_H

#include "error.h"
#include "grequest.h"

/* NOSTORE and NOPUT save nothing where windows have one copy. */
static inline uint64_t sync_flags(int assertions)
{
	return (assertions & MPI_MODE_NOCHECK ? FI_PTRMA_NOCHECK : 0) |
	       (assertions & MPI_MODE_NOPRECEDE ? FI_PTRMA_NOPRECEDE : 0) |
	       (assertions & MPI_MODE_NOSUCCEED ? FI_PTRMA_NOSUCCEED : 0);
}

static inline int sync_raise_assertion(const struct window *window, const char *call,
				       int assertions)
{
	return error_raise(window, call, MPI_ERR_ASSERT,
			   "the call does not take the assertions %#x", assertions);
}

static inline int sync_refuse(const struct window *window, const char *call, const char *reason)
{
	return error_raise(window, call, MPI_ERR_RMA_SYNC, "%s", reason);
}

int sync_finish_slowly(struct window *window, const char *call, int code);
int sync_finish_requests(struct window *window, const char *call, int code);

/* Ends a synchronization call, for which the provider has returned `code`. */
static inline int sync_finish(struct window *window, const char *call, int code)
{
	const unsigned int calls = LOAD(window->calls) + 1;

	if (UNLIKELY(code || !(calls & window->call_mask)))
		return sync_finish_slowly(window, call, code);
	STORE(window->calls, calls);
	return MPI_SUCCESS;
}

/* For a call that completes operations. */
static inline int sync_finish_operations(struct window *window, const char *call, int code)
{
	if (UNLIKELY(requests_pending() || requests_lost))
		return sync_finish_requests(window, call, code);
	return sync_finish(window, call, code);
}

#endif
