/* SPDX-License-Identifier: MIT */
/* Small operations with FI_MORE travel in batches, and injects are cheap. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "../support/custom.h"
#include "../support/hooks.h"

#define MANY ((size_t)1000)
#define FEW ((size_t)20)
#define MORE (FI_MORE | FI_INJECT)
/* In words: the part of the window that mixed operations share, and the longest of them. */
#define SPAN 96
#define LONGEST 40
#define HALO 128

enum action {
	PUT,
	GET,
	ADD,
	XOR,
	FETCH_ADD,
	ACTIONS
};

static struct fi_ptrma_handle *handle;

static void open_team_of(size_t size, uint64_t flags)
{
	const char *network = getenv("PTRMA_TEST_LINK");

	if (on_link == NETWORK && network && strcmp(network, "tcp"))
		skip_test("other links may take no frames for a stopped target");
	team_open(size, &(struct team_opts){ .flags = flags });
	team_connect();
	handle = handle_for(target);
}

static void open_team(void)
{
	open_team_of(2, 0);
}

/* Before the team opens. No batch then leaves because its time is up. */
static void delay_batches(void)
{
	setenv("FI_PTRMA_FLUSH_DELAY", "10s", 1);
}

static void post(enum action action, size_t index, size_t count, const uint64_t *operand,
		 uint64_t *result, uint64_t flags)
{
	static const enum fi_ptrma_kind kinds[] = { FI_PTRMA_PUT, FI_PTRMA_GET, FI_PTRMA_ATOMIC,
						    FI_PTRMA_ATOMIC, FI_PTRMA_FETCH_ATOMIC };
	const struct fi_ptrma_piece piece = { 8 * index, 8 * count, operand, NULL, result };
	const struct fi_ptrma_msg msg = {
		kinds[action], action == XOR ? FI_BXOR : FI_SUM, FI_UINT64, target, &piece, 1, NULL
	};
	int ret;

	do {
		if (action == PUT)
			ret = fi_ptrma_handle_put(handle, operand, piece.len, piece.addr, flags,
						  NULL);
		else if (action == GET)
			ret = fi_ptrma_handle_get(handle, result, piece.len, piece.addr, flags,
						  NULL);
		else
			ret = fi_ptrma_handle_transfer(handle, &msg, flags);
	} while (ret == -FI_EAGAIN && !sched_yield());
	assert_ok(ret);
}

/* Word i gets i + 1, from a buffer that changes at once. */
static void burst(enum action action, size_t count, uint64_t *results)
{
	for (uint64_t i = 0, word = 1; i < count; i++, word++)
		post(action, i, 1, &word, results ? &results[i] : NULL, MORE);
}

static void leave_a_batch_open(void)
{
	peer_stop(member(target));
	burst(PUT, FEW, NULL);
}

static void assert_arrived(void)
{
	for (size_t i = 0; i < FEW; i++)
		assert_int_equal(peek(target, i), i + 1);
}

static void await_arrival(void)
{
	while (peek(target, FEW - 1) != FEW)
		sleep_ms(1);
	assert_arrived();
}

static void a_burst_takes_few_frames_and_counts_in_full(void)
{
	static uint64_t results[MANY];

	open_team();
	hold(0, EXCLUSIVE);
	memset(results, 0, sizeof(results));
	for (size_t i = 0; i < 3; i++) {
		const enum action action = (enum action[]){ PUT, ADD, GET }[i];
		uint64_t frames = figure(0, "frames_sent"), done = operations(0, NULL, NULL);

		peer_stop(member(target));
		burst(action, MANY, action == GET ? results : NULL);
		peer_continue(member(target));
		assert_ok(fi_ptrma_handle_flush(handle));
		assert_in_range(figure(0, "frames_sent") - frames, 1, MANY / 10);
		assert_int_equal(operations(0, NULL, NULL) - done, MANY);
	}
	for (size_t i = 0; i < MANY; i++)
		assert_int_equal(results[i], 2 * (i + 1));
	release(0);
	team_close();
}

static uint64_t draw(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005 + 1442695040888963407;
	return *seed >> 24;
}

