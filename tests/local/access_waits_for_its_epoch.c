/* SPDX-License-Identifier: MIT */
/* Each epoch's operations wait for its own grant, whatever earlier accesses have found. */
#include "../support/calls.h"

#define EPOCHS 4
#define WARM_ACCESSES 10

/* The words of the target. */
enum {
	BY_RMA,
	BY_TRANSFER,
	SUM,
	HOLDERS,
	WARM
};

/* What the epoch that is under way writes, and what it has read. */
static uint64_t value, got;

static void transfer_word(size_t index, uint64_t word)
{
	const struct fi_ptrma_piece piece = { .addr = 8 * index, .len = 8, .operand = &word };
	const struct fi_ptrma_msg msg = {
		.kind = FI_PTRMA_PUT, .target = target, .pieces = &piece, .count = 1
	};

	assert_ok(fi_ptrma_transfer(WIN, &msg, FI_INJECT));
}

static uint64_t local_operations(void)
{
	return target ? operations(0, "shm", config->mapped ? "mapped" : "copy")
		      : operations(0, "self", "direct");
}

/* A target that has just waited in a call is sent frames until its lease has lapsed. */
static void await_local_path(void)
{
	for (const uint64_t before = local_operations(); local_operations() == before;)
		read_word(target, WARM);
}

/* In an epoch that is granted, or with plain RMA alone. */
static void warm_up(bool in_epoch)
{
	uint64_t before;

	await_local_path();
	before = local_operations();

	for (size_t i = 0; i < WARM_ACCESSES; i++) {
		put_word(target, WARM, i);
		if (in_epoch)
			transfer_word(WARM, i);
	}
	assert_int_equal(read_word(target, WARM), WARM_ACCESSES - 1);
	assert_in_range(local_operations() - before, WARM_ACCESSES, 2 * WARM_ACCESSES + 1);
}

static void assert_words(uint64_t expected)
{
	assert_int_equal(peek(target, BY_RMA), expected);
	assert_int_equal(peek(target, BY_TRANSFER), expected);
	assert_int_equal(peek(target, SUM), expected);
}

static void post_operations(void)
{
	const uint64_t one = 1;

	value++;
	put_word(target, BY_RMA, value);
	transfer_word(BY_TRANSFER, value);
	assert_ok(fi_inject_atomic(me.node->ep, &one, 1, target, 8 * (size_t)SUM, KEY + window,
				   FI_UINT64, FI_SUM));
	get_words(target, HOLDERS, &got, 1);
}

/* Nothing has arrived, and the get must find what rank 1 writes only now. */
static void post_before_the_grant(void)
{
	post_operations();
	assert_words(value - 1);
	put(1, target, HOLDERS, value);
	while (peek(target, HOLDERS) != value)
		sleep_ms(1);
}

static void assert_applied(void)
{
	assert_words(value);
	assert_int_equal(got, value);
}

static void wait_for_a_lock(uint64_t flags)
{
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, flags));
	post_before_the_grant();
	release(1);
	if (flags & ASYNC)
		assert_ok(outcome(0, LOCK));
	release(0);
	assert_applied();
}

/* A blocking lock on oneself would wait for the grant. */
static uint64_t flags_of(size_t epoch)
{
	return (epoch & 1 ? SHARED : EXCLUSIVE) | (epoch & 2 || !target ? ASYNC : 0);
}

static void for_each_lock(void)
{
	team_open(3, NULL);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		hold(0, EXCLUSIVE | (epoch == 1 ? NOCHECK : 0));
		warm_up(true);
		release(0);
		/* Plain RMA between the epochs needs no grant. */
		if (epoch & 2)
			warm_up(false);
		wait_for_a_lock(flags_of(epoch));
		wait_for_a_lock(flags_of(epoch));
	}
	team_close();
}

/* There an operation without an epoch is not refused, and waits for nothing. */
static void for_each_lock_of_a_relaxed_window(void)
{
	team_open(3, &(struct team_opts){ .flags = FI_PTRMA_RELAXED });
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		warm_up(true);
		if (epoch & 2)
			assert_ok(call(0, FLUSH_ALL, 0, 0));
		wait_for_a_lock(flags_of(epoch));
	}
	team_close();
}

static void for_each_lock_all(void)
{
	team_open(3, NULL);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		assert_ok(call(0, LOCK_ALL, 0, epoch & 1 ? NOCHECK : 0));
		warm_up(true);
		assert_ok(call(0, UNLOCK_ALL, 0, 0));

		hold(1, EXCLUSIVE);
		assert_ok(call(0, LOCK_ALL, 0, ASYNC));
		post_before_the_grant();
		release(1);
		assert_ok(outcome(0, LOCK_ALL));
		assert_ok(call(0, UNLOCK_ALL, 0, 0));
		assert_applied();
	}
	team_close();
}

static void for_each_post(void)
{
	team_open(3, NULL);
	warm_up(false);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		assert_ok(call(0, START, RANK(target), 0));
		post_before_the_grant();
		assert_ok(call(target, POST, RANK(0), 0));
		/* This follows the operations that were held, which warm_up() must not count. */
		assert_int_equal(read_word(target, SUM), value);

		warm_up(true);
		assert_ok(call(0, COMPLETE, 0, 0));
		assert_ok(call(target, WAIT, 0, 0));
		assert_applied();
	}
	team_close();
}

static void fence(void)
{
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

static void for_each_fence(void)
{
	team_open(3, NULL);
	warm_up(false);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		assert_ok(call(0, FENCE, 0, ASYNC));
		post_before_the_grant();
		call_start(1, FENCE, 0, 0);
		assert_ok(call(target, FENCE, 0, 0));
		assert_ok(call_finish(1));
		assert_ok(outcome(0, FENCE));
		warm_up(true);
		assert_applied();
	}
	team_run(team_size, fence);
	team_close();
}

/* Each member's own. */
static struct fid_mr *region;

static void register_region(void)
{
	static uint64_t words[WARM + 1];
	void *base = words;

	if (config->mapped)
		assert_ok(fi_ptrma_mem_alloc(me.node->domain, sizeof(words), &base));
	MY_WORDS = base;
	assert_ok(fi_mr_reg(me.node->domain, base, sizeof(words), FI_REMOTE_READ | FI_REMOTE_WRITE,
			    0, KEY + window, 0, &region, NULL));
}

static void adopt_region(void)
{
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .mr = region };

	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

static void close_window(void)
{
	assert_ok(fi_close(&WIN->fid));
}

static void close_region(void)
{
	assert_ok(fi_close(&region->fid));
	if (config->mapped)
		assert_ok(fi_ptrma_mem_free(me.node->domain, MY_WORDS));
}

static void in_a_window_on_a_region_that_was_accessed_before(void)
{
	team_open(3, NULL);
	window = 1;
	team_run(team_size, register_region);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		warm_up(false);
		team_run(team_size, adopt_region);
		wait_for_a_lock(flags_of(epoch));
		team_run(team_size, close_window);
	}
	team_run(team_size, close_region);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SELF | DIRECT, for_each_lock),
		OVER(SELF | DIRECT, for_each_lock_of_a_relaxed_window),
		OVER(SELF | DIRECT, for_each_lock_all),
		OVER(SELF | DIRECT, for_each_post),
		OVER(DIRECT, for_each_fence),
		OVER(SELF | DIRECT, in_a_window_on_a_region_that_was_accessed_before),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
