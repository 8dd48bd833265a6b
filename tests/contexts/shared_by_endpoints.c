/* SPDX-License-Identifier: MIT */
/* Endpoints that share a transmit and a receive context. */
#include <stdlib.h>
#include <string.h>

#include "../support/partner.h"

#define MEMBERS 3

struct member {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	fi_addr_t addr; /* at the partner */
};

struct fixture {
	struct node node;
	struct peer partner;
	fi_addr_t partner_addr;
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct member members[MEMBERS];
};

static void member_open(struct fixture *f, struct member *m)
{
	m->cq = cq_open(&f->node);
	m->cntr = node_counter(&f->node);
	m->ep = ep_open(&f->node, m->cq, m->cq);
	assert_ok(fi_ep_bind(m->ep, &m->cntr->fid, FI_SEND | FI_RECV));
	assert_ok(fi_ep_bind(m->ep, &f->stx->fid, 0));
	assert_ok(fi_ep_bind(m->ep, &f->srx->fid, 0));
	assert_ok(fi_enable(m->ep));
	m->addr = partner_learn(&f->partner, m->ep);
}

static void member_close(struct member *m)
{
	if (!m->ep)
		return;
	assert_cq_empty(m->cq);
	CLOSE(m->ep);
	CLOSE(m->cq);
	CLOSE(m->cntr);
	m->ep = NULL;
}

static void contexts_open(struct fixture *f)
{
	*f = (struct fixture){ 0 };
	partner_open(&f->partner, NULL);
	base_open(&f->node, &(struct base_opts){ .caps = FI_DIRECTED_RECV | FI_MULTI_RECV,
						 .tx_ctx_cnt = FI_SHARED_CONTEXT,
						 .rx_ctx_cnt = FI_SHARED_CONTEXT });
	assert_ok(fi_stx_context(f->node.domain, f->node.info->tx_attr, &f->stx, NULL));
	assert_ok(fi_srx_context(f->node.domain, f->node.info->rx_attr, &f->srx, NULL));
	f->partner_addr = node_insert(&f->node, &f->partner.name);
}

static void fixture_open(struct fixture *f)
{
	contexts_open(f);
	for (size_t i = 0; i < MEMBERS; i++)
		member_open(f, &f->members[i]);
}

static void fixture_close(struct fixture *f)
{
	for (size_t i = 0; i < MEMBERS; i++)
		member_close(&f->members[i]);
	CLOSE(f->stx);
	CLOSE(f->srx);
	node_close(&f->node);
	peer_exit(&f->partner);
}

static void post(struct fid_ep *ep, uint64_t *word)
{
	assert_ok(fi_recv(ep, word, 8, NULL, FI_ADDR_UNSPEC, word));
}

static void sends_keep_their_endpoint(void)
{
	struct fixture f;

	fixture_open(&f);
	for (uint64_t i = 0; i < MEMBERS; i++) {
		struct member *m = &f.members[i];
		struct order got;

		assert_ok(fi_send(m->ep, &i, 8, NULL, f.partner_addr, m));
		expect_entry(m->cq, m, 0);
		expect_count(m->cntr, 1);
		got = partner_do(&f.partner, (struct order){ .verb = RECV });
		assert_int_equal(got.value, i);
		assert_int_equal(got.source, m->addr);
	}
	fixture_close(&f);
}

static void receives_complete_where_the_message_arrived(void)
{
	uint64_t words[2 * MEMBERS];
	struct fixture f;

	fixture_open(&f);
	for (size_t i = 0; i < COUNT_OF(words); i++)
		post(i % 2 ? f.members[0].ep : f.srx, &words[i]);
	for (size_t i = 0; i < COUNT_OF(words); i++) {
		struct member *m = &f.members[MEMBERS - 1 - i % MEMBERS];

		partner_send(&f.partner, m->addr, 100 + i);
		expect_entry(m->cq, &words[i], 0);
		assert_int_equal(words[i], 100 + i);
		expect_count(m->cntr, i / MEMBERS + 1);
	}
	fixture_close(&f);
}

