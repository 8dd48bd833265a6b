/* SPDX-License-Identifier: MIT */
/* fi_cancel() ends an operation of which nothing has left, and no other. */
#include <rdma/fi_trigger.h>

#include "../support/mail.h"

#define TAG 5
#define KEPT_TAG 6

static const uint64_t word = 0x1122334455667788;

/* It also succeeds if it comes too late. The entries that follow show that it did nothing. */
static ssize_t cancel(struct pair *p, void *context)
{
	return fi_cancel(&p->ep->fid, context);
}

static void assert_cancels(struct pair *p, void *context)
{
	assert_ok(cancel(p, context));
	await_entry(&p->origin, context, FI_ECANCELED);
	assert_ok(cancel(p, context));
}

/* Takes any message, so it fails if a canceled one has come first. */
static void receive_next(struct pair *p, struct letter *letter)
{
	struct receive receive = { .len = letter->len, .ignore = UINT64_MAX };

	receive_post(p, &receive);
	await_entry(&p->origin, letter, 0);
	assert_received(p, &receive, letter);
}

/* A stopped target cannot answer the handshake. */
static void open_without_a_connection(struct pair *p)
{
	mail_open(p, &(struct node_opts){ .caps = FI_TRIGGER | FI_FENCE });
	peer_stop(&p->target);
}

static void every_kind_while_it_waits_for_its_connection(void)
{
	struct letter small = { .len = 8, .tag = TAG }, large = { .len = LARGE, .tag = TAG };
	struct letter kept = { .len = 8, .tag = KEPT_TAG };
	uint64_t got = 0;
	struct pair p;

	open_without_a_connection(&p);
	letter_send(&p, &small);
	assert_ok(fi_write(p.ep, &word, 8, NULL, p.addr, 0, p.key, context_of(1)));
	letter_send(&p, &kept);
	assert_ok(fi_read(p.ep, &got, 8, NULL, p.addr, 0, p.key, context_of(2)));
	assert_ok(fi_atomic(p.ep, &word, 1, NULL, p.addr, 0, p.key, FI_UINT64, FI_SUM,
			    context_of(3)));
	letter_send(&p, &large);

	/* From the middle, the end and the front of the queue. */
	for (size_t i = 1; i <= 3; i++)
		assert_cancels(&p, context_of(i));
	assert_cancels(&p, &large);
	assert_cancels(&p, &small);
	peer_continue(&p.target);
	receive_next(&p, &kept);
	assert_int_equal(got, 0);
	letter_free(&small);
	letter_free(&large);
	mail_close(&p);
}

static void the_only_one_leaves_a_queue_that_works(void)
{
	struct letter letter = { .len = 8, .tag = TAG };
	struct pair p;

	open_without_a_connection(&p);
	letter_send(&p, &letter);
	assert_cancels(&p, &letter);
	peer_continue(&p.target);
	assert_pair_works(&p);
	mail_exchange(&p, (struct letter){ .len = 8, .tag = KEPT_TAG },
		      (struct receive){ .len = 8, .ignore = UINT64_MAX }, true);
	letter_free(&letter);
	mail_close(&p);
}

static void not_an_inject(void)
{
	struct letter letter = { .len = 8, .form = FORM_INJECT };
	struct receive receive = { .len = 8 };
	struct pair p;

	open_without_a_connection(&p);
	letter_send(&p, &letter);
	assert_ok(cancel(&p, NULL));
	peer_continue(&p.target);
	receive_post(&p, &receive);
	assert_received(&p, &receive, &letter);
	mail_exchange(&p, (struct letter){ .len = 8 }, (struct receive){ .len = 8 }, true);
	mail_close(&p);
}

static void a_triggered_send_that_waits_for_its_connection(void)
{
	struct fi_triggered_context trigger = { .event_type = FI_TRIGGER_THRESHOLD };
	const struct fi_msg_tagged msg = { .tag = TAG, .context = &trigger };
	struct letter kept = { .len = 8, .tag = KEPT_TAG };
	struct pair p;

	open_without_a_connection(&p);
	assert_int_equal(p.addr, msg.addr);
	trigger.trigger.threshold = (struct fi_trigger_threshold){ node_counter(&p.origin), 1 };
	assert_ok(fi_tsendmsg(p.ep, &msg, FI_TRIGGER));
	assert_ok(fi_cntr_add(trigger.trigger.threshold.cntr, 1));
	assert_cancels(&p, &trigger);
	peer_continue(&p.target);
	letter_send(&p, &kept);
	receive_next(&p, &kept);
	assert_ok(fi_close(&trigger.trigger.threshold.cntr->fid));
	mail_close(&p);
}

/* The rendezvous has begun, and holds up the fence. */
static void a_fenced_one_lets_the_next_go(void)
{
	struct letter begun = { .len = LARGE, .tag = TAG };
	struct letter fenced = { .len = 8, .flags = FI_FENCE };
	struct pair p;

	mail_open(&p, &(struct node_opts){ .caps = FI_FENCE });
	letter_leave(&p, &begun);
	letter_send(&p, &fenced);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, context_of(1)));
	assert_ok(cancel(&p, &begun));
	assert_cancels(&p, &fenced);
	await_entry(&p.origin, context_of(1), 0);
	receive_next(&p, &begun);
	assert_int_equal(message_stat(&p.target, "unexpected"), 1);
	letter_free(&fenced);
	p.served = true;
	mail_close(&p);
}

static void not_one_that_has_left(void)
{
	struct letter letter = { .len = 8, .tag = TAG };
	struct pair p;

	mail_open(&p, NULL);
	assert_pair_works(&p);
	peer_stop(&p.target);
	letter_send(&p, &letter);
	assert_ok(cancel(&p, &letter));
	peer_continue(&p.target);
	receive_next(&p, &letter);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		REMOTE_RDM_TEST(every_kind_while_it_waits_for_its_connection),
		REMOTE_RDM_TEST(the_only_one_leaves_a_queue_that_works),
		REMOTE_TEST(not_an_inject),
		REMOTE_RDM_TEST(a_triggered_send_that_waits_for_its_connection),
		TEST(a_fenced_one_lets_the_next_go),
		REMOTE_TEST(not_one_that_has_left),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
