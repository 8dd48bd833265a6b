/* SPDX-License-Identifier: MIT */
/* What FI_PTRMA_RELAXED allows, and that each call still completes what it covers. */
#include "../support/calls.h"

/* An atomic on these needs the target's process, so stopping that holds it back. */
#define SERVED (DOORBELL | NETWORK)

/* These need nothing from the target. */
static const struct {
	enum verb opener, closer;
	uint64_t whom, flags;
} epochs[] = {
	{ LOCK, UNLOCK, 1, SHARED | NOCHECK },
	{ LOCK_ALL, UNLOCK_ALL, 0, NOCHECK },
	{ START, COMPLETE, NOBODY, 0 },
};

static void open_relaxed(size_t size)
{
	team_open(size, &(struct team_opts){ .flags = FI_PTRMA_RELAXED });
}

static int transfer_word(fi_addr_t to, size_t index, uint64_t value, uint64_t flags)
{
	const struct fi_ptrma_piece piece = { 8 * index, 8, .operand = &value };
	const struct fi_ptrma_msg msg = { FI_PTRMA_PUT, .target = to, .pieces = &piece,
					  .count = 1 };

	return fi_ptrma_transfer(WIN, &msg, FI_INJECT | flags);
}

/* Not a put, which an adapter would apply while the target is stopped. */
static void replace_word(size_t index, uint64_t value)
{
	const struct fi_ptrma_piece piece = { 8 * index, 8, .operand = &value };
	const struct fi_ptrma_msg msg = { FI_PTRMA_ATOMIC, FI_ATOMIC_WRITE, FI_UINT64,
					  target,	   &piece,	    .count = 1 };

	assert_ok(fi_ptrma_transfer(WIN, &msg, FI_INJECT));
}

