/* SPDX-License-Identifier: MIT */
/* The epoch state machine, one situation a test. Nothing travels until sim_run(). */

#include "sim/sim.h"

#include <rdma/fi_errno.h>

#define SHARED FI_PTRMA_SHARED
#define EXCLUSIVE FI_PTRMA_EXCLUSIVE
#define ASYNC FI_PTRMA_ASYNC

/* A call that is still waiting has this for its outcome. */
#define PENDING PTRMA_STATUS_COUNT

static struct sim_call calls[4096];
static size_t call_count;
static struct sim_tally tally;

static void begin_with(struct sim_config config)
{
	sim_begin(config);
	call_count = 0;
	tally = (struct sim_tally){ 0 };
}

static void begin(uint32_t count)
{
	begin_with((struct sim_config){ .count = count, .steady = true });
}

static struct ptrma_sync *at(uint32_t rank)
{
	return sim.nodes[rank].sync;
}

static struct ptrma_sync_wait *fresh(void)
{
	assert_true(call_count < sizeof(calls) / sizeof(*calls));
	return sim_wait(&calls[call_count++]);
}

static struct sim_call *accepted(int ret)
{
	assert_int_equal(ret, 0);
	return &calls[call_count - 1];
}

/* These call a function of the machine on a member, with a new wait for the last argument. */
#define CALL(verb, ...) accepted(ptrma_sync_##verb(__VA_ARGS__, fresh()))
#define assert_misuse(verb, ...) \
	assert_int_equal(ptrma_sync_##verb(__VA_ARGS__, fresh()), -FI_EOPBADSTATE)

static enum ptrma_status outcome(const struct sim_call *call)
{
	sim_run();
	return call->over ? call->wait.status : PENDING;
}

#define assert_outcome(call, status) assert_int_equal(outcome(call), status)
#define assert_ok(call) assert_outcome(call, PTRMA_OK)

static void give_up(uint32_t rank, struct sim_call *call)
{
	assert_outcome(call, PENDING);
	ptrma_sync_give_up(at(rank), &call->wait, PTRMA_TIMED_OUT);
	assert_outcome(call, PTRMA_TIMED_OUT);
}

static bool anywhere(const struct sim_op *op)
{
	return true;
}

static void put(uint32_t origin, uint32_t target, bool borrows)
{
	sim_post(&sim.nodes[origin], &sim.nodes[target],
		 (struct sim_op){ .within_epoch = anywhere, .tally = &tally, .borrows = borrows });
}

static void hold(uint32_t rank, uint32_t target, uint64_t mode)
{
	assert_ok(CALL(lock, at(rank), target, mode | ASYNC, 1));
}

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

static void a_fence_takes_log_n_rounds(void **state)
{
	static const struct {
		uint32_t count, rounds;
	} cases[] = { { 1, 0 }, { 2, 1 }, { 3, 2 }, { 4, 2 }, { 5, 3 }, { 64, 6 }, { 1000, 10 } };

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		begin(cases[i].count);
		for (uint32_t rank = 0; rank < cases[i].count; rank++)
			CALL(fence, at(rank), 0);
		for (uint32_t rank = 0; rank < cases[i].count; rank++) {
			assert_ok(&calls[rank]);
			assert_int_equal(sim.nodes[rank].msgs, cases[i].rounds);
		}
		/* In ticks, each one hop; the last is the final acknowledgement's. */
		assert_true(sim.now <= cases[i].rounds + 1);
		sim_end();
	}
}

static void a_fence_signal_from_the_wrong_place_is_refused(void **state)
{
	struct ptrma_sync_msg msg = { .type = PTRMA_SYNC_FENCE };

	begin(4);
	assert_int_equal(ptrma_sync_received(at(0), 2, &msg), PTRMA_OTHER_MEMBERS);
	for (msg.round = 2; msg.round < 256; msg.round++)
		assert_int_equal(ptrma_sync_received(at(0), 0, &msg), PTRMA_OTHER_MEMBERS);
	sim_end();
}

/* Member 0 hears only from the dead, so nothing holds it back. */
static void failing_fences_may_run_far_ahead(void **state)
{
	begin(4);
	sim_kill(&sim.nodes[2]);
	sim_kill(&sim.nodes[3]);
	for (uint32_t rank = 0; rank < 2; rank++) {
		for (int i = 0; i < 5; i++)
			assert_outcome(CALL(fence, at(rank), 0), PTRMA_PEER_GONE);
	}
	sim_end();
}

static void a_late_signal_does_not_count_for_the_next_fence(void **state)
{
	struct sim_call *fence;

	begin(2);
	fence = CALL(fence, at(0), 0);
	sim_lose(&sim.nodes[0], &sim.nodes[1]);
	assert_outcome(fence, PTRMA_PEER_GONE);
	assert_ok(CALL(fence, at(1), 0));
	fence = CALL(fence, at(0), 0);
	assert_outcome(fence, PENDING);
	assert_ok(CALL(fence, at(1), 0));
	assert_ok(fence);
	sim_end();
}

