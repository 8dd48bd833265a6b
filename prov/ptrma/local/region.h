/* SPDX-License-Identifier: MIT */
/* A domain's registered regions, by key. */
#ifndef PTRMA_LOCAL_REGION_H
#define PTRMA_LOCAL_REGION_H

#include "local/heap.h"
#include "util/hash.h"
#include "util/ranges.h"
#include "util/status.h"

#include <stdint.h>

/* A local access that writes must be followed by an event. */
#define PTRMA_COUNTS_WRITES FI_RMA_EVENT

/* What a peer may do, and where. */
struct ptrma_bounds {
	uint64_t start; /* the address by which peers name the first byte: 0, or virtual */
	uint64_t len;
	uint64_t rights; /* FI_REMOTE_READ, FI_REMOTE_WRITE; in an entry also PTRMA_COUNTS_WRITES */
};

struct ptrma_region {
	uint64_t key;
	uintptr_t base;
	struct ptrma_bounds bounds;
	struct ptrma_heap_block *block; /* if the memory is of the heap */
	bool mappable;			/* by peers */
	struct ptrma_ranges *attached;	/* if set, peers reach only these */
	void *counter;			/* counts remote writes */
	uint32_t
		generation; /* of its entry, by which events name it; 0 unless it is in `counted` */
	uint32_t published; /* its place in the shm directory, or 0 */
	/* Without a block: an enum ptrma_aliasing, found when needed. The entry's, if published. */
	_Atomic uint16_t *aliasing, own_aliasing;
	struct ptrma_export *export; /* what an adapter has of it */
	unsigned int bulk_requests;  /* bulk transfers in or out of it right now */
	void *window;		     /* the one that is open on it, if any */
	UT_hash_handle hh, by_generation;
};

struct ptrma_regions {
	struct ptrma_region *last_found; /* by its key; NULL, or still in that table */
	struct ptrma_region *by_key;
	/* A closing region stays here until no peer is inside, though its key is free again. */
	struct ptrma_region *counted;
};

/* -FI_ENOKEY if the key is in use. */
int ptrma_regions_add(struct ptrma_regions *regions, struct ptrma_region *region);
void ptrma_regions_remove(struct ptrma_regions *regions, struct ptrma_region *region);
struct ptrma_region *ptrma_regions_find(struct ptrma_regions *regions, uint64_t key);

/* False without memory. */
bool ptrma_regions_add_counted(struct ptrma_regions *regions, struct ptrma_region *region,
			       uint32_t generation);
void ptrma_regions_remove_counted(struct ptrma_regions *regions, struct ptrma_region *region);
struct ptrma_region *ptrma_regions_find_counted(struct ptrma_regions *regions, uint32_t generation);

/* Whether an atomic on this range of the region must allow for a second mapping. */
bool ptrma_region_aliased(const struct ptrma_region *region, uint64_t addr, uint64_t len);

static inline enum ptrma_status ptrma_bounds_check(const struct ptrma_bounds *bounds, uint64_t addr,
						   uint64_t len, uint64_t rights)
{
	/* Written so that no sum can overflow. */
	if (addr < bounds->start || len > bounds->len || addr - bounds->start > bounds->len - len)
		return PTRMA_BAD_RANGE;
	return rights & ~bounds->rights ? PTRMA_NO_RIGHT : PTRMA_OK;
}

/* A whole address space, as MPICH and OpenSHMEM register: most of it is not mapped. */
static inline bool ptrma_is_unbounded(uint64_t base, uint64_t len)
{
	return len >> 47 || (len && !base);
}

static inline bool ptrma_region_unbounded(const struct ptrma_region *region)
{
	return ptrma_is_unbounded(region->base, region->bounds.len);
}

static inline char *ptrma_region_at(const struct ptrma_region *region, uint64_t addr)
{
	return (char *)(region->base + (addr - region->bounds.start));
}

#endif
