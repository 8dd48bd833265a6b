/* SPDX-License-Identifier: MIT */
/*
 * One thread's put completes within its call. Another thread sees that completion before the call
 * has returned, and acts on it.
 */
#include <malloc.h>
#include <rdma/fi_trigger.h>

#include "../support/threads.h"
#include "../support/waiting.h"

#define KEY 1
#define LEAST_ROUNDS 50
#define HUNT_MS 300

static struct fixture {
	struct node node;
	struct fid_mr *mr;
	uint64_t word;
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	fi_addr_t self;
	struct task putter;
	_Atomic uint64_t asked, returned;
} f;

static void put(void)
{
	static const uint64_t word;

	assert_ok(fi_write(f.ep, &word, 8, NULL, f.self, 0, KEY, NULL));
}

/* A nap would miss the race, so it comes only when the other thread has no CPU. */
#define SPIN_UNTIL(condition)                                 \
	for (unsigned int spins = 0; !(condition); spins++) { \
		if (spins > 20000)                            \
			nap();                                \
	}

static void put_when_asked(void *arg)
{
	for (;; f.returned++) {
		SPIN_UNTIL(f.asked > f.returned);
		if (f.asked == UINT64_MAX)
			return;
		put();
	}
}

/* It has put to itself already, so that the next put takes the local path. */
static void open_endpoint(void)
{
	struct name name;

	f.ep = ep_open(&f.node, f.cq, NULL);
	assert_ok(fi_ep_bind(f.ep, &f.cntr->fid, FI_WRITE));
	assert_ok(fi_enable(f.ep));
	name = name_of(f.ep);
	f.self = node_insert(&f.node, &name);
	for (int i = 0; i < 2; i++) {
		put();
		expect_entry(f.cq, NULL, 0);
	}
	assert_ok(fi_cntr_set(f.cntr, 0));
}

/* A round asks for one put, and must read its CQ entry. */
static void hunt(void (*round)(void))
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_FD };

	base_open(&f.node, &(struct base_opts){ .caps = FI_TRIGGER });
	f.mr = word_register(&f.node, &f.word, KEY);
	f.cq = cq_open(&f.node);
	assert_ok(fi_cntr_open(f.node.domain, &attr, &f.cntr, NULL));
	open_endpoint();
	task_start(&f.putter, put_when_asked, NULL);
	for (size_t i = 0; keep_hunting(i, LEAST_ROUNDS, HUNT_MS); i++) {
		round();
		SPIN_UNTIL(f.returned == f.asked);
	}
	f.asked = UINT64_MAX;
	task_join(&f.putter);
	assert_true(ops_on(&(struct node){ .ep = f.ep }, "self", "direct") >= 2);
	CLOSE(f.ep);
	CLOSE(f.cntr);
	CLOSE(f.cq);
	CLOSE(f.mr);
	node_close(&f.node);
}

static bool take_entry(void)
{
	return fi_cq_read(f.cq, &(struct fi_cq_err_entry){ 0 }, 1) == 1;
}

static void reset_counter_under_a_trigger(void)
{
	struct fi_op_cntr add = { node_counter(&f.node), 1 };
	struct fi_deferred_work work = { .threshold = 1,
					 .triggering_cntr = f.cntr,
					 .op_type = FI_OP_CNTR_ADD,
					 .op.cntr = &add };

	assert_ok(fi_control(&f.node.domain->fid, FI_QUEUE_WORK, &work));
	/* Either sign of the completion must do. */
	if (++f.asked % 2) {
		SPIN_UNTIL(fi_cntr_read(f.cntr));
		assert_int_equal(fi_cntr_read(add.cntr), 1);
		assert_true(take_entry());
	} else {
		SPIN_UNTIL(take_entry());
	}
	assert_ok(fi_cntr_set(f.cntr, 0));
	assert_int_equal(fi_cntr_read(add.cntr), 1);
	CLOSE(add.cntr);
}

static void triggered_work_has_started(void)
{
	hunt(reset_counter_under_a_trigger);
}

static void compare_entry_and_count(void)
{
	if (++f.asked % 2) {
		SPIN_UNTIL(take_entry());
		assert_int_equal(fi_cntr_read(f.cntr), f.asked);
	} else {
		SPIN_UNTIL(fi_cntr_read(f.cntr) == f.asked);
		assert_true(take_entry());
	}
}

static void entry_and_count_come_together(void)
{
	hunt(compare_entry_and_count);
}

/* With a descriptor to wait on, the putter has yet to update that when the count shows. */
static void close_at_the_completion(void)
{
	descriptor_of(&f.cntr->fid);
	f.asked++;
	SPIN_UNTIL(fi_cntr_read(f.cntr));
	CLOSE(f.ep);
	SPIN_UNTIL(f.returned == f.asked);
	assert_true(take_entry());
	open_endpoint();
}

static void endpoint_may_be_closed(void)
{
	/* So that a use of the freed endpoint crashes without a sanitizer too. */
	mallopt(M_PERTURB, 0xa5);
	hunt(close_at_the_completion);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, triggered_work_has_started),
		OVER(ONCE, entry_and_count_come_together),
		OVER(ONCE, endpoint_may_be_closed),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