static void mixed_operations_match_a_loop(void)
{
	static uint64_t operands[MANY][LONGEST], results[MANY][LONGEST], expected[MANY][LONGEST];
	uint64_t model[SPAN] = { 0 }, seed = 1;
	enum action action = PUT;

	open_team();
	hold(0, EXCLUSIVE);
	memset(results, 0, sizeof(results));
	for (size_t i = 0; i < MANY; i++) {
		size_t count = 1 + draw(&seed) % (draw(&seed) % 8 ? 4 : LONGEST);
		size_t index = draw(&seed) % (SPAN - count + 1);
		uint64_t flags = draw(&seed) % 16 ? FI_MORE : 0;
		bool fetches;

		if (draw(&seed) % 8 == 0)
			action = (enum action)(draw(&seed) % ACTIONS);
		fetches = action == GET || action == FETCH_ADD;
		for (size_t j = 0; j < count; j++) {
			uint64_t *word = &model[index + j], operand = operands[i][j] = draw(&seed);

			expected[i][j] = fetches ? *word : 0;
			if (action == PUT)
				*word = operand;
			else if (action == XOR)
				*word ^= operand;
			else if (action != GET)
				*word += operand;
		}
		post(action, index, count, operands[i], fetches ? results[i] : NULL,
		     flags | (count <= 8 ? FI_INJECT : 0));
	}
	release(0);
	assert_memory_equal(results, expected, sizeof(results));
	for (size_t i = 0; i < SPAN; i++)
		assert_int_equal(peek(target, i), model[i]);
	team_close();
}

static void the_last_arrives_without_a_further_call(void)
{
	open_team();
	hold(0, EXCLUSIVE);
	leave_a_batch_open();
	peer_continue(member(target));
	await_arrival();
	release(0);
	team_close();
}

/* With no reply due. The origin has just polled in one round, and has long slept in the next. */
static void a_lone_operation_leaves_without_a_further_call(void)
{
	static uint64_t words[128];

	open_team();
	hold(0, EXCLUSIVE);
	for (uint64_t round = 0; round < 4; round++) {
		const size_t count = round < 2 ? 1 : COUNT_OF(words);

		if (round % 2)
			sleep_ms(10);
		words[count - 1] = round + 1;
		post(PUT, 0, count, words, NULL, count == 1 ? MORE : FI_MORE);
		while (peek(target, count - 1) != round + 1)
			sleep_ms(1);
		assert_ok(fi_ptrma_handle_flush(handle));
	}
	release(0);
	team_close();
}

static void a_batch_and_its_flush_take_one_write(void)
{
	static const uint64_t large[128] = { 7 };

	delay_batches();
	open_team();
	hold(0, EXCLUSIVE);
	for (size_t round = 0; round < 6; round++) {
		uint64_t writes = figure(0, "socket_writes");

		burst(PUT, FEW, NULL);
		if (round % 2)
			post(PUT, FEW, COUNT_OF(large), large, NULL, FI_MORE);
		assert_ok(fi_ptrma_handle_flush(handle));
		assert_int_equal(figure(0, "socket_writes") - writes, 1);
	}
	assert_arrived();
	assert_int_equal(peek(target, FEW), 7);
	release(0);
	team_close();
}

/* Only a relaxed window can be closed with operations under way. */
static void closing_the_window_and_endpoint_loses_no_batch(void)
{
	delay_batches();
	open_team_of(2, FI_PTRMA_RELAXED);
	burst(PUT, FEW, NULL);
	assert_ok(call(0, CLOSE, 0, 0));
	node_close(me.node);
	await_arrival();
	assert_ok(call(target, CLOSE, 0, 0));
	peer_exit(member(target));
}

static void a_put_after_a_lock_joins_no_batch_from_before(void)
{
	const uint64_t word = 1;

	delay_batches();
	open_team_of(3, FI_PTRMA_RELAXED);
	hold(1, EXCLUSIVE);
	burst(PUT, FEW, NULL);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	post(PUT, FEW, 1, &word, NULL, MORE);
	assert_ok(call(0, FLUSH, target, ASYNC));
	await_state(target, EXCLUSIVE, 1, 1);
	await_arrival();
	assert_int_equal(peek(target, FEW), 0);
	release(1);
	assert_ok(outcome(0, FLUSH));
	release(0);
	assert_int_equal(peek(target, FEW), 1);
	team_close();
}

/* The call is made while the batch is still open. */
static void end_epoch(enum verb verb)
{
	leave_a_batch_open();
	assert_ok(call(0, verb, target, ASYNC));
	assert_pending(0);
	peer_continue(member(target));
}

