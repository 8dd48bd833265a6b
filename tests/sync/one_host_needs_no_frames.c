/* SPDX-License-Identifier: MIT */
/*
 * Members on one host fence, post, complete and wait for a lock in shared memory. The window's idle
 * function never lets them sleep, since a sleeper is woken by a frame.
 */
#include <time.h>

#include "../support/custom.h"
#include "../support/hooks.h"
#include "../support/threads.h"

#define ROUNDS scaled(100, 20)
/* Enough for the handles to become light. */
#define LOCKS scaled(600, 60)
#define SECOND 1000000000

/* The words of the board. */
enum {
	WRITERS,
	READERS,
	HAVE_IDLED,
	GRANTS,
	FIRST_GRANTED
};

static unsigned int stay_awake(struct fid_ptrma_win *win, uint64_t waited_us)
{
	board[HAVE_IDLED] |= RANK(me.rank);
	nap();
	return 0;
}

static hook_fn *real_clock;
/* In nanoseconds. Unless it is 0, this thread's clock moves on only by being read. */
static _Thread_local uint64_t slow_time;

static long read_clock(long id, long out, long c, long d, long e, long f)
{
	if (!slow_time)
		return real_clock(id, out, c, d, e, f);
	slow_time += 100;
	*(struct timespec *)out =
		(struct timespec){ (time_t)(slow_time / SECOND), (long)(slow_time % SECOND) };
	return 0;
}

/* A waiter gives up its ticket after some time, which a busy host must not bring about. */
static void lock_by_ticket(uint64_t mode)
{
	struct fi_ptrma_handle *handle = handle_for(target);
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	slow_time = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
	assert_ok(fi_ptrma_handle_lock(handle, mode | FI_PTRMA_WAIT));
	slow_time = 0;
}

static void lock_each_member(void)
{
	for (size_t rank = 0; rank < team_size; rank++) {
		assert_ok(fi_ptrma_lock(WIN, rank, SHARED, NULL));
		read_word(rank, 0);
		assert_ok(fi_ptrma_unlock(WIN, rank, 0, NULL));
	}
}

static void open_team(size_t size, bool awake)
{
	assert_true(hook_provider("clock_gettime", read_clock, &real_clock));
	team_open(size, &(struct team_opts){ .cold = true });
	custom_open(
		(struct fi_ptrma_win_attr){ .len = 8 * WORDS, .idle = awake ? stay_awake : NULL });
	for (size_t rank = 0; rank < size; rank++)
		run_in(rank, lock_each_member);
}

static uint64_t frames_of_team(void)
{
	uint64_t frames = 0;

	for (size_t rank = 0; rank < team_size; rank++)
		frames += figure(rank, "frames_sent");
	return frames;
}

static void assert_needs_no_frames(size_t ranks, void (*fn)(void))
{
	uint64_t frames = frames_of_team();

	team_run(ranks, fn);
	assert_int_equal(frames_of_team(), frames);
}

static void exchange_between_fences(void)
{
	assert_ok(fi_ptrma_fence(WIN, NOPRECEDE, NULL));
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		for (size_t rank = 0; rank < team_size; rank++)
			put_word(rank, round % 2 * team_size + me.rank, round);
		assert_ok(fi_ptrma_fence(WIN, round == ROUNDS ? NOSUCCEED : 0, NULL));
		for (size_t rank = 0; rank < team_size; rank++)
			assert_int_equal(MY_WORDS[round % 2 * team_size + rank], round);
	}
}

static void fences_send_nothing(void)
{
	for (size_t size = 2; size <= 5; size += 3) {
		open_team(size, true);
		assert_needs_no_frames(size, exchange_between_fences);
		custom_close();
	}
}

static void pass_round_a_ring(void)
{
	const fi_addr_t next = (me.rank + 1) % team_size;
	const fi_addr_t previous = (me.rank + team_size - 1) % team_size;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		/* The neighbour has started by now, and must not write before the post. */
		if (round % team_size == me.rank)
			nap();
		assert_int_equal(MY_WORDS[0], round - 1);
		assert_ok(fi_ptrma_post(WIN, &previous, 1, 0, NULL));
		assert_ok(fi_ptrma_start(WIN, &next, 1, FI_PTRMA_WAIT, NULL));
		put_word(next, 0, round);
		assert_ok(fi_ptrma_complete(WIN, 0, NULL));
		assert_ok(fi_ptrma_wait(WIN, 0, NULL));
		assert_int_equal(MY_WORDS[0], round);
	}
}

