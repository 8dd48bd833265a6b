/* SPDX-License-Identifier: MIT */
/* The orders of calls that stock providers allow, and on which OpenSHMEM and others rely. */
#include <limits.h>
#include <netinet/in.h>

#include "../support/waiting.h"

#define KEY 1

/* An endpoint with nothing bound, and a partner that knows its name. */
struct fixture {
	struct node node;
	struct peer partner;
	struct fid_ep *ep;
	fi_addr_t partner_addr, own_addr;
};

static void fixture_open(struct fixture *f)
{
	partner_open(&f->partner, NULL);
	base_open(&f->node, &(struct base_opts){ .caps = FI_DIRECTED_RECV });
	assert_ok(fi_endpoint(f->node.domain, f->node.info, &f->node.ep, NULL));
	f->ep = f->node.ep;
	f->node.tx_cq = cq_open(&f->node);
	f->node.rx_cq = cq_open(&f->node);
	f->partner_addr = node_insert(&f->node, &f->partner.name);
	f->own_addr = partner_learn(&f->partner, f->ep);
}

static void bind_all(struct fixture *f)
{
	assert_ok(fi_ep_bind(f->ep, &f->node.av->fid, 0));
	assert_ok(fi_ep_bind(f->ep, &f->node.tx_cq->fid, FI_TRANSMIT));
	assert_ok(fi_ep_bind(f->ep, &f->node.rx_cq->fid, FI_RECV));
}

static void fixture_enable(struct fixture *f)
{
	fixture_open(f);
	bind_all(f);
	assert_ok(fi_enable(f->ep));
}

static void fixture_close(struct fixture *f)
{
	node_close(&f->node);
	peer_exit(&f->partner);
}

static void assert_exchanges(struct fixture *f, struct fid_ep *tx, struct fid_ep *rx)
{
	uint64_t value = 42;

	assert_ok(fi_send(tx, &value, 8, NULL, f->partner_addr, tx));
	expect_entry(f->node.tx_cq, tx, 0);
	assert_int_equal(partner_receive(&f->partner), 42);
	assert_ok(fi_recv(rx, &value, 8, NULL, FI_ADDR_UNSPEC, rx));
	partner_send(&f->partner, f->own_addr, 7);
	expect_entry(f->node.rx_cq, rx, 0);
	assert_int_equal(value, 7);
}

static void partner_writes(struct fixture *f, enum verb verb, uint64_t value)
{
	struct order order = { .verb = verb, .addr = f->own_addr, .value = value, .key = KEY };

	assert_ok(-partner_do(&f->partner, order).err);
}

/*
 * Reading the statistics takes the domain's mutex. That puts the load between its thread's writes,
 * for ThreadSanitizer, which cannot see the order that passes through the partner.
 */
static void assert_written(struct fixture *f, const uint64_t *word, uint64_t value)
{
	assert_int_equal(stat_of(&f->node, "errors"), 0);
	assert_int_equal(*word, value);
	assert_int_equal(stat_of(&f->node, "errors"), 0);
}

/* The writes before the bind have taken the local path. */
static void late_counters_count_what_follows(void)
{
	uint64_t word = 0;
	struct pair p;

	config_use(&configs[CONFIG_MAPPED]);
	pair_open(&p, 8, NULL);
	for (int i = 0; i < 3; i++)
		pair_write(&p, 0, 8);
	p.origin.writes = node_counter(&p.origin);
	p.origin.reads = node_counter(&p.origin);
	assert_ok(fi_ep_bind(p.ep, &p.origin.writes->fid, FI_WRITE));
	assert_ok(fi_ep_bind(p.ep, &p.origin.reads->fid, FI_READ));
	for (int i = 0; i < 3; i++)
		pair_write(&p, 0, 8);
	assert_ok(fi_read(p.ep, &word, 8, NULL, p.addr, 0, p.key, NULL));
	await(&p.origin, 1);
	expect_count(p.origin.writes, 3);
	expect_count(p.origin.reads, 1);
	pair_close(&p);
}

