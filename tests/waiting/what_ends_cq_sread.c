/* SPDX-License-Identifier: MIT */
/* What ends fi_cq_sread(): a threshold, an error entry, a signal or the timeout. */
#include "../support/waiting.h"

#define ROOM 8
#define WAITERS 3

struct fixture {
	struct node node;
	struct fid_wait *set;
	struct fid_cq *cq;
	fi_addr_t self;
	size_t posted, taken, to_post;
};

static void fixture_open(struct fixture *f, enum fi_cq_wait_cond cond)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_cond = cond };

	*f = (struct fixture){ 0 };
	base_open(&f->node, NULL);
	attr.wait_set = f->set = set_open(&f->node);
	attr.wait_obj = f->set ? FI_WAIT_SET : wait_obj;
	assert_ok(fi_cq_open(f->node.domain, &attr, &f->cq, NULL));
	f->node.ep = ep_open(&f->node, f->cq, f->cq);
	assert_ok(fi_enable(f->node.ep));
	f->node.name = name_of(f->node.ep);
	f->self = node_insert(&f->node, &f->node.name);
}

static void fixture_close(struct fixture *f)
{
	assert_cq_empty(f->cq);
	CLOSE(f->node.ep);
	f->node.ep = NULL;
	CLOSE(f->cq);
	set_close(f->set);
	node_close(&f->node);
}

static void post(struct fixture *f, size_t count)
{
	while (count--)
		assert_ok(fi_write(f->node.ep, NULL, 0, NULL, f->self, 0, 0,
				   context_of(f->posted++)));
}

static void post_slowly(void *arg)
{
	struct fixture *f = arg;

	for (size_t i = 0; i < f->to_post; i++) {
		sleep_ms(1);
		post(f, 1);
	}
}

/* The condition as fabtests passes it. */
static const void *threshold(uintptr_t count)
{
	return (const void *)count;
}

static ssize_t sread(struct fixture *f, size_t count, const void *cond, int timeout)
{
	struct fi_cq_tagged_entry entries[ROOM];
	ssize_t ret = fi_cq_sread(f->cq, entries, count, cond, timeout);

	for (ssize_t i = 0; i < ret; i++)
		assert_ptr_equal(entries[i].op_context, context_of(f->taken++));
	return ret;
}

static void assert_gathers(struct fixture *f, size_t count, const void *cond, size_t expected)
{
	struct task task;

	f->to_post = expected;
	task_start(&task, post_slowly, f);
	assert_returns(sread(f, count, cond, -1), expected);
	task_join(&task);
}

static void threshold_gathers_entries(void)
{
	struct fixture f;
	size_t four = 4;

	fixture_open(&f, FI_CQ_COND_THRESHOLD);
	assert_gathers(&f, ROOM, threshold(5), 5);
	assert_gathers(&f, ROOM, &four, 4);
	assert_gathers(&f, 3, threshold(100), 3);
	assert_gathers(&f, 3, threshold(100000), 3);
	assert_gathers(&f, 3, threshold(UINTPTR_MAX), 3);
	assert_gathers(&f, ROOM, NULL, 1);
	post(&f, 6);
	assert_returns(sread(&f, ROOM, threshold(2), -1), 6);
	fixture_close(&f);
}

static void threshold_needs_asking_for(void)
{
	struct fixture f;

	fixture_open(&f, FI_CQ_COND_NONE);
	assert_gathers(&f, ROOM, threshold(5), 1);
	fixture_close(&f);
}

static void timeout_gives_what_there_is(void)
{
	struct fixture f;
	uint64_t start;

	fixture_open(&f, FI_CQ_COND_THRESHOLD);
	post(&f, 2);
	start = now_ms();
	assert_returns(sread(&f, ROOM, threshold(5), TIMEOUT_MS), 2);
	assert_true(now_ms() - start >= TIMEOUT_MS);
	assert_returns(sread(&f, ROOM, threshold(5), 1), -FI_EAGAIN);
	fixture_close(&f);
}

static void fail_later(void *arg)
{
	static const uint64_t word;
	struct fixture *f = arg;

	sleep_ms(HEAD_START_MS);
	assert_ok(fi_write(f->node.ep, &word, 8, NULL, f->self, 0, 99, f));
}

static void error_entry_cuts_a_threshold_short(void)
{
	struct fixture f;
	struct task task;

	fixture_open(&f, FI_CQ_COND_THRESHOLD);
	post(&f, 2);
	task_start(&task, fail_later, &f);
	assert_returns(sread(&f, ROOM, threshold(5), -1), 2);
	assert_returns(sread(&f, ROOM, threshold(5), -1), -FI_EAVAIL);
	task_join(&task);
	expect_entry(f.cq, &f, FI_ENOKEY);

	/* The error that has been read no longer counts. */
	assert_gathers(&f, ROOM, threshold(3), 3);
	fixture_close(&f);
}

