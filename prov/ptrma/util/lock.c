/* SPDX-License-Identifier: MIT */
#include "util/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

/* About a microsecond: most holders are done by then, and sleeping costs far more. */
#define SPINS 32
/* The release of a leaf can miss a sleeper, which therefore looks again after this long. */
#define LEAF_NAP (200 * PTRMA_US)

void ptrma_lock_init(struct ptrma_lock *lock)
{
	atomic_init(&lock->state, PTRMA_LOCK_FREE);
	pthread_mutex_init(&lock->gate, NULL);
	atomic_init(&lock->gate_closed, false);
	atomic_init(&lock->callers_waiting, 0);
	atomic_init(&lock->holder, 0);
}

void ptrma_lock_destroy(struct ptrma_lock *lock)
{
	pthread_mutex_destroy(&lock->gate);
}

PTRMA_OUT_OF_LINE void ptrma_lock_wake(struct ptrma_lock *lock)
{
	syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* `nap` bounds one sleep, or is NULL. Whoever has slept answers for other sleepers. */
static bool take_or_sleep(struct ptrma_lock *lock, const struct timespec *nap)
{
	if (atomic_exchange_explicit(&lock->state, PTRMA_LOCK_AWAITED, memory_order_acquire) ==
	    PTRMA_LOCK_FREE) {
		ptrma_lock_set_holder(lock, true);
		return true;
	}
	syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE, PTRMA_LOCK_AWAITED, nap, NULL, 0);
	return false;
}

static void spin_then_sleep(struct ptrma_lock *lock, const struct timespec *nap)
{
	for (int i = 0; i < SPINS; i++) {
		if (ptrma_lock_try(lock))
			return;
		ptrma_cpu_relax();
	}
	while (!take_or_sleep(lock, nap))
		;
}

PTRMA_OUT_OF_LINE void ptrma_lock_contended(struct ptrma_lock *lock)
{
	atomic_fetch_add_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
	if (atomic_load_explicit(&lock->gate_closed, memory_order_relaxed)) {
		pthread_mutex_lock(&lock->gate);
		pthread_mutex_unlock(&lock->gate);
	}
	spin_then_sleep(lock, NULL);
	atomic_fetch_sub_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
}

PTRMA_OUT_OF_LINE void ptrma_leaf_lock_contended(struct ptrma_lock *lock)
{
	const struct timespec nap = ptrma_timespec(LEAF_NAP);

	spin_then_sleep(lock, &nap);
}

void ptrma_lock_ahead(struct ptrma_lock *lock)
{
	if (ptrma_lock_try(lock))
		return;
	pthread_mutex_lock(&lock->gate);
	atomic_store_explicit(&lock->gate_closed, true, memory_order_relaxed);
	spin_then_sleep(lock, NULL);
	atomic_store_explicit(&lock->gate_closed, false, memory_order_relaxed);
	pthread_mutex_unlock(&lock->gate);
}

bool ptrma_lock_at_exit(struct ptrma_lock *lock, uint64_t patience)
{
	const struct timespec nap = ptrma_timespec(PTRMA_RUN_TIME_TICK);

	for (uint64_t timeout = ptrma_run_time() + patience; !take_or_sleep(lock, &nap);) {
		if (ptrma_run_time() >= timeout)
			return false;
	}
	return true;
}

bool ptrma_lock_within(pthread_mutex_t *mutex, uint64_t patience)
{
	const uint64_t timeout = ptrma_run_time() + patience;

	do {
		const struct timespec until =
			ptrma_wall_clock_in(ptrma_min(patience, PTRMA_RUN_TIME_TICK));

		if (!pthread_mutex_timedlock(mutex, &until))
			return true;
	} while (ptrma_run_time() < timeout);
	return false;
}

/* True if a signal handler has ended the sleep. `until` may be NULL. */
static bool sleep_on(struct ptrma_cond *cond, struct ptrma_lock *lock, const struct timespec *until)
{
	uint32_t wakes = cond->wakes;
	bool interrupted;

	cond->sleepers++;
	cond->lock = lock;
	ptrma_unlock(lock);
	/* A wake-up from here on changes the count, and the kernel then does not sleep. */
	interrupted = syscall(SYS_futex, &cond->wakes, FUTEX_WAIT_BITSET_PRIVATE, wakes, until,
			      NULL, FUTEX_BITSET_MATCH_ANY) &&
		      errno == EINTR;
	spin_then_sleep(lock, NULL);
	if (cond->wakes == wakes)
		cond->sleepers--;
	else
		atomic_fetch_sub_explicit(&lock->callers_waiting, 1, memory_order_relaxed);
	return interrupted;
}

bool ptrma_cond_wait(struct ptrma_cond *cond, struct ptrma_lock *lock, uint64_t deadline)
{
	const struct timespec until = ptrma_timespec(deadline);

	if (ptrma_now() >= deadline)
		return false;
	sleep_on(cond, lock, deadline == PTRMA_NEVER ? NULL : &until);
	return true;
}

int ptrma_cond_wait_interruptible(struct ptrma_cond *cond, struct ptrma_lock *lock,
				  uint64_t deadline)
{
	/* Even PTRMA_NEVER, as the kernel resumes a sleep without a time after SA_RESTART. */
	const struct timespec until = ptrma_timespec(deadline);

	if (ptrma_now() >= deadline)
		return -ETIMEDOUT;
	return sleep_on(cond, lock, &until) ? -EINTR : 0;
}

PTRMA_OUT_OF_LINE void ptrma_cond_wake_sleepers(struct ptrma_cond *cond)
{
	if (cond->wake_fd)
		eventfd_write(*cond->wake_fd, 1);
	cond->wake_fd = NULL;
	if (!cond->sleepers)
		return;
	assert(ptrma_lock_held(cond->lock));
	atomic_fetch_add_explicit(&cond->lock->callers_waiting, cond->sleepers,
				  memory_order_relaxed);
	cond->sleepers = 0;
	cond->wakes++;
	syscall(SYS_futex, &cond->wakes, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}
