/* SPDX-License-Identifier: MIT */
/* What processes of one host share. A change here is a change of PTRMA_PROTOCOL_VERSION. */
#ifndef PTRMA_SHM_SEGMENT_H
#define PTRMA_SHM_SEGMENT_H

#include "link/ring.h"

#define SHM_BUCKETS (1 << 16)
#define SHM_ENTRIES (1 << 18)
#define SHM_LIVE_REGION 1

/* A block of the heap is one word: its offset in the high half, its length in the low. */
#define SHM_BLOCK_UNIT ((uint64_t)4096)
#define SHM_NOT_MAPPABLE 0

static inline uint64_t shm_block(uint64_t offset, uint64_t len)
{
	return (offset + len) / SHM_BLOCK_UNIT > UINT32_MAX
		       ? SHM_NOT_MAPPABLE
		       : offset / SHM_BLOCK_UNIT << 32 | len / SHM_BLOCK_UNIT;
}

static inline uint64_t shm_block_offset(uint64_t block)
{
	return (block >> 32) * SHM_BLOCK_UNIT;
}

static inline uint64_t shm_block_len(uint64_t block)
{
	return (block & UINT32_MAX) * SHM_BLOCK_UNIT;
}

/* A published region or lock word. Its plain fields change only while it is not live and nobody has
 * marked it.
 */
struct shm_entry {
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t key;
	_Atomic uint32_t next; /* in its bucket; 0 ends the chain */
	_Atomic uint32_t live; /* 0, SHM_LIVE_REGION, or above that a lock word's generation */
	union {
		struct {
			struct ptrma_bounds bounds;
			uint64_t base;
			_Atomic uint64_t block;	   /* also read without a mark, as a hint */
			uint32_t block_lead;	   /* whole units of the block before the region */
			_Atomic uint32_t aliasing; /* set by whoever finds out */
		};
		struct ptrma_lockword lockword;
	};
};

_Static_assert(sizeof(struct shm_entry) == PTRMA_CACHE_LINE, "a lookup reads one line");

static inline uint64_t shm_block_of(const struct shm_entry *entry)
{
	return atomic_load_explicit(&entry->block, memory_order_relaxed);
}

/* Where the region begins in its block. */
static inline uint64_t shm_lead_of(const struct shm_entry *entry)
{
	return entry->block_lead * SHM_BLOCK_UNIT + entry->base % SHM_BLOCK_UNIT;
}

/* One for each domain, mapped by all of its peers. Only the entries in use have pages. */
struct ptrma_control_segment {
	/* An enum ptrma_poll_state in the low two bits, under a count of changes. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t poll_state;
	/* A robust futex of the progress thread: the kernel marks it before the death can be seen.
	 */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t life;
	int32_t heap_fd; /* in the owner, for a peer that forks */
	/* A bit for each group of dormant connections in which one has frames again. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t ready;
	/* The first are on the page that every peer touches anyway. */
	struct shm_entry entries[SHM_ENTRIES];
	_Atomic uint32_t buckets[SHM_BUCKETS];
};

/* One end of a connection. Each field is written by this side, unless it says otherwise. */
struct shm_side {
	/* The entry on the other's board that this side is accessing, or 0. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t hazard;
	_Alignas(PTRMA_CACHE_LINE) atomic_bool closed;
	atomic_bool dormant;	    /* it is not polling this ring; cleared by either */
	atomic_bool has_mappings;   /* of blocks of the other's heap */
	atomic_bool stale_mappings; /* set by the other, which has closed a region there */
	struct ptrma_ring inbox;
};

struct shm_segment {
	struct shm_side side[2]; /* the listener's, then the caller's */
};

_Static_assert(sizeof(struct shm_segment) <= 48 * PTRMA_KIB, "a peer costs under 64 KiB in all");

/* The body of an offer. */
struct shm_terms {
	uint64_t guard, cookie; /* an address in the sender, and what is stored there */
	uint32_t holder;	/* the receiver's name on the sender's stripes */
	uint8_t group;
	uint8_t counts_access;
	uint16_t local_rank; /* the receiver's, on the sender's lock words */
};

_Static_assert(sizeof(struct shm_terms) == 24, "wire format");

/* The descriptors of an offer; only the caller sends a segment. */
enum {
	SHM_FD_CONTROL,
	SHM_FD_STRIPES,
	SHM_FD_HEAP,
	SHM_FD_SEGMENT,
};

#endif
