/* SPDX-License-Identifier: MIT */
/* Wait sets with mixed members, several waiters and several domains. */
#include <time.h>

#include "../support/waiting.h"

#define DOMAINS ((size_t)2)
#define MEMBERS (DOMAINS * KINDS)
#define WAITERS ((size_t)3)
#define ROUNDS 300

/* A set that holds one source of each kind for each domain of a fabric. */
struct mix {
	struct node nodes[DOMAINS];
	struct fid_wait *set;
	struct source members[MEMBERS];
};

static void mix_open(struct mix *mix)
{
	struct node *first = &mix->nodes[0];

	base_open(first, NULL);
	mix->set = set_open(first);
	for (struct node *node = first + 1; node < first + DOMAINS; node++) {
		*node = (struct node){ .info = first->info, .fabric = first->fabric };
		assert_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
		assert_ok(fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL));
	}
	for (size_t i = 0; i < MEMBERS; i++)
		source_open(&mix->members[i], &mix->nodes[i / KINDS], i % KINDS, mix->set);
}

static void mix_close_rest(struct mix *mix)
{
	CLOSE(mix->set);
	for (size_t i = 1; i < DOMAINS; i++) {
		CLOSE(mix->nodes[i].av);
		CLOSE(mix->nodes[i].domain);
	}
	node_close(&mix->nodes[0]);
}

static void mix_close(struct mix *mix)
{
	for (size_t i = 0; i < MEMBERS; i++)
		source_close(&mix->members[i]);
	mix_close_rest(mix);
}

static void raise_later(void *source)
{
	sleep_ms(HEAD_START_MS);
	source_raise(source);
}

static void any_member_ends_the_wait(void)
{
	struct task task;
	struct mix mix;
	uint64_t start;

	mix_open(&mix);
	for (size_t i = 0; i < MEMBERS; i++) {
		task_start(&task, raise_later, &mix.members[i]);
		assert_ok(fi_wait(mix.set, -1));
		for (size_t k = 0; k < MEMBERS; k++)
			assert_int_equal(source_take(&mix.members[k]), k == i);
		task_join(&task);
		assert_returns(fi_wait(mix.set, 0), -FI_ETIMEDOUT);
	}
	start = now_ms();
	assert_returns(fi_wait(mix.set, TIMEOUT_MS), -FI_ETIMEDOUT);
	assert_true(now_ms() - start >= TIMEOUT_MS);
	mix_close(&mix);
}

static void wait_returns_while_a_member_is_ready(void)
{
	struct mix mix;

	mix_open(&mix);
	for (size_t i = 0; i < MEMBERS; i++) {
		source_raise(&mix.members[i]);
		assert_ok(fi_wait(mix.set, -1));
		assert_returns(fi_wait(mix.set, 0), i % KINDS == COUNTER ? -FI_ETIMEDOUT : 0);
		assert_int_equal(source_take(&mix.members[i]), 1);
	}
	mix_close(&mix);
}

static void readable_until_the_last_member_is_read(void)
{
	struct mix mix;

	mix_open(&mix);
	for (size_t last = 0; last < MEMBERS; last++) {
		for (size_t i = 0; i < MEMBERS; i++)
			source_raise(&mix.members[i]);
		for (size_t i = 1; i <= MEMBERS; i++) {
			await_readable(&mix.set->fid);
			assert_true(source_wait(&mix.members[(last + i) % MEMBERS], -1));
		}
		assert_false(is_readable(&mix.set->fid));
	}
	mix_close(&mix);
}

static void closed_member_takes_its_events_along(void)
{
	for (size_t first = 0; first < MEMBERS; first++) {
		struct mix mix;

		mix_open(&mix);
		for (size_t i = 0; i < MEMBERS; i++) {
			struct source *member = &mix.members[(first + i) % MEMBERS];

			source_raise(member);
			assert_busy(mix.set);
			source_close(member);
			assert_returns(fi_wait(mix.set, 0), -FI_ETIMEDOUT);
			if (wait_obj == FI_WAIT_FD)
				assert_false(is_readable(&mix.set->fid));
		}
		mix_close_rest(&mix);
	}
}

static void raise_soon(void *source)
{
	nanosleep(&(struct timespec){ .tv_nsec = 100000 }, NULL);
	source_raise(source);
}

