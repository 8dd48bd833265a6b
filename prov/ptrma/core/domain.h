/* SPDX-License-Identifier: MIT */
/* A domain's links, regions and pending work. One mutex guards them, and every call needs it. */
#ifndef PTRMA_CORE_DOMAIN_H
#define PTRMA_CORE_DOMAIN_H

#include "core/channel.h"
#include "core/peer.h"
#include "link/link.h"
#include "util/spin.h"

/* The state of progress.c and wait.c. */
struct ptrma_progress {
	pthread_t thread;
	atomic_bool stop;
	_Atomic uint64_t wakeups;
	uint64_t last_poll, mutual_until;
	uint64_t dense_for;
	unsigned int untimed_polls;
	bool did_work; /* the present poll has done something that may take long */
	bool leased;
	bool after_gap;	    /* the next lease would be the first since a gap in the polls */
	bool for_one_wait;  /* the present lease ends with the application's wait for a reply */
	bool has_delivered; /* the thread has completed an operation since the last poll */
	bool attended;	    /* a caller polls for a moment, so peers wake nobody */
	struct ptrma_timer lease_timer; /* wakes the thread unless polls keep putting it off */
	struct ptrma_list delayed;
	struct ptrma_list leased_work;	/* delayed work that polls leave until it is due */
	struct ptrma_timer delay_timer; /* off under a lease, whose end is soon enough */
	uint64_t last_request;
	/* For ptrma_progress_serve(), which reads the first without the mutex. */
	atomic_bool is_costly; /* a poll would take system calls, and no peer has asked of late */
	uint64_t requests_seen, seen_at;
	bool skips_serve; /* its next call does not poll */
	struct ptrma_spin_record thread_spin, wait_spin;
	unsigned int sleepers; /* in blocking calls */
	bool handed_over; /* the application sleeps by its own means, and has not polled since */
	unsigned int slow_replies; /* in a row, to blocking calls */
	/* One blocking call may sleep on this link's descriptor, and on `wake_fd`. It may be NULL.
	 */
	struct ptrma_link *input;
	int wake_fd;
	bool sleeps_on_input;
};

/* A lock that is taken under the domain's mutex, and also without it. */
struct ptrma_inner_lock {
	struct ptrma_lock lock;
	struct ptrma_list node;
};

struct ptrma_domain {
	struct ptrma_lock lock;
	struct ptrma_link_env env;
	struct ptrma_link *polled[PTRMA_LINK_COUNT + 1]; /* those with a poll(), then NULL */
	struct ptrma_progress progress;
	struct ptrma_channel_upcalls *channel;
	struct ptrma_peers peers;
	struct ptrma_list eps, inner_locks;
	/* Lists of struct ptrma_work. The first two are empty whenever the mutex is free. */
	struct ptrma_list ready;    /* connections with something to do */
	struct ptrma_list deferred; /* the upper layer's; it runs when no connection is ready */
	struct ptrma_list stalled;  /* connections to try again at the next poll */
	struct ptrma_list batches;  /* of queues; see batch.h */
	struct ptrma_work batch_delay;
	struct ptrma_cond drained; /* a context that is closing may have nothing left to wait for */
	size_t outstanding;	   /* operations posted and not complete */
	uint64_t requests;	   /* ever received */
	size_t remote_streams;	   /* whose links poll by system calls */
	size_t input_streams;	   /* of the link `progress.input` */
	bool impatient; /* at exit: a close gives up at the timeout, even on a connected peer */
	unsigned int generation;
	struct ptrma_list node; /* among the process's domains */
};

/* Without the mutex. A forked child lacks the thread, the descriptors and perhaps the mutex. */
bool ptrma_domain_inherited(const struct ptrma_domain *domain);

/* Looks at every link once and acts on what it finds; true if there was anything. */
bool ptrma_domain_poll(struct ptrma_domain *domain, uint64_t now);
/* The same after a change to PTRMA_ASLEEP, for what has come without waking the thread. */
void ptrma_domain_poll_armed(struct ptrma_domain *domain, uint64_t now);
void ptrma_domain_set_poll_state_but(struct ptrma_domain *domain, enum ptrma_poll_state poll_state,
				     const struct ptrma_link *spared);

static inline void ptrma_domain_set_poll_state(struct ptrma_domain *domain,
					       enum ptrma_poll_state poll_state)
{
	ptrma_domain_set_poll_state_but(domain, poll_state, NULL);
}

void ptrma_domain_run_work(struct ptrma_domain *domain);

/* Runs what upcalls and other calls have only queued. Call it before releasing the mutex. */
static inline void ptrma_domain_drain(struct ptrma_domain *domain)
{
	assert(ptrma_lock_held(&domain->lock));
	if (!ptrma_list_empty(&domain->ready) || !ptrma_list_empty(&domain->deferred))
		ptrma_domain_run_work(domain);
}

#endif
