/* SPDX-License-Identifier: MIT */
/* The slower of two ways is seldom taken, whichever that is. */
#include "util/choice.h"

#include "unit.h"

#define TURNS 2560
/* One turn in 256, and those on the way there. */
#define TRIALS (TURNS / 256 + 10)

/* Returns how often the slower way was taken. Every `interrupted` turns, one takes very long. */
static unsigned int run(struct ptrma_choice *choice, bool quicker, unsigned int interrupted)
{
	unsigned int slow = 0;

	for (unsigned int turn = 1; turn <= TURNS; turn++) {
		const bool way = ptrma_choice_next(choice);
		const uint64_t time = way == quicker ? 100 : 400;

		slow += way != quicker;
		ptrma_choice_record(choice, way, turn % interrupted ? time : UINT64_C(1) << 32);
	}
	return slow;
}

static void quicker_way_is_taken_and_the_other_still_tried(void **state)
{
	for (int quicker = 0; quicker < 2; quicker++)
		assert_in_range(run(&(struct ptrma_choice){ 0 }, quicker, TURNS + 1), TURNS / 256,
				TRIALS);
}

/* The way that has become the quicker one is found at its next trial. */
static void choice_follows_a_change(void **state)
{
	struct ptrma_choice choice = { 0 };

	for (int round = 0; round < 4; round++)
		assert_in_range(run(&choice, round % 2, TURNS + 1), 1, 256 + TRIALS);
}

static void interrupted_turn_costs_only_a_few(void **state)
{
	for (int quicker = 0; quicker < 2; quicker++)
		assert_in_range(run(&(struct ptrma_choice){ 0 }, quicker, 500), 1,
				(TURNS / 500 + 1) * 12);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(quicker_way_is_taken_and_the_other_still_tried),
		cmocka_unit_test(choice_follows_a_change),
		cmocka_unit_test(interrupted_turn_costs_only_a_few),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
