/* SPDX-License-Identifier: MIT */
#include "ofi/post.h"

#include "core/backlog.h"
#include "core/batch.h"
#include "local/access.h"

#include <inttypes.h>

/* Operations of an endpoint that may wait for a grant. */
#define HELD_MAX 1024
#define PLAIN_FLAGS                                                              \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | PTRMA_NEEDS_EPOCH)

/* Whether an operation like this can ever take the local path. */
static bool may_be_local(const struct ptrma_transfer *transfer)
{
	return transfer->pieces && !ptrma_kind_is_message(transfer->kind) &&
	       !(transfer->flags & (FI_FENCE | FI_REMOTE_CQ_DATA));
}

static bool leads_to(const struct ptrma_handle *handle, const struct ptrma_transfer *transfer)
{
	return handle->target == transfer->target && handle->key == transfer->key;
}

static bool is_next(const struct ptrma_handle *handle, uint64_t flags)
{
	if (handle->permits)
		return ptrma_is_next_in_epoch(handle);
	return ptrma_is_next_in_queue(handle) && !(flags & PTRMA_NEEDS_EPOCH);
}

/* The thread is inside a handle, and leaves it. From then on `notifying` holds off a close. */
PTRMA_OUT_OF_LINE static void leave_and_notify(struct ptrma_ofi_domain *domain,
					       struct ptrma_transmitter *tx, unsigned int slot)
{
	tx->notifying++;
	/* Before the mutex, whose holder may be waiting for us to leave. */
	ptrma_handle_leave(&domain->core.env.local, slot);
	ptrma_ofi_domain_lock(domain);
	ptrma_complete_notify(&tx->binding);
	if (!--tx->notifying)
		ptrma_cond_wake(&domain->core.drained);
	ptrma_domain_drain(&domain->core);
	ptrma_ofi_domain_unlock(domain);
}

/* The local path. False if the operation is still to be done. */
static bool run_locally(struct ptrma_ctx *ctx, const struct ptrma_handle *handle,
			const struct ptrma_transfer *transfer)
{
	struct ptrma_ofi_domain *domain = ctx->domain;
	struct ptrma_local *local = &domain->core.env.local;
	struct ptrma_transmitter *tx = ctx->tx;
	const struct ptrma_cq *cq = tx->binding.cq;
	unsigned int slot = ptrma_handle_enter(local, handle);

	if (!slot)
		return false;
	if (!leads_to(handle, transfer) || !is_next(handle, transfer->flags) ||
	    (cq && !ptrma_cq_has_local_room(cq)) || !ptrma_local_transfer(handle, transfer)) {
		ptrma_handle_leave(local, slot);
		return false;
	}
	ptrma_local_stats_count(&handle->stats[slot], handle->path, transfer->kind, transfer->len);
	if (ptrma_complete(&tx->binding, transfer->kind, transfer->flags,
			   &(struct ptrma_report){ .context = transfer->context }, PTRMA_OK))
		leave_and_notify(domain, tx, slot);
	else
		ptrma_handle_leave(local, slot);
	return true;
}

/* The posted path, which runs under the mutex. */

/* Where an operation goes. */
struct route {
	struct ptrma_queue *queue;
	struct ptrma_window *window; /* NULL unless it has the key, and the target as a member */
	struct ptrma_epoch *epoch;
	struct ptrma_member *member; /* of the epoch, which may end with the operation */
};

PTRMA_OUT_OF_LINE static int refuse(const struct ptrma_window *window, bool is_member,
				    fi_addr_t target)
{
	if (!window)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "the window is being closed");
	if (!is_member)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA,
				  "address %" PRIu64 " is not a member of the window", target);
	return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "no epoch is open on address %" PRIu64, target);
}

static int find_epoch(struct ptrma_ofi_ep *ep, const struct ptrma_transfer *transfer,
		      struct route *route)
{
	struct ptrma_window *window = ptrma_window_find(&ep->domain->windows, transfer->key);
	uint32_t rank = window && window->ep == &ep->core
				? ptrma_window_rank(window, transfer->target)
				: PTRMA_NO_RANK;
	int ret = 0;

