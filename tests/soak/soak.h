/* SPDX-License-Identifier: MIT */
/*
 * The soak runs in eras. In each, the workers do random steps to each other, while some are stopped
 * for a moment and one is killed. Then the survivors check their memory, and the dead is replaced.
 * Now and then one worker, or all, are suspended for longer than the provider's timeout.
 */
#ifndef TESTS_SOAK_H
#define TESTS_SOAK_H

#include <stdatomic.h>

#include "../support/pair.h"

#define WORKERS 8
/* These are never killed, so that a leak adds up in them. The second has only tcp. */
#define ELDERS 2
#define NOBODY WORKERS

#define TIMEOUT_MS 2000

#define SLAB_SIZE (192 * KIB)
#define MESSAGE_MAX (40 * KIB)
#define CHURN_SIZE (32 * KIB)

enum key {
	KEY_PRIVATE = 1,
	KEY_MAPPED,
	KEY_CHURN,
	KEY_WINDOW,
};

/* A worker has one in private memory, and one in mapped. */
struct arena {
	uint64_t counter;
	uint8_t slabs[WORKERS][SLAB_SIZE]; /* each is one origin's alone */
};

/* Equal, except while a writer holds the lock or after it has died. */
struct guarded {
	uint64_t first, gap[1000], second;
};

/* A counter must lie between these. */
struct tally {
	_Atomic uint64_t attempted, confirmed;
};

struct usage {
	size_t descriptors, heap, mappings;
};

struct seat {
	struct name name;
	uint64_t incarnation;
	struct tally sums[2], increments;
	_Atomic uint64_t sent[WORKERS];
	_Atomic uint64_t stage; /* the last that this worker has finished */
	struct usage usage;
};

/* An era's stages; they are numbered on through the eras. */
enum stage {
	JOIN,
	WORK,
	CHECK,
	LEAVE,
	STAGES
};

/* What the processes share outside libfabric. */
struct board {
	uint64_t seed;
	_Atomic uint64_t stage;
	atomic_bool enough, quit;
	atomic_uint victim;	  /* set before the kill */
	atomic_bool suspends_one; /* this era does, so a close may time out */
	_Atomic uint64_t steps, errors, recoveries, refusals;
	struct seat seats[WORKERS];
};

/* A worker's own. */
struct worker {
	unsigned int rank;
	uint64_t random;
	struct node node;
	struct arena *memory[2];
	struct fid_mr *regions[2];
	uint8_t *churn, *retired;
	struct fid_mr *churn_region;
	struct fid_ptrma_win *win;
	uint8_t inbox[MESSAGE_MAX];
	uint64_t receives;

	struct contact {
		fi_addr_t addr;
		uint64_t incarnation, received;
		uint8_t slabs[2][SLAB_SIZE]; /* the model */
	} contacts[WORKERS];
};

extern struct board *board;
extern struct worker me;

uint64_t draw(uint64_t *state, uint64_t bound);

/* worker.c */
_Noreturn void run_worker(unsigned int rank);

/* steps.c */
void take_step(void);
void post_receive(void);
/* Takes in messages for up to a millisecond. */
void serve_inbox(void);
void churn(void);

#endif
