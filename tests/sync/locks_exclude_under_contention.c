/* SPDX-License-Identifier: MIT */
/* Exclusion and progress with everyone at it at once, and a target that never calls in. */
#include <pthread.h>
#include <unistd.h>

#include "../support/calls.h"

#define ROUNDS test_rounds(scaled(240, 24))
#define THREADS 3

/* Words of the board. */
enum {
	DONE,
	GRANTS,
	LOOPING
};

static void lock(fi_addr_t owner, uint64_t flags)
{
	assert_ok(fi_ptrma_lock(WIN, owner, flags, NULL));
}

static void flush(fi_addr_t owner)
{
	assert_ok(fi_ptrma_flush(WIN, owner, 0, NULL));
}

static void unlock(fi_addr_t owner)
{
	assert_ok(fi_ptrma_unlock(WIN, owner, 0, NULL));
}

/* Direct epochs are so short that on few cores they would hardly ever overlap without this. */
static void step_aside(size_t round, size_t every)
{
	if (round % every == 0)
		usleep(50);
}

/* Within an epoch: not atomic at all, unless the lock makes it so. */
static void increment(fi_addr_t owner)
{
	uint64_t value;

	get_words(owner, 0, &value, 1);
	flush(owner);
	step_aside(value, 16);
	put_word(owner, 0, value + 1);
}

static void count_at_target(void)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		int ret = round % 8 ? -FI_EBUSY : fi_ptrma_lock(WIN, target, EXCLUSIVE | TRY, NULL);

		if (ret == -FI_EBUSY)
			lock(target, EXCLUSIVE);
		else
			assert_ok(ret);
		increment(target);
		unlock(target);
	}
}

static void counter_is_exact(void)
{
	team_open(5, NULL);
	team_run(4, count_at_target);
	assert_int_equal(peek(target, 0), 4 * ROUNDS);
	for (size_t rank = 0; rank < 4; rank++)
		assert_took_link(rank);
	assert_state(target, 0, 0, 0);
	team_close();
}

/* An update is two puts. The short one shares the lock's frame, and the long one cannot. */
static void update_or_check(void)
{
	static uint64_t words[2048];

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		size_t count = round % 2 ? 16 : COUNT_OF(words), half = count / 2;
		size_t first = round % 2 ? 0 : 16;
		bool writing = me.rank < 2;

		for (size_t i = 0; i < count; i++)
			words[i] = writing ? round << 8 | me.rank : i;
		lock(target, writing ? EXCLUSIVE : SHARED);
		for (size_t at = 0; at < count; at += half) {
			if (writing)
				put_words(target, first + at, words + at, half);
			else
				get_words(target, first + at, words + at, half);
			if (!at && round % 3 == 0) {
				flush(target);
				step_aside(round, 1);
			}
		}
		unlock(target);
		/* Lets the queue drain, so that the lock is also taken directly. */
		step_aside(round + me.rank, 2);
		for (size_t i = 1; i < count; i++)
			assert_int_equal(words[i], words[0]);
	}
}

static void readers_never_see_half_an_update(void)
{
	team_open(6, NULL);
	team_run(5, update_or_check);
	assert_int_equal(peek(target, 0) >> 8, ROUNDS - 1);
	assert_int_equal(peek(target, 16) >> 8, ROUNDS);
	team_close();
}

static void spin_or_release(void)
{
	uint64_t word = 0;

	if (!me.rank) {
		while (board[LOOPING] < 7)
			sleep_ms(1);
		put_word(target, 0, 1);
		unlock(target);
		return;
	}
	for (size_t spins = 0; !word; spins++) {
		/* Some spin on the lock itself, and the others on a word that it guards. */
		if (me.rank % 3 == 0) {
			int ret = fi_ptrma_lock(WIN, target, SHARED | TRY, NULL);

			if (ret != -FI_EBUSY) {
				assert_ok(ret);
				assert_int_equal(word = read_word(target, 0), 1);
				unlock(target);
			}
		} else {
			assert_ok(fi_fetch_atomic(me.node->ep, NULL, 1, NULL, &word, NULL, target,
						  0, KEY, FI_UINT64, FI_ATOMIC_READ, NULL));
			/* This completes after the atomic. */
			read_word(target, 1);
		}
		board[LOOPING] += spins == 20;
	}
}

