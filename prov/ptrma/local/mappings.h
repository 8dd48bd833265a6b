/* SPDX-License-Identifier: MIT */
/*
 * This process's mappings of its peers' heaps. Each block is mapped by itself at its first use, and
 * never moves. It is unmapped when the region that led to it closes, or our own window with that
 * key. If the block is still in use after all, the next access maps it again.
 */
#ifndef PTRMA_LOCAL_MAPPINGS_H
#define PTRMA_LOCAL_MAPPINGS_H

#include "local/handle.h"

struct ptrma_block_mapping {
	uint64_t block;
	uint64_t key; /* of the entry that led to it */
	enum ptrma_entry_kind kind;
	char *base;
	struct ptrma_list handles; /* these are unbound before it is unmapped */
	UT_hash_handle hh, by_key;
};

void ptrma_mappings_init(struct ptrma_local *local);

/* Maps the first page of a peer's file, from which the mappings of its blocks grow; or NULL. */
void *ptrma_mappings_seed(int fd);
/* Maps whole pages of that file, other than the first; or NULL. The seed may move. */
char *ptrma_mappings_range(char **seed, size_t offset, size_t len);

/* The caller is inside the handle, whose entry has named the block. NULL if it cannot be mapped. */
struct ptrma_block_mapping *ptrma_mappings_get(const struct ptrma_handle *handle, uint64_t block);
/* A mapping that outlives the connection. Negative errno. */
int ptrma_mappings_map_for_user(struct ptrma_local_peer *peer, size_t offset, size_t len,
				struct ptrma_mapping *mapping);

/* After a doorbell: drops those whose regions the peer says that it has closed. */
void ptrma_mappings_drop_stale(struct ptrma_local_peer *peer);
/* The peers' regions with this key are about to close. */
void ptrma_mappings_drop_key(struct ptrma_local *local, uint64_t key);
void ptrma_mappings_drop_all(struct ptrma_local_peer *peer);

/* At the owner: a region on the heap has closed, and no peer is inside. */
void ptrma_mappings_notify_peers(struct ptrma_local *local);

#endif
