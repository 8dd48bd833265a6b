/* SPDX-License-Identifier: MIT */
/* Every way to send and to receive moves exactly the message, whichever side comes first. */
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define TAG 0xfedcba9876543210
#define DATA 0x8877665544332211

static void both_ways(struct pair *p, struct letter letter, struct receive receive)
{
	receive.untagged = letter.untagged;
	receive.tag = letter.tag = TAG;
	letter.data = DATA;
	mail_exchange(p, letter, receive, true);
	mail_exchange(p, letter, receive, false);
}

static void every_form(void)
{
	static const struct letter letters[] = {
		{ .len = 100, .form = FORM_PLAIN },
		{ .len = LARGE, .form = FORM_PLAIN },
		{ .len = 100, .form = FORM_PLAIN, .flags = FI_REMOTE_CQ_DATA },
		{ .len = LARGE, .form = FORM_PLAIN, .flags = FI_REMOTE_CQ_DATA },
		{ .len = 100, .form = FORM_VECTOR, .cuts = { 1, { 7 } } },
		{ .len = LARGE, .form = FORM_VECTOR, .cuts = { 1, { 7 } } },
		{ .len = INJECT_SIZE, .form = FORM_INJECT },
		{ .len = INJECT_SIZE, .form = FORM_INJECT, .flags = FI_REMOTE_CQ_DATA },
		{ .len = 100, .flags = FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA },
		{ .len = LARGE, .flags = FI_TRANSMIT_COMPLETE },
		{ .len = INJECT_SIZE, .flags = FI_INJECT, .cuts = { 3, { 1, 100, 200 } } },
		{ .len = 100, .flags = FI_MATCH_COMPLETE },
	};
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < 2 * COUNT_OF(letters); i++) {
		struct letter letter = letters[i / 2];

		letter.untagged = i % 2;
		for (enum form form = FORM_MSG; form <= FORM_VECTOR; form++)
			both_ways(&p, letter,
				  (struct receive){ .len = letter.len + 1,
						    .form = form,
						    .cuts = { form != FORM_PLAIN, { 33 } } });
	}
	assert_int_equal(message_stat(&p.target, "received"), 12 * COUNT_OF(letters));
	assert_int_equal(message_stat(&p.target, "unexpected"), 6 * COUNT_OF(letters));
	mail_close(&p);
}

static void sizes_around_each_limit(void)
{
	static const size_t limits[] = { 1,	   INJECT_SIZE, KIB, EAGER_SIZE, 2 * EAGER_SIZE,
					 64 * KIB, 256 * KIB,	MIB, 4 * MIB };
	const size_t count = COUNT_OF(limits) - scaled(0, 1);
	size_t large = 0;
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < count; i++) {
		for (size_t len = limits[i] - 1; len <= limits[i] + 1; len++) {
			mail_exchange(&p, (struct letter){ .len = len },
				      (struct receive){ .len = len }, len % 2 == i % 2);
			large += len > EAGER_SIZE;
		}
	}
	assert_int_equal(message_stat(&p.target, "rendezvous"), large);
	assert_int_equal(sends_on(&p.origin, NULL), 3 * count);
	if (config == &configs[CONFIG_COPY] || config == &configs[CONFIG_DEFAULT])
		assert_int_equal(sends_on(&p.origin, "copy"), under_qemu() ? 0 : large);
	if (config->bulk_path)
		assert_int_equal(sends_on(&p.origin, config->bulk_path), large);
	mail_close(&p);
}

/* Pieces may be empty, also the first and the last. */
static struct cuts random_cuts(size_t len)
{
	struct cuts cuts = { .count = random_u64() % IOV_LIMIT };

	for (size_t i = 0, at = 0; i < cuts.count; i++) {
		if (random_u64() % 4)
			at = random_u64() % 8 ? at + random_u64() % (len - at + 1) : len;
		cuts.at[i] = at;
	}
	return cuts;
}

static void vectors_of_different_shapes(void)
{
	static const size_t most[] = { 16, EAGER_SIZE, 10 * EAGER_SIZE };
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < 90; i++) {
		size_t len = random_u64() % most[i % 3], room = len + random_u64() % 100;

		if (i % 5 == 0)
			room = random_u64() % (len + 1);
		mail_exchange(&p, (struct letter){ .len = len, .cuts = random_cuts(len) },
			      (struct receive){ .len = room, .cuts = random_cuts(room) }, i % 2);
	}
	mail_close(&p);
}

/* The sender is not told, and the entry still has the tag and the data. */
static void truncation(void)
{
	static const size_t cases[][2] = { { 1, 0 },	 { 100, 99 },	       { EAGER_SIZE, 1 },
					   { LARGE, 0 }, { LARGE, LARGE - 1 }, { LARGE, 10 } };
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < 2 * COUNT_OF(cases); i++)
		both_ways(&p,
			  (struct letter){ .len = cases[i / 2][0],
					   .untagged = i % 2,
					   .flags = FI_REMOTE_CQ_DATA },
			  (struct receive){ .len = cases[i / 2][1] });
	assert_logged("longer than the receive");
	mail_close(&p);
}

static void do_receive_nothing(struct node *node, void *arg)
{
	assert_ok(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG, 0, context_of(1)));
	assert_ok(fi_recvv(node->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, context_of(2)));
}

