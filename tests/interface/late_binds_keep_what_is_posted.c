/* SPDX-License-Identifier: MIT */
/* A CQ or a shared receive context is bound to an endpoint that has work under way. */
#include <rdma/fi_trigger.h>
#include <stdlib.h>
#include <string.h>

#include "../support/partner.h"

/* More than the room that a new CQ has. */
#define MANY (3 * CQ_DEPTH)
#define LONG MIB

static struct node node;
static struct peer partner;
static fi_addr_t partner_addr, own_addr;
static struct fid_cntr *gate;
static struct fid_ep *srx;

static void open_without_cqs(void)
{
	partner_open(&partner, NULL);
	base_open(&node, &(struct base_opts){ .caps = FI_TRIGGER });
	node.ep = ep_open(&node, NULL, NULL);
	assert_ok(fi_enable(node.ep));
	node.tx_cq = cq_open(&node);
	node.rx_cq = cq_open(&node);
	gate = node_counter(&node);
	assert_ok(fi_srx_context(node.domain, NULL, &srx, NULL));
	partner_addr = node_insert(&node, &partner.name);
	own_addr = partner_learn(&partner, node.ep);
}

static void bind_cqs(void)
{
	assert_ok(fi_ep_bind(node.ep, &node.tx_cq->fid, FI_TRANSMIT));
	assert_ok(fi_ep_bind(node.ep, &node.rx_cq->fid, FI_RECV));
}

static void close_all(void)
{
	assert_cq_empty(node.tx_cq);
	assert_cq_empty(node.rx_cq);
	if (node.ep)
		CLOSE(node.ep);
	node.ep = NULL;
	CLOSE(srx);
	CLOSE(gate);
	node_close(&node);
	peer_exit(&partner);
}

/* Its address is the operation's context. */
struct word {
	struct fi_triggered_context trigger;
	uint64_t value;
};

/* With FI_TRIGGER, the operation starts when the gate reaches `threshold`. */
static ssize_t post(struct word *word, bool sends, uint64_t tag, uint64_t flags, uint64_t threshold)
{
	const struct fi_msg_tagged msg = { &(struct iovec){ &word->value, 8 }, .iov_count = 1,
					   .addr = sends ? partner_addr : FI_ADDR_UNSPEC,
					   .tag = tag, .context = word };

	word->trigger = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
						       .trigger.threshold = { gate, threshold } };
	return sends ? fi_tsendmsg(node.ep, &msg, flags) : fi_trecvmsg(node.ep, &msg, flags);
}

static void partner_sends(uint64_t tag, uint64_t value)
{
	assert_ok(-partner_do(&partner, (struct order){ TSEND, own_addr, value, .key = tag }).err);
}

static uint64_t partner_receives(uint64_t tag)
{
	return partner_do(&partner, (struct order){ TRECV, .key = tag }).value;
}

static void expect_word(struct word *word, uint64_t value)
{
	expect_entry(node.rx_cq, word, 0);
	assert_int_equal(word->value, value);
}

static void do_send_many(struct node *own, void *addr)
{
	for (uint64_t i = 0; i < MANY; i++)
		do_order(own, &(struct order){ TSEND, *(fi_addr_t *)addr, .value = i });
}

/* The first has ended before the bind, and must take no room. */
static void cq_reports_earlier_receives(void)
{
	static struct word words[MANY];

	open_without_cqs();
	assert_ok(post(words, false, 0, 0, 0));
	partner_sends(0, 0);
	for (size_t i = 0; i < MANY; i++)
		assert_ok(post(&words[i], false, 0, 0, 0));
	bind_cqs();
	peer_call(&partner, do_send_many, &own_addr, sizeof(own_addr));
	for (size_t i = 0; i < MANY; i++)
		expect_word(&words[i], i);
	close_all();
}

static void cq_reports_earlier_sends(void)
{
	struct word asked = { .value = 1 }, canceled;

	open_without_cqs();
	peer_stop(&partner);
	assert_ok(post(&asked, true, 0, FI_COMPLETION, 0));
	assert_ok(post(&canceled, true, 0, 0, 0));
	bind_cqs();
	assert_ok(fi_cancel(&node.ep->fid, &canceled));
	expect_entry(node.tx_cq, &canceled, FI_ECANCELED);
	peer_continue(&partner);
	expect_entry(node.tx_cq, &asked, 0);
	assert_int_equal(partner_receives(0), 1);
	close_all();
}

static void cq_reports_earlier_triggered_operations(void)
{
	struct word sent = { .value = 1 }, started, waiting, never[2];

	open_without_cqs();
	assert_ok(post(&started, false, 1, FI_TRIGGER, 0));
	assert_ok(post(&waiting, false, 2, FI_TRIGGER, 1));
	assert_ok(post(&sent, true, 3, FI_TRIGGER, 1));
	assert_ok(post(&never[0], false, 4, FI_TRIGGER, 2));
	assert_ok(post(&never[1], true, 4, FI_TRIGGER, 2));
	bind_cqs();
	assert_ok(fi_cntr_add(gate, 1));
	expect_entry(node.tx_cq, &sent, 0);
	assert_int_equal(partner_receives(3), 1);
	partner_sends(1, 10);
	expect_word(&started, 10);
	partner_sends(2, 20);
	expect_word(&waiting, 20);
	close_all();
}

