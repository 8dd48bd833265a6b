/* SPDX-License-Identifier: MIT */
/* MPI's one-sided communication calls. */

#include "error.h"
#include "grequest.h"
#include "pmpi.h"
#include "transfer.h"

#define BUFFER(address, count, type) (&(const struct buffer){ address, count, type })

static int post_with_request(struct window *window, struct transfer *transfer, MPI_Request *handle)
{
	int ret;

	if (!handle)
		return error_raise(window, transfer->call, MPI_ERR_ARG, "the request is NULL");
	*handle = MPI_REQUEST_NULL;
	window_count_call(window);
	transfer->request = request_start(window, transfer->call, handle);
	if (!transfer->request)
		return error_raise_code(window, transfer->call, -FI_ENOMEM);
	ret = transfer_post(window, transfer);
	request_end_op(transfer->request, 0);
	if (ret)
		NEXT(PMPI_Request_free)(handle);
	return ret;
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
		struct window *window = window_find(win); \
		if (!window) \
			return NEXT(name)(CALL##_NAMES, win); \
		return transfer_post(window, &(struct transfer){ THIS_CALL, CALL##_TRANSFER }); \
	} \
	int request_name(CALL##_PARAMETERS(C), MPI_Win win, MPI_Request *request) \
	{ \
		struct window *window = window_find(win); \
		if (!window) \
			return NEXT(request_name)(CALL##_NAMES, win, request); \
		return post_with_request(window, &(struct transfer){ THIS_CALL, CALL##_TRANSFER }, \
					 request); \
	}

DEFINE(PMPI_Put, PMPI_Rput, PUT, int)
DEFINE(PMPI_Get, PMPI_Rget, GET, int)
DEFINE(PMPI_Accumulate, PMPI_Raccumulate, ACCUMULATE, int)
DEFINE(PMPI_Get_accumulate, PMPI_Rget_accumulate, GET_ACCUMULATE, int)

DEFINE(PMPI_Put_c, PMPI_Rput_c, PUT, MPI_Count)
DEFINE(PMPI_Get_c, PMPI_Rget_c, GET, MPI_Count)
DEFINE(PMPI_Accumulate_c, PMPI_Raccumulate_c, ACCUMULATE, MPI_Count)
DEFINE(PMPI_Get_accumulate_c, PMPI_Rget_accumulate_c, GET_ACCUMULATE, MPI_Count)
/* clang-format on */

int PMPI_Fetch_and_op(const void *origin, void *result, MPI_Datatype type, int rank,
		      MPI_Aint displacement, MPI_Op op, MPI_Win win)
{
	struct window *window = window_find(win);
	const struct transfer transfer = { THIS_CALL,
					   FI_PTRMA_FETCH_ATOMIC,
					   .target = { rank, displacement, 1, type },
					   .operand = BUFFER(origin, 1, type),
					   .result = BUFFER(result, 1, type),
					   .op = op };

	if (!window)
		return NEXT(PMPI_Fetch_and_op)(origin, result, type, rank, displacement, op, win);
	return transfer_post(window, &transfer);
}

int PMPI_Compare_and_swap(const void *origin, const void *compare, void *result, MPI_Datatype type,
			  int rank, MPI_Aint displacement, MPI_Win win)
{
	struct window *window = window_find(win);
	const struct transfer transfer = { THIS_CALL,
					   FI_PTRMA_COMPARE_ATOMIC,
					   .target = { rank, displacement, 1, type },
					   .operand = BUFFER(origin, 1, type),
					   .result = BUFFER(result, 1, type),
					   .compare = compare };

	if (!window)
		return NEXT(PMPI_Compare_and_swap)(origin, compare, result, type, rank,
						   displacement, win);
	return transfer_post(window, &transfer);
}
