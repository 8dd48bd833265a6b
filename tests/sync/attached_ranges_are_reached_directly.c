/* SPDX-License-Identifier: MIT */
/* Peers on this host reach a dynamic window's ranges without the owner, until the detach. */
#include <stdatomic.h>
#include <string.h>

#include "../support/custom.h"
#include "../support/threads.h"

#define PUBLISHED 32768
#define ARENA MIB
#define FILL 0xee

/* Bytes of the target's arena. */
struct range {
	size_t offset, len;
};

static struct fi_ptrma_handle *handle;
/* The arena's address in the target. */
static uint64_t arena;

static void allocate(void)
{
	MY_WORDS = team_alloc(ARENA);
	board[0] = (uintptr_t)MY_WORDS;
}

static void begin(void)
{
	team_open(2, NULL);
	custom_open((struct fi_ptrma_win_attr){ .flags = FI_PTRMA_DYNAMIC });
	run_in(target, allocate);
	arena = board[0];
	handle = handle_for(target);
	hold(0, SHARED);
}

static void end(void)
{
	release(0);
	custom_close();
}

static void do_attach(struct node *node, void *arg)
{
	const struct range *range = arg;

	assert_ok(fi_ptrma_attach(WIN, (char *)MY_WORDS + range->offset, range->len));
}

static void do_detach_and_fill(struct node *node, void *arg)
{
	const struct range *range = arg;
	char *base = (char *)MY_WORDS + range->offset;
	int ret;

	/* A peer that has lost its CPU in an access looks like one that is stopped. */
	while ((ret = fi_ptrma_detach(WIN, base)) == -FI_EBUSY)
		nap();
	assert_ok(ret);
	memset(base, FILL, range->len);
}

static void do_find_filled(struct node *node, void *arg)
{
	const struct range *range = arg;
	const uint8_t *bytes = (const uint8_t *)MY_WORDS + range->offset;

	assert_true(bytes[0] == FILL && !memcmp(bytes, bytes + 1, range->len - 1));
}

static void in_target(peer_fn *fn, struct range range)
{
	peer_call(member(target), fn, &range, sizeof(range));
}

