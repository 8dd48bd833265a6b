/* SPDX-License-Identifier: MIT */
/*
 * Queued operations that the origin carries out itself, by local/access.c. They come here if they
 * had to wait, are too long for one step, need an event at the owner, or found no handle bound.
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
/* What a line of the ring holds beside its stamp and a request. */
#define NOTICE_MAX (PTRMA_CACHE_LINE - sizeof(uint64_t) - sizeof(struct ptrma_request))

/* One turn of an operation at the head of its queue. */
struct turn {
	bool may_sleep;
	size_t *budget;
	bool awaits_room; /* its CQ data must go in a request, which the owner can defer */
	bool busy;	  /* it has met a held stripe, or an invitation that is taken */
	bool ring_full;
	bool has_room;	     /* in the ring, for an event; no other frame can be sent meanwhile */
	unsigned int ranges; /* that it has finished in the present region */
};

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
static int step_in_region(struct ptrma_conn *conn, const struct ptrma_op *op,
			  const struct ptrma_handle *handle, struct ptrma_access *access,
			  const struct turn *turn, size_t *len)
{
	const size_t budget = *turn->budget;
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
	if (access->kind == PTRMA_KIND_READ && !turn->has_room &&
	    ptrma_coop_pays(handle, access->kind, access->iov.len))
		ret = ptrma_staged_read(conn, handle, access->iov);
	else
		ret = access_with_bounce(&conn->ep->domain->env.pool, handle, access);
	*len = access->iov.len;
	return ret;
}

/* Whether an empty iov follows the data, so that the CQ data can go in a request of its own. */
static bool has_trailer(const struct ptrma_op *op)
{
	return (op->result.flags & FI_REMOTE_CQ_DATA) && op->result.len &&
	       !op->iovs[op->iov_count - 1].len;
}

static void add_trailer(struct ptrma_op *op)
{
	if (has_trailer(op))
		return;
	assert(!ptrma_op_is_listed(op) && op->iov_count < PTRMA_OP_IOV_MAX);
	op->iovs[op->iov_count] = (struct ptrma_iov){ .key = op->iovs[op->iov_count - 1].key };
	op->iov_count++;
}

static bool only_trailer_is_left(const struct ptrma_op *op)
{
	return op->next.iov && op->next.iov + 1 == op->iov_count && has_trailer(op);
}

/* Goes on while the operation stays in the handle's region. */
PTRMA_OUT_OF_LINE static enum ptrma_step run_in_region(struct ptrma_conn *conn, struct ptrma_op *op,
						       const struct ptrma_handle *handle,
						       struct turn *turn)
{
	struct ptrma_access access = { op->result.kind, op->op, op->datatype,
				       .patience = turn->may_sleep ? PATIENCE : 0 };
	enum ptrma_step step;
	size_t len;
	int ret;

	do {
		access.iov = ptrma_op_rest(op);
		if (!ptrma_handle_covers(handle, access.kind, access.op, &access.iov))
			return PTRMA_STEP_FRAMES;
		ret = step_in_region(conn, op, handle, &access, turn, &len);
		step = account(conn, op, handle->path, ret, len, turn->budget);
		turn->busy = ret == PTRMA_LOCAL_BUSY;
		/* A list of pieces counts as one range, as it does in frames. */
		turn->ranges += !ret && len &&
				(ptrma_op_is_listed(op) ? step == PTRMA_STEP_DONE
							: len == access.iov.reach);
		if (step == PTRMA_STEP_WAIT && only_trailer_is_left(op))
			return turn->awaits_room ? PTRMA_STEP_FRAMES : PTRMA_STEP_DONE;
	} while (step == PTRMA_STEP_WAIT && !turn->busy && *turn->budget &&
		 op->iovs[op->next.iov].key == handle->key);
	return step;
}

/*
 * The same with an event behind the data, if the owner needs one. It is sent from inside the
 * handle, so an owner that has closed the region has all of its events. Its room is therefore
 * reserved first: a thread must not wait in there.
 */
