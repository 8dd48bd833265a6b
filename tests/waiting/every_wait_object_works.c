/* SPDX-License-Identifier: MIT */
/* Every wait object on a CQ, a counter and an EQ, as its own and through a set. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <time.h>

#include "../support/process.h"
#include "../support/waiting.h"

static void check_pollfd(struct fid *fid)
{
	struct pollfd room[2] = { { .fd = -1 }, { .fd = -1 } };
	struct fi_wait_pollfd list = { 0 };
	uint64_t index;

	assert_returns(fi_control(fid, FI_GETWAIT, &list), -FI_ETOOSMALL);
	assert_int_equal(list.nfds, 1);
	index = list.change_index;
	list = (struct fi_wait_pollfd){ .nfds = 2, .fd = room };
	assert_ok(fi_control(fid, FI_GETWAIT, &list));
	assert_int_equal(list.nfds, 1);
	assert_int_equal(list.change_index, index);
	assert_int_equal(room[0].events, POLLIN);
	assert_int_equal(room[1].fd, -1);
}

static void check_getwait(struct source *source)
{
	struct fid *fid = source_waitable(source);
	struct fi_mutex_cond pair = { 0 }, members;
	enum fi_wait_obj type = FI_WAIT_NONE;

	assert_ok(fi_control(fid, FI_GETWAITOBJ, &type));
	assert_int_equal(type, wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_obj);
	if (type == FI_WAIT_YIELD) {
		assert_returns(fi_control(fid, FI_GETWAIT, &pair), -FI_ENODATA);
		assert_returns(fi_control(source->fid, FI_GETWAIT, &pair), -FI_ENODATA);
	} else if (type == FI_WAIT_MUTEX_COND) {
		assert_ok(fi_control(fid, FI_GETWAIT, &pair));
		assert_ok(fi_control(source->fid, FI_GETWAIT, &members));
		assert_true(pair.mutex && pair.cond);
		assert_memory_equal(&members, &pair, sizeof(pair));
	} else {
		assert_int_equal(fcntl(descriptor_of(fid), F_GETFD), FD_CLOEXEC);
		assert_int_equal(descriptor_of(source->fid), descriptor_of(fid));
	}
	if (type == FI_WAIT_POLLFD)
		check_pollfd(fid);
	assert_returns(fi_control(fid, FI_GETWAIT, NULL), -FI_EINVAL);
	assert_returns(fi_control(fid, FI_BACKLOG, &pair), -FI_ENOSYS);
}

static void wait_object_is_handed_out(void)
{
	size_t descriptors = descriptor_count();

	on_each_kind(check_getwait);
	assert_int_equal(descriptor_count(), descriptors);
}

static void check_none(struct source *source)
{
	int fd;

	assert_returns(fi_control(source->fid, FI_GETWAIT, &fd), -FI_ENODATA);
	source_raise(source);
	assert_true(source_wait(source, -1));
}

static void none_has_no_wait_object(void)
{
	wait_obj = FI_WAIT_NONE;
	on_each_kind(check_none);
}

static void check_readable(struct source *source)
{
	struct fid *fid = source_waitable(source);

	for (int round = 0; round < 3; round++) {
		assert_false(is_readable(fid));
		source_raise(source);
		source_raise(source);
		await_readable(fid);
		assert_true(source_wait(source, -1));
		/* A counter has been seen as a whole. */
		if (source->kind != COUNTER)
			await_readable(fid);
		assert_true(source_wait(source, -1));
		assert_false(is_readable(fid));

		source_raise(source);
		await_readable(fid);
		assert_int_equal(source_take(source), 1);
	}
	assert_false(is_readable(fid));
}

static void readable_exactly_while_ready(void)
{
	on_each_kind(check_readable);
}

static void check_late_descriptor(struct source *source)
{
	source_raise(source);
	await_readable(source_waitable(source));
	assert_int_equal(source_take(source), 1);
	assert_false(is_readable(source_waitable(source)));
}

