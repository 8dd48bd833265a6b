/* SPDX-License-Identifier: MIT */
#include "sync/lock_queue.h"

void ptrma_lock_queue_init(struct ptrma_lock_queue *queue, struct ptrma_lockword *lockword)
{
	*queue = (struct ptrma_lock_queue){ .lockword = lockword };
	ptrma_list_init(&queue->waiting);
	ptrma_list_init(&queue->holding);
}

void ptrma_lock_queue_join(struct ptrma_lock_queue *queue, struct ptrma_lock_request *request)
{
	request->granted = request->recovered = false;
	/* One that only tries is decided next, whoever waits. */
	ptrma_list_append(request->try_only ? queue->waiting.next : &queue->waiting,
			  &request->node);
	queue->waiters++;
}

void ptrma_lock_queue_leave(struct ptrma_lock_queue *queue, struct ptrma_lock_request *request,
			    enum ptrma_parting why)
{
	ptrma_list_remove(&request->node);
	assert(request->granted ? queue->holders : queue->waiters);
	if (!request->granted) {
		queue->waiters--;
		return;
	}
	queue->holders--;
	if ((why == PTRMA_PARTING_DEATH && request->exclusive) ||
	    (why != PTRMA_PARTING_UNLOCK && request->recovered))
		queue->owner_dead = true;
}

void ptrma_lock_queue_local_rank_died(struct ptrma_lock_queue *queue, unsigned int local_rank)
{
	ptrma_lockword_drop(queue->lockword, local_rank, false);
	if (ptrma_lockword_writer(queue->lockword) != local_rank)
		return;
	/* One that died while it was only trying has touched nothing. */
	if (ptrma_lockword_held_by(queue->lockword, local_rank)) {
		/* Block first, or somebody could take the lock before the death is reported. */
		ptrma_lockword_set_waiters(queue->lockword, PTRMA_WAITERS_BLOCK_ALL);
		queue->owner_dead = true;
	}
	ptrma_lockword_drop(queue->lockword, local_rank, true);
}

static bool conflicts(struct ptrma_lock_queue *queue, const struct ptrma_lock_request *request)
{
	/* Set the bit, then look: whoever holds the lock word now will tell us when it lets go. */
	ptrma_lockword_set_waiters(queue->lockword, PTRMA_WAITERS_BLOCK_ALL);
	if (queue->holders && (queue->exclusive || request->exclusive))
		return true;
	return ptrma_lockword_writer(queue->lockword) != PTRMA_NO_LOCAL_RANK ||
	       (request->exclusive && ptrma_lockword_readers(queue->lockword));
}

static enum ptrma_waiters waiters_at_rest(const struct ptrma_lock_queue *queue)
{
	if (queue->owner_dead || (queue->holders && queue->exclusive))
		return PTRMA_WAITERS_BLOCK_ALL;
	return queue->holders ? PTRMA_WAITERS_BLOCK_WRITERS : PTRMA_WAITERS_NONE;
}

struct ptrma_lock_request *ptrma_lock_queue_next(struct ptrma_lock_queue *queue,
						 enum ptrma_status *verdict)
{
	struct ptrma_lock_request *request;

	if (ptrma_list_empty(&queue->waiting)) {
		ptrma_lockword_set_waiters(queue->lockword, waiters_at_rest(queue));
		return NULL;
	}
	request = ptrma_list_first(&queue->waiting, struct ptrma_lock_request, node);
	if (queue->owner_dead && !request->recover)
		*verdict = PTRMA_OWNER_DEAD;
	else if ((request->try_only && queue->waiters > 1) || conflicts(queue, request))
		*verdict = PTRMA_LOCK_BUSY;
	else
		*verdict = PTRMA_OK;
	if (*verdict == PTRMA_LOCK_BUSY && !request->try_only)
		return NULL;
	ptrma_list_shift(&queue->waiting);
	queue->waiters--;
	if (*verdict)
		return request;
	ptrma_list_append(&queue->holding, &request->node);
	queue->holders++;
	queue->exclusive = request->exclusive;
	request->granted = true;
	request->recovered = queue->owner_dead;
	queue->owner_dead = false;
	return request;
}
