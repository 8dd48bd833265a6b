/* SPDX-License-Identifier: MIT */
/*
 * Who looks at the links. Whoever calls in does. An application that polls densely gets a lease,
 * under which nothing wakes the domain's thread but a check that the lease still holds. Otherwise
 * the thread sleeps, with no timeout, until a link or a timer wakes it.
 */
#ifndef PTRMA_CORE_PROGRESS_H
#define PTRMA_CORE_PROGRESS_H

#include "util/lock.h"
#include "util/loop.h"

struct ptrma_domain;

/* Work that is held back in the hope of company. */
struct ptrma_delayed {
	void (*run)(struct ptrma_delayed *delayed);
	struct ptrma_list node;
	uint64_t due;
};

struct ptrma_progress {
	pthread_t thread;
	atomic_bool stop;
	_Atomic uint64_t wakeups;
	/* Written under the lock. The thread also reads it without, to leave a busy poller alone.
	 */
	_Atomic uint64_t last_poll;
	uint64_t dense_for;
	unsigned int untimed_polls;
	bool did_work; /* the present poll has done something that may take long */
	bool leased;
	bool after_gap,
		for_one_wait; /* the next lease would be the first since one; this lease is */
	struct ptrma_timer
		first_check; /* of a lease that began during the thread's endless sleep */
	bool checking;	     /* the thread's present sleep ends in time to check a lease */
	struct ptrma_list delayed;
	struct ptrma_timer delay_timer; /* off under a lease, whose end is soon enough */
	uint64_t last_request;
	unsigned int spin_skips, spin_penalty;
	unsigned int slow_answers; /* in a row, to blocking calls */
};

/* Without the lock. Stopping waits for the thread at most `patience`, which may be PTRMA_NEVER. */
int ptrma_progress_start(struct ptrma_domain *domain);
void ptrma_progress_stop(struct ptrma_domain *domain, uint64_t patience);

/* An application's poll. */
void ptrma_progress_poll(struct ptrma_domain *domain);

/* Runs it at the application's next poll, or after FI_PTRMA_FLUSH_DELAY. Harmless if it waits
 * already. */
void ptrma_progress_delay(struct ptrma_domain *domain, struct ptrma_delayed *delayed);

/* The caller is about to sleep by its own means: what was held back leaves, and the thread takes
 * over. */
void ptrma_progress_hand_over(struct ptrma_domain *domain);

struct ptrma_wait {
	struct ptrma_cond *cond;
	uint64_t deadline;
	bool expects;	    /* an answer soon, although no operation is outstanding */
	bool interruptible; /* by a signal handler, which then counts as the deadline */
	/* The rest is 0 at first. */
	bool interrupted;
	uint64_t began, spin_end;
	unsigned int slow_before;
};

/*
 * One step of a blocking call, to be repeated until what it waits for holds; false at the deadline.
 * Whoever makes that hold wakes `cond`. May sleep without the lock.
 */
bool ptrma_progress_wait(struct ptrma_domain *domain, struct ptrma_wait *wait);

#endif
