/* SPDX-License-Identifier: MIT */
/* Post, start, complete and wait. */
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "../support/calls.h"

#define ROUNDS scaled(60, 12)

static void operations_wait_for_the_post(void)
{
	uint64_t seen = 1;

	team_open(2, NULL);
	assert_ok(call(0, START, RANK(target), 0));
	get_words(target, 0, &seen, 1);
	put_word(target, 0, 7);
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	/* A round trip, behind anything that was sent too early. */
	assert_state(target, 0, 0, 0);
	assert_pending(0);
	assert_int_equal(peek(target, 0), 0);

	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(outcome(0, COMPLETE));
	assert_true(seen == 0 && peek(target, 0) == 7);
	assert_ok(call(target, WAIT, 0, 0));
	team_close();
}

static void start_can_wait_for_the_post(void)
{
	team_open(2, NULL);
	call_start(target, START, RANK(0), FI_PTRMA_WAIT);
	/* Round trips, after which the start has long found no post. */
	for (int i = 0; i < 100; i++)
		assert_state(target, 0, 0, 0);
	assert_ok(call(0, POST, RANK(target), 0));
	assert_ok(call_finish(target));
	assert_returns(call(target, FLUSH, 0, 0), -FI_EOPBADSTATE);
	put(target, 0, 0, 7);
	assert_ok(call(target, COMPLETE, 0, 0));
	assert_ok(call(0, WAIT, 0, 0));
	assert_int_equal(peek(0, 0), 7);
	team_close();
}

static void early_post_is_kept(void)
{
	team_open(2, &(struct team_opts){ .cold = true });
	assert_ok(call(target, POST, RANK(0), 0));
	assert_state(target, 0, 0, 0);
	assert_returns(call(target, TEST_WAIT, 0, 0), -FI_EAGAIN);
	assert_ok(call(0, START, RANK(target), 0));
	put_word(target, 0, 7);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_int_equal(peek(target, 0), 7);
	assert_ok(call(target, WAIT, 0, 0));
	team_close();
}

static void post_for_a_later_epoch_is_kept_for_it(void)
{
	team_open(3, NULL);
	assert_ok(call(2, POST, RANK(0), 0));
	assert_state(2, 0, 0, 0);
	assert_ok(call(0, START, RANK(1), 0));
	put_word(1, 0, 1);
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	assert_state(1, 0, 0, 0);
	assert_pending(0);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(outcome(0, COMPLETE));
	assert_ok(call(1, WAIT, 0, 0));
	assert_returns(call(2, TEST_WAIT, 0, 0), -FI_EAGAIN);

	assert_ok(call(0, START, RANK(2), 0));
	put_word(2, 0, 2);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(2, WAIT, 0, 0));
	assert_true(peek(1, 0) == 1 && peek(2, 0) == 2);
	team_close();
}

static void post_counts_once(void)
{
	team_open(2, NULL);
	assert_ok(call(target, POST, RANK(0), 0));
	for (uint64_t epoch = 1; epoch <= 2; epoch++) {
		assert_ok(call(0, START, RANK(target), 0));
		put_word(target, 0, epoch);
		assert_ok(call(0, COMPLETE, 0, epoch == 2 ? ASYNC : 0));
	}
	assert_ok(call(target, WAIT, 0, 0));
	assert_state(target, 0, 0, 0);
	assert_pending(0);
	assert_int_equal(peek(target, 0), 1);

	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 2);
	assert_ok(outcome(0, COMPLETE));
	team_close();
}

static void wait_needs_every_origin(void)
{
	int ret;

	team_open(4, NULL);
	assert_ok(call(target, POST, RANK(0) | RANK(1) | RANK(2), 0));
	for (size_t rank = 0; rank < 3; rank++) {
		assert_returns(call(target, TEST_WAIT, 0, 0), -FI_EAGAIN);
		assert_ok(call(rank, START, RANK(target), 0));
		/* An epoch without operations counts too. */
		if (rank != 1)
			put(rank, target, rank, 5);
		assert_ok(call(rank, COMPLETE, 0, 0));
	}
	while ((ret = call(target, TEST_WAIT, 0, 0)) == -FI_EAGAIN)
		;
	assert_ok(ret);
	assert_true(peek(target, 0) == 5 && peek(target, 2) == 5);
	/* The test that succeeded has ended the epoch. */
	assert_returns(call(target, WAIT, 0, 0), -FI_EOPBADSTATE);
	team_close();
}

static void empty_groups_end_at_once(void)
{
	team_open(2, NULL);
	for (int testing = 0; testing < 2; testing++) {
		assert_ok(call(0, POST, NOBODY, 0));
		assert_ok(call(0, START, NOBODY, 0));
		assert_returns(call(0, CLOSE, 0, 0), -FI_EBUSY);
		assert_ok(call(0, testing ? TEST_WAIT : WAIT, 0, 0));
		assert_ok(call(0, COMPLETE, 0, 0));
	}
	team_close();
}

static void group_may_include_oneself(void)
{
	team_open(2, NULL);
	/* Neither call blocks, so start may come before one's own post. */
	assert_ok(call(0, START, RANK(0) | RANK(1), 0));
	put_word(0, 0, 1);
	put_word(1, 0, 2);
	assert_pending(0);
	assert_int_equal(peek(0, 0), 0);
	assert_ok(call(0, POST, RANK(0), 0));
	assert_ok(call(1, POST, RANK(0), 0));
	assert_returns(call(0, TEST_WAIT, 0, 0), -FI_EAGAIN);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(0, WAIT, 0, 0));
	assert_ok(call(1, WAIT, 0, 0));
	assert_true(peek(0, 0) == 1 && peek(1, 0) == 2);
	team_close();
}

