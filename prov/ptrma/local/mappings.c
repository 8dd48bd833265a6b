/* SPDX-License-Identifier: MIT */
#include "local/mappings.h"

#include "local/process.h"
#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* An owner waits this long before it wakes its peers, so that many closes cost one wake-up. */
#define NOTICE_DELAY (100 * PTRMA_MS)

void *ptrma_mappings_seed(int fd)
{
	void *page = ptrma_memfd_map(fd, ptrma_page_size());

	if (!page)
		return NULL;
	/* Mappings that grow out of the page inherit these. A core dump and a child need none. */
	madvise(page, ptrma_page_size(), MADV_DONTDUMP);
	madvise(page, ptrma_page_size(), MADV_DONTFORK);
	/* Under mlockall(), growing would fill the file's holes with pages. */
	munlock(page, ptrma_page_size());
	return page;
}

/* The application's file may be younger than the connection, so it is opened through /proc. */
static bool seed_user_file(struct ptrma_local_peer *peer)
{
	const struct ptrma_heap_file file = { peer->pid, peer->control->user_fd,
					      peer->control->user_device,
					      .inode = peer->control->user_inode };
	int fd;

	if (peer->user_seed)
		return peer->user_seed != MAP_FAILED;
	fd = peer->pid ? ptrma_heap_file_reopen(&file) : -1;
	if (fd >= 0) {
		peer->user_seed = ptrma_mappings_seed(fd);
		close(fd);
	}
	if (!peer->user_seed)
		peer->user_seed = MAP_FAILED;
	return peer->user_seed != MAP_FAILED;
}

/*
 * A descriptor for each peer would double what a connection costs. So this stretches a mapping of
 * the file's first page to the end of the range, and unmaps what lies between.
 */
char *ptrma_mappings_range(char **seed, size_t offset, size_t len)
{
	size_t page = ptrma_page_size();
	char *heap;

	if (!offset || !len || (offset | len) % page)
		return NULL;
	heap = mremap(*seed, page, offset + len, MREMAP_MAYMOVE);
	if (heap == MAP_FAILED)
		return NULL;
	*seed = heap;
	/* The range is only the peer's word, and we would fault past the end of the file. */
	if (ptrma_memory_usable(heap + offset + len - 1, 1, false) &&
	    (offset == page || !munmap(heap + page, offset - page)))
		return heap + offset;
	munmap(heap + page, offset + len - page);
	return NULL;
}

static void drop(struct ptrma_local_peer *peer, struct ptrma_block_mapping *mapping)
{
	ptrma_handles_unbind(&mapping->handles);
	assert(peer->mappings && !mapping->hh.prev == (mapping == peer->mappings));
	HASH_DELETE(hh, peer->mappings, mapping);
	assert(!mapping->by_key.tbl || peer->mappings_by_key);
	if (mapping->by_key.tbl)

		HASH_DELETE(by_key, peer->mappings_by_key, mapping);
	if (!peer->mappings)
		atomic_store_explicit(&peer->ours->has_mappings, false, memory_order_relaxed);
	munmap(mapping->base, ptrma_block_len(mapping->block));
	atomic_fetch_sub_explicit(ptrma_process()->mappings, 1, memory_order_relaxed);
	free(mapping);
}

void ptrma_mappings_drop_stale(struct ptrma_local_peer *peer)
{
	atomic_bool *stale = &peer->ours->stale_mappings;
	struct ptrma_block_mapping *mapping, *next;

	if (!atomic_load_explicit(stale, memory_order_relaxed) || !atomic_exchange(stale, false))
		return;
	HASH_ITER (hh, peer->mappings, mapping, next) {
		uint32_t index = ptrma_directory_find(peer->view, mapping->key, mapping->kind);

		if (!index || ptrma_entry_block(&peer->view.entries[index]) != mapping->block)
			drop(peer, mapping);
	}
}

void ptrma_mappings_drop_all(struct ptrma_local_peer *peer)
{
	struct ptrma_block_mapping *mapping, *next;

	HASH_ITER (hh, peer->mappings, mapping, next)
		drop(peer, mapping);
}

static void drop_by_key(struct ptrma_local_peer *peer, uint64_t key)
{
	struct ptrma_block_mapping *mapping;

	HASH_FIND(by_key, peer->mappings_by_key, &key, sizeof(key), mapping);
	if (mapping)
		drop(peer, mapping);
}

