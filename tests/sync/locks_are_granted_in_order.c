/* SPDX-License-Identifier: MIT */
/* Who is granted when. Each request is seen in the queue before the next is made. */
#include "../support/calls.h"

static void writers_are_served_in_order(void)
{
	static const size_t order[] = { 3, 0, 4, 1 };
	size_t holder = 2;

	team_open(6, NULL);
	hold(holder, EXCLUSIVE);
	for (size_t i = 0; i < COUNT_OF(order); i++)
		enqueue(order[i], EXCLUSIVE);
	for (size_t i = 0; i < COUNT_OF(order); i++) {
		release(holder);
		holder = order[i];
		assert_ok(outcome(holder, LOCK));
		assert_state(target, EXCLUSIVE, 1, COUNT_OF(order) - 1 - i);
		assert_int_equal(state_of(target).holder, holder);
	}
	release(holder);
	assert_state(target, 0, 0, 0);
	assert_int_equal(state_of(target).holder, FI_ADDR_NOTAVAIL);
	team_close();
}

static void readers_are_granted_together(void)
{
	team_open(7, NULL);
	hold(5, EXCLUSIVE);
	for (size_t rank = 0; rank < 3; rank++)
		enqueue(rank, SHARED);
	enqueue(3, EXCLUSIVE);
	enqueue(4, SHARED);

	release(5);
	for (size_t rank = 0; rank < 3; rank++)
		assert_ok(outcome(rank, LOCK));
	assert_in_range(state_of(target).holder, 0, 2);
	for (size_t rank = 0; rank < 3; rank++) {
		assert_state(target, SHARED, 3 - rank, 2);
		assert_pending(3);
		release(rank);
	}
	assert_ok(outcome(3, LOCK));
	assert_state(target, EXCLUSIVE, 1, 1);
	assert_pending(4);
	release(3);
	assert_ok(outcome(4, LOCK));
	release(4);
	team_close();
}

static void reader_never_passes_a_waiting_writer(void)
{
	team_open(4, NULL);
	hold(2, SHARED);
	enqueue(1, EXCLUSIVE);
	assert_returns(call(0, LOCK, target, SHARED | TRY), -FI_EBUSY);
	enqueue(0, SHARED);
	release(2);
	assert_ok(outcome(1, LOCK));

	/* Nor does the one that has just left get back in first. */
	enqueue(2, SHARED);
	assert_pending(0);
	release(1);
	assert_ok(outcome(0, LOCK));
	assert_ok(outcome(2, LOCK));
	release(0);
	release(2);
	team_close();
}

/* Whole epochs wait in the queue, and are applied in its order with no further call. */
static void queued_epochs_are_applied_in_order(void)
{
	team_open(5, NULL);
	hold(0, EXCLUSIVE);
	for (size_t rank = 1; rank < 4; rank++) {
		assert_ok(call(rank, LOCK, target, EXCLUSIVE));
		for (size_t index = rank; index < 4; index++)
			put(rank, target, index, rank);
		assert_ok(call(rank, UNLOCK, target, ASYNC));
		await_state(target, EXCLUSIVE, 1, rank);
	}
	assert_int_equal(peek(target, 3), 0);
	release(0);
	await_state(target, 0, 0, 0);
	for (size_t rank = 1; rank < 4; rank++) {
		assert_int_equal(peek(target, rank), rank);
		assert_ok(outcome(rank, UNLOCK));
	}
	team_close();
}

static void requests_of_a_thread_leave_in_order(void)
{
	team_open(3, &(struct team_opts){ .windows = 2 });
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	window = 1;
	assert_ok(call(0, LOCK, target, EXCLUSIVE | ASYNC));
	assert_pending(0);
	assert_state(target, 0, 0, 0);

	window = 0;
	release(1);
	for (window = 0; window < 2; window++)
		assert_ok(outcome(0, LOCK));
	for (window = 0; window < 2; window++) {
		assert_state(target, EXCLUSIVE, 1, 0);
		release(0);
	}
	team_close();
}

