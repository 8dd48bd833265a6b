/* SPDX-License-Identifier: MIT */
/* Locks and flushes in the epoch state machine, one situation a test. */

#include "sim/steps.h"

static void a_small_epoch_is_one_msg(void **state)
{
	begin(2);
	assert_true(CALL(lock, at(0), 1, EXCLUSIVE, 1)->over);
	put(0, 1, true);
	put(0, 1, true);
	assert_int_equal(sim.nodes[0].msgs, 0);
	assert_ok(CALL(unlock, at(0), 1));
	assert_int_equal(sim.nodes[0].msgs, 1);
	assert_int_equal(tally.applied, 2);
	sim_end();
}

static void a_lock_that_lingers_leaves_by_itself(void **state)
{
	begin(2);
	assert_ok(CALL(lock, at(0), 1, EXCLUSIVE, 1));
	assert_int_equal(sim.nodes[1].writers, 1);
	assert_ok(CALL(unlock, at(0), 1));
	sim_end();
}

static void only_the_same_thread_waits_for_its_earlier_lock(void **state)
{
	struct sim_call *same, *other;

	begin(4);
	hold(1, 1, EXCLUSIVE);
	CALL(lock, at(0), 1, SHARED, 1);
	same = CALL(lock, at(0), 2, SHARED | ASYNC, 1);
	other = CALL(lock, at(0), 3, SHARED | ASYNC, 2);
	assert_outcome(same, PENDING);
	assert_ok(other);
	CALL(unlock, at(1), 1);
	assert_ok(same);
	for (uint32_t target = 1; target < 4; target++)
		assert_ok(CALL(unlock, at(0), target));
	sim_end();
}

static void flush_local_waits_only_for_borrowed_buffers(void **state)
{
	struct sim_call *flush;

	begin(2);
	hold(1, 1, EXCLUSIVE);
	CALL(lock, at(0), 1, SHARED, 1);
	put(0, 1, false);
	assert_ok(CALL(flush, at(0), 1, true));
	give_up(0, CALL(flush, at(0), 1, false));
	give_up(0, CALL(flush_all, at(0), false));
	put(0, 1, true);
	flush = CALL(flush, at(0), 1, true);
	assert_outcome(flush, PENDING);
	CALL(unlock, at(1), 1);
	assert_ok(flush);
	assert_ok(CALL(unlock, at(0), 1));
	assert_int_equal(tally.applied, 2);
	sim_end();
}

static void an_unlock_that_is_given_up_withdraws_the_request(void **state)
{
	begin(2);
	hold(1, 1, EXCLUSIVE);
	CALL(lock, at(0), 1, SHARED, 1);
	put(0, 1, true);
	give_up(0, CALL(unlock, at(0), 1));
	assert_int_equal(sim.nodes[1].queue.waiters, 0);
	assert_ok(CALL(unlock, at(1), 1));
	assert_true(tally.failed == 1 && !tally.applied);
	sim_end();
}

static void an_unlock_tells_that_its_lock_was_canceled(void **state)
{
	struct sim_call *lock, *unlock;

	begin(2);
	hold(1, 1, EXCLUSIVE);
	lock = CALL(lock, at(0), 1, SHARED | ASYNC, 1);
	put(0, 1, true);
	unlock = CALL(unlock, at(0), 1);
	give_up(0, lock);
	assert_outcome(unlock, PTRMA_CANCELED);
	assert_int_equal(tally.failed, 1);
	assert_ok(CALL(unlock, at(1), 1));
	sim_end();
}

static void a_new_lock_may_replace_one_whose_failure_is_known(void **state)
{
	begin(3);
	hold(2, 1, EXCLUSIVE);
	sim_kill(&sim.nodes[2]);
	assert_ok(CALL(lock, at(0), 1, SHARED, 1));
	put(0, 1, true);
	assert_true(tally.failed == 1 && !tally.applied);
	assert_misuse(lock, at(0), 1, SHARED, 1);
	assert_outcome(CALL(flush, at(0), 1, false), PTRMA_OWNER_DEAD);
	hold(0, 1, EXCLUSIVE | FI_PTRMA_RECOVER);
	assert_ok(CALL(unlock, at(0), 1));
	assert_false(sim.nodes[1].queue.owner_dead);
	sim_end();
}

