/* SPDX-License-Identifier: MIT */
/* A poll set names the CQs that have entries and the counters that have changed. */
#include <sched.h>

#include "../support/waiting.h"

#define MEMBERS 4

/* Even members are CQs, odd ones counters. */
struct fixture {
	struct node node;
	struct fid_poll *set;
	struct source members[MEMBERS];
};

static struct fid_poll *poll_open(struct node *node)
{
	struct fid_poll *set = NULL;

	assert_ok(fi_poll_open(node->domain, &(struct fi_poll_attr){ 0 }, &set));
	return set;
}

static void fixture_open(struct fixture *f)
{
	base_open(&f->node, NULL);
	f->set = poll_open(&f->node);
	for (size_t i = 0; i < MEMBERS; i++) {
		source_open(&f->members[i], &f->node, i % 2 ? COUNTER : CQ, NULL);
		assert_ok(fi_poll_add(f->set, f->members[i].fid, 0));
	}
}

static void fixture_close(struct fixture *f)
{
	for (size_t i = 0; i < MEMBERS; i++) {
		assert_ok(fi_poll_del(f->set, f->members[i].fid, 0));
		source_close(&f->members[i]);
	}
	CLOSE(f->set);
	node_close(&f->node);
}

/* A bit for each member that the set names. */
static unsigned int named(struct fixture *f, struct fid_poll *set, int room)
{
	void *contexts[MEMBERS + 1] = { 0 };
	int count = fi_poll(set, contexts, room);
	unsigned int bits = 0;

	assert_in_range(count, 0, room);
	assert_null(contexts[count]);
	for (int i = 0; i < count; i++)
		bits |= 1U << ((struct source *)contexts[i] - f->members);
	assert_int_equal(__builtin_popcount(bits), count);
	return bits;
}

static void every_combination_is_named(void)
{
	struct fixture f;

	fixture_open(&f);
	for (unsigned int bits = 0; bits < 1 << MEMBERS; bits++) {
		for (size_t i = 0; i < MEMBERS; i++) {
			if (bits >> i & 1)
				source_raise(&f.members[i]);
		}
		assert_int_equal(named(&f, f.set, MEMBERS), bits);
		/* The CQs still have their entries. */
		assert_int_equal(named(&f, f.set, MEMBERS), bits & 0x5);
		for (size_t i = 0; i < MEMBERS; i++)
			assert_int_equal(source_take(&f.members[i]), bits >> i & 1);
		assert_int_equal(named(&f, f.set, MEMBERS), 0);
	}
	assert_ok(fi_cntr_adderr(f.members[1].cntr, 1));
	assert_int_equal(named(&f, f.set, MEMBERS), 0x2);
	fixture_close(&f);
}

static void short_array_loses_no_counter(void)
{
	struct fixture f;
	unsigned int first;

	fixture_open(&f);
	source_raise(&f.members[1]);
	source_raise(&f.members[3]);
	assert_int_equal(named(&f, f.set, 0), 0);
	first = named(&f, f.set, 1);
	assert_true(first == 0x2 || first == 0x8);
	assert_int_equal(named(&f, f.set, 1), 0xa ^ first);
	assert_int_equal(named(&f, f.set, 1), 0);
	fixture_close(&f);
}

static void sets_keep_their_own_account(void)
{
	struct fid_poll *other;
	struct fixture f;

	fixture_open(&f);
	other = poll_open(&f.node);
	assert_ok(fi_poll_add(other, f.members[1].fid, 0));
	source_raise(&f.members[1]);
	source_raise(&f.members[3]);
	assert_int_equal(named(&f, f.set, MEMBERS), 0xa);
	assert_int_equal(named(&f, other, MEMBERS), 0x2);

	assert_ok(fi_poll_del(other, f.members[1].fid, 0));
	source_raise(&f.members[1]);
	assert_int_equal(named(&f, other, MEMBERS), 0);
	assert_int_equal(named(&f, f.set, MEMBERS), 0x2);
	CLOSE(other);
	fixture_close(&f);
}

static void arrivals_are_named(void)
{
	struct order order = { .value = 42 };
	struct peer partner;
	uint64_t value = 0;
	struct fixture f;
	unsigned int bits;

	partner_open(&partner, NULL);
	fixture_open(&f);
	order.addr = partner_learn(&partner, f.members[2].ep);
	assert_ok(fi_recv(f.members[2].ep, &value, 8, NULL, FI_ADDR_UNSPEC, &value));
	peer_start(&partner, do_order, &order, sizeof(order));
	while (!(bits = named(&f, f.set, MEMBERS)))
		sched_yield();
	assert_int_equal(bits, 0x4);
	expect_entry(f.members[2].cq, &value, 0);
	assert_int_equal(value, 42);
	peer_finish(&partner, &order, sizeof(order));
	fixture_close(&f);
	peer_exit(&partner);
}

static void members_and_set_hold_each_other(void)
{
	struct fid_cntr *cntr;
	struct fid_poll *set;
	struct fid_cq *cq;
	struct node node;

	base_open(&node, NULL);
	set = poll_open(&node);
	cq = cq_open(&node);
	cntr = node_counter(&node);
	assert_ok(fi_poll_add(set, &cq->fid, 0));
	assert_ok(fi_poll_add(set, &cntr->fid, 0));
	assert_busy(cq);
	assert_busy(cntr);
	assert_busy(set);
	assert_ok(fi_poll_del(set, &cq->fid, 0));
	CLOSE(cq);
	assert_busy(set);
	assert_ok(fi_poll_del(set, &cntr->fid, 0));
	CLOSE(cntr);
	CLOSE(node.av);
	node.av = NULL;
	assert_busy(node.domain);
	CLOSE(set);
	node_close(&node);
}

static void misuse_is_refused(void)
{
	struct fid_cq *foreign;
	struct fid_poll *set;
	struct node other;
	struct fixture f;

	fixture_open(&f);
	base_open(&other, NULL);
	foreign = cq_open(&other);
	assert_returns(fi_poll_open(f.node.domain, &(struct fi_poll_attr){ .flags = 1 }, &set),
		       -FI_EINVAL);
	assert_returns(fi_poll_add(f.set, &f.node.av->fid, 0), -FI_EINVAL);
	assert_returns(fi_poll_add(f.set, &foreign->fid, 0), -FI_EDOMAIN);
	assert_returns(fi_poll_add(f.set, f.members[0].fid, 0), -FI_EALREADY);
	assert_returns(fi_poll_del(f.set, &foreign->fid, 0), -FI_EINVAL);
	CLOSE(foreign);
	node_close(&other);
	fixture_close(&f);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, every_combination_is_named),
		OVER(ONCE, short_array_loses_no_counter),
		OVER(ONCE, sets_keep_their_own_account),
		OVER(LINKS, arrivals_are_named),
		OVER(ONCE, members_and_set_hold_each_other),
		OVER(ONCE, misuse_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
