/* SPDX-License-Identifier: MIT */
/* Cuts a transfer into pieces that are contiguous at the target and in each local buffer. */

#include "transfer.h"

#include "error.h"
#include "layout_cache.h"

#include <string.h>

#define PIECES_AT_ONCE 256

/* A position in a buffer, which holds consecutive copies of a layout. */
struct cursor {
	const struct layout *layout; /* NULL if the transfer lacks this buffer */
	MPI_Aint size;		     /* of all copies */
	uintptr_t copy;		     /* where the present copy begins */
	size_t next_block;
	uintptr_t at;
	size_t left; /* of the present block */
};

struct plan {
	struct fi_ptrma_handle *handle;
	struct fi_ptrma_msg msg;
	struct cursor target, operand, result;
	MPI_Aint len;		    /* of the target's data that is touched */
	const struct element *pair; /* if each piece is to be one of these */
};

static const struct cursor no_buffer = { .left = SIZE_MAX };

static inline void begin_at(struct cursor *cursor, uintptr_t address)
{
	cursor->copy = address;
	cursor->next_block = 0;
	cursor->left = layout_is_dense(cursor->layout) ? SIZE_MAX : 0;
	cursor->at = address + cursor->layout->low;
}

static inline size_t contiguous(struct cursor *cursor)
{
	const struct block *block;

	if (cursor->left || !cursor->layout)
		return cursor->left;
	if (cursor->next_block == cursor->layout->count) {
		cursor->copy += cursor->layout->extent;
		cursor->next_block = 0;
	}
	block = &cursor->layout->blocks[cursor->next_block++];
	cursor->at = cursor->copy + block->offset;
	return cursor->left = block->len;
}

/* Passes over `len` bytes of data, and returns where they begin. Only in a pair is there a gap. */
static inline uintptr_t advance(struct cursor *cursor, size_t len)
{
	uintptr_t at = cursor->at;

	while (len > cursor->left) {
		len -= cursor->left;
		cursor->left = 0;
		contiguous(cursor);
	}
	cursor->at += len;
	cursor->left -= len;
	return at;
}

static inline size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* Fills in the next piece, and returns how many bytes of data it has. */
static inline size_t next_piece(struct plan *plan, size_t most, struct fi_ptrma_piece *piece)
{
	const struct element *pair = plan->pair;
	size_t len = least(least(most, contiguous(&plan->target)),
			   least(contiguous(&plan->operand), contiguous(&plan->result)));

	if (pair)
		len = pair->size;
	piece->addr = advance(&plan->target, len);
	piece->len = pair ? pair->span : len;
	piece->operand = (const void *)advance(&plan->operand, len);
	piece->result = (void *)advance(&plan->result, len);
	return len;
}

static bool is_atomic(const struct transfer *transfer)
{
	return transfer->kind != FI_PTRMA_PUT && transfer->kind != FI_PTRMA_GET;
}

static inline int post_once(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
			    uint64_t flags)
{
	const struct fi_ptrma_piece *piece = msg->pieces;

	if (msg->count == 1 && msg->kind == FI_PTRMA_PUT)
		return fi_ptrma_handle_put(handle, piece->operand, piece->len, piece->addr, flags,
					   msg->context);
	if (msg->count == 1 && msg->kind == FI_PTRMA_GET)
		return fi_ptrma_handle_get(handle, piece->result, piece->len, piece->addr, flags,
					   msg->context);
	return fi_ptrma_handle_transfer(handle, msg, flags);
}

/* `total` is the length of the whole transfer. */
static inline int post(const struct window *window, const struct transfer *transfer,
		       struct fi_ptrma_handle *handle, struct fi_ptrma_msg *msg, size_t total)
{
	/* A copy costs less than the round trip for which a local flush would have to wait. */
	uint64_t flags = total <= FI_PTRMA_INJECT_MAX ? FI_INJECT : 0;
	/* A request waits for as long as the buffers are in use. */
	struct request *request = !flags || transfer->result ? transfer->request : NULL;
	int ret;

	if (request) {
		flags |= FI_COMPLETION | FI_PTRMA_OWN_ERROR;
		msg->context = request;
		request_add_op(request);
	}
	while ((ret = post_once(handle, msg, flags)) == -FI_EAGAIN)
		progress_before_retry();
	if (!ret)
		return MPI_SUCCESS;
	if (request)
		request_end_op(request, 0);
	return error_raise_code(window, transfer->call, ret);
}