static void pollers_do_not_keep_the_holder_from_releasing(void)
{
	team_open(9, NULL);
	hold(0, EXCLUSIVE);
	team_run(8, spin_or_release);
	assert_int_equal(peek(target, 0), 1);
	assert_state(target, 0, 0, 0);
	team_close();
}

/* Once the request stands in the queue, each of the others is granted once more at most. */
static void loop_or_cut_in(uint64_t looping, uint64_t cutting)
{
	if (me.rank) {
		for (size_t round = 0; !board[DONE]; round++) {
			lock(target, looping);
			flush(target);
			board[GRANTS]++;
			unlock(target);
			board[LOOPING] += !round;
		}
		return;
	}
	while (board[LOOPING] < 7)
		sleep_ms(1);
	for (int round = 0; round < 10; round++) {
		uint64_t grants;

		lock(target, cutting | ASYNC);
		/* The answer to a query comes after the request has been seen. */
		state_of(target);
		grants = board[GRANTS];
		await_entry(me.node, NULL, 0);
		assert_in_range(board[GRANTS] - grants, 0, 7);
		unlock(target);
	}
	board[DONE] = 1;
}

static void writer_among_readers(void)
{
	loop_or_cut_in(SHARED, EXCLUSIVE);
}

static void reader_among_writers(void)
{
	loop_or_cut_in(EXCLUSIVE, SHARED);
}

static void looping_readers_do_not_starve_a_writer(void)
{
	team_open(9, NULL);
	team_run(8, writer_among_readers);
	assert_state(target, 0, 0, 0);
	team_close();
}

static void looping_writers_do_not_starve_a_reader(void)
{
	team_open(9, NULL);
	team_run(8, reader_among_writers);
	assert_state(target, 0, 0, 0);
	team_close();
}

/* The locks are those of ranks 3, 4 and 5. */
static void take_a_pair(void)
{
	static const fi_addr_t pairs[3][2] = { { 3, 4 }, { 4, 5 }, { 3, 5 } };
	const fi_addr_t *pair = pairs[me.rank];

	for (size_t round = 0; round < 2 * ROUNDS; round++) {
		lock(pair[0], EXCLUSIVE);
		lock(pair[1], EXCLUSIVE);
		/* The later lock is used first, so that nothing else forces the earlier one out. */
		increment(pair[1]);
		increment(pair[0]);
		unlock(pair[round % 2]);
		unlock(pair[!(round % 2)]);
	}
}

static void ordered_locking_never_deadlocks(void)
{
	team_open(6, NULL);
	team_run(3, take_a_pair);
	for (size_t rank = 3; rank < 6; rank++)
		assert_int_equal(peek(rank, 0), 4 * ROUNDS);
	team_close();
}

/* Writers keep the counters of ranks 3 and 4 equal. */
static void write_pair_or_read_all(void)
{
	for (size_t round = 0; round < ROUNDS / 2; round++) {
		uint64_t seen[2] = { 1, 2 };

		if ((round + me.rank) % 2) {
			lock(3, EXCLUSIVE);
			lock(4, EXCLUSIVE);
			increment(4);
			increment(3);
			unlock(3);
			unlock(4);
			continue;
		}
		assert_ok(fi_ptrma_lock_all(WIN, 0, NULL));
		get_words(3, 0, &seen[0], 1);
		get_words(4, 0, &seen[1], 1);
		assert_ok(fi_ptrma_unlock_all(WIN, 0, NULL));
		assert_int_equal(seen[0], seen[1]);
	}
}

static void lock_all_among_ordered_writers(void)
{
	team_open(5, NULL);
	team_run(2, write_pair_or_read_all);
	assert_int_equal(peek(3, 0), ROUNDS / 2);
	team_run(4, write_pair_or_read_all);
	assert_int_equal(peek(4, 0), 3 * (ROUNDS / 2));
	team_close();
}

struct job {
	pthread_t thread;
	size_t window;
	fi_addr_t owner;
};

