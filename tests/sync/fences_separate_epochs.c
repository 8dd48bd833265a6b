/* SPDX-License-Identifier: MIT */
/* Epochs between fences. */
#include "../support/calls.h"

#define ROUNDS scaled(20, 4)
#define BLOCK ((size_t)512)

static void fence(uint64_t flags)
{
	assert_ok(fi_ptrma_fence(WIN, flags, NULL));
}

/* Each writes to all, itself included, and then reads back what a neighbour was sent. */
static void exchange_with_all(void)
{
	static uint64_t block[BLOCK];
	size_t next = (me.rank + 1) % team_size;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		size_t count = round % 4 ? 1 : BLOCK;
		uint64_t seen = 0;

		block[count - 1] = round << 8 | me.rank;
		fence(round % 2 ? NOPRECEDE : 0);
		for (size_t rank = 0; rank < team_size; rank++)
			put_words(rank, me.rank * BLOCK, block, count);
		fence(0);
		for (size_t rank = 0; rank < team_size; rank++)
			assert_int_equal(MY_WORDS[rank * BLOCK + count - 1], round << 8 | rank);
		get_words(next, next * BLOCK + count - 1, &seen, 1);
		fence(round % 2 ? 0 : NOSUCCEED);
		assert_int_equal(seen, round << 8 | next);
	}
}

static void fence_completes_everything_at_any_size(void)
{
	static const size_t sizes[] = { 1, 2, 3, 5, 8, 9 };

	for (size_t i = 0; i < scaled(COUNT_OF(sizes), 4); i++) {
		team_open(sizes[i], &(struct team_opts){ .cold = true });
		team_run(team_size, exchange_with_all);
		assert_took_link(0);
		team_close();
	}
}

static void fence_waits_for_the_last_member(void)
{
	team_open(5, NULL);
	for (size_t last = 0; last < team_size; last++) {
		for (size_t rank = 0; rank < team_size; rank++) {
			if (rank != last)
				assert_ok(call(rank, FENCE, 0, ASYNC));
		}
		/* Time for a wrong fence to end. */
		sleep_ms(2);
		for (size_t rank = 0; rank < team_size; rank++)
			assert_pending(rank);
		assert_ok(call(last, FENCE, 0, ASYNC));
		for (size_t rank = 0; rank < team_size; rank++)
			assert_ok(outcome(rank, FENCE));
	}
	team_close();
}

/* The store before the fence would undo a put that had come too early. */
static void clear_then_receive(void)
{
	/* The reads of the first contact came before this, by way of another process. */
	assert_ok(fi_ptrma_sync(WIN));
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		if (round % team_size == me.rank)
			sleep_ms(1);
		MY_WORDS[0] = 0;
		fence(NOPRECEDE);
		put_word((me.rank + 1) % team_size, 0, round);
		fence(NOSUCCEED);
		assert_int_equal(MY_WORDS[0], round);
	}
}

static void no_operation_arrives_before_the_targets_fence(void)
{
	team_open(3, NULL);
	team_run(3, clear_then_receive);
	assert_int_equal(peek(target, 0), ROUNDS);
	team_close();
}

static void fence_once(void)
{
	fence(0);
}

static void unused_fence_epoch_gives_way(void)
{
	team_open(2, NULL);
	team_run(2, fence_once);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	release(0);

	team_run(2, fence_once);
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(target), 0));
	put_word(target, 1, 2);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(target, WAIT, 0, 0));
	assert_true(peek(target, 0) == 1 && peek(target, 1) == 2);

	/* To closing, too. */
	team_run(2, fence_once);
	team_close();
}

static void fence_two_windows_crosswise(void)
{
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		for (size_t i = 0; i < 2; i++) {
			window = (i + me.rank) % 2;
			if (round > 1)
				put_word((me.rank + 1) % team_size, round % 2,
					 round + 100 * window);
			fence(ASYNC);
		}
		await(me.node, 2);
		for (window = 0; window < 2 && round > 1; window++)
			assert_int_equal(MY_WORDS[round % 2], round + 100 * window);
	}
}

static void windows_fence_independently(void)
{
	team_open(4, &(struct team_opts){ .windows = 2 });
	team_run(4, fence_two_windows_crosswise);
	window = 1;
	assert_int_equal(peek(target, ROUNDS % 2), ROUNDS + 100);
	team_close();
}

static void put_around_an_empty_fence(void)
{
	fence(NOPRECEDE | NOSUCCEED);
	fence(NOPRECEDE);
	put_word((me.rank + 1) % team_size, 0, 1);
	fence(NOSUCCEED);
	assert_int_equal(MY_WORDS[0], 1);
}

static void fence_with_both_flags_keeps_the_members_in_step(void)
{
	team_open(3, NULL);
	team_run(3, put_around_an_empty_fence);
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static void fence_and_leave(void)
{
	fence(0);
	put_word((me.rank + 1) % team_size, 0, 1);
	fence(0);
	assert_int_equal(MY_WORDS[0], 1);
	if (!me.rank)
		return;
	assert_ok(fi_close(&WIN->fid));
	node_close(me.node);
}

static void leaving_after_the_last_fence_is_no_death(void)
{
	for (size_t round = 0; round < scaled(3, 1); round++) {
		team_open(6, &(struct team_opts){ .cold = true });
		team_run(team_size, fence_and_leave);
		for (size_t rank = 1; rank < team_size; rank++)
			peer_kill(member(rank));
		team_close();
	}
}

static void fence_reports_a_failed_operation(void)
{
	team_open(2, NULL);
	team_run(2, fence_once);
	put_word(target, WORDS, 1);
	put_word(target, 0, 3);
	call_start(target, FENCE, 0, 0);
	assert_returns(call(0, FENCE, 0, 0), -FI_EFAULT);
	/* Whether the others hear of it is left open. */
	call_finish(target);
	assert_put_failed(0, FI_EFAULT);
	assert_int_equal(peek(target, 0), 3);
	team_run(2, fence_once);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SEVERAL, fence_completes_everything_at_any_size),
		OVER(SEVERAL, fence_waits_for_the_last_member),
		OVER(SEVERAL, no_operation_arrives_before_the_targets_fence),
		OVER(REMOTE, unused_fence_epoch_gives_way),
		OVER(SEVERAL, windows_fence_independently),
		OVER(MAPPED | NETWORK, fence_with_both_flags_keeps_the_members_in_step),
		OVER(MAPPED | NETWORK, leaving_after_the_last_fence_is_no_death),
		OVER(REMOTE, fence_reports_a_failed_operation),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