static void lock_all_holds_nothing_beyond_the_member_it_waits_for(void **state)
{
	struct sim_call *lock;

	begin(4);
	hold(1, 1, EXCLUSIVE);
	assert_outcome(CALL(lock_all, at(0), FI_PTRMA_TRY, 1), PTRMA_LOCK_BUSY);
	lock = CALL(lock_all, at(0), 0, 1);
	assert_outcome(lock, PENDING);
	assert_misuse(unlock_all, at(0));
	for (uint32_t rank = 0; rank < 4; rank++)
		assert_int_equal(sim.nodes[rank].readers, rank < 1);
	CALL(unlock, at(1), 1);
	assert_ok(lock);
	for (uint32_t rank = 0; rank < 4; rank++)
		assert_int_equal(sim.nodes[rank].readers, 1);
	assert_ok(CALL(unlock_all, at(0)));
	sim_end();
}

static void nocheck_sends_no_msg(void **state)
{
	begin(1000);
	assert_ok(CALL(lock_all, at(0), FI_PTRMA_NOCHECK, 1));
	put(0, 7, true);
	assert_ok(CALL(unlock_all, at(0)));
	assert_true(at(0)->members.next == &ptrma_member_find(at(0), 7)->node &&
		    at(0)->members.prev == at(0)->members.next);
	hold(0, 8, EXCLUSIVE | FI_PTRMA_NOCHECK);
	put(0, 8, true);
	assert_ok(CALL(unlock, at(0), 8));
	assert_true(tally.applied == 2 && !sim.nodes[0].msgs);
	sim_end();
}

#define MANY 64
#define BIT(rank) (UINT64_C(1) << (rank))

/* The members whose epochs a flush_all of rank 0 would look at. */
static uint64_t busy_members(void)
{
	struct ptrma_epoch *epoch;
	uint64_t ranks = 0;

	ptrma_list_for_each (&at(0)->busy, epoch, busy)
		ranks |= BIT(epoch->member->rank);
	return ranks;
}

static void put_to_all(void)
{
	for (uint32_t rank = 0; rank < MANY; rank++)
		put(0, rank, rank % 2);
	assert_int_equal(busy_members(), UINT64_MAX);
}

static void check_that_finished_work_is_not_busy(void)
{
	put_to_all();
	assert_ok(CALL(flush_all, at(0), false));
	assert_int_equal(busy_members(), 0);

	put_to_all();
	for (uint32_t rank = 0; rank < MANY; rank++)
		assert_ok(CALL(flush, at(0), rank, false));
	assert_int_equal(busy_members(), 0);

	/* Nobody flushes these. */
	put_to_all();
	sim_run();
	assert_int_equal(tally.applied, 3 * MANY);
	assert_int_equal(busy_members(), 0);
	assert_true(CALL(flush_all, at(0), false)->over);
	assert_int_equal(busy_members(), 0);
}

static void flush_all_passes_over_idle_members_of_lock_all(void **state)
{
	begin(MANY);
	assert_ok(CALL(lock_all, at(0), 0, 1));
	assert_int_equal(busy_members(), 0);
	check_that_finished_work_is_not_busy();
	assert_ok(CALL(unlock_all, at(0)));
	assert_int_equal(busy_members(), 0);
	sim_end();
}

static void flush_all_passes_over_idle_locks(void **state)
{
	begin(MANY);
	for (uint32_t rank = 0; rank < MANY; rank++)
		hold(0, rank, SHARED);
	assert_int_equal(busy_members(), 0);
	check_that_finished_work_is_not_busy();
	for (uint32_t rank = 0; rank < MANY; rank++)
		assert_ok(CALL(unlock, at(0), rank));
	assert_int_equal(busy_members(), 0);
	sim_end();
}

static void flush_all_passes_over_idle_members_of_a_relaxed_window(void **state)
{
	begin_with((struct sim_config){ .count = MANY, .steady = true, .relaxed = true });
	check_that_finished_work_is_not_busy();
	sim_end();
}

