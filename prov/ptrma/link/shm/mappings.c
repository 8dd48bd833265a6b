/* SPDX-License-Identifier: MIT */
/*
 * This process's mappings of its peers' heaps. Each block is mapped by itself at its first use,
 * and never moves. It is unmapped when the region that led to it closes, or our own window with
 * that key. If the block is still in use after all, the next access maps it again.
 */

#include "link/shm/shm.h"

#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

/* An owner waits this long before it wakes its peers, so that many closes cost one wake-up. */
#define NOTICE_DELAY (100 * PTRMA_MS)

struct shm_mapping {
	uint64_t block, key;
	char *base;
	UT_hash_handle hh, by_key;
};

/* Of all domains. The application keeps half of what the kernel allows a process. */
static atomic_size_t mapping_count;

/*
 * A descriptor for each peer would double what a connection costs. So this stretches the mapping
 * of the heap's first page to the end of the range, and unmaps what lies between.
 */
static char *map_range(struct shm_stream *shm, size_t offset, size_t len)
{
	size_t page = ptrma_page_size();
	char *heap;

	if (!offset || !len || (offset | len) % page)
		return NULL;
	heap = mremap(shm->heap, page, offset + len, MREMAP_MAYMOVE);
	if (heap == MAP_FAILED)
		return NULL;
	shm->heap = heap;
	/* The range is only the peer's word, and we would fault past the end of the file. */
	if (ptrma_memory_usable(heap + offset + len - 1, 1, false) &&
	    (offset == page || !munmap(heap + page, offset - page)))
		return heap + offset;
	munmap(heap + page, offset + len - page);
	return NULL;
}

static void drop(struct shm_stream *shm, struct shm_mapping *mapping)
{
	HASH_DELETE(hh, shm->mappings, mapping);
	if (mapping->by_key.tbl)
		HASH_DELETE(by_key, shm->mappings_by_key, mapping);
	if (shm->last_block == mapping->block)
		shm->last_block = SHM_NOT_MAPPABLE;
	if (!shm->mappings)
		atomic_store_explicit(&shm->ours->has_mappings, false, memory_order_relaxed);
	munmap(mapping->base, shm_block_len(mapping->block));
	atomic_fetch_sub_explicit(&mapping_count, 1, memory_order_relaxed);
	free(mapping);
}

void ptrma_shm_drop_closed(struct shm_stream *shm)
{
	struct shm_mapping *mapping, *next;

	HASH_ITER (hh, shm->mappings, mapping, next) {
		uint32_t index = ptrma_shm_lookup(shm->control, mapping->key, false);

		if (!index || shm_block_of(&shm->control->entries[index]) != mapping->block)
			drop(shm, mapping);
	}
}

void ptrma_shm_drop_all(struct shm_stream *shm)
{
	struct shm_mapping *mapping, *next;

	HASH_ITER (hh, shm->mappings, mapping, next)
		drop(shm, mapping);
}

void ptrma_shm_forget(struct ptrma_link *link, uint64_t key)
{
	struct shm_mapping *mapping;
	struct shm_stream *shm;

	ptrma_list_for_each (&shm_link_of(link)->streams, shm, node) {
		HASH_FIND(by_key, shm->mappings_by_key, &key, sizeof(key), mapping);
		if (mapping)
			drop(shm, mapping);
	}
}

static struct shm_mapping *add(struct shm_stream *shm, uint64_t block, uint64_t key)
{
	struct shm_mapping *mapping;

	if (atomic_load_explicit(&mapping_count, memory_order_relaxed) >=
	    shm_link_of(shm->stream.link)->mapping_limit)
		return NULL;
	/* The key has named another block before, which is closed then. */
	HASH_FIND(by_key, shm->mappings_by_key, &key, sizeof(key), mapping);
	if (mapping)
		drop(shm, mapping);
	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return NULL;
	*mapping = (struct shm_mapping){ .block = block, .key = key };
	mapping->base = map_range(shm, shm_block_offset(block), shm_block_len(block));
	if (mapping->base)
		HASH_ADD(hh, shm->mappings, block, sizeof(block), mapping);
	if (!PTRMA_HASH_ADDED(mapping)) {
		if (mapping->base)
			munmap(mapping->base, shm_block_len(block));
		free(mapping);
		return NULL;
	}
	HASH_ADD(by_key, shm->mappings_by_key, key, sizeof(key), mapping);
	atomic_fetch_add_explicit(&mapping_count, 1, memory_order_relaxed);
	/* Relaxed: the owner reads it after our mark is gone, and clearing that is a release. */
	atomic_store_explicit(&shm->ours->has_mappings, true, memory_order_relaxed);
	return mapping;
}

PTRMA_OUT_OF_LINE bool ptrma_shm_reach_block(struct shm_stream *shm, uint64_t block, uint64_t key)
{
	struct shm_mapping *mapping;

	HASH_FIND(hh, shm->mappings, &block, sizeof(block), mapping);
	if (!mapping && !(mapping = add(shm, block, key)))
		return false;
	shm->last_block = block;
	shm->last_base = mapping->base;
	return true;
}

int ptrma_shm_map_for_user(struct shm_stream *shm, size_t offset, size_t len,
			   struct ptrma_mapping *mapping)
{
	size_t page = ptrma_page_size(), lead = offset % page;
	struct ptrma_heap_file file = shm->heap_file;
	int ret;

	*mapping = (struct ptrma_mapping){ .offset = offset - lead,
					   .len = ptrma_round_up(lead + len, page) };
	mapping->base = map_range(shm, mapping->offset, mapping->len);
	if (!mapping->base)
		return -ENOMEM;
	/* No process has the number -1, for a peer that this PID namespace cannot see. */
	file.pid = shm->pid ? shm->pid : -1;
	file.fd = shm->control->heap_fd;
	ret = ptrma_mapping_track(mapping, &file);
	if (ret)
		ptrma_mapping_unmap(mapping);
	return ret;
}

static void notify_peers(struct ptrma_timer *timer)
{
	struct shm_link *link = container_of(timer, struct shm_link, notice);
	struct shm_stream *shm;

	ptrma_list_for_each (&link->streams, shm, node) {
		if (shm->hung_up || shm->orphaned ||
		    !atomic_load_explicit(&shm->theirs->has_mappings, memory_order_relaxed))
			continue;
		/* Release: the peer that sees this finds the closed regions gone. */
		atomic_store_explicit(&shm->theirs->stale_mappings, true, memory_order_release);
		ptrma_shm_wake_thread(shm);
	}
}

void ptrma_shm_block_withdrawn(struct shm_link *link)
{
	struct shm_stream *shm;

	if (ptrma_timer_running(&link->notice))
		return;
	ptrma_list_for_each (&link->streams, shm, node) {
		if (atomic_load_explicit(&shm->theirs->has_mappings, memory_order_relaxed)) {
			ptrma_timer_start(&link->link.env->loop, &link->notice, NOTICE_DELAY);
			return;
		}
	}
}

void ptrma_shm_mappings_init(struct shm_link *link)
{
	ptrma_timer_init(&link->notice, notify_peers);
	link->mapping_limit = ptrma_max_map_count() / 2;
}
