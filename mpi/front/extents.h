/* SPDX-License-Identifier: MIT */
/*
 * The file behind MPI_Alloc_mem(), and its mappings. It is shared memory from the start, so that
 * ranks on this host can map a window over it: memory that may be in use cannot be moved there
 * later. Calls need extents_lock.
 */
#ifndef PTRMA_MPI_EXTENTS_H
#define PTRMA_MPI_EXTENTS_H

#include "interface.h"

#include <pthread.h>

struct mapped_extent {
	struct extent extent;
	unsigned int size_class; /* its user's */
	size_t room;		 /* in the file */
	void *snapshot;		 /* during a fork */
	struct mapped_extent *next_free;
};

/* A leaf lock, held across fork(). */
extern pthread_mutex_t extents_lock;

/* Whole pages, which are taken as they are touched. NULL if that fails, and in a forked child. */
struct mapped_extent *extents_map(size_t len);
void extents_unmap(struct mapped_extent *mapped);
/* NULL if the address is in none. */
struct mapped_extent *extents_find(const void *address);
/* Gives back the pages of a part of an extent. */
void extents_drop_pages(void *base, size_t len);

/* This one takes the lock itself. */
bool extents_locate(const void *base, size_t len, struct extent *extent);

#endif
