/* SPDX-License-Identifier: MIT */
/* Cuts a transfer into pieces that are contiguous at the target and in each local buffer. */

#include "transfer.h"

#include "error.h"
#include "layout.h"

#define PIECES_AT_ONCE 256

/* A position in so many copies of a layout. */
struct walk {
	const struct layout *layout; /* NULL if the transfer lacks this buffer */
	MPI_Aint size;		     /* of them all */
	uintptr_t copy;		     /* where the present one begins */
	size_t next_block;
	uintptr_t at;
	size_t left; /* of the present block */
};

struct plan {
	struct fi_ptrma_msg msg;
	struct walk target, operand, result;
	MPI_Aint len;
};

static inline void begin_at(struct walk *walk, uintptr_t address)
{
	walk->copy = address;
	walk->next_block = 0;
	walk->left = layout_is_dense(walk->layout) ? SIZE_MAX : 0;
	walk->at = address + walk->layout->low;
}

static inline size_t contiguous(struct walk *walk)
{
	const struct block *block;

	if (walk->left || !walk->layout)
		return walk->left;
	if (walk->next_block == walk->layout->count) {
		walk->copy += walk->layout->extent;
		walk->next_block = 0;
	}
	block = &walk->layout->blocks[walk->next_block++];
	walk->at = walk->copy + block->offset;
	return walk->left = block->len;
}

/* Passes over `len` bytes of data, and returns where they begin. Only in a pair is there a gap. */
static inline uintptr_t step(struct walk *walk, size_t len)
{
	uintptr_t at = walk->at;

	while (len > walk->left) {
		len -= walk->left;
		walk->left = 0;
		contiguous(walk);
	}
	walk->at += len;
	walk->left -= len;
	return at;
}

static inline size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* Returns the bytes of data in it. */
static inline size_t next_piece(struct plan *plan, size_t most, const struct element *pair,
				struct fi_ptrma_piece *piece)
{
	size_t len = least(least(most, contiguous(&plan->target)),
			   least(contiguous(&plan->operand), contiguous(&plan->result)));

	if (pair)
		len = pair->size;
	piece->addr = step(&plan->target, len);
	piece->len = pair ? pair->span : len;
	piece->operand = (const void *)step(&plan->operand, len);
	piece->result = (void *)step(&plan->result, len);
	return len;
}

static bool is_atomic(const struct transfer *transfer)
{
	return transfer->kind != FI_PTRMA_PUT && transfer->kind != FI_PTRMA_GET;
}

/* `total` is the length of the whole transfer. */
static inline int post(const struct window *window, const char *call,
		       const struct fi_ptrma_msg *msg, size_t total)
{
	/* A copy costs less than the round trip for which a local flush would have to wait. */
	uint64_t flags = total <= FI_PTRMA_INJECT_MAX ? FI_INJECT : 0;
	int ret;

	while ((ret = fi_ptrma_transfer(window->win, msg, flags)) == -FI_EAGAIN)
		window_await_room();
	return ret ? error_raise_code(window, call, ret) : MPI_SUCCESS;
}

static int post_pieces(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	const struct element *element = &plan->target.layout->element;
	const struct element *pair =
		is_atomic(transfer) && element->family == FAMILY_PAIR ? element : NULL;
	struct fi_ptrma_piece pieces[PIECES_AT_ONCE];
	int ret = 0;

	plan->msg.pieces = pieces;
	for (size_t left = plan->len; left && !ret;) {
		size_t count = 0;

		for (; left && count < PIECES_AT_ONCE; count++) {
			left -= next_piece(plan, left, pair, &pieces[count]);
			pieces[count].compare = transfer->compare;
		}
		plan->msg.count = count;
		ret = post(window, transfer->call, &plan->msg, plan->len);
	}
	plan->msg.pieces = NULL;
	return ret;
}

static inline int measure(const struct window *window, const char *call, MPI_Count count,
			  MPI_Datatype type, struct walk *walk)
{
	int ret = layout_get(type, &walk->layout);

	if (ret)
		return error_raise(window, call, ret, "a datatype is not valid, or too complex");
	if (count < 0 || __builtin_mul_overflow(count, walk->layout->size, &walk->size))
		return error_raise(window, call, MPI_ERR_COUNT, "the count %lld is out of range",
				   (long long)count);
	return MPI_SUCCESS;
}

