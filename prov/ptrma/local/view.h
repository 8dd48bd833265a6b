/* SPDX-License-Identifier: MIT */
/*
 * A peer's directory is mapped only as far as the peer has used it, since the whole takes 32 MiB of
 * address space. When it has grown, it is mapped once more, at least twice as long. Earlier
 * mappings stay, because handles point into them. All calls need the domain's mutex.
 */
#ifndef PTRMA_LOCAL_VIEW_H
#define PTRMA_LOCAL_VIEW_H

#include "local/local.h"

/* Sets `control` and `view`, from the peer's control segment. False, with errno set. */
bool ptrma_view_open(struct ptrma_local_peer *peer, int fd);
/* Also after a failure, or without an open. */
void ptrma_view_close(struct ptrma_local_peer *peer);
/* If there is no room the view stays, and what lies past it is reached by frames. */
void ptrma_view_extend(struct ptrma_local_peer *peer, uint32_t count);
/* The peer's staging buffer, which is mapped at the first call; or NULL. */
const char *ptrma_view_staging(struct ptrma_local_peer *peer);

static inline struct ptrma_dir_view ptrma_local_view(struct ptrma_local_peer *peer)
{
	uint32_t count = atomic_load_explicit(&peer->control->entry_count, memory_order_relaxed);

	if (PTRMA_UNLIKELY(count > peer->view.count))
		ptrma_view_extend(peer, count);
	return peer->view;
}

#endif
