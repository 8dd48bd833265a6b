/* SPDX-License-Identifier: MIT */
/*
 * The hash table in which a domain publishes its regions and lock words. Peers read it without a
 * lock. One that is led astray by a change simply finds nothing and sends a frame, so a miss is
 * always safe.
 */

#include "link/shm/shm.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define ENTRIES_AT_ONCE 256
#define MAX_CHAIN 64

int ptrma_shm_directory_open(struct shm_directory *directory)
{
	int fd = ptrma_memfd_create("ptrma-board", sizeof(struct ptrma_control_segment));
	int ret = fd < 0 ? fd
			 : ptrma_memfd_reserve(fd, 0,
					       offsetof(struct ptrma_control_segment, entries));

	*directory = (struct shm_directory){ .fd = fd, .issued = 1 };
	if (!ret)
		ret = ptrma_memfd_reserve(fd, offsetof(struct ptrma_control_segment, buckets),
					  sizeof(directory->control->buckets));
	if (!ret &&
	    !(directory->control = ptrma_memfd_map(fd, sizeof(struct ptrma_control_segment))))
		ret = -ptrma_errno();
	if (ret)
		ptrma_fd_close(&directory->fd);
	return ret;
}

void ptrma_shm_directory_close(struct shm_directory *directory)
{
	munmap(directory->control, sizeof(*directory->control));
	ptrma_fd_close(&directory->fd);
	free(directory->spare);
}

static _Atomic uint32_t *bucket_of(struct ptrma_control_segment *control, uint64_t key)
{
	/* Keys are counters or pointers; multiplying by 2^64 over the golden ratio spreads both. */
	return &control->buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 48) % SHM_BUCKETS];
}

/* The link in the chain that leads to the key's entry, and that entry. */
static _Atomic uint32_t *find_link(struct ptrma_control_segment *control, uint64_t key,
				   bool lockword, uint32_t *index)
{
	_Atomic uint32_t *link = bucket_of(control, key);

	for (int steps = 0; steps <= MAX_CHAIN; steps++) {
		struct shm_entry *entry;

		*index = atomic_load_explicit(link, memory_order_acquire);
		if (!*index || *index >= SHM_ENTRIES)
			break;
		entry = &control->entries[*index];
		if (atomic_load_explicit(&entry->key, memory_order_relaxed) == key &&
		    (atomic_load_explicit(&entry->live, memory_order_relaxed) > SHM_LIVE_REGION) ==
			    lockword)
			return link;
		/* The last entry that a search reaches stays the last. */
		if (steps < MAX_CHAIN)
			link = &entry->next;
	}
	*index = 0;
	return link;
}

PTRMA_SPECIALIZED uint32_t ptrma_shm_lookup(struct ptrma_control_segment *control, uint64_t key,
					    bool lockword)
{
	uint32_t index;

	find_link(control, key, lockword, &index);
	return index;
}

static bool grow(struct shm_directory *directory)
{
	const size_t entry = sizeof(struct shm_entry);
	uint32_t *spare;

	if (directory->reserved == SHM_ENTRIES)
		return false;
	spare = realloc(directory->spare, (directory->reserved + ENTRIES_AT_ONCE) * sizeof(*spare));
	if (!spare)
		return false;
	directory->spare = spare;
	if (ptrma_memfd_reserve(directory->fd,
				offsetof(struct ptrma_control_segment, entries) +
					directory->reserved * entry,
				ENTRIES_AT_ONCE * entry))
		return false;
	directory->reserved += ENTRIES_AT_ONCE;
	return true;
}

static uint32_t take_entry(struct shm_directory *directory)
{
	if (directory->spare_count)
		return directory->spare[--directory->spare_count];
	if (directory->issued >= directory->reserved && !grow(directory))
		return 0;
	return directory->issued++;
}

/* An entry for the key, and where make_live() will link it; 0 if there is no room. */
static uint32_t add_entry(struct shm_directory *directory, uint64_t key, bool lockword,
			  _Atomic uint32_t **tail)
{
	uint32_t index;

	*tail = find_link(directory->control, key, lockword, &index);
	index = atomic_load_explicit(*tail, memory_order_relaxed) ? 0 : take_entry(directory);
	if (!index)
		FI_WARN_ONCE(
			&ptrma_provider, FI_LOG_MR,
			"the shm directory is full: further regions and locks take the doorbell path\n");
	else
		atomic_store_explicit(&directory->control->entries[index].key, key,
				      memory_order_relaxed);
	return index;
}

