/* SPDX-License-Identifier: MIT */
/* An origin's way into a peer's region: choosing the path, and keeping the region open meanwhile.
 */

#include "link/shm/shm.h"

/* Past this, one copy by the kernel beats two through the ring. An atomic would take it two. */
#define RING_MAX (8 * PTRMA_KIB)

static bool ring_is_better(const struct shm_stream *shm, const struct ptrma_access *access)
{
	return (access->total <= RING_MAX || access->atomic) &&
	       (shm->stream.link->env->params.shm_paths & PTRMA_SHM_RING) && shm_peer_polls(shm);
}

/* An entry is only the peer's word, and we would fault outside the mapping. */
static bool lies_in_block(uint64_t block, uint64_t lead, uint64_t len)
{
	return block != SHM_NOT_MAPPABLE && len <= shm_block_len(block) &&
	       lead <= shm_block_len(block) - len;
}

/* Relaxed, as in ptrma_region_aliased(). */
static uint32_t aliasing_of(const struct shm_entry *entry)
{
	return atomic_load_explicit(&entry->aliasing, memory_order_relaxed);
}

/* If we cannot tell, the owner finds out when it gets the frame. */
PTRMA_OUT_OF_LINE static void find_aliasing(const struct shm_stream *shm, struct shm_entry *entry)
{
	uint32_t unknown = PTRMA_ALIASING_UNKNOWN;

	atomic_compare_exchange_strong(&entry->aliasing, &unknown,
				       ptrma_aliasing_of(shm->pid, entry->base, entry->bounds.len));
}

static _Atomic uint8_t *flag_of(const struct shm_stream *shm, uint64_t block)
{
	return ptrma_aliased_flag(shm->heap, shm_block_offset(block));
}

static bool block_aliased(const struct shm_stream *shm, uint64_t block)
{
	return atomic_load_explicit(flag_of(shm, block), memory_order_relaxed);
}

/* A read and a write by the kernel do not exclude an atomic through a second mapping. */
static bool atomics_may_copy(const struct shm_stream *shm, struct shm_entry *entry)
{
	if (shm_block_of(entry) != SHM_NOT_MAPPABLE)
		return !block_aliased(shm, shm_block_of(entry));
	if (aliasing_of(entry) == PTRMA_ALIASING_UNKNOWN)
		find_aliasing(shm, entry);
	return aliasing_of(entry) == PTRMA_NOT_ALIASED;
}

static bool choose_path(struct shm_stream *shm, struct shm_entry *entry,
			const struct ptrma_access *access, struct ptrma_view *view)
{
	unsigned int paths = shm->stream.link->env->params.shm_paths;
	const struct ptrma_bounds bounds = entry->bounds;
	uint64_t block = shm_block_of(entry), lead = shm_lead_of(entry);
	uint64_t offset = access->addr - bounds.start;

	if (ptrma_bounds_check(&bounds, access->addr, access->len, access->rights))
		return false;
	view->address = entry->base + offset;
	view->stripes = shm->stripes;
	view->holder = shm->terms.holder;
	if (lies_in_block(block, lead, bounds.len) && (paths & PTRMA_SHM_MAPPED) &&
	    (block == shm->last_block || ptrma_shm_reach_block(shm, block, access->key))) {
		view->path = PTRMA_PATH_SHM_MAPPED;
		view->local = shm->last_base + lead + offset;
		view->aliased = access->atomic && block_aliased(shm, block);
		return true;
	}
	if (ring_is_better(shm, access))
		return false;
	view->path = PTRMA_PATH_SHM_COPY;
	view->local = NULL;
	return (paths & PTRMA_SHM_COPY) && ptrma_shm_can_copy(shm) &&
	       (!access->atomic || atomics_may_copy(shm, entry));
}

bool ptrma_shm_hung_up(struct ptrma_stream *stream)
{
	const struct shm_stream *shm = shm_stream_of(stream);

	return atomic_load(&shm->theirs->closed) ||
	       (atomic_load_explicit(&shm->control->life, memory_order_relaxed) & FUTEX_OWNER_DIED);
}

