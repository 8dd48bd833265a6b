/* SPDX-License-Identifier: MIT */
/* One origin's passive-target epoch: what it holds back, what it covers, and what it reports. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../support/calls.h"

#define WAITING_LIMIT ((size_t)1024)

/* Sizes on both sides of what shares the request's frame, in order with small ones. */
static void unlock_completes_every_size(void)
{
	static const size_t counts[] = { 1, 32, 255, 256, 257, 1025, WORDS };
	static uint64_t out[WORDS], back[WORDS];

	team_open(2, NULL);
	for (size_t i = 0; i < COUNT_OF(counts); i++) {
		size_t count = counts[i];

		random_fill(out, sizeof(out));
		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		put_word(target, count - 1, ~out[count - 1]);
		put_words(target, 0, out, count);
		get_words(target, 0, back, count);
		put_word(target, 0, i);
		release(0);
		assert_bytes(back, out, 8 * count);
		assert_int_equal(peek(target, 0), i);
		assert_int_equal(peek(target, count - 1), count > 1 ? out[count - 1] : i);
	}
	assert_took_link(0);
	team_close();
}

static void post_every_kind(uint64_t *results)
{
	static const uint64_t values[] = { 5, 2, 7, 40 };
	struct fid_ep *ep = me.node->ep;

	assert_ok(fi_write(ep, &values[0], 8, NULL, target, 0, KEY, context_of(100)));
	assert_ok(fi_atomic(ep, &values[1], 1, NULL, target, 0, KEY, FI_UINT64, FI_SUM,
			    context_of(101)));
	assert_ok(fi_compare_atomic(ep, &values[3], 1, NULL, &values[2], NULL, &results[0], NULL,
				    target, 0, KEY, FI_UINT64, FI_CSWAP, context_of(102)));
	assert_ok(fi_fetch_atomic(ep, &values[1], 1, NULL, &results[1], NULL, target, 0, KEY,
				  FI_UINT64, FI_SUM, context_of(103)));
	assert_ok(fi_read(ep, &results[2], 8, NULL, target, 0, KEY, context_of(104)));
}

static void operations_complete_as_usual(void)
{
	team_open(3, &(struct team_opts){ .reporting = true, .node.counters = FI_READ | FI_WRITE });
	/* The second round has to wait for its grant. */
	for (int contended = 0; contended < (on_link == SELF ? 1 : 2); contended++) {
		uint64_t reads = fi_cntr_read(me.node->reads), results[3] = { 0 };
		uint64_t writes = fi_cntr_read(me.node->writes);

		if (contended)
			hold(1, SHARED);
		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		post_every_kind(results);
		if (contended) {
			await_state(target, SHARED, 1, 1);
			assert_pending(0);
			release(1);
		}
		release(0);
		assert_true(results[0] == 7 && results[1] == 40 && results[2] == 42);
		assert_int_equal(fi_cntr_read(me.node->writes) - writes, 2);
		assert_int_equal(fi_cntr_read(me.node->reads) - reads, 3);
		for (size_t i = 0; i < 5; i++)
			assert_false(await_entry(me.node, context_of(100 + i), 0) &
				     FI_PTRMA_SYNC_EVENT);
	}
	team_close();
}

static void flush_completes_and_keeps_the_lock(void)
{
	team_open(2, NULL);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	for (uint64_t round = 1; round <= 20; round++) {
		put_word(target, 0, round);
		assert_ok(call(0, round % 2 ? FLUSH : FLUSH_ALL, target, 0));
		assert_int_equal(peek(target, 0), round);
		assert_state(target, EXCLUSIVE, 1, 0);
	}
	release(0);
	assert_state(target, 0, 0, 0);
	team_close();
}

static void flush_local_frees_the_buffers(void)
{
	static uint64_t words[WORDS];

	team_open(2, NULL);
	for (uint64_t round = 1; round <= 4; round++) {
		size_t count = round <= 2 ? 2 : WORDS;
		enum verb verb = round % 2 ? FLUSH_LOCAL : FLUSH_LOCAL_ALL;

		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		words[count - 1] = round;
		put_words(target, 0, words, count);
		assert_ok(call(0, verb, target, 0));
		memset(words, 0xff, sizeof(words));
		get_words(target, 0, words, count);
		assert_ok(call(0, verb, target, 0));
		assert_int_equal(words[count - 1], round);
		release(0);
	}
	team_close();
}

