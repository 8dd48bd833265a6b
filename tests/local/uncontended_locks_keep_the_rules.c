/* SPDX-License-Identifier: MIT */
/* A lock that is taken directly, for the hundredth time, is checked and excludes like any other. */
#include <stdatomic.h>

#include "../support/calls.h"
#include "../support/threads.h"

#define ROUNDS scaled(100, 20)
#define MEMBERS 3
#define THREADS 3
#define TURNS scaled(150, 30)

#define assert_misuse(verb, whom, flags) assert_returns(call(0, verb, whom, flags), -FI_EOPBADSTATE)

/* Leaves the lock held. */
static void lock_many_times(uint64_t mode)
{
	uint64_t direct = figure(0, "direct");

	for (size_t round = 1; round <= ROUNDS; round++) {
		assert_ok(fi_ptrma_lock(WIN, target, mode, NULL));
		put_word(target, 0, round);
		assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
	}
	assert_int_equal(peek(target, 0), ROUNDS);
	assert_ok(fi_ptrma_lock(WIN, target, mode, NULL));
	/* The endpoint's own lock need not count as a direct one. */
	if (target)
		assert_int_equal(figure(0, "direct") - direct, ROUNDS + 1);
	assert_took_link(0);
}

static void misuse_within_a_lock(size_t index, void *arg)
{
	assert_misuse(LOCK, target, SHARED);
	assert_misuse(LOCK, target, EXCLUSIVE | TRY);
	assert_misuse(LOCK, target, SHARED | NOCHECK);
	assert_misuse(UNLOCK, 1, 0);
	assert_misuse(FLUSH, 1, 0);
	assert_misuse(LOCK_ALL, 0, 0);
	assert_misuse(LOCK_ALL, 0, NOCHECK);
	assert_misuse(UNLOCK_ALL, 0, 0);
	assert_misuse(FENCE, 0, 0);
	assert_misuse(START, RANK(1), 0);
	if (!target)
		assert_misuse(POST, RANK(1), 0);
	assert_returns(call(0, CLOSE, 0, 0), -FI_EBUSY);
}

static void misuse_without_a_lock(void)
{
	const struct fi_ptrma_piece piece = { .len = 8, .operand = &piece };
	const struct fi_ptrma_msg msg = {
		.kind = FI_PTRMA_PUT, .target = target, .pieces = &piece, .count = 1
	};

	assert_misuse(UNLOCK, target, 0);
	assert_misuse(FLUSH, target, 0);
	assert_misuse(FLUSH_LOCAL, target, 0);
	assert_misuse(FLUSH_ALL, 0, 0);
	assert_returns(fi_ptrma_transfer(WIN, &msg, 0), -FI_EOPBADSTATE);
}

static void unlock_target(size_t index, void *arg)
{
	release(0);
}

/* The epoch is the window's, so each rule holds for another thread too. */
static void misuse_is_still_refused(void)
{
	team_open(MEMBERS, NULL);
	for (uint64_t mode = SHARED; mode <= EXCLUSIVE; mode++) {
		lock_many_times(mode);
		misuse_within_a_lock(0, NULL);
		assert_ok(call(0, FLUSH_ALL, 0, 0));
		assert_state(target, mode, 1, 0);
		release(0);
		misuse_without_a_lock();

		lock_many_times(mode);
		threads_run(1, misuse_within_a_lock, NULL);
		threads_run(1, unlock_target, NULL);
		misuse_without_a_lock();
		assert_state(target, 0, 0, 0);
	}
	team_close();
}

static void lock_is_still_refused_within_other_epochs(void)
{
	team_open(MEMBERS, NULL);
	lock_many_times(SHARED);
	release(0);
	assert_ok(call(0, LOCK_ALL, 0, 0));
	assert_misuse(LOCK, target, SHARED);
	assert_misuse(UNLOCK, target, 0);
	assert_ok(call(0, UNLOCK_ALL, 0, 0));

	lock_many_times(SHARED);
	release(0);
	assert_ok(call(0, START, NOBODY, 0));
	assert_misuse(LOCK, target, SHARED);
	assert_ok(call(0, COMPLETE, 0, 0));

	lock_many_times(SHARED);
	release(0);
	for (size_t round = 0; round < 2; round++) {
		for (size_t rank = 1; rank < MEMBERS; rank++)
			call_start(rank, FENCE, 0, 0);
		assert_ok(call(0, FENCE, 0, 0));
		for (size_t rank = 1; rank < MEMBERS; rank++)
			assert_ok(call_finish(rank));
		if (round)
			break;
		/* This opens the fence's epoch. */
		put_word(target, 0, 0);
		assert_misuse(LOCK, target, SHARED);
	}
	team_close();
}

