/* SPDX-License-Identifier: MIT */
/* Misuse returns an error, logs the rule in one line, and changes nothing. */
#include "../support/calls.h"

#define STRANGER 7

/* Both forms of a call of rank 0 are refused, and write no entry. */
#define refused(code, rule, verb, whom, flags) \
	check_refusal(code, rule, verb, whom, flags, __LINE__)
#define misuse(rule, verb, whom, flags) refused(FI_EOPBADSTATE, rule, verb, whom, flags)

static void check_refusal(int code, const char *rule, enum verb verb, uint64_t whom, uint64_t flags,
			  int line)
{
	for (int async = 0; async < 2; async++) {
		log_forget();
		check_return(call(0, verb, whom, async ? flags | ASYNC : flags), -code, "the call",
			     __FILE__, line);
		if (log_count("") != 1 || log_count(rule) != 1)
			fail_at(__FILE__, line, "expected one log line, with '%s'", rule);
		assert_pending(0);
	}
}

static void fence_once(void)
{
	assert_ok(fi_ptrma_fence(WIN, 0, NULL));
}

/* Every kind of epoch still works, so no count has moved. */
static void finish(void)
{
	assert_state(target, 0, 0, 0);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	put_word(target, 1, 1);
	release(0);
	assert_ok(call(0, START, RANK(1), 0));
	put_word(1, 2, 2);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(1, WAIT, 0, 0));
	team_run(team_size, fence_once);
	assert_true(peek(target, 1) == 1 && peek(1, 2) == 2);
	team_close();
}

static void without_an_epoch(void)
{
	team_open(2, NULL);
	misuse("unlock without a lock", UNLOCK, target, 0);
	misuse("flush without a lock", FLUSH, target, 0);
	misuse("flush without a lock", FLUSH_LOCAL, target, 0);
	misuse("flush without a lock", FLUSH_ALL, 0, 0);
	misuse("flush without a lock", FLUSH_LOCAL_ALL, 0, 0);
	misuse("unlock_all without lock_all", UNLOCK_ALL, 0, 0);
	misuse("complete without start", COMPLETE, 0, 0);
	misuse("wait without post", WAIT, 0, 0);
	misuse("test without post", TEST_WAIT, 0, 0);
	finish();
}

static void within_a_lock(void)
{
	team_open(2, NULL);
	hold(0, SHARED);
	misuse("second lock", LOCK, target, SHARED);
	misuse("second lock", LOCK, target, EXCLUSIVE | TRY);
	misuse("second lock", LOCK, target, SHARED | NOCHECK);
	misuse("unlock without a lock", UNLOCK, !target, 0);
	misuse("flush without a lock", FLUSH, !target, 0);
	misuse("lock_all within a lock", LOCK_ALL, 0, 0);
	misuse("unlock_all without lock_all", UNLOCK_ALL, 0, 0);
	if (on_link == SELF)
		misuse("post within a lock", POST, RANK(1), 0);
	misuse("start within a lock", START, RANK(1), 0);
	misuse("fence within a lock", FENCE, 0, 0);
	refused(FI_EBUSY, "in an open epoch", CLOSE, 0, 0);
	assert_state(target, SHARED, 1, 0);
	release(0);
	misuse("unlock without a lock", UNLOCK, target, 0);
	finish();
}

static void within_lock_all(void)
{
	team_open(2, NULL);
	for (int nocheck = 0; nocheck < 2; nocheck++) {
		assert_ok(call(0, LOCK_ALL, 0, nocheck ? NOCHECK : 0));
		misuse("lock within lock_all", LOCK, target, SHARED);
		misuse("post within a lock", POST, RANK(1), 0);
		misuse("one target within lock_all", UNLOCK, target, 0);
		misuse("lock_all within a lock", LOCK_ALL, 0, 0);
		misuse("start within a lock", START, RANK(1), 0);
		misuse("fence within a lock", FENCE, 0, 0);
		refused(FI_EBUSY, "in an open epoch", CLOSE, 0, 0);
		assert_state(target, nocheck ? 0 : SHARED, !nocheck, 0);
		assert_ok(call(0, UNLOCK_ALL, 0, 0));
	}
	finish();
}

static void before_lock_all_has_completed(void)
{
	team_open(2, NULL);
	hold(1, EXCLUSIVE);
	assert_ok(call(0, LOCK_ALL, 0, ASYNC));
	misuse("before lock_all has completed", UNLOCK_ALL, 0, 0);
	refused(FI_EBUSY, "pending", CLOSE, 0, 0);
	release(1);
	assert_ok(outcome(0, LOCK_ALL));
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	finish();
}

static void within_start(void)
{
	team_open(2, NULL);
	assert_ok(call(0, START, RANK(1), 0));
	misuse("second start", START, RANK(1), 0);
	misuse("lock within an active epoch", LOCK, target, SHARED);
	misuse("lock_all within an active epoch", LOCK_ALL, 0, 0);
	misuse("fence within start", FENCE, 0, 0);
	misuse("flush without a lock", FLUSH, 1, 0);
	misuse("wait without post", WAIT, 0, 0);
	refused(FI_EBUSY, "in an open epoch", CLOSE, 0, 0);
	assert_ok(call(1, POST, RANK(0), 0));
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(1, WAIT, 0, 0));
	finish();
}

