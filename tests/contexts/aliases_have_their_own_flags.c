/* SPDX-License-Identifier: MIT */
/* An alias is its endpoint with other default flags on one side. */
#include <rdma/fi_trigger.h>

#include "../support/partner.h"

/* Completion is selective on both sides, so the flags show in the CQs. */
struct fixture {
	struct node node;
	struct peer partner;
	struct fid_cntr *cntr;
	fi_addr_t partner_addr, own_addr;
};

static void fixture_open(struct fixture *f)
{
	struct node *node = &f->node;

	partner_open(&f->partner, NULL);
	base_open(node, &(struct base_opts){ .caps = FI_TRIGGER });
	node->tx_cq = cq_open(node);
	node->rx_cq = cq_open(node);
	node->writes = f->cntr = node_counter(node);
	node->ep = ep_open(node, NULL, NULL);
	assert_ok(fi_ep_bind(node->ep, &node->tx_cq->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION));
	assert_ok(fi_ep_bind(node->ep, &node->rx_cq->fid, FI_RECV | FI_SELECTIVE_COMPLETION));
	assert_ok(fi_ep_bind(node->ep, &f->cntr->fid, FI_SEND | FI_RECV));
	assert_ok(fi_enable(node->ep));
	f->partner_addr = node_insert(node, &f->partner.name);
	f->own_addr = partner_learn(&f->partner, node->ep);
}

static void fixture_close(struct fixture *f)
{
	node_close(&f->node);
	peer_exit(&f->partner);
}

static struct fid_ep *alias_of(struct fid_ep *ep, uint64_t flags)
{
	struct fid_ep *alias = NULL;

	assert_ok(fi_ep_alias(ep, &alias, flags));
	return alias;
}

/* A send and a receive through ep; reported says which of them write an entry. */
static void exchange(struct fixture *f, struct fid_ep *ep, uint64_t reported)
{
	uint64_t count = fi_cntr_read(f->cntr), sent = random_u64(), got = 0;

	assert_ok(fi_recv(ep, &got, 8, NULL, FI_ADDR_UNSPEC, &got));
	assert_ok(fi_send(ep, &sent, 8, NULL, f->partner_addr, &sent));
	partner_send(&f->partner, f->own_addr, partner_receive(&f->partner));
	expect_count(f->cntr, count + 2);
	assert_int_equal(got, sent);
	if (reported & FI_TRANSMIT)
		expect_entry(f->node.tx_cq, &sent, 0);
	if (reported & FI_RECV)
		expect_entry(f->node.rx_cq, &got, 0);
	assert_cq_empty(f->node.tx_cq);
	assert_cq_empty(f->node.rx_cq);
}

static void flags_change_on_one_side_only(void)
{
	struct fid_ep *tx, *rx, *both;
	struct fixture f;

	fixture_open(&f);
	tx = alias_of(f.node.ep, FI_TRANSMIT | FI_COMPLETION);
	rx = alias_of(f.node.ep, FI_RECV | FI_COMPLETION);
	both = alias_of(tx, FI_RECV | FI_COMPLETION);
	exchange(&f, tx, FI_TRANSMIT);
	exchange(&f, rx, FI_RECV);
	exchange(&f, both, FI_TRANSMIT | FI_RECV);
	exchange(&f, f.node.ep, 0);
	CLOSE(both);
	CLOSE(tx);
	exchange(&f, rx, FI_RECV);
	assert_busy(f.node.ep);
	CLOSE(rx);
	exchange(&f, f.node.ep, 0);
	fixture_close(&f);
}

static void flags_are_read_and_set_apart(void)
{
	uint64_t flags = FI_TRANSMIT;
	struct name name, own;
	struct fid_ep *alias;
	struct fixture f;

	fixture_open(&f);
	alias = alias_of(f.node.ep, FI_TRANSMIT | FI_COMPLETION);
	name = name_of(alias);
	own = name_of(f.node.ep);
	assert_bytes(&name, &own, sizeof(own));
	assert_ok(fi_control(&alias->fid, FI_GETOPSFLAG, &flags));
	assert_true(flags & FI_COMPLETION);
	assert_ok(fi_control(&alias->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
	exchange(&f, alias, FI_TRANSMIT | FI_RECV);
	exchange(&f, f.node.ep, 0);
	CLOSE(alias);
	fixture_close(&f);
}

/* The alias is gone by the time that the operations run. */
static void alias_triggers_plain_calls(void)
{
	struct fi_triggered_context trigger = { .event_type = FI_TRIGGER_THRESHOLD };
	struct fid_ep *alias;
	struct fixture f;
	uint64_t word = 0;

	fixture_open(&f);
	trigger.trigger.threshold = (struct fi_trigger_threshold){ f.cntr, 1 };
	alias = alias_of(f.node.ep, FI_TRANSMIT | FI_TRIGGER | FI_COMPLETION);
	assert_ok(fi_send(alias, &word, 8, NULL, f.partner_addr, &trigger));
	assert_ok(fi_recv(alias, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	CLOSE(alias);
	partner_send(&f.partner, f.own_addr, 42);
	assert_int_equal(partner_receive(&f.partner), 42);
	expect_entry(f.node.tx_cq, &trigger, 0);
	fixture_close(&f);
}

/* It has no context that could hold a condition. */
static void inject_is_never_triggered(void)
{
	struct fid_ep *alias;
	struct fixture f;
	uint64_t word = 42;

	fixture_open(&f);
	alias = alias_of(f.node.ep, FI_TRANSMIT | FI_TRIGGER);
	assert_ok(fi_inject(alias, &word, 8, f.partner_addr));
	assert_int_equal(partner_receive(&f.partner), 42);
	assert_returns(fi_send(alias, &word, 8, NULL, f.partner_addr, NULL), -FI_EINVAL);
	CLOSE(alias);
	fixture_close(&f);
}

static void alias_needs_one_side_and_its_flags(void)
{
	struct fid_ep *alias;
	struct fixture f;

	fixture_open(&f);
	assert_true(fi_ep_alias(f.node.ep, &alias, FI_COMPLETION) < 0);
	assert_true(fi_ep_alias(f.node.ep, &alias, FI_TRANSMIT | FI_RECV) < 0);
	assert_true(fi_ep_alias(f.node.ep, &alias, FI_TRANSMIT | FI_MULTI_RECV) < 0);
	fixture_close(&f);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, flags_change_on_one_side_only),
		OVER(ONCE, flags_are_read_and_set_apart),
		OVER(LINKS, alias_triggers_plain_calls),
		OVER(ONCE, inject_is_never_triggered),
		OVER(ONCE, alias_needs_one_side_and_its_flags),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
