/* SPDX-License-Identifier: MIT */
/* Has any member make one call on the current window, so that a test reads as a schedule. */
#ifndef TESTS_CALLS_H
#define TESTS_CALLS_H

#include "team.h"

enum verb {
	LOCK,
	UNLOCK,
	FLUSH,
	FLUSH_LOCAL,
	LOCK_ALL,
	UNLOCK_ALL,
	FLUSH_ALL,
	FLUSH_LOCAL_ALL,
	FENCE,
	POST,
	START,
	COMPLETE,
	WAIT,
	TEST_WAIT,
	CLOSE,
	VERB_COUNT
};

/* The group of POST and START is a set of ranks. */
#define RANK(rank) ((uint64_t)1 << (rank))
#define NOBODY 0

/* `whom` is a target or a group, and is ignored by calls without either. */
int call(size_t rank, enum verb verb, uint64_t whom, uint64_t flags);
/* The two halves of call(), for one that blocks. Not for rank 0. */
void call_start(size_t rank, enum verb verb, uint64_t whom, uint64_t flags);
int call_finish(size_t rank);

/* Waits for the entry of an ASYNC call, and returns what the blocking form would. */
int outcome(size_t rank, enum verb verb);
/* The same for `count` failed operations, in any order with that of an ASYNC call. */
int outcome_with_failures(size_t rank, enum verb verb, size_t count, int err);
int cancel(size_t rank, enum verb verb);
/* The member's CQ is empty. */
void assert_pending(size_t rank);

/* Has a member inject a word. */
void put(size_t rank, fi_addr_t to, size_t index, uint64_t value);
/* The member's next entry is that of an operation that failed with this code. */
void assert_put_failed(size_t rank, int err);

/* Takes the target's lock and waits for the grant. */
void hold(size_t rank, uint64_t flags);
void release(size_t rank);
/* Asks for the target's lock with ASYNC, and waits until the request stands in the queue. */
void enqueue(size_t rank, uint64_t flags);
/* Rank 0 tries for a busy lock with ASYNC. Returns when the refusal is in the CQ, still unread. */
void be_refused(enum verb verb);

struct fi_ptrma_lock_state state_of(fi_addr_t owner);
#define assert_state(owner, mode, holders, waiters) \
	check_state(owner, mode, holders, waiters, false, __FILE__, __LINE__)
/* For what happens in the background: asks until the lock is in this state. */
#define await_state(owner, mode, holders, waiters) \
	check_state(owner, mode, holders, waiters, true, __FILE__, __LINE__)
void check_state(fi_addr_t owner, uint64_t mode, size_t holders, size_t waiters, bool patient,
		 const char *file, int line);

/* Whether a call failed because a peer is gone. */
#define assert_lost(call) check_lost(call, #call, __FILE__, __LINE__)
void check_lost(int ret, const char *text, const char *file, int line);

#endif
