/* SPDX-License-Identifier: MIT */
/* A lock's queue at its owner, and the lock word that it shares with peers on the same host. */

#include "sync/lock_queue.h"
#include "unit.h"

#include <ctype.h>
#include <string.h>

#define LAST_LOCAL_RANK (PTRMA_LOCAL_RANKS - 1)

static struct ptrma_lockword lockword;
static struct ptrma_tickets tickets;
static struct ptrma_lock_queue queue;
/* By letter. A capital is a writer. */
static struct ptrma_lock_request claims[128];

static int set_up(void **state)
{
	memset(&lockword, 0, sizeof(lockword));
	memset(claims, 0, sizeof(claims));
	/* So that the tickets wrap around. */
	tickets.next = UINT32_MAX - 1;
	ptrma_lock_queue_init(&queue, &lockword, &tickets);
	return 0;
}

/* The letters of those that are decided now, each followed by - if busy or ! for a dead owner. */
static const char *serve(void)
{
	static char decided[32];
	char *end = decided;
	enum ptrma_status verdict;

	for (struct ptrma_lock_request *claim; (claim = ptrma_lock_queue_next(&queue, &verdict));) {
		*end++ = (char)(claim - claims);
		if (verdict)
			*end++ = verdict == PTRMA_OWNER_DEAD ? '!' : '-';
	}
	*end = '\0';
	return decided;
}

static const char *join(const char *letters)
{
	for (; *letters; letters++) {
		claims[(int)*letters].exclusive = isupper(*letters);
		ptrma_lock_queue_join(&queue, &claims[(int)*letters], PTRMA_NO_LOCAL_RANK);
	}
	return serve();
}

static const char *part(int letter, enum ptrma_parting why)
{
	ptrma_lock_queue_leave(&queue, &claims[letter], why);
	return serve();
}

static const char *unlock(int letter)
{
	return part(letter, PTRMA_PARTING_UNLOCK);
}

static bool take(unsigned int local_rank, bool exclusive)
{
	return ptrma_lockword_take(&lockword, local_rank, exclusive) == PTRMA_TAKEN;
}

static enum ptrma_take take_in_turn(unsigned int local_rank, bool exclusive)
{
	return ptrma_lockword_take_in_turn(&lockword, &tickets, local_rank, exclusive,
					   &(uint32_t){ 0 });
}

static bool could_take(bool exclusive)
{
	if (!take(9, exclusive))
		return false;
	ptrma_lockword_drop(&lockword, 9, exclusive);
	return true;
}

static void readers_go_in_runs_and_pass_no_writer(void **state)
{
	assert_string_equal(join("abCdeFGh"), "ab");
	assert_string_equal(unlock('b'), "");
	assert_string_equal(unlock('a'), "C");
	assert_string_equal(unlock('C'), "de");
	assert_string_equal(unlock('d'), "");
	assert_string_equal(unlock('e'), "F");
	assert_string_equal(unlock('F'), "G");
	assert_string_equal(unlock('G'), "h");
	assert_string_equal(join("i"), "i");
}

static void a_writer_that_leaves_the_line_lets_readers_join(void **state)
{
	assert_string_equal(join("aBcDe"), "a");
	assert_string_equal(part('B', PTRMA_PARTING_UNUSED), "c");
	assert_string_equal(part('D', PTRMA_PARTING_DEATH), "e");
	assert_false(queue.owner_dead);
}

static void a_try_neither_waits_nor_passes(void **state)
{
	claims['t'].try_only = claims['T'].try_only = true;
	assert_string_equal(join("a"), "a");
	assert_string_equal(join("T"), "T-");
	assert_string_equal(join("t"), "t");
	assert_string_equal(unlock('t'), "");
	assert_string_equal(join("B"), "");
	assert_string_equal(join("t"), "t-");
	assert_string_equal(unlock('a'), "B");
}

static void one_that_dies_trying_is_no_dead_writer(void **state)
{
	assert_true(take(1, false));
	/* Seat 2 has set the word, and has yet to see the reader. */
	lockword.word = 2 + 1;
	assert_string_equal(join("a"), "");
	ptrma_lock_queue_local_rank_died(&queue, 2);
	assert_string_equal(serve(), "a");
	assert_true(could_take(false));
}

