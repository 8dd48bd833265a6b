/* SPDX-License-Identifier: MIT */
/* MPI's one-sided communication calls. */

#include "error.h"
#include "predefined.h"
#include "transfer.h"

/* So that each call gets its own copy, in which its constant arguments take most checks away. */
#define SPECIALIZED static inline __attribute__((always_inline))

SPECIALIZED bool is_like(const struct buffer *buffer, const struct target *target)
{
	return buffer->type == target->type && buffer->count == target->count && buffer->address;
}

/* The commonest case: one count of one dense, predefined datatype on all sides, and nothing wrong.
 */
SPECIALIZED bool is_one_piece(struct window *window, const struct transfer *transfer,
			      struct fi_ptrma_msg *msg, struct fi_ptrma_piece *piece)
{
	const struct target *target = &transfer->target;
	const bool has_operand = transfer_has_operand(transfer);
	const struct layout *layout;
	const struct member *member;
	MPI_Aint start, len;

	if ((has_operand && !is_like(&transfer->operand, target)) ||
	    (transfer_has_result(transfer) && !is_like(&transfer->result, target)) ||
	    !window_has_rank(window, target->rank) || !(layout = predefined_find(target->type)))
		return false;
	member = &window->members[target->rank];
	if (__builtin_mul_overflow(target->displacement, member->unit, &start) ||
	    __builtin_mul_overflow(target->count, layout->dense_size, &len) || start < 0 ||
	    len <= 0 || len > member->size - start)
		return false;
	*piece = (struct fi_ptrma_piece){ start, len, transfer->operand.address, transfer->compare,
					  (void *)transfer->result.address };
	*msg = (struct fi_ptrma_msg){ transfer->kind, 0, layout->element.datatype, .pieces = piece,
				      .count = 1 };
	return (!transfer_is_atomic(transfer) ||
		(layout->element.family != FAMILY_PAIR &&
		 transfer_op(transfer, &layout->element, len, &msg->op))) &&
	       member_handle(member) && window_admit(window, target->rank);
}

/* These two are out of line, and take copies, to keep the common case in registers. */
__attribute__((noinline)) static int post_any(struct window *window, const char *name,
					      MPI_Request *request, struct transfer transfer)
{
	struct call call = { window, name, request, NULL };
	int ret = transfer_post(&call, &transfer);

	return request ? post_finish(&call, ret) : ret;
}

__attribute__((noinline)) static int post_again(struct call call, struct fi_ptrma_handle *handle,
						struct fi_ptrma_msg msg,
						struct fi_ptrma_piece piece, uint64_t flags)
{
	int ret;

	msg.pieces = &piece;
	ret = post(&call, handle, &msg, NULL, flags);
	return call.handle ? post_finish(&call, ret) : ret;
}

/* `request` is NULL for a call that has none. */
SPECIALIZED int carry_out(struct window *window, const char *name, MPI_Request *request,
			  const struct transfer transfer)
{
	struct fi_ptrma_handle *handle;
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;
	struct member *member;
	uint64_t flags, now;

	if (__builtin_expect(!is_one_piece(window, &transfer, &msg, &piece), false))
		return post_any(window, name, request, transfer);
	member = &window->members[transfer.target.rank];
	handle = member_handle(member);
	flags = post_flags(window, member, piece.len);
	now = request && post_needs_request(msg.kind, flags) ? FI_PTRMA_NOW : 0;
	if (__builtin_expect(post_once(handle, &msg, NULL, flags | now), false))
		return post_again((struct call){ window, name, request, NULL }, handle, msg, piece,
				  flags);
	if (request && !(*request = LOAD(request_shared)))
		return post_finish(&(struct call){ window, name, request, NULL }, MPI_SUCCESS);
	return MPI_SUCCESS;
}

SPECIALIZED int carry_out_with_request(struct window *window, const char *name,
				       MPI_Request *request, const struct transfer transfer)
{
	if (!request)
		return error_raise(window, name, MPI_ERR_ARG, "the request is NULL");
	*request = MPI_REQUEST_NULL;
	count_call(&window->requests);
	return carry_out(window, name, request, transfer);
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
#define PUT_TRANSFER FI_PTRMA_PUT, { TARGET }, .operand = { origin, count, type }

#define GET_PARAMETERS(C) void *origin, C count, MPI_Datatype type, TARGET_PARAMETERS(C)
#define GET_NAMES PUT_NAMES
#define GET_TRANSFER FI_PTRMA_GET, { TARGET }, .result = { origin, count, type }

#define ACCUMULATE_PARAMETERS(C) PUT_PARAMETERS(C), MPI_Op op
#define ACCUMULATE_NAMES PUT_NAMES, op
#define ACCUMULATE_TRANSFER FI_PTRMA_ATOMIC, { TARGET }, { origin, count, type }, .op = op

#define GET_ACCUMULATE_PARAMETERS(C) \
	const void *origin, C count, MPI_Datatype type, \
	void *result, C result_count, MPI_Datatype result_type, TARGET_PARAMETERS(C), MPI_Op op
#define GET_ACCUMULATE_NAMES origin, count, type, result, result_count, result_type, TARGET, op
#define GET_ACCUMULATE_TRANSFER \
	FI_PTRMA_FETCH_ATOMIC, { TARGET }, { origin, count, type }, \
	{ result, result_count, result_type }, .op = op

#define DEFINE(name, request_name, CALL, C) \
	int name(CALL##_PARAMETERS(C), MPI_Win win) \
	{ \
		struct window *window = window_find(win); \
		if (!window) \
			return NEXT(name)(CALL##_NAMES, win); \
		return carry_out(window, THIS_CALL, NULL, (struct transfer){ CALL##_TRANSFER }); \
	} \
	int request_name(CALL##_PARAMETERS(C), MPI_Win win, MPI_Request *request) \
	{ \
		struct window *window = window_find(win); \
		if (!window) \
			return NEXT(request_name)(CALL##_NAMES, win, request); \
		return carry_out_with_request(window, THIS_CALL, request, \
					      (struct transfer){ CALL##_TRANSFER }); \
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

	if (!window)
		return NEXT(PMPI_Fetch_and_op)(origin, result, type, rank, displacement, op, win);
	return carry_out(window, THIS_CALL, NULL,
			 (struct transfer){ FI_PTRMA_FETCH_ATOMIC,
					    { rank, displacement, 1, type },
					    { origin, 1, type },
					    { result, 1, type },
					    .op = op });
}

int PMPI_Compare_and_swap(const void *origin, const void *compare, void *result, MPI_Datatype type,
			  int rank, MPI_Aint displacement, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return NEXT(PMPI_Compare_and_swap)(origin, compare, result, type, rank,
						   displacement, win);
	return carry_out(window, THIS_CALL, NULL,
			 (struct transfer){ FI_PTRMA_COMPARE_ATOMIC,
					    { rank, displacement, 1, type },
					    { origin, 1, type },
					    { result, 1, type },
					    .compare = compare });
}
