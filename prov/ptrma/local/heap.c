/* SPDX-License-Identifier: MIT */
#include "local/heap.h"

#include "util/aliasing.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/util.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

/*
 * No event tells that a child is gone, so the heap looks, less and less often. An idle process must
 * sleep, so after the longest pause it stops until the next allocation or free.
 */
#define RECLAIM_FIRST (10 * PTRMA_MS)
#define RECLAIM_MAX (5 * PTRMA_SECOND)
/* Free offsets cost nothing, so a block that fits none of so many gaps goes at the end. */
#define GAPS_TRIED 16

int ptrma_heap_fd(struct ptrma_heap *heap)
{
	void *first_page = NULL;
	int fd, ret;

	if (heap->file.fd >= 0)
		return heap->file.fd;
	if (!heap->flag_users &&
	    !(heap->flag_users = calloc(PTRMA_ALIASED_FLAGS, sizeof(*heap->flag_users))))
		return -ENOMEM;
	fd = ptrma_memfd_share("ptrma-heap", ptrma_page_size(), &first_page);
	if (fd < 0)
		return fd;
	ret = ptrma_heap_file_identify(&heap->file, fd);
	if (ret) {
		munmap(first_page, ptrma_page_size());
		ptrma_fd_close(&fd);
		return ret;
	}
	/* A child that has no block must not keep the file alive. */
	madvise(first_page, ptrma_page_size(), MADV_DONTFORK);
	heap->file.first_page = first_page;
	heap->origin = ptrma_vacant_address();
	return fd;
}

static void set_locked(struct ptrma_heap *heap, bool locked)
{
	if (heap->lock)
		(locked ? ptrma_lock : ptrma_unlock)(heap->lock);
}

/* Frees the pages although peers still map them, and leaves zeroes for the next user. */
static void punch(struct ptrma_heap *heap, const struct ptrma_heap_block *block)
{
	while (fallocate(heap->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			 (off_t)block->map.offset, (off_t)block->map.len) &&
	       errno == EINTR)
		;
}

/* Of a block that is unmapped. False if a forked child still has the pages. */
static bool give_back(struct ptrma_heap *heap, const struct ptrma_heap_block *block)
{
	if (ptrma_mapping_inherited(&block->map, heap->file.fd))
		return false;
	punch(heap, block);
	return true;
}

static struct ptrma_heap_block *block_at(struct ptrma_list *node)
{
	return container_of(node, struct ptrma_heap_block, node);
}

/* Where the free offsets before a node of the list begin. */
static size_t end_before(struct ptrma_heap *heap, struct ptrma_list *node)
{
	if (node->prev == &heap->blocks)
		return ptrma_page_size();
	return block_at(node->prev)->map.offset + block_at(node->prev)->map.len;
}

/* After a change just before the node. */
static void update_gap(struct ptrma_heap *heap, struct ptrma_list *node)
{
	if (node == &heap->blocks)
		return;
	ptrma_list_remove(&block_at(node)->gap);
	if (block_at(node)->map.offset > end_before(heap, node))
		ptrma_list_append(heap->gaps.next, &block_at(node)->gap);
}

static uint32_t *flag_users(struct ptrma_heap *heap, const struct ptrma_heap_block *block)
{
	return &heap->flag_users[block->aliased - (_Atomic uint8_t *)heap->file.first_page];
}

static void forget(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	struct ptrma_list *next = block->node.next;

	--*flag_users(heap, block);
	ptrma_list_remove(&block->node);
	ptrma_list_remove(&block->gap);
	update_gap(heap, next);
	free(block);
}

/* Blocks that overlap count as equal, so a byte finds the block that holds it. */
static int by_address(const void *first, const void *second)
{
	const struct ptrma_mapping *a = &((const struct ptrma_heap_block *)first)->map;
	const struct ptrma_mapping *b = &((const struct ptrma_heap_block *)second)->map;

	if ((uintptr_t)a->base < (uintptr_t)b->base)
		return (uintptr_t)b->base - (uintptr_t)a->base < a->len ? 0 : -1;
	return (uintptr_t)a->base - (uintptr_t)b->base >= b->len;
}