static inline int plan_buffer(const struct window *window, const char *call,
			      const struct buffer *buffer, struct walk *walk)
{
	int ret;

	if (!buffer) {
		*walk = (struct walk){ .left = SIZE_MAX };
		return MPI_SUCCESS;
	}
	ret = measure(window, call, buffer->count, buffer->type, walk);
	if (ret)
		return ret;
	/* MPI_BOTTOM is NULL too, but then the datatype has the addresses. */
	if (walk->size && !buffer->address && walk->layout->low <= 0)
		return error_raise(window, call, MPI_ERR_BUFFER, "a buffer is NULL");
	begin_at(walk, (uintptr_t)buffer->address);
	return MPI_SUCCESS;
}

/* As with a message, there may be more room than data. */
static int plan_length(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	plan->len = plan->operand.layout ? plan->operand.size : plan->target.size;
	if (plan->len <= plan->target.size &&
	    (!plan->result.layout || plan->len <= plan->result.size))
		return MPI_SUCCESS;
	return error_raise(window, transfer->call, MPI_ERR_TRUNCATE,
			   "%td bytes do not fit the counts and datatypes that are to take them",
			   (ptrdiff_t)plan->len);
}

static bool has_element(const struct walk *walk, const struct element *element)
{
	return !walk->layout || elements_agree(&walk->layout->element, element);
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

static int plan_atomic(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	const struct element *element = &plan->target.layout->element;

	if (element->family == FAMILY_NONE || !has_element(&plan->operand, element) ||
	    !has_element(&plan->result, element))
		return error_raise(
			window, transfer->call, MPI_ERR_TYPE,
			"the datatypes are not made of one and the same predefined type");
	plan->msg.datatype = element->datatype;
	if (has_op(transfer, element, plan->len, &plan->msg.op))
		return MPI_SUCCESS;
	if (transfer->kind == FI_PTRMA_COMPARE_ATOMIC)
		return error_raise(window, transfer->call, MPI_ERR_TYPE,
				   "the datatype is not one integer, logical or byte");
	return error_raise(window, transfer->call, MPI_ERR_OP,
			   "the operation is not predefined, or not for this call and datatype");
}

static int plan_target(const struct window *window, const struct transfer *transfer,
		       struct plan *plan)
{
	const struct target *target = &transfer->target;
	const struct member *member = &window->members[target->rank];
	const struct layout *layout = plan->target.layout;
	MPI_Aint start, reach, low, high;

	if (target->displacement < 0)
		return error_raise(window, transfer->call, MPI_ERR_DISP,
				   "the displacement is negative");
	if (__builtin_mul_overflow(target->displacement, member->unit, &start) ||
	    __builtin_mul_overflow(target->count - 1, layout->extent, &reach) ||
	    __builtin_add_overflow(start, layout->low, &low) ||
	    __builtin_add_overflow(start, layout->high, &high) ||
	    __builtin_add_overflow(reach < 0 ? low : high, reach, reach < 0 ? &low : &high) ||
	    low < 0 || high > member->size)
		return error_raise(window, transfer->call, MPI_ERR_RMA_RANGE,
				   "the data at displacement %td leaves the %td bytes of rank %d",
				   (ptrdiff_t)target->displacement, (ptrdiff_t)member->size,
				   target->rank);
	plan->msg.target = member->address;
	begin_at(&plan->target, start);
	return MPI_SUCCESS;
}

/* Out of line, to keep the other way short. */
__attribute__((noinline)) static int
post_any(const struct window *window, const struct transfer *transfer, const struct buffer *operand)
{
	const struct target *target = &transfer->target;
	const char *call = transfer->call;
	struct plan plan;
	int ret;

	if (!window_has_rank(window, target->rank))
		return target->rank == MPI_PROC_NULL ? MPI_SUCCESS
						     : error_raise_rank(window, call, target->rank);
	plan.msg = (struct fi_ptrma_msg){ .kind = transfer->kind };
	if ((ret = measure(window, call, target->count, target->type, &plan.target)) ||
	    (ret = plan_buffer(window, call, operand, &plan.operand)) ||
	    (ret = plan_buffer(window, call, transfer->result, &plan.result)) ||
	    (ret = plan_length(window, transfer, &plan)) || !plan.len ||
	    (is_atomic(transfer) && (ret = plan_atomic(window, transfer, &plan))) ||
	    (ret = plan_target(window, transfer, &plan)))
		return ret;
	return post_pieces(window, transfer, &plan);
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

int transfer_post(const struct window *window, const struct transfer *transfer)
{
	bool only_fetches = transfer->kind == FI_PTRMA_FETCH_ATOMIC && transfer->op == MPI_NO_OP;
	const struct buffer *operand = only_fetches ? NULL : transfer->operand;
	struct fi_ptrma_piece piece;
	struct fi_ptrma_msg msg;

	if (is_one_piece(window, transfer, operand, &msg, &piece))
		return post(window, transfer->call, &msg, piece.len);
	return post_any(window, transfer, operand);
}
