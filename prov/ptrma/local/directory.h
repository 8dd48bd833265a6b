/* SPDX-License-Identifier: MIT */
/*
 * The hash table in which a domain publishes its regions and windows. Peers read it without a
 * lock. If a change leads a reader astray, the reader finds nothing and posts its operation, so a
 * miss is always safe.
 */
#ifndef PTRMA_LOCAL_DIRECTORY_H
#define PTRMA_LOCAL_DIRECTORY_H

#include "local/segment.h"

/* The owner's side. */
struct ptrma_directory {
	struct ptrma_control_segment *control;
	int fd;		   /* or the negative errno for which the segment is private */
	uint32_t issued;   /* entries ever used, counting the unused entry 0 */
	uint32_t reserved; /* entries that have pages */
	/* Lists of free runs of lines, by their length. A run is never split or joined. */
	uint32_t spare[1 + PTRMA_AREA_LINES_MAX + 1], *next_spare;
	uint32_t generations;
	bool has_staging; /* that buffer has its pages */
};

/* As much of a directory as this process has mapped. */
struct ptrma_dir_view {
	_Atomic uint32_t *buckets;
	struct ptrma_dir_entry *entries;
	uint32_t count;
};

static inline struct ptrma_dir_view ptrma_directory_view(const struct ptrma_directory *directory)
{
	return (struct ptrma_dir_view){ directory->control->buckets, directory->control->entries,
					PTRMA_DIR_ENTRIES };
}

/* If the segment cannot be shared it is private, since the domain's own endpoints use it too. */
int ptrma_directory_open(struct ptrma_directory *directory, bool shared);
void ptrma_directory_close(struct ptrma_directory *directory);
/* The staging buffer, which takes its pages at the first call; or NULL. */
char *ptrma_directory_staging(struct ptrma_directory *directory);

/* An entry to fill in and then publish, and the next of its `lines`. 0 if there is no room. */
uint32_t ptrma_directory_add(struct ptrma_directory *directory, uint64_t key,
			     enum ptrma_entry_kind kind, uint32_t lines);
/* The generation that the next entry to be published will have. */
uint32_t ptrma_directory_next_generation(const struct ptrma_directory *directory,
					 enum ptrma_entry_kind kind);
void ptrma_directory_publish(struct ptrma_directory *directory, uint32_t index,
			     enum ptrma_entry_kind kind);
/* No access begins after this. */
void ptrma_directory_withdraw(struct ptrma_directory *directory, uint32_t index);
/* Once no hazard names the entry. */
void ptrma_directory_free(struct ptrma_directory *directory, uint32_t index, uint32_t lines);

/* For any process: the index of the key's entry, or 0. */
uint32_t ptrma_directory_find(struct ptrma_dir_view view, uint64_t key, enum ptrma_entry_kind kind);

#endif