static void flush_local_does_not_wait_for_injects(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	assert_ok(call(0, FLUSH_LOCAL, target, 0));
	assert_ok(call(0, FLUSH_LOCAL_ALL, 0, 0));
	assert_int_equal(peek(target, 0), 0);
	release(1);
	release(0);
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static void operations_wait_for_the_grant(void)
{
	static uint64_t large[WORDS / 2] = { 3 };
	uint64_t seen = 0;

	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	get_words(target, 0, &seen, 1);
	put_word(target, 1, 2);
	put_words(target, 2, large, COUNT_OF(large));
	assert_ok(call(0, FLUSH, target, ASYNC));
	await_state(target, EXCLUSIVE, 1, 1);
	put(1, target, 0, 77);
	assert_ok(call(1, FLUSH, target, 0));
	assert_true(!peek(target, 1) && !peek(target, 2));
	assert_pending(0);

	release(1);
	assert_ok(outcome(0, FLUSH));
	assert_true(seen == 77 && peek(target, 1) == 2 && peek(target, 2) == 3);
	release(0);
	team_close();
}

/* Only the delay can send it: the origin makes no further call. */
static void request_leaves_while_the_origin_computes(void)
{
	team_open(2, NULL);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	while (peek(target, 0) != 1)
		sleep_ms(1);
	assert_state(target, EXCLUSIVE, 1, 0);
	release(0);
	team_close();
}

static void request_leaves_at_a_poll_or_the_next_lock(void)
{
	uint64_t frames;

	setenv("FI_PTRMA_FLUSH_DELAY", "10000000", 1);
	team_open(3, &(struct team_opts){ .windows = 2, .node.counters = FI_WRITE });
	for (int way = 0; way < 3; way++) {
		frames = figure(0, "frames_sent");
		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		put_word(target, 0, 1);
		assert_int_equal(figure(0, "frames_sent"), frames);
		if (way == 0)
			assert_pending(0);
		else if (way == 1)
			assert_returns(fi_cntr_wait(me.node->writes, UINT64_MAX, 1), -FI_ETIMEDOUT);
		else
			assert_ok(fi_ptrma_lock(me.wins[1], target, SHARED, NULL));
		assert_true(figure(0, "frames_sent") > frames);
		release(0);
	}
	assert_ok(fi_ptrma_unlock(me.wins[1], target, 0, NULL));
	team_close();
}

static void try_answers_without_queueing(void)
{
	team_open(3, NULL);
	for (size_t first = 0; first < 2; first++) {
		size_t second = !first;

		assert_ok(call(first, LOCK, target, EXCLUSIVE | TRY));
		assert_returns(call(second, LOCK, target, EXCLUSIVE | TRY), -FI_EBUSY);
		assert_returns(call(second, LOCK, target, SHARED | TRY), -FI_EBUSY);
		assert_state(target, EXCLUSIVE, 1, 0);
		assert_returns(call(second, UNLOCK, target, 0), -FI_EOPBADSTATE);
		release(first);

		assert_ok(call(first, LOCK, target, SHARED | TRY));
		assert_returns(call(second, LOCK, target, EXCLUSIVE | TRY), -FI_EBUSY);
		assert_ok(call(second, LOCK, target, SHARED | TRY));
		assert_state(target, SHARED, 2, 0);
		release(first);
		release(second);
	}
	team_close();
}

static void nocheck_takes_no_lock(void)
{
	team_open(3, NULL);
	hold(1, SHARED);
	assert_ok(call(0, LOCK, target, EXCLUSIVE | NOCHECK));
	put_word(target, 0, 8);
	assert_ok(call(0, FLUSH, target, 0));
	assert_state(target, SHARED, 1, 0);
	put_word(target, 1, 9);
	release(0);
	assert_true(peek(target, 0) == 8 && peek(target, 1) == 9);
	assert_state(target, SHARED, 1, 0);
	release(1);
	team_close();
}

static void update_own_memory(void)
{
	assert_ok(fi_ptrma_lock(WIN, me.rank, EXCLUSIVE, NULL));
	assert_ok(fi_ptrma_sync(WIN));
	MY_WORDS[0] *= 2;
	assert_ok(fi_ptrma_sync(WIN));
	assert_ok(fi_ptrma_unlock(WIN, me.rank, 0, NULL));
}

static void lock_on_oneself_is_held_on_return(void)
{
	team_open(2, NULL);
	hold(0, EXCLUSIVE);
	call_start(target, LOCK, target, EXCLUSIVE);
	await_state(target, EXCLUSIVE, 1, 1);
	put_word(target, 0, 21);
	release(0);
	assert_ok(call_finish(target));
	assert_int_equal(peek(target, 0), 21);
	assert_returns(call(0, LOCK, target, SHARED | TRY), -FI_EBUSY);
	release(target);

	run_in(target, update_own_memory);
	hold(0, SHARED);
	assert_int_equal(read_word(target, 0), 42);
	release(0);
	team_close();
}

static void several_targets_at_once(void)
{
	team_open(5, NULL);
	for (uint64_t round = 1; round <= 3; round++) {
		for (size_t rank = 0; rank < team_size; rank++) {
			assert_ok(call(0, LOCK, rank, rank % 2 ? SHARED : EXCLUSIVE));
			put_word(rank, 0, round + rank);
		}
		assert_ok(call(0, FLUSH_ALL, 0, 0));
		for (size_t rank = team_size; rank--;) {
			assert_int_equal(peek(rank, 0), round + rank);
			assert_state(rank, rank % 2 ? SHARED : EXCLUSIVE, 1, 0);
			assert_ok(call(0, UNLOCK, rank, 0));
			assert_state(rank, 0, 0, 0);
		}
	}
	team_close();
}

static void failed_operation_is_reported_by_its_epoch(void)
{
	team_open(2, NULL);
	for (int flushing = 0; flushing < 2; flushing++) {
		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		put_word(target, WORDS, 1);
		put_word(target, flushing, 6);
		assert_returns(call(0, flushing ? FLUSH : UNLOCK, target, 0), -FI_EFAULT);
		assert_put_failed(0, FI_EFAULT);
		assert_int_equal(peek(target, flushing), 6);
		assert_state(target, flushing ? EXCLUSIVE : 0, flushing, 0);
	}
	/* Whatever it returns, unlock ends the epoch, and the next one starts clean. */
	call(0, UNLOCK, target, 0);
	hold(0, EXCLUSIVE);
	release(0);
	team_close();
}

static void waiting_operations_hold_up_no_other_window(void)
{
	static uint64_t large[WORDS] = { 5 };
	uint64_t taken = 0;
	ssize_t ret;

	team_open(3, &(struct team_opts){ .windows = 3, .node.tx_size = 16 });
	hold(1, EXCLUSIVE);
	window = 1;
	hold(0, EXCLUSIVE);
	window = 0;
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	while (!(ret = fi_inject_write(me.node->ep, &taken, 8, target, 8 * taken, KEY)))
		taken++;
	assert_returns(ret, -FI_EAGAIN);
	assert_int_equal(taken, WAITING_LIMIT);

	/* One window in an epoch, and one outside. */
	for (window = 1; window < 3; window++) {
		for (size_t i = 0; i < 64; i++)
			put_words(target, 0, large, i % 8 ? 1 : WORDS);
		assert_int_equal(read_word(target, 0), 5);
	}
	window = 1;
	release(0);

	window = 0;
	assert_int_equal(peek(target, 1), 0);
	release(1);
	release(0);
	for (size_t i = 0; i < WAITING_LIMIT; i += 31)
		assert_int_equal(peek(target, i), i);
	team_close();
}

static void first_contact_is_a_lock(void)
{
	uint64_t one = 1, fetched = 9;

	team_open(2, &(struct team_opts){ .cold = true });
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 4);
	assert_ok(fi_fetch_atomic(me.node->ep, &one, 1, NULL, &fetched, NULL, target, 0, KEY,
				  FI_UINT64, FI_SUM, NULL));
	release(0);
	assert_int_equal(fetched, 4);
	assert_int_equal(peek(target, 0), 5);
	team_close();
}

