/* SPDX-License-Identifier: MIT */
/*
 * A window's lock at its owner: first come, first served; a run of readers is granted together; a
 * reader never passes a waiting writer. While anybody is queued the lock word is barred, so those
 * who take it directly do not pass either.
 */
#ifndef PTRMA_SYNC_QUEUE_H
#define PTRMA_SYNC_QUEUE_H

#include "local/lockword.h"
#include "util/list.h"
#include "util/status.h"

struct ptrma_lock_request {
	struct ptrma_list node;
	bool exclusive, try_only, recover;
	bool granted;
	bool recovered; /* its grant cleared a dead owner */
};

struct ptrma_queue {
	struct ptrma_lockword *lockword;
	struct ptrma_list waiting, holding;
	size_t waiters, holders;
	bool exclusive; /* of the holders */
	bool owner_dead;
};

enum ptrma_parting {
	PTRMA_PARTING_UNLOCK,
	PTRMA_PARTING_UNUSED, /* if it was granted, its owner never learnt so */
	PTRMA_PARTING_DEATH,
};

void ptrma_queue_init(struct ptrma_queue *queue, struct ptrma_lockword *lockword);

/* After each of these three, and when a lock word holder says so, call ptrma_queue_next() until
 * NULL.
 */
void ptrma_queue_join(struct ptrma_queue *queue, struct ptrma_lock_request *entry);
void ptrma_queue_leave(struct ptrma_queue *queue, struct ptrma_lock_request *entry,
		       enum ptrma_parting why);
void ptrma_queue_local_rank_died(struct ptrma_queue *queue, unsigned int local_rank);

/* The next claim to be decided. Unless *verdict is PTRMA_OK it has left the queue. */
struct ptrma_lock_request *ptrma_queue_next(struct ptrma_queue *queue, enum ptrma_status *verdict);

#endif
