/* SPDX-License-Identifier: MIT */
/* lock_all with FI_PTRMA_HOME. The home is rank 0, unless a test has to lose it. */
#include <sched.h>

#include "../support/calls.h"

#define HOME FI_PTRMA_HOME
#define ROUNDS ((uint64_t)20)
/* The home of a window whose members are listed by open_with_other_home(). */
#define OTHER_HOME 1

static void lock_and_unlock_all(size_t rank)
{
	assert_ok(call(rank, LOCK_ALL, 0, HOME));
	assert_ok(call(rank, UNLOCK_ALL, 0, 0));
}

/* Word 0 of a member is odd only inside an exclusive epoch. */
static void write_twice(fi_addr_t to)
{
	uint64_t word = 1;

	assert_ok(fi_ptrma_lock(WIN, to, EXCLUSIVE, NULL));
	get_words(to, 0, &word, 1);
	assert_ok(fi_ptrma_flush(WIN, to, 0, NULL));
	assert_int_equal(word % 2, 0);
	put_word(to, 0, word + 1);
	assert_ok(fi_ptrma_flush(WIN, to, 0, NULL));
	sched_yield();
	put_word(to, 0, word + 2);
	assert_ok(fi_ptrma_unlock(WIN, to, 0, NULL));
}

static void read_all_twice(void)
{
	uint64_t words[2][MAX_MEMBERS];

	assert_ok(fi_ptrma_lock_all(WIN, HOME, NULL));
	for (size_t i = 0; i < 2; i++) {
		for (size_t rank = 0; rank < team_size; rank++)
			get_words(rank, 0, &words[i][rank], 1);
		/* The second reads are left to the unlock, which must keep the lock for them. */
		assert_ok((i ? fi_ptrma_unlock_all : fi_ptrma_flush_all)(WIN, 0, NULL));
	}
	for (size_t rank = 0; rank < team_size; rank++) {
		assert_int_equal(words[0][rank] % 2, 0);
		assert_int_equal(words[1][rank], words[0][rank]);
	}
}

static void contend(void)
{
	for (uint64_t round = 0; round < ROUNDS; round++) {
		read_all_twice();
		write_twice((me.rank + round) % team_size);
	}
}

static void lock_all_excludes_writers(void)
{
	team_open(4, NULL);
	team_run(team_size, contend);
	for (size_t rank = 0; rank < team_size; rank++)
		assert_int_equal(peek(rank, 0), 2 * ROUNDS);
	team_close();
}

static void caller_talks_to_the_home_alone(void)
{
	for (size_t size = 3; size <= 9; size += 6) {
		uint64_t frames;

		team_open(size, &(struct team_opts){ .cold = true });
		lock_and_unlock_all(1);
		frames = figure(target, "frames_received");
		for (uint64_t round = 0; round < ROUNDS; round++)
			lock_and_unlock_all(1);
		assert_int_equal(figure(1, "connections"), 1);
		assert_int_equal(figure(target, "frames_received"), frames);
		assert_state(target, SHARED, 1, 0);
		assert_int_equal(state_of(target).holder, 0);
		team_close();
	}
}

/* Nobody holds lock_all, so no unlock will come that could free the share. */
static void writer_recalls_an_idle_share(void)
{
	team_open(3, NULL);
	for (size_t writer = 0; writer < team_size; writer++) {
		lock_and_unlock_all(1);
		assert_state(target, SHARED, 1, 0);
		hold(writer, EXCLUSIVE);
		assert_state(target, EXCLUSIVE, 1, 0);
		release(writer);
		await_state(target, 0, 0, 0);
	}
	team_close();
}

static void refused_try_recalls_the_share(void)
{
	team_open(3, NULL);
	lock_and_unlock_all(1);
	assert_returns(call(0, LOCK, target, EXCLUSIVE | TRY), -FI_EBUSY);
	await_state(target, 0, 0, 0);
	assert_ok(call(0, LOCK, target, EXCLUSIVE | TRY));
	release(0);
	team_close();
}

static void ask_the_home(void)
{
	state_of(0);
}

static void new_caller_queues_behind_a_writer(void)
{
	team_open(5, NULL);
	assert_ok(call(1, LOCK_ALL, 0, HOME));
	enqueue(2, EXCLUSIVE);
	/* The query follows the recall. */
	run_in(target, ask_the_home);
	assert_returns(call(3, LOCK_ALL, 0, HOME | TRY), -FI_EBUSY);
	assert_ok(call(3, LOCK_ALL, 0, HOME | ASYNC));
	await_state(target, SHARED, 1, 2);
	assert_pending(2);
	assert_ok(call(1, UNLOCK_ALL, 0, 0));
	assert_ok(outcome(2, LOCK));
	assert_pending(3);
	release(2);
	assert_ok(outcome(3, LOCK_ALL));
	assert_ok(call(3, UNLOCK_ALL, 0, 0));
	team_close();
}

