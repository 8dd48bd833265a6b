/* SPDX-License-Identifier: MIT */
/* Which receive gets which message, probes and cancellation, and order with other operations. */
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define ANY_TAG UINT64_MAX

static bool fits(const struct receive *receive, const struct letter *letter)
{
	return receive->untagged == letter->untagged &&
	       (letter->untagged || !((receive->tag ^ letter->tag) & ~receive->ignore));
}

/* A letter or a receive is waiting for as long as it has its buffer. */
static struct receive *oldest_receive(struct receive *receives, size_t count,
				      const struct letter *letter)
{
	for (size_t i = 0; i < count; i++) {
		if (receives[i].block && fits(&receives[i], letter))
			return &receives[i];
	}
	return NULL;
}

static struct letter *oldest_letter(struct letter *letters, size_t count,
				    const struct receive *receive)
{
	for (size_t i = 0; i < count; i++) {
		if (letters[i].block && fits(receive, &letters[i]))
			return &letters[i];
	}
	return NULL;
}

static void send_and_check(struct pair *p, struct letter *letter, struct receive *receive)
{
	if (!receive) {
		letter_leave(p, letter);
		return;
	}
	letter_send(p, letter);
	await_entry(&p->origin, letter, 0);
	assert_received(p, receive, letter);
}

static void post_and_check(struct pair *p, struct receive *receive, struct letter *letter)
{
	receive_post(p, receive);
	if (!letter)
		return;
	if (!letter_is_eager(letter))
		await_entry(&p->origin, letter, 0);
	assert_received(p, receive, letter);
}

static void assert_canceled(struct pair *p, struct receive *receive)
{
	struct arrival arrival;

	assert_ok(receive_cancel(p, receive));
	arrival = pair_arrival(p);
	assert_int_equal(arrival.entry.err, FI_ECANCELED);
	assert_ptr_equal(arrival.entry.op_context, receive);
	assert_int_equal(arrival.entry.flags, FI_RECV | (receive->untagged ? FI_MSG : FI_TAGGED));
	receive_finish(p, receive, NULL, 0);
}

static void oldest_that_fits_is_matched(void)
{
	static const uint64_t ignores[] = { 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, ANY_TAG };
	static struct receive receives[400];
	static struct letter letters[200];
	size_t posted = 0, sent = 0;
	struct pair p;

	mail_open(&p, NULL);
	/* Runs of mostly sends and of mostly receives, so that each queue gets long. */
	for (size_t step = 0; step < COUNT_OF(letters); step++) {
		bool untagged = random_u64() % 8 == 0;

		if ((random_u64() % 8 == 0) == step / 25 % 2) {
			letters[sent] = (struct letter){ .len = step % 3 ? 8 : EAGER_SIZE + 1,
							 .untagged = untagged,
							 .tag = random_u64() % 8 };
			send_and_check(&p, &letters[sent],
				       oldest_receive(receives, posted, &letters[sent]));
			sent++;
		} else {
			receives[posted] = (struct receive){
				.len = EAGER_SIZE + 1,
				.untagged = untagged,
				.tag = random_u64() % 8,
				.ignore = ignores[random_u64() % COUNT_OF(ignores)],
			};
			post_and_check(&p, &receives[posted],
				       oldest_letter(letters, sent, &receives[posted]));
			posted++;
		}
	}
	for (size_t i = 0; i < posted; i++) {
		if (receives[i].block)
			assert_canceled(&p, &receives[i]);
	}
	for (size_t i = 0; i < sent; i++) {
		struct receive any = { LARGE, letters[i].untagged, .ignore = ANY_TAG };

		if (letters[i].block)
			post_and_check(&p, &any, &letters[i]);
	}
	mail_close(&p);
}

static void every_bit_of_the_tag_counts(void)
{
	struct receive receives[64];
	struct pair p;

	mail_open(&p, NULL);
	for (size_t bit = 0; bit < 64; bit++) {
		receives[bit] = (struct receive){ .len = 8, .tag = UINT64_C(1) << bit };
		receive_post(&p, &receives[bit]);
	}
	for (size_t bit = 64; bit--;)
		send_and_check(&p, &(struct letter){ .len = 8, .tag = UINT64_C(1) << bit },
			       &receives[bit]);
	mail_close(&p);
}

/* All are under way at once. They may complete in any order, but are matched in this one. */
static void small_is_never_matched_before_large(void)
{
	struct receive receives[40];
	struct letter letters[40];
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(letters); i++) {
		letters[i] = (struct letter){ .len = i % 2 ? i : LARGE + i, .tag = i };
		receives[i] = (struct receive){ .len = 2 * LARGE, .ignore = ANY_TAG };
		letter_send(&p, &letters[i]);
	}
	for (size_t i = 0; i < COUNT_OF(letters); i++)
		receive_post(&p, &receives[i]);
	await(&p.origin, COUNT_OF(letters));
	for (size_t i = 0; i < COUNT_OF(letters); i++) {
		struct arrival arrival = pair_arrival(&p);
		size_t which = (struct receive *)arrival.entry.op_context - receives;

		assert_describes(&arrival, &letters[which], SIZE_MAX);
		receive_finish(&p, &receives[which], letters[which].bytes, letters[which].len);
		letter_free(&letters[which]);
	}
	mail_close(&p);
}