/* Marks an entry, and gives its `live`. NULL leaves no mark. */
static struct shm_entry *enter(struct shm_stream *shm, uint32_t index, uint64_t key, bool lockword,
			       uint32_t *live)
{
	struct shm_entry *entry = &shm->control->entries[index];

	if (!index)
		return NULL;
	/*
	 * Mark, then look. The owner withdraws or closes, then looks at the mark; all are seq_cst.
	 * The entry may have been reused before the mark, hence the key again.
	 */
	atomic_store(&shm->ours->hazard, index);
	*live = atomic_load(&entry->live);
	if (*live && (*live > SHM_LIVE_REGION) == lockword && !ptrma_shm_hung_up(&shm->stream) &&
	    atomic_load_explicit(&entry->key, memory_order_relaxed) == key)
		return entry;
	ptrma_shm_direct_end(&shm->stream);
	return NULL;
}

PTRMA_SPECIALIZED bool ptrma_shm_direct_begin(struct ptrma_stream *stream,
					      const struct ptrma_access *access,
					      struct ptrma_view *view)
{
	struct shm_stream *shm = shm_stream_of(stream);
	uint32_t live;
	uint32_t index =
		shm->terms.counts_access ? 0 : ptrma_shm_lookup(shm->control, access->key, false);
	struct shm_entry *entry = &shm->control->entries[index];

	/* Frames are always right, so this needs no mark. */
	if (!index || (shm_block_of(entry) == SHM_NOT_MAPPABLE && ring_is_better(shm, access)))
		return false;
	entry = enter(shm, index, access->key, false, &live);
	if (entry && choose_path(shm, entry, access, view))
		return true;
	ptrma_shm_direct_end(stream);
	return false;
}

static int map_entry(struct shm_stream *shm, struct shm_entry *entry, struct ptrma_user_view *view)
{
	const struct ptrma_bounds bounds = entry->bounds;
	uint64_t block = shm_block_of(entry), lead = shm_lead_of(entry);
	uint64_t offset = shm_block_offset(block) + lead;
	int ret;

	*view = (struct ptrma_user_view){ .len = bounds.len };
	if (!bounds.len)
		return 0;
	if (!lies_in_block(block, lead, bounds.len) ||
	    bounds.rights != (FI_REMOTE_READ | FI_REMOTE_WRITE))
		return -FI_EOPNOTSUPP;
	ret = ptrma_shm_map_for_user(shm, offset, bounds.len, &view->map);
	if (ret)
		return ret;
	view->base = view->map.base + (offset - view->map.offset);
	/* The application may register this address, and atomics there take our stripes. */
	*flag_of(shm, block) = true;
	return 0;
}

int ptrma_shm_map(struct ptrma_stream *stream, uint64_t key, struct ptrma_user_view *view)
{
	struct shm_stream *shm = shm_stream_of(stream);
	uint32_t live;
	struct shm_entry *entry =
		enter(shm, ptrma_shm_lookup(shm->control, key, false), key, false, &live);
	int ret = entry ? map_entry(shm, entry, view) : -FI_ENOKEY;

	ptrma_shm_direct_end(stream);
	return ret;
}

PTRMA_SPECIALIZED bool ptrma_shm_lockword_begin(struct ptrma_stream *stream, uint64_t key,
						struct ptrma_lockword_view *view)
{
	struct shm_stream *shm = shm_stream_of(stream);
	struct shm_entry *entry;

	if (!view->place && shm->terms.local_rank < PTRMA_LOCAL_RANKS)
		view->place = ptrma_shm_lookup(shm->control, key, true);
	entry = enter(shm, view->place, key, true, &view->generation);
	view->lockword = entry ? &entry->lockword : NULL;
	view->local_rank = shm->terms.local_rank;
	return entry;
}

/* Release: our accesses are over before the owner's fi_close() returns. */
void ptrma_shm_direct_end(struct ptrma_stream *stream)
{
	atomic_store_explicit(&shm_stream_of(stream)->ours->hazard, 0, memory_order_release);
}