/* It leaves offset + 1 there. The owner serves the first atomics on a range of private memory. */
static void assert_reached(size_t offset)
{
	uint64_t word = offset + !config->mapped, one = 1, seen = 0;

	assert_ok(fi_ptrma_handle_put(handle, &word, 8, arena + offset, 0, NULL));
	if (config->mapped)
		assert_ok(fi_ptrma_handle_atomic(handle, FI_SUM, FI_UINT64, arena + offset, &one,
						 NULL));
	assert_ok(fi_ptrma_handle_get(handle, &seen, 8, arena + offset, 0, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
	assert_int_equal(seen, offset + 1);
}

static void assert_not_reached(size_t offset)
{
	uint64_t word = 1;

	assert_ok(fi_ptrma_handle_put(handle, &word, 8, arena + offset, 0, &word));
	await_entry(me.node, &word, FI_EFAULT);
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
}

static void ranges_of_any_length_need_nothing_of_the_owner(void)
{
	struct range ranges[32];
	size_t count = 0;
	uint64_t frames;

	begin();
	/* Powers of two, and just less, which reach furthest from where they are published. */
	for (size_t offset = 8, len = 16; len <= ARENA / 8; len *= 2) {
		for (size_t less = 0; less <= 8; less += 8, offset += len + 8) {
			ranges[count] = (struct range){ offset, len - less };
			in_target(do_attach, ranges[count++]);
		}
	}
	/* A target that is stopped while it has a lease would be sent frames. */
	do {
		nap();
		frames = frames_seen_by(0);
		assert_reached(ranges[0].offset);
	} while (frames_seen_by(0) != frames);
	peer_stop(member(target));
	for (size_t i = 0; i < count; i++)
		assert_reached(ranges[i].offset + ranges[i].len - 8);
	for (size_t i = 0; i < count; i++)
		assert_reached(ranges[i].offset);
	peer_continue(member(target));
	assert_int_equal(frames_seen_by(0), frames);

	for (size_t i = 0; i < count; i++) {
		size_t after = ranges[i].offset + ranges[i].len;

		assert_int_equal(peek(target, after / 8 - 1), after - 7);
		assert_reached(ranges[i].offset);
		assert_not_reached(after - 7);
		assert_not_reached(ranges[i].offset - 1);
		assert_int_equal(peek(target, after / 8), 0);
	}
	end();
}

static void add_ones(uint64_t first, uint64_t end)
{
	for (uint64_t i = first, one = 1, old; i < end; i++) {
		assert_ok(fi_ptrma_handle_atomic(handle, FI_SUM, FI_UINT64, arena, &one, &old));
		assert_ok(fi_ptrma_handle_flush(handle));
		assert_int_equal(old, i);
	}
}

static void atomics_on_a_busy_range_need_nothing_of_the_owner(void)
{
	uint64_t frames;

	begin();
	in_target(do_attach, (struct range){ 0, 64 });
	add_ones(0, 32);
	frames = frames_seen_by(0);
	add_ones(32, 64);
	assert_int_equal(frames_seen_by(0), frames);
	end();
}

static void a_range_is_what_was_attached_last(void)
{
	begin();
	assert_not_reached(0);
	in_target(do_attach, (struct range){ 0, 120 });
	assert_reached(112);
	in_target(do_detach_and_fill, (struct range){ 0, 120 });
	assert_not_reached(112);
	in_target(do_attach, (struct range){ 0, 64 });
	assert_reached(56);
	assert_not_reached(112);
	in_target(do_find_filled, (struct range){ 64, 56 });
	end();
}

static void strides_may_cross_a_gap_but_not_land_in_it(void)
{
	const uint64_t words[] = { 1, 2, 3, 4 };
	struct fi_ptrma_piece piece = { 0, 8, .operand = words };
	const struct fi_ptrma_msg msg = { FI_PTRMA_PUT, .pieces = &piece, .count = 1 };

	begin();
	in_target(do_attach, (struct range){ 0, 24 });
	in_target(do_attach, (struct range){ 32, 24 });
	assert_reached(0);
	piece.addr = arena;
	assert_ok(
		fi_ptrma_handle_strided(handle, &msg, &(struct fi_ptrma_stride){ 4, 16, 8, 0 }, 0));
	assert_ok(fi_ptrma_handle_flush(handle));
	for (size_t i = 0; i < COUNT_OF(words); i++)
		assert_int_equal(peek(target, 2 * i), words[i]);
	piece.addr = arena + 8;
	assert_ok(
		fi_ptrma_handle_strided(handle, &msg, &(struct fi_ptrma_stride){ 3, 16, 8, 0 }, 0));
	await_entry(me.node, NULL, FI_EFAULT);
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
	assert_int_equal(peek(target, 3), 0);
	end();
}

static atomic_bool started;

static void hammer(size_t index, void *arg)
{
	static const char zeroes[ARENA];
	int ret;

	do {
		assert_ok(fi_ptrma_handle_put(handle, zeroes, ARENA, arena, 0, NULL));
		ret = fi_ptrma_handle_flush(handle);
		started = true;
	} while (!ret);
	assert_returns(ret, -FI_EFAULT);
	await_entry(me.node, NULL, FI_EFAULT);
}

static void nothing_is_written_after_the_detach(void)
{
	const struct range all = { 0, ARENA };
	struct threads threads;

	begin();
	for (size_t round = 0; round < test_rounds(scaled(20, 3)); round++) {
		in_target(do_attach, all);
		started = false;
		threads_start(&threads, 1, hammer, NULL);
		while (!started)
			nap();
		in_target(do_detach_and_fill, all);
		threads_join(&threads);
		in_target(do_find_filled, all);
	}
	end();
}

static void attach_many(void)
{
	for (size_t i = 0; i < PUBLISHED + 100; i++)
		assert_ok(fi_ptrma_attach(WIN, &MY_WORDS[2 * i], 8));
}

static uint64_t frames_to_reach(size_t offset)
{
	uint64_t frames = frames_seen_by(0);

	assert_reached(offset);
	frames = frames_seen_by(0) - frames;
	assert_int_equal(peek(target, offset / 8), offset + 1);
	return frames;
}

static void ranges_beyond_the_directory_are_served_by_the_owner(void)
{
	const size_t last_published = 16 * (size_t)(PUBLISHED - 1);

	begin();
	run_in(target, attach_many);
	for (size_t offset = 0; offset <= last_published; offset += last_published / 31)
		assert_int_equal(frames_to_reach(offset), 0);
	for (size_t i = 1; i <= 100; i += 33) {
		assert_true(frames_to_reach(last_published + 16 * i) > 0);
		assert_not_reached(last_published + 16 * i + 8);
	}
	in_target(do_detach_and_fill, (struct range){ last_published + 16, 8 });
	assert_not_reached(last_published + 16);

	/* A detach makes room for one more. */
	in_target(do_detach_and_fill, (struct range){ 0, 8 });
	in_target(do_attach, (struct range){ ARENA - 8, 8 });
	assert_int_equal(frames_to_reach(ARENA - 8), 0);
	end();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(DIRECT, ranges_of_any_length_need_nothing_of_the_owner),
		OVER(DIRECT, atomics_on_a_busy_range_need_nothing_of_the_owner),
		OVER(SINGLE, a_range_is_what_was_attached_last),
		OVER(SINGLE, strides_may_cross_a_gap_but_not_land_in_it),
		OVER(DIRECT, nothing_is_written_after_the_detach),
		OVER(DIRECT, ranges_beyond_the_directory_are_served_by_the_owner),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