static enum ptrma_step run_and_notify(struct ptrma_conn *conn, struct ptrma_op *op,
				      const struct ptrma_handle *handle, struct turn *turn)
{
	const bool has_cq_data = op->result.flags & FI_REMOTE_CQ_DATA;
	const bool for_endpoint = has_cq_data || ptrma_local_peer_counts(handle->peer);
	const bool for_region = (handle->bounds.rights & PTRMA_COUNTS_WRITES) &&
				ptrma_kind_inputs(op->result.kind, op->op);
	uint8_t flags = 0, ranges;
	enum ptrma_step step;
	char *room;

	if (!for_endpoint && !for_region)
		return run_in_region(conn, op, handle, turn);
	turn->ring_full = !ptrma_event_reserve(conn, &room);
	if (turn->ring_full)
		return PTRMA_STEP_WAIT;
	turn->ranges = 0;
	turn->has_room = true;
	step = run_in_region(conn, op, handle, turn);
	ranges = for_region ? (uint8_t)turn->ranges : 0;
	if (for_endpoint && step == PTRMA_STEP_DONE && !op->result.status)
		flags = PTRMA_REQUEST_LAST | (has_cq_data ? PTRMA_REQUEST_CQ_DATA : 0);
	if (flags || ranges)
		ptrma_event_send(conn, room,
				 &(struct ptrma_event_frame){
					 PTRMA_FRAME_EVENT, (uint8_t)op->result.kind, flags, ranges,
					 handle->generation, op->rx_context, 0, op->result.len,
					 op->cq_data });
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
	if (op->by_frames || op->next.iov || op->next.offset || ptrma_local_peer_counts(peer) ||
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

static struct ptrma_shape shape_of(const struct ptrma_op *op)
{
	return (struct ptrma_shape){ op->result.kind, op->result.len, op->blocks,
				     op->result.flags & FI_MORE };
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static enum ptrma_step
run_by_handles(struct ptrma_conn *conn, struct ptrma_op *op, bool in_order, struct turn *turn)
{
	struct ptrma_local_peer *peer = conn->stream->local;
	const struct ptrma_shape shape = shape_of(op);
	struct ptrma_handle handle;

	atomic_init(&handle.bound, 0);
	for (unsigned int waits = STRIPE_WAITS; *turn->budget;) {
		enum ptrma_step step = PTRMA_STEP_WAIT;

		if (!ptrma_handle_open_region(&handle, peer, op->iovs[op->next.iov].key,
					      ptrma_op_rest(op).addr))
			return PTRMA_STEP_FRAMES;
		if (!ptrma_handle_suits(&handle, shape))
			step = PTRMA_STEP_FRAMES;
		else if (in_order && shape.kind == PTRMA_KIND_WRITE &&
			 ptrma_may_coop(shape.kind, shape.len) &&
			 !ptrma_coop_write(conn, op, &handle, turn->budget))
			turn->busy = true;
		else if (in_order)
			step = run_and_notify(conn, op, &handle, turn);
		ptrma_handle_leave(peer->local, PTRMA_LOCKED_SLOT);
		/* Out of order, the reply to the earlier requests runs the queue again. */
		if (step != PTRMA_STEP_WAIT || !in_order || turn->ring_full)
			return step;
		if (turn->busy &&
		    (!turn->may_sleep || !--waits || ptrma_lock_awaited(peer->local->lock)))
			break;
	}
	ptrma_conn_retry(conn);
	return PTRMA_STEP_WAIT;
}

/*
 * A polling owner gets a few injected bytes with CQ data in one cache line of its ring. Stored
 * directly, they would follow their event in a second.
 */
static bool is_a_notice(const struct ptrma_conn *conn, const struct ptrma_op *op)
{
	return (op->result.flags & FI_REMOTE_CQ_DATA) && !op->awaited &&
	       op->result.len <= NOTICE_MAX && !conn->stream->local->self &&
	       ptrma_local_reads_its_ring(conn->stream->local);
}

static enum ptrma_step run(struct ptrma_conn *conn, struct ptrma_op *op, bool in_order,
			   struct turn turn)
{
	if (op->strides && op->result.kind == PTRMA_KIND_READ && in_order && *turn.budget &&
	    get_by_rows(conn, op, turn.budget))
		return PTRMA_STEP_DONE;
	if (is_a_notice(conn, op) ||
	    ptrma_local_prefers_frames(conn->stream->local, &op->iovs[op->next.iov], shape_of(op)))
		return PTRMA_STEP_FRAMES;
	return run_by_handles(conn, op, in_order, &turn);
}

enum ptrma_step ptrma_run_locally(struct ptrma_conn *conn, struct ptrma_op *op, bool in_order,
				  bool may_sleep, size_t *budget)
{
	const bool has_cq_data = op->result.flags & FI_REMOTE_CQ_DATA;
	const struct turn turn = { may_sleep, budget,
				   .awaits_room = has_cq_data &&
						  !ptrma_events_allowed(conn, op->rx_context) };
	const bool is_long =
		op->result.kind == PTRMA_KIND_WRITE && op->result.len > PTRMA_INLINE_MAX;
	enum ptrma_step step = PTRMA_STEP_FRAMES;

	/* Only a long write is worth moving ahead of a request that the owner may refuse. */
	if (turn.awaits_room && is_long)
		add_trailer(op);
	if ((!turn.awaits_room || is_long) && !only_trailer_is_left(op))
		step = run(conn, op, in_order, turn);
	/* The owner sees only the rest, and learns the whole length from the trailer. */
	if (has_cq_data && step == PTRMA_STEP_FRAMES && (op->next.iov || op->next.offset))
		add_trailer(op);
	return step;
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
