/* SPDX-License-Identifier: MIT */
/* Fences and post/start in the epoch state machine, one situation a test. */

#include "sim/steps.h"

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
		cmocka_unit_test(misuse_of_active_epochs_changes_nothing),
	};

	return run_unit_tests(tests);
}
