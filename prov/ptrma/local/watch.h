/* SPDX-License-Identifier: MIT */
/*
 * Whether a local peer's events must wake this domain's thread. They must while a CQ or a counter
 * is watched: by a sleeping thread, a wait object or a triggered operation. Otherwise they stay in
 * their ring until the application looks. tests/model/event.pml checks this.
 */
#ifndef PTRMA_LOCAL_WATCH_H
#define PTRMA_LOCAL_WATCH_H

#include "local/local.h"

/* With the mutex, when one CQ or counter begins or ceases to be watched. */
static inline void ptrma_local_watch(struct ptrma_local *local, bool begins)
{
	_Atomic uint32_t *watch = &local->directory.control->watch;

	assert(ptrma_lock_held(local->lock) && (begins || local->watched));
	if (begins ? local->watched++ : --local->watched)
		return;
	/* seq_cst: a peer that missed the watch has left its mark, and its event before that. */
	if (atomic_exchange(watch, begins ? PTRMA_WATCHED : 0) == PTRMA_UNANNOUNCED && begins)
		ptrma_loop_kick(local->loop);
}

/* For a peer that is asleep, after an event and a full fence. After false, the peer will look. */
static inline bool ptrma_local_peer_watches(const struct ptrma_local_peer *peer)
{
	uint32_t watch = atomic_load(&peer->control->watch);

	/* Only the first event writes, so that origins do not pass the cache line about. */
	if (!watch)
		watch = atomic_fetch_or(&peer->control->watch, PTRMA_UNANNOUNCED);
	return watch & PTRMA_WATCHED;
}

#endif
