/* SPDX-License-Identifier: MIT */
/* A handle's locks, flushes and atomics, and the flags FI_PTRMA_WAIT, FI_PTRMA_NOW and FI_MORE. */
#include "../support/custom.h"

/* Enough for the handle to become light. */
#define ROUNDS scaled(600, 20)
#define BURST 32

static struct fi_ptrma_handle *handle;

static void open_team(size_t size)
{
	team_open(size, NULL);
	handle = handle_for(target);
}

static void its_locks_are_those_of_the_window(void)
{
	open_team(3);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t mode = round & 1 ? EXCLUSIVE : SHARED;

		assert_ok(round & 2 ? call(0, LOCK, target, mode)
				    : fi_ptrma_handle_lock(handle, mode));
		assert_ok(fi_ptrma_handle_put(handle, &round, 8, 0, 0, NULL));
		assert_ok(fi_ptrma_handle_flush(handle));
		if (round < 8 || round > ROUNDS - 8) {
			assert_int_equal(peek(target, 0), round);
			assert_state(target, mode, 1, 0);
			assert_returns(fi_ptrma_handle_lock(handle, mode), -FI_EOPBADSTATE);
			assert_returns(call(1, LOCK, target, EXCLUSIVE | TRY), -FI_EBUSY);
		}
		assert_ok(round & 4 ? call(0, UNLOCK, target, 0) : fi_ptrma_handle_unlock(handle));
	}
	assert_state(target, 0, 0, 0);
	assert_returns(fi_ptrma_handle_unlock(handle), -FI_EOPBADSTATE);
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EOPBADSTATE);
	assert_returns(fi_ptrma_handle_lock(handle, 0), -FI_EBADFLAGS);
	assert_returns(fi_ptrma_handle_lock(handle, SHARED | EXCLUSIVE), -FI_EBADFLAGS);
	team_close();
}

static int apply(unsigned int op, const uint64_t *operand, uint64_t *result)
{
	return fi_ptrma_handle_atomic(handle, op, FI_UINT64, 8, operand, result);
}

static void an_atomic_copies_its_operand_and_may_fetch(void)
{
	uint64_t sum = 0, operand, old, last;

	open_team(3);
	/* So that the first operations wait, and must keep their operands. */
	hold(1, EXCLUSIVE);
	enqueue(0, SHARED);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		operand = round;
		assert_ok(apply(FI_SUM, &operand, NULL));
		operand = 1;
		assert_ok(apply(FI_SUM, &operand, &old));
		operand = UINT64_MAX;
		assert_ok(apply(FI_ATOMIC_READ, NULL, &last));
		if (round == 1) {
			release(1);
			assert_ok(outcome(0, LOCK));
		}
		assert_ok(fi_ptrma_handle_flush(handle));
		assert_int_equal(old, sum += round);
		assert_int_equal(last, ++sum);
	}
	assert_returns(apply(FI_SUM, NULL, &old), -FI_EINVAL);
	assert_returns(apply(FI_ATOMIC_READ, NULL, NULL), -FI_EOPNOTSUPP);
	assert_returns(apply(FI_CSWAP, &operand, &old), -FI_EOPNOTSUPP);
	assert_returns(fi_ptrma_handle_atomic(handle, FI_BXOR, FI_DOUBLE, 8, &operand, NULL),
		       -FI_EOPNOTSUPP);
	assert_returns(fi_ptrma_handle_atomic(handle, FI_SUM, 1000, 8, &operand, NULL),
		       -FI_EOPNOTSUPP);
	release(0);
	assert_int_equal(peek(target, 1), sum);
	team_close();
}

static void lock_and_say_so(struct node *node, void *arg)
{
	assert_ok(fi_ptrma_handle_lock(handle_for(target), EXCLUSIVE | FI_PTRMA_WAIT));
	board[0] = 1;
}