static void reclaim_after(struct ptrma_heap *heap, uint64_t delay)
{
	heap->reclaim_delay = delay;
	if (delay <= RECLAIM_MAX)
		ptrma_timer_start(heap->loop, &heap->reclaim, delay);
}

/* A stream of calls must not put the timer off for ever. */
static void reclaim_soon(struct ptrma_heap *heap)
{
	if (!ptrma_timer_running(&heap->reclaim) || heap->reclaim_delay > RECLAIM_FIRST)
		reclaim_after(heap, RECLAIM_FIRST);
}

static void reclaim(struct ptrma_timer *timer)
{
	struct ptrma_heap *heap = container_of(timer, struct ptrma_heap, reclaim);
	struct ptrma_heap_block *block;
	bool again = false;

	ptrma_list_for_each (&heap->blocks, block, node) {
		if (block->state != PTRMA_BLOCK_INHERITED || block->map.untracked)
			continue;
		if (give_back(heap, block))
			forget(heap, block);
		else
			again = true;
	}
	if (again)
		reclaim_after(heap, 2 * heap->reclaim_delay);
	else
		heap->reclaim_delay = 0;
}

static void release(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	bool gone;

	block->state = PTRMA_BLOCK_CHANGING;
	tdelete(block, &heap->by_address, by_address);
	set_locked(heap, false);
	ptrma_mapping_unmap(&block->map);
	gone = give_back(heap, block);
	set_locked(heap, true);
	if (gone)
		forget(heap, block);
	else
		block->state = PTRMA_BLOCK_INHERITED;
	if (!gone || heap->reclaim_delay)
		reclaim_soon(heap);
}

void ptrma_heap_init(struct ptrma_heap *heap, struct ptrma_loop *loop, struct ptrma_lock *lock)
{
	*heap = (struct ptrma_heap){ .file.fd = -1, .lock = lock, .loop = loop };
	ptrma_list_init(&heap->blocks);
	ptrma_list_init(&heap->gaps);
	ptrma_timer_init(&heap->reclaim, reclaim);
	/*
	 * Not at the fork: most children open no domain, and the flags slow the parent's atomics.
	 */
	ptrma_mappings_flag_inherited();
}

/* What children still have goes with the file, when the last of them unmaps it. */
void ptrma_heap_destroy(struct ptrma_heap *heap)
{
	struct ptrma_heap_block *block;

	ptrma_timer_stop(heap->loop, &heap->reclaim);
	ptrma_list_for_each (&heap->blocks, block, node) {
		if (block->state != PTRMA_BLOCK_INHERITED) {
			tdelete(block, &heap->by_address, by_address);
			ptrma_mapping_unmap(&block->map);
		}
		give_back(heap, block);
		forget(heap, block);
	}
	if (heap->file.first_page)
		munmap(heap->file.first_page, ptrma_page_size());
	ptrma_fd_close(&heap->file.fd);
	free(heap->flag_users);
}

/* Returns the node that the new block goes before. */
static struct ptrma_list *find_gap(struct ptrma_heap *heap, size_t len)
{
	struct ptrma_heap_block *block;
	unsigned int tries = GAPS_TRIED;

	ptrma_list_for_each (&heap->gaps, block, gap) {
		if (block->map.offset - end_before(heap, &block->node) >= len)
			return &block->node;
		if (!--tries)
			break;
	}
	return &heap->blocks;
}

static void place(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	struct ptrma_list *next = find_gap(heap, block->map.len);

	block->map.offset = end_before(heap, next);
	ptrma_list_init(&block->gap);
	ptrma_list_append(next, &block->node);
	update_gap(heap, next);
	block->aliased = ptrma_aliased_flag(heap->file.first_page, block->map.offset);
	/* The flag may still be set for a block that is gone. */
	if (!(*flag_users(heap, block))++)
		*block->aliased = false;
}

/*
 * Unless they must be aligned, blocks lie as they do in the file, so that the kernel joins
 * neighbours and has fewer mappings to count.
 */