struct writer {
	struct pair *pair;
	atomic_bool stop;
	atomic_ulong done;
};

static void write_until_stopped(void *arg)
{
	struct writer *writer = arg;

	for (; !writer->stop; writer->done++)
		pair_write(writer->pair, 0, 8);
}

static void counter_is_bound_while_a_thread_writes(void)
{
	struct pair p;
	struct writer writer = { .pair = &p };
	uint64_t before, after;
	struct task task;

	config_use(&configs[CONFIG_MAPPED]);
	pair_open(&p, 8, NULL);
	p.origin.writes = node_counter(&p.origin);
	task_start(&task, write_until_stopped, &writer);
	while ((before = writer.done) < 10)
		sleep_ms(1);
	assert_ok(fi_ep_bind(p.ep, &p.origin.writes->fid, FI_WRITE));
	after = writer.done + 1;
	assert_ok(fi_cntr_wait(p.origin.writes, 10, -1));
	writer.stop = true;
	task_join(&task);
	assert_in_range(fi_cntr_read(p.origin.writes), writer.done - after, writer.done - before);
	pair_close(&p);
}

static void late_remote_counter_counts(void)
{
	struct fixture f;
	struct fid_mr *mr;
	uint64_t word;

	fixture_enable(&f);
	mr = word_register(&f.node, &word, KEY);
	f.node.remote_writes = node_counter(&f.node);
	assert_ok(fi_ep_bind(f.ep, &f.node.remote_writes->fid, FI_REMOTE_WRITE));
	for (uint64_t i = 1; i <= 3; i++) {
		partner_writes(&f, WRITE, i);
		expect_count(f.node.remote_writes, i);
	}
	CLOSE(mr);
	fixture_close(&f);
}

/* By then a local partner has a handle that it uses without the mutex. */
static void remote_counter_counts_a_peer_that_was_met(void)
{
	struct fixture f;
	struct fid_mr *mr;
	uint64_t word;

	fixture_enable(&f);
	mr = word_register(&f.node, &word, KEY);
	for (uint64_t i = 1; i <= 3; i++)
		partner_writes(&f, WRITE, i);
	f.node.remote_writes = node_counter(&f.node);
	assert_ok(fi_ep_bind(f.ep, &f.node.remote_writes->fid, FI_REMOTE_WRITE));
	for (uint64_t i = 1; i <= 3; i++) {
		partner_writes(&f, WRITE, 10 + i);
		expect_count(f.node.remote_writes, i);
		assert_written(&f, &word, 10 + i);
	}
	CLOSE(mr);
	fixture_close(&f);
}

/* The endpoint is its own peer, whose handle has been used often. */
static void remote_counter_revokes_a_handle(void)
{
	uint64_t word = 0;
	struct node node;
	struct fid_mr *mr;
	struct name name;
	fi_addr_t self;

	node_open(&node, NULL);
	mr = word_register(&node, &word, KEY);
	name = name_of(node.ep);
	self = node_insert(&node, &name);
	for (int round = 0; round < 2; round++) {
		if (round) {
			node.remote_writes = node_counter(&node);
			assert_ok(fi_ep_bind(node.ep, &node.remote_writes->fid,
					     FI_REMOTE_READ | FI_REMOTE_WRITE));
		}
		for (uint64_t i = 0; i < 1000; i++) {
			uint64_t value = 0;

			assert_ok(fi_write(node.ep, &i, 8, NULL, self, 0, KEY, NULL));
			await(&node, 1);
			assert_ok(fi_read(node.ep, &value, 8, NULL, self, 0, KEY, NULL));
			await(&node, 1);
			assert_int_equal(value, i);
		}
	}
	expect_count(node.remote_writes, 2000);
	CLOSE(mr);
	node_close(&node);
}