static void descriptor_shows_what_came_before_it_was_asked_for(void)
{
	on_each_kind(check_late_descriptor);
}

static void check_trywait(struct source *source)
{
	struct fid *fid = source_waitable(source);

	assert_ok(trywait(source->fabric, fid));
	source_raise(source);
	assert_returns(trywait(source->fabric, fid), -FI_EAGAIN);
	/* A queue stays ready until it is read; a counter is reported once. */
	assert_returns(trywait(source->fabric, fid), source->kind == COUNTER ? 0 : -FI_EAGAIN);
	assert_int_equal(source_take(source), 1);
	assert_ok(trywait(source->fabric, fid));

	source_raise(source);
	assert_returns(trywait(source->fabric, source->fid), -FI_EAGAIN);
	assert_int_equal(source_take(source), 1);
	assert_ok(trywait(source->fabric, source->fid));
}

static void trywait_tells_whether_to_sleep(void)
{
	on_each_kind(check_trywait);
}

static void trywait_looks_at_every_object(void)
{
	struct source sources[KINDS];
	struct fid *fids[KINDS];
	struct node node;

	base_open(&node, NULL);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		source_open(&sources[kind], &node, kind, NULL);
		fids[kind] = sources[kind].fid;
	}
	for (enum kind kind = 0; kind < KINDS; kind++) {
		source_raise(&sources[kind]);
		assert_returns(fi_trywait(node.fabric, fids, KINDS), -FI_EAGAIN);
		assert_int_equal(source_take(&sources[kind]), 1);
		assert_ok(fi_trywait(node.fabric, fids, KINDS));
	}
	assert_ok(fi_trywait(node.fabric, fids, 0));
	assert_returns(trywait(node.fabric, &node.av->fid), -FI_EINVAL);
	for (enum kind kind = 0; kind < KINDS; kind++)
		source_close(&sources[kind]);
	node_close(&node);
}

static void raise_later(void *source)
{
	sleep_ms(HEAD_START_MS);
	source_raise(source);
}

static void check_blocking_call(struct source *source)
{
	struct task task;

	task_start(&task, raise_later, source);
	assert_true(source_wait(source, -1));
	task_join(&task);
	assert_int_equal(source_take(source), 0);
}

static void blocking_call_is_woken(void)
{
	on_each_kind(check_blocking_call);
}

static void sleep_until_taken(void *arg)
{
	struct source *source = arg;

	do
		sleep_natively(source->fabric, source_waitable(source));
	while (!source_take(source));
}

static void check_native_sleep(struct source *source)
{
	struct task task;

	task_start(&task, sleep_until_taken, source);
	task_await_sleep(&task);
	source_raise(source);
	task_join(&task);
	assert_int_equal(source->taken, 1);
}

static void native_sleep_is_woken(void)
{
	on_each_kind(check_native_sleep);
}

static void check_timeout(struct source *source)
{
	uint64_t start = now_ms();

	assert_false(source_wait(source, TIMEOUT_MS));
	assert_true(now_ms() - start >= TIMEOUT_MS);
	assert_false(source_wait(source, 0));
	source_raise(source);
	assert_true(source_wait(source, 0));
}

static void timeouts_are_kept(void)
{
	on_each_kind(check_timeout);
}

static void check_calls_under_mutex(struct source *source)
{
	struct fid *fid = source_waitable(source);
	struct fi_mutex_cond pair;
	struct timespec until;
	uint64_t start;
	int ret;

	assert_ok(fi_control(fid, FI_GETWAIT, &pair));
	pthread_mutex_lock(pair.mutex);
	assert_ok(trywait(source->fabric, fid));
	source_raise(source);
	assert_returns(trywait(source->fabric, fid), -FI_EAGAIN);
	assert_true(source_wait(source, -1));
	assert_ok(trywait(source->fabric, fid));

	/* On any other clock this deadline would be decades away. */
	start = now_ms();
	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_nsec += TIMEOUT_MS * 1000000L;
	until.tv_sec += until.tv_nsec / 1000000000;
	until.tv_nsec %= 1000000000;
	do
		ret = pthread_cond_timedwait(pair.cond, pair.mutex, &until);
	while (!ret);
	assert_int_equal(ret, ETIMEDOUT);
	assert_true(now_ms() - start >= TIMEOUT_MS);
	pthread_mutex_unlock(pair.mutex);
}