static void a_writer_that_was_given_up_leaves_the_next_alone(void **state)
{
	lockword.word = 2 + 1;
	ptrma_lock_queue_local_rank_died(&queue, 2);
	assert_true(take(1, true));
	ptrma_lockword_drop(&lockword, 2, true);
	assert_int_equal(ptrma_lockword_writer(&lockword), 1);
	assert_true(ptrma_lockword_held_by(&lockword, 1));
}

static void a_dead_writer_is_reported_until_one_recovers(void **state)
{
	claims['R'].recover = true;
	assert_string_equal(join("aBcD"), "a");
	assert_string_equal(part('a', PTRMA_PARTING_DEATH), "B");
	assert_string_equal(part('B', PTRMA_PARTING_DEATH), "c!D!");
	assert_false(could_take(false));
	assert_string_equal(join("eRf"), "e!R");
	assert_string_equal(unlock('R'), "f");
}

static void a_recovery_counts_only_if_it_ends_in_an_unlock(void **state)
{
	claims['r'].recover = true;
	assert_string_equal(join("A"), "A");
	assert_string_equal(part('A', PTRMA_PARTING_UNUSED), "");
	assert_string_equal(join("A"), "A");
	part('A', PTRMA_PARTING_DEATH);
	for (int why = PTRMA_PARTING_UNUSED; why <= PTRMA_PARTING_DEATH; why++) {
		assert_string_equal(join("r"), "r");
		part('r', (enum ptrma_parting)why);
		assert_string_equal(join("b"), "b!");
	}
}

static void lockword_takers_exclude_each_other(void **state)
{
	assert_true(take(LAST_LOCAL_RANK, false));
	assert_false(take(LAST_LOCAL_RANK, false));
	assert_true(could_take(false) && !could_take(true));
	assert_int_equal(ptrma_lockword_readers(&lockword), 1);
	assert_int_equal(ptrma_lockword_writer(&lockword), PTRMA_NO_LOCAL_RANK);
	assert_false(ptrma_lockword_drop(&lockword, LAST_LOCAL_RANK, false));
	assert_true(take(0, true));
	assert_true(!could_take(false) && !could_take(true));
	assert_int_equal(ptrma_lockword_readers(&lockword), 0);
	assert_int_equal(ptrma_lockword_writer(&lockword), 0);
	assert_false(ptrma_lockword_drop(&lockword, 0, true));
}

static void the_lockword_admits_what_the_queue_would(void **state)
{
	join("a");
	assert_true(could_take(false) && !could_take(true));
	join("B");
	assert_false(could_take(false));
	unlock('a');
	assert_false(could_take(false));
	unlock('B');
	assert_true(could_take(true));
}

static void a_lockword_holder_hands_over_to_the_queue(void **state)
{
	for (int exclusive = 0; exclusive < 2; exclusive++) {
		assert_true(take(LAST_LOCAL_RANK, exclusive));
		assert_string_equal(join("A"), "");
		assert_true(ptrma_lockword_drop(&lockword, LAST_LOCAL_RANK, exclusive));
		assert_false(could_take(false));
		assert_string_equal(serve(), "A");
		unlock('A');
	}
}

static void a_death_clears_its_own_local_rank_alone(void **state)
{
	assert_true(take(1, false) && take(65, false));
	assert_string_equal(join("A"), "");
	ptrma_lock_queue_local_rank_died(&queue, 1);
	assert_string_equal(serve(), "");
	ptrma_lock_queue_local_rank_died(&queue, 65);
	assert_string_equal(serve(), "A");
	unlock('A');
	assert_true(take(2, true));
	ptrma_lock_queue_local_rank_died(&queue, 1);
	assert_int_equal(ptrma_lockword_writer(&lockword), 2);
	ptrma_lock_queue_local_rank_died(&queue, 2);
	assert_false(could_take(false));
	assert_string_equal(join("b"), "b!");
}

