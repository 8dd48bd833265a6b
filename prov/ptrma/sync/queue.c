/* SPDX-License-Identifier: MIT */
#include "sync/queue.h"

void ptrma_queue_init(struct ptrma_queue *queue, struct ptrma_latch *latch)
{
	*queue = (struct ptrma_queue){ .latch = latch };
	ptrma_list_init(&queue->waiting);
	ptrma_list_init(&queue->holding);
}

void ptrma_queue_join(struct ptrma_queue *queue, struct ptrma_claim *claim)
{
	claim->granted = claim->recovered = false;
	/* One that only tries is decided next, whoever waits. */
	ptrma_list_append(claim->try_only ? queue->waiting.next : &queue->waiting, &claim->node);
	queue->waiters++;
}

void ptrma_queue_leave(struct ptrma_queue *queue, struct ptrma_claim *claim, enum ptrma_parting why)
{
	ptrma_list_remove(&claim->node);
	if (!claim->granted) {
		queue->waiters--;
		return;
	}
	queue->holders--;
	if ((why == PTRMA_PARTING_DEATH && claim->exclusive) ||
	    (why != PTRMA_PARTING_UNLOCK && claim->recovered))
		queue->owner_dead = true;
}

void ptrma_queue_seat_died(struct ptrma_queue *queue, unsigned int seat)
{
	ptrma_latch_drop(queue->latch, seat, false);
	if (ptrma_latch_writer(queue->latch) != seat)
		return;
	/* One that died while it was only trying has touched nothing. */
	if (ptrma_latch_held_by(queue->latch, seat)) {
		/* Bar first, or somebody could take the lock before the death is reported. */
		ptrma_latch_bar(queue->latch, PTRMA_BAR_ALL);
		queue->owner_dead = true;
	}
	ptrma_latch_drop(queue->latch, seat, true);
}

static bool conflicts(struct ptrma_queue *queue, const struct ptrma_claim *claim)
{
	/* Bar, then look: whoever holds the latch now will tell us when it lets go. */
	ptrma_latch_bar(queue->latch, PTRMA_BAR_ALL);
	if (queue->holders && (queue->exclusive || claim->exclusive))
		return true;
	return ptrma_latch_writer(queue->latch) != PTRMA_NO_SEAT ||
	       (claim->exclusive && ptrma_latch_readers(queue->latch));
}

static enum ptrma_bar bar_at_rest(const struct ptrma_queue *queue)
{
	if (queue->owner_dead || (queue->holders && queue->exclusive))
		return PTRMA_BAR_ALL;
	return queue->holders ? PTRMA_BAR_WRITERS : PTRMA_BAR_NONE;
}

struct ptrma_claim *ptrma_queue_next(struct ptrma_queue *queue, enum ptrma_status *verdict)
{
	struct ptrma_claim *claim;

	if (ptrma_list_empty(&queue->waiting)) {
		ptrma_latch_bar(queue->latch, bar_at_rest(queue));
		return NULL;
	}
	claim = ptrma_list_first(&queue->waiting, struct ptrma_claim, node);
	if (queue->owner_dead && !claim->recover)
		*verdict = PTRMA_OWNER_DEAD;
	else if ((claim->try_only && queue->waiters > 1) || conflicts(queue, claim))
		*verdict = PTRMA_LOCK_BUSY;
	else
		*verdict = PTRMA_OK;
	if (*verdict == PTRMA_LOCK_BUSY && !claim->try_only)
		return NULL;
	ptrma_list_shift(&queue->waiting);
	queue->waiters--;
	if (*verdict)
		return claim;
	ptrma_list_append(&queue->holding, &claim->node);
	queue->holders++;
	queue->exclusive = claim->exclusive;
	claim->granted = true;
	claim->recovered = queue->owner_dead;
	queue->owner_dead = false;
	return claim;
}
