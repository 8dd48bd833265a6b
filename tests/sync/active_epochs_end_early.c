/* SPDX-License-Identifier: MIT */
/*
 * The short ways through fences and post/start on a relaxed window: FI_PTRMA_LOCAL, which does not
 * wait for the target's answer, and the calls that find their partner's counter ready on one host.
 */
#include <stdlib.h>
#include <string.h>

#include "../support/calls.h"

#define LOCAL FI_PTRMA_LOCAL
#define ROUNDS ((uint64_t)24)
/* Indices in a window. Below these, each origin has a word. */
#define OWN MAX_MEMBERS
#define LOCKED (OWN + 1)
#define BULK (OWN + 2)
#define BULK_WORDS ((size_t)4096)

static void open_relaxed(size_t size)
{
	team_open(size, &(struct team_opts){ .flags = FI_PTRMA_RELAXED });
}

static fi_addr_t after(size_t distance)
{
	return (me.rank + distance) % team_size;
}

/* The members that a round reaches: the next alone, which a fence's message can follow, or all. */
static size_t reach(uint64_t round)
{
	return round % 4 < 2 ? 1 : team_size - 1;
}

/* Rounds with a get or a large put have buffers to wait for, and the others have none. */
static bool has_get(uint64_t round)
{
	return round % 3 == 1;
}

static bool has_bulk(uint64_t round)
{
	return round % 3 == 2;
}

static uint64_t bulk[BULK_WORDS], fetched;

static void operate(uint64_t round)
{
	for (size_t distance = 1; distance <= reach(round); distance++)
		put_word(after(distance), me.rank, round);
	if (has_get(round))
		get_words(after(1), OWN, &fetched, 1);
	if (has_bulk(round)) {
		bulk[0] = bulk[BULK_WORDS - 1] = round;
		put_words(after(1), BULK, bulk, BULK_WORDS);
	}
}

static void reuse_buffers(uint64_t round)
{
	if (has_get(round))
		assert_int_equal(fetched, round);
	bulk[0] = bulk[BULK_WORDS - 1] = 0;
}

/* The progress thread's stores are ordered before these loads by way of another process. */
__attribute__((no_sanitize("thread"))) static void check_and_prepare(uint64_t round)
{
	for (size_t distance = 1; round && distance <= reach(round); distance++)
		assert_int_equal(MY_WORDS[after(team_size - distance)], round);
	if (has_bulk(round))
		assert_true(MY_WORDS[BULK] == round && MY_WORDS[BULK + BULK_WORDS - 1] == round);
	MY_WORDS[OWN] = round + 1;
}

static void fence_round(uint64_t round, uint64_t flags)
{
	assert_ok(fi_ptrma_fence(WIN, flags, NULL));
	operate(round);
	assert_ok(fi_ptrma_fence(WIN, flags, NULL));
	reuse_buffers(round);
	check_and_prepare(round);
}

static void exchange_round(uint64_t round, uint64_t flags)
{
	fi_addr_t origins[MAX_MEMBERS], targets[MAX_MEMBERS];

	for (size_t i = 0; i < reach(round); i++) {
		origins[i] = after(team_size - 1 - i);
		targets[i] = after(1 + i);
	}
	assert_ok(fi_ptrma_post(WIN, origins, reach(round), 0, NULL));
	assert_ok(fi_ptrma_start(WIN, targets, reach(round), 0, NULL));
	operate(round);
	assert_ok(fi_ptrma_complete(WIN, flags, NULL));
	reuse_buffers(round);
	assert_ok(fi_ptrma_wait(WIN, 0, NULL));
	check_and_prepare(round);
}

/* Nobody closes while a neighbour's last message is still to be answered. */
static void finish(void)
{
	assert_ok(fi_ptrma_flush_all(WIN, 0, NULL));
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

static void alternate_locally(void)
{
	check_and_prepare(0);
	for (uint64_t round = 1; round <= 2 * ROUNDS; round++)
		(round / 12 % 2 ? exchange_round : fence_round)(round, LOCAL);
	finish();
}

static void local_epochs_deliver_their_data(void)
{
	static const size_t sizes[] = { 2, 3, 5 };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		open_relaxed(sizes[i]);
		team_run(team_size, alternate_locally);
		team_close();
	}
}