static void everything_is_bound_after_enabling(void)
{
	struct fixture f;
	struct fid_mr *mr;
	uint64_t word = 0;

	fixture_open(&f);
	assert_ok(fi_enable(f.ep));
	mr = word_register(&f.node, &word, KEY);
	partner_writes(&f, WRITE, 1);
	assert_written(&f, &word, 1);
	assert_returns(fi_inject(f.ep, &word, 8, f.partner_addr), -FI_ENOAV);

	assert_ok(fi_ep_bind(f.ep, &f.node.rx_cq->fid, FI_RECV));
	partner_writes(&f, WRITE_DATA, 2);
	assert_int_equal(expect_entry(f.node.rx_cq, NULL, 0).data, 2);
	bind_all(&f);
	assert_exchanges(&f, f.ep, f.ep);
	CLOSE(mr);
	fixture_close(&f);
}

/* Everything closes at the end, so none of these has counted twice. */
static void repeated_calls_change_nothing(void)
{
	struct fid_eq *eq;
	struct fixture f;
	struct fid_mr *mr;
	uint64_t word;

	fixture_open(&f);
	eq = eq_open(&f.node, 0);
	mr = word_register(&f.node, &word, KEY);
	f.node.sends = node_counter(&f.node);
	f.node.remote_writes = node_counter(&f.node);
	for (int i = 0; i < 2; i++) {
		bind_all(&f);
		assert_ok(fi_ep_bind(f.ep, &f.node.rx_cq->fid, 0));
		assert_ok(fi_ep_bind(f.ep, &eq->fid, 0));
		assert_ok(fi_ep_bind(f.ep, &f.node.sends->fid, FI_SEND));
		assert_ok(fi_ep_bind(f.ep, &mr->fid, FI_REMOTE_WRITE));
		assert_ok(fi_mr_bind(mr, &f.node.remote_writes->fid, FI_REMOTE_WRITE));
		assert_ok(fi_enable(f.ep));
	}
	assert_returns(fi_ep_bind(f.ep, &f.node.rx_cq->fid, FI_TRANSMIT), -FI_EINVAL);
	assert_returns(fi_ep_bind(f.ep, &f.node.remote_writes->fid, FI_SEND), -FI_EINVAL);
	assert_exchanges(&f, f.ep, f.ep);
	partner_writes(&f, WRITE, 1);
	expect_count(f.node.sends, 1);
	expect_count(f.node.remote_writes, 1);
	CLOSE(mr);
	CLOSE(f.ep);
	f.node.ep = NULL;
	CLOSE(eq);
	fixture_close(&f);
}

static void receive_is_posted_before_enabling(void)
{
	struct fixture f;
	uint64_t word = 0;

	fixture_open(&f);
	bind_all(&f);
	assert_ok(fi_recv(f.ep, &word, 8, NULL, f.partner_addr, &word));
	f.node.remote_writes = node_counter(&f.node);
	assert_ok(fi_ep_bind(f.ep, &f.node.remote_writes->fid, FI_REMOTE_WRITE));
	assert_ok(fi_enable(f.ep));
	partner_send(&f.partner, f.own_addr, 7);
	expect_entry(f.node.rx_cq, &word, 0);
	assert_int_equal(word, 7);
	fixture_close(&f);
}

static void shared_contexts_come_late_and_an_alias_early(void)
{
	struct fid_ep *alias = NULL, *srx;
	struct fid_stx *stx;
	struct fixture f;

	fixture_open(&f);
	assert_ok(fi_ep_alias(f.ep, &alias, FI_TRANSMIT));
	bind_all(&f);
	assert_ok(fi_enable(f.ep));
	assert_ok(fi_stx_context(f.node.domain, NULL, &stx, NULL));
	assert_ok(fi_srx_context(f.node.domain, NULL, &srx, NULL));
	assert_ok(fi_ep_bind(f.ep, &stx->fid, 0));
	assert_ok(fi_ep_bind(f.ep, &srx->fid, 0));
	assert_exchanges(&f, f.ep, srx);
	CLOSE(stx);
	assert_exchanges(&f, alias, alias);
	CLOSE(alias);
	CLOSE(f.ep);
	f.node.ep = NULL;
	CLOSE(srx);
	fixture_close(&f);
}