/* Release: whoever finds it, or sees it live, sees its fields. */
static void make_live(struct shm_directory *directory, uint32_t index, uint32_t live,
		      _Atomic uint32_t *tail)
{
	struct shm_entry *entry = &directory->control->entries[index];

	atomic_store_explicit(&entry->next, 0, memory_order_relaxed);
	atomic_store_explicit(&entry->live, live, memory_order_release);
	atomic_store_explicit(tail, index, memory_order_release);
}

/* False while a peer has it marked; it is out of reach all the same. */
static bool remove_entry(struct shm_link *link, uint32_t index, bool lockword)
{
	struct shm_directory *directory = &link->directory;
	struct shm_entry *entry = &directory->control->entries[index];
	uint32_t found;
	_Atomic uint32_t *chain =
		find_link(directory->control, atomic_load(&entry->key), lockword, &found);
	struct shm_stream *shm;

	if (found == index)
		atomic_store(chain, atomic_load(&entry->next));
	/* An origin marks, then reads `live`; both sides are seq_cst, so one sees the other. */
	atomic_store(&entry->live, 0);
	ptrma_list_for_each (&link->streams, shm, node) {
		if (!shm->hung_up && atomic_load(&shm->theirs->hazard) == index)
			return false;
	}
	directory->spare[directory->spare_count++] = index;
	return true;
}

/* A region that is not published is still served, by frames. */
void ptrma_shm_publish(struct ptrma_link *link, struct ptrma_region *region)
{
	struct shm_directory *directory = &shm_link_of(link)->directory;
	const struct ptrma_heap_block *block = region->block;
	struct shm_entry *entry;
	_Atomic uint32_t *tail;

	if (!region->bounds.rights || region->counter || ptrma_region_unbounded(region))
		return;
	region->published = add_entry(directory, region->key, false, &tail);
	if (!region->published)
		return;
	entry = &directory->control->entries[region->published];
	entry->bounds = region->bounds;
	entry->base = region->base;
	entry->block = block ? shm_block(block->map.offset, block->map.len) : SHM_NOT_MAPPABLE;
	entry->block_lead =
		block ? (uint32_t)((region->base - (uintptr_t)block->map.base) / SHM_BLOCK_UNIT)
		      : 0;
	entry->aliasing = region->own_aliasing;
	region->aliasing = &entry->aliasing;
	make_live(directory, region->published, SHM_LIVE_REGION, tail);
}

bool ptrma_shm_withdraw(struct ptrma_link *link, struct ptrma_region *region)
{
	if (!region->published)
		return true;
	if (!remove_entry(shm_link_of(link), region->published, false))
		return false;
	region->published = 0;
	region->own_aliasing = *region->aliasing;
	region->aliasing = &region->own_aliasing;
	if (region->block)
		ptrma_shm_block_withdrawn(shm_link_of(link));
	return true;
}

struct ptrma_lockword *ptrma_shm_open_lockword(struct ptrma_link *link, uint64_t key)
{
	struct shm_directory *directory = &shm_link_of(link)->directory;
	_Atomic uint32_t *tail;
	uint32_t index = add_entry(directory, key, true, &tail);
	struct ptrma_lockword *lockword = &directory->control->entries[index].lockword;

	if (!index)
		return NULL;
	memset(lockword, 0, sizeof(*lockword));
	make_live(directory, index, SHM_LIVE_REGION + 1 + directory->lockwords++ % INT32_MAX, tail);
	return lockword;
}

/* An entry that a peer has marked just now is given up for good: it is one cache line. */
void ptrma_shm_close_lockword(struct ptrma_link *base, struct ptrma_lockword *lockword)
{
	struct shm_link *link = shm_link_of(base);

	remove_entry(link,
		     (uint32_t)(container_of(lockword, struct shm_entry, lockword) -
				link->directory.control->entries),
		     true);
}