static void increment_under_a_lock(void)
{
	uint64_t word = 0;

	assert_ok(fi_ptrma_lock(WIN, target, EXCLUSIVE, NULL));
	get_words(target, LOCKED, &word, 1);
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	put_word(target, LOCKED, word + 1);
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

/* A late partner sends the others from their look at the counters into a wait, and back. */
static void alternate_with_locks_and_naps(void)
{
	check_and_prepare(0);
	for (uint64_t round = 1; round <= 2 * ROUNDS; round++) {
		if (round % 5 == 0 && round / 5 % team_size == me.rank)
			sleep_ms(1);
		(round % 7 < 4 ? exchange_round : fence_round)(round, me.rank % 2 ? LOCAL : 0);
		if (round % 2)
			increment_under_a_lock();
	}
	finish();
}

static void epochs_mix_with_locks_and_late_partners(void)
{
	for (size_t size = 2; size <= 3; size++) {
		open_relaxed(size);
		team_run(team_size, alternate_with_locks_and_naps);
		assert_int_equal(peek(target, LOCKED), size * ROUNDS);
		team_close();
	}
}

/* Rank 0 has the target's post, and so an access epoch that needs nothing more of it. */
static void start_on_the_target(void)
{
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(target), FI_PTRMA_WAIT));
}

static void local_complete_needs_no_answer(void)
{
	open_relaxed(2);
	start_on_the_target();
	peer_stop(member(target));
	put_word(target, 0, 1);
	assert_ok(call(0, COMPLETE, 0, LOCAL));
	peer_continue(member(target));
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static int fence_of_both(uint64_t flags)
{
	int ret;

	call_start(target, FENCE, 0, flags);
	ret = call(0, FENCE, 0, flags);
	assert_ok(call_finish(target));
	return ret;
}

static int later_call(enum verb verb)
{
	int ret;

	if (verb == FENCE)
		return fence_of_both(0);
	if (verb == UNLOCK)
		assert_ok(call(0, LOCK, target, SHARED));
	if (verb == COMPLETE)
		start_on_the_target();
	ret = call(0, verb, target, 0);
	if (verb == COMPLETE)
		assert_ok(call(target, WAIT, 0, 0));
	return ret;
}

static void later_call_reports_the_error_of_a_local_complete(void)
{
	static const enum verb verbs[] = { FLUSH_ALL, FENCE, UNLOCK, COMPLETE };

	open_relaxed(2);
	for (size_t i = 0; i < COUNT_OF(verbs); i++) {
		start_on_the_target();
		peer_stop(member(target));
		put_word(target, WORDS, 1);
		assert_ok(call(0, COMPLETE, 0, LOCAL));
		peer_continue(member(target));
		assert_ok(call(target, WAIT, 0, 0));
		assert_put_failed(0, FI_EFAULT);
		/* Its answer follows that of the complete. */
		state_of(target);
		assert_returns(later_call(verbs[i]), -FI_EFAULT);
		assert_ok(call(0, FLUSH_ALL, 0, 0));
	}
	team_close();
}

/* The answer comes after all that was sent before. */
static void query_rank_0(void)
{
	state_of(0);
}

/* The target is in the fence first, so the origin leaves it before its put is answered. */
static void later_call_reports_the_error_of_a_local_fence(void)
{
	static const enum verb verbs[] = { FLUSH_ALL, FENCE };

	open_relaxed(2);
	for (size_t i = 0; i < COUNT_OF(verbs); i++) {
		assert_ok(call(target, FENCE, 0, ASYNC));
		run_in(target, query_rank_0);
		peer_stop(member(target));
		put_word(target, WORDS, 1);
		assert_ok(call(0, FENCE, 0, LOCAL));
		peer_continue(member(target));
		assert_ok(outcome(target, FENCE));
		assert_returns(later_call(verbs[i]), -FI_EFAULT);
		assert_put_failed(0, FI_EFAULT);
		assert_ok(call(0, FLUSH_ALL, 0, 0));
	}
	team_close();
}

/* One call at a time, so that each finds the counters as the schedule has left them. */
static void exchange_in_turn(uint64_t value)
{
	for (size_t rank = 1; rank < team_size; rank++)
		assert_ok(call(rank, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(1) | RANK(2), 0));
	for (size_t rank = 1; rank < team_size; rank++) {
		put_word(rank, 0, value);
		assert_returns(call(rank, TEST_WAIT, 0, 0), -FI_EAGAIN);
	}
	assert_ok(call(0, COMPLETE, 0, 0));
	for (size_t rank = 1; rank < team_size; rank++) {
		assert_ok(call(rank, WAIT, 0, 0));
		assert_int_equal(peek(rank, 0), value);
	}
}

static void open_after_exchanges(void)
{
	open_relaxed(3);
	team_connect();
	exchange_in_turn(1);
	exchange_in_turn(2);
}

static void one_ready_target_does_not_stand_for_the_other(void)
{
	open_after_exchanges();
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(1) | RANK(2), 0));
	put_word(2, 0, 3);
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	assert_ok(call(1, WAIT, 0, 0));
	assert_pending(0);
	assert_int_equal(peek(2, 0), 2);
	assert_ok(call(2, POST, RANK(0), 0));
	assert_ok(call(2, WAIT, 0, 0));
	assert_int_equal(peek(2, 0), 3);
	assert_ok(outcome(0, COMPLETE));
	exchange_in_turn(4);
	team_close();
}

