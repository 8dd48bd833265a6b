/* SPDX-License-Identifier: MIT */
#include "base/heap.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/util.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

void ptrma_heap_init(struct ptrma_heap *heap)
{
	heap->fd = -1;
	heap->lock = NULL;
	ptrma_list_init(&heap->blocks);
}

int ptrma_heap_fd(struct ptrma_heap *heap)
{
	if (heap->fd < 0) {
		/* One page, so that a peer has something to map and to extend later. */
		int fd = ptrma_memfd_create("ptrma-heap", ptrma_page_size());

		if (fd < 0)
			return fd;
		heap->fd = fd;
	}
	return heap->fd;
}

static void set_locked(struct ptrma_heap *heap, bool locked)
{
	if (heap->lock)
		(locked ? ptrma_lock : ptrma_unlock)(heap->lock);
}

/* Frees the pages although peers still map them, and leaves zeroes for the next user. */
static void punch(struct ptrma_heap *heap, size_t offset, size_t len)
{
	while (fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
			 (off_t)len) &&
	       errno == EINTR)
		;
}

static void release(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	munmap(block->base, block->len);
	punch(heap, block->offset, block->len);
}

void ptrma_heap_destroy(struct ptrma_heap *heap)
{
	while (!ptrma_list_empty(&heap->blocks)) {
		struct ptrma_heap_block *block =
			ptrma_list_pop(&heap->blocks, struct ptrma_heap_block, node);

		release(heap, block);
		free(block);
	}
	ptrma_fd_close(&heap->fd);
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

	*offset = 0;
	ptrma_list_for_each (&heap->blocks, block, node) {
		if (block->offset - *offset >= len)
			return &block->node;
		*offset = block->offset + block->len;
	}
	return &heap->blocks;
}

static int back_and_map(struct ptrma_heap *heap, struct ptrma_heap_block *block)
{
	int ret = ptrma_memfd_reserve(heap->fd, block->offset, block->len);

	if (!ret) {
		block->base = mmap(NULL, block->len, PROT_READ | PROT_WRITE, MAP_SHARED, heap->fd,
				   (off_t)block->offset);
		if (block->base != MAP_FAILED)
			return 0;
		ret = -ptrma_errno();
	}
	punch(heap, block->offset, block->len);
	return ret;
}

int ptrma_heap_alloc(struct ptrma_heap *heap, size_t len, void **base)
{
	struct ptrma_heap_block *block = NULL;
	int ret;

	if (!len)
		return PTRMA_FAIL(FI_EINVAL, MR, "cannot allocate 0 bytes");
	ret = could_fit(len) ? ptrma_heap_fd(heap) : -ENOMEM;
	if (ret >= 0) {
		block = calloc(1, sizeof(*block));
		ret = -ENOMEM;
	}
	if (block) {
		block->len = ptrma_round_up(len, ptrma_page_size());
		ptrma_list_append(find_gap(heap, block->len, &block->offset), &block->node);
		set_locked(heap, false);
		ret = back_and_map(heap, block);
		set_locked(heap, true);
		if (!ret) {
			block->usable = true;
			*base = block->base;
			return 0;
		}
		ptrma_list_remove(&block->node);
		free(block);
	}
	return PTRMA_FAIL(ret == -EMFILE ? FI_EMFILE : FI_ENOMEM, MR,
			  "cannot allocate %zu mappable bytes: %s", len, fi_strerror(-ret));
}

struct ptrma_heap_block *ptrma_heap_find(struct ptrma_heap *heap, const void *base, size_t len)
{
	struct ptrma_heap_block *block;

	ptrma_list_for_each (&heap->blocks, block, node) {
		uintptr_t offset =
			block->usable ? (uintptr_t)base - (uintptr_t)block->base : UINTPTR_MAX;

		if (offset < block->len)
			return len <= block->len - offset ? block : NULL;
	}
	return NULL;
}

int ptrma_heap_free(struct ptrma_heap *heap, void *base)
{
	struct ptrma_heap_block *block = ptrma_heap_find(heap, base, 0);

	if (!block || block->base != base)
		return PTRMA_FAIL(FI_EINVAL, MR, "%p is not from fi_ptrma_mem_alloc on this domain",
				  base);
	if (block->regions)
		return PTRMA_FAIL(FI_EBUSY, MR, "%zu regions are still registered on %p",
				  block->regions, base);
	block->usable = false;
	set_locked(heap, false);
	release(heap, block);
	set_locked(heap, true);
	ptrma_list_remove(&block->node);
	free(block);
	return 0;
}
