/* SPDX-License-Identifier: MIT */
#include "local/heap.h"

#include "util/aliasing.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/util.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

/*
 * No event tells that a child is gone, so the heap looks, less and less often. An idle process must
 * sleep, so after the longest pause it stops until the next allocation or free.
 */
#define RECLAIM_FIRST (10 * PTRMA_MS)
#define RECLAIM_MAX (5 * PTRMA_SECOND)

int ptrma_heap_fd(struct ptrma_heap *heap)
{
	void *first_page = NULL;
	int fd, ret;

	if (heap->file.fd >= 0)
		return heap->file.fd;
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

static void forget(struct ptrma_heap_block *block)
{
	ptrma_list_remove(&block->node);
	free(block);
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
			forget(block);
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
	set_locked(heap, false);
	ptrma_mapping_unmap(&block->map);
	gone = give_back(heap, block);
	set_locked(heap, true);
	if (gone)
		forget(block);
	else
		block->state = PTRMA_BLOCK_INHERITED;
	if (!gone || heap->reclaim_delay)
		reclaim_soon(heap);
}

void ptrma_heap_init(struct ptrma_heap *heap, struct ptrma_loop *loop, struct ptrma_lock *lock)
{
	*heap = (struct ptrma_heap){ .file.fd = -1, .lock = lock, .loop = loop };
	ptrma_list_init(&heap->blocks);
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
		if (block->state != PTRMA_BLOCK_INHERITED)
			ptrma_mapping_unmap(&block->map);
		give_back(heap, block);
		forget(block);
	}
	if (heap->file.first_page)
		munmap(heap->file.first_page, ptrma_page_size());
	ptrma_fd_close(&heap->file.fd);
}

/* Reserving more than exists would end in the OOM killer, not in an error. */
static bool could_fit(size_t len)
{
	struct sysinfo system;

	return sysinfo(&system) || len / system.mem_unit < system.totalram + system.totalswap;
}

/* First fit. Returns the node that the new block goes before. */
static struct ptrma_list *find_gap(struct ptrma_heap *heap, size_t len, size_t *offset)
{
	struct ptrma_heap_block *block;

	*offset = ptrma_page_size();
	ptrma_list_for_each (&heap->blocks, block, node) {
		if (block->map.offset - *offset >= len)
			return &block->node;
		*offset = block->map.offset + block->map.len;
	}
	return &heap->blocks;
}

/* For a block that is not listed yet. A flag may still be set for one that is gone. */
static _Atomic uint8_t *take_flag(struct ptrma_heap *heap, size_t offset)
{
	_Atomic uint8_t *flag = ptrma_aliased_flag(heap->file.first_page, offset);
	struct ptrma_heap_block *other;

	ptrma_list_for_each (&heap->blocks, other, node) {
		if (other->aliased == flag)
			return flag;
	}
	*flag = false;
	return flag;
}

/* Takes more address space than it needs, and gives back both ends. */
static int map_aligned(int fd, struct ptrma_mapping *map, size_t alignment)
{
	size_t slack = alignment > ptrma_page_size() ? alignment - ptrma_page_size() : 0, lead = 0;
	char *room = NULL;
	int ret;

	if (slack) {
		room = mmap(NULL, map->len + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (room == MAP_FAILED)
			return -ptrma_errno();
		lead = -(uintptr_t)room & (alignment - 1);
		if (lead)
			munmap(room, lead);
		if (lead < slack)
			munmap(room + lead + map->len, slack - lead);
		room += lead;
	}
	map->base = mmap(room, map->len, PROT_READ | PROT_WRITE,
			 MAP_SHARED | (room ? MAP_FIXED : 0), fd, (off_t)map->offset);
	ret = map->base == MAP_FAILED ? -ptrma_errno() : 0;
	if (ret && room)
		munmap(room, map->len);
	return ret;
}

static int back_and_map(struct ptrma_heap *heap, struct ptrma_heap_block *block, size_t alignment)
{
	int ret = ptrma_memfd_reserve(heap->file.fd, block->map.offset, block->map.len);

	if (!ret)
		ret = map_aligned(heap->file.fd, &block->map, alignment);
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
	ret = could_fit(len) ? ptrma_heap_fd(heap) : -ENOMEM;
	if (ret >= 0) {
		block = calloc(1, sizeof(*block));
		ret = -ENOMEM;
	}
	if (block) {
		struct ptrma_list *next;

		block->map.len = ptrma_round_up(len, ptrma_page_size());
		next = find_gap(heap, block->map.len, &block->map.offset);
		block->aliased = take_flag(heap, block->map.offset);
		ptrma_list_append(next, &block->node);
		set_locked(heap, false);
		ret = back_and_map(heap, block, alignment);
		set_locked(heap, true);
		if (!ret) {
			block->state = PTRMA_BLOCK_IN_USE;
			*base = block->map.base;
			return 0;
		}
		forget(block);
	}
	return PTRMA_FAIL(ret == -EMFILE ? FI_EMFILE : FI_ENOMEM, MR,
			  "cannot allocate %zu mappable bytes: %s", len, fi_strerror(-ret));
}

struct ptrma_heap_block *ptrma_heap_find(struct ptrma_heap *heap, const void *base, size_t len)
{
	struct ptrma_heap_block *block;

	ptrma_list_for_each (&heap->blocks, block, node) {
		uintptr_t offset;

		if (block->state != PTRMA_BLOCK_IN_USE && block->state != PTRMA_BLOCK_DISOWNED)
			continue;
		offset = (uintptr_t)base - (uintptr_t)block->map.base;
		if (offset < block->map.len)
			return len <= block->map.len - offset ? block : NULL;
	}
	return NULL;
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
