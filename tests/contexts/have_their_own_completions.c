/* SPDX-License-Identifier: MIT */
/* Scalable endpoints: one name, and contexts that each have their own queues and counters. */
#include <malloc.h>
#include <stdlib.h>

#include "../support/waiting.h"

#define MAX_CONTEXTS 1024
#define MAX_OPEN 64
#define KEY 1
#define ROUNDS 200

struct context {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
};

struct fixture {
	struct node node; /* its endpoint is the scalable one */
	struct peer partner;
	fi_addr_t partner_addr, own_addr;
	size_t count;
	struct context tx[MAX_OPEN], rx[MAX_OPEN];
};

static void context_bind(struct fixture *f, struct context *c, uint64_t side, uint64_t counted)
{
	c->cq = cq_open(&f->node);
	c->cntr = node_counter(&f->node);
	assert_ok(fi_ep_bind(c->ep, &c->cq->fid, side));
	assert_ok(fi_ep_bind(c->ep, &c->cntr->fid, counted));
}

static void rx_open(struct fixture *f, size_t i)
{
	assert_ok(fi_rx_context(f->node.ep, (int)i, NULL, &f->rx[i].ep, NULL));
	context_bind(f, &f->rx[i], FI_RECV, FI_RECV | FI_REMOTE_WRITE);
}

static void context_close(struct context *c)
{
	if (!c->ep)
		return;
	assert_cq_empty(c->cq);
	CLOSE(c->ep);
	CLOSE(c->cq);
	CLOSE(c->cntr);
	c->ep = NULL;
}

/* Opens the first `count` contexts each way. With none, the endpoint is left disabled. */
static void fixture_open_some(struct fixture *f, size_t count, size_t tx_count, size_t rx_count)
{
	struct base_opts opts = { .caps = FI_NAMED_RX_CTX, .rx_ctx_bits = RX_CTX_BITS };

	*f = (struct fixture){ .count = count };
	partner_open(&f->partner, &opts);
	opts.tx_ctx_cnt = tx_count;
	opts.rx_ctx_cnt = rx_count;
	base_open(&f->node, &opts);
	assert_int_equal(f->node.info->ep_attr->rx_ctx_cnt, rx_count);
	assert_ok(fi_scalable_ep(f->node.domain, f->node.info, &f->node.ep, NULL));
	assert_ok(fi_scalable_ep_bind(f->node.ep, &f->node.av->fid, 0));
	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_tx_context(f->node.ep, (int)i, NULL, &f->tx[i].ep, NULL));
		context_bind(f, &f->tx[i], FI_TRANSMIT, FI_SEND | FI_WRITE);
		rx_open(f, i);
		assert_ok(fi_enable(f->tx[i].ep));
		assert_ok(fi_enable(f->rx[i].ep));
	}
	if (count)
		assert_ok(fi_enable(f->node.ep));
	f->partner_addr = node_insert(&f->node, &f->partner.name);
	f->own_addr = partner_learn(&f->partner, f->node.ep);
}

static void fixture_open(struct fixture *f, size_t count)
{
	fixture_open_some(f, count, count, count);
}

static void fixture_close(struct fixture *f)
{
	for (size_t i = 0; i < f->count; i++) {
		context_close(&f->tx[i]);
		context_close(&f->rx[i]);
	}
	node_close(&f->node);
	peer_exit(&f->partner);
}

static fi_addr_t context_addr(fi_addr_t addr, size_t index)
{
	return fi_rx_addr(addr, (int)index, RX_CTX_BITS);
}

static uint64_t receive(struct context *rx)
{
	uint64_t value = 0;

	assert_ok(fi_recv(rx->ep, &value, 8, NULL, FI_ADDR_UNSPEC, &value));
	assert_int_equal(expect_entry(rx->cq, &value, 0).len, 8);
	return value;
}

static int send_error(struct fixture *f, size_t index)
{
	return partner_do(&f->partner, (struct order){ .addr = context_addr(f->own_addr, index) })
		.err;
}

