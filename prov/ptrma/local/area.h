/* SPDX-License-Identifier: MIT */
/*
 * A window's sync area, in its owner's control segment: the lock word, and the counters by which
 * members on this host pass fences, posts and completes without a message. Each counter has one
 * writer, which stores the number of its latest fence or epoch there.
 */
#ifndef PTRMA_LOCAL_AREA_H
#define PTRMA_LOCAL_AREA_H

#include "local/lockword.h"
#include "util/util.h"

/* How the owner learns that a counter has changed. */
enum ptrma_listening {
	PTRMA_LISTENER_LOOKS,	/* by itself, before it waits for one */
	PTRMA_LISTENER_SLEEPS,	/* by a message that follows the store */
	PTRMA_LISTENER_REFUSES, /* not at all: it wants messages in their place */
};

struct ptrma_area {
	struct ptrma_lockword lockword;
	/*
	 * The writer stores a counter and then reads this. The owner sets this and then reads the
	 * counters. All four steps are seq_cst, so at least one side sees the other.
	 */
	_Atomic uint32_t listener;
	/* Of a dynamic window: the sizes of its published ranges, and of the mappable ones. */
	_Atomic uint64_t range_levels, mappable_levels;
	/* One for each round of a fence, and then a post's and a complete's for each member. */
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t counters[];
};

_Static_assert(sizeof(struct ptrma_area) == 2 * PTRMA_CACHE_LINE, "shared between processes");

/* A larger window cannot lie on one host's local ranks. */
static inline bool ptrma_area_has_counters(uint32_t members)
{
	return members <= PTRMA_LOCAL_RANKS;
}

static inline uint32_t ptrma_area_rounds(uint32_t members)
{
	return ptrma_log2_up(members);
}

static inline uint32_t ptrma_area_lines(uint32_t members)
{
	size_t counters =
		ptrma_area_has_counters(members) ? ptrma_area_rounds(members) + 2 * members : 0;

	return (uint32_t)(ptrma_round_up(sizeof(struct ptrma_area) + counters * sizeof(uint64_t),
					 PTRMA_CACHE_LINE) /
			  PTRMA_CACHE_LINE);
}

/* For PTRMA_LOCAL_RANKS members, and a fence of up to 16 rounds. */
#define PTRMA_AREA_LINES_MAX (2 + (16 + 2 * PTRMA_LOCAL_RANKS) / 8)

#endif