/* An operation of rank 0 that ends when the test says so. */
struct manual_op {
	struct ptrma_epoch *epoch;
	uint64_t ticket;
};

static struct manual_op start_op(uint32_t target)
{
	struct manual_op op;

	assert_int_equal(ptrma_sync_epoch_for(at(0), target, &op.epoch), 0);
	op.ticket = ptrma_sync_op_posted(op.epoch, false);
	return op;
}

static void end_op(struct manual_op op, enum ptrma_status status)
{
	ptrma_sync_op_done(op.epoch, op.ticket, false, status);
}

static void a_member_is_busy_until_its_operations_end_and_its_error_is_told(void **state)
{
	struct manual_op first, second;
	struct sim_call *flush;

	begin(MANY);
	assert_ok(CALL(lock_all, at(0), 0, 1));
	first = start_op(3);
	second = start_op(3);
	end_op(start_op(7), PTRMA_OK);
	end_op(start_op(20), PTRMA_BAD_RANGE);
	end_op(start_op(63), PTRMA_BAD_RANGE);
	assert_int_equal(busy_members(), BIT(3) | BIT(20) | BIT(63));

	end_op(first, PTRMA_OK);
	end_op(start_op(20), PTRMA_OK);
	assert_int_equal(busy_members(), BIT(3) | BIT(20) | BIT(63));
	assert_outcome(CALL(flush, at(0), 20, false), PTRMA_BAD_RANGE);
	assert_int_equal(busy_members(), BIT(3) | BIT(63));

	flush = CALL(flush_all, at(0), false);
	assert_outcome(flush, PENDING);
	end_op(second, PTRMA_OK);
	assert_outcome(flush, PTRMA_BAD_RANGE);
	assert_int_equal(busy_members(), 0);
	assert_ok(CALL(unlock_all, at(0)));
	sim_end();
}

static void misuse_of_locks_changes_nothing(void **state)
{
	begin(3);
	assert_misuse(unlock, at(0), 1);
	assert_misuse(flush, at(0), 1, false);
	assert_misuse(flush_all, at(0), false);
	assert_misuse(unlock_all, at(0));
	hold(0, 1, SHARED);
	assert_misuse(lock, at(0), 1, SHARED, 2);
	assert_misuse(unlock, at(0), 2);
	assert_misuse(flush, at(0), 2, true);
	assert_misuse(lock_all, at(0), 0, 1);
	assert_misuse(fence, at(0), 0);
	assert_misuse(start, at(0), NULL, 0, 0);
	assert_int_equal(ptrma_sync_may_close(at(0)), -FI_EBUSY);
	assert_ok(CALL(unlock, at(0), 1));
	assert_ok(CALL(lock_all, at(0), 0, 1));
	assert_misuse(lock, at(0), 1, SHARED, 1);
	assert_misuse(unlock, at(0), 1);
	assert_misuse(post, at(0), NULL, 0, 0);
	assert_ok(CALL(unlock_all, at(0)));
	sim_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_small_epoch_is_one_msg),
		cmocka_unit_test(a_lock_that_lingers_leaves_by_itself),
		cmocka_unit_test(only_the_same_thread_waits_for_its_earlier_lock),
		cmocka_unit_test(flush_local_waits_only_for_borrowed_buffers),
		cmocka_unit_test(an_unlock_that_is_given_up_withdraws_the_request),
		cmocka_unit_test(an_unlock_tells_that_its_lock_was_canceled),
		cmocka_unit_test(a_new_lock_may_replace_one_whose_failure_is_known),
		cmocka_unit_test(lock_all_holds_nothing_beyond_the_member_it_waits_for),
		cmocka_unit_test(nocheck_sends_no_msg),
		cmocka_unit_test(flush_all_passes_over_idle_members_of_lock_all),
		cmocka_unit_test(flush_all_passes_over_idle_locks),
		cmocka_unit_test(flush_all_passes_over_idle_members_of_a_relaxed_window),
		cmocka_unit_test(a_member_is_busy_until_its_operations_end_and_its_error_is_told),
		cmocka_unit_test(misuse_of_locks_changes_nothing),
	};

	return run_unit_tests(tests);
}