static void shared_receive_context_closes_first(void)
{
	struct fid_ep *alias = NULL, *srx;
	uint64_t dropped = 0;
	struct fixture f;

	fixture_enable(&f);
	assert_ok(fi_ep_alias(f.ep, &alias, FI_RECV));
	assert_ok(fi_srx_context(f.node.domain, NULL, &srx, NULL));
	assert_ok(fi_ep_bind(f.ep, &srx->fid, 0));
	assert_exchanges(&f, f.ep, srx);
	assert_ok(fi_recv(srx, &dropped, 8, NULL, FI_ADDR_UNSPEC, NULL));
	CLOSE(srx);
	assert_exchanges(&f, f.ep, f.ep);
	assert_exchanges(&f, f.ep, alias);
	assert_int_equal(dropped, 0);
	assert_cq_empty(f.node.rx_cq);
	CLOSE(alias);
	fixture_close(&f);
}

static struct sockaddr_in address_of(struct fid_ep *ep)
{
	struct sockaddr_in address;

	assert_ok(fi_getname(&ep->fid, &address, &(size_t){ sizeof(address) }));
	return address;
}

static void name_is_set_before_enabling(void)
{
	const struct base_opts opts = { .addr_format = FI_SOCKADDR_IN };
	struct sockaddr_in wanted = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1) }, got;
	struct fid_ep *rival;
	struct fixture f;

	partner_open(&f.partner, &opts);
	base_open(&f.node, &opts);
	f.node.tx_cq = cq_open(&f.node);
	f.node.rx_cq = cq_open(&f.node);
	f.ep = f.node.ep = ep_open(&f.node, f.node.tx_cq, f.node.rx_cq);
	assert_ok(fi_setname(&f.ep->fid, &wanted, sizeof(wanted)));
	got = address_of(f.ep);
	assert_int_equal(got.sin_addr.s_addr, wanted.sin_addr.s_addr);
	assert_ok(fi_setname(&f.ep->fid, &got, sizeof(got)));
	assert_int_equal(address_of(f.ep).sin_port, got.sin_port);

	rival = ep_open(&f.node, NULL, NULL);
	assert_returns(fi_setname(&rival->fid, &got, sizeof(got)), -FI_EADDRINUSE);
	assert_returns(fi_setname(&rival->fid, &got, 1), -FI_EINVAL);
	CLOSE(rival);

	assert_ok(fi_enable(f.ep));
	assert_returns(fi_setname(&f.ep->fid, &wanted, sizeof(wanted)), -FI_EOPBADSTATE);
	f.own_addr = partner_learn(&f.partner, f.ep);
	partner_send(&f.partner, f.own_addr, 7);
	assert_ok(fi_recv(f.ep, &wanted, 8, NULL, FI_ADDR_UNSPEC, f.ep));
	assert_int_equal(expect_entry(f.node.rx_cq, f.ep, 0).len, 8);
	fixture_close(&f);
}

static struct fid_ptrma_win *window_open(struct node *node)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .key = KEY, .len = 8 };
	const struct name name = name_of(node->ep);
	struct fid_ptrma_win *win = NULL;

	node_insert(node, &name);
	assert_ok(fi_ptrma_win_open(node->ep, &attr, &win, NULL));
	return win;
}

static void context_takes_a_counter_after_enabling(void)
{
	struct fid_ptrma_win *win;
	struct fid_ep *tx;
	struct fixture f;
	uint64_t word = 0;

	fixture_open(&f);
	CLOSE(f.ep);
	assert_ok(fi_scalable_ep(f.node.domain, f.node.info, &f.node.ep, NULL));
	assert_ok(fi_tx_context(f.node.ep, 0, NULL, &tx, NULL));
	assert_ok(fi_enable(tx));
	assert_ok(fi_scalable_ep_bind(f.node.ep, &f.node.av->fid, 0));
	win = window_open(&f.node);
	f.node.sends = node_counter(&f.node);
	assert_ok(fi_ep_bind(tx, &f.node.sends->fid, FI_SEND));
	CLOSE(win);
	assert_ok(fi_send(tx, &word, 8, NULL, f.partner_addr, NULL));
	expect_count(f.node.sends, 1);
	CLOSE(tx);
	fixture_close(&f);
}

