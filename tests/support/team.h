/* SPDX-License-Identifier: MIT */
/*
 * The members of a window, a process each. Rank 0 is the test's own process, and a member's
 * fi_addr_t is its rank. The last rank is the target: it stays out of libfabric unless the test
 * has it make a call.
 *
 * Window number n has the key KEY + n and is an array of 64-bit words. Completion is selective
 * by default, so the CQ holds only errors and the entries of FI_PTRMA_ASYNC calls.
 */
#ifndef TESTS_TEAM_H
#define TESTS_TEAM_H

#include "links.h"
#include "pair.h"

#define MAX_MEMBERS 16
#define MAX_WINDOWS 3
#define WORDS ((size_t)8192)
#define KEY ((uint64_t)0x77696e00)

#define SHARED FI_PTRMA_SHARED
#define EXCLUSIVE FI_PTRMA_EXCLUSIVE
#define NOCHECK FI_PTRMA_NOCHECK
#define TRY FI_PTRMA_TRY
#define RECOVER FI_PTRMA_RECOVER
#define NOPRECEDE FI_PTRMA_NOPRECEDE
#define NOSUCCEED FI_PTRMA_NOSUCCEED
#define ASYNC FI_PTRMA_ASYNC

/* Zero is the default of every field. */
struct team_opts {
	size_t windows; /* 1 */
	int timeout_ms; /* of rank 0's windows */
	uint64_t flags; /* of the windows */
	bool cold;	/* make no contact with the target */
	bool reporting; /* every operation writes a CQ entry */
	struct node_opts node;
};

/* The calling process's own side. */
struct member {
	size_t rank;
	struct node *node;
	struct fid_ptrma_win *wins[MAX_WINDOWS];
	uint64_t *words[MAX_WINDOWS];
};

extern struct member me;
extern size_t team_size;
extern fi_addr_t target;
/* The window that this thread's helpers, and the calls that it asks of others, work on. */
extern _Thread_local size_t window;

#define WIN (me.wins[window])
#define MY_WORDS (me.words[window])

void team_open(size_t size, const struct team_opts *opts);
/* Asserts for each living member that it took the link, has no entry left, and can close. */
void team_close(void);
/* Connects every pair, and leaves no frame under way. */
void team_connect(void);

struct peer *member(size_t rank);
/* Runs fn in the ranks below count at once, and waits for all. */
void team_run(size_t count, void (*fn)(void));
void run_in(size_t rank, void (*fn)(void));

/* Words that all members share outside libfabric, zero at first. */
extern _Atomic uint64_t *board;
/* Among all members, and also outside libfabric. */
void team_barrier(void);

/* A word of a member's window, read without libfabric. */
uint64_t peek(size_t rank, size_t index);

/* These post an operation on the current window, waiting for room if need be. */
void put_word(fi_addr_t to, size_t index, uint64_t value);
void put_words(fi_addr_t to, size_t index, const uint64_t *words, size_t count);
void get_words(fi_addr_t from, size_t index, uint64_t *words, size_t count);
/* Returns when the word has arrived. It is for a CQ with nothing else in it. */
uint64_t read_word(fi_addr_t from, size_t index);

/* A figure of a member's statistics; those under "locks" too. */
uint64_t figure(size_t rank, const char *name);
/* The operations that a member has completed on these paths of a link. */
uint64_t operations(size_t rank, const char *link, const char *paths);
/* Asserts that an origin has reached the target in the way that the link stands for. */
void assert_took_link(size_t rank);

#endif