/* Returns the probe's entry. Its buffer must stay as it was. */
static struct arrival probe(struct pair *p, struct receive *receive, uint64_t tag, uint64_t flags)
{
	struct arrival arrival;

	*receive = (struct receive){ .len = 16, .tag = tag, .flags = flags };
	receive_post(p, receive);
	arrival = pair_arrival(p);
	assert_ptr_equal(arrival.entry.op_context, receive);
	receive_finish(p, receive, NULL, 0);
	return arrival;
}

static void assert_probe_finds(struct pair *p, struct receive *receive, uint64_t flags,
			       const struct letter *letter)
{
	struct arrival arrival = probe(p, receive, letter->tag, flags);

	assert_describes(&arrival, letter, SIZE_MAX);
}

static void assert_probe_misses(struct pair *p, uint64_t tag, uint64_t flags)
{
	struct receive receive;

	assert_int_equal(probe(p, &receive, tag, FI_PEEK | flags).entry.err, FI_ENOMSG);
}

static void peek_leaves_the_message(void)
{
	struct pair p;

	mail_open(&p, NULL);
	for (int large = 0; large <= 1; large++) {
		struct letter letter = { large ? LARGE : 100, .tag = 5, .flags = FI_REMOTE_CQ_DATA,
					 .data = 77 };
		struct receive receive;

		assert_probe_misses(&p, 5, 0);
		letter_leave(&p, &letter);
		assert_probe_misses(&p, 6, 0);
		assert_probe_misses(&p, 6, FI_CLAIM);
		assert_probe_misses(&p, 6, FI_DISCARD);
		assert_probe_finds(&p, &receive, FI_PEEK, &letter);
		assert_probe_finds(&p, &receive, FI_PEEK, &letter);
		assert_cq_empty(p.origin.tx_cq);
		post_and_check(&p, &(struct receive){ .len = LARGE, .tag = 5 }, &letter);
	}
	mail_close(&p);
}

static void claimed_message_is_for_its_context_alone(void)
{
	struct letter letters[] = {
		{ .len = 100 }, { .len = LARGE }, { .len = LARGE + 1 }, { .len = 101 }
	};
	struct receive claims[3];
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(letters); i++)
		letter_leave(&p, &letters[i]);
	for (size_t i = 0; i < COUNT_OF(claims); i++)
		assert_probe_finds(&p, &claims[i], FI_PEEK | FI_CLAIM, &letters[i]);
	post_and_check(&p, &(struct receive){ .len = LARGE }, &letters[3]);
	assert_probe_misses(&p, 0, 0);
	/* Open MPI passes an address and a tag that mean nothing. The longest is cut. */
	for (size_t i = COUNT_OF(claims); i--;) {
		claims[i] = (struct receive){ LARGE, .directed = true, .source = 77, .tag = 9,
					      .flags = FI_CLAIM };
		post_and_check(&p, &claims[i], &letters[i]);
	}
	mail_close(&p);
}

static void discard_completes_the_send(void)
{
	struct pair p;

	mail_open(&p, NULL);
	for (int i = 0; i < 4; i++) {
		struct letter letter = { .len = i % 2 ? LARGE : 100, .tag = i };
		struct receive receive;

		letter_leave(&p, &letter);
		if (i / 2)
			assert_probe_finds(&p, &receive, FI_PEEK | FI_CLAIM, &letter);
		assert_probe_finds(&p, &receive, FI_DISCARD | (i / 2 ? FI_CLAIM : FI_PEEK),
				   &letter);
		if (!letter_is_eager(&letter))
			await_entry(&p.origin, &letter, 0);
		assert_probe_misses(&p, i, 0);
		letter_free(&letter);
	}
	assert_int_equal(message_stat(&p.target, "received"), 0);
	mail_close(&p);
}

static void cancel_takes_only_an_unmatched_receive(void)
{
	struct pair p;

	mail_open(&p, NULL);
	for (int untagged = 0; untagged <= 1; untagged++) {
		struct letter letter = { .len = LARGE, .untagged = untagged };
		struct receive receives[3];

		for (size_t i = 0; i < COUNT_OF(receives); i++) {
			receives[i] = (struct receive){ .len = LARGE, .untagged = untagged };
			receive_post(&p, &receives[i]);
		}
		assert_canceled(&p, &receives[0]);
		assert_ok(receive_cancel(&p, &receives[0]));
		letter_send(&p, &letter);
		await_entry(&p.origin, &letter, 0);
		assert_ok(receive_cancel(&p, &receives[1]));
		assert_received(&p, &receives[1], &letter);
		assert_canceled(&p, &receives[2]);
	}
	mail_close(&p);
}

