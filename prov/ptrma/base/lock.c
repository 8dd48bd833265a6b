/* SPDX-License-Identifier: MIT */
#include "base/lock.h"

/* About a microsecond: most holders are done by then, and sleeping costs far more. */
#define SPINS 32

void ptrma_lock_init(struct ptrma_lock *lock)
{
	pthread_mutex_init(&lock->mutex, NULL);
	pthread_mutex_init(&lock->gate, NULL);
	atomic_init(&lock->gate_closed, false);
	atomic_init(&lock->callers_waiting, 0);
}

void ptrma_lock_destroy(struct ptrma_lock *lock)
{
	pthread_mutex_destroy(&lock->gate);
	pthread_mutex_destroy(&lock->mutex);
}

static void spin_then_sleep(pthread_mutex_t *mutex)
{
	for (int i = 0; i < SPINS; i++) {
		if (!pthread_mutex_trylock(mutex))
			return;
		ptrma_cpu_relax();
	}
	pthread_mutex_lock(mutex);
}

void ptrma_lock_contended(struct ptrma_lock *lock)
{
	atomic_fetch_add_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
	if (atomic_load_explicit(&lock->gate_closed, memory_order_relaxed)) {
		pthread_mutex_lock(&lock->gate);
		pthread_mutex_unlock(&lock->gate);
	}
	spin_then_sleep(&lock->mutex);
	atomic_fetch_sub_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
}

void ptrma_lock_ahead(struct ptrma_lock *lock)
{
	if (!pthread_mutex_trylock(&lock->mutex))
		return;
	pthread_mutex_lock(&lock->gate);
	atomic_store_explicit(&lock->gate_closed, true, memory_order_relaxed);
	spin_then_sleep(&lock->mutex);
	atomic_store_explicit(&lock->gate_closed, false, memory_order_relaxed);
	pthread_mutex_unlock(&lock->gate);
}

void ptrma_cond_init(struct ptrma_cond *cond)
{
	pthread_condattr_t attr;

	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&cond->cond, &attr);
	pthread_condattr_destroy(&attr);
	cond->waiters = 0;
	cond->woken = false;
}

void ptrma_cond_destroy(struct ptrma_cond *cond)
{
	pthread_cond_destroy(&cond->cond);
}

bool ptrma_cond_wait(struct ptrma_cond *cond, struct ptrma_lock *lock, uint64_t deadline)
{
	struct timespec until = ptrma_timespec(deadline);

	if (ptrma_now() >= deadline)
		return false;
	cond->waiters++;
	cond->lock = lock;
	if (deadline == PTRMA_NEVER)
		pthread_cond_wait(&cond->cond, &lock->mutex);
	else
		pthread_cond_timedwait(&cond->cond, &lock->mutex, &until);
	cond->waiters--;
	if (cond->woken)
		atomic_fetch_sub_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
	cond->woken = false;
	return true;
}