#define LITMUS_ROUNDS scaled(20000, 500)

/* Spins, so that both leave within a store buffer's time of each other; but only briefly. */
static void meet(uint64_t round)
{
	board[me.rank] = round;
	for (unsigned int spins = 0; board[!me.rank] < round; spins++) {
		if (spins > 1000)
			sched_yield();
	}
}

static void put_flush_get(void)
{
	time_t start = time(NULL);

	assert_ok(fi_ptrma_lock(WIN, target, SHARED, NULL));
	for (uint64_t round = 1; !board[4]; round++) {
		uint64_t seen = 0;

		meet(3 * round);
		put_word(target, 16 * me.rank, round);
		assert_ok(round % 2 ? fi_ptrma_flush(WIN, target, 0, NULL)
				    : fi_ptrma_flush_all(WIN, 0, NULL));
		get_words(target, 16 * !me.rank, &seen, 1);
		assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
		board[2 + me.rank] = seen;
		meet(3 * round + 1);
		assert_true(board[2] == round || board[3] == round);
		/* A busy machine gets fewer rounds. */
		if (!me.rank)
			board[4] = round == LITMUS_ROUNDS || time(NULL) - start > 1;
		meet(3 * round + 2);
	}
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

static void no_get_passes_a_flushed_put(void)
{
	team_open(3, NULL);
	team_run(2, put_flush_get);
	assert_took_link(0);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, unlock_completes_every_size),
		OVER(SINGLE, operations_complete_as_usual),
		OVER(SINGLE, flush_completes_and_keeps_the_lock),
		OVER(SINGLE, flush_local_frees_the_buffers),
		OVER(REMOTE, flush_local_does_not_wait_for_injects),
		OVER(SEVERAL, operations_wait_for_the_grant),
		OVER(REMOTE, request_leaves_while_the_origin_computes),
		OVER(NETWORK, request_leaves_at_a_poll_or_the_next_lock),
		OVER(EVERY, try_answers_without_queueing),
		OVER(SINGLE, nocheck_takes_no_lock),
		OVER(REMOTE, lock_on_oneself_is_held_on_return),
		OVER(SEVERAL, several_targets_at_once),
		OVER(SINGLE, failed_operation_is_reported_by_its_epoch),
		OVER(REMOTE, waiting_operations_hold_up_no_other_window),
		OVER(SINGLE, first_contact_is_a_lock),
		OVER(SELF | DIRECT | NETWORK, no_get_passes_a_flushed_put),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
