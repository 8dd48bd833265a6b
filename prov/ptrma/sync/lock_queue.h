/* SPDX-License-Identifier: MIT */
/*
 * A window's lock at its owner: first come, first served; a run of readers is granted together; a
 * reader never passes a waiting writer. Requests have tickets, as those have who wait at the lock
 * word, so neither kind passes the other.
 */
#ifndef PTRMA_SYNC_LOCK_QUEUE_H
#define PTRMA_SYNC_LOCK_QUEUE_H

#include "local/lockword.h"
#include "util/list.h"
#include "util/status.h"

struct ptrma_lock_request {
	struct ptrma_list node;
	uint32_t ticket;
	bool exclusive, try_only, recover;
	bool granted;
	bool recovered; /* its grant cleared a dead owner */
};

struct ptrma_lock_queue {
	struct ptrma_lockword *lockword;
	struct ptrma_tickets *tickets;
	struct ptrma_list waiting, holding;
	size_t waiters, holders;
	bool exclusive; /* of the holders */
	bool owner_dead;
	bool is_cached; /* one of the holders is the home (home.h), which is in no list */
};

enum ptrma_parting {
	PTRMA_PARTING_UNLOCK,
	PTRMA_PARTING_UNUSED, /* if it was granted, its owner never learnt so */
	PTRMA_PARTING_DEATH,
};

void ptrma_lock_queue_init(struct ptrma_lock_queue *queue, struct ptrma_lockword *lockword,
			   struct ptrma_tickets *tickets);

/*
 * After these three, and after a direct holder's release, call ptrma_lock_queue_next() until NULL.
 * A request keeps the place in which its local rank has waited at the lock word, and joining
 * returns whether it had one.
 */
bool ptrma_lock_queue_join(struct ptrma_lock_queue *queue, struct ptrma_lock_request *request,
			   unsigned int local_rank);
void ptrma_lock_queue_leave(struct ptrma_lock_queue *queue, struct ptrma_lock_request *request,
			    enum ptrma_parting why);
void ptrma_lock_queue_local_rank_died(struct ptrma_lock_queue *queue, unsigned int local_rank);

/* The next request to be decided. Unless *verdict is PTRMA_OK it has left the queue. */
struct ptrma_lock_request *ptrma_lock_queue_next(struct ptrma_lock_queue *queue,
						 enum ptrma_status *verdict);

/* Gives the home a shared lock if that needs no wait, and takes it back. */
enum ptrma_status ptrma_lock_queue_cache(struct ptrma_lock_queue *queue);
void ptrma_lock_queue_uncache(struct ptrma_lock_queue *queue, bool as_dead_owner);

#endif