static void posts_and_completes_send_nothing(void)
{
	open_team(3, true);
	assert_needs_no_frames(team_size, pass_round_a_ring);
	custom_close();
}

static void hold_until_all_wait(void)
{
	assert_ok(fi_ptrma_lock(WIN, target, EXCLUSIVE, NULL));
	board[HAVE_IDLED] = 0;
	team_barrier();
	while (board[HAVE_IDLED] != RANK(target) - 1)
		nap();
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

static void count_under_the_lock(void)
{
	struct fi_ptrma_handle *handle = handle_for(target);

	if (me.rank == target) {
		hold_until_all_wait();
		return;
	}
	team_barrier();
	for (size_t i = 0; i < LOCKS; i++) {
		bool writes = i % 3;
		uint64_t word = 0;

		lock_by_ticket(writes ? EXCLUSIVE : SHARED);
		board[writes ? WRITERS : READERS]++;
		assert_ok(fi_ptrma_handle_get(handle, &word, 8, 0, 0, NULL));
		assert_ok(fi_ptrma_handle_flush(handle));
		if (i % 16 == 0)
			nap();
		word++;
		if (writes)
			assert_ok(fi_ptrma_handle_put(handle, &word, 8, 0, 0, NULL));
		assert_int_equal(board[WRITERS], writes);
		assert_true(!writes || !board[READERS]);
		board[writes ? WRITERS : READERS]--;
		assert_ok(fi_ptrma_handle_unlock(handle));
	}
}

static void a_contended_lock_excludes_and_sends_nothing(void)
{
	open_team(4, true);
	assert_needs_no_frames(team_size, count_under_the_lock);
	assert_int_equal(peek(target, 0), 3 * (LOCKS / 3 * 2));
	custom_close();
}

static void take_turn(struct node *node, void *arg)
{
	uint64_t flags = *(uint64_t *)arg;

	window = 1;
	if (flags & FI_PTRMA_WAIT)
		lock_by_ticket(flags);
	else
		assert_ok(fi_ptrma_lock(WIN, target, flags, NULL));
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	board[FIRST_GRANTED + board[GRANTS]++] = me.rank;
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

/* Rank 0 holds the lock. Each rank asks only when the one before it is seen to wait. */
static void line_up(const size_t *ranks, size_t count, uint64_t flags)
{
	board[GRANTS] = 0;
	hold(0, EXCLUSIVE);
	for (size_t i = 0; i < count; i++) {
		/* No two readers are neighbours, since those could pass each other. */
		uint64_t own =
			(i % 2 ? SHARED : EXCLUSIVE) | (ranks[i] % 2 ? FI_PTRMA_WAIT : flags);

		peer_start(member(ranks[i]), take_turn, &own, sizeof(own));
		await_state(target, EXCLUSIVE, 1, i + 1);
	}
}

static void assert_granted(const size_t *ranks, size_t count)
{
	uint64_t flags;

	for (size_t i = 0; i < count; i++)
		peer_finish(member(ranks[i]), &flags, sizeof(flags));
	assert_int_equal(board[GRANTS], count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(board[FIRST_GRANTED + i], ranks[i]);
}

static const size_t orders[][4] = { { 4, 3, 2, 1 }, { 1, 2, 3, 4 }, { 3, 1, 4, 2 } };

static void tickets_keep_the_order_of_arrival(void)
{
	open_team(6, true);
	for (size_t i = 0; i < COUNT_OF(orders); i++) {
		uint64_t frames = frames_seen_by(1) + frames_seen_by(4);

		line_up(orders[i], 4, FI_PTRMA_WAIT);
		release(0);
		assert_granted(orders[i], 4);
		assert_int_equal(frames_seen_by(1) + frames_seen_by(4), frames);
	}
	custom_close();
}

/* The even ranks soon move to the owner's queue, while the odd ones keep their tickets. */
static void the_queue_and_the_tickets_are_one_line(void)
{
	open_team(6, true);
	for (size_t i = 0; i < COUNT_OF(orders); i++) {
		line_up(orders[i], 4, 0);
		sleep_ms(10);
		release(0);
		assert_granted(orders[i], 4);
	}
	custom_close();
}

static void a_dead_waiter_gives_up_its_ticket(void)
{
	static const size_t ranks[] = { 1, 2, 3, 4 }, survivors[] = { 2, 3 };

	open_team(6, true);
	line_up(ranks, COUNT_OF(ranks), FI_PTRMA_WAIT);
	/* The first dies when the lock is free and its turn has come. */
	peer_stop(member(1));
	peer_kill(member(4));
	release(0);
	peer_kill(member(1));
	assert_granted(survivors, COUNT_OF(survivors));
	assert_false(state_of(target).owner_dead);
	await_state(target, 0, 0, 0);
	custom_close();
}

static void kill_the_holder(uint64_t mode, int outcome)
{
	open_team(4, true);
	hold(1, mode);
	call_start(2, LOCK, target, EXCLUSIVE | FI_PTRMA_WAIT);
	await_state(target, mode, 1, 1);
	peer_kill(member(1));
	assert_returns(call_finish(2), outcome);
	if (!outcome)
		release(2);
	hold(0, EXCLUSIVE | RECOVER);
	release(0);
	await_state(target, 0, 0, 0);
	custom_close();
}

static void a_dead_reader_lets_the_ticket_in(void)
{
	kill_the_holder(SHARED, 0);
}

static void a_dead_writer_fails_the_ticket(void)
{
	kill_the_holder(EXCLUSIVE, -FI_PTRMA_EOWNERDEAD);
}

static void a_dead_owner_fails_the_ticket(void)
{
	open_team(3, true);
	hold(0, EXCLUSIVE);
	call_start(1, LOCK, target, EXCLUSIVE | FI_PTRMA_WAIT);
	await_state(target, EXCLUSIVE, 1, 1);
	peer_kill(member(target));
	assert_lost(call_finish(1));
	assert_lost(call(0, UNLOCK, target, 0));
	custom_close();
}

/* The victim may have done its part of the first, which then succeeds. */
static void fence_after_the_death(struct node *node, void *arg)
{
	int ret = fi_ptrma_fence(WIN, 0, NULL);

	if (ret)
		assert_lost(ret);
	assert_lost(fi_ptrma_fence(WIN, 0, NULL));
	assert_lost(fi_ptrma_fence(WIN, 0, NULL));
}

static void fence_before_the_death(void)
{
	for (size_t i = 0; i < 10; i++)
		assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

/* The odd victims die among members that poll, and the even ones among members that sleep. */
static void a_death_in_a_fence_is_an_error_for_all(void)
{
	for (size_t victim = 1; victim <= 4; victim++) {
		open_team(5, victim % 2);
		team_run(team_size, fence_before_the_death);
		for (size_t rank = 1; rank < team_size; rank++)
			peer_start(member(rank), fence_after_the_death, NULL, 0);
		sleep_ms(5);
		peer_kill(member(victim));
		fence_after_the_death(me.node, NULL);
		for (size_t rank = 1; rank < team_size; rank++) {
			if (rank != victim)
				peer_finish(member(rank), NULL, 0);
		}
		custom_close();
	}
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED, fences_send_nothing),
		OVER(MAPPED, posts_and_completes_send_nothing),
		OVER(DIRECT, a_contended_lock_excludes_and_sends_nothing),
		OVER(DIRECT, tickets_keep_the_order_of_arrival),
		OVER(DIRECT | MIXED, the_queue_and_the_tickets_are_one_line),
		OVER(DIRECT, a_dead_waiter_gives_up_its_ticket),
		OVER(DIRECT, a_dead_reader_lets_the_ticket_in),
		OVER(DIRECT, a_dead_writer_fails_the_ticket),
		OVER(DIRECT, a_dead_owner_fails_the_ticket),
		OVER(DIRECT | MIXED, a_death_in_a_fence_is_an_error_for_all),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
