/* SPDX-License-Identifier: MIT */
/* A domain's engine: its links, regions and progress. Calls need the lock unless they say so. */
#ifndef PTRMA_CORE_DOMAIN_H
#define PTRMA_CORE_DOMAIN_H

#include "core/control.h"
#include "core/peer.h"
#include "core/progress.h"
#include "link/link.h"

struct ptrma_domain {
	struct ptrma_lock lock;
	struct ptrma_link_env env;
	struct ptrma_link
		*polled[PTRMA_LINK_COUNT + 1]; /* the links that have a poll(), then NULL */
	struct ptrma_progress progress;
	struct ptrma_control_upcalls *control;
	struct ptrma_peers peers;
	struct ptrma_list eps;
	struct ptrma_list ready; /* peers with something to do; empty whenever the lock is free */
	struct ptrma_list deferred; /* the upper layer's struct ptrma_delayed, run with those */
	struct ptrma_list stalled;  /* peers to try again at the next poll */
	size_t outstanding;	    /* operations posted and not complete */
	uint64_t requests;	    /* ever received */
	bool impatient; /* at exit: a close gives up at the timeout, even on a connected peer */
	unsigned int generation;
	struct ptrma_list node; /* among the process's engines */
};

/* These three without the lock. */
int ptrma_domain_open(struct ptrma_domain *domain, struct ptrma_control_upcalls *control);
void ptrma_domain_close(struct ptrma_domain *domain);
/* At exit: stops the threads of domains that are still open, and writes their statistics. */
void ptrma_domains_abandon(void);

/* In a forked child the thread, the descriptors and perhaps the lock are gone. Without the lock. */
bool ptrma_domain_inherited(const struct ptrma_domain *domain);

/* Looks at every link once and acts on what it finds; true if there was anything. */
bool ptrma_domain_poll(struct ptrma_domain *domain, uint64_t now);
void ptrma_domain_set_poll_state(struct ptrma_domain *domain, enum ptrma_poll_state poll_state);

void ptrma_domain_run_ready(struct ptrma_domain *domain);

static inline void ptrma_domain_drain(struct ptrma_domain *domain)
{
	if (!ptrma_list_empty(&domain->ready) || !ptrma_list_empty(&domain->deferred))
		ptrma_domain_run_ready(domain);
}

int ptrma_domain_add_region(struct ptrma_domain *domain, struct ptrma_region *region);
/* False while a peer is still inside, on some link. */
bool ptrma_domain_withdraw(struct ptrma_domain *domain, struct ptrma_region *region);
/* May sleep without the lock. After -FI_EBUSY the region is out of reach, and this may be repeated.
 */
int ptrma_domain_remove_region(struct ptrma_domain *domain, struct ptrma_region *region);
/* From now on every remote write to the region is reported with `counter`. Errors as above. */
int ptrma_domain_count_region(struct ptrma_domain *domain, struct ptrma_region *region,
			      void *counter);

#endif
