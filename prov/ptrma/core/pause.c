/* SPDX-License-Identifier: MIT */
/*
 * Back-pressure at the sender. A pause refuses new messages, and stops none that has been posted.
 * So nothing waits in a queue for it, and RMA, locks, other peers and a close go on as before.
 */
#include "core/internal.h"

#include <stdlib.h>

struct ptrma_pause {
	struct ptrma_pause *next;
	struct ptrma_message_class class;
	struct ptrma_list withheld;
};

/*
 * The completion of one send of each context waits for the end of the pause. It wakes a caller
 * that has answered -FI_EAGAIN by sleeping on its CQ.
 */
struct ptrma_withheld {
	struct ptrma_list node; /* unlinked if the pause ends first */
	struct ptrma_result result;
	bool is_delivered;
};

/* Points at NULL if there is none. */
static struct ptrma_pause **find(struct ptrma_conn *conn, struct ptrma_message_class class)
{
	struct ptrma_pause **link = &conn->pauses;

	while (*link && !ptrma_message_class_equal((*link)->class, class))
		link = &(*link)->next;
	return link;
}

/* One that is not delivered yet completes with its ack. */
static void release(struct ptrma_withheld *withheld)
{
	if (!withheld->is_delivered)
		return;
	ptrma_ep_report(&withheld->result);
	free(withheld);
}

static void end(struct ptrma_pause **link)
{
	struct ptrma_pause *pause = *link;

	*link = pause->next;
	while (!ptrma_list_empty(&pause->withheld))
		release(ptrma_list_pop(&pause->withheld, struct ptrma_withheld, node));
	free(pause);
}

void ptrma_pauses_end(struct ptrma_conn *conn)
{
	while (conn->pauses)
		end(&conn->pauses);
}

void ptrma_pause_receive(struct ptrma_conn *conn, const struct ptrma_control_header *header)
{
	struct ptrma_message_class class = { header->queue, header->id == PTRMA_KIND_TAGGED_SEND };
	struct ptrma_pause **link = find(conn, class);
	const bool resumes = header->type == PTRMA_FRAME_RESUME;

	if (header->queue >= PTRMA_CONTEXTS_MAX ||
	    (!class.tagged && header->id != PTRMA_KIND_SEND) || resumes != (*link != NULL)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
	} else if (resumes) {
		end(link);
	} else if ((*link = malloc(sizeof(**link)))) {
		**link = (struct ptrma_pause){ .class = class };
		ptrma_list_init(&(*link)->withheld);
	} else {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
	}
}

static struct ptrma_pause *pause_for(struct ptrma_conn *conn, uint16_t context,
				     enum ptrma_kind kind)
{
	return *find(conn, (struct ptrma_message_class){ context, kind == PTRMA_KIND_TAGGED_SEND });
}

/* Not an inject, which a close would wait for. */
static bool has_entry(uint64_t flags)
{
	return (flags & (FI_COMPLETION | FI_INJECT)) == FI_COMPLETION;
}

static struct ptrma_withheld *withheld_from(struct ptrma_pause *pause, const struct ptrma_tx *tx)
{
	struct ptrma_withheld *withheld;

	ptrma_list_for_each (&pause->withheld, withheld, node) {
		if (withheld->result.tx == tx)
			return withheld;
	}
	return NULL;
}

void ptrma_pauses_release(struct ptrma_conn *conn, const struct ptrma_tx *tx)
{
	for (struct ptrma_pause *pause = conn->pauses; pause; pause = pause->next) {
		struct ptrma_withheld *withheld = withheld_from(pause, tx);

		if (withheld) {
			ptrma_list_remove(&withheld->node);
			release(withheld);
		}
	}
}

static bool is_closing(const struct ptrma_tx *tx)
{
	struct ptrma_closer *closer;

	ptrma_list_for_each (&tx->ep->closers, closer, node) {
		if (closer->tx == tx)
			return true;
	}
	return false;
}

struct ptrma_pause *ptrma_pause_of(struct ptrma_conn *conn, const struct ptrma_transfer *transfer)
{
	return ptrma_kind_is_message(transfer->kind)
		       ? pause_for(conn, transfer->rx_context, transfer->kind)
		       : NULL;
}

bool ptrma_pause_refuses(struct ptrma_pause *pause, const struct ptrma_tx *tx,
			 const struct ptrma_transfer *transfer)
{
	/* A rendezvous keeps its room in the CQ until it is received, which bounds those. */
	return !has_entry(transfer->flags) ||
	       (!ptrma_needs_rndv(transfer->flags, transfer->len) && withheld_from(pause, tx));
}

static void on_answered(const struct ptrma_op *op)
{
	struct ptrma_withheld *withheld = op->withheld;

	if (!op->result.status && ptrma_list_linked(&withheld->node)) {
		withheld->result = op->result;
		withheld->is_delivered = true;
		return;
	}
	ptrma_list_remove(&withheld->node);
	free(withheld);
	ptrma_ep_report(&op->result);
}

/* Without memory the send completes as usual, and the next one tries again. */
PTRMA_OUT_OF_LINE void ptrma_pause_withhold(struct ptrma_conn *conn, struct ptrma_op *op)
{
	struct ptrma_pause *pause = pause_for(conn, op->rx_context, op->result.kind);

	if (!pause || !has_entry(op->result.flags) || withheld_from(pause, op->result.tx) ||
	    is_closing(op->result.tx))
		return;
	op->withheld = malloc(sizeof(*op->withheld));
	if (!op->withheld)
		return;
	*op->withheld = (struct ptrma_withheld){ .result = op->result };
	ptrma_list_append(&pause->withheld, &op->withheld->node);
	op->done = on_answered;
}
