/* SPDX-License-Identifier: MIT */
/*
 * Queued operations that the origin carries out itself, by local/access.c. They come here if they
 * had to wait, are too long for one step, or found no handle bound.
 */
#include "core/internal.h"

#include "local/access.h"
#include "local/atomic.h"
#include "local/rows.h"

/* How long a caller sleeps for a stripe. The progress thread and a poller only try. */
#define PATIENCE (500 * PTRMA_US)
/*
 * A caller sleeps up to so often, unless it keeps another thread waiting. In a crowd, the threads
 * that would retry for it preempt the very holder that they wait for.
 */
#define STRIPE_WAITS 16
/* Up to this, an atomic by kernel copy needs no slot. */
#define SMALL_ATOMIC 512

/* `ret` is from the local path, and `len` is what that has moved. */
static enum ptrma_step account(struct ptrma_conn *conn, struct ptrma_op *op,
			       enum ptrma_local_path path, int ret, size_t len, size_t *budget)
{
	op->by_frames |= ret == PTRMA_LOCAL_FAULTED;
	if (ret < 0)
		return ret == PTRMA_LOCAL_BUSY ? PTRMA_STEP_WAIT : PTRMA_STEP_FRAMES;
	conn->backoff = 0;
	conn->ep->domain->progress.did_work = true;
	*budget -= ptrma_min(len, *budget);
	op->result.path = ptrma_path_of_local(path);
	op->result.status = (enum ptrma_status)ret;
	ptrma_cursor_advance(&op->next, op, len);
	return ret || ptrma_cursor_at_end(&op->next, op) ? PTRMA_STEP_DONE : PTRMA_STEP_WAIT;
}

static int access_with_bounce(struct ptrma_pool *pool, const struct ptrma_handle *handle,
			      struct ptrma_access *access)
{
	struct ptrma_slot slot = { NULL, 0 };
	int ret;

	if (handle->path == PTRMA_LOCAL_COPY && ptrma_kind_is_atomic(access->kind) &&
	    access->iov.len > SMALL_ATOMIC)
		ptrma_pool_take(pool, PTRMA_SLOT_DATA, 0, &slot);
	access->bounce = slot.data;
	access->bounce_len = pool->slot_size;
	ret = ptrma_local_access(handle, access);
	if (slot.data)
		ptrma_pool_give(pool, &slot);
	return ret;
}

/* The next range, or on mapped memory as many blocks as it can. Sets *len to the bytes moved. */
static int step_in_region(struct ptrma_pool *pool, const struct ptrma_op *op,
			  const struct ptrma_handle *handle, struct ptrma_access *access,
			  size_t budget, size_t *len)
{
	struct fi_ptrma_stride stride = ptrma_op_blocks_at(op, &op->next);
	int ret;

	if (stride.count > 1 && handle->path != PTRMA_LOCAL_COPY &&
	    access->iov.len <= PTRMA_STRIPE_SPAN) {
		stride.count = ptrma_min(stride.count, budget / access->iov.len + 1);
		ret = ptrma_local_access_blocks(handle, access, &stride);
		*len = stride.count * access->iov.len;
		return ret;
	}
	/* Whole elements, whatever is left of the budget. */
	access->iov.len = ptrma_min(access->iov.len, ptrma_round_up(budget, PTRMA_ELEMENT_MAX));
	ret = access_with_bounce(pool, handle, access);
	*len = access->iov.len;
	return ret;
}

/* Goes on while the operation stays in the handle's region. *busy: it has met a held stripe. */
PTRMA_OUT_OF_LINE static enum ptrma_step run_in_region(struct ptrma_conn *conn, struct ptrma_op *op,
						       const struct ptrma_handle *handle,
						       bool may_sleep, size_t *budget, bool *busy)
{
	struct ptrma_access access = { op->result.kind, op->op, op->datatype,
				       .patience = may_sleep ? PATIENCE : 0 };
	enum ptrma_step step;
	size_t len;
	int ret;

	do {
		access.iov = ptrma_op_rest(op);
		if (!ptrma_handle_covers(handle, access.kind, access.op, &access.iov))
			return PTRMA_STEP_FRAMES;
		ret = step_in_region(&conn->ep->domain->env.pool, op, handle, &access, *budget,
				     &len);
		step = account(conn, op, handle->path, ret, len, budget);
		*busy = ret == PTRMA_LOCAL_BUSY;
	} while (step == PTRMA_STEP_WAIT && !*busy && *budget &&
		 op->iovs[op->next.iov].key == handle->key);
	return step;
}

