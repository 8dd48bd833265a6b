/* SPDX-License-Identifier: MIT */
/* Cuts a transfer into pieces: blocks of one length, at one stride in the target and in each
 * buffer. */

#include "transfer.h"

#include "cursor.h"
#include "error.h"
#include "layout_cache.h"

#include <stdlib.h>
#include <string.h>

/* An operation ends at either. The provider copies a few MiB at most without taking its mutex. */
#define PIECES_AT_ONCE 256
#define BYTES_AT_ONCE (7 << 19)
/* A longer transfer is worth an allocation, so that the provider sees a transpose's whole rows. */
#define MANY_BYTES (512 << 10)
#define MANY_PIECES 1024

#define RAISE(plan, ...) error_raise((plan)->call->window, (plan)->call->name, __VA_ARGS__)

/* The target, or a local buffer. */
struct side {
	const struct layout *layout; /* NULL if the transfer lacks this buffer */
	MPI_Aint size;		     /* of all copies */
	struct layout room;
	struct cursor cursor;
};

struct plan {
	struct call *call;
	const struct transfer *transfer;
	struct fi_ptrma_handle *handle;
	struct fi_ptrma_msg msg;
	uint64_t flags;
	MPI_Aint len;		    /* of the target's data that is touched */
	const struct element *pair; /* if each piece is to be one of these */
	struct side target, operand, result;
};

static size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* Passes over a pair, which may have a gap, and returns where it begins. */
static uintptr_t take_pair(struct cursor *cursor, size_t size)
{
	ptrdiff_t unused;
	uintptr_t at;

	cursor_contiguous(cursor);
	at = cursor->at;
	for (size_t part; size; size -= part) {
		part = least(size, cursor_contiguous(cursor));
		cursor_advance(cursor, part, 1, &unused);
	}
	return at;
}

/* These two fill in the next piece, and return how many bytes of data it has. */
static size_t next_pair(struct plan *plan, struct fi_ptrma_piece *piece,
			struct fi_ptrma_stride *stride)
{
	const size_t size = plan->pair->size;

	piece->addr = take_pair(&plan->target.cursor, size);
	piece->len = plan->pair->span;
	piece->operand = (const void *)take_pair(&plan->operand.cursor, size);
	piece->result = (void *)take_pair(&plan->result.cursor, size);
	stride->count = 1;
	return size;
}

static size_t next_piece(struct plan *plan, size_t most, struct fi_ptrma_piece *piece,
			 struct fi_ptrma_stride *stride)
{
	struct cursor *target = &plan->target.cursor, *operand = &plan->operand.cursor,
		      *result = &plan->result.cursor;
	const size_t len = least(least(most, cursor_contiguous(target)),
				 least(cursor_contiguous(operand), cursor_contiguous(result)));
	size_t count = 1;

	/* Only a side whose blocks have this very length can make it repeat. */
	if ((target->blocks_after | operand->blocks_after | result->blocks_after) &&
	    most / 2 >= len)
		count = cursor_repeats(
			target, len,
			cursor_repeats(operand, len, cursor_repeats(result, len, most / len)));
	piece->addr = cursor_advance(target, len, count, &stride->addr);
	piece->len = len;
	piece->operand = (const void *)cursor_advance(operand, len, count, &stride->operand);
	piece->result = (void *)cursor_advance(result, len, count, &stride->result);
	stride->count = count;
	return count * len;
}

/*
 * MPI_SHORT_INT has a gap before its index. The provider would fetch that too, though it is no part
 * of the result, so these pairs are fetched to the stack and awaited.
 */
__attribute__((noinline)) static int fetch_around_gaps(const struct plan *plan)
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
	if ((ret = post(plan->call, plan->handle, &msg, NULL, plan->flags)))
		return ret;
	if ((ret = fi_ptrma_flush_local(plan->call->window->win, msg.target, 0, NULL)))
		return error_raise_code(plan->call->window, plan->call->name, ret);
	for (size_t i = 0; i < plan->msg.count; i++) {
		char *result = plan->msg.pieces[i].result;

		memcpy(result, &fetched[i].value, sizeof(fetched[i].value));
		memcpy(result + index_at, &fetched[i].index, sizeof(fetched[i].index));
	}
	return MPI_SUCCESS;
}

static int post_from(struct plan *plan, size_t len, struct fi_ptrma_piece *pieces,
		     struct fi_ptrma_stride *strides, size_t room)
{
	int ret = 0;

