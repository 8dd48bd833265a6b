/* SPDX-License-Identifier: MIT */
/*
 * A domain's mutex. It guards the domain's posted work: queues, regions, connections and links.
 *
 * A polling application releases and retakes it within nanoseconds, which would starve a thread
 * that has to be woken first. So the progress thread closes a gate behind which callers queue.
 *
 * It is a bare futex, because glibc's mutex cost a sixth of a put to mapped memory.
 */
#ifndef PTRMA_UTIL_LOCK_H
#define PTRMA_UTIL_LOCK_H

#include "util/run_time.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum ptrma_lock_state {
	PTRMA_LOCK_FREE,
	PTRMA_LOCK_HELD,
	PTRMA_LOCK_AWAITED, /* held, and somebody may be asleep on it */
};

struct ptrma_lock {
	_Atomic uint32_t state;
	pthread_mutex_t gate; /* taken before the mutex */
	/* Both are hints about fairness and order nothing. */
	atomic_bool gate_closed;
	atomic_uint callers_waiting;
	_Atomic pthread_t holder; /* only for assertions */
};

static inline void ptrma_lock_set_holder(struct ptrma_lock *lock, bool held)
{
#ifndef NDEBUG
	atomic_store_explicit(&lock->holder, held ? pthread_self() : 0, memory_order_relaxed);
#endif
}

/* For assertions: whether the calling thread holds it. */
static inline bool ptrma_lock_held(const struct ptrma_lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) == pthread_self();
}

void ptrma_lock_init(struct ptrma_lock *lock);
void ptrma_lock_destroy(struct ptrma_lock *lock);
void ptrma_lock_contended(struct ptrma_lock *lock);
void ptrma_lock_ahead(struct ptrma_lock *lock);
void ptrma_lock_wake(struct ptrma_lock *lock);

/* Acquire here and release in ptrma_unlock() order the domain's data between holders. */
static inline bool ptrma_lock_try(struct ptrma_lock *lock)
{
	uint32_t state = PTRMA_LOCK_FREE;

	if (!atomic_compare_exchange_strong_explicit(&lock->state, &state, PTRMA_LOCK_HELD,
						     memory_order_acquire, memory_order_relaxed))
		return false;
	ptrma_lock_set_holder(lock, true);
	return true;
}

static inline bool ptrma_lock_try_behind_gate(struct ptrma_lock *lock)
{
	return !atomic_load_explicit(&lock->gate_closed, memory_order_relaxed) &&
	       ptrma_lock_try(lock);
}

static inline void ptrma_lock(struct ptrma_lock *lock)
{
	assert(!ptrma_lock_held(lock));
	if (!ptrma_lock_try_behind_gate(lock))
		ptrma_lock_contended(lock);
}

static inline void ptrma_unlock(struct ptrma_lock *lock)
{
	assert(ptrma_lock_held(lock));
	ptrma_lock_set_holder(lock, false);
	if (atomic_exchange_explicit(&lock->state, PTRMA_LOCK_FREE, memory_order_release) ==
	    PTRMA_LOCK_AWAITED)
		ptrma_lock_wake(lock);
}

void ptrma_leaf_lock_contended(struct ptrma_lock *lock);

/* For a lock that is held for a few instructions, and whose gate is not used. */
static inline void ptrma_leaf_lock(struct ptrma_lock *lock)
{
	assert(!ptrma_lock_held(lock));
	if (!ptrma_lock_try(lock))
		ptrma_leaf_lock_contended(lock);
}

/*
 * Not an exchange, which would wait for the holder's stores. So a sleeper that arrives between the
 * two steps is not woken, and ends its sleep by itself.
 */
static inline void ptrma_leaf_unlock(struct ptrma_lock *lock)
{
	uint32_t state = atomic_load_explicit(&lock->state, memory_order_relaxed);

	assert(ptrma_lock_held(lock));
	ptrma_lock_set_holder(lock, false);
	atomic_store_explicit(&lock->state, PTRMA_LOCK_FREE, memory_order_release);
	if (PTRMA_UNLIKELY(state == PTRMA_LOCK_AWAITED))
		ptrma_lock_wake(lock);
}

/* These two are for the way out of a process, where this very thread may be the holder. */
bool ptrma_lock_at_exit(struct ptrma_lock *lock, uint64_t patience);
bool ptrma_lock_within(pthread_mutex_t *mutex, uint64_t patience);

static inline bool ptrma_lock_wanted(struct ptrma_lock *lock)
{
	return atomic_load_explicit(&lock->callers_waiting, memory_order_relaxed);
}

/* For the holder: whether any thread, the progress thread too, may be asleep on it. A hint. */
static inline bool ptrma_lock_awaited(struct ptrma_lock *lock)
{
	return atomic_load_explicit(&lock->state, memory_order_relaxed) == PTRMA_LOCK_AWAITED;
}

/* A condition under that mutex. Waking it costs one test while nobody sleeps. Zero at first. */
struct ptrma_cond {
	uint32_t wakes;	       /* a futex, which only the kernel reads without the mutex */
	unsigned int sleepers; /* since the last wake-up; those before count as callers that wait */
	struct ptrma_lock *lock;
	/* NULL, or the eventfd of one who sleeps in poll(). A wake-up writes to it and clears this.
	 */
	const int *wake_fd;
};

/* False once the deadline has passed. May return early: test the condition again. */
bool ptrma_cond_wait(struct ptrma_cond *cond, struct ptrma_lock *lock, uint64_t deadline);
/* The same as 0 or -ETIMEDOUT; or -EINTR if a signal handler ran in this thread while it slept. */
int ptrma_cond_wait_interruptible(struct ptrma_cond *cond, struct ptrma_lock *lock,
				  uint64_t deadline);
void ptrma_cond_wake_sleepers(struct ptrma_cond *cond);

static inline void ptrma_cond_wake(struct ptrma_cond *cond)
{
	if (cond->sleepers || cond->wake_fd)
		ptrma_cond_wake_sleepers(cond);
}

#endif
