/* SPDX-License-Identifier: MIT */
/*
 * Who looks at the links. Whoever calls in does. An application that polls densely gets a lease,
 * during which peers do not wake the domain's thread, and a timer does once the polls have stopped.
 * The thread sleeps, with no timeout, until a link or a timer wakes it.
 */
#ifndef PTRMA_CORE_PROGRESS_H
#define PTRMA_CORE_PROGRESS_H

#include "core/domain.h"

/* Without the mutex. Stopping waits for the thread at most `patience`, or PTRMA_NEVER. */
int ptrma_progress_start(struct ptrma_domain *domain);
void ptrma_progress_stop(struct ptrma_domain *domain, uint64_t patience);

/* An application's poll. */
void ptrma_progress_poll(struct ptrma_domain *domain);
/* The same without the mutex, unless another thread has that. */
void ptrma_progress_try_poll(struct ptrma_domain *domain);
/*
 * The same for a caller that waits for something else, and whom system calls would slow. With peers
 * on a network it polls only while requests are coming. True if one has come since its last call.
 */
bool ptrma_progress_serve(struct ptrma_domain *domain);

/*
 * Between these two the caller polls without a break, and peers do not wake the
 * thread. Unlike a lease this needs no timer, so the caller must run no code but ours meanwhile.
 */
void ptrma_progress_attend(struct ptrma_domain *domain);
void ptrma_progress_stop_attending(struct ptrma_domain *domain);

/* The application takes turns with a peer: they fetch from each other, or exchange in epochs. */
void ptrma_progress_set_mutual(struct ptrma_domain *domain);

/* Runs it at the application's next poll, or after FI_PTRMA_FLUSH_DELAY. It may wait already. */
void ptrma_progress_delay(struct ptrma_domain *domain, struct ptrma_work *work);

/* Under a lease only: runs it after FI_PTRMA_FLUSH_DELAY, or when the lease ends. */
void ptrma_progress_delay_past_polls(struct ptrma_domain *domain, struct ptrma_work *work);

/* Ends a lease, if there is one: from here on, peers wake the thread. */
void ptrma_progress_arm(struct ptrma_domain *domain);
/* For a caller that is about to sleep on `spared`, and keeps its lease. */
void ptrma_progress_arm_but(struct ptrma_domain *domain, const struct ptrma_link *spared);

/* The caller is about to sleep by its own means: delayed work runs, and the thread takes over. */
void ptrma_progress_hand_over(struct ptrma_domain *domain);

/* Whether the application sleeps for an event, or has polled for one `within` that time. */
bool ptrma_progress_is_awaited(struct ptrma_domain *domain, uint64_t within);

/*
 * At the start of a blocking call. Once the thread delivers the replies, no call has to wait, so
 * none would poll and earn the lease that spares those wake-ups.
 */
static inline void ptrma_progress_keep_pace(struct ptrma_domain *domain)
{
	if (domain->progress.has_delivered)
		ptrma_progress_poll(domain);
}

struct ptrma_wait {
	struct ptrma_cond *cond;
	uint64_t deadline;
	uint64_t
		timeout; /* 0, or the run time at which to give up; `deadline` is then 0 at first */
	bool expects;	 /* a reply soon, although no operation is outstanding */
	bool interruptible; /* by a signal handler, which then counts as the deadline */
	/* May be NULL. Called once, a step before the first sleep, and then set to NULL. */
	void (*before_sleep)(struct ptrma_wait *wait);
	/* The rest is 0 at first. */
	bool interrupted;
	uint64_t began, spin_end;
	unsigned int slow_before;
};

/*
 * One step of a blocking call, to be repeated until what it waits for holds; false at the deadline.
 * Whoever makes that hold wakes `cond`. May sleep without the mutex.
 */
bool ptrma_progress_wait(struct ptrma_domain *domain, struct ptrma_wait *wait);

#endif