	if (rank != PTRMA_NO_RANK) {
		route->window = window;
		ret = ptrma_sync_epoch_for(&window->sync, rank, &route->epoch);
	}
	if (!route->epoch)
		return !ret && (transfer->flags & PTRMA_NEEDS_EPOCH)
			       ? refuse(window, route->window, transfer->target)
			       : ret;
	route->member = route->epoch->member;
	if (route->epoch->state < PTRMA_EPOCH_GRANTED && ep->core.held_ops >= HELD_MAX &&
	    !(transfer->flags & PTRMA_IS_TRIGGERED))
		return -FI_EAGAIN;
	return 0;
}

/* By back-pressure. A triggered send has no caller who could try again. */
PTRMA_OUT_OF_LINE static bool is_refused(struct ptrma_conn *conn, const struct ptrma_tx *tx,
					 const struct ptrma_transfer *transfer)
{
	struct ptrma_pause *pause = ptrma_pause_of(conn, transfer);

	if (!pause)
		return false;
	ptrma_backlogs_yield_to(conn->peer);
	return !(transfer->flags & PTRMA_IS_TRIGGERED) && ptrma_pause_refuses(pause, tx, transfer);
}

static int find_route(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer,
		      struct route *route)
{
	struct ptrma_ofi_ep *ep = ctx->ep;
	struct ptrma_transfer_copy copy;
	struct ptrma_conn *conn;
	int ret;

	ptrma_av_refresh(ep->av);
	if (ep->windows && !ptrma_kind_is_message(transfer->kind) &&
	    (ret = find_epoch(ep, transfer, route)))
		return ret;
	ret = ptrma_ep_reach(&ep->core, transfer->target, &conn);
	if (ret)
		return ret;
	if (!conn->unflushed)
		ptrma_stream_prefetch(conn->stream);
	if (conn->pauses && is_refused(conn, &ctx->tx->core, ptrma_transfer_copy(&copy, transfer)))
		return -FI_EAGAIN;
	route->queue = ptrma_conn_queue(conn, ctx->tx->core.queue);
	return route->queue ? 0 : PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a context's queue");
}

static bool may_batch(const struct ptrma_transmitter *tx, const struct ptrma_transfer *transfer,
		      const struct ptrma_epoch *epoch)
{
	const uint64_t needed = FI_MORE | PTRMA_NEEDS_EPOCH |
				(ptrma_kind_inputs(transfer->kind, transfer->op) ? FI_INJECT : 0);

	return (transfer->flags & (needed | FI_COMPLETION | FI_PTRMA_OWN_ERROR)) == needed &&
	       epoch && epoch->state == PTRMA_EPOCH_GRANTED &&
	       !tx->binding.counters[PTRMA_COUNT_READS] &&
	       !tx->binding.counters[PTRMA_COUNT_WRITES] && ptrma_batch_suits(transfer);
}

/* Returns 1 if the operation has completed by local access, 0 if it is on its way, or an error. */
static int enqueue(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer,
		   struct route *route)
{
	struct ptrma_transmitter *tx = ctx->tx;
	uint64_t flags = transfer->flags;
	bool triggered = flags & PTRMA_IS_TRIGGERED;
	struct ptrma_epoch *epoch;
	struct ptrma_op *op;
	int ret = find_route(ctx, transfer, route);
	bool batches = !ret && may_batch(tx, transfer, route->epoch);

	if (ret || (ret = ptrma_op_new(&tx->core, transfer, triggered, &op)))
		return ret;
	op->awaited = triggered || (flags & FI_COMPLETION) ||
		      ptrma_binding_counter(&tx->binding, transfer->kind);
	tx->outstanding++;
	if (tx->binding.cq && !triggered)
		tx->binding.cq->reserved++;
	epoch = route->epoch;
	if (epoch)
		op->epoch = ptrma_window_op_posted(epoch, tx->core.queue,
						   !(flags & FI_INJECT) ||
							   ptrma_kind_fetches(transfer->kind),
						   flags & FI_PTRMA_OWN_ERROR);
	if (batches) {
		op->batch_target = transfer->target;
		return ptrma_batch_post(route->queue, op);
	}
	if (!epoch || epoch->state == PTRMA_EPOCH_GRANTED)
		return ptrma_queue_post(route->queue, op, !triggered);
	if (epoch->state == PTRMA_EPOCH_ENDED) {
		op->result.status = epoch->failure;
		ptrma_op_complete(op);
	} else {
		ptrma_op_hold(op, &epoch->held);
	}
	return 0;
}