/* All wait as unexpected messages, so a context that looked into another's would be caught. */
static void message_reaches_the_named_context(void)
{
	struct fixture f;

	fixture_open(&f, MAX_OPEN);
	for (size_t i = MAX_OPEN; i--;)
		partner_send(&f.partner, context_addr(f.own_addr, i), 100 + i);
	for (size_t i = 0; i < MAX_OPEN; i++) {
		assert_int_equal(receive(&f.rx[i]), 100 + i);
		expect_count(f.rx[i].cntr, 1);
	}
	partner_send(&f.partner, f.own_addr, 7);
	assert_int_equal(receive(&f.rx[0]), 7);
	fixture_close(&f);
}

/* An index that was cut to 6, 8 or 11 bits would lead to a context that is open. */
static void last_context_sends_and_receives(void)
{
	struct context tx, rx;
	uint64_t value = 42;
	struct fixture f;

	fixture_open_some(&f, MAX_OPEN, MAX_CONTEXTS, MAX_CONTEXTS);
	assert_ok(fi_tx_context(f.node.ep, MAX_CONTEXTS - 1, NULL, &tx.ep, NULL));
	assert_ok(fi_rx_context(f.node.ep, MAX_CONTEXTS - 1, NULL, &rx.ep, NULL));
	context_bind(&f, &tx, FI_TRANSMIT, FI_SEND);
	context_bind(&f, &rx, FI_RECV, FI_RECV);
	assert_ok(fi_enable(tx.ep));
	assert_ok(fi_enable(rx.ep));

	assert_ok(fi_send(tx.ep, &value, 8, NULL, f.partner_addr, &value));
	expect_entry(tx.cq, &value, 0);
	assert_int_equal(partner_receive(&f.partner), 42);
	partner_send(&f.partner, context_addr(f.own_addr, MAX_CONTEXTS - 1), 7);
	assert_int_equal(receive(&rx), 7);
	for (size_t absent = MAX_OPEN; absent < 1 << RX_CTX_BITS; absent *= 2)
		assert_int_equal(send_error(&f, absent), FI_ENOCQ);
	context_close(&tx);
	context_close(&rx);
	fixture_close(&f);
}

static size_t heap_for_endpoint(struct node *node, size_t contexts)
{
	size_t before = mallinfo2().uordblks, after;
	struct fid_ep *ep;

	node->info->ep_attr->tx_ctx_cnt = node->info->ep_attr->rx_ctx_cnt = contexts;
	assert_ok(fi_scalable_ep(node->domain, node->info, &ep, NULL));
	after = mallinfo2().uordblks;
	CLOSE(ep);
	return after - before;
}

static void unopened_context_takes_a_pointer(void)
{
	struct node node;
	size_t few;

	base_open(&node, NULL);
	if (!heap_for_endpoint(&node, 2))
		skip_test("malloc is not the C library's");
	few = heap_for_endpoint(&node, 2);
	assert_in_range(heap_for_endpoint(&node, MAX_CONTEXTS), few, few + 8 * MAX_CONTEXTS + KIB);
	node_close(&node);
}

static void one_direction_is_shared_and_the_other_scalable(void)
{
	uint64_t value = 42;
	struct context own;
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct fixture f;

	fixture_open_some(&f, 0, FI_SHARED_CONTEXT, 2);
	own.ep = f.node.ep;
	assert_ok(fi_stx_context(f.node.domain, NULL, &stx, NULL));
	assert_ok(fi_srx_context(f.node.domain, NULL, &srx, NULL));
	assert_ok(fi_ep_bind(own.ep, &stx->fid, 0));
	assert_returns(fi_ep_bind(own.ep, &srx->fid, 0), -FI_EINVAL);
	assert_returns(fi_tx_context(own.ep, 0, NULL, &f.tx[0].ep, NULL), -FI_EINVAL);
	context_bind(&f, &own, FI_TRANSMIT, FI_SEND);
	rx_open(&f, 1);
	assert_ok(fi_enable(f.rx[1].ep));

	assert_ok(fi_send(own.ep, &value, 8, NULL, f.partner_addr, &value));
	expect_entry(own.cq, &value, 0);
	assert_int_equal(partner_receive(&f.partner), 42);
	partner_send(&f.partner, context_addr(f.own_addr, 1), 7);
	assert_int_equal(receive(&f.rx[1]), 7);
	context_close(&f.rx[1]);
	context_close(&own);
	f.node.ep = NULL;
	CLOSE(stx);
	CLOSE(srx);
	fixture_close(&f);
}