/* For a strided get. False if it is to go on as any other. */
PTRMA_OUT_OF_LINE static bool get_by_rows(struct ptrma_conn *conn, struct ptrma_op *op,
					  size_t *budget)
{
	struct ptrma_local_peer *peer = conn->stream->local;
	struct ptrma_columns columns;
	struct ptrma_handle handle;
	int ret;

	atomic_init(&handle.bound, 0);
	if (op->by_frames || op->next.iov || op->next.offset ||
	    !ptrma_columns_of(op->iovs, op->strides, op->iov_count, &columns) ||
	    !ptrma_rows_pay(&columns, peer) ||
	    !ptrma_handle_open_region(&handle, peer, op->iovs->key, columns.addr))
		return false;
	ret = ptrma_rows_get(&columns, &handle);
	ptrma_handle_leave(peer->local, PTRMA_LOCKED_SLOT);
	op->by_frames |= ret == PTRMA_LOCAL_FAULTED;
	if (ret)
		return false;
	conn->ep->domain->progress.did_work = true;
	*budget -= ptrma_min(op->result.len, *budget);
	op->result.path = ptrma_path_of_local(handle.path);
	return true;
}

enum ptrma_step ptrma_run_locally(struct ptrma_conn *conn, struct ptrma_op *op, bool in_order,
				  bool may_sleep, size_t *budget)
{
	struct ptrma_local_peer *peer = conn->stream->local;
	const struct ptrma_shape shape = { op->result.kind, op->result.len, op->blocks,
					   op->result.flags & FI_MORE };
	struct ptrma_handle handle;

	if (op->strides && shape.kind == PTRMA_KIND_READ && in_order && *budget &&
	    get_by_rows(conn, op, budget))
		return PTRMA_STEP_DONE;
	if (ptrma_local_prefers_frames(peer, &op->iovs[op->next.iov], shape))
		return PTRMA_STEP_FRAMES;
	atomic_init(&handle.bound, 0);
	for (unsigned int waits = STRIPE_WAITS; *budget;) {
		enum ptrma_step step = PTRMA_STEP_WAIT;
		bool busy = false;

		if (!ptrma_handle_open_region(&handle, peer, op->iovs[op->next.iov].key,
					      ptrma_op_rest(op).addr))
			return PTRMA_STEP_FRAMES;
		if (!ptrma_handle_suits(&handle, shape))
			step = PTRMA_STEP_FRAMES;
		else if (in_order)
			step = run_in_region(conn, op, &handle, may_sleep, budget, &busy);
		ptrma_handle_leave(peer->local, PTRMA_LOCKED_SLOT);
		/* Out of order, the reply to the earlier requests runs the queue again. */
		if (step != PTRMA_STEP_WAIT || !in_order)
			return step;
		if (busy && (!may_sleep || !--waits || ptrma_lock_awaited(peer->local->lock)))
			break;
	}
	ptrma_conn_retry(conn);
	return PTRMA_STEP_WAIT;
}

PTRMA_OUT_OF_LINE enum ptrma_step ptrma_get_locally(struct ptrma_conn *conn, struct ptrma_op *op,
						    size_t *budget)
{
	struct ptrma_local_peer *peer = conn->stream->local;

	while (*budget) {
		const struct ptrma_iov iov = ptrma_op_rest(op);
		size_t len = ptrma_min(iov.len, *budget);
		enum ptrma_step step =
			account(conn, op, peer->self ? PTRMA_LOCAL_SELF : PTRMA_LOCAL_COPY,
				ptrma_local_get(peer, iov.result, iov.addr, len), len, budget);

		if (step != PTRMA_STEP_WAIT)
			return step;
	}
	ptrma_conn_retry(conn);
	return PTRMA_STEP_WAIT;
}
