/* SPDX-License-Identifier: MIT */
/* A paused sender goes on whenever its receiver may be waiting for it. */
#include <poll.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/flood.h"

/* More than the checks for a standstill would let through before the watchdog ends a test. */
#define MANY scaled(160000, 15000)
#define OVERRUN_MIN ((size_t)131072)
#define OTHER_TAG UINT64_MAX

static struct pair p;

static void open_and_pause(struct flood *flood)
{
	flood_open(&p, 0);
	flood_until_paused(&p, flood);
}

static void finish(struct flood *flood)
{
	flood_drain(&p, flood);
	mail_close(&p);
}

static void for_a_receive_from_it(bool untagged)
{
	struct letter letter = {
		.len = 8, .untagged = untagged, .tag = untagged ? 0 : OTHER_TAG, .form = FORM_INJECT
	};
	struct receive receive = {
		.len = 8, .untagged = untagged, .tag = letter.tag, .directed = true
	};
	struct flood flood = { .len = 8 };

	open_and_pause(&flood);
	receive.source = peer_insert(&p.target, &p.origin.name);
	receive_post(&p, &receive);
	flood_send(&p.origin, p.addr, &flood, flood.count + 4 * TX_DEPTH);
	assert_ok(fi_cntr_wait(p.origin.sends, flood.count, -1));
	letter_send(&p, &letter);
	assert_received(&p, &receive, &letter);
	finish(&flood);
}

static void for_a_directed_receive(void)
{
	for_a_receive_from_it(false);
}

static void for_a_receive_of_the_other_kind(void)
{
	for_a_receive_from_it(true);
}

static void do_peek_for_the_last(struct node *node, void *arg)
{
	const struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .tag = MANY - 1 };
	struct fi_cq_err_entry entry;
	int err;

	do {
		sleep_ms(0);
		assert_ok(fi_trecvmsg(node->ep, &msg, FI_PEEK));
	} while ((err = cq_next(node->rx_cq, &entry)) == FI_ENOMSG);
	assert_int_equal(err, 0);
}

static void for_a_peek(void)
{
	struct flood flood = { .len = 8 };

	open_and_pause(&flood);
	peer_start(&p.target, do_peek_for_the_last, NULL, 0);
	flood_send(&p.origin, p.addr, &flood, MANY);
	peer_finish(&p.target, NULL, 0);
	finish(&flood);
}

static void do_send_and_then_receive(struct node *node, void *name)
{
	struct flood flood = { .len = 8 };

	flood_send(node, node_insert(node, name), &flood, MANY);
	assert_ok(fi_cntr_wait(node->sends, MANY, -1));
	flood_receive(node, &flood);
}

static void both_send_before_they_receive(void)
{
	flood_open(&p, 0);
	peer_start(&p.target, do_send_and_then_receive, &p.origin.name, sizeof(p.origin.name));
	do_send_and_then_receive(&p.origin, &p.target.name);
	peer_finish(&p.target, &p.origin.name, sizeof(p.origin.name));
	assert_true(message_stat(&p.target, "unexpected") > MANY / 4);
	mail_close(&p);
}

static void both_send_before_they_receive_over_tcp(void)
{
	config_use(&configs[CONFIG_TCP4]);
	both_send_before_they_receive();
}

static void one_sends_to_itself_before_it_receives(void)
{
	config_use(&configs[CONFIG_SELF]);
	flood_open(&p, 0);
	do_send_and_then_receive(&p.origin, &p.origin.name);
	assert_true(message_stat(&p.target, "pauses") > 0);
	mail_close(&p);
}

/* These wait for a write that follows the flood. No receive shows that. */

static void do_sleep_on_the_cq(struct node *node, void *flag)
{
	struct fi_cq_err_entry entry;

	assert_ok(-cq_next(node->rx_cq, &entry));
}

static void do_poll_the_cq(struct node *node, void *flag)
{
	struct fi_cq_tagged_entry entry;

	while (fi_cq_read(node->rx_cq, &entry, 1) == -FI_EAGAIN)
		sleep_ms(1);
}

static void do_sleep_on_a_descriptor(struct node *node, void *flag)
{
	struct fid_cq *cq;

	assert_ok(fi_cq_open(node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cq,
			     NULL));
	assert_ok(fi_trywait(node->fabric, &(struct fid *){ &cq->fid }, 1));
	/* What it does after that is no business of the provider's. */
	assert_int_equal(poll(&(struct pollfd){ *(int *)flag, POLLIN, 0 }, 1, -1), 1);
	assert_ok(fi_close(&cq->fid));
	do_sleep_on_the_cq(node, flag);
}

/* The backlog is checked 30 times within the timeout. Returns after `resumes` such checks. */
static void outlast(const char *timeout, peer_fn *wait, size_t resumes)
{
	struct flood flood = { .len = 8 };
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	setenv("FI_PTRMA_TIMEOUT", timeout, 1);
	open_and_pause(&flood);
	if (wait)
		peer_start(&p.target, wait, ends, sizeof(ends[0]));
	flood_send(&p.origin, p.addr, &flood, flood.count + resumes * TX_DEPTH);
	assert_ok(fi_cntr_wait(p.origin.sends, flood.count, -1));
	assert_ok(fi_inject_writedata(p.ep, p.model, 8, 1, p.addr, 0, p.key));
	assert_int_equal(write(ends[1], "", 1), 1);
	if (wait)
		peer_finish(&p.target, ends, sizeof(ends[0]));
	else
		peer_call(&p.target, do_sleep_on_the_cq, NULL, 0);
	finish(&flood);
}

