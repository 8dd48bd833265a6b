/* SPDX-License-Identifier: MIT */
#include "sync/lock_queue.h"

#include "util/util.h"

void ptrma_lock_queue_init(struct ptrma_lock_queue *queue, struct ptrma_lockword *lockword,
			   struct ptrma_tickets *tickets)
{
	*queue = (struct ptrma_lock_queue){ .lockword = lockword, .tickets = tickets };
	ptrma_list_init(&queue->waiting);
	ptrma_list_init(&queue->holding);
}

static uint32_t flags_at_rest(const struct ptrma_lock_queue *queue)
{
	if (queue->owner_dead || (queue->holders && queue->exclusive))
		return PTRMA_LOCKWORD_BLOCKS_ALL;
	return (queue->holders ? PTRMA_LOCKWORD_BLOCKS_WRITERS : 0) |
	       (queue->is_cached ? PTRMA_LOCKWORD_CACHED : 0);
}

static struct ptrma_lock_request *request_at(struct ptrma_list *node)
{
	return container_of(node, struct ptrma_lock_request, node);
}

/* From now on, whoever holds the lock word or waits before us tells us when it is done. */
static void announce_first(struct ptrma_lock_queue *queue)
{
	atomic_store(&queue->lockword->queue_ticket, request_at(queue->waiting.next)->ticket);
	ptrma_lockword_set_flags(queue->lockword, flags_at_rest(queue) | PTRMA_LOCKWORD_QUEUED);
}

bool ptrma_lock_queue_join(struct ptrma_lock_queue *queue, struct ptrma_lock_request *request,
			   unsigned int local_rank)
{
	bool has_waited = local_rank < PTRMA_LOCAL_RANKS && !request->try_only &&
			  ptrma_lockword_awaited_by(queue->lockword, local_rank);
	/* One that only tries is decided next, whoever waits. */
	struct ptrma_list *next = request->try_only ? queue->waiting.next : &queue->waiting;

	request->granted = request->recovered = false;
	request->ticket = has_waited ? atomic_load(&queue->tickets->of[local_rank])
				     : ptrma_ticket_draw(queue->tickets);
	while (has_waited && next->prev != &queue->waiting &&
	       ptrma_ticket_is_older(request->ticket, request_at(next->prev)->ticket))
		next = next->prev;
	ptrma_list_append(next, &request->node);
	queue->waiters++;
	if (has_waited) {
		announce_first(queue);
		ptrma_lockword_stop_waiting(queue->lockword, local_rank);
	}
	return has_waited;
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
	ptrma_lockword_stop_waiting(queue->lockword, local_rank);
	ptrma_lockword_drop(queue->lockword, local_rank, false);
	if (ptrma_lockword_writer(queue->lockword) != local_rank)
		return;
	/* One that died while it was only trying has touched nothing. */
	if (ptrma_lockword_held_by(queue->lockword, local_rank)) {
		/* Block first, or somebody could take the lock before the death is reported. */
		ptrma_lockword_set_flags(queue->lockword, PTRMA_LOCKWORD_BLOCKS_ALL);
		queue->owner_dead = true;
	}
	ptrma_lockword_drop(queue->lockword, local_rank, true);
}

static bool is_held_directly(struct ptrma_lock_queue *queue, bool exclusive)
{
	return ptrma_lockword_writer(queue->lockword) != PTRMA_NO_LOCAL_RANK ||
	       (exclusive && ptrma_lockword_readers(queue->lockword));
}

/* For the first request. After false, the lock word is closed to everybody else. */
static bool conflicts(struct ptrma_lock_queue *queue, const struct ptrma_lock_request *request)
{
	announce_first(queue);
	if ((queue->holders && (queue->exclusive || request->exclusive)) ||
	    ptrma_lockword_oldest(queue->lockword, queue->tickets, request->ticket) !=
		    request->ticket ||
	    is_held_directly(queue, request->exclusive))
		return true;
	/* Announce, then look again, as a peer does that takes the word. */
	ptrma_lockword_set_flags(queue->lockword,
				 PTRMA_LOCKWORD_BLOCKS_ALL | PTRMA_LOCKWORD_QUEUED);
	if (!is_held_directly(queue, request->exclusive))
		return false;
	announce_first(queue);
	return true;
}

struct ptrma_lock_request *ptrma_lock_queue_next(struct ptrma_lock_queue *queue,
						 enum ptrma_status *verdict)
{
	struct ptrma_lock_request *request;

	if (ptrma_list_empty(&queue->waiting)) {
		ptrma_lockword_set_flags(queue->lockword, flags_at_rest(queue));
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

enum ptrma_status ptrma_lock_queue_cache(struct ptrma_lock_queue *queue)
{
	struct ptrma_lock_request request = { .try_only = true };
	enum ptrma_status verdict = PTRMA_LOCK_BUSY;

	ptrma_lock_queue_join(queue, &request, PTRMA_NO_LOCAL_RANK);
	ptrma_lock_queue_next(queue, &verdict);
	ptrma_list_remove(&request.node);
	queue->is_cached = !verdict;
	return verdict;
}

void ptrma_lock_queue_uncache(struct ptrma_lock_queue *queue, bool as_dead_owner)
{
	assert(queue->is_cached && queue->holders);
	queue->is_cached = false;
	queue->holders--;
	queue->owner_dead |= as_dead_owner;
}