/* The crowd draws out the look at the members, so the event comes between it and the sleep. */
static void event_during_the_look_is_not_lost(void)
{
	static struct source crowd[20000];
	struct task task;
	struct mix mix;

	mix_open(&mix);
	for (size_t i = 0; i < COUNT_OF(crowd); i++)
		source_open(&crowd[i], &mix.nodes[1], COUNTER, mix.set);
	for (size_t round = 0; round < 10 * KINDS; round++) {
		struct source *member = &mix.members[round % KINDS];

		task_start(&task, raise_soon, member);
		assert_ok(fi_wait(mix.set, -1));
		task_join(&task);
		assert_int_equal(source_take(member), 1);
	}
	for (size_t i = 0; i < COUNT_OF(crowd); i++)
		source_close(&crowd[i]);
	mix_close(&mix);
}

static void wait_on_set(void *set)
{
	assert_ok(fi_wait(set, -1));
}

static void sleep_until_ready(void *arg)
{
	struct source *source = arg;

	while (!trywait(source->fabric, &source->set->fid))
		sleep_natively(source->fabric, &source->set->fid);
}

/* Nobody reads the queue, so it stays ready for all of them. */
static void every_waiter_is_woken(void)
{
	struct task inside[WAITERS], outside[WAITERS];
	bool sleeps = wait_obj != FI_WAIT_YIELD;
	struct mix mix;

	mix_open(&mix);
	for (size_t m = 0; m < MEMBERS; m++) {
		if (m % KINDS == COUNTER)
			continue;
		for (size_t i = 0; i < WAITERS; i++) {
			task_start(&inside[i], wait_on_set, mix.set);
			if (sleeps)
				task_start(&outside[i], sleep_until_ready, &mix.members[m]);
		}
		sleep_ms(HEAD_START_MS);
		source_raise(&mix.members[m]);
		for (size_t i = 0; i < WAITERS; i++) {
			task_join(&inside[i]);
			if (sleeps)
				task_join(&outside[i]);
		}
		assert_int_equal(source_take(&mix.members[m]), 1);
	}
	mix_close(&mix);
}

static void pass_on(void *arg)
{
	struct source *source = arg;

	for (int round = 0; round < ROUNDS; round++) {
		assert_true(source_wait(source, -1));
		source_raise(source + 1);
	}
}

/* Each member has a thread in its own blocking call, and one lost wake-up stops the relay. */
static void waiters_on_members_do_not_disturb_each_other(void)
{
	struct task tasks[MEMBERS - 1];
	struct mix mix;

	mix_open(&mix);
	for (size_t i = 0; i < COUNT_OF(tasks); i++)
		task_start(&tasks[i], pass_on, &mix.members[i]);
	for (int round = 0; round < ROUNDS; round++) {
		source_raise(&mix.members[0]);
		do
			assert_ok(fi_wait(mix.set, -1));
		while (!source_take(&mix.members[MEMBERS - 1]));
	}
	for (size_t i = 0; i < COUNT_OF(tasks); i++)
		task_join(&tasks[i]);
	for (size_t i = 0; i < MEMBERS; i++)
		assert_int_equal(mix.members[i].taken, ROUNDS);
	mix_close(&mix);
}

static void other_sets_sleep_on(void)
{
	struct mix busy, quiet;
	struct task task;
	uint64_t before;

	mix_open(&busy);
	mix_open(&quiet);
	task_start(&task, wait_on_set, quiet.set);
	task_await_sleep(&task);
	before = switches_of(task.tid);
	for (size_t i = 0; i < 10 * MEMBERS; i++) {
		source_raise(&busy.members[i % MEMBERS]);
		assert_ok(fi_wait(busy.set, -1));
		assert_int_equal(source_take(&busy.members[i % MEMBERS]), 1);
	}
	mix_close(&busy);
	assert_int_equal(switches_of(task.tid), before);
	source_raise(&quiet.members[CQ]);
	task_join(&task);
	mix_close(&quiet);
}

static void come_and_go(void *arg)
{
	struct mix *mix = arg;
	struct source source;

	for (int round = 0; round < ROUNDS; round++) {
		source_open(&source, &mix->nodes[round % DOMAINS], round % KINDS, mix->set);
		source_raise(&source);
		source_close(&source);
	}
	source_raise(&mix->members[EQ]);
}

