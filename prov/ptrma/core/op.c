/* SPDX-License-Identifier: MIT */
#include "core/op.h"

#include "local/strided.h"
#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

#define KEPT_LIST_SIZE (sizeof(struct ptrma_iov) + PTRMA_INLINE_MAX)

PTRMA_OUT_OF_LINE static int add_spare(struct ptrma_tx *tx)
{
	struct ptrma_op *op = malloc(sizeof(*op));

	if (!op)
		return tx->queued ? -FI_EAGAIN
				  : PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for an operation");
	op->iovs = op->own_iovs;
	ptrma_list_append(&tx->ep->spare_ops, &op->node);
	return 0;
}

static const char *keep(char **room, const char *bytes, size_t len)
{
	char *copy = *room;

	if (!bytes)
		return NULL;
	ptrma_copy(copy, bytes, len);
	*room += len;
	return copy;
}

PTRMA_OUT_OF_LINE static int copy_strided(struct ptrma_op *op,
					  const struct ptrma_transfer *transfer, size_t injected)
{
	struct ptrma_iov *iovs =
		malloc(transfer->count * (sizeof(*iovs) + sizeof(*op->strides)) + injected);
	char *room;

	if (!iovs)
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a list of pieces");
	op->iovs = iovs;
	op->iov_count = (unsigned int)transfer->count;
	op->strides = memcpy(iovs + transfer->count, transfer->strides,
			     transfer->count * sizeof(*op->strides));
	op->blocks = 0;
	room = (char *)(op->strides + transfer->count);
	for (size_t i = 0; i < transfer->count; i++) {
		struct fi_ptrma_stride *stride = &op->strides[i];

		iovs[i] = ptrma_transfer_iov(transfer, i);
		op->blocks += stride->count;
		if (!injected)
			continue;
		ptrma_copy_blocks(room, (ptrdiff_t)iovs[i].len, iovs[i].operand, stride->operand,
				  iovs[i].len, stride->count);
		iovs[i].operand = room;
		stride->operand = (ptrdiff_t)iovs[i].len;
		room += ptrma_op_iov_len(op, i);
	}
	return 0;
}

/*
 * malloc() takes longer than the copy for an inject of a few KiB, such as a halo. So the endpoint
 * keeps one list of that size.
 */
static struct ptrma_iov *new_list(struct ptrma_ep *ep, size_t size)
{
	if (size > KEPT_LIST_SIZE || ep->kept_list_in_use)
		return malloc(size);
	if (!ep->kept_list)
		ep->kept_list = malloc(KEPT_LIST_SIZE);
	ep->kept_list_in_use = ep->kept_list;
	return ep->kept_list;
}

static void free_list(struct ptrma_ep *ep, struct ptrma_iov *list)
{
	if (list == ep->kept_list)
		ep->kept_list_in_use = false;
	else
		free(list);
}

static int copy_iovs(struct ptrma_ep *ep, struct ptrma_op *op,
		     const struct ptrma_transfer *transfer, size_t count)
{
	bool inject = transfer->flags & FI_INJECT;
	size_t injected =
		inject ? transfer->len * ptrma_kind_inputs(transfer->kind, transfer->op) : 0;
	struct ptrma_iov *iovs = op->own_iovs, *last;
	struct ptrma_transfer_copy copy;
	char *room = op->injected;

	if (transfer->strides)
		return copy_strided(op, ptrma_transfer_copy(&copy, transfer), injected);
	op->strides = NULL;
	op->blocks = transfer->pieces ? count : 1;
	if ((transfer->pieces && count > 1) || injected > sizeof(op->injected)) {
		iovs = new_list(ep, count * sizeof(*iovs) + injected);
		if (!iovs)
			return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a list of pieces");
		op->iovs = iovs;
		room = (char *)(iovs + count);
	}
	for (size_t i = 0; i < count; i++) {
		iovs[i] = ptrma_transfer_iov(transfer, i);
		if (inject) {
			iovs[i].operand = keep(&room, iovs[i].operand, iovs[i].len);
			iovs[i].compare = keep(&room, iovs[i].compare, iovs[i].len);
		}
	}
	op->iov_count = (unsigned int)count;
	last = &iovs[count - 1];
	/*
	 * The target may have to wait for room in its CQ, and cannot hold bulk data back meanwhile.
	 */
	if (transfer->kind == PTRMA_KIND_WRITE && (transfer->flags & FI_REMOTE_CQ_DATA) &&
	    last->len > PTRMA_INLINE_MAX) {
		assert(!ptrma_op_is_listed(op) && op->iov_count < PTRMA_OP_IOV_MAX);
		iovs[op->iov_count++] = (struct ptrma_iov){ .key = last->key };
	}
	return 0;
}