static void *count_in_thread(void *arg)
{
	const struct job *job = arg;

	window = job->window;
	for (size_t round = 0; round < ROUNDS / 2; round++) {
		lock(job->owner, EXCLUSIVE);
		increment(job->owner);
		unlock(job->owner);
	}
	return NULL;
}

/* Two threads share a window, and two a target. */
static void count_in_threads(void)
{
	struct job jobs[THREADS] = { { .owner = 2 },
				     { .owner = target },
				     { .owner = target, .window = 1 } };

	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&jobs[i].thread, NULL, count_in_thread, &jobs[i]),
				 0);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(jobs[i].thread, NULL);
}

static void threads_lock_side_by_side(void)
{
	team_open(4, &(struct team_opts){ .windows = 2, .node.threading = FI_THREAD_SAFE });
	team_run(2, count_in_threads);
	assert_true(peek(2, 0) == ROUNDS && peek(target, 0) == ROUNDS);
	window = 1;
	assert_int_equal(peek(target, 0), ROUNDS);
	team_close();
}

static void waiting_thread_holds_up_no_other(void)
{
	struct job job = { .window = 1 };

	team_open(3, &(struct team_opts){ .windows = 2, .node.threading = FI_THREAD_SAFE });
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	job.owner = target;
	assert_int_equal(pthread_create(&job.thread, NULL, count_in_thread, &job), 0);
	pthread_join(job.thread, NULL);
	assert_pending(0);
	release(1);
	assert_ok(outcome(0, LOCK));
	release(0);
	window = 1;
	assert_int_equal(peek(target, 0), ROUNDS / 2);
	team_close();
}

static void put_in_epochs(void)
{
	for (uint64_t round = 1; round <= 4 * ROUNDS; round++) {
		lock(target, EXCLUSIVE);
		put_word(target, 0, round);
		unlock(target);
	}
	board[DONE] = 1;
}

static void compute_or_put(void)
{
	if (me.rank != target)
		put_in_epochs();
	while (!board[DONE])
		;
}

static void target_computes(void)
{
	team_open(2, &(struct team_opts){ .cold = true, .node.progress = FI_PROGRESS_MANUAL });
	team_run(2, compute_or_put);
	assert_int_equal(peek(target, 0), 4 * ROUNDS);
	team_close();
}

static void poll_elsewhere_or_put(void)
{
	struct node other;

	if (me.rank != target) {
		team_barrier();
		put_in_epochs();
		return;
	}
	node_open(&other, NULL);
	team_barrier();
	while (!board[DONE])
		assert_cq_empty(other.tx_cq);
	node_close(&other);
}

static void target_polls_another_endpoint(void)
{
	team_open(2, &(struct team_opts){ .cold = true });
	team_run(2, poll_elsewhere_or_put);
	assert_int_equal(peek(target, 0), 4 * ROUNDS);
	team_close();
}

static void epoch_is_ten_times_the_queue(void)
{
	team_open(2, NULL);
	lock(target, EXCLUSIVE);
	for (uint64_t i = 0; i < 10 * TX_DEPTH; i++)
		put_word(target, i % TX_DEPTH, i);
	unlock(target);
	for (size_t i = 0; i < TX_DEPTH; i += 31)
		assert_int_equal(peek(target, i), 9 * TX_DEPTH + i);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(EVERY, counter_is_exact),
		OVER(EVERY, readers_never_see_half_an_update),
		OVER(SEVERAL, pollers_do_not_keep_the_holder_from_releasing),
		OVER(SEVERAL, looping_readers_do_not_starve_a_writer),
		OVER(SEVERAL, looping_writers_do_not_starve_a_reader),
		OVER(SEVERAL, ordered_locking_never_deadlocks),
		OVER(SEVERAL, lock_all_among_ordered_writers),
		OVER(EVERY, threads_lock_side_by_side),
		OVER(SINGLE, waiting_thread_holds_up_no_other),
		OVER(REMOTE, target_computes),
		OVER(REMOTE, target_polls_another_endpoint),
		OVER(SINGLE, epoch_is_ten_times_the_queue),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
