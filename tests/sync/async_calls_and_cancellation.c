/* SPDX-License-Identifier: MIT */
/* The forms for event loops, and giving up a wait: by fi_cancel() or by the window's timeout. */
#include "../support/calls.h"

#define TIMEOUT_MS 20

static void every_call_writes_one_entry(void)
{
	static const struct {
		enum verb verb;
		uint64_t flags;
	} steps[] = {
		{ LOCK, EXCLUSIVE },
		{ FLUSH, 0 },
		{ FLUSH_LOCAL, 0 },
		{ UNLOCK, 0 },
		{ LOCK, SHARED | TRY },
		{ UNLOCK, 0 },
		{ LOCK, SHARED | NOCHECK },
		{ UNLOCK, 0 },
		{ LOCK_ALL, 0 },
		{ FLUSH_ALL, 0 },
		{ FLUSH_LOCAL_ALL, 0 },
		{ UNLOCK_ALL, 0 },
		{ LOCK_ALL, NOCHECK },
		{ UNLOCK_ALL, 0 },
		{ POST, 0 },
		{ START, 0 },
		{ COMPLETE, 0 },
		{ WAIT, 0 },
		{ FENCE, NOSUCCEED },
	};
	uint64_t reads;

	team_open(2, &(struct team_opts){ .node.counters = FI_READ | FI_WRITE });
	reads = fi_cntr_read(me.node->reads);
	assert_ok(call(1, FENCE, 0, NOSUCCEED | ASYNC));
	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		enum verb verb = steps[i].verb;

		assert_ok(call(0, verb, verb == POST || verb == START ? RANK(0) : target,
			       steps[i].flags | ASYNC));
		assert_ok(outcome(0, verb));
		assert_pending(0);
		assert_returns(cancel(0, verb), -FI_ENOENT);
	}
	assert_ok(outcome(1, FENCE));
	assert_int_equal(fi_cntr_read(me.node->reads), reads);
	assert_int_equal(fi_cntr_read(me.node->writes), 0);
	team_close();
}

static void refusal_comes_as_an_error_entry(void)
{
	team_open(3, &(struct team_opts){ .node.counters = FI_WRITE });
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, SHARED | TRY | ASYNC));
	assert_returns(outcome(0, LOCK), -FI_EBUSY);
	assert_ok(call(0, LOCK_ALL, 0, TRY | ASYNC));
	assert_returns(outcome(0, LOCK_ALL), -FI_EBUSY);
	assert_int_equal(fi_cntr_readerr(me.node->writes), 0);
	release(1);
	team_close();
}

static void operations_of_a_refused_lock_fail(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	for (enum verb verb = LOCK; verb <= LOCK_ALL; verb += LOCK_ALL) {
		be_refused(verb);
		put_word(target, 0, 1);
		assert_returns(call(0, FLUSH_LOCAL, target, 0), -FI_EBUSY);
		assert_returns(outcome_with_failures(0, verb, 1, FI_EBUSY), -FI_EBUSY);
		put_word(target, 0, 2);
		assert_put_failed(0, FI_EBUSY);
		assert_returns(call(0, FLUSH, target, 0), -FI_EBUSY);
		assert_returns(call(0, FLUSH_ALL, 0, 0), -FI_EBUSY);
		assert_returns(call(0, verb == LOCK ? UNLOCK : UNLOCK_ALL, target, 0), -FI_EBUSY);
		assert_int_equal(read_word(target, 0), 0);
	}
	release(1);
	team_close();
}

static void a_refused_lock_needs_no_unlock(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	for (enum verb verb = LOCK; verb <= LOCK_ALL; verb += LOCK_ALL) {
		be_refused(verb);
		assert_returns(outcome(0, verb), -FI_EBUSY);
		assert_returns(call(0, FLUSH, target, 0), -FI_EOPBADSTATE);
		assert_int_equal(read_word(target, 0), 0);

		/* The entry of an earlier attempt does not end the epoch that has replaced it. */
		be_refused(verb);
		put_word(target, 0, 1);
		assert_ok(call(0, LOCK, target, SHARED | NOCHECK));
		assert_returns(outcome_with_failures(0, verb, 1, FI_EBUSY), -FI_EBUSY);
		assert_int_equal(read_word(target, 0), 0);
		release(0);
	}
	be_refused(LOCK_ALL);
	assert_ok(call(0, CLOSE, 0, 0));
	assert_returns(outcome(0, LOCK_ALL), -FI_EBUSY);
	release(1);
	team_close();
}

