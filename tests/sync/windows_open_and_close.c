/* SPDX-License-Identifier: MIT */
/* Opening and closing windows, and what belongs to one. */
#include <stdlib.h>
#include <string.h>

#include "../support/calls.h"

/* A test's own window takes the place of number 1, so that the helpers work on it. */
#define OWN_KEY (KEY + 1)
#define MANY 200

static int try_open(struct fi_ptrma_win_attr attr, struct fid_ptrma_win **win)
{
	attr.size = sizeof(attr);
	return fi_ptrma_win_open(me.node->ep, &attr, win, context_of(7));
}

static void open_own(struct fi_ptrma_win_attr attr)
{
	window = 1;
	attr.key = OWN_KEY;
	assert_ok(try_open(attr, &WIN));
	MY_WORDS = fi_ptrma_win_base(WIN);
}

static void close_own(void)
{
	assert_ok(fi_close(&me.wins[1]->fid));
}

static void assert_epoch_works(uint64_t value)
{
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 1, value);
	release(0);
	assert_int_equal(peek(target, 1), value);
}

static void open_allocated(void)
{
	open_own((struct fi_ptrma_win_attr){ .len = 8 * WORDS });
	assert_int_equal(WIN->fid.fclass, FI_PTRMA_CLASS_WIN);
	assert_ptr_equal(WIN->fid.context, context_of(7));
	for (size_t i = 0; i < WORDS; i++)
		assert_int_equal(MY_WORDS[i], 0);
	assert_ok(fi_ptrma_sync(WIN));
}

static void key_serves_again_with_fresh_memory(void)
{
	team_open(2, NULL);
	for (uint64_t round = 1; round <= 5; round++) {
		team_run(2, open_allocated);
		assert_epoch_works(round);
		assert_state(target, 0, 0, 0);
		team_run(2, close_own);
	}
	team_close();
}

static uint64_t adopted_words[4];
static struct fid_mr *adopted;

static void open_adopting(void)
{
	struct fid_ptrma_win *second;

	assert_ok(fi_mr_reg(me.node->domain, adopted_words, sizeof(adopted_words),
			    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, OWN_KEY, 0, &adopted, NULL));
	window = 1;
	assert_ok(try_open((struct fi_ptrma_win_attr){ .mr = adopted }, &WIN));
	MY_WORDS = fi_ptrma_win_base(WIN);
	assert_ptr_equal(MY_WORDS, adopted_words);
	assert_returns(try_open((struct fi_ptrma_win_attr){ .mr = adopted }, &second), -FI_EBUSY);
	assert_returns(fi_close(&adopted->fid), -FI_EBUSY);
	assert_returns(fi_close(&me.node->ep->fid), -FI_EBUSY);
}

static void close_adopted(void)
{
	assert_ok(fi_close(&adopted->fid));
}

static void adopted_region_outlives_its_window(void)
{
	team_open(2, NULL);
	team_run(2, open_adopting);
	assert_epoch_works(5);
	team_run(2, close_own);
	assert_int_equal(read_word(target, 1), 5);
	team_run(2, close_adopted);
	team_close();
}

static void wrong_attributes_are_refused(void)
{
	const fi_addr_t twice[] = { 0, 1, 1 }, unknown[] = { 0, 9 }, without_me[] = { 1 };
	const struct fi_ptrma_win_attr cases[] = {
		{ .key = OWN_KEY, .flags = 1 },
		{ .key = OWN_KEY, .members = twice, .count = COUNT_OF(twice) },
		{ .key = OWN_KEY, .members = unknown, .count = COUNT_OF(unknown) },
		{ .key = OWN_KEY, .members = without_me, .count = COUNT_OF(without_me) },
		{ .key = OWN_KEY, .count = 3 },
	};
	struct fi_ptrma_win_attr small = { .size = sizeof(size_t), .key = OWN_KEY };
	struct fid_ptrma_win *win = NULL;

	team_open(2, NULL);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		log_forget();
		assert_returns(try_open(cases[i], &win), -FI_EINVAL);
		assert_int_equal(log_count(""), 1);
	}
	assert_returns(fi_ptrma_win_open(me.node->ep, &small, &win, NULL), -FI_EINVAL);
	assert_returns(try_open((struct fi_ptrma_win_attr){ .key = KEY, .len = 8 }, &win),
		       -FI_ENOKEY);
	assert_null(win);

	/* The refusals have neither kept the one key nor harmed the other. */
	assert_epoch_works(1);
	team_run(2, open_allocated);
	assert_epoch_works(2);
	team_run(2, close_own);
	team_close();
}

static void endpoint_must_be_enabled(void)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .key = OWN_KEY };
	struct fid_ptrma_win *win;
	struct fid_ep *ep;

	team_open(1, NULL);
	assert_ok(fi_endpoint(me.node->domain, me.node->info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &me.node->av->fid, 0));
	assert_returns(fi_ptrma_win_open(ep, &attr, &win, NULL), -FI_EOPBADSTATE);
	assert_logged("enable");
	assert_ok(fi_close(&ep->fid));
	team_close();
}

