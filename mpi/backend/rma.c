/* SPDX-License-Identifier: MIT */
/* MPI's one-sided communication calls. */

#include "error.h"
#include "layout_cache.h"
#include "serve.h"
#include "transfer.h"

/* So that each call gets its own copy, in which its constant arguments take most checks away. */
#define SPECIALIZED static inline __attribute__((always_inline))

SPECIALIZED bool is_like(const struct buffer *buffer, const struct target *target)
{
	return LIKELY(buffer->type == target->type) && LIKELY(buffer->count == target->count) &&
	       LIKELY(buffer->address);
}

/* The commonest case: one count of one dense datatype on all sides, and nothing wrong.
 */
SPECIALIZED bool is_one_piece(const struct window *window, const struct transfer *transfer,
			      const struct layout *layout, struct fi_ptrma_msg *msg,
			      struct fi_ptrma_piece *piece)
{
	const struct target *target = &transfer->target;
	const bool has_operand = transfer_has_operand(transfer);
	const struct member *member;
	MPI_Aint start, len;

	if ((has_operand && !is_like(&transfer->operand, target)) ||
	    (transfer_has_result(transfer) && !is_like(&transfer->result, target)) ||
	    !window_has_rank(window, target->rank) || !layout)
		return false;
	member = &window->members[target->rank];
	/* Unsigned, so that what is negative is too large. */
	if (UNLIKELY(__builtin_mul_overflow(target->displacement, member->unit, &start)) ||
	    UNLIKELY((size_t)start > (size_t)member->size))
		return false;
	if (UNLIKELY(__builtin_mul_overflow(target->count, layout->dense_size, &len)) ||
	    UNLIKELY((size_t)len - 1 >= (size_t)(member->size - start)))
		return false;
	*piece = (struct fi_ptrma_piece){ start, len, transfer->operand.address, transfer->compare,
					  (void *)transfer->result.address };
	*msg = (struct fi_ptrma_msg){ transfer->kind, 0, layout->element.datatype, .pieces = piece,
				      .count = 1 };
	return (!transfer_is_atomic(transfer) ||
		(layout->element.family != FAMILY_PAIR &&
		 transfer_op(transfer, &layout->element, len, &msg->op))) &&
	       member_handle(member);
}

/* After false nothing has happened. */
SPECIALIZED bool give(struct fi_ptrma_handle *handle, const struct transfer *transfer,
		      const struct fi_ptrma_msg *msg, struct fi_ptrma_piece piece, uint64_t flags)
{
	flags |= post_copies(piece.len);
	if (transfer->kind == FI_PTRMA_PUT)
		return !fi_ptrma_handle_put(handle, piece.operand, piece.len, piece.addr, flags,
					    NULL);
	if (transfer->kind == FI_PTRMA_GET)
		return !fi_ptrma_handle_get(handle, piece.result, piece.len, piece.addr, flags,
					    NULL);
	if (transfer->kind != FI_PTRMA_COMPARE_ATOMIC && transfer->target.count == 1 &&
	    !(flags & (FI_PTRMA_NOW | FI_MORE)))
		return !fi_ptrma_handle_atomic(handle, msg->op, msg->datatype, piece.addr,
					       piece.operand, piece.result);
	/* Copies, so that only this case has these in memory. */
	return !fi_ptrma_handle_transfer(
		handle,
		&(struct fi_ptrma_msg){
			transfer->kind, msg->op, msg->datatype, .count = 1,
			.pieces = &(struct fi_ptrma_piece){ piece.addr, piece.len, piece.operand,
							    piece.compare, piece.result } },
		flags);
}

/* `request` is NULL for a call that has none. */
static int carry_out(struct window *window, const char *name, MPI_Request *request,
		     const struct transfer *transfer)
{
	const struct layout *layout = layout_find(transfer->target.type);
	struct call call = { window, name, request, NULL };
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;
	int ret;

	if (is_one_piece(window, transfer, layout, &msg, &piece) &&
	    window_admit(window, transfer->target.rank)) {
		struct member *member = &window->members[transfer->target.rank];

		ret = post(&call, member_handle(member), &msg, NULL,
			   post_flags(window, member, piece.len, transfer_has_result(transfer)));
	} else {
		ret = transfer_post(&call, transfer);
	}
	return request ? post_finish(&call, ret) : ret;
}

static int carry_out_with_request(struct window *window, const char *name, MPI_Request *request,
				  const struct transfer *transfer)
{
	if (!request)
		return error_raise(window, name, MPI_ERR_ARG, "the request is NULL");
	*request = MPI_REQUEST_NULL;
	count_call(window, &window->requests);
	return carry_out(window, name, request, transfer);
}

/* One piece of a predefined datatype. */
SPECIALIZED bool is_plain(const struct window *window, const struct transfer *transfer,
			  struct fi_ptrma_msg *msg, struct fi_ptrma_piece *piece)
{
	return LIKELY(is_one_piece(
		window, transfer,
		table_glance(&predefined_layouts, (uintptr_t)transfer->target.type), msg, piece));
}

/*
 * What carry_out() comes to for a plain operation on mapped memory, with no call but the
 * provider's. After false nothing has happened.
 */