static void nocheck_leaves_the_count_of_posts_right(void)
{
	team_open(2, NULL);
	assert_ok(call(target, POST, RANK(0), NOCHECK));
	assert_ok(call(0, START, RANK(target), NOCHECK));
	put_word(target, 0, 1);
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(target, WAIT, 0, 0));

	assert_ok(call(0, START, RANK(target), 0));
	put_word(target, 0, 2);
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	assert_state(target, 0, 0, 0);
	assert_int_equal(peek(target, 0), 1);
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 2);
	assert_ok(outcome(0, COMPLETE));
	team_close();
}

static void complete_reports_a_failed_operation(void)
{
	team_open(2, NULL);
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(target), 0));
	put_word(target, WORDS, 1);
	put_word(target, 0, 3);
	assert_returns(call(0, COMPLETE, 0, 0), -FI_EFAULT);
	assert_put_failed(0, FI_EFAULT);
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 3);
	team_close();
}

static void exposure_allows_a_lock_on_another(void)
{
	team_open(2, NULL);
	assert_ok(call(0, POST, NOBODY, 0));
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	release(0);
	assert_ok(call(0, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

/* Random, yet the same in every member. */
static bool writes_to(size_t origin, size_t owner, uint64_t epoch)
{
	return ((epoch * MAX_MEMBERS + origin) * MAX_MEMBERS + owner + 1) * 0x9e3779b97f4a7c15 >>
	       63;
}

static void dawdle(void)
{
	uint64_t dice = random_u64() >> (4 * me.rank);

	if (dice % 4 == 0)
		usleep(dice / 4 % 400);
}

static void run_epoch(uint64_t epoch)
{
	fi_addr_t origins[MAX_MEMBERS], owners[MAX_MEMBERS];
	size_t origin_count = 0, owner_count = 0;

	for (size_t rank = 0; rank < team_size; rank++) {
		if (writes_to(rank, me.rank, epoch))
			origins[origin_count++] = rank;
		if (writes_to(me.rank, rank, epoch))
			owners[owner_count++] = rank;
	}
	dawdle();
	for (size_t rank = 0; rank < team_size; rank++)
		MY_WORDS[rank] = 0;
	assert_ok(fi_ptrma_post(WIN, origins, origin_count, 0, NULL));
	dawdle();
	assert_ok(fi_ptrma_start(WIN, owners, owner_count, 0, NULL));
	for (size_t i = 0; i < owner_count; i++)
		put_word(owners[i], me.rank, epoch);
	assert_ok(fi_ptrma_complete(WIN, 0, NULL));
	dawdle();
	assert_ok(fi_ptrma_wait(WIN, 0, NULL));
	for (size_t rank = 0; rank < team_size; rank++)
		assert_int_equal(MY_WORDS[rank], writes_to(rank, me.rank, epoch) ? epoch : 0);
}

static void run_epochs(void)
{
	for (uint64_t epoch = 1; epoch <= ROUNDS; epoch++) {
		if (epoch % 10 == 1)
			assert_ok(fi_ptrma_fence(WIN, epoch % 20 == 1 ? 0 : NOSUCCEED, NULL));
		run_epoch(epoch);
	}
}

static void posts_are_booked_to_their_epoch_after_a_fence(void)
{
	const size_t sizes[] = { 2, 3, scaled(8, 5) };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		team_open(sizes[i], &(struct team_opts){ .cold = true });
		team_run(team_size, run_epochs);
		assert_took_link(0);
		team_close();
	}
}

/* Both processes live on, and connect again when they need to. */
static void cut_connections(void)
{
	for (int fd = 3; fd < 256; fd++) {
		struct sockaddr_in peer = { 0 };
		socklen_t len = sizeof(peer);

		if (!getpeername(fd, (struct sockaddr *)&peer, &len) &&
		    peer.sin_family == AF_INET && peer.sin_addr.s_addr == htonl(INADDR_LOOPBACK))
			assert_ok(shutdown(fd, SHUT_RDWR));
	}
}

static void post_after_a_lost_connection_is_not_the_next_ones(void)
{
	if (strcmp(config_of_network()->link, "tcp") != 0)
		skip_test("it cuts tcp connections");
	team_open(2, NULL);
	assert_ok(call(0, START, RANK(1), 0));
	cut_connections();
	assert_lost(call(0, COMPLETE, 0, 0));
	/* By its answer on a new connection, the target has seen the old one end. */
	assert_state(1, 0, 0, 0);
	assert_ok(call(0, START, RANK(1), 0));
	put_word(1, 0, 1);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(0, COMPLETE, 0, ASYNC));
	assert_lost(call(1, WAIT, 0, 0));
	assert_int_equal(peek(1, 0), 0);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(1, WAIT, 0, 0));
	assert_ok(outcome(0, COMPLETE));
	assert_int_equal(peek(1, 0), 1);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, operations_wait_for_the_post),
		OVER(REMOTE, start_can_wait_for_the_post),
		OVER(SINGLE, early_post_is_kept),
		OVER(SEVERAL, post_for_a_later_epoch_is_kept_for_it),
		OVER(SINGLE, post_counts_once),
		OVER(NETWORK, post_after_a_lost_connection_is_not_the_next_ones),
		OVER(EVERY, wait_needs_every_origin),
		OVER(SELF, empty_groups_end_at_once),
		OVER(REMOTE, group_may_include_oneself),
		OVER(SINGLE, nocheck_leaves_the_count_of_posts_right),
		OVER(SINGLE, complete_reports_a_failed_operation),
		OVER(REMOTE, exposure_allows_a_lock_on_another),
		OVER(SEVERAL, posts_are_booked_to_their_epoch_after_a_fence),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
