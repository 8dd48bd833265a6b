/* SPDX-License-Identifier: MIT */
/*
 * lock_all by one message. A window's first member, its home, caches a shared lock on every member.
 * While it has them all, a caller needs only a shared lock of the home's own queue. A member on
 * which somebody waits recalls its share, which is an exclusive request in that queue: it is
 * granted once the callers have unlocked, and no new one passes it. A caller that the home cannot
 * serve at once locks the members itself. So a share waits for nothing but callers that hold all,
 * and the order of locks is that of lock_all.c. tests/model/home.pml checks this.
 */
#ifndef PTRMA_SYNC_HOME_H
#define PTRMA_SYNC_HOME_H

#include "sync/window.h"

struct ptrma_home {
	struct ptrma_lock_queue queue;
	struct ptrma_lockword lockword; /* which no peer sees */
	struct ptrma_list pending;	/* requests that wait for the members' answers */
	uint32_t missing, unanswered;	/* shares */
	uint8_t shares[];		/* each an enum share, by rank */
};

/* The home's side. NULL without memory. */
struct ptrma_home *ptrma_home_get(struct ptrma_window *window);
/* Asks for the missing shares, unless answers are still due. The service runs after the last. */
void ptrma_home_ask(struct ptrma_window *window);
/* The member has recalled its share, or may have died. */
void ptrma_home_forget(struct ptrma_home *home, uint32_t rank);

/* Gives back what a closing window has cached as the home, and recalls its own share. */
void ptrma_home_close(struct ptrma_window *window);

/* A member's side. The first returns the answer for the home. */
enum ptrma_status ptrma_share_cache(struct ptrma_window *window);
void ptrma_share_uncache(struct ptrma_window *window);
/* For a new window, whose key may have had one of which the home still counts on the share. */
void ptrma_share_inherit(struct ptrma_window *window);
/* Harmless if none is cached. True if it has failed at once, which has freed the lock. */
bool ptrma_share_recall(struct ptrma_window *window);

#endif
