/* SPDX-License-Identifier: MIT */
/* Messages whose sender or receiver closes, exits or dies. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/mail.h"

#define INJECTS ((size_t)1000)

/* A pair whose target also gets messages from a third process. */
struct trio {
	struct pair pair;
	struct peer sender;
};

static void trio_open(struct trio *t)
{
	struct node_opts opts = mail_opts(NULL);

	peer_fork(&t->sender);
	mail_open(&t->pair, NULL);
	peer_open(&t->sender, &opts);
	assert_int_equal(peer_insert(&t->sender, &t->pair.target.name), 0);
}

static void trio_close(struct trio *t)
{
	mail_exchange(&t->pair, (struct letter){ .len = LARGE }, (struct receive){ .len = LARGE },
		      false);
	peer_exit(&t->sender);
	mail_close(&t->pair);
}

static void do_inject(struct node *node, void *arg)
{
	uint8_t buf[INJECT_SIZE];

	for (size_t i = 0; i < INJECTS; i++) {
		memset(buf, (int)i, sizeof(buf));
		assert_ok(fi_tinject(node->ep, buf, sizeof(buf), 0, i));
	}
}

static void do_take_injects(struct node *node, void *arg)
{
	uint8_t buf[INJECT_SIZE], expected[INJECT_SIZE];

	for (size_t i = 0; i < INJECTS; i++) {
		struct arrival arrival;

		assert_ok(fi_trecv(node->ep, buf, sizeof(buf), NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX,
				   NULL));
		arrival = node_arrival(node);
		assert_describes(&arrival, &(struct letter){ sizeof(buf), .tag = i }, SIZE_MAX);
		memset(expected, (int)i, sizeof(expected));
		assert_bytes(buf, expected, sizeof(buf));
	}
}

static void do_close(struct node *node, void *arg)
{
	node_close(node);
}

static void do_exit(struct node *node, void *arg)
{
	exit(EXIT_SUCCESS);
}

/* The receiver is stopped, so not even the connection exists when the sender begins to leave. */
static void inject_and_leave(struct trio *t, peer_fn *leave)
{
	trio_open(t);
	peer_stop(&t->pair.target);
	peer_call(&t->sender, do_inject, NULL, 0);
	peer_start(&t->sender, leave, NULL, 0);
	sleep_ms(10);
	peer_continue(&t->pair.target);
}

static void injects_survive_a_close(void)
{
	struct trio t;

	inject_and_leave(&t, do_close);
	peer_finish(&t.sender, NULL, 0);
	peer_call(&t.pair.target, do_take_injects, NULL, 0);
	trio_close(&t);
}

static void injects_survive_a_normal_exit(void)
{
	struct trio t;

	inject_and_leave(&t, do_exit);
	assert_child_succeeds(t.sender.pid);
	t.sender.pid = 0;
	peer_call(&t.pair.target, do_take_injects, NULL, 0);
	trio_close(&t);
}

static const uint8_t zeros[LARGE];

/* Two by rendezvous, then an eager one, whose completion shows that all have arrived. */
static void do_leave_three(struct node *node, void *arg)
{
	for (uint64_t tag = 1; tag <= 3; tag++)
		assert_ok(fi_tsend(node->ep, zeros, tag < 3 ? LARGE : 8, NULL, 0, tag,
				   context_of(tag)));
	await_entry(node, context_of(3), 0);
}

static void assert_lost(struct pair *p, struct receive *receive)
{
	struct arrival arrival = pair_arrival(p);

	assert_int_equal(arrival.entry.err, FI_ECONNRESET);
	assert_ptr_equal(arrival.entry.op_context, receive);
	assert_int_equal(arrival.entry.tag, receive->tag);
	receive_finish(p, receive, NULL, 0);
}

static void assert_zeros_received(struct pair *p, struct receive *receive)
{
	struct arrival arrival = pair_arrival(p);

	assert_ptr_equal(arrival.entry.op_context, receive);
	assert_describes(&arrival, &(struct letter){ receive->len, .tag = receive->tag }, SIZE_MAX);
	receive_finish(p, receive, zeros, receive->len);
}