static void message_follows_earlier_writes(void)
{
	size_t len = 300 * KIB;
	struct pair p;

	mail_open(&p, NULL);
	pair_set_region(&p, (struct region){ .len = len });
	for (int round = 0; round < 8; round++) {
		struct letter letter = { .len = 8, .form = FORM_INJECT };
		struct receive receive = { .len = 8 };

		receive_post(&p, &receive);
		random_fill(p.model, len);
		assert_ok(fi_write(p.ep, p.model, len - 8, NULL, p.addr, 0, p.key, NULL));
		assert_ok(fi_inject_write(p.ep, p.model + len - 8, 8, p.addr, len - 8, p.key));
		letter_send(&p, &letter);
		assert_received(&p, &receive, &letter);
		assert_region(&p.region);
		await(&p.origin, 1);
	}
	mail_close(&p);
}

/* The message waits in the ring of a stopped target, whose memory a direct write could reach. */
static void write_follows_earlier_messages(void)
{
	struct letter letter = { .len = 8 };
	struct receive receive = { .len = 8 };
	struct fi_cq_err_entry entry;
	struct pair p;

	mail_open(&p, NULL);
	assert_pair_works(&p);
	receive_post(&p, &receive);
	peer_stop(&p.target);
	letter_send(&p, &letter);
	random_fill(p.model, 8);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, &p));
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 10), -FI_EAGAIN);
	peer_continue(&p.target);
	await_entry(&p.origin, &letter, 0);
	await_entry(&p.origin, &p, 0);
	assert_received(&p, &receive, &letter);
	mail_close(&p);
}

static void fence_waits_for_a_rendezvous(void)
{
	struct letter large = { .len = LARGE }, fenced = { .len = 8, .tag = 1, .flags = FI_FENCE };
	struct receive first = { .len = LARGE }, second = { .len = 8, .tag = 1 };
	uint64_t word = random_u64();
	struct fi_cq_err_entry entry;
	struct pair p;

	mail_open(&p, NULL);
	receive_post(&p, &second);
	letter_leave(&p, &large);
	assert_ok(pair_writemsg(&p, &word, 8, 0, FI_FENCE, &word));
	letter_send(&p, &fenced);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 10), -FI_EAGAIN);
	assert_region(&p.region);
	assert_no_arrival(&p);

	receive_post(&p, &first);
	await_entry(&p.origin, &large, 0);
	await_entry(&p.origin, &word, 0);
	await_entry(&p.origin, &fenced, 0);
	memcpy(p.model, &word, 8);
	assert_received(&p, &first, &large);
	assert_received(&p, &second, &fenced);
	mail_close(&p);
}

static void do_send_across(struct node *node, void *name)
{
	static struct letter large = { .len = LARGE }, fenced = { .tag = 1, .flags = FI_FENCE };
	fi_addr_t addr = node_insert(node, name);

	letter_post(node, addr, &large);
	letter_post(node, addr, &fenced);
}

static void do_receive_across(struct node *node, void *arg)
{
	static char buf[LARGE];

	for (uint64_t tag = 0; tag <= 1; tag++)
		assert_ok(fi_trecv(node->ep, buf, LARGE, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	for (uint64_t tag = 0; tag <= 1; tag++) {
		struct arrival arrival = node_arrival(node);

		assert_describes(&arrival, &(struct letter){ tag ? 0 : LARGE, .tag = tag }, LARGE);
	}
	await(node, 2);
}

/* Each side's read of the other's message must pass its own fenced send. */
static void fences_on_both_sides_do_not_deadlock(void)
{
	struct pair p;

	mail_open(&p, NULL);
	peer_poll(&p.target, false);
	assert_pair_works(&p);
	do_send_across(&p.origin, &p.target.name);
	peer_call(&p.target, do_send_across, &p.origin.name, sizeof(p.origin.name));
	peer_start(&p.target, do_receive_across, NULL, 0);
	do_receive_across(&p.origin, NULL);
	peer_finish(&p.target, NULL, 0);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(oldest_that_fits_is_matched),
		TEST(every_bit_of_the_tag_counts),
		TEST(small_is_never_matched_before_large),
		TEST(peek_leaves_the_message),
		TEST(claimed_message_is_for_its_context_alone),
		TEST(discard_completes_the_send),
		TEST(cancel_takes_only_an_unmatched_receive),
		TEST(message_follows_earlier_writes),
		REMOTE_TEST(write_follows_earlier_messages),
		TEST(fence_waits_for_a_rendezvous),
		REMOTE_RDM_TEST(fences_on_both_sides_do_not_deadlock),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
