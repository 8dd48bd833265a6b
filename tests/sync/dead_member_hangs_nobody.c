/* SPDX-License-Identifier: MIT */
/* A member is killed. Nobody hangs, and nobody touches what a dead writer left half done. */
#include <stdlib.h>

#include "../support/calls.h"

#define EOWNERDEAD_RETURN (-FI_PTRMA_EOWNERDEAD)

static void kill_member(size_t rank)
{
	peer_kill(member(rank));
}

static void await_dead_owner(void)
{
	while (!state_of(target).owner_dead)
		sleep_ms(1);
	assert_state(target, 0, 0, 0);
}

static void dead_waiter_leaves_the_queue(void)
{
	team_open(5, NULL);
	hold(2, SHARED);
	enqueue(1, EXCLUSIVE);
	enqueue(0, SHARED);
	/* This one has left a whole epoch with the target. */
	assert_ok(call(3, LOCK, target, EXCLUSIVE));
	put(3, target, 0, 1);
	assert_ok(call(3, UNLOCK, target, ASYNC));
	await_state(target, SHARED, 1, 3);

	kill_member(3);
	await_state(target, SHARED, 1, 2);
	kill_member(1);
	assert_ok(outcome(0, LOCK));
	assert_state(target, SHARED, 2, 0);
	release(0);
	release(2);
	hold(0, EXCLUSIVE);
	assert_int_equal(read_word(target, 0), 0);
	release(0);
	team_close();
}

static void dead_reader_is_released(void)
{
	team_open(5, NULL);
	hold(1, SHARED);
	hold(2, SHARED);
	assert_ok(call(3, LOCK_ALL, 0, 0));
	kill_member(2);
	await_state(target, SHARED, 2, 0);
	enqueue(0, EXCLUSIVE);
	kill_member(3);
	await_state(target, SHARED, 1, 1);
	assert_pending(0);
	kill_member(1);
	assert_ok(outcome(0, LOCK));
	assert_false(state_of(target).owner_dead);
	release(0);
	await_state(0, 0, 0, 0);
	team_close();
}

static void dead_writer_fails_those_who_wait(void)
{
	team_open(5, NULL);
	hold(1, EXCLUSIVE);
	enqueue(0, SHARED);
	assert_ok(call(2, LOCK, target, EXCLUSIVE));
	put(2, target, 0, 2);
	assert_ok(call(2, UNLOCK, target, ASYNC));
	await_state(target, EXCLUSIVE, 1, 2);

	kill_member(1);
	assert_returns(outcome(0, LOCK), EOWNERDEAD_RETURN);
	assert_returns(outcome_with_failures(2, UNLOCK, 1, FI_PTRMA_EOWNERDEAD), EOWNERDEAD_RETURN);
	await_dead_owner();
	assert_int_equal(peek(target, 0), 0);
	team_close();
}

static void waiter_that_recovers_is_granted(void)
{
	team_open(4, NULL);
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE | RECOVER);
	enqueue(2, SHARED);
	kill_member(1);
	assert_ok(outcome(0, LOCK));
	assert_state(target, EXCLUSIVE, 1, 1);
	release(0);
	assert_ok(outcome(2, LOCK));
	release(2);
	team_close();
}

/* In one window the network holds and shm waits, and in the other the reverse. */
static void stopped_holder_and_waiter_are_not_taken_for_dead(void)
{
	static const size_t holders[] = { 1, 2 }, waiters[] = { 4, 3 };

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	team_open(6, &(struct team_opts){ .windows = 2 });
	for (window = 0; window < 2; window++) {
		hold(holders[window], EXCLUSIVE);
		enqueue(waiters[window], EXCLUSIVE);
		peer_stop(member(holders[window]));
		peer_stop(member(waiters[window]));
	}
	sleep_ms(1500);

	for (window = 0; window < 2; window++) {
		assert_state(target, EXCLUSIVE, 1, 1);
		enqueue(0, SHARED);
		peer_continue(member(holders[window]));
		put(holders[window], target, 0, 1);
		release(holders[window]);
		/* The waiter is granted the lock while it is still stopped. */
		await_state(target, EXCLUSIVE, 1, 1);
		peer_continue(member(waiters[window]));
		assert_ok(outcome(waiters[window], LOCK));
		put(waiters[window], target, 1, 2);
		release(waiters[window]);
		assert_ok(outcome(0, LOCK));
		assert_int_equal(read_word(target, 0), 1);
		assert_int_equal(read_word(target, 1), 2);
		release(0);
	}
	team_close();
}

static void kill_a_writer(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	put(1, target, 0, 1);
	assert_ok(call(1, FLUSH, target, 0));
	kill_member(1);
}

static void assert_recovers(void)
{
	hold(0, EXCLUSIVE | RECOVER);
	assert_int_equal(read_word(target, 0), 1);
	release(0);
	assert_false(state_of(target).owner_dead);
	hold(0, SHARED);
	release(0);
	/* It is harmless on a healthy lock. */
	hold(0, SHARED | RECOVER);
	release(0);
	team_close();
}