static void within_post(void)
{
	team_open(2, NULL);
	assert_ok(call(0, POST, RANK(1), 0));
	misuse("second post", POST, RANK(1), 0);
	misuse("lock on oneself", LOCK, 0, SHARED);
	misuse("lock_all within an active epoch", LOCK_ALL, 0, 0);
	misuse("fence within start or post", FENCE, 0, 0);
	misuse("complete without start", COMPLETE, 0, 0);
	refused(FI_EBUSY, "in an open epoch", CLOSE, 0, 0);
	assert_ok(call(0, WAIT, 0, ASYNC));
	misuse("another wait", WAIT, 0, 0);
	assert_ok(call(1, START, RANK(0), 0));
	assert_ok(call(1, COMPLETE, 0, 0));
	assert_ok(outcome(0, WAIT));
	finish();
}

static void within_a_fence_epoch(void)
{
	team_open(2, NULL);
	team_run(2, fence_once);
	put_word(target, 0, 5);
	misuse("lock within an active epoch", LOCK, target, SHARED);
	misuse("lock_all within an active epoch", LOCK_ALL, 0, 0);
	misuse("start within a fence epoch", START, RANK(1), 0);
	misuse("post within a fence epoch", POST, RANK(1), 0);
	misuse("NOPRECEDE after operations", FENCE, 0, NOPRECEDE);
	refused(FI_EBUSY, "in an open epoch", CLOSE, 0, 0);
	assert_ok(call(0, FENCE, 0, ASYNC));
	misuse("another fence", FENCE, 0, 0);
	refused(FI_EBUSY, "pending", CLOSE, 0, 0);
	assert_ok(call(1, FENCE, 0, 0));
	assert_ok(outcome(0, FENCE));
	assert_int_equal(peek(target, 0), 5);
	finish();
}

static void unknown_members(void)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };
	const fi_addr_t twice[] = { 1, 0, 1 };

	team_open(2, NULL);
	for (enum verb verb = LOCK; verb <= FLUSH_LOCAL; verb++) {
		refused(FI_EINVAL, "not a member", verb, STRANGER, verb == LOCK ? SHARED : 0);
		refused(FI_EINVAL, "not a member", verb, FI_ADDR_NOTAVAIL,
			verb == LOCK ? SHARED : 0);
	}
	refused(FI_EINVAL, "not a member", POST, RANK(1) | RANK(STRANGER), 0);
	refused(FI_EINVAL, "not a member", START, RANK(1) | RANK(STRANGER), 0);
	log_forget();
	assert_returns(fi_ptrma_lock_query(WIN, STRANGER, &state), -FI_EINVAL);
	assert_int_equal(log_count("member"), 1);
	assert_returns(fi_ptrma_post(WIN, twice, COUNT_OF(twice), 0, NULL), -FI_EINVAL);
	assert_returns(fi_ptrma_start(WIN, twice, COUNT_OF(twice), 0, NULL), -FI_EINVAL);
	assert_int_equal(log_count("twice"), 2);
	finish();
}

static void flags_that_a_call_does_not_take(void)
{
	static const uint64_t taken[WAIT + 1] = {
		[LOCK] = SHARED | EXCLUSIVE | NOCHECK | TRY | RECOVER | FI_PTRMA_WAIT,
		[LOCK_ALL] = SHARED | NOCHECK | TRY | RECOVER | FI_PTRMA_HOME,
		[FENCE] = NOPRECEDE | NOSUCCEED | FI_PTRMA_LOCAL,
		[POST] = NOCHECK,
		[START] = NOCHECK | FI_PTRMA_WAIT,
		[COMPLETE] = FI_PTRMA_LOCAL,
	};

	team_open(2, NULL);
	for (enum verb verb = LOCK; verb <= WAIT; verb++) {
		for (uint64_t flag = 1; flag; flag <<= 1) {
			if (!(flag & (taken[verb] | ASYNC)))
				refused(FI_EBADFLAGS, "flag", verb, 1,
					verb == LOCK ? flag | SHARED : flag);
		}
	}
	refused(FI_EBADFLAGS, "blocking", LOCK, target, SHARED | FI_PTRMA_WAIT | ASYNC);
	refused(FI_EBADFLAGS, "EXCLUSIVE", LOCK, target, 0);
	refused(FI_EBADFLAGS, "EXCLUSIVE", LOCK, target, SHARED | EXCLUSIVE);
	finish();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SELF | MAPPED | NETWORK, without_an_epoch),
		OVER(SINGLE, within_a_lock),
		OVER(SELF | MAPPED | NETWORK, within_lock_all),
		OVER(SELF | MAPPED | NETWORK, before_lock_all_has_completed),
		OVER(MAPPED | NETWORK, within_start),
		OVER(MAPPED | NETWORK, within_post),
		OVER(SINGLE, within_a_fence_epoch),
		OVER(MAPPED | NETWORK, unknown_members),
		OVER(MAPPED, flags_that_a_call_does_not_take),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
