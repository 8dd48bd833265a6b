/* SPDX-License-Identifier: MIT */
/* Operations that belong to an epoch: they are counted, and held until its grant. */

#include "sync/window.h"

/* Operations of an endpoint that may wait for a grant. */
#define HELD_MAX 1024

static bool borrows(const struct ptrma_op *op)
{
	return !(op->flags & FI_INJECT) || ptrma_kind_fetches(op->kind);
}

int ptrma_window_admit(struct ptrma_windows *windows, struct ptrma_ep *ep, fi_addr_t addr,
		       uint64_t key, struct ptrma_epoch **epoch)
{
	struct ptrma_window *window = ptrma_window_find(windows, key);
	uint32_t rank =
		window && window->ep == ep ? ptrma_window_rank(window, addr) : PTRMA_NO_RANK;
	int ret = 0;

	*epoch = NULL;
	if (rank != PTRMA_NO_RANK)
		ret = ptrma_sync_epoch_for(&window->sync, rank, epoch);
	if (*epoch && (*epoch)->state < PTRMA_EPOCH_GRANTED && ep->held_ops >= HELD_MAX)
		return -FI_EAGAIN;
	return ret;
}

void ptrma_window_post(struct ptrma_epoch *epoch, struct ptrma_conn *conn, struct ptrma_op *op)
{
	op->epoch = epoch;
	op->ticket = ptrma_sync_op_posted(epoch, borrows(op));
	if (epoch->state == PTRMA_EPOCH_GRANTED) {
		ptrma_post(conn, op);
	} else if (epoch->state == PTRMA_EPOCH_ENDED) {
		op->status = epoch->failure;
		ptrma_op_complete(conn->ep, op);
		ptrma_domain_drain(conn->ep->domain);
	} else {
		ptrma_op_hold(conn->ep, op);
		ptrma_list_append(&epoch->held, &op->node);
	}
}

void ptrma_window_op_done(const struct ptrma_op *op)
{
	bool own = (op->flags & FI_PTRMA_OWN_ERROR) && ptrma_status_is_refusal(op->status);

	ptrma_sync_op_done(op->epoch, op->ticket, borrows(op), own ? PTRMA_OK : op->status);
}