	plan->msg.pieces = pieces;
	while (len && !ret) {
		size_t count = 0, bytes = 0, blocks = 0;

		for (; bytes < least(len, BYTES_AT_ONCE) && count < room; count++) {
			bytes += plan->pair ? next_pair(plan, &pieces[count], &strides[count])
					    : next_piece(plan, len - bytes, &pieces[count],
							 &strides[count]);
			pieces[count].compare = plan->transfer->compare;
			blocks += strides[count].count;
		}
		len -= bytes;
		plan->msg.count = count;
		if (plan->pair && plan->pair->span != plan->pair->size && plan->result.layout)
			ret = fetch_around_gaps(plan);
		else
			ret = post(plan->call, plan->handle, &plan->msg,
				   blocks > count ? strides : NULL, plan->flags);
	}
	plan->msg.pieces = NULL;
	return ret;
}

/* Posts the next `len` bytes. */
static int post_pieces(struct plan *plan, size_t len)
{
	struct fi_ptrma_piece pieces[PIECES_AT_ONCE];
	struct fi_ptrma_stride strides[PIECES_AT_ONCE];
	struct {
		struct fi_ptrma_piece pieces[MANY_PIECES];
		struct fi_ptrma_stride strides[MANY_PIECES];
	} *many = len > MANY_BYTES && !plan->pair ? malloc(sizeof(*many)) : NULL;
	int ret;

	if (!many)
		return post_from(plan, len, pieces, strides, PIECES_AT_ONCE);
	ret = post_from(plan, len, many->pieces, many->strides, MANY_PIECES);
	free(many);
	return ret;
}

static void release_side(struct side *side)
{
	if (side->layout == &side->room)
		layout_clear(&side->room);
	side->layout = NULL;
}

/* The operand and the result of MPI_Get_accumulate() may differ in length. */
static int post_plan(struct plan *plan)
{
	size_t both = plan->len;
	struct side *shorter =
		plan->operand.size < plan->result.size ? &plan->operand : &plan->result;
	int ret;

	if (plan->operand.layout && plan->result.layout)
		both = least(both, shorter->size);
	ret = post_pieces(plan, both);
	if (ret || both == (size_t)plan->len)
		return ret;
	release_side(shorter);
	cursor_begin_endless(&shorter->cursor);
	if (shorter == &plan->operand)
		plan->msg.op = FI_ATOMIC_READ;
	else
		plan->msg.kind = FI_PTRMA_ATOMIC;
	return post_pieces(plan, plan->len - both);
}

static int measure(const struct plan *plan, MPI_Count count, MPI_Datatype type, struct side *side)
{
	int ret = MPI_SUCCESS;

	if (side != &plan->target && type == plan->transfer->target.type)
		side->layout = plan->target.layout;
	else
		ret = layout_get(type, &side->room, &side->layout);
	if (ret)
		return RAISE(plan, ret, "a datatype is not valid, or too complex");
	if (__builtin_mul_overflow(count, side->layout->size, &side->size) || count < 0)
		return RAISE(plan, MPI_ERR_COUNT, "the count %lld is out of range",
			     (long long)count);
	return MPI_SUCCESS;
}

static int plan_buffer(const struct plan *plan, bool exists, const struct buffer *buffer,
		       struct side *side)
{
	int ret;

	side->size = 0;
	ret = exists ? measure(plan, buffer->count, buffer->type, side) : MPI_SUCCESS;
	if (ret)
		return ret;
	/* MPI_BOTTOM is NULL too, but then the datatype has the addresses. */
	if (side->size && !buffer->address && side->layout->low <= 0)
		return RAISE(plan, MPI_ERR_BUFFER, "a buffer is NULL");
	if (side->size)
		cursor_begin(&side->cursor, side->layout, buffer->count,
			     (uintptr_t)buffer->address);
	else
		cursor_begin_endless(&side->cursor);
	return MPI_SUCCESS;
}

/*
 * As with a message, the target may have more room than there is data. A short result buffer takes
 * what fits.
 */
static int plan_length(struct plan *plan)
{
	MPI_Aint longer =
		plan->operand.size > plan->result.size ? plan->operand.size : plan->result.size;

	plan->len = (MPI_Aint)least(longer, plan->target.size);
	if (plan->operand.size <= plan->target.size ||
	    window_tolerates(plan->call->window, LONG_ORIGIN))
		return MPI_SUCCESS;
	return RAISE(plan, MPI_ERR_TRUNCATE, "%td bytes do not fit the target's count and datatype",
		     (ptrdiff_t)plan->operand.size);
}

static bool has_element(const struct side *side, const struct element *element)
{
	return !side->size || elements_agree(&side->layout->element, element);
}

static int plan_swap(struct plan *plan)
{
	const struct layout *layout = plan->target.layout;
	struct element element = layout->element;

	if (window_tolerates(plan->call->window, SWAP_ANY_TYPE) && layout_is_one_block(layout) &&
	    !layout->low)
		element = element_of_bits(layout->size);
	plan->msg.datatype = element.datatype;
	if (transfer_op(plan->transfer, &element, plan->len, &plan->msg.op))
		return MPI_SUCCESS;
	return RAISE(plan, MPI_ERR_TYPE, "the datatype is not one integer, logical or byte");
}