static void dead_caller_holds_nothing(void)
{
	team_open(4, NULL);
	assert_ok(call(1, LOCK_ALL, 0, HOME));
	enqueue(2, EXCLUSIVE);
	peer_kill(member(1));
	assert_ok(outcome(2, LOCK));
	assert_false(state_of(target).owner_dead);
	release(2);
	team_close();
}

static void reopen_with_other_home(void)
{
	static const fi_addr_t members[] = { OTHER_HOME, 0, 2, 3 };
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = KEY,
					  .len = 8 * WORDS,
					  .members = members,
					  .count = COUNT_OF(members),
					  .timeout_ms = (int)(me.rank ? 0 : board[0]) };

	assert_ok(fi_close(&WIN->fid));
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
	MY_WORDS = fi_ptrma_win_base(WIN);
}

static void open_with_other_home(int timeout_ms)
{
	team_open(4, &(struct team_opts){ .cold = true });
	board[0] = timeout_ms;
	team_run(team_size, reopen_with_other_home);
}

static void dead_home_fails_the_holder_and_marks_the_lock(void)
{
	int ret;

	open_with_other_home(0);
	assert_ok(call(0, LOCK_ALL, 0, HOME));
	put_word(target, 0, 1);
	assert_ok(call(0, FLUSH, target, 0));
	enqueue(2, EXCLUSIVE);
	peer_kill(member(OTHER_HOME));
	assert_returns(outcome(2, LOCK), -FI_PTRMA_EOWNERDEAD);
	while (!(ret = call(0, FLUSH, target, 0)))
		sleep_ms(1);
	assert_lost(ret);
	put_word(target, 0, 2);
	assert_put_failed(0, -ret);
	assert_lost(call(0, UNLOCK_ALL, 0, 0));
	assert_lost(call(0, LOCK_ALL, 0, HOME));

	hold(2, EXCLUSIVE | RECOVER);
	assert_int_equal(peek(target, 0), 1);
	release(2);
	team_close();
}

static void closed_home_gives_its_shares_back(void)
{
	open_with_other_home(0);
	lock_and_unlock_all(0);
	assert_state(target, SHARED, 1, 0);
	assert_ok(call(OTHER_HOME, CLOSE, 0, 0));
	/* A recall would now find nobody, just as after a death. */
	peer_exit(member(OTHER_HOME));
	await_state(target, 0, 0, 0);
	hold(2, EXCLUSIVE);
	release(2);
	team_close();
}

static void reopened_member_stays_locked_for_the_holder(void)
{
	open_with_other_home(0);
	assert_ok(call(0, LOCK_ALL, 0, HOME));
	run_in(target, reopen_with_other_home);
	assert_returns(call(2, LOCK, target, EXCLUSIVE | TRY), -FI_EBUSY);
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	hold(2, EXCLUSIVE);
	release(2);
	team_close();
}

/* A stopped member keeps the request pending at the home, which waits for that share. */
static void give_up_while_pending(bool by_timeout)
{
	open_with_other_home(by_timeout ? 30 : 0);
	state_of(OTHER_HOME);
	assert_ok(call(OTHER_HOME, LOCK, target, SHARED));
	release(OTHER_HOME);
	peer_stop(member(target));
	if (by_timeout) {
		assert_returns(call(0, LOCK_ALL, 0, HOME), -FI_ETIMEDOUT);
	} else {
		assert_ok(call(0, LOCK_ALL, 0, HOME | ASYNC));
		await_state(2, SHARED, 1, 0);
		assert_ok(cancel(0, LOCK_ALL));
		assert_returns(outcome(0, LOCK_ALL), -FI_ECANCELED);
	}
	/* The query follows the withdrawal. */
	state_of(OTHER_HOME);
	peer_continue(member(target));
	await_state(target, SHARED, 1, 0);
	hold(2, EXCLUSIVE);
	release(2);
	assert_ok(call(0, LOCK_ALL, 0, HOME | ASYNC));
	assert_ok(outcome(0, LOCK_ALL));
	assert_ok(call(0, UNLOCK_ALL, 0, ASYNC));
	assert_ok(outcome(0, UNLOCK_ALL));
	team_close();
}

static void timeout_withdraws_a_pending_request(void)
{
	give_up_while_pending(true);
}

static void cancel_withdraws_a_pending_request(void)
{
	give_up_while_pending(false);
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED | NETWORK | MIXED, lock_all_excludes_writers),
		OVER(NETWORK, caller_talks_to_the_home_alone),
		OVER(DIRECT | NETWORK, writer_recalls_an_idle_share),
		OVER(MAPPED | NETWORK, refused_try_recalls_the_share),
		OVER(NETWORK | MIXED, new_caller_queues_behind_a_writer),
		OVER(MIXED, dead_caller_holds_nothing),
		OVER(MAPPED | NETWORK, dead_home_fails_the_holder_and_marks_the_lock),
		OVER(MAPPED | NETWORK, closed_home_gives_its_shares_back),
		OVER(MAPPED | NETWORK, reopened_member_stays_locked_for_the_holder),
		OVER(NETWORK, timeout_withdraws_a_pending_request),
		OVER(MAPPED | NETWORK, cancel_withdraws_a_pending_request),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
