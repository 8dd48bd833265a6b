/* SPDX-License-Identifier: MIT */
/* A domain's engine: its links, regions and progress. Calls need the lock unless they say so. */
#ifndef PTRMA_CORE_DOMAIN_H
#define PTRMA_CORE_DOMAIN_H

#include "core/control.h"
#include "core/peer.h"
#include "core/progress.h"
#include "link/link.h"

struct ptrma_engine {
	struct ptrma_lock lock;
	struct ptrma_link_env env;
	struct ptrma_link
		*polled[PTRMA_LINK_COUNT + 1]; /* the links that have a poll(), then NULL */
	struct ptrma_progress progress;
	struct ptrma_control_upcalls *control;
	struct ptrma_sources sources;
	struct ptrma_list ports;
	struct ptrma_list ready;   /* peers with something to do; empty whenever the lock is free */
	struct ptrma_list chores;  /* the upper layer's struct ptrma_delayed, run with those */
	struct ptrma_list stalled; /* peers to try again at the next poll */
	size_t outstanding;	   /* operations posted and not complete */
	uint64_t requests;	   /* ever received */
	bool impatient; /* at exit: a close gives up at the timeout, even on a connected peer */
	unsigned int generation;
	struct ptrma_list node; /* among the process's engines */
};

/* These three without the lock. */
int ptrma_engine_open(struct ptrma_engine *engine, struct ptrma_control_upcalls *control);
void ptrma_engine_close(struct ptrma_engine *engine);
/* At exit: stops the threads of domains that are still open, and writes their statistics. */
void ptrma_engines_abandon(void);

/* In a forked child the thread, the descriptors and perhaps the lock are gone. Without the lock. */
bool ptrma_engine_inherited(const struct ptrma_engine *engine);

/* Looks at every link once and acts on what it finds; true if there was anything. */
bool ptrma_engine_poll(struct ptrma_engine *engine, uint64_t now);
void ptrma_engine_attend(struct ptrma_engine *engine, enum ptrma_attention attention);

void ptrma_engine_run_ready(struct ptrma_engine *engine);

static inline void ptrma_engine_settle(struct ptrma_engine *engine)
{
	if (!ptrma_list_empty(&engine->ready) || !ptrma_list_empty(&engine->chores))
		ptrma_engine_run_ready(engine);
}

int ptrma_engine_add_region(struct ptrma_engine *engine, struct ptrma_region *region);
/* False while a peer is still inside, on some link. */
bool ptrma_engine_withdraw(struct ptrma_engine *engine, struct ptrma_region *region);
/* May sleep without the lock. After -FI_EBUSY the region is out of reach, and this may be repeated.
 */
int ptrma_engine_remove_region(struct ptrma_engine *engine, struct ptrma_region *region);
/* From now on every remote write to the region is reported with `counter`. Errors as above. */
int ptrma_engine_count_region(struct ptrma_engine *engine, struct ptrma_region *region,
			      void *counter);

#endif
