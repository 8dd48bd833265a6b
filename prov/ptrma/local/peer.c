/* SPDX-License-Identifier: MIT */
/* The beginning and the end of access to a local peer. */
#include "local/copy.h"
#include "local/mappings.h"
#include "local/process.h"
#include "local/view.h"
#include "util/heavy_fence.h"
#include "util/log.h"
#include "util/memory.h"

#include <sys/mman.h>

/* Past the last local rank, a peer's locks go by frames. */
static uint16_t take_rank(struct ptrma_local *local)
{
	for (uint16_t rank = 0; rank < PTRMA_LOCAL_RANKS; rank++) {
		if (!local->rank_taken[rank]) {
			local->rank_taken[rank] = true;
			return rank;
		}
	}
	return PTRMA_NO_LOCAL_RANK;
}

void ptrma_local_peer_init(struct ptrma_local_peer *peer, struct ptrma_local *local,
			   struct ptrma_counting *counting)
{
	*peer = (struct ptrma_local_peer){
		.local = local,
		.counting = counting,
		.offered = { .guard = (uintptr_t)local->guard,
			     .cookie = local->guard ? local->guard->cookie : 0,
			     .conn_id = ptrma_process()->new_holder(),
			     .local_rank = take_rank(local),
			     .has_heavy_fence = local->has_heavy_fence },
	};
	ptrma_list_init(&peer->handles);
	ptrma_list_init(&peer->node);
	ptrma_list_init(&peer->counting_node);
}

void ptrma_local_set_flags(struct ptrma_local_peer *peer, struct ptrma_local_flags *ours,
			   struct ptrma_local_flags *theirs)
{
	peer->ours = ours;
	peer->theirs = theirs;
	atomic_store(&ours->counts_access, peer->counting->on);
	ptrma_list_append(&peer->counting->peers, &peer->counting_node);
}

void ptrma_counting_start(struct ptrma_counting *counting)
{
	struct ptrma_local_peer *peer;

	counting->on = true;
	/* seq_cst, so that it is visible before whatever tells a peer of the new counter. */
	ptrma_list_for_each (&counting->peers, peer, counting_node)
		atomic_store(&peer->ours->counts_access, true);
}

int ptrma_local_attach(struct ptrma_local_peer *peer, const int fds[PTRMA_LOCAL_FDS])
{
	if (!ptrma_view_open(peer, fds[PTRMA_FD_CONTROL]) ||
	    !(peer->stripes = ptrma_memfd_map(fds[PTRMA_FD_STRIPES], sizeof(*peer->stripes))) ||
	    !(peer->first_page = ptrma_mappings_seed(fds[PTRMA_FD_HEAP])) ||
	    !(peer->heap_seed = ptrma_mappings_seed(fds[PTRMA_FD_HEAP])))
		return -ptrma_errno();
	ptrma_list_append(&peer->local->peers, &peer->node);
	return ptrma_heap_file_identify(&peer->heap_file, fds[PTRMA_FD_HEAP]);
}

void ptrma_local_attach_self(struct ptrma_local_peer *peer, struct ptrma_local_flags *flags)
{
	peer->self = true;
	peer->control = peer->local->directory.control;
	peer->view = ptrma_directory_view(&peer->local->directory);
	peer->stripes = peer->local->stripes;
	peer->terms = peer->offered;
	ptrma_local_set_flags(peer, flags, flags);
	ptrma_list_append(&peer->local->peers, &peer->node);
}

void ptrma_local_forget_regions(struct ptrma_local_peer *peer)
{
	struct ptrma_handle *handle;

	ptrma_list_for_each (&peer->handles, handle, node) {
		if (ptrma_generation_kind(handle->generation) != PTRMA_ENTRY_WINDOW)
			ptrma_handle_unbind(handle);
	}
	ptrma_mappings_drop_all(peer);
}

/* seq_cst, as when a region is withdrawn. */
static void set_closed(struct ptrma_local_peer *peer)
{
	atomic_store(&peer->ours->closed, true);
	atomic_store(&peer->ours->counts_access, true);
}

bool ptrma_local_shut_out(struct ptrma_local_peer *peer)
{
	if (peer->self || peer->hung_up)
		return true;
	set_closed(peer);
	return !ptrma_hazard_is_set_locked(&peer->control->hazards,
					   ptrma_hazard_value(peer->terms.conn_id, 0),
					   PTRMA_HAZARD_CONN);
}

bool ptrma_local_detach(struct ptrma_local_peer *peer)
{
	ptrma_handles_unbind(&peer->handles);
	ptrma_mappings_drop_all(peer);
	peer->detached = true;
	ptrma_list_remove(&peer->counting_node);
	if (!ptrma_list_linked(&peer->node) || peer->hung_up)
		return false;
	set_closed(peer);
	if (atomic_load(&peer->theirs->lights))
		ptrma_heavy_fence_everywhere();
	return ptrma_hazard_is_set(&peer->control->hazards,
				   ptrma_hazard_value(peer->terms.conn_id, 0), PTRMA_HAZARD_CONN);
}

void ptrma_local_hung_up(struct ptrma_local_peer *peer)
{
	peer->hung_up = true;
	ptrma_stripes_recover(peer->local->stripes, peer->offered.conn_id);
}

static void unmap(void *map, size_t len)
{
	if (map)
		munmap(map, len);
}

void ptrma_local_peer_destroy(struct ptrma_local_peer *peer)
{
	assert(ptrma_list_empty(&peer->handles) && !peer->mappings);
	if (peer->offered.local_rank != PTRMA_NO_LOCAL_RANK)
		peer->local->rank_taken[peer->offered.local_rank] = false;
	ptrma_list_remove(&peer->node);
	ptrma_list_remove(&peer->counting_node);
	if (peer->self)
		return;
	ptrma_view_close(peer);
	ptrma_copy_close_pagemap(peer);
	unmap(peer->stripes, sizeof(*peer->stripes));
	unmap(peer->first_page, ptrma_page_size());
	unmap(peer->heap_seed, ptrma_page_size());
	if (peer->user_seed != MAP_FAILED)
		unmap(peer->user_seed, ptrma_page_size());
}