static void lost_operations_fail_the_fence_at_their_target_too(void **state)
{
	static const enum ptrma_status fates[] = { PTRMA_PEER_GONE, PTRMA_BAD_RANGE, PTRMA_OK };

	begin(2);
	CALL(fence, at(0), 0);
	assert_ok(CALL(fence, at(1), 0));
	for (size_t i = 0; i < sizeof(fates) / sizeof(*fates); i++) {
		struct ptrma_epoch *epoch;
		struct sim_call *fence;

		assert_int_equal(ptrma_sync_epoch_for(at(0), 1, &epoch), 0);
		ptrma_sync_op_done(epoch, ptrma_sync_op_posted(epoch, false), false, fates[i]);
		fence = CALL(fence, at(0), 0);
		assert_outcome(CALL(fence, at(1), 0), i ? PTRMA_OK : PTRMA_PEER_GONE);
		assert_outcome(fence, fates[i]);
	}
	sim_end();
}

static void a_fence_that_was_given_up_must_be_resumed(void **state)
{
	begin(2);
	give_up(0, CALL(fence, at(0), 0));
	assert_ok(CALL(fence, at(1), 0));
	/* It has ended in the background, which the caller cannot know. */
	assert_misuse(lock, at(0), 1, SHARED, 1);
	assert_misuse(lock_all, at(0), 0, 1);
	assert_misuse(post, at(0), NULL, 0, 0);
	assert_misuse(start, at(0), NULL, 0, 0);
	assert_ok(CALL(fence, at(0), 0));
	assert_int_equal(sim.nodes[0].fence_msgs, 1);
	put(0, 1, true);
	CALL(fence, at(0), FI_PTRMA_NOSUCCEED);
	assert_ok(CALL(fence, at(1), FI_PTRMA_NOSUCCEED));
	sim_end();
}

static void closing_in_a_fence_fails_it_for_the_others(void **state)
{
	struct sim_call *first, *second;

	begin(3);
	give_up(0, CALL(fence, at(0), 0));
	sim_close(&sim.nodes[0]);
	first = CALL(fence, at(1), 0);
	second = CALL(fence, at(2), 0);
	assert_outcome(first, PTRMA_NO_WINDOW);
	assert_outcome(second, PTRMA_NO_WINDOW);
	sim_end();
}

static void each_start_uses_one_post(void **state)
{
	const uint32_t origin = 0, target = 1;
	struct sim_call *complete;

	begin(2);
	assert_ok(CALL(post, at(1), &origin, 1, 0));
	assert_int_equal(ptrma_sync_wait_for_origins(at(1), true, fresh()), -FI_EAGAIN);
	CALL(start, at(0), &target, 1, 0);
	assert_ok(CALL(complete, at(0), 0));
	CALL(start, at(0), &target, 1, 0);
	put(0, 1, true);
	complete = CALL(complete, at(0), 0);
	assert_ok(CALL(wait_for_origins, at(1), true));
	assert_outcome(complete, PENDING);
	assert_int_equal(tally.applied, 0);
	CALL(post, at(1), &origin, 1, 0);
	assert_ok(CALL(wait_for_origins, at(1), false));
	assert_ok(complete);
	assert_int_equal(tally.applied, 1);
	sim_end();
}

static void post(void)
{
	CALL(post, at(1), &(uint32_t){ 0 }, 1, 0);
}

static void start_and_put(void)
{
	CALL(start, at(0), &(uint32_t){ 1 }, 1, 0);
	put(0, 1, true);
}

/* Neither side of the next epoch ends without the other. */
static void assert_back_in_step(void)
{
	size_t applied = tally.applied;
	struct sim_call *call;

	start_and_put();
	call = CALL(complete, at(0), 0);
	assert_outcome(call, PENDING);
	assert_int_equal(tally.applied, applied);
	post();
	assert_ok(CALL(wait_for_origins, at(1), false));
	assert_ok(call);

	post();
	call = CALL(wait_for_origins, at(1), false);
	assert_outcome(call, PENDING);
	start_and_put();
	assert_ok(CALL(complete, at(0), 0));
	assert_ok(call);
	assert_int_equal(tally.applied, applied + 2);
	sim_end();
}

static void a_late_post_does_not_count_for_the_next_start(void **state)
{
	begin(2);
	start_and_put();
	sim_lose(&sim.nodes[0], &sim.nodes[1]);
	assert_outcome(CALL(complete, at(0), 0), PTRMA_PEER_GONE);
	post();
	assert_outcome(CALL(wait_for_origins, at(1), false), PTRMA_PEER_GONE);
	assert_back_in_step();
}