static void check_lost_sender(void (*leave)(struct peer *peer))
{
	struct receive waiting = { .len = 8, .tag = 4 }, large = { .len = LARGE, .tag = 1 };
	struct receive claim = { .tag = 2, .flags = FI_PEEK | FI_CLAIM };
	struct receive small = { .len = 8, .tag = 3 };
	struct letter letter = { .len = 8, .tag = 4 };
	struct trio t;
	struct pair *p = &t.pair;

	trio_open(&t);
	peer_call(&t.sender, do_leave_three, NULL, 0);
	receive_post(p, &waiting);
	receive_post(p, &claim);
	assert_int_equal(pair_arrival(p).entry.len, LARGE);
	receive_finish(p, &claim, NULL, 0);
	leave(&t.sender);

	receive_post(p, &large);
	assert_lost(p, &large);
	claim = (struct receive){ .len = LARGE, .tag = 2, .flags = FI_CLAIM };
	receive_post(p, &claim);
	assert_lost(p, &claim);
	receive_post(p, &small);
	assert_zeros_received(p, &small);
	letter_leave(p, &letter);
	assert_received(p, &waiting, &letter);
	trio_close(&t);
}

static void sender_killed_before_the_match(void)
{
	check_lost_sender(peer_kill);
}

static void sender_closes_before_the_match(void)
{
	check_lost_sender(peer_close);
}

static bool receiver_copies(void)
{
	return !under_qemu() &&
	       (config == &configs[CONFIG_COPY] || config == &configs[CONFIG_DEFAULT]);
}

static void sender_killed_while_it_is_read(void)
{
	struct receive receive = { .len = LARGE, .tag = 1 };
	struct trio t;

	trio_open(&t);
	peer_call(&t.sender, do_leave_three, NULL, 0);
	peer_stop(&t.sender);
	receive_post(&t.pair, &receive);
	/* A single copy needs nothing of the sender but its memory. */
	if (receiver_copies())
		assert_zeros_received(&t.pair, &receive);
	peer_kill(&t.sender);
	if (!receiver_copies())
		assert_lost(&t.pair, &receive);
	trio_close(&t);
}

static void do_close_endpoint(struct node *node, void *arg)
{
	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
	assert_cq_empty(node->tx_cq);
	assert_cq_empty(node->rx_cq);
}

static void check_lost_receiver(bool killed)
{
	struct letter letters[] = { { .len = LARGE },
				    { .flags = FI_MATCH_COMPLETE },
				    { .len = 8, .flags = FI_FENCE } };
	struct pair p;

	mail_open(&p, &(struct node_opts){ .counters = FI_SEND });
	mail_exchange(&p, (struct letter){ .len = LARGE }, (struct receive){ .len = LARGE }, true);
	letter_leave(&p, &letters[0]);
	letter_leave(&p, &letters[1]);
	letter_send(&p, &letters[2]);
	if (killed)
		peer_kill(&p.target);
	else
		peer_call(&p.target, do_close_endpoint, NULL, 0);
	for (size_t i = 0; i < COUNT_OF(letters); i++) {
		await_entry(&p.origin, &letters[i], FI_ECONNRESET);
		letter_free(&letters[i]);
	}
	assert_int_equal(fi_cntr_readerr(p.origin.sends), COUNT_OF(letters));
	assert_int_equal(fi_cntr_read(p.origin.sends), 1);
	mail_close(&p);
}

static void receiver_killed_before_the_match(void)
{
	check_lost_receiver(true);
}

static void receiver_closes_before_the_match(void)
{
	check_lost_receiver(false);
}

/* The transfer has begun when the call returns, and is far from its end. */
static void do_receive_and_die(struct node *node, void *len)
{
	assert_ok(fi_trecv(node->ep, malloc(*(size_t *)len), *(size_t *)len, NULL, FI_ADDR_UNSPEC,
			   0, 0, NULL));
	_exit(EXIT_SUCCESS);
}

static void receiver_dies_while_it_reads(void)
{
	size_t len = 1024 * MIB;
	void *buf = calloc(1, len);
	struct pair p;

	mail_open(&p, NULL);
	mail_exchange(&p, (struct letter){ .len = 8 }, (struct receive){ .len = 8 }, true);
	assert_ok(fi_tsend(p.ep, buf, len, NULL, p.addr, 0, buf));
	pair_read(&p, 0, 8);
	peer_start(&p.target, do_receive_and_die, &len, sizeof(len));
	assert_child_succeeds(p.target.pid);
	p.target.pid = 0;
	await_entry(&p.origin, buf, FI_ECONNRESET);
	free(buf);
	mail_close(&p);
}