/*
 * MPI_SHORT_INT has a gap before its index. The provider would fetch that too, though it is no part
 * of the result, so these pairs are fetched to the stack and awaited.
 */
static int fetch_around_gaps(const struct window *window, const struct transfer *transfer,
			     const struct plan *plan)
{
	struct short_int {
		short value;
		int index;
	} fetched[PIECES_AT_ONCE];
	const size_t index_at = offsetof(struct short_int, index);
	struct fi_ptrma_piece pieces[PIECES_AT_ONCE];
	struct fi_ptrma_msg msg = plan->msg;
	int ret;

	for (size_t i = 0; i < msg.count; i++) {
		pieces[i] = msg.pieces[i];
		pieces[i].result = &fetched[i];
	}
	msg.pieces = pieces;
	if ((ret = post(window, transfer, plan->handle, &msg, plan->len)))
		return ret;
	if ((ret = fi_ptrma_flush_local(window->win, msg.target, 0, NULL)))
		return error_raise_code(window, transfer->call, ret);
	for (size_t i = 0; i < plan->msg.count; i++) {
		char *result = plan->msg.pieces[i].result;

		memcpy(result, &fetched[i].value, sizeof(fetched[i].value));
		memcpy(result + index_at, &fetched[i].index, sizeof(fetched[i].index));
	}
	return MPI_SUCCESS;
}

/* Posts the next `len` bytes. */
static int post_pieces(const struct window *window, const struct transfer *transfer,
		       struct plan *plan, size_t len)
{
	struct fi_ptrma_piece pieces[PIECES_AT_ONCE];
	int ret = 0;

	plan->msg.pieces = pieces;
	while (len && !ret) {
		size_t count = 0;

		for (; len && count < PIECES_AT_ONCE; count++) {
			len -= next_piece(plan, len, &pieces[count]);
			pieces[count].compare = transfer->compare;
		}
		plan->msg.count = count;
		if (plan->pair && plan->pair->span != plan->pair->size && plan->result.layout)
			ret = fetch_around_gaps(window, transfer, plan);
		else
			ret = post(window, transfer, plan->handle, &plan->msg, plan->len);
	}
	plan->msg.pieces = NULL;
	return ret;
}

/* The operand and the result of MPI_Get_accumulate() may differ in length. */
static int post_plan(const struct window *window, const struct transfer *transfer,
		     struct plan *plan)
{
	size_t both = plan->len;
	int ret;

	if (plan->operand.layout && plan->result.layout)
		both = least(both, least(plan->operand.size, plan->result.size));
	ret = post_pieces(window, transfer, plan, both);
	if (ret || both == (size_t)plan->len)
		return ret;
	if (plan->operand.size < plan->result.size) {
		plan->operand = no_buffer;
		plan->msg.op = FI_ATOMIC_READ;
	} else {
		plan->result = no_buffer;
		plan->msg.kind = FI_PTRMA_ATOMIC;
	}
	return post_pieces(window, transfer, plan, plan->len - both);
}

static inline int measure(const struct window *window, const char *call, MPI_Count count,
			  MPI_Datatype type, struct cursor *cursor)
{
	int ret = layout_get(type, &cursor->layout);

	if (ret)
		return error_raise(window, call, ret, "a datatype is not valid, or too complex");
	if (__builtin_mul_overflow(count, cursor->layout->size, &cursor->size) || count < 0)
		return error_raise(window, call, MPI_ERR_COUNT, "the count %lld is out of range",
				   (long long)count);
	return MPI_SUCCESS;
}

static inline int plan_buffer(const struct window *window, const char *call,
			      const struct buffer *buffer, struct cursor *cursor)
{
	int ret;

	if (!buffer) {
		*cursor = no_buffer;
		return MPI_SUCCESS;
	}
	ret = measure(window, call, buffer->count, buffer->type, cursor);
	if (ret)
		return ret;
	/* MPI_BOTTOM is NULL too, but then the datatype has the addresses. */
	if (cursor->size && !buffer->address && cursor->layout->low <= 0)
		return error_raise(window, call, MPI_ERR_BUFFER, "a buffer is NULL");
	begin_at(cursor, (uintptr_t)buffer->address);
	return MPI_SUCCESS;
}

/*
 * As with a message, the target may have more room than there is data. A short result buffer takes
 * what fits.
 */