static void dead_member_fails_calls_that_were_short(void)
{
	open_after_exchanges();
	assert_ok(call(2, POST, RANK(0) | RANK(1), 0));
	assert_ok(call(0, START, RANK(2), 0));
	assert_ok(call(0, COMPLETE, 0, 0));
	call_start(2, WAIT, 0, 0);
	peer_kill(member(1));
	assert_lost(call_finish(2));
	assert_ok(call(0, START, RANK(1), 0));
	assert_lost(call(0, COMPLETE, 0, 0));
	call_start(2, FENCE, 0, 0);
	assert_lost(call(0, FENCE, 0, 0));
	assert_lost(call_finish(2));
	team_close();
}

/* Without FI_MORE, the first operation on an idle connection would leave at once. */
static void put_with_more(size_t index, uint64_t value)
{
	const struct fi_ptrma_piece piece = { 8 * index, 8, .operand = &value };
	const struct fi_ptrma_msg msg = { FI_PTRMA_PUT, .target = target, .pieces = &piece,
					  .count = 1 };

	assert_ok(fi_ptrma_transfer(WIN, &msg, FI_INJECT | FI_MORE));
}

/* The target is stopped, so these are the writes of the epoch itself, and none is an answer. */
static uint64_t writes_of_an_epoch(enum verb closer)
{
	uint64_t writes;

	peer_stop(member(target));
	writes = figure(0, "socket_writes");
	for (size_t index = 0; index < 8; index++)
		put_with_more(index, closer);
	assert_ok(call(0, closer, 0, LOCAL));
	writes = figure(0, "socket_writes") - writes;
	peer_continue(member(target));
	return writes;
}

static void local_epoch_is_one_write(void)
{
	if (strcmp(config_of_network()->link, "tcp"))
		skip_test("only tcp writes to sockets");
	setenv("FI_PTRMA_FLUSH_DELAY", "10000000", 1);
	open_relaxed(2);
	start_on_the_target();
	state_of(target);
	assert_int_equal(writes_of_an_epoch(COMPLETE), 1);
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 7), COMPLETE);

	assert_ok(call(target, FENCE, 0, ASYNC));
	run_in(target, query_rank_0);
	state_of(target);
	assert_int_equal(writes_of_an_epoch(FENCE), 1);
	assert_ok(outcome(target, FENCE));
	assert_int_equal(peek(target, 7), FENCE);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(DOORBELL | NETWORK | MIXED, local_epochs_deliver_their_data),
		OVER(DIRECT | DOORBELL | MIXED, epochs_mix_with_locks_and_late_partners),
		OVER(DOORBELL | NETWORK, local_complete_needs_no_answer),
		OVER(DOORBELL | NETWORK, later_call_reports_the_error_of_a_local_complete),
		OVER(DOORBELL | NETWORK, later_call_reports_the_error_of_a_local_fence),
		OVER(DIRECT, one_ready_target_does_not_stand_for_the_other),
		OVER(DIRECT, dead_member_fails_calls_that_were_short),
		OVER(NETWORK, local_epoch_is_one_write),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