static void large_tagged_message_passes_between_own_contexts(void)
{
	uint8_t *sent = random_buffer(MIB), *got = random_buffer(MIB), other;
	struct fixture f;
	struct name name;
	fi_addr_t self;

	fixture_open(&f, 3);
	name = name_of(f.node.ep);
	self = node_insert(&f.node, &name);
	assert_ok(fi_trecv(f.rx[0].ep, &other, 1, NULL, FI_ADDR_UNSPEC, 5, 0, &other));
	assert_ok(fi_trecv(f.rx[2].ep, got, MIB, NULL, FI_ADDR_UNSPEC, 5, 0, got));
	assert_ok(fi_tsend(f.tx[1].ep, sent, MIB, NULL, context_addr(self, 2), 5, sent));
	assert_int_equal(expect_entry(f.rx[2].cq, got, 0).tag, 5);
	expect_entry(f.tx[1].cq, sent, 0);
	assert_bytes(got, sent, MIB);

	assert_ok(fi_cancel(&f.rx[0].ep->fid, &other));
	expect_entry(f.rx[0].cq, &other, FI_ECANCELED);
	free(sent);
	free(got);
	fixture_close(&f);
}

static void data_and_counts_reach_the_named_context(void)
{
	struct order order = { .key = KEY };
	uint64_t word = 0;
	struct fixture f;
	struct fid_mr *mr;

	fixture_open(&f, 3);
	mr = word_register(&f.node, &word, KEY);
	for (size_t i = 0; i < f.count; i++) {
		order.addr = context_addr(f.own_addr, i);
		order.value = 100 + i;
		order.verb = WRITE;
		for (size_t n = 0; n < i; n++)
			assert_ok(-partner_do(&f.partner, order).err);
		order.verb = WRITE_DATA;
		assert_ok(-partner_do(&f.partner, order).err);
		assert_int_equal(expect_entry(f.rx[i].cq, NULL, 0).data, 100 + i);
		assert_int_equal(word, 100 + i);
		expect_count(f.rx[i].cntr, i + 1);
	}
	expect_count(f.rx[0].cntr, 1);
	CLOSE(mr);
	fixture_close(&f);
}

struct lane {
	struct fixture *f;
	size_t index;
};

static void send_rounds(void *arg)
{
	struct lane *lane = arg;
	struct context *tx = &lane->f->tx[lane->index];

	for (uint64_t n = 0; n < ROUNDS; n++) {
		assert_ok(fi_tsend(tx->ep, &n, 8, NULL, lane->f->partner_addr, lane->index, lane));
		expect_entry(tx->cq, lane, 0);
	}
	expect_count(tx->cntr, ROUNDS);
}

static void each_thread_sends_on_its_own_context(void)
{
	struct task tasks[4];
	struct lane lanes[COUNT_OF(tasks)];
	struct fixture f;

	fixture_open(&f, COUNT_OF(tasks));
	for (size_t i = 0; i < f.count; i++) {
		lanes[i] = (struct lane){ &f, i };
		task_start(&tasks[i], send_rounds, &lanes[i]);
	}
	for (size_t n = 0; n < ROUNDS * f.count; n++) {
		struct order order = { .verb = TRECV, .key = n % f.count };

		order = partner_do(&f.partner, order);
		assert_int_equal(order.value, n / f.count);
		assert_int_equal(order.source, f.own_addr);
	}
	for (size_t i = 0; i < f.count; i++)
		task_join(&tasks[i]);
	fixture_close(&f);
}