static void expect_sent_and_received(struct fixture *f, struct fid_ep *tx, struct fid_ep *rx,
				     uint64_t count)
{
	assert_exchanges(f, tx, rx);
	expect_count(f->node.sends, count);
	expect_count(f->node.receives, count);
}

/* Context 0 of each direction is enabled before the binds, and then opened anew after them. */
static void contexts_take_what_is_bound_to_their_endpoint(void)
{
	struct fid_ep *tx, *rx;
	struct fid_cq *own_cq;
	struct fixture f;

	fixture_open(&f);
	CLOSE(f.ep);
	assert_ok(fi_scalable_ep(f.node.domain, f.node.info, &f.node.ep, NULL));
	f.ep = f.node.ep;
	f.own_addr = partner_learn(&f.partner, f.ep);
	f.node.sends = node_counter(&f.node);
	f.node.receives = node_counter(&f.node);
	for (uint64_t round = 1; round <= 2; round++) {
		assert_ok(fi_tx_context(f.ep, 0, NULL, &tx, NULL));
		assert_ok(fi_rx_context(f.ep, 0, NULL, &rx, NULL));
		assert_ok(fi_enable(tx));
		assert_ok(fi_enable(rx));
		if (round == 1) {
			bind_all(&f);
			assert_ok(fi_scalable_ep_bind(f.ep, &f.node.sends->fid, FI_SEND));
			assert_ok(fi_scalable_ep_bind(f.ep, &f.node.receives->fid, FI_RECV));
		}
		expect_sent_and_received(&f, tx, rx, round);
		CLOSE(tx);
		CLOSE(rx);
	}

	own_cq = cq_open(&f.node);
	assert_ok(fi_tx_context(f.ep, 0, NULL, &tx, NULL));
	assert_ok(fi_ep_bind(tx, &own_cq->fid, FI_TRANSMIT));
	assert_ok(fi_enable(tx));
	assert_ok(fi_send(tx, NULL, 0, NULL, f.partner_addr, tx));
	expect_entry(own_cq, tx, 0);
	expect_count(f.node.sends, 3);
	assert_cq_empty(f.node.tx_cq);
	CLOSE(tx);
	CLOSE(own_cq);
	fixture_close(&f);
}