static void zero_length(void)
{
	struct arrival arrival;
	struct pair p;

	mail_open(&p, NULL);
	both_ways(&p, (struct letter){ .flags = FI_REMOTE_CQ_DATA }, (struct receive){ .len = 8 });
	both_ways(&p, (struct letter){ .flags = FI_MATCH_COMPLETE }, (struct receive){ 0 });
	both_ways(&p, (struct letter){ .form = FORM_INJECT }, (struct receive){ 0 });

	/* With no buffer at all, as Open MPI acknowledges a synchronous send. */
	peer_call(&p.target, do_receive_nothing, NULL, 0);
	assert_ok(fi_tsendmsg(p.ep, &(struct fi_msg_tagged){ .addr = p.addr, .tag = TAG }, 0));
	assert_ok(fi_send(p.ep, NULL, 0, NULL, p.addr, NULL));
	await(&p.origin, 2);
	for (size_t i = 1; i <= 2; i++) {
		arrival = pair_arrival(&p);
		assert_ptr_equal(arrival.entry.op_context, context_of(i));
		assert_describes(&arrival, &(struct letter){ .untagged = i == 2, .tag = TAG }, 0);
	}
	mail_close(&p);
}

/* Reads the target's memory until its end is there, with no call into libfabric on either side. */
static void watch_buffer(struct pair *p, const struct receive *receive, const struct letter *letter)
{
	uint64_t last = 0;

	while (last != load_u64(letter->bytes + letter->len - 8)) {
		sleep_ms(1);
		peer_read(&p->target, &last, receive->base + letter->len - 8, 8);
	}
}

/* First contact, and more than one hold of the domain's lock moves. */
static void finishes_while_both_sides_compute(void)
{
	struct pair p;

	mail_open(&p, NULL);
	peer_poll(&p.target, false);
	for (int round = 0; round < 4; round++) {
		struct letter letter = { .len = round < 2 ? 4 * MIB + LARGE : 8 };
		struct receive receive = { .len = letter.len };

		if (round % 2)
			letter_send(&p, &letter);
		receive_post(&p, &receive);
		if (round % 2 == 0)
			letter_send(&p, &letter);
		watch_buffer(&p, &receive, &letter);
		await_entry(&p.origin, &letter, 0);
		assert_received(&p, &receive, &letter);
	}
	mail_close(&p);
}

static void do_post_wrong_receives(struct node *node, void *arg)
{
	char byte;
	struct iovec iov[IOV_LIMIT + 1] = { { &byte, 1 }, { &byte, 1 } };
	struct fi_msg_tagged tagged = { iov, NULL, 1, FI_ADDR_UNSPEC, .context = &byte };
	struct fi_msg msg = { iov, NULL, 2, FI_ADDR_UNSPEC, NULL, 0 };

	assert_returns(fi_recvv(node->ep, iov, NULL, COUNT_OF(iov), FI_ADDR_UNSPEC, NULL),
		       -FI_EINVAL);
	if (!config->connected) {
		assert_returns(fi_recv(node->ep, NULL, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
		assert_returns(fi_recv(node->ep, &byte, 1, NULL, 77, NULL), -FI_EADDRNOTAVAIL);
	}
	assert_returns(fi_recvmsg(node->ep, &msg, FI_MULTI_RECV), -FI_EINVAL);
	assert_returns(fi_recvmsg(node->ep, &msg, FI_PEEK), -FI_EBADFLAGS);
	assert_returns(fi_trecvmsg(node->ep, &tagged, FI_DISCARD), -FI_EBADFLAGS);
	assert_returns(fi_trecvmsg(node->ep, &tagged, FI_CLAIM), -FI_EINVAL);
}

static void wrong_calls_change_nothing(void)
{
	static char buf[INJECT_SIZE + 1];
	struct iovec iov[IOV_LIMIT + 1] = { { buf, 1 } };
	struct fi_msg msg = { iov, NULL, 1, 0, NULL, 0 };
	struct pair p;

	mail_open(&p, NULL);
	msg.addr = p.addr;
	assert_returns(fi_inject(p.ep, buf, sizeof(buf), p.addr), -FI_EMSGSIZE);
	assert_returns(fi_tinject(p.ep, buf, sizeof(buf), p.addr, 0), -FI_EMSGSIZE);
	assert_returns(fi_send(p.ep, buf, SIZE_MAX, NULL, p.addr, NULL), -FI_EMSGSIZE);
	if (!config->connected)
		assert_returns(fi_send(p.ep, buf, 1, NULL, 77, NULL), -FI_EADDRNOTAVAIL);
	assert_returns(fi_sendv(p.ep, iov, NULL, COUNT_OF(iov), p.addr, NULL), -FI_EINVAL);
	assert_returns(fi_sendmsg(p.ep, &msg, FI_PEEK), -FI_EBADFLAGS);
	assert_returns(fi_sendmsg(p.ep, &msg, FI_INJECT | FI_MATCH_COMPLETE), -FI_EBADFLAGS);
	peer_call(&p.target, do_post_wrong_receives, NULL, 0);

	both_ways(&p, (struct letter){ .len = 8, .untagged = true }, (struct receive){ .len = 8 });
	assert_int_equal(message_stat(&p.target, "received"), 2);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(every_form),
		TEST(sizes_around_each_limit),
		TEST(vectors_of_different_shapes),
		TEST(truncation),
		TEST(zero_length),
		REMOTE_TEST(finishes_while_both_sides_compute),
		TEST(wrong_calls_change_nothing),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