static void whole_epoch_needs_no_wait(void)
{
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	put_word(target, 0, 5);
	assert_ok(call(0, FLUSH, target, ASYNC));
	assert_ok(call(0, UNLOCK, target, ASYNC));
	assert_returns(call(0, CLOSE, 0, 0), -FI_EBUSY);
	assert_pending(0);
	release(1);
	assert_ok(outcome(0, LOCK));
	assert_ok(outcome(0, FLUSH));
	assert_ok(outcome(0, UNLOCK));
	assert_int_equal(peek(target, 0), 5);
	assert_state(target, 0, 0, 0);
	team_close();
}

static void full_cq_refuses_the_call(void)
{
	size_t taken = 0;
	int ret;

	team_open(2, NULL);
	hold(0, SHARED);
	while (!(ret = call(0, FLUSH, target, ASYNC)))
		taken++;
	assert_returns(ret, -FI_EAGAIN);
	assert_true(taken >= CQ_DEPTH);
	assert_returns(call(0, UNLOCK, target, ASYNC), -FI_EAGAIN);
	assert_state(target, SHARED, 1, 0);
	release(0);
	await(me.node, taken);
	team_close();
}

static void async_needs_a_cq(void)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .key = KEY + 1, .count = 1 };
	struct name name = { .len = sizeof(name.bytes) };
	struct fid_ptrma_win *win = NULL;
	struct fid_cntr *cntr;
	struct fid_ep *ep;
	fi_addr_t own;

	team_open(1, NULL);
	cntr = node_counter(me.node);
	assert_ok(fi_endpoint(me.node->domain, me.node->info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &me.node->av->fid, 0));
	assert_ok(fi_ep_bind(ep, &cntr->fid, FI_READ | FI_WRITE));
	assert_ok(fi_enable(ep));
	assert_ok(fi_getname(&ep->fid, name.bytes, &name.len));
	own = node_insert(me.node, &name);
	attr.members = &own;
	assert_ok(fi_ptrma_win_open(ep, &attr, &win, NULL));
	if (!win)
		fail_test("no window was returned");

	assert_returns(fi_ptrma_lock(win, own, SHARED | ASYNC, NULL), -FI_ENOCQ);
	assert_ok(fi_ptrma_lock(win, own, SHARED, NULL));
	assert_ok(fi_ptrma_unlock(win, own, 0, NULL));
	assert_ok(fi_close(&win->fid));
	assert_ok(fi_close(&ep->fid));
	assert_ok(fi_close(&cntr->fid));
	team_close();
}

static void no_timeout_applies_to_async(void)
{
	struct fi_cq_err_entry entry;

	team_open(3, &(struct team_opts){ .timeout_ms = TIMEOUT_MS, .cold = true });
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	assert_returns(fi_cq_sread(me.node->tx_cq, &entry, 1, NULL, 3 * TIMEOUT_MS), -FI_EAGAIN);
	release(1);
	assert_ok(outcome(0, LOCK));
	assert_ok(call(0, UNLOCK, target, ASYNC));
	assert_ok(outcome(0, UNLOCK));
	team_close();
}

/* The rest of the tests run twice: their waits end by fi_cancel(), and by a timeout. */
static bool timing_out;

static void open_to_give_up(size_t size)
{
	team_open(size,
		  &(struct team_opts){ .timeout_ms = timing_out ? TIMEOUT_MS : 0, .cold = true });
	assert_int_equal(read_word(target, 0), 0);
}

/* Rank 0 makes a call that cannot end, and `failures` of its operations go down with it. */
static void give_up(enum verb verb, uint64_t whom, uint64_t flags, size_t failures)
{
	if (timing_out) {
		assert_returns(call(0, verb, whom, flags), -FI_ETIMEDOUT);
		while (failures--)
			assert_put_failed(0, FI_ECANCELED);
	} else {
		assert_ok(call(0, verb, whom, flags | ASYNC));
		assert_pending(0);
		assert_ok(cancel(0, verb));
		assert_returns(outcome_with_failures(0, verb, failures, FI_ECANCELED),
			       -FI_ECANCELED);
		assert_returns(cancel(0, verb), -FI_ENOENT);
	}
}

/* A call of rank 0 that must succeed, however busy the machine and short the timeout. */
static void succeed(enum verb verb, uint64_t whom, uint64_t flags)
{
	assert_ok(call(0, verb, whom, flags | ASYNC));
	assert_ok(outcome(0, verb));
}

static void assert_lock_is_usable(void)
{
	await_state(target, 0, 0, 0);
	succeed(LOCK, target, EXCLUSIVE);
	put_word(target, 9, 9);
	succeed(UNLOCK, target, 0);
	assert_int_equal(peek(target, 9), 9);
}