/* The lock is asked for at once, whether or not the target has heard of the death. */
static void dead_writer_is_reported_before_its_data_is_touched(void)
{
	static uint64_t large[WORDS] = { 3 };
	uint64_t seen = 99;

	kill_a_writer();
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	get_words(target, 0, &seen, 1);
	put_word(target, 0, 2);
	put_words(target, 0, large, WORDS);
	assert_returns(call(0, FLUSH, target, 0), EOWNERDEAD_RETURN);
	assert_returns(call(0, UNLOCK, target, 0), EOWNERDEAD_RETURN);
	for (int i = 0; i < 3; i++)
		assert_put_failed(0, FI_PTRMA_EOWNERDEAD);
	assert_int_equal(seen, 99);
	assert_logged("RECOVER");
	assert_recovers();
}

static void requests_fail_until_one_recovers(void)
{
	kill_a_writer();
	await_dead_owner();
	assert_returns(call(0, LOCK, target, SHARED | TRY), EOWNERDEAD_RETURN);
	assert_returns(call(target, LOCK, target, EXCLUSIVE), EOWNERDEAD_RETURN);
	assert_ok(call(0, LOCK, target, SHARED | ASYNC));
	assert_returns(outcome(0, LOCK), EOWNERDEAD_RETURN);

	/* NOCHECK takes no lock, so it neither sees the mark nor clears it. */
	hold(0, EXCLUSIVE | NOCHECK);
	assert_int_equal(read_word(target, 0), 1);
	release(0);
	assert_true(state_of(target).owner_dead);
	assert_recovers();
}

static void new_lock_or_close_may_replace_the_unlock(void)
{
	kill_a_writer();
	assert_ok(call(0, LOCK, target, SHARED));
	assert_returns(call(0, FLUSH, target, 0), EOWNERDEAD_RETURN);
	assert_ok(call(0, LOCK, target, SHARED));
	assert_returns(call(0, FLUSH, target, 0), EOWNERDEAD_RETURN);
	assert_ok(call(0, CLOSE, 0, 0));
	team_close();
}

static void open_without_rank_1(void)
{
	static const fi_addr_t members[] = { 0, 2 };
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = KEY, .members = members, .count = COUNT_OF(members)
	};

	assert_ok(fi_close(&WIN->fid));
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

/* Rank 0 leaves the victim out of its list, as lock_all would otherwise fail on it. */
static void lock_all_reports_and_recovers(void)
{
	kill_a_writer();
	run_in(0, open_without_rank_1);
	assert_returns(call(0, LOCK_ALL, 0, 0), EOWNERDEAD_RETURN);
	await_state(0, 0, 0, 0);
	assert_ok(call(0, LOCK_ALL, 0, RECOVER));
	assert_state(target, SHARED, 1, 0);
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	assert_recovers();
}

static void writer_that_has_unlocked_leaves_no_mark(void)
{
	team_open(3, &(struct team_opts){ .windows = 2 });
	hold(1, EXCLUSIVE);
	release(1);
	/* The other window shows when the target has heard of the death. */
	window = 1;
	hold(1, EXCLUSIVE);
	kill_member(1);
	await_dead_owner();
	window = 0;
	assert_ok(call(0, LOCK, target, EXCLUSIVE | TRY));
	release(0);
	team_close();
}