static void unexpected_messages_wait_in_one_queue(void)
{
	struct fi_cq_tagged_entry entry;
	struct fixture f;
	fi_addr_t source;
	uint64_t word;

	fixture_open(&f);
	for (size_t i = MEMBERS; i--;)
		partner_send(&f.partner, f.members[i].addr, 100 + i);
	for (size_t i = MEMBERS; i--;) {
		assert_ok(fi_recv(f.srx, &word, 8, NULL, f.partner_addr, &word));
		assert_returns(fi_cq_sreadfrom(f.members[i].cq, &entry, 1, &source, NULL, -1), 1);
		assert_int_equal(word, 100 + i);
		assert_int_equal(source, f.partner_addr);
	}
	fixture_close(&f);
}

/* The message behind it shows that the large one has been announced. */
static void do_announce(struct node *node, void *addr)
{
	static uint8_t large[MIB];

	memset(large, 'm', MIB);
	assert_ok(fi_tsend(node->ep, large, MIB, NULL, *(fi_addr_t *)addr, 5, large));
	assert_ok(fi_inject(node->ep, large, 8, *(fi_addr_t *)addr));
}

static void announce_large(struct fixture *f, struct member *m)
{
	uint64_t word;

	post(f->srx, &word);
	peer_call(&f->partner, do_announce, &m->addr, sizeof(m->addr));
	expect_entry(m->cq, &word, 0);
}

static void do_outcome(struct node *node, void *err)
{
	*(int *)err = cq_next(node->tx_cq, &(struct fi_cq_err_entry){ 0 });
}

static int outcome_of_large(struct fixture *f)
{
	int err = 0;

	peer_call(&f->partner, do_outcome, &err, sizeof(err));
	return err;
}

static void rendezvous_is_read_through_its_endpoint(void)
{
	static uint8_t got[MIB], expected[MIB];
	struct fixture f;

	fixture_open(&f);
	announce_large(&f, &f.members[2]);
	assert_ok(fi_trecv(f.srx, got, MIB, NULL, FI_ADDR_UNSPEC, 5, 0, got));
	assert_int_equal(expect_entry(f.members[2].cq, got, 0).len, MIB);
	memset(expected, 'm', MIB);
	assert_bytes(got, expected, MIB);
	assert_int_equal(outcome_of_large(&f), 0);
	fixture_close(&f);
}

static void multi_receive_buffer_serves_all(void)
{
	uint64_t words[64];
	struct iovec iov = { words, sizeof(words) };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, words, 0 };
	struct fixture f;

	fixture_open(&f);
	assert_ok(fi_recvmsg(f.srx, &msg, FI_MULTI_RECV | FI_COMPLETION));
	for (size_t i = 0; i < MEMBERS; i++) {
		partner_send(&f.partner, f.members[i].addr, 100 + i);
		assert_ptr_equal(expect_entry(f.members[i].cq, words, 0).buf, &words[i]);
		assert_int_equal(words[i], 100 + i);
	}
	fixture_close(&f);
}

static void assert_failures_go_to(struct fixture *f, struct fid_cq *cq)
{
	struct fi_msg_tagged peek = { .addr = FI_ADDR_UNSPEC, .tag = 5, .context = f };
	uint64_t word;

	post(f->srx, &word);
	assert_ok(fi_cancel(&f->srx->fid, &word));
	expect_entry(cq, &word, FI_ECANCELED);
	assert_ok(fi_trecvmsg(f->srx, &peek, FI_PEEK | FI_COMPLETION));
	expect_entry(cq, f, FI_ENOMSG);
}

static void failures_go_to_the_first_endpoint(void)
{
	struct fixture f;

	fixture_open(&f);
	assert_failures_go_to(&f, f.members[0].cq);
	member_close(&f.members[0]);
	assert_failures_go_to(&f, f.members[1].cq);
	fixture_close(&f);
}

