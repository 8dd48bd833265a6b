/* SPDX-License-Identifier: MIT */
/*
 * Who looks at the links. Whoever calls in does. An application that polls densely gets a lease,
 * under which nothing wakes the domain's thread but a check that the lease still holds. Otherwise
 * the thread sleeps, with no timeout, until a link or a timer wakes it.
 */
#ifndef PTRMA_ENGINE_PROGRESS_H
#define PTRMA_ENGINE_PROGRESS_H

#include "base/lock.h"

struct ptrma_engine;

struct ptrma_progress {
	pthread_t thread;
	atomic_bool stop;
	_Atomic uint64_t wakeups;
	/* Written under the lock. The thread also reads it without, to leave a busy poller alone.
	 */
	_Atomic uint64_t last_poll;
	uint64_t dense_for;
	bool leased;
	bool checking; /* the thread's present sleep ends in time to check a lease */
	uint64_t last_request;
	unsigned int linger_skips, linger_penalty;
};

/* Without the lock. Stopping waits for the thread at most `patience`, which may be PTRMA_NEVER. */
int ptrma_progress_start(struct ptrma_engine *engine);
void ptrma_progress_stop(struct ptrma_engine *engine, uint64_t patience);

/* An application's poll. */
void ptrma_progress_poll(struct ptrma_engine *engine);

struct ptrma_wait {
	struct ptrma_cond *cond;
	uint64_t deadline;
	uint64_t spin_end; /* 0 at first */
};

/*
 * One step of a blocking call, to be repeated until what it waits for holds; false at the deadline.
 * Whoever makes that hold wakes `cond`. May sleep without the lock.
 */
bool ptrma_progress_wait(struct ptrma_engine *engine, struct ptrma_wait *wait);

#endif
