/* SPDX-License-Identifier: MIT */
/*
 * A domain's mutex. It guards everything below the domain: queues, regions, peers and links.
 *
 * A polling application releases and retakes it within nanoseconds, which would starve a thread
 * that has to be woken first. So the progress thread closes a gate behind which callers queue.
 */
#ifndef PTRMA_BASE_LOCK_H
#define PTRMA_BASE_LOCK_H

#include "base/util.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct ptrma_lock {
	pthread_mutex_t mutex;
	pthread_mutex_t gate; /* taken before the mutex */
	/* Both are hints about fairness and order nothing. */
	atomic_bool gate_closed;
	atomic_uint callers_waiting;
};

void ptrma_lock_init(struct ptrma_lock *lock);
void ptrma_lock_destroy(struct ptrma_lock *lock);
void ptrma_lock_contended(struct ptrma_lock *lock);
void ptrma_lock_ahead(struct ptrma_lock *lock);

static inline void ptrma_lock(struct ptrma_lock *lock)
{
	if (atomic_load_explicit(&lock->gate_closed, memory_order_relaxed) ||
	    pthread_mutex_trylock(&lock->mutex))
		ptrma_lock_contended(lock);
}

static inline void ptrma_unlock(struct ptrma_lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}

/* For the way out of a process, where this very thread may be the holder. */
static inline bool ptrma_lock_within(pthread_mutex_t *mutex, uint64_t patience)
{
	struct timespec until = ptrma_wall_clock_in(patience);

	return !pthread_mutex_timedlock(mutex, &until);
}

static inline bool ptrma_lock_wanted(struct ptrma_lock *lock)
{
	return atomic_load_explicit(&lock->callers_waiting, memory_order_relaxed);
}

/* A condition under that mutex, which costs one test to signal while nobody waits. */
struct ptrma_cond {
	pthread_cond_t cond;
	unsigned int waiters;
	struct ptrma_lock *lock;
	bool woken; /* and counted as a caller that waits for the lock */
};

void ptrma_cond_init(struct ptrma_cond *cond);
void ptrma_cond_destroy(struct ptrma_cond *cond);

/* False once the deadline has passed. May return early: test the condition again. */
bool ptrma_cond_wait(struct ptrma_cond *cond, struct ptrma_lock *lock, uint64_t deadline);

static inline void ptrma_cond_wake(struct ptrma_cond *cond)
{
	if (!cond->waiters)
		return;
	if (!cond->woken)
		atomic_fetch_add_explicit(&cond->lock->callers_waiting, 1, memory_order_relaxed);
	cond->woken = true;
	pthread_cond_broadcast(&cond->cond);
}

#endif