static void open_empty(void)
{
	open_own((struct fi_ptrma_win_attr){ 0 });
}

static void empty_window_is_a_lock(void)
{
	team_open(3, NULL);
	team_run(3, open_empty);
	hold(0, EXCLUSIVE);
	assert_returns(call(1, LOCK, target, SHARED | TRY), -FI_EBUSY);
	put_word(target, 0, 1);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EFAULT);
	assert_put_failed(0, FI_EFAULT);
	assert_state(target, 0, 0, 0);
	team_run(3, close_own);
	team_close();
}

static void open_read_only(void)
{
	open_own((struct fi_ptrma_win_attr){ .len = 64, .access = FI_REMOTE_READ });
}

static void access_rights_hold_in_an_epoch(void)
{
	uint64_t word = 1;

	team_open(2, NULL);
	team_run(2, open_read_only);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 9);
	get_words(target, 0, &word, 1);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EACCES);
	assert_put_failed(0, FI_EACCES);
	assert_int_equal(word, 0);
	assert_state(target, 0, 0, 0);
	team_run(2, close_own);
	team_close();
}

static void use_a_subset(void)
{
	fi_addr_t members[] = { 3, 0, 2 };

	if (me.rank != 1)
		open_own((struct fi_ptrma_win_attr){ .len = 64, .members = members, .count = 3 });
	/* The list was copied. */
	memset(members, 0xff, sizeof(members));
	team_barrier();
	if (me.rank == 1)
		return;
	assert_returns(fi_ptrma_lock(WIN, 1, SHARED, NULL), -FI_EINVAL);
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
	put_word(3, me.rank, 10 + me.rank);
	assert_ok(fi_ptrma_fence(WIN, NOSUCCEED, NULL));
	if (me.rank == 3)
		assert_true(MY_WORDS[0] == 10 && MY_WORDS[2] == 12 && MY_WORDS[3] == 13);
}

static void members_may_be_any_subset(void)
{
	team_open(4, NULL);
	team_run(4, use_a_subset);
	assert_epoch_works(4);
	for (size_t rank = 0; rank < 4; rank++) {
		if (rank != 1)
			run_in(rank, close_own);
	}
	team_close();
}

static struct fid_ptrma_win *many[MANY];
static uint64_t many_words[MANY];

static void open_many(void)
{
	for (size_t i = 0; i < MANY; i++)
		assert_ok(try_open(
			(struct fi_ptrma_win_attr){ .key = i, .base = &many_words[i], .len = 8 },
			&many[i]));
}

static void lock_every_second(void)
{
	for (uint64_t i = me.rank; i < MANY; i += 2) {
		assert_ok(fi_ptrma_lock(many[i], target, EXCLUSIVE, NULL));
		assert_ok(fi_inject_write(me.node->ep, &i, 8, target, 0, i));
	}
	assert_ok(fi_ptrma_flush(many[MANY - 2 + me.rank], target, 0, NULL));
}

static void try_the_others(void)
{
	for (size_t i = !me.rank; i < MANY; i += 2)
		assert_returns(fi_ptrma_lock(many[i], target, SHARED | TRY, NULL), -FI_EBUSY);
}

static void unlock_every_second(void)
{
	for (size_t i = me.rank; i < MANY; i += 2)
		assert_ok(fi_ptrma_unlock(many[i], target, 0, NULL));
}

static void close_many(void)
{
	for (size_t i = 0; i < MANY; i++) {
		assert_ok(fi_close(&many[i]->fid));
		assert_int_equal(many_words[i], me.rank == target ? i : 0);
	}
}

static void many_windows_have_a_lock_each(void)
{
	team_open(3, NULL);
	team_run(3, open_many);
	team_run(2, lock_every_second);
	team_run(2, try_the_others);
	team_run(2, unlock_every_second);
	team_run(3, close_many);
	team_close();
}

static void absent_window_fails_the_epoch(void)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };

	team_open(2, NULL);
	assert_ok(call(target, CLOSE, 0, 0));
	assert_returns(call(0, LOCK, target, SHARED | TRY), -FI_ENOKEY);
	assert_returns(call(0, LOCK_ALL, 0, 0), -FI_ENOKEY);
	assert_returns(fi_ptrma_lock_query(WIN, target, &state), -FI_ENOKEY);
	assert_state(0, 0, 0, 0);

	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	assert_returns(call(0, FLUSH, target, 0), -FI_ENOKEY);
	assert_returns(call(0, UNLOCK, target, 0), -FI_ENOKEY);
	assert_put_failed(0, FI_ENOKEY);
	team_close();
}