static int plan_length(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	MPI_Aint longer =
		plan->operand.size > plan->result.size ? plan->operand.size : plan->result.size;

	plan->len = (MPI_Aint)least(longer, plan->target.size);
	if (plan->operand.size <= plan->target.size || window_tolerates(window, LONG_ORIGIN))
		return MPI_SUCCESS;
	return error_raise(window, transfer->call, MPI_ERR_TRUNCATE,
			   "%td bytes do not fit the target's count and datatype",
			   (ptrdiff_t)plan->operand.size);
}

static bool has_element(const struct cursor *cursor, const struct element *element)
{
	return !cursor->size || elements_agree(&cursor->layout->element, element);
}

static inline bool has_op(const struct transfer *transfer, const struct element *element,
			  MPI_Aint len, unsigned int *op)
{
	*op = FI_CSWAP;
	if (transfer->kind == FI_PTRMA_COMPARE_ATOMIC)
		return element->family == FAMILY_INTEGER && len == element->size;
	return element_op(element, transfer->op, op) &&
	       (transfer->kind == FI_PTRMA_FETCH_ATOMIC || transfer->op != MPI_NO_OP);
}

static int plan_swap(const struct window *window, const struct transfer *transfer,
		     struct plan *plan)
{
	const struct layout *layout = plan->target.layout;
	struct element element = layout->element;

	if (window_tolerates(window, SWAP_ANY_TYPE) && layout->count == 1 && !layout->low)
		element = element_of_bits(layout->size);
	plan->msg.datatype = element.datatype;
	if (has_op(transfer, &element, plan->len, &plan->msg.op))
		return MPI_SUCCESS;
	return error_raise(window, transfer->call, MPI_ERR_TYPE,
			   "the datatype is not one integer, logical or byte");
}

static int plan_accumulate(const struct window *window, const struct transfer *transfer,
			   struct plan *plan)
{
	const struct element *element = &plan->target.layout->element;
	const struct element byte = element_of_bits(1);
	/*
	 * The MPIs copy the old values into any datatype. If that has no gaps, no piece ends inside
	 * an element.
	 */
	bool result_fits = has_element(&plan->result, element) ||
			   (element->family != FAMILY_PAIR && layout_is_dense(plan->result.layout));

	if (element->family == FAMILY_NONE || !has_element(&plan->operand, element) ||
	    !result_fits) {
		if (transfer->op != MPI_NO_OP &&
		    (transfer->op != MPI_REPLACE || !window_tolerates(window, REPLACE_ANY_TYPE)))
			return error_raise(
				window, transfer->call, MPI_ERR_TYPE,
				"the datatypes are not made of one and the same predefined type");
		element = &byte;
	} else if (element->family == FAMILY_PAIR) {
		plan->pair = element;
	}
	plan->msg.datatype = element->datatype;
	if (has_op(transfer, element, plan->len, &plan->msg.op))
		return MPI_SUCCESS;
	return error_raise(window, transfer->call, MPI_ERR_OP,
			   "the operation is not predefined, or not for this call and datatype");
}

static int plan_atomic(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	return transfer->kind == FI_PTRMA_COMPARE_ATOMIC ? plan_swap(window, transfer, plan)
							 : plan_accumulate(window, transfer, plan);
}

