/* SPDX-License-Identifier: MIT */
/* Operations that the origin carries out itself, in memory that a link lets it reach. */

#include "core/conn.h"

#define SMALL_BOUNCE 1024

/* What moving a piece can give, beside an enum ptrma_status and what direct_copy() does. */
#define STRIPE_BUSY (-3)
/*
 * A caller waits for a stripe up to so often, unless it keeps another thread waiting. In a crowd,
 * the threads that would retry for it preempt the very holder that they wait for.
 */
#define STRIPE_WAITS 16

struct piece {
	struct ptrma_stream *stream;
	struct ptrma_view view;
	struct ptrma_operands operands;
	size_t len; /* may be shortened by whoever moves it */
};

static int copy(const struct piece *piece, const char *local, size_t offset, size_t len, bool write)
{
	return piece->stream->ops->direct_copy(piece->stream, (char *)local,
					       piece->view.address + offset, &len, write);
}

static int move_bytes(const struct piece *piece, bool write)
{
	char *local = write ? (char *)piece->operands.operand : piece->operands.result;

	/* An empty operation has no buffer. */
	if (!local)
		return PTRMA_OK;
	if (!piece->view.local)
		return copy(piece, local, 0, piece->len, write);
	ptrma_copy(write ? piece->view.local : local, write ? local : piece->view.local,
		   piece->len);
	return PTRMA_OK;
}

/* What is written before a fault must not be written again, over a later atomic. */
static int replace_by_copy(struct piece *piece)
{
	size_t size = ptrma_datatype_size(piece->operands.datatype), moved = piece->len;
	int ret = piece->stream->ops->direct_copy(piece->stream, (char *)piece->operands.operand,
						  piece->view.address, &moved, true);

	if (ret != PTRMA_COPY_FAULTED || moved < size)
		return ret;
	piece->len = moved - moved % size;
	return PTRMA_OK;
}

/* A failed compare writes nothing. */
static int write_changed(struct piece *piece, const char *before, const char *after)
{
	size_t size = ptrma_datatype_size(piece->operands.datatype);

	for (size_t start = 0, end; start < piece->len; start = end + size) {
		int ret;

		for (end = start; end < piece->len && memcmp(before + end, after + end, size) != 0;)
			end += size;
		ret = end > start ? copy(piece, after + start, start, end - start, true) : PTRMA_OK;
		if (ret == PTRMA_COPY_REFUSED && start) {
			/* What is written must not be applied again; frames go on from here. */
			piece->len = start;
			break;
		}
		if (ret)
			return ret;
	}
	return PTRMA_OK;
}

/* Read, compute, write. The result is given last: if the write is refused, nothing has happened. */
static int apply_by_copy(struct piece *piece, char *bounce)
{
	struct ptrma_operands operands = piece->operands;
	char *result = operands.result, *after = result ? bounce + piece->len : bounce;
	int ret;

	if (operands.op == FI_ATOMIC_READ)
		return move_bytes(piece, false);
	/* A pair may have a gap, which must keep its bytes. */
	if (operands.op == FI_ATOMIC_WRITE && !result && !ptrma_datatypes[operands.datatype].locate)
		return replace_by_copy(piece);
	ret = copy(piece, bounce, 0, piece->len, false);
	if (ret)
		return ret;
	if (result)
		ptrma_copy(after, bounce, piece->len);
	operands.result = NULL;
	ptrma_atomic_apply(&operands, after, piece->len);
	ret = operands.compare ? write_changed(piece, bounce, after)
			       : copy(piece, after, 0, piece->len, true);
	if (!ret && result)
		ptrma_copy(result, bounce, piece->len);
	/* The kernel could read it, so it is read-only. */
	return ret == PTRMA_COPY_FAULTED ? PTRMA_UNMAPPED : ret;
}