static void any_call_works_with_the_mutex_held(void)
{
	on_each_kind(check_calls_under_mutex);
}

static void check_late_sleep(struct source *source)
{
	struct fid *fid = source_waitable(source);
	struct fi_mutex_cond pair;
	struct task task;

	assert_ok(fi_control(fid, FI_GETWAIT, &pair));
	pthread_mutex_lock(pair.mutex);
	assert_ok(trywait(source->fabric, fid));
	task_start(&task, raise_later, source);
	task_join(&task);
	sleep_ms(HEAD_START_MS);
	assert_int_equal(pthread_cond_wait(pair.cond, pair.mutex), 0);
	pthread_mutex_unlock(pair.mutex);
	assert_int_equal(source_take(source), 1);
}

static void event_between_trywait_and_sleep_is_not_lost(void)
{
	on_each_kind(check_late_sleep);
}

static void counter_is_ready_for_value_and_errors_apart(void)
{
	struct source source;
	struct fid_wait *set;
	struct node node;
	struct fid *fid;

	base_open(&node, NULL);
	set = set_open(&node);
	source_open(&source, &node, COUNTER, set);
	fid = source_waitable(&source);

	assert_ok(fi_cntr_adderr(source.cntr, 2));
	assert_true(is_readable(fid));
	assert_int_equal(fi_cntr_read(source.cntr), 0);
	assert_true(is_readable(fid));
	assert_int_equal(fi_cntr_readerr(source.cntr), 2);
	assert_false(is_readable(fid));

	assert_ok(fi_cntr_set(source.cntr, 7));
	assert_int_equal(fi_cntr_readerr(source.cntr), 2);
	assert_returns(fi_cntr_wait(source.cntr, 8, 0), -FI_ETIMEDOUT);
	assert_true(is_readable(fid));
	assert_returns(trywait(node.fabric, fid), -FI_EAGAIN);
	assert_false(is_readable(fid));
	assert_int_equal(fi_cntr_read(source.cntr), 7);

	source_close(&source);
	set_close(set);
	node_close(&node);
}

static void error_entry_makes_a_cq_ready(void)
{
	struct source source;
	struct fid_wait *set;
	struct node node;
	uint64_t word = 0;

	base_open(&node, NULL);
	set = set_open(&node);
	source_open(&source, &node, CQ, set);
	assert_ok(fi_write(source.ep, &word, 8, NULL, source.self, 0, 99, &word));
	await_readable(source.fid);
	assert_returns(fi_cq_read(source.cq, &(struct fi_cq_err_entry){ 0 }, 1), -FI_EAVAIL);
	assert_true(is_readable(source.fid));
	expect_entry(source.cq, &word, FI_ENOKEY);
	assert_false(is_readable(source.fid));
	source_close(&source);
	set_close(set);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(WAITS, wait_object_is_handed_out),
		OVER(ONCE, none_has_no_wait_object),
		OVER(DESCRIPTORS, readable_exactly_while_ready),
		OVER(DESCRIPTORS, descriptor_shows_what_came_before_it_was_asked_for),
		OVER(NATIVE, trywait_tells_whether_to_sleep),
		OVER(NATIVE & ~SETS, trywait_looks_at_every_object),
		OVER(WAITS, blocking_call_is_woken),
		OVER(NATIVE, native_sleep_is_woken),
		OVER(WAITS, timeouts_are_kept),
		OVER(CONDITIONS, any_call_works_with_the_mutex_held),
		OVER(CONDITIONS, event_between_trywait_and_sleep_is_not_lost),
		OVER(DESCRIPTORS, counter_is_ready_for_value_and_errors_apart),
		OVER(DESCRIPTORS, error_entry_makes_a_cq_ready),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