SPECIALIZED bool carry_out_at_once(struct window *window, const struct transfer *transfer,
				   uint64_t flags)
{
	const int rank = transfer->target.rank;
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;

	return LIKELY(window) && window_has_rank(window, rank) &&
	       LIKELY(!window->members[rank].is_private) &&
	       is_plain(window, transfer, &msg, &piece) &&
	       LIKELY(window_is_open_to(window, rank)) &&
	       give(member_handle(&window->members[rank]), transfer, &msg, piece, flags);
}

/* The same on any memory. */
SPECIALIZED bool post_at_once(struct window *window, const struct transfer *transfer)
{
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;
	struct member *member;

	if (!is_plain(window, transfer, &msg, &piece) ||
	    !window_admit(window, transfer->target.rank))
		return false;
	member = &window->members[transfer->target.rank];
	/* Most likely it polls a flag of its own, and the request that sets it may be waiting. */
	if (transfer_has_result(transfer) && transfer->target.rank == window->rank &&
	    window->one_host)
		serve_in_call();
	return give(member_handle(member), transfer, &msg, piece,
		    post_flags(window, member, piece.len, transfer_has_result(transfer)));
}

SPECIALIZED bool complete_at_once(struct window *window, const struct transfer *transfer,
				  MPI_Request *request)
{
	if (!window || !request || !(*request = LOAD(request_shared)) ||
	    progress_is_due(window, &window->requests) ||
	    !carry_out_at_once(window, transfer, FI_PTRMA_NOW))
		return false;
	STORE(window->requests, LOAD(window->requests) + 1);
	return true;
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

#define FETCH_AND_OP_PARAMETERS(C) \
	const void *origin, void *result, MPI_Datatype type, int rank, MPI_Aint displacement, MPI_Op op
#define FETCH_AND_OP_NAMES origin, result, type, rank, displacement, op
#define FETCH_AND_OP_TRANSFER \
	FI_PTRMA_FETCH_ATOMIC, { rank, displacement, 1, type }, { origin, 1, type }, \
	{ result, 1, type }, .op = op

#define SWAP_PARAMETERS(C) \
	const void *origin, const void *compare, void *result, MPI_Datatype type, int rank, \
	MPI_Aint displacement
#define SWAP_NAMES origin, compare, result, type, rank, displacement
#define SWAP_TRANSFER \
	FI_PTRMA_COMPARE_ATOMIC, { rank, displacement, 1, type }, { origin, 1, type }, \
	{ result, 1, type }, .compare = compare

#define GLANCE(win) table_glance(&windows, (uintptr_t)(win))
#define TRANSFER(CALL) (&(struct transfer){ CALL##_TRANSFER })

/* All but the common case is a function of its own, so that this keeps its data in registers. */
#define DEFINE_PLAIN(name, CALL, C) \
	__attribute__((noinline)) static int any_##name(CALL##_PARAMETERS(C), MPI_Win win) \
	{ \
		struct window *window = window_find(win); \
		if (!window) \
			return NEXT(name)(CALL##_NAMES, win); \
		return post_at_once(window, TRANSFER(CALL)) \
			       ? MPI_SUCCESS \
			       : carry_out(window, &#name[1], NULL, TRANSFER(CALL)); \
	} \
	int name(CALL##_PARAMETERS(C), MPI_Win win) \
	{ \
		if (LIKELY(carry_out_at_once(GLANCE(win), TRANSFER(CALL), 0))) \
			return MPI_SUCCESS; \
		return any_##name(CALL##_NAMES, win); \
	}

#define DEFINE(plain_name, name, CALL, C) \
	DEFINE_PLAIN(plain_name, CALL, C) \
	__attribute__((noinline)) static int any_##name(CALL##_PARAMETERS(C), MPI_Win win, \
							MPI_Request *request) \
	{ \
		struct window *window = window_find(win); \
		return window ? carry_out_with_request(window, &#name[1], request, TRANSFER(CALL)) \
			      : NEXT(name)(CALL##_NAMES, win, request); \
	} \
	int name(CALL##_PARAMETERS(C), MPI_Win win, MPI_Request *request) \
	{ \
		if (LIKELY(complete_at_once(GLANCE(win), TRANSFER(CALL), request))) \
			return MPI_SUCCESS; \
		return any_##name(CALL##_NAMES, win, request); \
	}

DEFINE(PMPI_Put, PMPI_Rput, PUT, int)
DEFINE(PMPI_Get, PMPI_Rget, GET, int)
DEFINE(PMPI_Accumulate, PMPI_Raccumulate, ACCUMULATE, int)
DEFINE(PMPI_Get_accumulate, PMPI_Rget_accumulate, GET_ACCUMULATE, int)
DEFINE_PLAIN(PMPI_Fetch_and_op, FETCH_AND_OP, int)
DEFINE_PLAIN(PMPI_Compare_and_swap, SWAP, int)

DEFINE(PMPI_Put_c, PMPI_Rput_c, PUT, MPI_Count)
DEFINE(PMPI_Get_c, PMPI_Rget_c, GET, MPI_Count)
DEFINE(PMPI_Accumulate_c, PMPI_Raccumulate_c, ACCUMULATE, MPI_Count)
DEFINE(PMPI_Get_accumulate_c, PMPI_Rget_accumulate_c, GET_ACCUMULATE, MPI_Count)
/* clang-format on */