static int apply_with_bounce(struct piece *piece)
{
	struct ptrma_pool *pool = &piece->stream->link->env->pool;
	unsigned int halve = piece->operands.result != NULL;
	struct ptrma_slot slot = { NULL, 0 };
	char small[SMALL_BOUNCE];
	size_t room = sizeof(small);
	int ret;

	if (piece->len << halve > room && !ptrma_pool_take(pool, PTRMA_SLOT_DATA, 0, &slot))
		room = pool->slot_size;
	piece->len = ptrma_min(piece->len, (room >> halve) & ~(size_t)(PTRMA_ELEMENT_MAX - 1));
	ret = apply_by_copy(piece, slot.data ? slot.data : small);
	if (slot.data)
		ptrma_pool_give(pool, &slot);
	return ret;
}

/* As far as the stripe goes, or one element that lies across two. */
static int apply(struct piece *piece, uint64_t patience)
{
	const struct ptrma_view *view = &piece->view;
	size_t size = ptrma_datatype_size(piece->operands.datatype);
	size_t in_stripe = (PTRMA_STRIPE_SPAN - view->address % PTRMA_STRIPE_SPAN) & ~(size - 1);
	size_t locked = ptrma_min(piece->len, ptrma_max(in_stripe, size));
	int ret = PTRMA_OK;

	if (!locked)
		return PTRMA_OK;
	if (!ptrma_stripes_lock(view->stripes, view->address, locked, view->holder, patience))
		return STRIPE_BUSY;
	piece->len = locked;
	if (view->local)
		ptrma_kind_apply(PTRMA_KIND_ATOMIC, &piece->operands, view->local, locked,
				 view->aliased);
	else
		ret = apply_with_bounce(piece);
	ptrma_stripes_unlock(view->stripes, view->address, locked);
	return ret;
}

static int move_piece(struct piece *piece, const struct ptrma_op *op, size_t budget,
		      uint64_t patience)
{
	const struct ptrma_iov *iov = &op->iovs[op->next.iov];
	uint64_t offset = op->next.offset;

	/* Whole elements, whatever is left of the budget. */
	piece->len = ptrma_min(iov->len - offset, ptrma_round_up(budget, PTRMA_ELEMENT_MAX));
	piece->operands = (struct ptrma_operands){
		op->op,
		op->datatype,
		iov->operand ? iov->operand + offset : NULL,
		iov->compare ? iov->compare + offset : NULL,
		iov->result ? iov->result + offset : NULL,
	};
	return ptrma_kind_is_atomic(op->kind) ? apply(piece, patience)
					      : move_bytes(piece, op->kind == PTRMA_KIND_WRITE);
}

static bool left_to_frames(struct ptrma_op *op, int ret)
{
	op->unmoved |= ret == PTRMA_COPY_FAULTED;
	return ret == PTRMA_COPY_REFUSED || ret == PTRMA_COPY_FAULTED;
}

/* Returns whether the operation is over. */
static bool account(struct ptrma_conn *conn, struct ptrma_op *op, enum ptrma_path path, int status,
		    size_t len)
{
	conn->backoff = 0;
	conn->ep->domain->progress.did_work = true;
	conn->origin.budget -= ptrma_min(len, conn->origin.budget);
	op->path = path;
	op->status = (enum ptrma_status)status;
	ptrma_cursor_advance(&op->next, op, len);
	return op->status || ptrma_cursor_at_end(&op->next, op);
}

enum ptrma_step ptrma_direct_run(struct ptrma_conn *conn, struct ptrma_op *op, uint64_t patience)
{
	struct ptrma_stream *stream = conn->stream;
	unsigned int waits = STRIPE_WAITS;
	struct piece piece;