/* It has completed once it is copied, or dropped. */
PTRMA_OUT_OF_LINE static int send_datagram(struct ptrma_ctx *ctx,
					   const struct ptrma_transfer *transfer)
{
	struct ptrma_conn *conn;
	int ret;

	if (transfer->len > PTRMA_INLINE_MAX)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA,
				  "a datagram of %" PRIu64 " bytes passes max_msg_size",
				  (uint64_t)transfer->len);
	ptrma_av_refresh(ctx->ep->av);
	if ((ret = ptrma_ep_reach(&ctx->ep->core, transfer->target, &conn)) ||
	    (ret = ptrma_datagram_send(conn, &ctx->tx->core, transfer)))
		return ret;
	if (ptrma_complete(&ctx->tx->binding, transfer->kind, transfer->flags,
			   &(struct ptrma_report){ .context = transfer->context }, PTRMA_OK))
		ptrma_complete_notify(&ctx->tx->binding);
	return 0;
}

/* Lets the next operation on this region take the local path. */
PTRMA_OUT_OF_LINE static void bind_handle(struct ptrma_ctx *ctx, struct ptrma_handle *handle,
					  const struct ptrma_transfer *transfer,
					  const struct route *route)
{
	struct ptrma_local_peer *peer = ptrma_channel_local_peer(route->queue->conn);
	struct ptrma_local_stats *stats = peer ? ptrma_ep_local_stats(&ctx->ep->core) : NULL;
	uint64_t addr = transfer->pieces->addr;

	/* Outside an epoch there is no permit to withdraw when one opens. */
	if (!stats || (route->window && !route->member))
		return;
	if (route->member)
		ptrma_sync_permit(&route->window->sync, route->member);
	if (!handle)
		handle = ptrma_cache_get(&ctx->tx->core.handles, transfer->target, transfer->key);
	if (!handle ||
	    (ptrma_handle_is_bound(handle) && leads_to(handle, transfer) &&
	     ptrma_handle_is_live(handle) && addr - handle->bounds.start < handle->bounds.len))
		return;
	ptrma_handle_unbind(handle);
	if (!ptrma_handle_open_region(handle, peer, transfer->key, addr))
		return;
	ptrma_handle_leave(peer->local, PTRMA_LOCKED_SLOT);
	/* So those operations take the mutex, and the others pay no check for it. */
	ptrma_handle_omit_counted(handle);
	handle->target = transfer->target;
	handle->queue_busy = &route->queue->origin.busy;
	handle->permits = route->member ? &route->member->permits : NULL;
	handle->stats = stats;
	ptrma_handle_bind(handle);
}

static int post_with_mutex(struct ptrma_ctx *ctx, struct ptrma_handle *handle,
			   const struct ptrma_transfer *transfer)
{
	struct ptrma_cq *cq = ctx->tx->binding.cq;
	struct route route = { .queue = NULL };
	struct ptrma_transfer_copy copy;
	int ret;

	ptrma_ofi_domain_lock(ctx->domain);
	if (cq && !ptrma_cq_has_room(cq))
		ret = -FI_EAGAIN;
	else if (PTRMA_UNLIKELY(ptrma_is_datagram(&ctx->ep->core, transfer->kind)))
		ret = send_datagram(ctx, ptrma_transfer_copy(&copy, transfer));
	else
		ret = enqueue(ctx, transfer, &route);
	assert(ret <= 0 || route.queue);
	if (ret > 0 && may_be_local(transfer))
		bind_handle(ctx, handle, ptrma_transfer_copy(&copy, transfer),
			    PTRMA_COPY_OF(&route));
	/* A peer that polls is served by frames, so trying its handle first would waste time. */
	else if (handle && ptrma_handle_is_bound(handle) && handle->path == PTRMA_LOCAL_COPY)
		ptrma_handle_unbind(handle);
	if (route.window && route.queue)
		ptrma_window_meet(route.window, route.queue->conn);
	ptrma_domain_drain(&ctx->domain->core);
	/* Some callers only retry. */
	if (ret == -FI_EAGAIN)
		ptrma_progress_poll(&ctx->domain->core);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret > 0 ? 0 : ret;
}