static void cancelled_writer_lets_the_readers_behind_it_in(void)
{
	team_open(4, NULL);
	hold(1, SHARED);
	enqueue(0, EXCLUSIVE);
	put_word(target, 0, 1);
	enqueue(2, SHARED);
	assert_ok(cancel(0, LOCK));
	assert_returns(outcome_with_failures(0, LOCK, 1, FI_ECANCELED), -FI_ECANCELED);
	assert_ok(outcome(2, LOCK));
	assert_state(target, SHARED, 2, 0);
	release(1);
	release(2);
	assert_lock_is_usable();
	assert_int_equal(peek(target, 0), 0);
	team_close();
}

/* Whichever wins, there is one entry, and it tells the truth. */
static void cancel_races_with_the_grant(void)
{
	team_open(3, NULL);
	for (size_t round = 0; round < scaled(100, 20); round++) {
		int cancelled;

		hold(1, EXCLUSIVE);
		assert_ok(call(0, LOCK, target, EXCLUSIVE | ASYNC));
		call_start(1, UNLOCK, target, 0);
		for (size_t polls = 0; polls < round % 20; polls++)
			figure(0, "errors");
		cancelled = cancel(0, LOCK);
		assert_ok(call_finish(1));
		assert_returns(outcome(0, LOCK), cancelled ? 0 : -FI_ECANCELED);
		if (cancelled) {
			assert_returns(cancelled, -FI_ENOENT);
			release(0);
		}
	}
	assert_lock_is_usable();
	team_close();
}

static void lock_is_withdrawn(void)
{
	open_to_give_up(3);
	hold(1, EXCLUSIVE);
	give_up(LOCK, target, EXCLUSIVE, 0);
	await_state(target, EXCLUSIVE, 1, 0);
	assert_returns(call(0, UNLOCK, target, 0), -FI_EOPBADSTATE);
	release(1);
	assert_lock_is_usable();
	team_close();
}

static void lock_all_is_withdrawn(void)
{
	open_to_give_up(4);
	assert_ok(call(1, LOCK, 2, EXCLUSIVE | TRY));
	give_up(LOCK_ALL, 0, 0, 0);
	for (size_t rank = 0; rank < team_size; rank++)
		await_state(rank, rank == 2 ? EXCLUSIVE : 0, rank == 2, 0);
	assert_ok(call(1, UNLOCK, 2, 0));
	assert_lock_is_usable();
	team_close();
}

/* The write is too long to leave with the lock request. */
static void operation_is_canceled_before_its_grant(void)
{
	static uint64_t large[WORDS / 2] = { 2 };

	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	assert_ok(fi_write(me.node->ep, large, sizeof(large), NULL, target, 8, KEY, large));
	put_word(target, 0, 1);
	assert_ok(fi_cancel(&me.node->ep->fid, large));
	await_entry(me.node, large, FI_ECANCELED);
	release(1);
	assert_ok(call(0, UNLOCK, target, 0));
	assert_int_equal(peek(target, 0), 1);
	assert_int_equal(peek(target, 1), 0);
	team_close();
}

static void flush_can_be_repeated(void)
{
	open_to_give_up(3);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 0, 1);
	give_up(FLUSH, target, 0, 0);
	give_up(FLUSH_ALL, 0, 0, 0);
	await_state(target, EXCLUSIVE, 1, 1);
	release(1);
	succeed(FLUSH, target, 0);
	assert_int_equal(peek(target, 0), 1);
	succeed(UNLOCK, target, 0);
	team_close();
}

static void unlock_withdraws_an_ungranted_epoch(void)
{
	static uint64_t large[WORDS / 2] = { 2 };

	open_to_give_up(3);
	hold(1, EXCLUSIVE);
	for (size_t failures = 1; failures <= 2; failures++) {
		assert_ok(call(0, LOCK, target, EXCLUSIVE));
		put_word(target, 0, 1);
		if (failures == 2)
			put_words(target, 1, large, COUNT_OF(large));
		give_up(UNLOCK, target, 0, failures);
		await_state(target, EXCLUSIVE, 1, 0);
	}
	release(1);
	assert_lock_is_usable();
	assert_true(!peek(target, 0) && !peek(target, 1));
	team_close();
}