	piece.stream = stream;
	while (conn->origin.budget) {
		const struct ptrma_access access = ptrma_op_access(op);
		int ret;

		if (!stream->ops->direct_begin(stream, &access, &piece.view))
			return PTRMA_STEP_FRAMES;
		if (!piece.view.local && ptrma_op_is_fine_grained(op)) {
			stream->ops->direct_end(stream);
			return PTRMA_STEP_FRAMES;
		}
		/* It must not overtake the frames before it; their answer runs the peer again. */
		if (conn->origin.unanswered) {
			stream->ops->direct_end(stream);
			return PTRMA_STEP_WAIT;
		}
		ret = move_piece(&piece, op, conn->origin.budget, patience);
		stream->ops->direct_end(stream);
		if (left_to_frames(op, ret))
			return PTRMA_STEP_FRAMES;
		if (ret != STRIPE_BUSY) {
			if (account(conn, op, piece.view.path, ret, piece.len))
				return PTRMA_STEP_DONE;
		} else if (!patience || !--waits || ptrma_lock_awaited(&conn->ep->domain->lock)) {
			break;
		}
	}
	ptrma_conn_retry(conn);
	return PTRMA_STEP_WAIT;
}

/* A loan is not in the order of operations, so this need not wait for earlier frames. */
enum ptrma_step ptrma_direct_remote_get(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_stream *stream = conn->stream;

	while (conn->origin.budget) {
		const struct ptrma_iov *iov = &op->iovs[op->next.iov];
		size_t len = ptrma_min(iov->len - op->next.offset, conn->origin.budget);
		int ret = PTRMA_COPY_REFUSED;

		if (stream->ops->remote_get)
			ret = stream->ops->remote_get(stream, iov->result + op->next.offset,
						      iov->addr + op->next.offset, len);
		if (left_to_frames(op, ret))
			return PTRMA_STEP_FRAMES;
		if (account(conn, op, stream->ops->get_path, ret, len))
			return PTRMA_STEP_DONE;
	}
	ptrma_conn_retry(conn);
	return PTRMA_STEP_WAIT;
}

/*
 * False leaves it to the general path, which tries again and names the error. So a failure must
 * not count twice: bytes may be copied again, and an aligned element is written whole or not at
 * all.
 */
PTRMA_OUT_OF_LINE static bool copy_at_once(struct piece *piece, enum ptrma_kind kind)
{
	if (!ptrma_kind_is_atomic(kind))
		return !move_bytes(piece, kind == PTRMA_KIND_WRITE);
	return piece->len == ptrma_datatype_size(piece->operands.datatype) &&
	       !(piece->view.address & (piece->len - 1)) && !apply(piece, 0);
}

static bool map_at_once(const struct ptrma_view *view, enum ptrma_kind kind,
			const struct ptrma_operands *operands, size_t len)
{
	bool atomic = ptrma_kind_is_atomic(kind);

	if (atomic && !ptrma_stripes_lock(view->stripes, view->address, len, view->holder, 0))
		return false;
	ptrma_kind_apply(kind, operands, view->local, len, atomic && view->aliased);
	if (atomic)
		ptrma_stripes_unlock(view->stripes, view->address, len);
	return true;
}

enum ptrma_step ptrma_apply_at_once(struct ptrma_conn *conn, enum ptrma_kind kind,
				    const struct ptrma_access *access,
				    const struct ptrma_operands *operands)
{
	struct ptrma_stream *stream = conn->stream;
	struct ptrma_view view;
	bool done;

	if (!stream || conn->origin.unsent || access->len > PTRMA_STRIPE_SPAN)
		return PTRMA_STEP_WAIT;
	if (!stream->ops->direct_begin)
		return stream->ops->rdma ? PTRMA_STEP_WAIT : PTRMA_STEP_FRAMES;
	if (!stream->ops->direct_begin(stream, access, &view))
		return PTRMA_STEP_FRAMES;
	if (!ptrma_list_empty(&conn->origin.ops)) {
		done = false;
	} else if (__builtin_expect(view.local != NULL, 1)) {
		done = map_at_once(&view, kind, operands, access->len);
	} else {
		struct piece piece = { stream, view, *operands, access->len };

		done = copy_at_once(&piece, kind);
	}
	if (done)
		ptrma_stats_count(stream->stats, view.path, kind, access->len);
	stream->ops->direct_end(stream);
	return done ? PTRMA_STEP_DONE : PTRMA_STEP_WAIT;
}
