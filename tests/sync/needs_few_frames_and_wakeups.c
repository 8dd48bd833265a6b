/* SPDX-License-Identifier: MIT */
/* What synchronization costs, counted in frames and wake-ups. */
#include <stdlib.h>
#include <time.h>

#include "../support/calls.h"
#include "../support/process.h"

#define ROUNDS ((uint64_t)50)
#define NAP_MS 100

static void hold_requests_back(void)
{
	setenv("FI_PTRMA_FLUSH_DELAY", "10000000", 1);
}

static uint64_t frames_of(size_t rank)
{
	return figure(rank, "frames_sent") + figure(rank, "frames_received");
}

static void small_epoch_is_one_round_trip(void)
{
	uint64_t sent, received, queued, bundled, one = 1;

	hold_requests_back();
	team_open(2, NULL);
	team_connect();
	sent = figure(0, "frames_sent");
	received = figure(0, "frames_received");
	queued = figure(0, "queued");
	bundled = figure(0, "bundled_operations");

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t seen = 0, fetched = 0;

		assert_ok(call(0, LOCK, target, round % 2 ? EXCLUSIVE : SHARED));
		put_word(target, 0, round);
		put_words(target, 1, &round, 1);
		get_words(target, 0, &seen, 1);
		assert_ok(fi_fetch_atomic(me.node->ep, &one, 1, NULL, &fetched, NULL, target, 16,
					  KEY, FI_UINT64, FI_SUM, NULL));
		release(0);
		assert_true(seen == round && fetched == round - 1 && peek(target, 1) == round);
		assert_int_equal(figure(0, "frames_sent") - sent, round);
		assert_int_equal(figure(0, "frames_received") - received, round);
	}
	assert_int_equal(figure(0, "queued") - queued, ROUNDS);
	assert_int_equal(figure(0, "bundled_operations") - bundled, 4 * ROUNDS);
	assert_int_equal(figure(0, "direct"), 0);
	team_close();
}

static void contended_lock_is_handed_on_without_polling(void)
{
	uint64_t frames;

	hold_requests_back();
	team_open(3, NULL);
	hold(2, EXCLUSIVE);
	team_connect();
	frames = frames_of(1);
	assert_ok(call(1, LOCK, target, EXCLUSIVE));
	put(1, target, 0, 1);
	call_start(1, UNLOCK, target, 0);
	await_state(target, EXCLUSIVE, 1, 1);
	sleep_ms(20);
	release(2);
	assert_ok(call_finish(1));
	assert_int_equal(peek(target, 0), 1);
	assert_int_equal(figure(target, "waits"), 1);
	assert_true(figure(target, "wait_us") >= 20000);
	/* On shm a lock that is seen to be taken is asked for at once, ahead of its epoch. */
	assert_int_equal(frames_of(1) - frames, on_link == NETWORK ? 2 : 4);
	team_close();
}

static void nocheck_costs_nothing_for_untouched_members(void)
{
	uint64_t frames;

	/* Rank 1 is connected to rank 0, and rank 2 is not. */
	team_open(4, &(struct team_opts){ .cold = true });
	assert_state(1, 0, 0, 0);
	frames = figure(1, "frames_received");
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		assert_ok(call(0, LOCK_ALL, 0, NOCHECK));
		put_word(target, 0, round);
		assert_ok(call(0, FLUSH_LOCAL_ALL, 0, 0));
		assert_ok(call(0, FLUSH_ALL, 0, 0));
		assert_ok(call(0, FLUSH, 1, 0));
		assert_ok(call(0, FLUSH, 2, 0));
		assert_ok(call(0, UNLOCK_ALL, 0, 0));
		assert_int_equal(peek(target, 0), round);
	}
	assert_int_equal(figure(1, "frames_received"), frames);
	assert_int_equal(figure(2, "connections"), 0);
	assert_int_equal(figure(0, "connections"), 2);
	team_close();
}

static void lock_many_times(void)
{
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t seen = 0;

		assert_ok(call(0, LOCK, target, round % 2 ? EXCLUSIVE : SHARED));
		put_word(target, 0, round);
		assert_ok(call(0, FLUSH, target, 0));
		get_words(target, 0, &seen, 1);
		release(0);
		assert_int_equal(seen, round);
	}
}

/* The target's thread may still be on its way to sleep after the last frame. */
static uint64_t settled_wakeups(void)
{
	uint64_t wakeups;

	do {
		wakeups = figure(target, "wakeups");
		sleep_ms(10);
	} while (figure(target, "wakeups") != wakeups);
	return wakeups;
}