static void fence_once(void)
{
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

static void flushes_need_no_epoch(void)
{
	open_relaxed(2);
	for (enum verb verb = FLUSH; verb <= FLUSH_LOCAL_ALL; verb++) {
		uint64_t word = 0;

		if (verb == LOCK_ALL || verb == UNLOCK_ALL)
			continue;
		assert_ok(call(0, verb, !target, 0));
		assert_ok(transfer_word(target, 1, verb, 0));
		get_words(target, 1, &word, 1);
		assert_ok(call(0, verb, target, 0));
		assert_int_equal(word, verb);
	}
	team_close();
}

static void assert_waits_for_the_target(enum verb verb)
{
	assert_ok(call(0, verb, target, ASYNC));
	assert_pending(0);
	peer_continue(member(target));
	assert_ok(outcome(0, verb));
}

static void later_calls_cover_an_operation_outside_any_epoch(void)
{
	open_relaxed(2);
	for (size_t i = 0; i < COUNT_OF(epochs); i++) {
		const enum verb waiters[] = { FLUSH, FLUSH_ALL, epochs[i].closer };

		for (size_t j = 0; j < COUNT_OF(waiters); j++) {
			peer_stop(member(target));
			replace_word(i, 1 + j);
			assert_ok(call(0, epochs[i].opener, epochs[i].whom, epochs[i].flags));
			assert_waits_for_the_target(waiters[j]);
			assert_int_equal(peek(target, i), 1 + j);
			if (waiters[j] != epochs[i].closer)
				assert_ok(call(0, epochs[i].closer, target, 0));
		}
	}
	team_close();
}

static void a_flush_covers_an_epoch_that_is_closing(void)
{
	open_relaxed(2);
	assert_ok(call(0, LOCK, target, SHARED | NOCHECK));
	peer_stop(member(target));
	replace_word(0, 1);
	assert_ok(call(0, UNLOCK, target, ASYNC));
	assert_ok(cancel(0, UNLOCK));
	assert_returns(outcome(0, UNLOCK), -FI_ECANCELED);
	assert_ok(call(0, FLUSH, 0, 0));
	assert_waits_for_the_target(FLUSH);
	team_close();
}

static void an_error_outside_any_epoch_is_returned_once(void)
{
	static const enum verb verbs[] = { FLUSH, FLUSH_ALL, FENCE, CLOSE };

	open_relaxed(2);
	for (size_t i = 0; i < COUNT_OF(verbs); i++) {
		assert_ok(transfer_word(target, WORDS, 1, 0));
		assert_put_failed(0, FI_EFAULT);
		if (verbs[i] == FENCE)
			call_start(1, FENCE, 0, 0);
		assert_returns(call(0, verbs[i], target, 0), -FI_EFAULT);
		if (verbs[i] == FENCE)
			assert_ok(call_finish(1));
		assert_ok(call(0, FLUSH_ALL, 0, 0));
	}
	team_close();
}

static void the_close_completes_operations(void)
{
	static uint64_t words[WORDS];

	open_relaxed(2);
	put(1, target, WORDS - 1, 7);
	assert_ok(call(1, FLUSH, target, 0));
	get_words(target, 0, words, WORDS);
	assert_ok(call(0, CLOSE, 0, 0));
	assert_int_equal(words[WORDS - 1], 7);
	team_close();
}

static void a_post_may_be_left_open_at_the_close(void)
{
	open_relaxed(2);
	assert_ok(call(0, POST, RANK(target), 0));
	assert_ok(call(0, CLOSE, 0, 0));
	team_close();
}

static void pass_words_round(void)
{
	static const uint64_t flags[] = { 0, NOPRECEDE, NOSUCCEED, NOPRECEDE | NOSUCCEED };

	for (uint64_t round = 1; round <= 16; round++) {
		assert_ok(transfer_word((me.rank + 1) % team_size, round, round, 0));
		board[me.rank] = round;
		assert_ok(fi_ptrma_fence(WIN, flags[(round + me.rank * (round / 4)) % 4], NULL));
		assert_int_equal(MY_WORDS[round], round);
		for (size_t rank = 0; rank < team_size; rank++)
			assert_true(board[rank] >= round);
	}
}

static void members_may_disagree_on_the_flags_of_a_fence(void)
{
	open_relaxed(3);
	team_run(team_size, pass_words_round);
	team_close();
}

static void a_fence_completes_operations_and_leaves_their_lock(void)
{
	open_relaxed(3);
	for (enum verb verb = LOCK; verb <= LOCK_ALL; verb += LOCK_ALL) {
		hold(1, EXCLUSIVE);
		assert_ok(call(0, verb, target, SHARED | (verb == LOCK ? 0 : ASYNC)));
		put_word(target, verb, 1);
		for (size_t rank = 0; rank < team_size; rank++)
			assert_ok(call(rank, FENCE, 0, ASYNC));
		await_state(target, EXCLUSIVE, 1, 1);
		for (size_t rank = 0; rank < team_size; rank++)
			assert_pending(rank);
		release(1);
		if (verb == LOCK_ALL)
			assert_ok(outcome(0, LOCK_ALL));
		for (size_t rank = 0; rank < team_size; rank++)
			assert_ok(outcome(rank, FENCE));
		assert_int_equal(peek(target, verb), 1);
		assert_state(target, SHARED, 1, 0);
		assert_ok(call(0, verb == LOCK ? UNLOCK : UNLOCK_ALL, target, 0));
	}
	team_close();
}

/* The operation waits for the end of the fence, and by then its epoch has been closed. */
static void an_epoch_that_ends_during_a_fence_covers_a_held_operation(void)
{
	open_relaxed(2);
	for (size_t i = 0; i < COUNT_OF(epochs); i++) {
		assert_ok(call(0, FENCE, 0, ASYNC));
		assert_ok(transfer_word(target, i, 7, 0));
		assert_ok(call(0, epochs[i].opener, epochs[i].whom, epochs[i].flags));
		assert_ok(call(0, epochs[i].closer, target, ASYNC));
		assert_pending(0);
		assert_ok(call(target, FENCE, 0, 0));
		assert_ok(outcome(0, FENCE));
		assert_ok(outcome(0, epochs[i].closer));
		assert_int_equal(peek(target, i), 7);
	}
	team_close();
}

static void a_failed_lock_stays_open_beside_a_fence_or_start(void)
{
	static const enum verb others[] = { FENCE, START };

	open_relaxed(3);
	hold(1, EXCLUSIVE);
	for (size_t i = 0; i < COUNT_OF(others); i++) {
		be_refused(LOCK);
		if (others[i] == FENCE) {
			call_start(1, FENCE, 0, 0);
			call_start(2, FENCE, 0, 0);
			assert_returns(call(0, FENCE, 0, 0), -FI_EBUSY);
			assert_ok(call_finish(1));
			assert_ok(call_finish(2));
		} else {
			assert_ok(call(0, START, NOBODY, 0));
			assert_ok(call(0, COMPLETE, 0, 0));
		}
		put_word(target, 0, 1);
		assert_returns(call(0, UNLOCK, target, 0), -FI_EBUSY);
		assert_returns(outcome_with_failures(0, LOCK, 1, FI_EBUSY), -FI_EBUSY);
		assert_int_equal(peek(target, 0), 0);
	}
	release(1);
	team_close();
}

static void the_close_takes_the_place_of_a_failed_unlock(void)
{
	team_open(3, &(struct team_opts){ .flags = FI_PTRMA_RELAXED, .windows = 2 });
	for (window = 0; window < 2; window++) {
		enum verb verb = window ? LOCK_ALL : LOCK;

		hold(1, EXCLUSIVE);
		be_refused(verb);
		put_word(target, 0, 1);
		assert_returns(outcome_with_failures(0, verb, 1, FI_EBUSY), -FI_EBUSY);
		assert_ok(call(0, CLOSE, 0, 0));
		release(1);
	}
	window = 0;
	team_close();
}

static void start_and_post_go_beside_locks_and_fences(void)
{
	open_relaxed(3);
	team_run(team_size, fence_once);
	put_word(1, 0, 1);
	hold(0, EXCLUSIVE);
	assert_ok(call(0, START, RANK(1), 0));
	/* With no operation to wait for it, flush_all needs no post. */
	assert_ok(call(0, FLUSH_ALL, 0, 0));
	release(0);
	assert_ok(transfer_word(target, 1, 2, 0));
	hold(0, SHARED);
	put_word(1, 1, 3);
	assert_ok(call(1, LOCK_ALL, 0, 0));
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(1, UNLOCK_ALL, 0, 0));
	assert_ok(call(1, LOCK_ALL, 0, 0));
	assert_ok(call(1, UNLOCK_ALL, 0, 0));
	assert_ok(call(1, LOCK, 1, EXCLUSIVE));
	team_run(team_size, fence_once);
	assert_true(peek(1, 0) == 1 && peek(target, 1) == 2 && peek(1, 1) == 3);
	assert_returns(call(1, TEST_WAIT, 0, 0), -FI_EAGAIN);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(1, WAIT, 0, 0));
	assert_ok(call(1, UNLOCK, 1, 0));
	assert_state(target, SHARED, 1, 0);
	assert_returns(call(0, CLOSE, 0, 0), -FI_EBUSY);
	release(0);
	team_close();
}