/* With this count, a receiver that made no call would stay at its limit for good. */
static void outlast_a_wait(peer_fn *wait)
{
	setenv("FI_PTRMA_UNEXPECTED_COUNT", "1000", 1);
	outlast("1", wait, 2);
}

static void for_a_receiver_that_sleeps(void)
{
	outlast_a_wait(do_sleep_on_the_cq);
}

static void for_a_receiver_that_polls(void)
{
	outlast_a_wait(do_poll_the_cq);
}

static void for_a_receiver_that_sleeps_by_its_own_means(void)
{
	outlast_a_wait(do_sleep_on_a_descriptor);
}

static void for_a_receiver_that_makes_no_call(void)
{
	outlast("1", NULL, 2);
}

static ssize_t send_for_an_entry(struct flood *flood)
{
	const struct iovec iov = { (void *)flood_bytes(flood->count), flood->len };
	const struct fi_msg_tagged msg = { &iov, NULL, 1, p.addr, flood->count, 0, flood, 0 };
	ssize_t ret = fi_tsendmsg(p.ep, &msg, FI_COMPLETION);

	flood->count += !ret;
	return ret;
}

/* One more send is taken and delivered, and its entry waits. */
static void pause_with_an_entry_due(struct flood *flood)
{
	open_and_pause(flood);
	assert_ok(send_for_an_entry(flood));
	assert_returns(send_for_an_entry(flood), -FI_EAGAIN);
	flood_sync(&p);
	assert_int_equal(message_stat(&p.target, "unexpected"), flood->count);
	assert_cq_empty(p.origin.tx_cq);
}

static void refused_sender_may_sleep_on_its_cq(void)
{
	struct flood flood = { .len = KIB };

	pause_with_an_entry_due(&flood);
	peer_call(&p.target, flood_receive, &flood, sizeof(flood));
	await_entry(&p.origin, &flood, 0);
	assert_ok(send_for_an_entry(&flood));
	await_entry(&p.origin, &flood, 0);
	mail_close(&p);
}

static void receiver_dies(void)
{
	struct flood flood = { .len = KIB };

	pause_with_an_entry_due(&flood);
	peer_kill(&p.target);
	await_entry(&p.origin, &flood, 0);
	assert_ok(send_for_an_entry(&flood));
	assert_true(cq_next(p.origin.tx_cq, &(struct fi_cq_err_entry){ 0 }));
	node_close(&p.origin);
}

static void sender_closes(void)
{
	struct flood flood = { .len = KIB };

	pause_with_an_entry_due(&flood);
	node_close(&p.origin);
	peer_call(&p.target, flood_receive, &flood, sizeof(flood));
	region_close(&p.region);
	peer_exit(&p.target);
}

/* Triggered sends have no caller to refuse. */
static void sender_that_goes_on_regardless_fails(void)
{
	struct fi_triggered_context trigger = { .event_type = FI_TRIGGER_THRESHOLD };
	struct fi_msg_tagged msg = { .context = &trigger };
	struct flood flood = { .len = 0 };
	struct fi_cq_err_entry entry;

	setenv("FI_PTRMA_UNEXPECTED_COUNT", "1000", 1);
	flood_open(&p, FI_TRIGGER);
	flood_until_paused(&p, &flood);
	msg.addr = p.addr;
	trigger.trigger.threshold.cntr = p.origin.sends;
	for (size_t sent = flood.count; !fi_cntr_readerr(p.origin.sends);) {
		assert_in_range(sent, 0, 2 * OVERRUN_MIN);
		for (size_t i = 0; i < TX_DEPTH; i++, sent++)
			assert_ok(fi_tsendmsg(p.ep, &msg, FI_TRIGGER));
		fi_cntr_wait(p.origin.sends, sent, -1);
	}
	assert_int_equal(cq_next(p.origin.tx_cq, &entry), FI_ENOBUFS);
	assert_logged("FI_PTRMA_UNEXPECTED_COUNT");
	assert_in_range(message_stat(&p.target, "unexpected"), OVERRUN_MIN, OVERRUN_MIN + 1001);
	node_close(&p.origin);
	region_close(&p.region);
	peer_exit(&p.target);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(for_a_directed_receive),
		TEST(for_a_receive_of_the_other_kind),
		TEST(for_a_peek),
		TEST(both_send_before_they_receive),
		TEST(both_send_before_they_receive_over_tcp),
		TEST(one_sends_to_itself_before_it_receives),
		TEST(for_a_receiver_that_sleeps),
		TEST(for_a_receiver_that_polls),
		TEST(for_a_receiver_that_sleeps_by_its_own_means),
		TEST(for_a_receiver_that_makes_no_call),
		TEST(refused_sender_may_sleep_on_its_cq),
		TEST(receiver_dies),
		TEST(sender_closes),
		TEST(sender_that_goes_on_regardless_fails),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