static void members_come_and_go_under_a_waiter(void)
{
	struct task task;
	struct mix mix;

	mix_open(&mix);
	task_start(&task, come_and_go, &mix);
	while (!source_take(&mix.members[EQ]))
		assert_ok(fi_wait(mix.set, -1));
	task_join(&task);
	assert_returns(fi_wait(mix.set, 0), -FI_ETIMEDOUT);
	mix_close(&mix);
}

static void close_source(void *source)
{
	source_close(source);
}

static void set_closes_right_after_its_last_member(void)
{
	struct source source;
	struct task task;
	struct node node;
	int ret;

	base_open(&node, NULL);
	for (int round = 0; round < 30; round++) {
		struct fid_wait *set = set_open(&node);

		source_open(&source, &node, round % KINDS, set);
		source_raise(&source);
		task_start(&task, close_source, &source);
		while ((ret = fi_close(&set->fid)) == -FI_EBUSY)
			sleep_ms(1);
		assert_ok(ret);
		task_join(&task);
	}
	node_close(&node);
}

static void set_holds_its_fabric(void)
{
	struct fid_wait *set;
	struct node node;

	base_open(&node, NULL);
	set = set_open(&node);
	CLOSE(node.av);
	CLOSE(node.domain);
	assert_busy(node.fabric);
	assert_returns(fi_wait(set, 1), -FI_ETIMEDOUT);
	CLOSE(set);
	CLOSE(node.fabric);
	fi_freeinfo(node.info);
}

static void assert_members_refused(struct node *node, enum fi_wait_obj type, struct fid_wait *set)
{
	struct fi_cntr_attr cntr_attr = { .wait_obj = type, .wait_set = set };
	struct fi_cq_attr cq_attr = { .wait_obj = type, .wait_set = set };
	struct fi_eq_attr eq_attr = { .wait_obj = type, .wait_set = set };
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct fid_eq *eq;

	assert_returns(fi_cq_open(node->domain, &cq_attr, &cq, NULL), -FI_EINVAL);
	assert_returns(fi_cntr_open(node->domain, &cntr_attr, &cntr, NULL), -FI_EINVAL);
	assert_returns(fi_eq_open(node->fabric, &eq_attr, &eq, NULL), -FI_EINVAL);
}

static void malformed_attributes_are_refused(void)
{
	struct fi_wait_attr wrong[] = { { .wait_obj = FI_WAIT_NONE },
					{ .wait_obj = FI_WAIT_SET },
					{ .wait_obj = FI_WAIT_POLLFD + 50 },
					{ .wait_obj = FI_WAIT_FD, .flags = 1 } };
	struct fid_wait *set;
	struct node node;

	base_open(&node, NULL);
	for (size_t i = 0; i < COUNT_OF(wrong); i++)
		assert_returns(fi_wait_open(node.fabric, &wrong[i], &set), -FI_EINVAL);
	assert_returns(fi_wait_open(node.fabric, NULL, &set), -FI_EINVAL);
	assert_members_refused(&node, FI_WAIT_SET, NULL);
	assert_members_refused(&node, FI_WAIT_SET, (struct fid_wait *)node.av);
	assert_members_refused(&node, FI_WAIT_POLLFD + 50, NULL);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(SETS, any_member_ends_the_wait),
		OVER(SETS, wait_returns_while_a_member_is_ready),
		OVER(SETS & DESCRIPTORS, readable_until_the_last_member_is_read),
		OVER(SET_FD | SET_COND | SET_YIELD, closed_member_takes_its_events_along),
		OVER(SET_FD, event_during_the_look_is_not_lost),
		OVER(SETS, every_waiter_is_woken),
		OVER(SET_FD | SET_COND, waiters_on_members_do_not_disturb_each_other),
		OVER(SETS & NATIVE, other_sets_sleep_on),
		OVER(SET_FD | SET_COND | SET_YIELD, members_come_and_go_under_a_waiter),
		OVER(SET_FD, set_closes_right_after_its_last_member),
		OVER(SETS, set_holds_its_fabric),
		OVER(ONCE, malformed_attributes_are_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