static void uncontended_lock_needs_nothing_of_the_target(void)
{
	uint64_t wakeups, direct, frames;

	team_open(3, NULL);
	/* A queue that has come and gone must not leave the lock slow. */
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	release(1);
	assert_ok(outcome(0, LOCK));
	release(0);
	assert_state(target, 0, 0, 0);

	wakeups = settled_wakeups();
	direct = figure(0, "direct");
	frames = frames_of(0);
	lock_many_times();
	assert_int_equal(figure(0, "direct") - direct, ROUNDS);
	assert_int_equal(frames_of(0), frames);
	assert_int_equal(figure(target, "wakeups"), wakeups);

	peer_stop(member(target));
	lock_many_times();
	peer_continue(member(target));
	team_close();
}

static void fence_many_times(void)
{
	for (uint64_t round = 0; round < ROUNDS; round++)
		assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

static void fence_frames_grow_as_log_n(void)
{
	static const struct {
		size_t size, rounds;
	} cases[] = { { 2, 1 }, { 3, 2 }, { 4, 2 }, { 8, 3 }, { 16, 4 } };

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		uint64_t sent[MAX_MEMBERS] = { 0 };

		team_open(cases[i].size, &(struct team_opts){ .cold = true });
		team_run(team_size, fence_many_times);
		for (size_t rank = 0; rank < team_size; rank++)
			sent[rank] = figure(rank, "frames_sent");
		team_run(team_size, fence_many_times);
		/* A signal and an acknowledgement a round; the last may be leaving at either count.
		 */
		for (size_t rank = 0; rank < team_size; rank++)
			assert_in_range(figure(rank, "frames_sent") - sent[rank],
					2 * (ROUNDS - 1) * cases[i].rounds,
					2 * (ROUNDS + 1) * cases[i].rounds);
		team_close();
	}
}

static uint64_t cpu_ms_of(pid_t pid)
{
	struct timespec used;
	clockid_t clock;

	assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
	assert_int_equal(clock_gettime(clock, &used), 0);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* The ranks from 1 to `last` are each in a call that cannot end. */
static void assert_asleep(size_t last)
{
	uint64_t cpu[MAX_MEMBERS], switches[MAX_MEMBERS];

	for (size_t rank = 1; rank <= last; rank++) {
		cpu[rank] = cpu_ms_of(member(rank)->pid);
		switches[rank] = thread_status(member(rank)->pid, "voluntary_ctxt_switches", 10);
	}
	sleep_ms(2 * NAP_MS);
	/* Neither a spin, even one that shares its core with the others, nor a loop of naps. */
	for (size_t rank = 1; rank <= last; rank++) {
		pid_t pid = member(rank)->pid;

		assert_in_range(cpu_ms_of(pid) - cpu[rank], 0, NAP_MS / 4);
		assert_in_range(thread_status(pid, "voluntary_ctxt_switches", 10) - switches[rank],
				0, 15);
	}
}

static void blocking_calls_sleep(void)
{
	team_open(8, &(struct team_opts){ .windows = 3 });
	/* Or the work of a first contact could fall into the time that is measured. */
	team_connect();
	hold(0, EXCLUSIVE);
	assert_ok(call(1, LOCK, target, SHARED));
	call_start(1, FLUSH, target, 0);
	assert_ok(call(2, LOCK, target, SHARED));
	call_start(2, UNLOCK, target, 0);
	call_start(3, LOCK_ALL, 0, 0);
	call_start(target, LOCK, target, SHARED);
	await_state(target, EXCLUSIVE, 1, 4);
	window = 1;
	assert_ok(call(4, POST, RANK(0), 0));
	call_start(4, WAIT, 0, 0);
	assert_ok(call(5, START, RANK(0), 0));
	call_start(5, COMPLETE, 0, 0);
	window = 2;
	call_start(6, FENCE, 0, 0);
	assert_asleep(target);

	window = 1;
	assert_ok(call(0, POST, RANK(5), 0));
	assert_ok(call(0, START, RANK(4), 0));
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(0, WAIT, 0, 0));
	window = 0;
	release(0);
	for (size_t rank = 1; rank <= target; rank++) {
		if (rank != 6)
			assert_ok(call_finish(rank));
	}
	release(1);
	release(target);
	assert_ok(call(3, UNLOCK_ALL, 0, 0));
	window = 2;
	for (size_t rank = 1; rank <= target; rank++) {
		if (rank != 6)
			call_start(rank, FENCE, 0, 0);
	}
	assert_ok(call(0, FENCE, 0, 0));
	for (size_t rank = 1; rank <= target; rank++)
		assert_ok(call_finish(rank));
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(NETWORK, small_epoch_is_one_round_trip),
		OVER(MAPPED | NETWORK, contended_lock_is_handed_on_without_polling),
		OVER(REMOTE, nocheck_costs_nothing_for_untouched_members),
		OVER(DIRECT, uncontended_lock_needs_nothing_of_the_target),
		OVER(NETWORK, fence_frames_grow_as_log_n),
		OVER(MAPPED | DOORBELL | NETWORK, blocking_calls_sleep),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