static void an_unlock_covers_an_open_batch(void)
{
	open_team();
	hold(0, EXCLUSIVE);
	end_epoch(UNLOCK);
	assert_ok(outcome(0, UNLOCK));
	assert_arrived();
	team_close();
}

static void a_fence_covers_an_open_batch(void)
{
	open_team();
	call_start(target, FENCE, 0, 0);
	assert_ok(call(0, FENCE, 0, 0));
	assert_ok(call_finish(target));
	end_epoch(FENCE);
	assert_ok(call(target, FENCE, 0, 0));
	assert_arrived();
	assert_ok(outcome(0, FENCE));
	team_close();
}

static void a_complete_covers_an_open_batch(void)
{
	open_team();
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(target), 0));
	/* Its result shows that the post has arrived. */
	assert_int_equal(read_word(target, 0), 0);
	leave_a_batch_open();
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	peer_continue(member(target));
	assert_ok(call(target, WAIT, 0, 0));
	assert_arrived();
	assert_ok(outcome(0, COMPLETE));
	team_close();
}

static void drop_errors(void)
{
	struct fi_cq_err_entry entry = { 0 };

	while (fi_cq_readerr(me.node->tx_cq, &entry, 0) == 1)
		entry = (struct fi_cq_err_entry){ 0 };
}

static void the_flush_reports_a_bad_address(void)
{
	const uint64_t word = 1;

	open_team();
	hold(0, EXCLUSIVE);
	leave_a_batch_open();
	post(PUT, WORDS, 1, &word, NULL, MORE);
	post(PUT, 0, 1, &word, NULL, MORE);
	peer_continue(member(target));
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
	drop_errors();
	burst(PUT, FEW, NULL);
	release(0);
	assert_arrived();
	team_close();
}

static void a_death_fails_an_open_batch(void)
{
	open_team();
	hold(0, EXCLUSIVE);
	leave_a_batch_open();
	peer_kill(member(target));
	assert_lost(fi_ptrma_handle_flush(handle));
	assert_lost(call(0, UNLOCK, target, 0));
	drop_errors();
	team_close();
}

static hook_fn *real_malloc;
static _Thread_local size_t allocations;

static long count_malloc(long size, long b, long c, long d, long e, long f)
{
	allocations++;
	return real_malloc(size, b, c, d, e, f);
}

/* The second of a round may find the first outstanding, and then allocates. */
static void a_long_inject_needs_no_allocation(void)
{
	uint64_t halo[HALO];

	assert_true(hook_provider("malloc", count_malloc, &real_malloc));
	open_team();
	hold(0, EXCLUSIVE);
	for (size_t round = 0; round < FEW; round++) {
		for (size_t i = 0; i < 2; i++) {
			halo[HALO - 1] = 2 * round + i;
			allocations = 0;
			post(PUT, i * HALO, HALO, halo, NULL, FI_INJECT);
			assert_true(i || !round || !allocations);
		}
		assert_ok(fi_ptrma_handle_flush(handle));
		for (size_t i = 0; i < 2; i++)
			assert_int_equal(peek(target, (i + 1) * HALO - 1), 2 * round + i);
	}
	assert_ok(fi_ptrma_handle_unlock(handle));
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(PRIVATE | NETWORK, a_burst_takes_few_frames_and_counts_in_full),
		OVER(PRIVATE | NETWORK, mixed_operations_match_a_loop),
		OVER(PRIVATE | NETWORK, the_last_arrives_without_a_further_call),
		OVER(PRIVATE | DOORBELL | NETWORK, a_lone_operation_leaves_without_a_further_call),
		OVER(NETWORK, a_batch_and_its_flush_take_one_write),
		OVER(PRIVATE | NETWORK, closing_the_window_and_endpoint_loses_no_batch),
		OVER(PRIVATE | NETWORK, a_put_after_a_lock_joins_no_batch_from_before),
		OVER(PRIVATE | NETWORK, an_unlock_covers_an_open_batch),
		OVER(PRIVATE | NETWORK, a_fence_covers_an_open_batch),
		OVER(PRIVATE | NETWORK, a_complete_covers_an_open_batch),
		OVER(PRIVATE | NETWORK, the_flush_reports_a_bad_address),
		OVER(PRIVATE | NETWORK, a_death_fails_an_open_batch),
		OVER(DOORBELL, a_long_inject_needs_no_allocation),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