static void a_flush_of_one_target_waits_for_its_post(void)
{
	open_relaxed(2);
	assert_ok(call(0, START, RANK(target), 0));
	assert_ok(call(0, FLUSH, target, ASYNC));
	assert_pending(0);
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(outcome(0, FLUSH));
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(target, WAIT, 0, 0));
	team_close();
}

static void what_has_no_plain_meaning_is_refused(void)
{
	open_relaxed(2);
	put_word(target, 0, 1);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EOPBADSTATE);
	assert_returns(call(0, UNLOCK_ALL, 0, 0), -FI_EOPBADSTATE);
	assert_returns(call(0, COMPLETE, 0, 0), -FI_EOPBADSTATE);
	assert_returns(call(0, WAIT, 0, 0), -FI_EOPBADSTATE);
	hold(0, SHARED);
	assert_returns(call(0, LOCK, target, SHARED), -FI_EOPBADSTATE);
	assert_returns(call(0, LOCK_ALL, 0, 0), -FI_EOPBADSTATE);
	assert_returns(call(0, START, RANK(target), 0), -FI_EOPBADSTATE);
	release(0);
	assert_ok(call(0, START, RANK(target), NOCHECK));
	assert_returns(call(0, LOCK, target, SHARED), -FI_EOPBADSTATE);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EOPBADSTATE);
	assert_returns(call(0, LOCK_ALL, 0, 0), -FI_EOPBADSTATE);
	assert_ok(call(0, COMPLETE, 0, 0));
	team_close();
}

