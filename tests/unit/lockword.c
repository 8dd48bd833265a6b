/* SPDX-License-Identifier: MIT */
/* Every local rank counts, also one past the first word of readers and waiters. */
#include "local/lockword.h"

#include "unit.h"

static void a_reader_of_any_rank_keeps_a_writer_out(void **state)
{
	for (unsigned int rank = 1; rank < PTRMA_LOCAL_RANKS; rank++) {
		struct ptrma_lockword lock = { 0 };

		assert_int_equal(ptrma_lockword_take(&lock, rank, false), PTRMA_TAKEN);
		assert_int_equal(ptrma_lockword_take(&lock, 0, true), PTRMA_BUSY);
		assert_false(ptrma_lockword_drop(&lock, rank, false));
		assert_int_equal(ptrma_lockword_take(&lock, 0, true), PTRMA_TAKEN);
	}
}

static void a_waiter_of_any_rank_is_not_passed(void **state)
{
	for (unsigned int rank = 1; rank < PTRMA_LOCAL_RANKS; rank++) {
		struct ptrma_lockword lock = { 0 };
		struct ptrma_tickets tickets = { 0 };
		uint32_t oldest;

		assert_int_equal(ptrma_lockword_take(&lock, 0, true), PTRMA_TAKEN);
		assert_int_equal(ptrma_lockword_take_in_turn(&lock, &tickets, rank, true, &oldest),
				 PTRMA_BUSY);
		assert_false(ptrma_lockword_drop(&lock, 0, true));
		assert_true(ptrma_lockword_is_awaited(&lock));
		assert_int_equal(ptrma_lockword_take(&lock, 0, true), PTRMA_BUSY);
		assert_int_equal(ptrma_lockword_take_in_turn(&lock, &tickets, 0, true, &oldest),
				 PTRMA_BUSY);
		assert_int_equal(ptrma_lockword_take_in_turn(&lock, &tickets, rank, true, &oldest),
				 PTRMA_TAKEN);
		assert_true(ptrma_lockword_held_by(&lock, rank));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reader_of_any_rank_keeps_a_writer_out),
		cmocka_unit_test(a_waiter_of_any_rank_is_not_passed),
	};

	return run_unit_tests(tests);
}
