/* SPDX-License-Identifier: MIT */
/* Finds a peer's region or window in its directory, and fills in a handle for it. */
#include "local/attached.h"
#include "local/copy.h"
#include "local/mappings.h"
#include "local/view.h"

#include <rdma/fi_errno.h>

/* The entry may have been reused since it was found, so the caller checks what it holds. */
static bool enter_at(struct ptrma_handle *handle, struct ptrma_local_peer *peer, uint32_t index,
		     enum ptrma_entry_kind kind)
{
	assert(!ptrma_handle_is_bound(handle));
	if (!index)
		return false;
	handle->hazard = ptrma_hazard_value(peer->offered.conn_id, index);
	handle->peer = peer;
	handle->liveness = ptrma_liveness_of(peer);
	handle->entry = &peer->view.entries[index];
	handle->generation = atomic_load(&handle->entry->generation);
	handle->owner = &peer->handles;
	return handle->generation && ptrma_generation_kind(handle->generation) == kind &&
	       ptrma_handle_enter_locked(handle);
}

static bool stay_if(const struct ptrma_handle *handle, bool condition)
{
	if (!condition)
		ptrma_handle_leave(handle->peer->local, PTRMA_LOCKED_SLOT);
	return condition;
}

static bool enter(struct ptrma_handle *handle, struct ptrma_local_peer *peer, uint64_t key,
		  enum ptrma_entry_kind kind)
{
	handle->key = key;
	return enter_at(handle, peer, ptrma_directory_find(ptrma_local_view(peer), key, kind),
			kind) &&
	       stay_if(handle,
		       atomic_load_explicit(&handle->entry->key, memory_order_relaxed) == key);
}

static bool enter_range(struct ptrma_handle *handle, struct ptrma_local_peer *peer, uint64_t key,
			uint64_t addr)
{
	handle->key = key;
	return enter_at(handle, peer, ptrma_attached_find(ptrma_local_view(peer), key, addr, false),
			PTRMA_ENTRY_RANGE) &&
	       stay_if(handle, handle->entry->window_key == key);
}

bool ptrma_handle_open_area(struct ptrma_handle *handle, struct ptrma_local_peer *peer,
			    uint64_t key)
{
	if (peer->terms.local_rank >= PTRMA_LOCAL_RANKS ||
	    !enter(handle, peer, key, PTRMA_ENTRY_WINDOW))
		return false;
	handle->members = handle->entry->members;
	handle->local_rank = peer->terms.local_rank;
	/* An entry is only the peer's word, and we would fault outside the segment. */
	return stay_if(handle, ptrma_area_lines(handle->members) <
				       peer->view.count - (handle->entry - peer->view.entries));
}

/* Where the region begins in its block. */
static uint64_t lead_of(const struct ptrma_dir_entry *entry, uint64_t base)
{
	return entry->block_lead * PTRMA_BLOCK_UNIT + base % PTRMA_BLOCK_UNIT;
}

/* An entry is only the peer's word, and we would fault outside the mapping. */
static bool lies_in_block(uint64_t block, uint64_t lead, uint64_t len)
{
	return block != PTRMA_NOT_MAPPABLE && len <= ptrma_block_len(block) &&
	       lead <= ptrma_block_len(block) - len;
}

static _Atomic uint8_t *flag_of(const struct ptrma_local_peer *peer, uint64_t block)
{
	return ptrma_aliased_flag(peer->self ? peer->local->heap.file.first_page : peer->first_page,
				  ptrma_block_offset(block));
}

static bool choose_path(struct ptrma_handle *handle)
{
	struct ptrma_local_peer *peer = handle->peer;
	uint64_t block = ptrma_entry_block(handle->entry), lead;
	unsigned int paths = peer->local->shm_paths;
	struct ptrma_block_mapping *mapping;

	handle->bounds = handle->entry->bounds;
	handle->address = ptrma_generation_kind(handle->generation) == PTRMA_ENTRY_RANGE
				  ? handle->bounds.start
				  : handle->entry->base;
	handle->aliased = block == PTRMA_NOT_MAPPABLE || (block & PTRMA_BLOCK_OF_USER)
				  ? NULL
				  : flag_of(peer, block);
	lead = lead_of(handle->entry, handle->address);
	handle->unbounded = ptrma_is_unbounded(handle->address, handle->bounds.len);
	if (peer->self) {
		handle->path = PTRMA_LOCAL_SELF;
		handle->base = (char *)handle->address;
		/* A bad address would fault here. The kernel refuses it, and so does a target. */
		return !handle->unbounded;
	}
	if (lies_in_block(block, lead, handle->bounds.len) && (paths & PTRMA_SHM_MAPPED) &&
	    (mapping = ptrma_mappings_get(handle, block))) {
		handle->path = PTRMA_LOCAL_MAPPED;
		handle->base = mapping->base + lead;
		handle->owner = &mapping->handles;
		return true;
	}
	handle->path = PTRMA_LOCAL_COPY;
	handle->base = NULL;
	return paths & PTRMA_SHM_COPY;
}

bool ptrma_handle_open_region(struct ptrma_handle *handle, struct ptrma_local_peer *peer,
			      uint64_t key, uint64_t addr)
{
	return (enter(handle, peer, key, PTRMA_ENTRY_REGION) ||
		enter_range(handle, peer, key, addr)) &&
	       stay_if(handle, choose_path(handle));
}

static int map_entry(struct ptrma_local_peer *peer, const struct ptrma_dir_entry *entry,
		     struct ptrma_user_view *view)
{
	const struct ptrma_bounds bounds = entry->bounds;
	uint64_t block = ptrma_entry_block(entry), lead = lead_of(entry, entry->base);
	uint64_t offset = ptrma_block_offset(block) + lead;
	int ret;

	*view = (struct ptrma_user_view){ .len = bounds.len };
	if (!bounds.len)
		return 0;
	if (!lies_in_block(block, lead, bounds.len) || (block & PTRMA_BLOCK_OF_USER) ||
	    bounds.rights != (FI_REMOTE_READ | FI_REMOTE_WRITE))
		return -FI_EOPNOTSUPP;
	ret = ptrma_mappings_map_for_user(peer, offset, bounds.len, &view->map);
	if (ret)
		return ret;
	view->base = view->map.base + (offset - view->map.offset);
	/* The application may register this address, and atomics there take our stripes. */
	*flag_of(peer, block) = true;
	return 0;
}

int ptrma_local_map(struct ptrma_local_peer *peer, uint64_t key, struct ptrma_user_view *view)
{
	struct ptrma_handle handle = { 0 };
	int ret;

	if (peer->self)
		return -FI_EOPNOTSUPP;
	if (!enter(&handle, peer, key, PTRMA_ENTRY_REGION))
		return -FI_ENOKEY;
	ret = map_entry(peer, handle.entry, view);
	ptrma_handle_leave(peer->local, PTRMA_LOCKED_SLOT);
	return ret;
}