static void absent_context_fails_the_sender(void)
{
	struct order data = { .verb = WRITE_DATA, .key = KEY };
	uint64_t word = 0, posted;
	struct fid_mr *mr;
	struct fixture f;

	fixture_open(&f, 2);
	mr = word_register(&f.node, &word, KEY);
	assert_int_equal(send_error(&f, 2), FI_ENOCQ);

	/* Closed with a receive and an unexpected message, which the next one must not inherit. */
	assert_ok(fi_trecv(f.rx[1].ep, &posted, 8, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	assert_int_equal(send_error(&f, 1), 0);
	context_close(&f.rx[1]);
	assert_int_equal(send_error(&f, 1), FI_ENOCQ);
	data.addr = context_addr(f.own_addr, 1);
	assert_int_equal(partner_do(&f.partner, data).err, FI_ENOCQ);

	rx_open(&f, 1);
	assert_int_equal(send_error(&f, 1), FI_ENOCQ);
	assert_ok(fi_enable(f.rx[1].ep));
	partner_send(&f.partner, data.addr, 42);
	assert_int_equal(receive(&f.rx[1]), 42);
	CLOSE(mr);
	fixture_close(&f);
}

static void context_waits_for_its_operations_to_close(void)
{
	uint64_t value = 42;
	struct fixture f;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	fixture_open(&f, 2);
	partner_send(&f.partner, f.own_addr, 1);
	assert_ok(fi_send(f.tx[0].ep, &value, 8, NULL, f.partner_addr, NULL));
	expect_entry(f.tx[0].cq, NULL, 0);
	assert_int_equal(partner_receive(&f.partner), 42);

	peer_stop(&f.partner);
	assert_ok(fi_send(f.tx[1].ep, &value, 8, NULL, f.partner_addr, &value));
	context_close(&f.tx[0]);
	assert_busy(f.tx[1].ep);
	peer_continue(&f.partner);
	expect_entry(f.tx[1].cq, &value, 0);
	assert_int_equal(partner_receive(&f.partner), 42);

	assert_ok(fi_inject(f.tx[1].ep, &value, 8, f.partner_addr));
	context_close(&f.tx[1]);
	assert_int_equal(partner_receive(&f.partner), 42);
	fixture_close(&f);
}

static void parent_closes_last(void)
{
	struct fixture f;

	fixture_open(&f, 2);
	for (size_t i = 0; i < 4; i++) {
		struct context *c = i == 0 || i == 3 ? &f.tx[i / 2] : &f.rx[2 - i];

		assert_busy(f.node.ep);
		assert_busy(c->cq);
		assert_busy(c->cntr);
		context_close(c);
	}
	assert_busy(f.node.av);
	fixture_close(&f);
}

static void misuse_is_refused(void)
{
	struct fi_info *info;
	struct fid_ep *ep;
	struct fixture f;
	uint64_t word = 0;

	fixture_open(&f, 2);
	assert_returns(fi_tx_context(f.node.ep, 2, NULL, &ep, NULL), -FI_EINVAL);
	assert_returns(fi_rx_context(f.node.ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	assert_true(fi_tx_context(f.node.ep, 0, NULL, &ep, NULL) < 0);
	assert_true(fi_rx_context(f.node.ep, 1, NULL, &ep, NULL) < 0);
	assert_true(fi_rx_context(f.tx[0].ep, 0, NULL, &ep, NULL) < 0);
	assert_true(fi_send(f.rx[0].ep, &word, 8, NULL, f.partner_addr, NULL) < 0);
	assert_true(fi_recv(f.tx[0].ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL) < 0);
	assert_true(fi_send(f.node.ep, &word, 8, NULL, f.partner_addr, NULL) < 0);
	assert_true(fi_recv(f.node.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL) < 0);
	assert_returns(fi_send(f.tx[0].ep, &word, 8, NULL, context_addr(9, 1), NULL),
		       -FI_EADDRNOTAVAIL);

	assert_int_equal(f.node.info->domain_attr->max_ep_tx_ctx, MAX_CONTEXTS);
	assert_int_equal(f.node.info->domain_attr->max_ep_rx_ctx, MAX_CONTEXTS);
	f.node.info->ep_attr->rx_ctx_cnt = MAX_CONTEXTS + 1;
	assert_returns(fi_getinfo(API_VERSION, NULL, NULL, 0, f.node.info, &info), -FI_ENODATA);
	assert_returns(fi_scalable_ep(f.node.domain, f.node.info, &ep, NULL), -FI_EINVAL);
	fixture_close(&f);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, message_reaches_the_named_context),
		OVER(LINKS, last_context_sends_and_receives),
		OVER(ONCE, unopened_context_takes_a_pointer),
		OVER(ONCE, one_direction_is_shared_and_the_other_scalable),
		OVER(ONCE, large_tagged_message_passes_between_own_contexts),
		OVER(LINKS, data_and_counts_reach_the_named_context),
		OVER(LINKS, each_thread_sends_on_its_own_context),
		OVER(LINKS, absent_context_fails_the_sender),
		OVER(LINKS, context_waits_for_its_operations_to_close),
		OVER(ONCE, parent_closes_last),
		OVER(ONCE, misuse_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