static void messages_move_to_the_shared_context(void)
{
	struct word words[3], claimed;

	open_without_cqs();
	bind_cqs();
	for (uint64_t i = 0; i < 2; i++)
		partner_sends(1, i);
	partner_sends(2, 20);
	assert_ok(post(&claimed, false, 2, FI_PEEK | FI_CLAIM, 0));
	expect_entry(node.rx_cq, &claimed, 0);
	assert_ok(fi_trecv(srx, &words[0].value, 8, NULL, FI_ADDR_UNSPEC, 1, 0, &words[0]));

	assert_ok(fi_ep_bind(node.ep, &srx->fid, 0));
	expect_word(&words[0], 0);
	partner_sends(1, 2);
	for (uint64_t i = 1; i < 3; i++) {
		assert_ok(fi_trecv(srx, &words[i].value, 8, NULL, FI_ADDR_UNSPEC, 1, 0, &words[i]));
		expect_word(&words[i], i);
	}
	assert_ok(post(&claimed, false, 2, FI_CLAIM, 0));
	expect_word(&claimed, 20);
	close_all();
}

/* They outlive their endpoint there, and take the messages of another. */
static void receives_move_to_the_shared_context(void)
{
	struct word words[4], matched;
	struct fid_ep *other;

	open_without_cqs();
	bind_cqs();
	other = ep_open(&node, node.tx_cq, node.rx_cq);
	assert_ok(fi_ep_bind(other, &srx->fid, 0));
	assert_ok(fi_enable(other));
	own_addr = partner_learn(&partner, other);
	partner_sends(2, 20);
	assert_ok(fi_trecv(srx, &words[0].value, 8, NULL, FI_ADDR_UNSPEC, 1, 0, &words[0]));
	assert_ok(post(&matched, false, 2, 0, 0));
	assert_ok(post(&words[1], false, 1, 0, 0));
	assert_ok(post(&words[2], false, 1, FI_TRIGGER, 0));
	assert_ok(post(&words[3], false, 1, FI_TRIGGER, 1));

	assert_ok(fi_ep_bind(node.ep, &srx->fid, 0));
	expect_word(&matched, 20);
	CLOSE(node.ep);
	node.ep = other;
	assert_ok(fi_cntr_add(gate, 1));
	for (uint64_t i = 0; i < COUNT_OF(words); i++) {
		partner_sends(1, i);
		expect_word(&words[i], i);
	}
	close_all();
}

/* The short one shows that the long one's request has arrived. */
static void do_send_long_and_short(struct node *own, void *addr)
{
	static uint8_t message[LONG] = { [LONG - 1] = 7 };

	assert_ok(fi_send(own->ep, message, LONG, NULL, *(fi_addr_t *)addr, NULL));
	do_order(own, &(struct order){ TSEND, .addr = *(fi_addr_t *)addr });
}

static void do_await_long(struct node *own, void *arg)
{
	await(own, 1);
}

/* Only on the copy path can the receiver read the message while its sender is stopped. */
static void buffer_that_is_being_filled_takes_both_binds(void)
{
	struct iovec buffer = { calloc(2, LONG), 2 * LONG };
	bool has_ended;

	open_without_cqs();
	node.receives = node_counter(&node);
	assert_ok(fi_ep_bind(node.ep, &node.receives->fid, FI_RECV));
	peer_call(&partner, do_send_long_and_short, &own_addr, sizeof(own_addr));
	peer_stop(&partner);
	assert_ok(fi_recvmsg(node.ep,
			     &(struct fi_msg){ &buffer, NULL, 1, FI_ADDR_UNSPEC, &buffer, 0 },
			     FI_MULTI_RECV));
	has_ended = fi_cntr_read(node.receives);
	assert_true(!has_ended || !strcmp(config->link, "shm"));
	bind_cqs();
	assert_ok(fi_ep_bind(node.ep, &srx->fid, 0));
	peer_continue(&partner);
	if (!has_ended)
		assert_int_equal(expect_entry(node.rx_cq, &buffer, 0).len, LONG);
	assert_int_equal(((uint8_t *)buffer.iov_base)[LONG - 1], 7);
	peer_call(&partner, do_await_long, NULL, 0);
	partner_send(&partner, own_addr, 9);
	assert_int_equal(load_u64(expect_entry(node.rx_cq, &buffer, 0).buf), 9);
	close_all();
	free(buffer.iov_base);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, cq_reports_earlier_receives),
		OVER(LINKS, cq_reports_earlier_sends),
		OVER(ONCE, cq_reports_earlier_triggered_operations),
		OVER(LINKS, messages_move_to_the_shared_context),
		OVER(LINKS, receives_move_to_the_shared_context),
		OVER(LINKS, buffer_that_is_being_filled_takes_both_binds),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
