/* SPDX-License-Identifier: MIT */
/*
 * The memory behind fi_ptrma_mem_alloc(): blocks of one sealed memfd for each domain. A peer gets
 * the file once, at first contact, so reaching a later allocation asks nothing of its owner.
 */
#ifndef PTRMA_BASE_HEAP_H
#define PTRMA_BASE_HEAP_H

#include "base/list.h"
#include "base/lock.h"

struct ptrma_heap_block {
	struct ptrma_list node;
	char *base;
	size_t offset, len;
	bool usable;	/* not while its pages are being taken or given back */
	size_t regions; /* registered on it */
};

struct ptrma_heap {
	int fd;			  /* -1 until needed */
	struct ptrma_lock *lock;  /* if set, let go while the kernel works: that can take seconds */
	struct ptrma_list blocks; /* by offset */
};

void ptrma_heap_init(struct ptrma_heap *heap);
void ptrma_heap_destroy(struct ptrma_heap *heap);

/* The file, made on first use, or a negative errno. */
int ptrma_heap_fd(struct ptrma_heap *heap);

int ptrma_heap_alloc(struct ptrma_heap *heap, size_t len, void **base);
int ptrma_heap_free(struct ptrma_heap *heap, void *base);

/* The block that holds all of the range, or NULL. */
struct ptrma_heap_block *ptrma_heap_find(struct ptrma_heap *heap, const void *base, size_t len);

#endif