/* Out of line, so that the local path needs few registers. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int post_access(struct ptrma_ctx *ctx,
							   struct ptrma_handle *handle,
							   const struct ptrma_transfer *transfer)
{
	return post_with_mutex(ctx, handle, transfer);
}

/* The same for the commonest: a write of one piece. It tells the compiler so. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int
post_write(struct ptrma_ctx *ctx, struct ptrma_handle *handle, const struct ptrma_transfer *write)
{
	const struct ptrma_transfer transfer = { .kind = PTRMA_KIND_WRITE,
						 .rx_context = write->rx_context,
						 .target = write->target,
						 .key = write->key,
						 .pieces = PTRMA_COPY_OF(write->pieces),
						 .count = 1,
						 .len = write->len,
						 .flags = write->flags & PLAIN_FLAGS,
						 .context = write->context };

	return post_with_mutex(ctx, handle, &transfer);
}

static bool is_plain_write(const struct ptrma_transfer *transfer)
{
	return transfer->kind == PTRMA_KIND_WRITE && transfer->pieces && transfer->count == 1 &&
	       !transfer->strides && !(transfer->flags & ~PLAIN_FLAGS);
}

int ptrma_post_with_mutex(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer)
{
	return post_with_mutex(ctx, NULL, transfer);
}

static bool join_batch(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer)
{
	bool joined;

	if (!ptrma_batch_suits(transfer) || !ptrma_av_is_current(ctx->ep->av))
		return false;
	ptrma_ofi_domain_lock(ctx->domain);
	joined = ptrma_batch_join(&ctx->tx->core, transfer);
	ptrma_ofi_domain_unlock(ctx->domain);
	return joined;
}

int ptrma_post(struct ptrma_ctx *ctx, struct ptrma_handle *handle,
	       const struct ptrma_transfer *transfer)
{
	struct ptrma_transfer_copy copy;

	if (may_be_local(transfer)) {
		if (!handle)
			handle = ptrma_cache_peek(&ctx->tx->core.handles, transfer->target,
						  transfer->key);
		if (handle && ptrma_av_is_current(ctx->ep->av) &&
		    run_locally(ctx, handle, transfer))
			return 0;
	}
	if (transfer->flags & FI_PTRMA_NOW)
		return -FI_EBUSY;
	if ((transfer->flags & FI_MORE) && (transfer->flags & PTRMA_NEEDS_EPOCH) &&
	    join_batch(ctx, transfer))
		return 0;
	if (is_plain_write(transfer))
		return post_write(ctx, handle, ptrma_transfer_copy(&copy, transfer));
	return post_access(ctx, handle, ptrma_transfer_copy(&copy, transfer));
}

int ptrma_post_triggered(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer)
{
	int ret = enqueue(ctx, transfer, &(struct route){ .queue = NULL });

	assert(transfer->flags & PTRMA_IS_TRIGGERED);
	return ret > 0 ? 0 : ret;
}

bool ptrma_post_cancel(struct ptrma_ctx *ctx, const void *context)
{
	const struct ptrma_tx *tx = ctx->tx ? &ctx->tx->core : NULL;

	/* An inject has no context. */
	if (!tx || !context || !ctx->tx->outstanding)
		return false;
	return ptrma_tx_cancel(tx, context) ||
	       (tx->ep->held_ops && ptrma_windows_cancel_op(&ctx->domain->windows, tx, context));
}