static void counter_closes_before_its_regions(void)
{
	struct fid_cntr *cntr;
	struct fid_mr *mr, *idle;
	struct fixture f;
	uint64_t word;

	fixture_enable(&f);
	mr = word_register(&f.node, &word, KEY);
	idle = word_register(&f.node, &word, KEY + 1);
	for (uint64_t round = 0; round < 2; round++) {
		cntr = node_counter(&f.node);
		assert_ok(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
		assert_ok(fi_mr_bind(idle, &cntr->fid, FI_REMOTE_WRITE));
		partner_writes(&f, WRITE, 1);
		expect_count(cntr, 1);
		CLOSE(cntr);
		partner_writes(&f, WRITE, 2);
		assert_written(&f, &word, 2);
	}
	CLOSE(mr);
	CLOSE(idle);
	fixture_close(&f);
}

/* The registration has an event, which nobody can read. */
static void event_queue_closes_before_its_domain(void)
{
	struct fid_eq *eq;
	struct fixture f;
	struct fid_mr *mr;
	uint64_t word;

	fixture_enable(&f);
	eq = eq_open(&f.node, 0);
	assert_ok(fi_domain_bind(f.node.domain, &eq->fid, FI_REG_MR));
	CLOSE(eq);
	mr = word_register(&f.node, &word, KEY);
	partner_writes(&f, WRITE, 1);
	assert_written(&f, &word, 1);
	CLOSE(mr);
	fixture_close(&f);
}

static void region_takes_any_access_bits(void)
{
	struct order write = { .verb = WRITE, .value = 1, .key = KEY };
	struct fid_mr *mr, *local[2];
	uint64_t word = 0;
	struct fixture f;

	fixture_enable(&f);
	write.addr = f.own_addr;
	assert_ok(fi_mr_reg(f.node.domain, &word, 8, ~(uint64_t)FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			    NULL));
	assert_int_equal(partner_do(&f.partner, write).err, FI_EACCES);
	CLOSE(mr);

	for (size_t i = 0; i < COUNT_OF(local); i++)
		assert_ok(fi_mr_reg(f.node.domain, &word, 8, FI_SEND, 0, 0, 0, &local[i], NULL));
	write.key = 0;
	assert_ok(fi_mr_reg(f.node.domain, &word, 8, FI_RMA | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	assert_ok(-partner_do(&f.partner, write).err);
	assert_written(&f, &word, 1);
	CLOSE(mr);
	CLOSE(local[0]);
	CLOSE(local[1]);
	fixture_close(&f);
}

static void raw_key_reaches_its_region(void)
{
	struct order write = { .verb = WRITE, .value = 7 };
	uint64_t word = 0, base = 1;
	struct fixture f;
	struct fid_mr *mr;
	uint8_t raw[16];
	size_t size = 0;

	fixture_enable(&f);
	mr = word_register(&f.node, &word, UINT64_C(0x0102030405060708));
	assert_returns(fi_mr_raw_attr(mr, &base, NULL, &size, 0), -FI_ETOOSMALL);
	assert_int_equal(size, f.node.info->domain_attr->mr_key_size);
	assert_ok(fi_mr_raw_attr(mr, &base, raw, &size, 0));
	assert_int_equal(base, 0);
	assert_returns(fi_mr_map_raw(f.node.domain, base, raw, 4, &write.key, 0), -FI_EINVAL);
	assert_ok(fi_mr_map_raw(f.node.domain, base, raw, size, &write.key, 0));
	write.addr = f.own_addr;
	assert_ok(-partner_do(&f.partner, write).err);
	assert_written(&f, &word, 7);
	assert_ok(fi_mr_unmap_key(f.node.domain, write.key));
	CLOSE(mr);
	fixture_close(&f);
}

static void limits_and_defaults_suit_careless_callers(void)
{
	uint64_t flags = FI_WRITE;
	struct fi_atomic_attr attr;
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct node node;
	size_t count;

	node_open(&node, NULL);
	assert_ok(fi_atomicvalid(node.ep, FI_INT32, FI_SUM, &count));
	assert_int_equal(count, INT_MAX);
	assert_ok(fi_query_atomic(node.domain, FI_INT8, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
	assert_int_equal(attr.count, INT_MAX);

	assert_ok(fi_cq_open(node.domain, NULL, &cq, NULL));
	assert_cq_empty(cq);
	assert_ok(fi_cntr_open(node.domain, NULL, &cntr, NULL));
	assert_returns(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	assert_ok(fi_control(&cntr->fid, FI_GETOPSFLAG, &flags));
	assert_int_equal(flags, 0);
	assert_ok(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags));
	CLOSE(cntr);
	CLOSE(cq);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, late_counters_count_what_follows),
		OVER(ONCE, counter_is_bound_while_a_thread_writes),
		OVER(LINKS, late_remote_counter_counts),
		OVER(LINKS, remote_counter_counts_a_peer_that_was_met),
		OVER(ONCE, remote_counter_revokes_a_handle),
		OVER(LINKS, everything_is_bound_after_enabling),
		OVER(ONCE, repeated_calls_change_nothing),
		OVER(ONCE, receive_is_posted_before_enabling),
		OVER(ONCE, shared_contexts_come_late_and_an_alias_early),
		OVER(LINKS, shared_receive_context_closes_first),
		OVER(LINKS, name_is_set_before_enabling),
		OVER(ONCE, context_takes_a_counter_after_enabling),
		OVER(ONCE, contexts_take_what_is_bound_to_their_endpoint),
		OVER(LINKS, counter_closes_before_its_regions),
		OVER(ONCE, event_queue_closes_before_its_domain),
		OVER(LINKS, region_takes_any_access_bits),
		OVER(ONCE, raw_key_reaches_its_region),
		OVER(ONCE, limits_and_defaults_suit_careless_callers),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