static void query_names_what_it_knows(void)
{
	struct fi_ptrma_lock_state state = { 0 };
	uint64_t direct;

	team_open(3, NULL);
	assert_returns(fi_ptrma_lock_query(WIN, target, &state), -FI_EINVAL);
	direct = figure(1, "direct");
	hold(1, EXCLUSIVE);
	state = state_of(target);
	assert_int_equal(state.holder, figure(1, "direct") > direct ? FI_ADDR_NOTAVAIL : 1);
	assert_false(state.owner_dead);
	release(1);
	team_close();
}

static void lock_all_is_shared_everywhere(void)
{
	team_open(4, NULL);
	assert_ok(call(0, LOCK_ALL, 0, 0));
	assert_ok(call(1, LOCK_ALL, 0, SHARED));
	for (size_t rank = 0; rank < team_size; rank++) {
		assert_state(rank, SHARED, 2, 0);
		assert_returns(call(2, LOCK, rank, EXCLUSIVE | TRY), -FI_EBUSY);
		put_word(rank, 0, 10 + rank);
		put(1, rank, 1, 20 + rank);
	}
	assert_ok(call(0, FLUSH, target, 0));
	assert_int_equal(peek(target, 0), 10 + target);
	assert_ok(call(0, FLUSH_ALL, 0, 0));
	assert_ok(call(1, UNLOCK_ALL, 0, 0));
	for (size_t rank = 0; rank < team_size; rank++) {
		assert_true(peek(rank, 0) == 10 + rank && peek(rank, 1) == 20 + rank);
		assert_state(rank, SHARED, 1, 0);
	}
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	for (size_t rank = 0; rank < team_size; rank++)
		assert_state(rank, 0, 0, 0);
	team_close();
}

static void lock_all_waits_as_if_in_order(void)
{
	team_open(5, NULL);
	assert_ok(call(1, LOCK, 2, EXCLUSIVE | TRY));
	assert_ok(call(0, LOCK_ALL, 0, ASYNC));
	await_state(2, EXCLUSIVE, 1, 1);

	/* Had it kept the later members, this locker, who goes in order, would deadlock with it. */
	for (size_t rank = 3; rank < 5; rank++) {
		assert_ok(call(1, LOCK, rank, EXCLUSIVE));
		put(1, rank, 0, 1);
		assert_ok(call(1, FLUSH, rank, 0));
	}
	for (size_t rank = 2; rank < 5; rank++) {
		await_state(rank, EXCLUSIVE, 1, 1);
		assert_pending(0);
		assert_ok(call(1, UNLOCK, rank, 0));
	}
	assert_ok(outcome(0, LOCK_ALL));
	for (size_t rank = 0; rank < team_size; rank++)
		assert_state(rank, SHARED, 1, 0);
	assert_int_equal(read_word(4, 0), 1);
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	team_close();
}

static void lock_all_that_tries_keeps_nothing(void)
{
	team_open(4, NULL);
	assert_ok(call(1, LOCK, 2, EXCLUSIVE | TRY));
	assert_returns(call(0, LOCK_ALL, 0, TRY), -FI_EBUSY);
	for (size_t rank = 0; rank < team_size; rank++)
		await_state(rank, rank == 2 ? EXCLUSIVE : 0, rank == 2, 0);
	assert_returns(call(0, UNLOCK_ALL, 0, 0), -FI_EOPBADSTATE);
	assert_ok(call(1, UNLOCK, 2, 0));
	assert_ok(call(0, LOCK_ALL, 0, TRY));
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(EVERY, writers_are_served_in_order),
		OVER(EVERY, readers_are_granted_together),
		OVER(EVERY, reader_never_passes_a_waiting_writer),
		OVER(EVERY, queued_epochs_are_applied_in_order),
		OVER(EVERY, requests_of_a_thread_leave_in_order),
		OVER(REMOTE, query_names_what_it_knows),
		OVER(SEVERAL, lock_all_is_shared_everywhere),
		OVER(SEVERAL, lock_all_waits_as_if_in_order),
		OVER(SEVERAL, lock_all_that_tries_keeps_nothing),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
