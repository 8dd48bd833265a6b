/* SPDX-License-Identifier: MIT */
/* What the processes of a host share. A change here is a change of PTRMA_PROTOCOL_VERSION. */
#ifndef PTRMA_LOCAL_SEGMENT_H
#define PTRMA_LOCAL_SEGMENT_H

#include "local/area.h"
#include "local/hazard.h"
#include "local/region.h"

#define PTRMA_DIR_BUCKETS (1 << 16)
#define PTRMA_DIR_ENTRIES (1 << 19)
/* The directory grows by so many entries. A peer maps the first of these at first contact. */
#define PTRMA_DIR_STEP 256

/* What an entry holds. The low two bits of its generation say so. */
enum ptrma_entry_kind {
	PTRMA_ENTRY_REGION,
	PTRMA_ENTRY_WINDOW, /* its sync area takes the lines after it */
	PTRMA_ENTRY_RANGE,  /* attached to a dynamic window; see attached.h */
};

static inline enum ptrma_entry_kind ptrma_generation_kind(uint32_t generation)
{
	return (enum ptrma_entry_kind)(generation & 3);
}

_Static_assert(((uint64_t)PTRMA_DIR_ENTRIES << 14) == -PTRMA_HAZARD_CONN, "an index fits a hazard");

/*
 * A block of mappable memory is one word: its offset in the high half, its length in the low. The
 * top bit says that it lies in the application's file, and not in the heap.
 */
#define PTRMA_BLOCK_UNIT ((uint64_t)4096)
#define PTRMA_NOT_MAPPABLE 0
#define PTRMA_BLOCK_OF_USER (UINT64_C(1) << 63)

static inline uint64_t ptrma_block(uint64_t offset, uint64_t len)
{
	return (offset + len) / PTRMA_BLOCK_UNIT > INT32_MAX
		       ? PTRMA_NOT_MAPPABLE
		       : offset / PTRMA_BLOCK_UNIT << 32 | len / PTRMA_BLOCK_UNIT;
}

static inline uint64_t ptrma_block_offset(uint64_t block)
{
	return ((block & ~PTRMA_BLOCK_OF_USER) >> 32) * PTRMA_BLOCK_UNIT;
}

static inline uint64_t ptrma_block_len(uint64_t block)
{
	return (block & UINT32_MAX) * PTRMA_BLOCK_UNIT;
}

/* The owner changes an entry's plain fields only while no peer is inside. */
struct ptrma_dir_entry {
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t key;
	_Atomic uint32_t next;	     /* in its bucket; 0 ends the chain */
	_Atomic uint32_t generation; /* new for each use of the entry; 0 once it is withdrawn */
	_Atomic uint16_t lights;     /* light handles to it; see light.h */
	/* The rest is of a region or a range, but for the last two. */
	_Atomic uint16_t
		aliasing;	/* set by whoever finds out; higher values count a range's uses */
	uint32_t block_lead;	/* whole units of the block before the region */
	_Atomic uint64_t block; /* also read without a hazard, as a hint */
	struct ptrma_bounds bounds;
	union {
		uint64_t base;
		uint64_t window_key; /* of a range, whose base is its start */
		struct {
			uint32_t members, rank; /* of a window, and the owner's among them */
		};
	};
};

_Static_assert(sizeof(struct ptrma_dir_entry) == PTRMA_CACHE_LINE, "a lookup reads one line");

static inline struct ptrma_area *ptrma_entry_area(struct ptrma_dir_entry *entry)
{
	return (struct ptrma_area *)(entry + 1);
}

static inline uint64_t ptrma_entry_block(const struct ptrma_dir_entry *entry)
{
	return atomic_load_explicit(&entry->block, memory_order_relaxed);
}

/* Who is looking at a domain's links. */
enum ptrma_poll_state {
	PTRMA_ASLEEP,	/* nobody: the thread must be woken. The core polls once after saying so. */
	PTRMA_AWAKE,	/* the progress thread, briefly */
	PTRMA_POLLING,	/* the application, densely: the thread is to be left alone */
	PTRMA_ATTENDED, /* the application, for one wait: likewise, but it may soon be computing */
};

/* See watch.h. */
enum ptrma_watch_flag {
	PTRMA_WATCHED = 1 << 0,
	PTRMA_UNANNOUNCED = 1 << 1, /* a peer has left an event, and has woken nobody */
};

/* One for each domain, mapped by all of its local peers. Only the entries in use have pages. */
struct ptrma_control_segment {
	_Atomic uint32_t buckets[PTRMA_DIR_BUCKETS];
	struct ptrma_hazard_table hazards;
	/* An enum ptrma_poll_state in the low two bits, under a count of changes. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t poll_state;
	_Atomic uint32_t watch;
	/* A robust futex of the progress thread: the kernel marks it before the death is seen. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t life;
	_Atomic uint32_t entry_count; /* none past these has ever been used */
	int32_t heap_fd;	      /* in the owner, for a peer that forks */
	/* The application's file, set before the first entry that names it. */
	int32_t user_fd;
	uint64_t user_device, user_inode;
	/* The ready bitmap: a bit for each group of dormant rings in which one has frames again. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t ready;
	/* The `conn_id` of the origin whose chunks are in the staging buffer. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t staging_for;
	_Alignas(PTRMA_CACHE_LINE) struct ptrma_tickets tickets;
	/* Last, so that a peer maps only those in use. The first share a page with the fields
	 * above. */
	struct ptrma_dir_entry entries[PTRMA_DIR_ENTRIES];
};

/* The staging buffer (core/staged.c) follows the segment in its file, at a page of any size. */
#define PTRMA_STAGING_OFFSET (33 * PTRMA_MIB)
#define PTRMA_STAGING_SIZE (256 * PTRMA_KIB)
#define PTRMA_STAGING_CHUNK (8 * PTRMA_KIB)

_Static_assert(sizeof(struct ptrma_control_segment) <= PTRMA_STAGING_OFFSET, "file layout");

/* The low bits of an invitation's word; the rest is its number. See core/coop.c. */
enum ptrma_coop_state {
	PTRMA_COOP_VOID, /* taken back, or failed */
	PTRMA_COOP_OPEN,
	PTRMA_COOP_TAKEN,
	PTRMA_COOP_DONE,
};

#define PTRMA_COOP_STATE_MASK UINT64_C(3)

/* One end of a connection. That end writes them, unless they say otherwise. */
struct ptrma_local_flags {
	atomic_bool closed;
	/* It needs an event for every access. Closing sets this too; see
	 * ptrma_handle_omit_counted(). */
	atomic_bool counts_access;
	atomic_bool has_mappings;   /* of blocks of the other's heap */
	_Atomic uint32_t lights;    /* light handles to entries of the other */
	atomic_bool stale_mappings; /* set by the other, which has closed a region there */
	_Atomic uint64_t
		open_cqs;      /* a bit for each receive context that takes events with CQ data */
	_Atomic uint64_t coop; /* the other end takes it, and ends it */
	/* Chunks of a staged read: of this end's, and of the other's. */
	_Atomic uint64_t wanted, staged;
};

/* What each end tells the other at first contact. */
struct ptrma_local_terms {
	uint64_t guard, cookie; /* an address in the sender, and what is stored there */
	/*
	 * The sender's hazards name the connection by this, and so do the receiver's stripe locks.
	 */
	uint32_t conn_id;
	uint16_t local_rank; /* the receiver's, on the sender's lock words */
	uint8_t unused;
	uint8_t has_heavy_fence; /* the sender can revoke light handles */
};

_Static_assert(sizeof(struct ptrma_local_terms) == 24, "wire format");

#endif