static void unlock_goes_on_for_a_granted_epoch(void)
{
	open_to_give_up(2);
	for (int all = 0; all < 2; all++) {
		succeed(all ? LOCK_ALL : LOCK, target, SHARED);
		peer_stop(member(target));
		put_word(target, all, 1);
		give_up(all ? UNLOCK_ALL : UNLOCK, target, 0, 0);
		assert_returns(call(0, FLUSH, target, 0), -FI_EOPBADSTATE);
		peer_continue(member(target));
		await_state(target, 0, 0, 0);
		assert_int_equal(peek(target, all), 1);
	}
	assert_lock_is_usable();
	team_close();
}

static void complete_goes_on(void)
{
	open_to_give_up(2);
	assert_ok(call(0, START, RANK(target), 0));
	put_word(target, 0, 1);
	give_up(COMPLETE, 0, 0, 0);
	assert_returns(call(0, COMPLETE, 0, 0), -FI_EOPBADSTATE);
	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(target, WAIT, 0, 0));
	assert_int_equal(peek(target, 0), 1);
	team_close();
}

static void wait_can_be_repeated(void)
{
	open_to_give_up(2);
	assert_ok(call(0, POST, RANK(1), 0));
	give_up(WAIT, 0, 0, 0);
	give_up(WAIT, 0, 0, 0);
	assert_ok(call(1, START, RANK(0), 0));
	put(1, 0, 0, 1);
	assert_ok(call(1, COMPLETE, 0, 0));
	succeed(WAIT, 0, 0);
	assert_int_equal(peek(0, 0), 1);
	team_close();
}

static void fence_is_resumed(void)
{
	open_to_give_up(3);
	give_up(FENCE, 0, 0, 0);
	give_up(FENCE, 0, 0, 0);
	/* The others get through with no call of rank 0, whose next is for that same fence. */
	call_start(1, FENCE, 0, 0);
	assert_ok(call(2, FENCE, 0, 0));
	assert_ok(call_finish(1));
	succeed(FENCE, 0, 0);

	give_up(FENCE, 0, 0, 0);
	assert_ok(call(0, CLOSE, 0, 0));
	team_close();
}

static void query_times_out(void)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };

	timing_out = true;
	open_to_give_up(2);
	peer_stop(member(target));
	assert_returns(fi_ptrma_lock_query(WIN, target, &state), -FI_ETIMEDOUT);
	peer_continue(member(target));
	assert_lock_is_usable();
	team_close();
}

#define TIMING_OUT(fn)                    \
	static void fn##_on_timeout(void) \
	{                                 \
		timing_out = true;        \
		fn();                     \
	}

TIMING_OUT(lock_is_withdrawn)
TIMING_OUT(lock_all_is_withdrawn)
TIMING_OUT(flush_can_be_repeated)
TIMING_OUT(unlock_withdraws_an_ungranted_epoch)
TIMING_OUT(unlock_goes_on_for_a_granted_epoch)
TIMING_OUT(complete_goes_on)
TIMING_OUT(wait_can_be_repeated)
TIMING_OUT(fence_is_resumed)

#define BOTH_WAYS(links, fn) OVER(links, fn), OVER(links, fn##_on_timeout)

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, every_call_writes_one_entry),
		OVER(SINGLE, refusal_comes_as_an_error_entry),
		OVER(SINGLE, operations_of_a_refused_lock_fail),
		OVER(REMOTE, a_refused_lock_needs_no_unlock),
		OVER(SINGLE, whole_epoch_needs_no_wait),
		OVER(MAPPED | NETWORK, full_cq_refuses_the_call),
		OVER(SELF, async_needs_a_cq),
		OVER(MAPPED | NETWORK, no_timeout_applies_to_async),
		OVER(EVERY, cancelled_writer_lets_the_readers_behind_it_in),
		OVER(EVERY, cancel_races_with_the_grant),
		OVER(REMOTE, operation_is_canceled_before_its_grant),
		OVER(SINGLE, lock_is_withdrawn),
		/* No other blocking lock waits for its grant. */
		OVER(SELF, lock_is_withdrawn_on_timeout),
		BOTH_WAYS(SEVERAL, lock_all_is_withdrawn),
		BOTH_WAYS(REMOTE, flush_can_be_repeated),
		BOTH_WAYS(REMOTE, unlock_withdraws_an_ungranted_epoch),
		BOTH_WAYS(DOORBELL | NETWORK, unlock_goes_on_for_a_granted_epoch),
		BOTH_WAYS(REMOTE, complete_goes_on),
		BOTH_WAYS(MAPPED | NETWORK, wait_can_be_repeated),
		BOTH_WAYS(MAPPED | NETWORK, fence_is_resumed),
		OVER(MAPPED | NETWORK, query_times_out),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