static void failures_go_to_the_contexts_own_cq(void)
{
	struct fixture f;
	uint64_t word;

	contexts_open(&f);
	f.node.rx_cq = cq_open(&f.node);
	assert_ok(fi_ep_bind(f.srx, &f.node.rx_cq->fid, FI_RECV));
	assert_busy(f.node.rx_cq);
	assert_failures_go_to(&f, f.node.rx_cq);

	post(f.srx, &word);
	member_open(&f, &f.members[0]);
	partner_send(&f.partner, f.members[0].addr, 42);
	expect_entry(f.members[0].cq, &word, 0);
	assert_int_equal(word, 42);
	assert_failures_go_to(&f, f.node.rx_cq);
	fixture_close(&f);
}

/* Its messages have no CQ left to complete on, but the receives are the context's. */
static void endpoint_leaves_with_its_messages_only(void)
{
	struct order order = { .verb = TSEND, .value = 1, .key = 5 };
	uint64_t word = 0, tagged = 0;
	struct fixture f;

	fixture_open(&f);
	announce_large(&f, &f.members[0]);
	order.addr = f.members[0].addr;
	assert_ok(-partner_do(&f.partner, order).err);
	post(f.members[0].ep, &word);
	member_close(&f.members[0]);
	assert_int_equal(outcome_of_large(&f), FI_ECONNRESET);

	assert_ok(fi_trecv(f.srx, &tagged, 8, NULL, FI_ADDR_UNSPEC, 5, 0, &tagged));
	order.addr = f.members[1].addr;
	order.value = 2;
	assert_ok(-partner_do(&f.partner, order).err);
	expect_entry(f.members[1].cq, &tagged, 0);
	assert_int_equal(tagged, 2);
	partner_send(&f.partner, f.members[2].addr, 3);
	expect_entry(f.members[2].cq, &word, 0);
	assert_int_equal(word, 3);
	fixture_close(&f);
}

static void receive_context_closes_last(void)
{
	struct fixture f;
	uint64_t word;

	fixture_open(&f);
	post(f.srx, &word);
	for (size_t i = 0; i < MEMBERS; i++)
		member_close(&f.members[(i + 1) % MEMBERS]);
	CLOSE(f.node.av);
	f.node.av = NULL;
	assert_busy(f.node.domain);
	fixture_close(&f);
}

static void misuse_is_refused(void)
{
	struct fid_ep *ep;
	struct node other;
	struct fixture f;
	uint64_t word = 0;

	fixture_open(&f);
	assert_true(fi_send(f.srx, &word, 8, NULL, f.partner_addr, NULL) < 0);
	assert_true(fi_getname(&f.srx->fid, &word, &(size_t){ sizeof(word) }) < 0);

	assert_ok(fi_srx_context(f.node.domain, NULL, &ep, NULL));
	assert_returns(fi_ep_bind(f.members[0].ep, &ep->fid, 0), -FI_EINVAL);
	CLOSE(ep);

	base_open(&other, NULL);
	other.ep = ep_open(&other, NULL, NULL);
	assert_true(fi_ep_bind(other.ep, &f.srx->fid, 0) < 0);
	assert_true(fi_ep_bind(other.ep, &f.stx->fid, 0) < 0);
	node_close(&other);
	fixture_close(&f);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, sends_keep_their_endpoint),
		OVER(LINKS, receives_complete_where_the_message_arrived),
		OVER(LINKS, unexpected_messages_wait_in_one_queue),
		OVER(LINKS, rendezvous_is_read_through_its_endpoint),
		OVER(LINKS, multi_receive_buffer_serves_all),
		OVER(ONCE, failures_go_to_the_first_endpoint),
		OVER(LINKS, failures_go_to_the_contexts_own_cq),
		OVER(LINKS, endpoint_leaves_with_its_messages_only),
		OVER(ONCE, receive_context_closes_last),
		OVER(ONCE, misuse_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