static void only_a_lock_that_waits_is_sure_to_be_granted(void)
{
	open_team(3);
	hold(0, EXCLUSIVE);
	assert_ok(call(1, LOCK, target, EXCLUSIVE));
	release(0);
	release(1);

	hold(0, EXCLUSIVE);
	peer_start(member(1), lock_and_say_so, NULL, 0);
	await_state(target, EXCLUSIVE, 1, 1);
	/* Longer than a lock without the flag stays in the call. */
	sleep_ms(20);
	assert_int_equal(board[0], 0);
	release(0);
	peer_finish(member(1), NULL, 0);
	assert_state(target, EXCLUSIVE, 1, 0);
	assert_int_equal(state_of(target).holder, 1);
	release(1);
	team_close();
}

static int put_now(uint64_t value)
{
	return fi_ptrma_handle_put(handle, &value, 8, 0, FI_PTRMA_NOW, NULL);
}

static void now_completes_in_the_call_or_does_nothing(void)
{
	const bool direct = on_link & (SELF | DIRECT);
	uint64_t word = 1, done, frames;

	open_team(3);
	hold(0, EXCLUSIVE);
	/* On this host it binds the handle. */
	assert_ok(fi_ptrma_handle_put(handle, &word, 8, 0, 0, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
	done = operations(0, NULL, NULL);
	frames = figure(0, "frames_sent");
	assert_returns(put_now(2), direct ? 0 : -FI_EBUSY);
	assert_int_equal(peek(target, 0), direct ? 2 : 1);
	assert_returns(fi_ptrma_handle_get(handle, &word, 8, 0, FI_PTRMA_NOW, NULL),
		       direct ? 0 : -FI_EBUSY);
	assert_int_equal(word, direct ? 2 : 1);
	assert_int_equal(operations(0, NULL, NULL) - done, direct ? 2 : 0);
	assert_int_equal(figure(0, "frames_sent"), frames);
	release(0);

	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	assert_returns(put_now(3), -FI_EBUSY);
	release(1);
	assert_ok(outcome(0, LOCK));
	release(0);
	assert_int_equal(peek(target, 0), direct ? 2 : 1);
	team_close();
}

/* Only the target can apply a write that has CQ data. */
static void now_does_not_pass_an_earlier_operation(void)
{
	uint64_t word = 1;

	open_team(2);
	hold(0, EXCLUSIVE);
	assert_ok(fi_ptrma_handle_put(handle, &word, 8, 0, 0, NULL));
	assert_ok(put_now(2));
	peer_stop(member(target));
	assert_ok(fi_inject_writedata(me.node->ep, &word, 8, 0, target, 0, KEY));
	assert_returns(put_now(3), -FI_EBUSY);
	peer_continue(member(target));
	release(0);
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static void put_many(uint64_t first, uint64_t flags)
{
	for (uint64_t i = 0, word = first; i < BURST; i++, word++)
		assert_ok(fi_ptrma_handle_put(handle, &word, 8, 8 * i, FI_INJECT | flags, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
	for (uint64_t i = 0; i < BURST; i++)
		assert_int_equal(peek(target, i), first + i);
}

static void more_takes_the_ring_in_place_of_a_system_call_each(void)
{
	uint64_t copies;

	open_team(2);
	hold(0, EXCLUSIVE);
	copies = operations(0, "shm", "copy");
	put_many(100, 0);
	assert_int_equal(operations(0, "shm", "copy") - copies, BURST);
	put_many(200, FI_MORE);
	assert_int_equal(operations(0, "shm", "copy") - copies, BURST);
	release(0);
	team_close();
}

static void a_lock_cannot_both_wait_and_be_asynchronous(void)
{
	open_team(2);
	assert_returns(call(0, LOCK, target, SHARED | FI_PTRMA_WAIT | ASYNC), -FI_EBADFLAGS);
	assert_state(target, 0, 0, 0);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, its_locks_are_those_of_the_window),
		OVER(SINGLE, an_atomic_copies_its_operand_and_may_fetch),
		OVER(SEVERAL, only_a_lock_that_waits_is_sure_to_be_granted),
		OVER(SINGLE, now_completes_in_the_call_or_does_nothing),
		OVER(DIRECT, now_does_not_pass_an_earlier_operation),
		OVER(PRIVATE, more_takes_the_ring_in_place_of_a_system_call_each),
		OVER(MAPPED, a_lock_cannot_both_wait_and_be_asynchronous),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