static int plan_target(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	const struct target *target = &transfer->target;
	const struct member *member = &window->members[target->rank];
	const struct layout *layout = plan->target.layout;
	/* The index of the last copy of the datatype that is touched. */
	const MPI_Aint last = (plan->len - 1) / layout->size;
	MPI_Aint start, last_offset, low, high;

	/* In a dynamic window the datatype may hold the address. */
	if (target->displacement < 0 && window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return error_raise(window, transfer->call, MPI_ERR_DISP,
				   "the displacement is negative");
	if (__builtin_mul_overflow(target->displacement, member->unit, &start) ||
	    __builtin_mul_overflow(last, layout->extent, &last_offset) ||
	    __builtin_add_overflow(start, layout->low, &low) ||
	    __builtin_add_overflow(start, layout->high, &high) ||
	    __builtin_add_overflow(last_offset < 0 ? low : high, last_offset,
				   last_offset < 0 ? &low : &high) ||
	    low < 0 || high > member->size)
		return error_raise(window, transfer->call, MPI_ERR_RMA_RANGE,
				   "the data at displacement %td leaves the %td bytes of rank %d",
				   (ptrdiff_t)target->displacement, (ptrdiff_t)member->size,
				   target->rank);
	plan->msg.target = member->address;
	begin_at(&plan->target, start);
	return MPI_SUCCESS;
}

static inline int admit(struct window *window, const struct transfer *transfer)
{
	if (window_admit(window, transfer->target.rank))
		return MPI_SUCCESS;
	return error_raise(window, transfer->call, MPI_ERR_RMA_SYNC, "no epoch is open on rank %d",
			   transfer->target.rank);
}

/* Acquire and release, since another thread may have asked for the handle. */
static inline struct fi_ptrma_handle *handle_of(const struct window *window, int rank)
{
	return atomic_load_explicit(&window->members[rank].handle, memory_order_acquire);
}

static int plan_handle(struct window *window, const struct transfer *transfer, struct plan *plan)
{
	struct member *member = &window->members[transfer->target.rank];
	int ret;

	plan->handle = handle_of(window, transfer->target.rank);
	if (plan->handle)
		return MPI_SUCCESS;
	ret = fi_ptrma_win_handle(window->win, member->address, &plan->handle);
	if (ret)
		return error_raise_code(window, transfer->call, ret);
	atomic_store_explicit(&member->handle, plan->handle, memory_order_release);
	return MPI_SUCCESS;
}

/* The general case. It is out of line, to keep the one-piece case short. */
__attribute__((noinline)) static int
post_any(struct window *window, const struct transfer *transfer, const struct buffer *operand)
{
	const struct target *target = &transfer->target;
	const char *call = transfer->call;
	struct plan plan;
	int ret;

	if (!window_has_rank(window, target->rank))
		return error_raise_rank_unless_null(window, call, target->rank);
	plan.msg = (struct fi_ptrma_msg){ .kind = transfer->kind };
	plan.pair = NULL;
	if ((ret = measure(window, call, target->count, target->type, &plan.target)) ||
	    (ret = plan_buffer(window, call, operand, &plan.operand)) ||
	    (ret = plan_buffer(window, call, transfer->result, &plan.result)) ||
	    (ret = plan_length(window, transfer, &plan)) || !plan.len ||
	    (is_atomic(transfer) && (ret = plan_atomic(window, transfer, &plan))) ||
	    (ret = plan_target(window, transfer, &plan)) || (ret = admit(window, transfer)) ||
	    (ret = plan_handle(window, transfer, &plan)))
		return ret;
	return post_plan(window, transfer, &plan);
}

static inline bool is_like(const struct buffer *buffer, const struct target *target)
{
	return !buffer ||
	       (buffer->type == target->type && buffer->count == target->count && buffer->address);
}

/* The commonest case: one count and one dense datatype on all sides, and nothing wrong. */
static inline bool is_one_piece(const struct window *window, const struct transfer *transfer,
				const struct buffer *operand, struct fi_ptrma_msg *msg,
				struct fi_ptrma_piece *piece)
{
	const struct target *target = &transfer->target;
	const struct layout *layout = table_find(&layouts, (uintptr_t)target->type);
	const struct member *member;
	MPI_Aint start, len;

	if (!layout || !layout_is_dense(layout) || layout->low || !is_like(operand, target) ||
	    !is_like(transfer->result, target) || !window_has_rank(window, target->rank))
		return false;
	member = &window->members[target->rank];
	if (__builtin_mul_overflow(target->displacement, member->unit, &start) ||
	    __builtin_mul_overflow(target->count, layout->size, &len) || start < 0 || len <= 0 ||
	    len > member->size - start)
		return false;
	*piece = (struct fi_ptrma_piece){ start, len, operand ? operand->address : NULL,
					  transfer->compare,
					  transfer->result ? (void *)transfer->result->address
							   : NULL };
	*msg = (struct fi_ptrma_msg){
		transfer->kind, 0, layout->element.datatype, member->address, piece, 1, NULL
	};
	return !is_atomic(transfer) || (layout->element.family != FAMILY_PAIR &&
					has_op(transfer, &layout->element, len, &msg->op));
}

int transfer_post(struct window *window, const struct transfer *transfer)
{
	bool only_fetches = transfer->kind == FI_PTRMA_FETCH_ATOMIC && transfer->op == MPI_NO_OP;
	const struct buffer *operand = only_fetches ? NULL : transfer->operand;
	struct fi_ptrma_handle *handle;
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;

	if (is_one_piece(window, transfer, operand, &msg, &piece) &&
	    (handle = handle_of(window, transfer->target.rank)) &&
	    window_admit(window, transfer->target.rank))
		return post(window, transfer, handle, &msg, piece.len);
	return post_any(window, transfer, operand);
}