static void an_own_error_is_only_in_its_entry(void)
{
	team_open(2, NULL);
	for (enum verb verb = UNLOCK; verb <= FLUSH; verb++) {
		assert_ok(call(0, LOCK, target, SHARED));
		assert_ok(transfer_word(target, WORDS, 1, FI_PTRMA_OWN_ERROR));
		assert_ok(transfer_word(target, 0, verb, FI_PTRMA_OWN_ERROR));
		assert_ok(call(0, verb, target, 0));
		assert_put_failed(0, FI_EFAULT);
		assert_int_equal(peek(target, 0), verb);
	}
	assert_ok(transfer_word(target, WORDS, 1, 0));
	assert_returns(call(0, UNLOCK, target, 0), -FI_EFAULT);
	assert_put_failed(0, FI_EFAULT);
	team_close();
}

/* It may be another thread's, and its holder may be waiting for a lock of the one that flushes. */
static void flush_all_does_not_wait_for_a_lock_without_operations(void)
{
	open_relaxed(3);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, 1, EXCLUSIVE));
	put_word(1, 0, 7);
	enqueue(0, EXCLUSIVE);
	assert_ok(call(0, FLUSH_ALL, 0, 0));
	assert_int_equal(peek(1, 0), 7);
	assert_ok(call(0, UNLOCK, 1, 0));
	release(1);
	assert_ok(outcome(0, LOCK));
	release(0);
	team_close();
}

static void a_lost_connection_is_no_own_error(void)
{
	struct fi_cq_err_entry entry;

	open_relaxed(2);
	peer_kill(member(target));
	assert_ok(transfer_word(target, 0, 1, FI_PTRMA_OWN_ERROR));
	assert_lost(call(0, FLUSH, target, 0));
	assert_lost(-cq_next(me.node->tx_cq, &entry));
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, flushes_need_no_epoch),
		OVER(SERVED, later_calls_cover_an_operation_outside_any_epoch),
		OVER(SERVED, a_flush_covers_an_epoch_that_is_closing),
		OVER(SEVERAL, flush_all_does_not_wait_for_a_lock_without_operations),
		OVER(SINGLE, an_error_outside_any_epoch_is_returned_once),
		OVER(REMOTE, the_close_completes_operations),
		OVER(REMOTE, a_post_may_be_left_open_at_the_close),
		OVER(SEVERAL, members_may_disagree_on_the_flags_of_a_fence),
		OVER(SEVERAL, a_fence_completes_operations_and_leaves_their_lock),
		OVER(REMOTE, an_epoch_that_ends_during_a_fence_covers_a_held_operation),
		OVER(MAPPED | NETWORK, a_failed_lock_stays_open_beside_a_fence_or_start),
		OVER(MAPPED | NETWORK, the_close_takes_the_place_of_a_failed_unlock),
		OVER(SEVERAL, start_and_post_go_beside_locks_and_fences),
		OVER(REMOTE, a_flush_of_one_target_waits_for_its_post),
		OVER(MAPPED, what_has_no_plain_meaning_is_refused),
		OVER(SINGLE, an_own_error_is_only_in_its_entry),
		OVER(REMOTE, a_lost_connection_is_no_own_error),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