static void waiters_at_the_word_go_in_order(void **state)
{
	assert_true(take(1, true));
	assert_int_equal(take_in_turn(LAST_LOCAL_RANK, true), PTRMA_BUSY);
	assert_int_equal(take_in_turn(3, false), PTRMA_BUSY);
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	assert_false(ptrma_lockword_drop(&lockword, 1, true));
	assert_true(!could_take(false) && !could_take(true));
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	assert_int_equal(take_in_turn(3, false), PTRMA_BUSY);
	assert_int_equal(take_in_turn(LAST_LOCAL_RANK, true), PTRMA_TAKEN);
	ptrma_lockword_drop(&lockword, LAST_LOCAL_RANK, true);
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	assert_int_equal(take_in_turn(3, false), PTRMA_TAKEN);
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	ptrma_lockword_drop(&lockword, 3, false);
	assert_int_equal(take_in_turn(2, true), PTRMA_TAKEN);
	assert_int_equal(ptrma_lockword_waiters(&lockword), 0);
}

static void the_queue_and_the_word_share_one_line(void **state)
{
	assert_true(take(1, true));
	assert_int_equal(take_in_turn(2, false), PTRMA_BUSY);
	assert_string_equal(join("a"), "");
	assert_int_equal(take_in_turn(3, true), PTRMA_BUSY);
	assert_true(ptrma_lockword_drop(&lockword, 1, true));
	assert_string_equal(serve(), "");
	assert_int_equal(take_in_turn(3, true), PTRMA_BUSY);
	assert_int_equal(take_in_turn(2, false), PTRMA_TAKEN_TELL);
	assert_string_equal(serve(), "a");
	assert_string_equal(join("B"), "");
	assert_true(ptrma_lockword_drop(&lockword, 2, false));
	assert_string_equal(unlock('a'), "");
	assert_int_equal(take_in_turn(3, true), PTRMA_TAKEN);
	assert_true(ptrma_lockword_drop(&lockword, 3, true));
	assert_string_equal(serve(), "B");
}

static void a_waiter_that_sends_a_request_keeps_its_place(void **state)
{
	assert_true(take(1, true));
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	assert_int_equal(take_in_turn(3, true), PTRMA_BUSY);
	assert_string_equal(join("B"), "");
	claims['A'].exclusive = true;
	ptrma_lock_queue_join(&queue, &claims['A'], 2);
	assert_string_equal(serve(), "");
	ptrma_lockword_drop(&lockword, 1, true);
	assert_int_equal(take_in_turn(3, true), PTRMA_BUSY);
	assert_string_equal(serve(), "A");
	assert_string_equal(unlock('A'), "");
	assert_int_equal(take_in_turn(3, true), PTRMA_TAKEN);
}

static void a_waiter_that_dies_leaves_the_line(void **state)
{
	assert_true(take(1, true));
	assert_int_equal(take_in_turn(2, true), PTRMA_BUSY);
	assert_string_equal(join("A"), "");
	ptrma_lockword_drop(&lockword, 1, true);
	assert_string_equal(serve(), "");
	ptrma_lock_queue_local_rank_died(&queue, 2);
	assert_string_equal(serve(), "A");
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(readers_go_in_runs_and_pass_no_writer),
		TEST(a_writer_that_leaves_the_line_lets_readers_join),
		TEST(a_try_neither_waits_nor_passes),
		TEST(one_that_dies_trying_is_no_dead_writer),
		TEST(a_writer_that_was_given_up_leaves_the_next_alone),
		TEST(a_dead_writer_is_reported_until_one_recovers),
		TEST(a_recovery_counts_only_if_it_ends_in_an_unlock),
		TEST(lockword_takers_exclude_each_other),
		TEST(the_lockword_admits_what_the_queue_would),
		TEST(a_lockword_holder_hands_over_to_the_queue),
		TEST(a_death_clears_its_own_local_rank_alone),
		TEST(waiters_at_the_word_go_in_order),
		TEST(the_queue_and_the_word_share_one_line),
		TEST(a_waiter_that_sends_a_request_keeps_its_place),
		TEST(a_waiter_that_dies_leaves_the_line),
	};

	return run_unit_tests(tests);
}
