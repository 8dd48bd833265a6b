/* SPDX-License-Identifier: MIT */
/* Threads that wait for a lock in shared memory, with an idle function that never sleeps. */
#include <pthread.h>
#include <sched.h>

#include "../support/custom.h"

#define ROUNDS scaled(300, 20)

static _Atomic bool has_idled, is_held_up;

static unsigned int stay_awake(struct fid_ptrma_win *win, uint64_t waited_us)
{
	has_idled = true;
	do
		sched_yield();
	while (is_held_up);
	return 0;
}

static void *lock_and_wait(void *result)
{
	*(int *)result = fi_ptrma_lock(me.wins[1], target, EXCLUSIVE | FI_PTRMA_WAIT, NULL);
	return NULL;
}

/* Rank 1 holds the lock, and a thread of rank 0 is held up in the idle function. */
static pthread_t start_waiter(int *result)
{
	pthread_t thread;

	team_open(3, NULL);
	custom_open((struct fi_ptrma_win_attr){ .len = 8 * WORDS, .idle = stay_awake });
	/* The second time, both take the lock in shared memory. */
	hold(0, EXCLUSIVE);
	release(0);
	hold(1, EXCLUSIVE);
	release(1);
	assert_ok(call(1, LOCK, target, EXCLUSIVE | FI_PTRMA_WAIT));
	has_idled = false;
	is_held_up = true;
	assert_int_equal(pthread_create(&thread, NULL, lock_and_wait, result), 0);
	while (!has_idled)
		sched_yield();
	return thread;
}

static void a_waiter_learns_that_the_holder_died(void)
{
	int result;
	pthread_t thread = start_waiter(&result);

	peer_kill(member(1));
	is_held_up = false;
	pthread_join(thread, NULL);
	assert_returns(result, -FI_PTRMA_EOWNERDEAD);
	custom_close();
}

/* Only the owner could tell it of a holder's death, if the two have no connection. */
static void a_line_that_stands_still_ends_in_a_request(void)
{
	int result;
	pthread_t thread = start_waiter(&result);
	uint64_t frames = figure(0, "frames_sent");

	is_held_up = false;
	while (figure(0, "frames_sent") == frames)
		sleep_ms(1);
	release(1);
	pthread_join(thread, NULL);
	assert_ok(result);
	release(0);
	custom_close();
}

static void a_window_with_a_waiter_does_not_close(void)
{
	int result;
	pthread_t thread = start_waiter(&result);

	assert_returns(fi_close(&WIN->fid), -FI_EBUSY);
	is_held_up = false;
	release(1);
	pthread_join(thread, NULL);
	assert_ok(result);
	release(0);
	custom_close();
}

/* The board counts the holders of each window's lock, and then its grants. */
static void *contend(void *number)
{
	size_t n = (size_t)number;

	for (size_t round = 0; round < ROUNDS; round++) {
		assert_ok(fi_ptrma_lock(me.wins[n], target, EXCLUSIVE | FI_PTRMA_WAIT, NULL));
		assert_int_equal(board[n]++, 0);
		board[2 + n]++;
		sched_yield();
		assert_int_equal(--board[n], 0);
		assert_ok(fi_ptrma_unlock(me.wins[n], target, 0, NULL));
	}
	return NULL;
}

static void contend_on_both(void)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, contend, (void *)1), 0);
	contend(NULL);
	pthread_join(thread, NULL);
}

/* A process has one ticket for all the locks of an owner. */
static void two_threads_wait_for_two_locks_of_one_owner(void)
{
	team_open(3, &(struct team_opts){ .windows = 2 });
	team_connect();
	team_run(2, contend_on_both);
	assert_int_equal(board[2], 2 * ROUNDS);
	assert_int_equal(board[3], 2 * ROUNDS);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED, a_waiter_learns_that_the_holder_died),
		OVER(MAPPED, a_line_that_stands_still_ends_in_a_request),
		OVER(MAPPED, a_window_with_a_waiter_does_not_close),
		OVER(MAPPED, two_threads_wait_for_two_locks_of_one_owner),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