static int map_aligned(const struct ptrma_heap *heap, struct ptrma_mapping *map, size_t alignment)
{
	char *room = NULL;
	int ret;

	if (alignment > ptrma_page_size() &&
	    !(room = ptrma_map_aligned(map->len, alignment, PROT_NONE)))
		return -ptrma_errno();
	map->base = mmap(room ? room : (char *)heap->origin + map->offset, map->len,
			 PROT_READ | PROT_WRITE, MAP_SHARED | (room ? MAP_FIXED : 0), heap->file.fd,
			 (off_t)map->offset);
	ret = map->base == MAP_FAILED ? -ptrma_errno() : 0;
	if (ret && room)
		munmap(room, map->len);
	return ret;
}

static int back_and_map(struct ptrma_heap *heap, struct ptrma_heap_block *block, size_t alignment)
{
	int ret = ptrma_memfd_extend(heap->file.fd, block->map.offset, block->map.len);

	if (!ret)
		ret = map_aligned(heap, &block->map, alignment);
	if (!ret && (ret = ptrma_mapping_track(&block->map, &heap->file)))
		ptrma_mapping_unmap(&block->map);
	if (ret)
		punch(heap, block);
	return ret;
}

int ptrma_heap_alloc(struct ptrma_heap *heap, size_t len, size_t alignment, void **base)
{
	struct ptrma_heap_block *block = NULL;
	int ret;

	if (!len)
		return PTRMA_FAIL(FI_EINVAL, MR, "cannot allocate 0 bytes");
	if (heap->reclaim_delay)
		reclaim_soon(heap);
	ret = ptrma_memory_is_available(len) ? ptrma_heap_fd(heap) : -ENOMEM;
	if (ret >= 0) {
		block = calloc(1, sizeof(*block));
		ret = -ENOMEM;
	}
	if (block) {
		block->map.len = ptrma_round_up(len, ptrma_page_size());
		place(heap, block);
		set_locked(heap, false);
		ret = back_and_map(heap, block, alignment);
		set_locked(heap, true);
		if (ret) {
			forget(heap, block);
		} else if (!tsearch(block, &heap->by_address, by_address)) {
			release(heap, block);
			ret = -ENOMEM;
		} else {
			block->state = PTRMA_BLOCK_IN_USE;
			*base = block->map.base;
			return 0;
		}
	}
	return PTRMA_FAIL(ret == -EMFILE ? FI_EMFILE : FI_ENOMEM, MR,
			  "cannot allocate %zu mappable bytes: %s", len, fi_strerror(-ret));
}

struct ptrma_heap_block *ptrma_heap_find(struct ptrma_heap *heap, const void *base, size_t len)
{
	const struct ptrma_heap_block byte = { .map = { .base = (char *)base, .len = 1 } };
	struct ptrma_heap_block **found = tfind(&byte, &heap->by_address, by_address);

	if (!found || len > (*found)->map.len - (size_t)((const char *)base - (*found)->map.base))
		return NULL;
	return *found;
}

int ptrma_heap_free(struct ptrma_heap *heap, void *base)
{
	struct ptrma_heap_block *block = ptrma_heap_find(heap, base, 0);

	if (!block || block->map.base != base)
		return PTRMA_FAIL(FI_EINVAL, MR, "%p is not from fi_ptrma_mem_alloc on this domain",
				  base);
	if (block->regions)
		return PTRMA_FAIL(FI_EBUSY, MR, "%zu regions are still registered on %p",
				  block->regions, base);
	release(heap, block);
	return 0;
}

void ptrma_heap_disown(struct ptrma_heap *heap, void *base)
{
	struct ptrma_heap_block *block = ptrma_heap_find(heap, base, 0);

	if (block->regions)
		block->state = PTRMA_BLOCK_DISOWNED;
	else
		release(heap, block);
}

void ptrma_heap_put(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	if (!--block->regions && block->state == PTRMA_BLOCK_DISOWNED)
		release(heap, block);
}