static void signal_later(void *cq)
{
	sleep_ms(HEAD_START_MS);
	assert_ok(fi_cq_signal(cq));
}

static void signal_cuts_a_threshold_short(void)
{
	struct fixture f;
	struct task task;

	fixture_open(&f, FI_CQ_COND_THRESHOLD);
	post(&f, 2);
	task_start(&task, signal_later, f.cq);
	assert_returns(sread(&f, ROOM, threshold(5), -1), 2);
	task_join(&task);
	assert_gathers(&f, ROOM, threshold(3), 3);
	fixture_close(&f);
}

static void signal_before_the_wait_is_kept_once(void)
{
	struct fixture f;

	fixture_open(&f, FI_CQ_COND_NONE);
	assert_ok(fi_cq_signal(f.cq));
	assert_returns(sread(&f, 1, NULL, -1), -FI_EAGAIN);
	assert_gathers(&f, 1, NULL, 1);
	fixture_close(&f);
}

static void sread_until_signal(void *f)
{
	assert_returns(sread(f, 1, NULL, -1), -FI_EAGAIN);
}

static void signal_wakes_every_reader(void)
{
	struct task tasks[WAITERS];
	struct fixture f;

	fixture_open(&f, FI_CQ_COND_NONE);
	for (size_t i = 0; i < WAITERS; i++) {
		task_start(&tasks[i], sread_until_signal, &f);
		task_await_sleep(&tasks[i]);
	}
	assert_ok(fi_cq_signal(f.cq));
	for (size_t i = 0; i < WAITERS; i++)
		task_join(&tasks[i]);
	fixture_close(&f);
}

static void sleep_once(void *arg)
{
	struct fixture *f = arg;

	sleep_natively(f->node.fabric, &f->cq->fid);
}

static void signal_wakes_a_native_sleep(void)
{
	struct fixture f;
	struct task task;

	fixture_open(&f, FI_CQ_COND_NONE);
	task_start(&task, sleep_once, &f);
	task_await_sleep(&task);
	assert_ok(fi_cq_signal(f.cq));
	task_join(&task);
	assert_returns(trywait(f.node.fabric, &f.cq->fid), -FI_EAGAIN);
	assert_ok(trywait(f.node.fabric, &f.cq->fid));
	fixture_close(&f);
}

static void raise_signal(struct fixture *f)
{
	assert_false(is_readable(&f->cq->fid));
	assert_ok(fi_cq_signal(f->cq));
	assert_true(is_readable(&f->cq->fid));
}

static void signal_is_readable_until_consumed(void)
{
	struct fixture f;

	fixture_open(&f, FI_CQ_COND_NONE);
	raise_signal(&f);
	assert_cq_empty(f.cq);
	raise_signal(&f);
	assert_returns(sread(&f, 1, NULL, -1), -FI_EAGAIN);
	raise_signal(&f);
	assert_returns(trywait(f.node.fabric, &f.cq->fid), -FI_EAGAIN);
	if (f.set) {
		raise_signal(&f);
		assert_ok(fi_wait(f.set, -1));
	}
	assert_false(is_readable(&f.cq->fid));
	fixture_close(&f);
}

static void answer_signals(void *arg)
{
	struct fixture *f = arg;

	for (size_t i = 0; i < f->to_post; i++) {
		assert_returns(sread(f, 1, NULL, -1), -FI_EAGAIN);
		assert_ok(fi_cq_signal(f[1].cq));
	}
}

static void no_signal_is_lost(void)
{
	struct fixture f[2];
	struct task task;

	fixture_open(&f[0], FI_CQ_COND_NONE);
	fixture_open(&f[1], FI_CQ_COND_NONE);
	f[0].to_post = 2000;
	task_start(&task, answer_signals, f);
	for (size_t i = 0; i < f[0].to_post; i++) {
		assert_ok(fi_cq_signal(f[0].cq));
		assert_returns(sread(&f[1], 1, NULL, -1), -FI_EAGAIN);
	}
	task_join(&task);
	fixture_close(&f[0]);
	fixture_close(&f[1]);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(WAITS, threshold_gathers_entries),
		OVER(ONCE, threshold_needs_asking_for),
		OVER(WAITS, timeout_gives_what_there_is),
		OVER(WAITS, error_entry_cuts_a_threshold_short),
		OVER(WAITS, signal_cuts_a_threshold_short),
		OVER(WAITS, signal_before_the_wait_is_kept_once),
		OVER(NATIVE, signal_wakes_every_reader),
		OVER(NATIVE, signal_wakes_a_native_sleep),
		OVER(DESCRIPTORS, signal_is_readable_until_consumed),
		OVER(OWN_FD | SET_COND, no_signal_is_lost),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
