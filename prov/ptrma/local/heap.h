/* SPDX-License-Identifier: MIT */
/*
 * The memory behind fi_ptrma_mem_alloc(): blocks of one sealed memfd for each domain. A peer gets
 * the file once, at first contact, so reaching a later allocation asks nothing of its owner.
 * The first page is in no block: peers keep it mapped, in place of a descriptor, and it has the
 * flags of util/aliasing.h.
 */
#ifndef PTRMA_LOCAL_HEAP_H
#define PTRMA_LOCAL_HEAP_H

#include "local/inherit.h"
#include "util/lock.h"
#include "util/loop.h"

enum ptrma_block_state {
	PTRMA_BLOCK_CHANGING, /* its pages are being taken or given back */
	PTRMA_BLOCK_IN_USE,
	PTRMA_BLOCK_DISOWNED,  /* in use, until its last region closes */
	PTRMA_BLOCK_INHERITED, /* freed, but a forked child still maps it */
};

struct ptrma_heap_block {
	struct ptrma_list node, gap;
	struct ptrma_mapping map;
	enum ptrma_block_state state;
	size_t regions; /* registered on it */
	_Atomic uint8_t *aliased;
};

struct ptrma_heap {
	struct ptrma_heap_file file; /* its fd is -1 until needed */
	struct ptrma_lock *lock;  /* if set, let go while the kernel works: that can take seconds */
	struct ptrma_list blocks; /* by offset */
	struct ptrma_list gaps;	  /* the blocks that have free offsets before them */
	void *by_address;	  /* a tsearch() tree of those in use */
	uintptr_t origin;	  /* where the file's first byte would best be mapped */
	uint32_t *flag_users;	  /* how many blocks have each aliased flag */
	struct ptrma_loop *loop;
	struct ptrma_timer reclaim;
	uint64_t reclaim_delay; /* 0 while no inherited block is left to look at */
};

void ptrma_heap_init(struct ptrma_heap *heap, struct ptrma_loop *loop, struct ptrma_lock *lock);
void ptrma_heap_destroy(struct ptrma_heap *heap);

/* The file, made on first use, or a negative errno. */
int ptrma_heap_fd(struct ptrma_heap *heap);

/* Its pages are taken as they are touched. `alignment` is 0 or a power of two. A block is aligned
 * to a page at least. */
int ptrma_heap_alloc(struct ptrma_heap *heap, size_t len, size_t alignment, void **base);
/* -FI_EBUSY while a region is registered on the block. */
int ptrma_heap_free(struct ptrma_heap *heap, void *base);
/* Frees a block now, or else when its last region closes. */
void ptrma_heap_disown(struct ptrma_heap *heap, void *base);

/* The block that holds all of the range, or NULL. */
struct ptrma_heap_block *ptrma_heap_find(struct ptrma_heap *heap, const void *base, size_t len);
/* A region on the block has closed. */
void ptrma_heap_put(struct ptrma_heap *heap, struct ptrma_heap_block *block);

#endif