static void a_late_complete_does_not_count_for_the_next_post(void **state)
{
	struct sim_call *wait;

	begin(2);
	post();
	start_and_put();
	sim_run();
	sim_lose(&sim.nodes[1], &sim.nodes[0]);
	assert_outcome(CALL(wait_for_origins, at(1), false), PTRMA_PEER_GONE);
	post();
	wait = CALL(wait_for_origins, at(1), false);
	assert_outcome(CALL(complete, at(0), 0), PTRMA_PEER_GONE);
	assert_outcome(wait, PENDING);
	start_and_put();
	assert_ok(CALL(complete, at(0), 0));
	assert_ok(wait);
	assert_back_in_step();
}

/* The target may or may not have noticed the loss. */
static void a_post_does_not_outlive_its_connection(void **state)
{
	for (int variant = 0; variant < 4; variant++) {
		bool started = variant & 1, noticed = variant & 2;

		begin(2);
		post();
		if (started)
			CALL(start, at(0), &(uint32_t){ 1 }, 1, 0);
		sim_run();
		sim_lose(&sim.nodes[0], &sim.nodes[1]);
		if (noticed)
			sim_lose(&sim.nodes[1], &sim.nodes[0]);
		if (!started)
			CALL(start, at(0), &(uint32_t){ 1 }, 1, 0);
		put(0, 1, true);
		assert_outcome(CALL(complete, at(0), 0), PTRMA_PEER_GONE);
		assert_outcome(CALL(wait_for_origins, at(1), false), PTRMA_PEER_GONE);
		assert_int_equal(tally.applied, 0);
		assert_back_in_step();
	}
}

static void a_post_with_nocheck_still_notices_death(void **state)
{
	const uint32_t origin = 0;
	struct sim_call *wait;

	begin(2);
	CALL(post, at(1), &origin, 1, FI_PTRMA_NOCHECK);
	wait = CALL(wait_for_origins, at(1), false);
	assert_outcome(wait, PENDING);
	assert_int_equal(sim.nodes[1].msgs, 0);
	sim_kill(&sim.nodes[0]);
	assert_outcome(wait, PTRMA_PEER_GONE);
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

static void misuse_of_active_epochs_changes_nothing(void **state)
{
	const uint32_t twice[] = { 0, 0 };

	begin(1);
	assert_misuse(complete, at(0), 0);
	assert_misuse(wait_for_origins, at(0), false);
	assert_int_equal(ptrma_sync_post(at(0), twice, 2, 0, fresh()), -FI_EINVAL);
	assert_int_equal(ptrma_sync_start(at(0), twice, 2, 0, fresh()), -FI_EINVAL);
	CALL(post, at(0), twice, 1, 0);
	assert_misuse(post, at(0), twice, 1, 0);
	assert_misuse(lock, at(0), 0, SHARED, 1);
	assert_misuse(fence, at(0), 0);
	assert_int_equal(ptrma_sync_may_close(at(0)), -FI_EBUSY);
	CALL(start, at(0), twice, 1, 0);
	assert_misuse(start, at(0), twice, 1, 0);
	assert_ok(CALL(complete, at(0), 0));
	assert_ok(CALL(wait_for_origins, at(0), false));
	assert_ok(CALL(fence, at(0), 0));
	assert_int_equal(ptrma_sync_may_close(at(0)), 0);
	put(0, 0, true);
	assert_int_equal(ptrma_sync_may_close(at(0)), -FI_EBUSY);
	assert_misuse(lock, at(0), 0, SHARED, 1);
	assert_misuse(fence, at(0), FI_PTRMA_NOPRECEDE);
	assert_ok(CALL(fence, at(0), FI_PTRMA_NOSUCCEED));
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
		cmocka_unit_test(a_fence_takes_log_n_rounds),
		cmocka_unit_test(a_fence_signal_from_the_wrong_place_is_refused),
		cmocka_unit_test(failing_fences_may_run_far_ahead),
		cmocka_unit_test(a_late_signal_does_not_count_for_the_next_fence),
		cmocka_unit_test(lost_operations_fail_the_fence_at_their_target_too),
		cmocka_unit_test(a_fence_that_was_given_up_must_be_resumed),
		cmocka_unit_test(closing_in_a_fence_fails_it_for_the_others),
		cmocka_unit_test(each_start_uses_one_post),
		cmocka_unit_test(a_late_post_does_not_count_for_the_next_start),
		cmocka_unit_test(a_late_complete_does_not_count_for_the_next_post),
		cmocka_unit_test(a_post_does_not_outlive_its_connection),
		cmocka_unit_test(a_post_with_nocheck_still_notices_death),
		cmocka_unit_test(flush_all_passes_over_idle_members_of_lock_all),
		cmocka_unit_test(flush_all_passes_over_idle_locks),
		cmocka_unit_test(flush_all_passes_over_idle_members_of_a_relaxed_window),
		cmocka_unit_test(a_member_is_busy_until_its_operations_end_and_its_error_is_told),
		cmocka_unit_test(misuse_of_locks_changes_nothing),
		cmocka_unit_test(misuse_of_active_epochs_changes_nothing),
	};

	return run_unit_tests(tests);
}
