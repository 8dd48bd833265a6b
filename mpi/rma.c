/* SPDX-License-Identifier: MIT */
/* MPI's one-sided communication calls. */

#include "error.h"
#include "request.h"
#include "transfer.h"

#define BUFFER(address, count, type) (&(const struct buffer){ address, count, type })

/* What would make the request fail is looked at first: a call that is refused moves no data. */
static int post_with_request(struct window *window, const struct transfer *transfer,
			     MPI_Request *request)
{
	int ret;

	if (!request)
		return error_raise(window, transfer->call, MPI_ERR_ARG, "the request is NULL");
	*request = MPI_REQUEST_NULL;
	if (transfer->target.rank != MPI_PROC_NULL &&
	    !atomic_load_explicit(&window->passive, memory_order_relaxed))
		return error_raise(window, transfer->call, MPI_ERR_RMA_SYNC,
				   "a request form needs a lock");
	window_count_call(window);
	ret = transfer_post(window, transfer);
	return ret ? ret : request_start(window, transfer->call, transfer->target.rank, request);
}

/*
 * Four calls have four forms each: with and without a request, and with two types of count. For
 * each there are its parameters, their names, and the transfer that they describe.
 */
/* clang-format off */
#define TARGET_PARAMETERS(C) int rank, MPI_Aint displacement, C target_count, MPI_Datatype target_type
#define TARGET rank, displacement, target_count, target_type

#define PUT_PARAMETERS(C) const void *origin, C count, MPI_Datatype type, TARGET_PARAMETERS(C)
#define PUT_NAMES origin, count, type, TARGET
#define PUT_TRANSFER FI_PTRMA_PUT, { TARGET }, .operand = BUFFER(origin, count, type)

#define GET_PARAMETERS(C) void *origin, C count, MPI_Datatype type, TARGET_PARAMETERS(C)
#define GET_NAMES PUT_NAMES
#define GET_TRANSFER FI_PTRMA_GET, { TARGET }, .result = BUFFER(origin, count, type)

#define ACCUMULATE_PARAMETERS(C) PUT_PARAMETERS(C), MPI_Op op
#define ACCUMULATE_NAMES PUT_NAMES, op
#define ACCUMULATE_TRANSFER FI_PTRMA_ATOMIC, { TARGET }, BUFFER(origin, count, type), .op = op

#define GET_ACCUMULATE_PARAMETERS(C) \
	const void *origin, C count, MPI_Datatype type, \
	void *result, C result_count, MPI_Datatype result_type, TARGET_PARAMETERS(C), MPI_Op op
#define GET_ACCUMULATE_NAMES origin, count, type, result, result_count, result_type, TARGET, op
#define GET_ACCUMULATE_TRANSFER \
	FI_PTRMA_FETCH_ATOMIC, { TARGET }, BUFFER(origin, count, type), \
	BUFFER(result, result_count, result_type), .op = op

#define DEFINE(name, request_name, CALL, C) \
	int name(CALL##_PARAMETERS(C), MPI_Win win) \
	{ \
		const struct window *window = window_find(win); \
		if (!window) \
			return P##name(CALL##_NAMES, win); \
		return transfer_post(window, &(struct transfer){ __func__, CALL##_TRANSFER }); \
	} \
	int request_name(CALL##_PARAMETERS(C), MPI_Win win, MPI_Request *request) \
	{ \
		struct window *window = window_find(win); \
		if (!window) \
			return P##request_name(CALL##_NAMES, win, request); \
		return post_with_request(window, &(struct transfer){ __func__, CALL##_TRANSFER }, \
					 request); \
	}

DEFINE(MPI_Put, MPI_Rput, PUT, int)
DEFINE(MPI_Get, MPI_Rget, GET, int)
DEFINE(MPI_Accumulate, MPI_Raccumulate, ACCUMULATE, int)
DEFINE(MPI_Get_accumulate, MPI_Rget_accumulate, GET_ACCUMULATE, int)

#if MPI_VERSION >= 4
DEFINE(MPI_Put_c, MPI_Rput_c, PUT, MPI_Count)
DEFINE(MPI_Get_c, MPI_Rget_c, GET, MPI_Count)
DEFINE(MPI_Accumulate_c, MPI_Raccumulate_c, ACCUMULATE, MPI_Count)
DEFINE(MPI_Get_accumulate_c, MPI_Rget_accumulate_c, GET_ACCUMULATE, MPI_Count)
#endif
/* clang-format on */

int MPI_Fetch_and_op(const void *origin, void *result, MPI_Datatype type, int rank,
		     MPI_Aint displacement, MPI_Op op, MPI_Win win)
{
	const struct window *window = window_find(win);
	const struct transfer transfer = { __func__,
					   FI_PTRMA_FETCH_ATOMIC,
					   .target = { rank, displacement, 1, type },
					   .operand = BUFFER(origin, 1, type),
					   .result = BUFFER(result, 1, type),
					   .op = op };

	if (!window)
		return PMPI_Fetch_and_op(origin, result, type, rank, displacement, op, win);
	return transfer_post(window, &transfer);
}

int MPI_Compare_and_swap(const void *origin, const void *compare, void *result, MPI_Datatype type,
			 int rank, MPI_Aint displacement, MPI_Win win)
{
	const struct window *window = window_find(win);
	const struct transfer transfer = { __func__,
					   FI_PTRMA_COMPARE_ATOMIC,
					   .target = { rank, displacement, 1, type },
					   .operand = BUFFER(origin, 1, type),
					   .result = BUFFER(result, 1, type),
					   .compare = compare };

	if (!window)
		return PMPI_Compare_and_swap(origin, compare, result, type, rank, displacement,
					     win);
	return transfer_post(window, &transfer);
}