static void do_receive_and_close(struct node *node, void *arg)
{
	static char buf[LARGE];

	for (int i = 0; i < 2; i++) {
		assert_ok(fi_trecv(node->ep, buf, LARGE, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
		while (fi_cq_read(node->rx_cq, &(struct fi_cq_tagged_entry){ 0 }, 1) != 1)
			;
	}
	do_close_endpoint(node, NULL);
}

/* As at the end of an MPI job: the sender must not be told that a message it got was lost. */
static void sends_succeed_although_the_receiver_closes_at_once(void)
{
	struct letter letters[] = { { .len = LARGE }, { .len = 8, .tag = 1, .form = FORM_INJECT } };
	struct pair p;

	mail_open(&p, &(struct node_opts){ .counters = FI_SEND });
	peer_start(&p.target, do_receive_and_close, NULL, 0);
	letter_send(&p, &letters[0]);
	letter_send(&p, &letters[1]);
	peer_finish(&p.target, NULL, 0);
	assert_ok(fi_cntr_wait(p.origin.sends, 2, -1));
	await_entry(&p.origin, &letters[0], 0);
	letter_free(&letters[0]);
	letter_free(&letters[1]);
	mail_close(&p);
}

static void do_close_amid_everything(struct node *node, void *arg)
{
	static char buf[LARGE];
	struct fi_msg_tagged claim = { .addr = FI_ADDR_UNSPEC, .tag = 2, .context = buf };
	struct fi_msg multi = { &(struct iovec){ buf, LARGE }, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 };
	fi_addr_t self = node_insert(node, &node->name);

	assert_ok(fi_trecvmsg(node->ep, &claim, FI_PEEK | FI_CLAIM));
	assert_int_equal(node_arrival(node).entry.len, LARGE);
	assert_ok(fi_trecv(node->ep, buf, LARGE, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	if (receiver_copies())
		assert_int_equal(node_arrival(node).entry.len, LARGE);
	assert_ok(fi_tsend(node->ep, zeros, LARGE, NULL, self, 5, NULL));
	assert_ok(fi_trecv(node->ep, buf, LARGE, NULL, self, 6, 0, NULL));
	assert_ok(fi_recvmsg(node->ep, &multi, FI_MULTI_RECV));
	do_close_endpoint(node, NULL);
}

static void do_await_both(struct node *node, void *arg)
{
	await_entry(node, context_of(1), receiver_copies() ? 0 : FI_ECONNRESET);
	await_entry(node, context_of(2), FI_ECONNRESET);
}

/* Posted, claimed, unexpected, lent and half-read messages all go without an entry. */
static void endpoint_closes_with_messages_in_every_state(void)
{
	struct trio t;

	trio_open(&t);
	mail_exchange(&t.pair, (struct letter){ .len = 8 }, (struct receive){ .len = 8 }, true);
	peer_call(&t.sender, do_leave_three, NULL, 0);
	peer_stop(&t.sender);
	peer_call(&t.pair.target, do_close_amid_everything, NULL, 0);
	peer_continue(&t.sender);
	peer_call(&t.sender, do_await_both, NULL, 0);
	peer_exit(&t.sender);
	mail_close(&t.pair);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		REMOTE_RDM_TEST(injects_survive_a_close),
		REMOTE_RDM_TEST(injects_survive_a_normal_exit),
		REMOTE_RDM_TEST(sender_killed_before_the_match),
		REMOTE_RDM_TEST(sender_closes_before_the_match),
		REMOTE_RDM_TEST(sender_killed_while_it_is_read),
		REMOTE_TEST(receiver_killed_before_the_match),
		REMOTE_TEST(receiver_closes_before_the_match),
		REMOTE_TEST(receiver_dies_while_it_reads),
		REMOTE_TEST(sends_succeed_although_the_receiver_closes_at_once),
		REMOTE_RDM_TEST(endpoint_closes_with_messages_in_every_state),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
