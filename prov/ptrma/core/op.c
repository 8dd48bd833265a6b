/* SPDX-License-Identifier: MIT */
/* The beginning and the end of an operation, whichever way it goes in between. */

#include "core/ep.h"
#include "core/wire.h"
#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *keep(char **room, const char *bytes, size_t len)
{
	char *copy = *room;

	if (!bytes)
		return NULL;
	ptrma_copy(copy, bytes, len);
	*room += len;
	return copy;
}

void ptrma_op_begin(struct ptrma_ep *ep, struct ptrma_op *op)
{
	const struct ptrma_iov *last = &op->iovs[op->iov_count - 1];

	ptrma_list_remove(&op->node);
	op->status = PTRMA_OK;
	op->next = op->fetched = (struct ptrma_cursor){ 0, 0 };
	op->moving = 0;
	op->unmoved = false;
	op->frames = op->answered = 0;
	op->epoch = NULL;
	op->rndv = 0;
	op->remote_get = NULL;
	op->held = false;
	ep->queued_ops++;
	ep->domain->outstanding++;
	if (op->flags & FI_INJECT) {
		char *room = ptrma_op_is_listed(op) ? (char *)(last + 1) : op->injected;

		for (struct ptrma_iov *iov = op->iovs; iov <= last; iov++) {
			iov->operand = keep(&room, iov->operand, iov->len);
			iov->compare = keep(&room, iov->compare, iov->len);
		}
		ep->obligations++;
	}
	/* The target may have to wait for room in its CQ, and cannot hold bulk data back meanwhile.
	 */
	if (op->kind == PTRMA_KIND_WRITE && (op->flags & FI_REMOTE_CQ_DATA) &&
	    last->len > PTRMA_INLINE_MAX)
		op->iovs[op->iov_count++] = (struct ptrma_iov){ .key = last->key };
}

void ptrma_op_hold(struct ptrma_ep *ep, struct ptrma_op *op)
{
	op->held = true;
	ep->queued_ops--;
	ep->held_ops += !op->remote_get;
}

PTRMA_OUT_OF_LINE void ptrma_op_log_failure(const struct ptrma_op *op, const char *where)
{
	PTRMA_WARN(EP_DATA,
		   "%s of %" PRIu64 " bytes at %#" PRIx64 ", key %#" PRIx64 ", on %s failed: %s",
		   ptrma_kind_name(op->kind), op->len, op->iovs[0].addr, op->iovs[0].key, where,
		   ptrma_status_text(op->status));
}

void ptrma_op_report(struct ptrma_ep *ep, const struct ptrma_op *op)
{
	if (ep->closing) {
		ep->up->discard(ep, op);
		return;
	}
	if (op->status)
		ep->stats.errors++;
	else
		ptrma_stats_count(&ep->stats, op->path, op->kind, op->len);
	ep->up->complete(ep, op);
}

void ptrma_op_complete(struct ptrma_ep *ep, struct ptrma_op *op)
{
	ptrma_list_remove(&op->node);
	if (op->remote_get)
		ptrma_remote_get_done(op);
	else if (!op->rndv)
		ptrma_op_report(ep, op);
	ep->domain->outstanding--;
	if (!op->remote_get)
		--*(op->held ? &ep->held_ops : &ep->queued_ops);
	if (op->flags & FI_INJECT) {
		if (op->status)
			ptrma_ep_inject_failed(ep, op);
		ptrma_ep_discharge(ep);
	}
	if (ptrma_op_is_listed(op)) {
		free(op->iovs);
		op->iovs = op->own_iovs;
	}
	/* At the front, so that the next operation finds it in the cache. */
	ptrma_list_append(ep->spare_ops.next, &op->node);
	if (op->epoch)
		ep->domain->control->op_done(op);
}