/* Words 0 and 1 differ only inside an exclusive epoch. */
static void update_pair(uint64_t mode)
{
	uint64_t pair[2] = { 0 };
	bool recovering;
	int ret;

	assert_ok(fi_ptrma_lock(WIN, target, mode, NULL));
	ret = fi_ptrma_flush(WIN, target, 0, NULL);
	recovering = ret == EOWNERDEAD_RETURN;
	if (recovering)
		assert_ok(fi_ptrma_lock(WIN, target, EXCLUSIVE | RECOVER, NULL));
	else
		assert_ok(ret);
	get_words(target, 0, pair, 2);
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	assert_true(recovering || pair[0] == pair[1]);
	for (size_t i = 0; i < 2 && (recovering || mode == EXCLUSIVE); i++) {
		put_word(target, i, pair[0] + 1);
		assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	}
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

static void do_update_for_ever(struct node *node, void *arg)
{
	for (;;) {
		update_pair(random_u64() >> me.rank & 1 ? SHARED : EXCLUSIVE);
		board[me.rank]++;
	}
}

static void contenders_are_killed_at_any_point(void)
{
	team_open(7, NULL);
	for (size_t rank = 1; rank < target; rank++)
		peer_start(member(rank), do_update_for_ever, NULL, 0);
	for (size_t rank = 1; rank < target; rank++) {
		for (uint64_t until = board[rank] + 10; board[rank] < until;)
			update_pair(SHARED);
		kill_member(rank);
	}
	update_pair(EXCLUSIVE);
	assert_int_equal(peek(target, 0), peek(target, 1));
	await_state(target, 0, 0, 0);
	team_close();
}

static void dead_target_fails_holder_and_waiters(void)
{
	int ret;

	team_open(4, NULL);
	hold(1, EXCLUSIVE);
	enqueue(2, SHARED);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	await_state(target, EXCLUSIVE, 1, 2);
	kill_member(target);

	assert_lost(outcome(2, LOCK));
	assert_lost(ret = call(0, UNLOCK, target, 0));
	assert_put_failed(0, -ret);
	/* The holder's epoch ends whether or not it has heard. */
	ret = call(1, UNLOCK, target, 0);
	if (ret)
		assert_lost(ret);
	assert_lost(call(0, LOCK, target, SHARED | TRY));
	assert_lost(call(0, LOCK_ALL, 0, 0));
	for (size_t rank = 0; rank < target; rank++)
		await_state(rank, 0, 0, 0);
	team_close();
}

static void fence_once(void)
{
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

/* With seven members, some never talk to the victim and must be told by the others. */
static void check_death_in_fence(bool connected, bool waiting)
{
	const size_t victim = 3;

	team_open(7, &(struct team_opts){ .cold = true });
	if (connected)
		team_run(team_size, fence_once);
	if (!waiting)
		kill_member(victim);
	for (size_t rank = 0; rank < team_size; rank++) {
		if (rank != victim)
			assert_ok(call(rank, FENCE, 0, ASYNC));
	}
	if (waiting)
		kill_member(victim);
	for (size_t rank = 0; rank < team_size; rank++) {
		if (rank != victim)
			assert_lost(outcome(rank, FENCE));
	}
	/* Nor do later fences hang. */
	for (size_t rank = 0; rank < team_size; rank++) {
		if (rank != victim)
			assert_ok(call(rank, FENCE, 0, ASYNC));
	}
	for (size_t rank = 0; rank < team_size; rank++) {
		if (rank != victim)
			assert_lost(outcome(rank, FENCE));
	}
	team_close();
}

static void death_fails_a_fence_for_all(void)
{
	check_death_in_fence(true, true);
	check_death_in_fence(false, true);
}

static void earlier_death_fails_a_fence_for_all(void)
{
	check_death_in_fence(true, false);
	check_death_in_fence(false, false);
}

static void dead_origin_fails_wait(void)
{
	team_open(4, NULL);
	assert_ok(call(target, POST, RANK(0) | RANK(1), 0));
	assert_ok(call(1, START, RANK(target), 0));
	assert_ok(call(0, START, RANK(target), 0));
	assert_ok(call(0, COMPLETE, 0, 0));
	call_start(target, WAIT, 0, 0);
	kill_member(1);
	assert_lost(call_finish(target));

	/* Rank 2 has never talked to the victim. */
	assert_ok(call(2, POST, RANK(1), 0));
	assert_lost(call(2, WAIT, 0, 0));
	team_close();
}

static void origin_may_die_once_it_has_completed(void)
{
	team_open(3, &(struct team_opts){ .windows = 2 });
	assert_ok(call(target, POST, RANK(1), 0));
	assert_ok(call(1, START, RANK(target), 0));
	put(1, target, 0, 1);
	assert_ok(call(1, COMPLETE, 0, 0));
	/* The other window shows when the target has heard of the death. */
	window = 1;
	hold(1, EXCLUSIVE);
	kill_member(1);
	await_dead_owner();
	window = 0;
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static void dead_target_fails_complete(void)
{
	int ret;

	team_open(4, NULL);
	assert_ok(call(0, START, RANK(1) | RANK(target), 0));
	put_word(1, 0, 1);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	kill_member(target);
	assert_lost(outcome(0, COMPLETE));
	/* The living target is not left waiting. */
	assert_ok(call(1, WAIT, 0, 0));
	assert_int_equal(peek(1, 0), 1);

	/* No connection tells of this death. */
	kill_member(2);
	assert_ok(call(0, START, RANK(2), 0));
	put_word(2, 0, 1);
	assert_lost(ret = call(0, COMPLETE, 0, 0));
	assert_put_failed(0, -ret);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(EVERY, dead_waiter_leaves_the_queue),
		OVER(EVERY, dead_reader_is_released),
		OVER(EVERY, dead_writer_fails_those_who_wait),
		OVER(EVERY, waiter_that_recovers_is_granted),
		OVER(MIXED, stopped_holder_and_waiter_are_not_taken_for_dead),
		OVER(SEVERAL, dead_writer_is_reported_before_its_data_is_touched),
		OVER(EVERY, requests_fail_until_one_recovers),
		OVER(SEVERAL, new_lock_or_close_may_replace_the_unlock),
		OVER(SEVERAL, lock_all_reports_and_recovers),
		OVER(EVERY, writer_that_has_unlocked_leaves_no_mark),
		OVER(SEVERAL, contenders_are_killed_at_any_point),
		OVER(SEVERAL, dead_target_fails_holder_and_waiters),
		OVER(MAPPED | NETWORK | MIXED, death_fails_a_fence_for_all),
		OVER(MAPPED | NETWORK | MIXED, earlier_death_fails_a_fence_for_all),
		OVER(SEVERAL, dead_origin_fails_wait),
		OVER(MAPPED | NETWORK, origin_may_die_once_it_has_completed),
		OVER(SEVERAL, dead_target_fails_complete),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