int ptrma_op_new(struct ptrma_tx *tx, const struct ptrma_transfer *transfer, bool past_limit,
		 struct ptrma_op **out)
{
	struct ptrma_ep *ep = tx->ep;
	struct ptrma_op *op;
	int ret;

	assert(ptrma_lock_held(&ep->domain->lock) && transfer->count);
	if (tx->queued >= ep->tx_depth && !past_limit && tx->queued >= ep->tx_depth + ep->datagrams)
		return -FI_EAGAIN;
	if (ptrma_list_empty(&ep->spare_ops) && (ret = add_spare(tx)))
		return ret;
	op = ptrma_list_first(&ep->spare_ops, struct ptrma_op, node);
	/* Most have one, and get a specialized copy. */
	ret = transfer->count == 1 ? copy_iovs(ep, op, transfer, 1)
				   : copy_iovs(ep, op, transfer, transfer->count);
	if (ret)
		return ret;
	ptrma_list_remove(&op->node);
	op->result = (struct ptrma_result){ tx, transfer->context, transfer->flags, transfer->len,
					    .kind = transfer->kind };
	op->cq_data = transfer->cq_data;
	op->op = transfer->op;
	op->datatype = transfer->datatype;
	op->rx_context = transfer->rx_context;
	op->awaited = op->held = op->by_frames = op->invited = false;
	op->rdmas = op->batch_room = 0;
	op->next = (struct ptrma_cursor){ 0, 0 };
	op->fetched = (struct ptrma_cursor){ 0, 0 };
	op->frames = op->answered = op->rndv = 0;
	op->column.len = 0;
	op->column.distance = 0;
	op->band.is_used = false;
	op->band.data = NULL;
	op->done = NULL;
	op->epoch.epoch = NULL;
	tx->queued++;
	ep->domain->outstanding++;
	ep->obligations += !!(transfer->flags & FI_INJECT);
	*out = op;
	return 0;
}

void ptrma_op_hold(struct ptrma_op *op, struct ptrma_list *held)
{
	op->held = true;
	op->result.tx->queued--;
	op->result.tx->ep->held_ops++;
	ptrma_list_append(held, &op->node);
}

PTRMA_RARE void ptrma_op_log_failure(const struct ptrma_op *op, const char *where)
{
	PTRMA_WARN(EP_DATA,
		   "%s of %" PRIu64 " bytes at %#" PRIx64 ", key %#" PRIx64 ", on %s failed: %s",
		   ptrma_kind_name(op->result.kind), op->result.len, op->iovs[0].addr,
		   op->iovs[0].key, where, ptrma_status_text(op->result.status));
}

PTRMA_OUT_OF_LINE static void tell_closers(const struct ptrma_result *result)
{
	struct ptrma_closer *closer;

	/*
	 * A peer that has ended misses nothing. Other providers close without an error then, and
	 * GASNet, for one, aborts on any.
	 */
	if (result->status == PTRMA_PEER_GONE || result->status == PTRMA_REFUSED)
		return;
	if (ptrma_is_datagram(result->tx->ep, result->kind))
		return;
	ptrma_list_for_each (&result->tx->ep->closers, closer, node) {
		if (!closer->lost && (!closer->tx || closer->tx == result->tx))
			closer->lost = result->status;
	}
}

void ptrma_op_complete(struct ptrma_op *op)
{
	const struct ptrma_result *result = &op->result;
	struct ptrma_ep *ep = result->tx->ep;
	size_t *count = op->held ? &ep->held_ops : &result->tx->queued;

	assert(*count && ep->domain->outstanding);
	ptrma_list_remove(&op->node);
	if (op->done)
		op->done(op);
	else if (!op->rndv)
		ptrma_ep_report(result);
	ep->domain->outstanding--;
	if (!--*count)
		ptrma_cond_wake(&ep->domain->drained);
	if (result->flags & FI_INJECT) {
		if (result->status)
			tell_closers(result);
		ptrma_ep_discharge(ep);
	}
	if (ptrma_op_is_listed(op)) {
		free(op->band.data);
		free_list(ep, op->iovs);
		op->iovs = op->own_iovs;
	}
	/* At the front, so that the next operation finds it in the cache. */
	ptrma_list_append(ep->spare_ops.next, &op->node);
	if (op->epoch.epoch)
		ep->domain->channel->op_done(&op->epoch, result->status);
}
