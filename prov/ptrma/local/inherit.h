/* SPDX-License-Identifier: MIT */
/*
 * Heap memory that forked children have inherited. Its owner must not free or reuse the pages while
 * a child still maps them.
 *
 * At each fork, the ranges that the application has mapped get a lock in the heap's file. The locks
 * belong to an open file that only a mapping in the child keeps alive. So the kernel drops them
 * when the last descendant execs or exits, whatever descriptors it has closed.
 */
#ifndef PTRMA_LOCAL_INHERIT_H
#define PTRMA_LOCAL_INHERIT_H

#include "util/list.h"

#include <sys/types.h>

/* Where a heap's file can be opened again: a descriptor of its owner. */
struct ptrma_heap_file {
	pid_t pid; /* 0: this process */
	int fd;
	dev_t device;
	ino_t inode;
	void *first_page; /* in its owner */
};

static inline bool ptrma_heap_file_is(const struct ptrma_heap_file *a,
				      const struct ptrma_heap_file *b)
{
	return a->device == b->device && a->inode == b->inode;
}

/* A range of a heap that the application may load from and store to. */
struct ptrma_mapping {
	char *base;
	size_t offset, len; /* in the file; whole pages */
	struct ptrma_list node;
	struct ptrma_tracked_file *file;
	bool untracked; /* a child has inherited it without a lock */
};

/* Returns 0 or a negative errno. */
int ptrma_heap_file_identify(struct ptrma_heap_file *file, int fd);

/* Unlike dup(), this gives an open file of its own. -1 if it cannot be had. */
int ptrma_heap_file_reopen(const struct ptrma_heap_file *file);

/* Between these two, forks lock the range. The first returns 0 or -ENOMEM. */
int ptrma_mapping_track(struct ptrma_mapping *mapping, const struct ptrma_heap_file *file);
void ptrma_mapping_unmap(struct ptrma_mapping *mapping);

/* For the heap's owner, once it has unmapped the range: whether any process's child may have it. */
bool ptrma_mapping_inherited(const struct ptrma_mapping *mapping, int fd);

/* In a child that may now register what it has inherited: sets those blocks' aliased flags. */
void ptrma_mappings_flag_inherited(void);

#endif
