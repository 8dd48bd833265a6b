/* SPDX-License-Identifier: MIT */
/* Canceling an operation of which nothing has left, whatever it is waiting for. */
#include "core/internal.h"

/* Of a batch, the later operations have left no context by which to tell them apart. */
static bool may_cancel(const struct ptrma_op *op, const struct ptrma_tx *tx, const void *context)
{
	const bool has_begun = op->frames || op->rdmas || op->by_frames || op->invited ||
			       op->next.iov || op->next.offset;

	return op->result.tx == tx && op->result.context == context && !has_begun &&
	       !op->batch_room && !op->result.joined;
}

/* Its own entry tells of it. Its epoch has lost nothing that the application still wants. */
static void end_canceled(struct ptrma_op *op, struct ptrma_queue *queue)
{
	struct ptrma_channel_upcalls *channel = op->result.tx->ep->domain->channel;
	const struct ptrma_epoch_ref ref = op->epoch;

	op->result.status = PTRMA_CANCELED;
	op->epoch.epoch = NULL;
	if (queue)
		ptrma_queue_complete(queue, op);
	else
		ptrma_op_complete(op);
	if (ref.epoch)
		channel->op_done(&ref, PTRMA_OK);
}

static bool cancel_queued(struct ptrma_queue *queue, const struct ptrma_tx *tx, const void *context)
{
	struct ptrma_origin *origin = &queue->origin;

	for (struct ptrma_op *op = origin->unsent; op; op = ptrma_origin_after(origin, op)) {
		if (!may_cancel(op, tx, context))
			continue;
		if (op == origin->unsent)
			origin->unsent = ptrma_origin_after(origin, op);
		/* The next may not have to wait. */
		if (origin->unsent)
			ptrma_queue_wake(queue);
		end_canceled(op, queue);
		return true;
	}
	return false;
}

bool ptrma_tx_cancel(const struct ptrma_tx *tx, const void *context)
{
	struct ptrma_conn *conn;

	ptrma_list_for_each (&tx->ep->conns, conn, node) {
		struct ptrma_queue *queue = ptrma_conn_find_queue(conn, tx->queue);

		if (queue && cancel_queued(queue, tx, context))
			return true;
	}
	return false;
}

bool ptrma_channel_cancel(struct ptrma_list *ops, const struct ptrma_tx *tx, const void *context)
{
	struct ptrma_op *op;

	ptrma_list_for_each (ops, op, node) {
		if (may_cancel(op, tx, context)) {
			end_canceled(op, NULL);
			return true;
		}
	}
	return false;
}