static void closing_fails_queued_requests(void)
{
	team_open(4, NULL);
	hold(2, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	enqueue(1, SHARED);
	assert_ok(call(target, CLOSE, 0, 0));
	assert_returns(outcome(0, LOCK), -FI_ENOKEY);
	assert_returns(outcome(1, LOCK), -FI_ENOKEY);

	/* Whatever it returns, unlock ends the holder's epoch. */
	call(2, UNLOCK, target, 0);
	team_close();
}

static void late_unlock_spares_the_next_window(void)
{
	team_open(3, NULL);
	team_run(3, open_allocated);
	hold(0, EXCLUSIVE);
	run_in(target, close_own);
	run_in(target, open_allocated);
	hold(1, EXCLUSIVE);
	call(0, UNLOCK, target, 0);
	assert_state(target, EXCLUSIVE, 1, 0);
	release(1);
	assert_epoch_works(1);
	team_run(3, close_own);
	team_close();
}

static void compute_over_a_stack_window(void)
{
	uint64_t words[2] = { 0 };

	open_own((struct fi_ptrma_win_attr){ .base = words, .len = sizeof(words) });
	team_barrier();
	if (me.rank != target) {
		assert_ok(fi_ptrma_lock(WIN, target, EXCLUSIVE, NULL));
		put_word(target, 1, 6);
		assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
		board[0] = 1;
	}
	while (!board[0])
		;
	close_own();
	assert_int_equal(words[1], me.rank == target ? 6 : 0);
}

static void window_may_lie_on_the_stack(void)
{
	team_open(2, &(struct team_opts){ .cold = true });
	team_run(2, compute_over_a_stack_window);
	team_close();
}

static void outside_an_epoch_it_is_plain_rma(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	put_word(target, 2, 33);
	assert_int_equal(read_word(target, 2), 33);
	assert_state(target, EXCLUSIVE, 1, 0);
	release(1);
	team_close();
}

static size_t member_count;

static void reopen(void)
{
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = KEY, .len = 8, .count = member_count
	};

	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

static void fence_once(void)
{
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

static void early_fences_fail_for_the_late_member_too(void)
{
	for (size_t size = 2; size <= 3; size++) {
		team_open(size, NULL);
		assert_ok(call(target, CLOSE, 0, 0));
		for (size_t rank = 0; rank < target; rank++)
			assert_ok(call(rank, FENCE, 0, ASYNC));
		assert_returns(outcome(target - 1, FENCE), -FI_ENOKEY);
		run_in(target, reopen);
		assert_returns(call(target, FENCE, 0, 0), -FI_ENOKEY);
		/* One whose own notes all arrived may have met everybody before the failure was
		 * known. */
		for (size_t rank = 0; rank < target - 1; rank++) {
			int ret = outcome(rank, FENCE);

			assert_true(!ret || ret == -FI_ENOKEY);
		}
		team_run(size, fence_once);
		team_close();
	}
}

static void an_early_post_fails_the_late_members_start(void)
{
	team_open(2, NULL);
	assert_ok(call(1, CLOSE, 0, 0));
	assert_ok(call(0, POST, RANK(1), 0));
	assert_returns(call(0, WAIT, 0, 0), -FI_ENOKEY);
	run_in(1, reopen);
	assert_ok(call(1, START, RANK(0), 0));
	assert_returns(call(1, COMPLETE, 0, 0), -FI_ENOKEY);
	assert_ok(call(1, START, RANK(0), 0));
	assert_ok(call(0, POST, RANK(1), 0));
	assert_ok(call(1, COMPLETE, 0, 0));
	assert_ok(call(0, WAIT, 0, 0));
	team_close();
}

static void one_who_is_no_member_never_gets_the_lock(void)
{
	team_open(2, NULL);
	assert_ok(call(0, CLOSE, 0, 0));
	member_count = 1;
	reopen();
	for (int i = 0; i < 4; i++)
		assert_returns(call(1, LOCK, 0, (i % 2 ? SHARED : EXCLUSIVE) | TRY), -FI_EINVAL);
	assert_state(0, 0, 0, 0);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED | DOORBELL | NETWORK, key_serves_again_with_fresh_memory),
		OVER(SELF | PRIVATE | DOORBELL | NETWORK, adopted_region_outlives_its_window),
		OVER(MAPPED, wrong_attributes_are_refused),
		OVER(SELF, endpoint_must_be_enabled),
		OVER(SINGLE, empty_window_is_a_lock),
		OVER(MAPPED | DOORBELL | NETWORK, access_rights_hold_in_an_epoch),
		OVER(MAPPED | NETWORK, members_may_be_any_subset),
		OVER(PRIVATE | DOORBELL | NETWORK, many_windows_have_a_lock_each),
		OVER(REMOTE, absent_window_fails_the_epoch),
		OVER(MAPPED | NETWORK, early_fences_fail_for_the_late_member_too),
		OVER(MAPPED | NETWORK, an_early_post_fails_the_late_members_start),
		OVER(MAPPED | NETWORK, one_who_is_no_member_never_gets_the_lock),
		OVER(SEVERAL, closing_fails_queued_requests),
		OVER(MAPPED | DOORBELL | NETWORK | MIXED, late_unlock_spares_the_next_window),
		OVER(PRIVATE | DOORBELL | NETWORK, window_may_lie_on_the_stack),
		OVER(SINGLE, outside_an_epoch_it_is_plain_rma),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