void ptrma_mappings_drop_key(struct ptrma_local *local, uint64_t key)
{
	struct ptrma_local_peer *peer;

	ptrma_list_for_each (&local->peers, peer, node)
		drop_by_key(peer, key);
}

PTRMA_OUT_OF_LINE static struct ptrma_block_mapping *
add(struct ptrma_local_peer *peer, uint64_t block, uint64_t key, enum ptrma_entry_kind kind)
{
	bool of_user = block & PTRMA_BLOCK_OF_USER;
	struct ptrma_block_mapping *mapping;

	if (atomic_load_explicit(ptrma_process()->mappings, memory_order_relaxed) >=
		    peer->local->mapping_limit ||
	    (of_user && !seed_user_file(peer)))
		return NULL;
	/* If the key has named another block before, that region is closed. */
	drop_by_key(peer, key);
	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return NULL;
	*mapping = (struct ptrma_block_mapping){ .block = block, .key = key, .kind = kind };
	ptrma_list_init(&mapping->handles);
	mapping->base = ptrma_mappings_range(of_user ? &peer->user_seed : &peer->heap_seed,
					     ptrma_block_offset(block), ptrma_block_len(block));
	if (mapping->base)
		HASH_ADD(hh, peer->mappings, block, sizeof(block), mapping);
	if (!PTRMA_HASH_ADDED(mapping)) {
		if (mapping->base)
			munmap(mapping->base, ptrma_block_len(block));
		free(mapping);
		return NULL;
	}
	HASH_ADD(by_key, peer->mappings_by_key, key, sizeof(key), mapping);
	atomic_fetch_add_explicit(ptrma_process()->mappings, 1, memory_order_relaxed);
	/* Relaxed: the owner reads it after our hazard is gone, and clearing that is a release. */
	atomic_store_explicit(&peer->ours->has_mappings, true, memory_order_relaxed);
	return mapping;
}

struct ptrma_block_mapping *ptrma_mappings_get(const struct ptrma_handle *handle, uint64_t block)
{
	struct ptrma_block_mapping *mapping;

	HASH_FIND(hh, handle->peer->mappings, &block, sizeof(block), mapping);
	return mapping ? mapping
		       : add(handle->peer, block, handle->entry->key,
			     ptrma_generation_kind(handle->generation));
}

int ptrma_mappings_map_for_user(struct ptrma_local_peer *peer, size_t offset, size_t len,
				struct ptrma_mapping *mapping)
{
	size_t page = ptrma_page_size(), lead = offset % page;
	struct ptrma_heap_file file = peer->heap_file;
	int ret;

	*mapping = (struct ptrma_mapping){ .offset = offset - lead,
					   .len = ptrma_round_up(lead + len, page) };
	mapping->base = ptrma_mappings_range(&peer->heap_seed, mapping->offset, mapping->len);
	if (!mapping->base)
		return -ENOMEM;
	/* No process has the number -1, for a peer that this PID namespace cannot see. */
	file.pid = peer->pid ? peer->pid : -1;
	file.fd = peer->control->heap_fd;
	ret = ptrma_mapping_track(mapping, &file);
	if (ret)
		ptrma_mapping_unmap(mapping);
	return ret;
}

static bool has_mappings(const struct ptrma_local_peer *peer)
{
	return !peer->hung_up && !peer->detached &&
	       atomic_load_explicit(&peer->theirs->has_mappings, memory_order_relaxed);
}

static void send_notices(struct ptrma_timer *timer)
{
	struct ptrma_local_peer *peer;

	ptrma_list_for_each (&container_of(timer, struct ptrma_local, notice)->peers, peer, node) {
		if (!has_mappings(peer))
			continue;
		/* Release: the peer that sees this finds the closed regions gone. */
		atomic_store_explicit(&peer->theirs->stale_mappings, true, memory_order_release);
		peer->wake(peer);
	}
}

void ptrma_mappings_notify_peers(struct ptrma_local *local)
{
	struct ptrma_local_peer *peer;

	if (ptrma_timer_running(&local->notice))
		return;
	ptrma_list_for_each (&local->peers, peer, node) {
		if (has_mappings(peer)) {
			ptrma_timer_start(local->loop, &local->notice, NOTICE_DELAY);
			return;
		}
	}
}

void ptrma_mappings_init(struct ptrma_local *local)
{
	ptrma_timer_init(&local->notice, send_notices);
	/* The application keeps half of what the kernel allows a process. */
	local->mapping_limit = ptrma_max_map_count() / 2;
}
