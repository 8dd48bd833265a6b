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

void ptrma_op_begin(struct ptrma_port *port, struct ptrma_op *op)
{
	const struct ptrma_segment *last = &op->segments[op->segment_count - 1];

	ptrma_list_remove(&op->node);
	op->status = PTRMA_OK;
	op->next = op->fetched = (struct ptrma_cursor){ 0, 0 };
	op->moving = 0;
	op->unmoved = false;
	op->frames = op->answered = 0;
	op->epoch = NULL;
	op->loan = 0;
	op->pull = NULL;
	op->held = false;
	port->queued_ops++;
	port->engine->outstanding++;
	if (op->flags & FI_INJECT) {
		char *room = ptrma_op_is_listed(op) ? (char *)(last + 1) : op->injected;

		for (struct ptrma_segment *segment = op->segments; segment <= last; segment++) {
			segment->operand = keep(&room, segment->operand, segment->len);
			segment->compare = keep(&room, segment->compare, segment->len);
		}
		port->obligations++;
	}
	/* The target may have to wait for room in its CQ, and cannot hold bulk data back meanwhile.
	 */
	if (op->kind == PTRMA_KIND_WRITE && (op->flags & FI_REMOTE_CQ_DATA) &&
	    last->len > PTRMA_INLINE_MAX)
		op->segments[op->segment_count++] = (struct ptrma_segment){ .key = last->key };
}

void ptrma_op_hold(struct ptrma_port *port, struct ptrma_op *op)
{
	op->held = true;
	port->queued_ops--;
	port->held_ops += !op->pull;
}

PTRMA_OUT_OF_LINE void ptrma_op_log_failure(const struct ptrma_op *op, const char *where)
{
	PTRMA_WARN(EP_DATA,
		   "%s of %" PRIu64 " bytes at %#" PRIx64 ", key %#" PRIx64 ", on %s failed: %s",
		   ptrma_kind_name(op->kind), op->len, op->segments[0].addr, op->segments[0].key,
		   where, ptrma_status_text(op->status));
}

void ptrma_op_report(struct ptrma_port *port, const struct ptrma_op *op)
{
	if (port->closing) {
		port->up->discard(port, op);
		return;
	}
	if (op->status)
		port->stats.errors++;
	else
		ptrma_stats_count(&port->stats, op->path, op->kind, op->len);
	port->up->complete(port, op);
}

void ptrma_op_complete(struct ptrma_port *port, struct ptrma_op *op)
{
	ptrma_list_remove(&op->node);
	if (op->pull)
		ptrma_inbox_pulled(op);
	else if (!op->loan)
		ptrma_op_report(port, op);
	port->engine->outstanding--;
	if (!op->pull)
		--*(op->held ? &port->held_ops : &port->queued_ops);
	if (op->flags & FI_INJECT) {
		if (op->status)
			ptrma_port_inject_failed(port, op);
		ptrma_port_discharge(port);
	}
	if (ptrma_op_is_listed(op)) {
		free(op->segments);
		op->segments = op->own_segments;
	}
	/* At the front, so that the next operation finds it in the cache. */
	ptrma_list_append(port->spare_ops.next, &op->node);
	if (op->epoch)
		port->engine->control->op_done(op);
}