static void failed_operation_still_fails_the_unlock(void)
{
	team_open(MEMBERS, NULL);
	lock_many_times(EXCLUSIVE);
	put_word(target, WORDS, 0);
	assert_put_failed(0, FI_EFAULT);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EFAULT);
	lock_many_times(EXCLUSIVE);
	release(0);
	team_close();
}

static void waiter_is_granted_at_the_unlock(void)
{
	team_open(MEMBERS, NULL);
	for (uint64_t mode = SHARED; mode <= EXCLUSIVE; mode++) {
		lock_many_times(mode);
		enqueue(1, EXCLUSIVE);
		release(0);
		assert_ok(outcome(1, LOCK));
		assert_returns(call(0, LOCK, target, mode | TRY), -FI_EBUSY);
		release(1);
		await_state(target, 0, 0, 0);
	}
	team_close();
}

static void death_of_the_target_fails_the_unlock(void)
{
	progress_thread_hook();
	team_open(2, NULL);
	lock_many_times(EXCLUSIVE);
	/* So the unlock must notice by itself. */
	progress_thread_delay();
	peer_kill(member(target));
	assert_lost(call(0, UNLOCK, target, 0));
	assert_misuse(UNLOCK, target, 0);
	assert_lost(call(0, LOCK, target, EXCLUSIVE | TRY));
	team_close();
}

static void close_of_the_targets_window_fails_the_unlock(void)
{
	team_open(2, NULL);
	lock_many_times(EXCLUSIVE);
	assert_ok(call(target, CLOSE, 0, 0));
	assert_returns(call(0, UNLOCK, target, 0), -FI_ENOKEY);
	assert_misuse(UNLOCK, target, 0);
	assert_returns(call(0, LOCK, target, EXCLUSIVE | TRY), -FI_ENOKEY);
	team_close();
}

/* A process has one epoch on a member at a time, so its threads take turns. */
static pthread_mutex_t turns[MEMBERS] = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
					  PTHREAD_MUTEX_INITIALIZER };

/* board[owner] counts who is inside, and board[MEMBERS + owner] what has been added. */
#define WRITER ((uint64_t)1 << 32)

static void visit(fi_addr_t owner, bool writes)
{
	uint64_t weight = writes ? WRITER : 1, inside, count;

	pthread_mutex_lock(&turns[owner]);
	assert_ok(fi_ptrma_lock(WIN, owner, writes ? EXCLUSIVE : SHARED, NULL));
	get_words(owner, 0, &count, 1);
	assert_ok(fi_ptrma_flush(WIN, owner, 0, NULL));
	inside = atomic_fetch_add(&board[owner], weight);
	assert_in_range(inside, 0, writes ? 0 : MEMBERS - 1);
	assert_int_equal(count, board[MEMBERS + owner]);
	if (random_u64() % 8 == 0)
		nap();
	if (writes)
		put_word(owner, 0, ++board[MEMBERS + owner]);
	board[owner] -= weight;
	assert_ok(fi_ptrma_unlock(WIN, owner, 0, NULL));
	pthread_mutex_unlock(&turns[owner]);
}

static void visit_members(size_t index, void *arg)
{
	for (size_t turn = 0; turn < TURNS; turn++) {
		visit((index + turn / 4) % MEMBERS, (turn + me.rank) % 4);
		if (turn % 2)
			nap();
	}
}

static void visit_in_threads(void)
{
	threads_run(THREADS, visit_members, NULL);
}

static void threads_exclude_other_processes(void)
{
	team_open(MEMBERS, &(struct team_opts){ .node.threading = FI_THREAD_SAFE });
	team_connect();
	/* Alone, each lock on another process is a direct one. */
	run_in(0, visit_in_threads);
	assert_true(figure(0, "direct") >= TURNS * (MEMBERS - 1));
	team_run(MEMBERS, visit_in_threads);
	for (size_t rank = 0; rank < MEMBERS; rank++) {
		assert_int_equal(peek(rank, 0), board[MEMBERS + rank]);
		await_state(rank, 0, 0, 0);
	}
	assert_took_link(0);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SELF | DIRECT, misuse_is_still_refused),
		OVER(SELF | MAPPED, lock_is_still_refused_within_other_epochs),
		OVER(SELF | DIRECT, failed_operation_still_fails_the_unlock),
		OVER(SELF | MAPPED, waiter_is_granted_at_the_unlock),
		OVER(DIRECT, death_of_the_target_fails_the_unlock),
		OVER(DIRECT, close_of_the_targets_window_fails_the_unlock),
		OVER(DIRECT, threads_exclude_other_processes),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