static int plan_accumulate(struct plan *plan)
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
		if (plan->transfer->op != MPI_NO_OP &&
		    (plan->transfer->op != MPI_REPLACE ||
		     !window_tolerates(plan->call->window, REPLACE_ANY_TYPE)))
			return RAISE(
				plan, MPI_ERR_TYPE,
				"the datatypes are not made of one and the same predefined type");
		element = &byte;
	} else if (element->family == FAMILY_PAIR) {
		plan->pair = element;
	}
	plan->msg.datatype = element->datatype;
	if (transfer_op(plan->transfer, element, plan->len, &plan->msg.op))
		return MPI_SUCCESS;
	return RAISE(plan, MPI_ERR_OP,
		     "the operation is not predefined, or not for this call and datatype");
}

static int plan_atomic(struct plan *plan)
{
	return plan->transfer->kind == FI_PTRMA_COMPARE_ATOMIC ? plan_swap(plan)
							       : plan_accumulate(plan);
}

static int plan_target(struct plan *plan)
{
	const struct target *target = &plan->transfer->target;
	const struct member *member = &plan->call->window->members[target->rank];
	const struct layout *layout = plan->target.layout;
	/* The index of the last copy of the datatype that is touched. */
	const MPI_Aint last =
		plan->len == plan->target.size ? target->count - 1 : (plan->len - 1) / layout->size;
	MPI_Aint start, last_offset, low, high;

	/* In a dynamic window the datatype may hold the address. */
	if (target->displacement < 0 && plan->call->window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return RAISE(plan, MPI_ERR_DISP, "the displacement is negative");
	if (__builtin_mul_overflow(target->displacement, member->unit, &start) ||
	    __builtin_mul_overflow(last, layout->extent, &last_offset) ||
	    __builtin_add_overflow(start, layout->low, &low) ||
	    __builtin_add_overflow(start, layout->high, &high) ||
	    __builtin_add_overflow(last_offset < 0 ? low : high, last_offset,
				   last_offset < 0 ? &low : &high) ||
	    low < 0 || high > member->size)
		return RAISE(plan, MPI_ERR_RMA_RANGE,
			     "the data at displacement %td leaves the %td bytes of rank %d",
			     (ptrdiff_t)target->displacement, (ptrdiff_t)member->size,
			     target->rank);
	cursor_begin(&plan->target.cursor, layout, target->count, (uintptr_t)start);
	return MPI_SUCCESS;
}

static int plan_handle(struct plan *plan)
{
	struct window *window = plan->call->window;
	const int rank = plan->transfer->target.rank;
	struct member *member = &window->members[rank];
	int ret;

	if (!window_admit(window, rank))
		return RAISE(plan, MPI_ERR_RMA_SYNC, "no epoch is open on rank %d", rank);
	plan->msg.target = member->address;
	plan->flags = post_flags(window, member, plan->len, transfer_has_result(plan->transfer));
	ret = window_get_handle(window, rank, &plan->handle);
	return ret ? error_raise_code(window, plan->call->name, ret) : MPI_SUCCESS;
}

static int plan_and_post(struct plan *plan)
{
	const struct transfer *transfer = plan->transfer;
	int ret;

	if ((ret = measure(plan, transfer->target.count, transfer->target.type, &plan->target)) ||
	    (ret = plan_buffer(plan, transfer_has_operand(transfer), &transfer->operand,
			       &plan->operand)) ||
	    (ret = plan_buffer(plan, transfer_has_result(transfer), &transfer->result,
			       &plan->result)) ||
	    (ret = plan_length(plan)) || !plan->len ||
	    (transfer_is_atomic(transfer) && (ret = plan_atomic(plan))) ||
	    (ret = plan_target(plan)) || (ret = plan_handle(plan)))
		return ret;
	return post_plan(plan);
}

int transfer_post(struct call *call, const struct transfer *transfer)
{
	struct plan plan;
	int ret;

	if (!window_has_rank(call->window, transfer->target.rank))
		return error_raise_rank_unless_null(call->window, call->name,
						    transfer->target.rank);
	/* Field by field, since most of a plan is room that is seldom used. */
	plan.call = call;
	plan.transfer = transfer;
	plan.msg = (struct fi_ptrma_msg){ .kind = transfer->kind };
	plan.pair = NULL;
	plan.target.layout = plan.operand.layout = plan.result.layout = NULL;
	ret = plan_and_post(&plan);
	release_side(&plan.target);
	release_side(&plan.operand);
	release_side(&plan.result);
	return ret;
}
