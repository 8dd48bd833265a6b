/* SPDX-License-Identifier: MIT */
/* Multi-receive buffers: how they are packed, and when they are released. */
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define DEFAULT_MINIMUM ((size_t)64)
#define MAX_LETTERS 16

struct buffer {
	struct receive receive;
	struct letter letters[MAX_LETTERS];
	size_t count;
};

static void post_buffer(struct pair *p, struct buffer *buffer, size_t len)
{
	buffer->receive = (struct receive){ len, .untagged = true, .flags = FI_MULTI_RECV };
	receive_post(p, &buffer->receive);
}

/* Sends a message that is meant to end up in this buffer. */
static void send_into(struct pair *p, struct buffer *buffer, size_t len)
{
	struct letter *letter = &buffer->letters[buffer->count++];

	*letter = (struct letter){ len, .untagged = true, .flags = FI_REMOTE_CQ_DATA,
				   .data = buffer->count - 1 };
	letter_send(p, letter);
}

static size_t offset_of(const struct buffer *buffer, size_t index)
{
	size_t offset = 0;

	while (index--)
		offset += buffer->letters[index].len;
	return offset;
}

/* Takes an entry for each message, in any order. Returns whether the last released the buffer. */
static bool take_messages(struct pair *p, struct buffer *buffer)
{
	bool seen[MAX_LETTERS] = { false }, released = false;

	for (size_t i = 0; i < buffer->count; i++) {
		struct arrival arrival = pair_arrival(p);
		size_t index = arrival.entry.data, offset;

		assert_false(released);
		assert_ptr_equal(arrival.entry.op_context, &buffer->receive);
		assert_in_range(index, 0, buffer->count - 1);
		assert_false(seen[index]);
		seen[index] = true;
		offset = offset_of(buffer, index);
		assert_describes(&arrival, &buffer->letters[index], buffer->receive.len - offset);
		assert_ptr_equal(arrival.entry.buf, buffer->receive.base + offset);
		released = arrival.entry.flags & FI_MULTI_RECV;
	}
	return released;
}

static void take_release(struct pair *p, struct buffer *buffer, int err)
{
	struct arrival arrival = pair_arrival(p);

	assert_ptr_equal(arrival.entry.op_context, &buffer->receive);
	assert_int_equal(arrival.entry.err, err);
	assert_int_equal(arrival.entry.flags, FI_MULTI_RECV | (err ? FI_RECV | FI_MSG : 0));
	assert_int_equal(arrival.entry.len, 0);
}

static void finish_buffer(struct pair *p, struct buffer *buffer)
{
	size_t len = offset_of(buffer, buffer->count);
	uint8_t *packed = random_buffer(len);

	for (size_t i = 0; i < buffer->count; i++) {
		memcpy(packed + offset_of(buffer, i), buffer->letters[i].bytes,
		       buffer->letters[i].len);
		letter_free(&buffer->letters[i]);
	}
	receive_finish(p, &buffer->receive, packed, len);
	buffer->count = 0;
	free(packed);
}

static void packed_without_padding(void)
{
	static const size_t lens[] = { 1, 3, LARGE, 0, 7, EAGER_SIZE, 5 * LARGE, 13, LARGE, 99 };
	struct buffer buffer = { 0 };
	size_t total = 0;
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		total += lens[i];
	/* The buffer comes first, last, or among the messages. */
	for (size_t early = 0; early <= COUNT_OF(lens); early += 5) {
		for (size_t i = 0; i < early; i++)
			send_into(&p, &buffer, lens[i]);
		post_buffer(&p, &buffer, total);
		for (size_t i = early; i < COUNT_OF(lens); i++)
			send_into(&p, &buffer, lens[i]);
		await(&p.origin, buffer.count);
		assert_true(take_messages(&p, &buffer));
		finish_buffer(&p, &buffer);
	}
	assert_int_equal(message_stat(&p.target, "rendezvous"), 9);
	mail_close(&p);
}

static void do_set_minimum(struct node *node, void *minimum)
{
	size_t value = 0, len = sizeof(value);
	struct fid *fid = &node->ep->fid;

	assert_ok(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, minimum, len));
	assert_ok(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len));
	assert_int_equal(value, *(size_t *)minimum);
}

static void released_below_the_minimum(void)
{
	size_t minimums[] = { DEFAULT_MINIMUM, 16 * KIB, 1 };
	struct buffer buffer = { 0 };
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(minimums); i++) {
		if (i)
			peer_call(&p.target, do_set_minimum, &minimums[i], sizeof(size_t));
		post_buffer(&p, &buffer, 100 + minimums[i]);
		send_into(&p, &buffer, 100);
		send_into(&p, &buffer, 1);
		await(&p.origin, 2);
		assert_true(take_messages(&p, &buffer));
		finish_buffer(&p, &buffer);
	}
	mail_close(&p);
}

static void what_does_not_fit_goes_to_the_next(void)
{
	struct buffer first = { 0 }, second = { 0 };
	struct pair p;

	mail_open(&p, NULL);
	for (int i = 0; i < 4; i++) {
		size_t len = i % 2 ? LARGE : 200;
		bool expected = i / 2;

		if (!expected) {
			send_into(&p, &first, 1);
			send_into(&p, &second, len);
		}
		post_buffer(&p, &first, len);
		post_buffer(&p, &second, len);
		if (expected) {
			send_into(&p, &first, 1);
			send_into(&p, &second, len);
		}
		await(&p.origin, 2);
		assert_false(take_messages(&p, &first));
		take_release(&p, &first, 0);
		assert_true(take_messages(&p, &second));
		finish_buffer(&p, &first);
		finish_buffer(&p, &second);
	}
	mail_close(&p);
}

static void only_an_empty_buffer_cuts_a_message(void)
{
	struct buffer buffer = { 0 };
	struct pair p;

	mail_open(&p, NULL);
	for (int large = 0; large <= 1; large++) {
		post_buffer(&p, &buffer, 500);
		send_into(&p, &buffer, large ? LARGE : 501);
		await(&p.origin, 1);
		assert_true(take_messages(&p, &buffer));
		finish_buffer(&p, &buffer);
	}
	mail_close(&p);
}

static void cancel_releases_the_buffer(void)
{
	struct buffer buffer = { 0 };
	struct pair p;

	mail_open(&p, NULL);
	post_buffer(&p, &buffer, 1000);
	send_into(&p, &buffer, 10);
	await(&p.origin, 1);
	assert_ok(receive_cancel(&p, &buffer.receive));
	assert_false(take_messages(&p, &buffer));
	take_release(&p, &buffer, FI_ECANCELED);
	finish_buffer(&p, &buffer);
	mail_close(&p);
}

static void do_send_large(struct node *node, void *name)
{
	static struct letter letter = { 5 * MIB, .untagged = true };
	uint64_t word;
	fi_addr_t addr = node_insert(node, name);

	letter_post(node, addr, &letter);
	assert_ok(fi_tsend(node->ep, &word, 0, NULL, addr, 0, &word));
	await_entry(node, &word, 0);
}

static void do_await_send(struct node *node, void *arg)
{
	await(node, 1);
}

/* The roles are reversed: the sender is stopped, so that its message cannot be read to the end. */
static void cancel_waits_for_a_rendezvous_under_way(void)
{
	uint8_t *buf = random_buffer(6 * MIB);
	struct fi_msg msg = { &(struct iovec){ buf, 6 * MIB }, NULL, 1, FI_ADDR_UNSPEC, buf, 0 };
	struct arrival arrival;
	struct pair p;

	mail_open(&p, NULL);
	peer_poll(&p.target, false);
	mail_exchange(&p, (struct letter){ 0 }, (struct receive){ 0 }, true);
	peer_call(&p.target, do_send_large, &p.origin.name, sizeof(p.origin.name));
	peer_stop(&p.target);
	assert_ok(fi_recvmsg(p.ep, &msg, FI_MULTI_RECV));
	assert_ok(fi_cancel(&p.ep->fid, buf));
	peer_continue(&p.target);

	arrival = node_arrival(&p.origin);
	assert_describes(&arrival, &(struct letter){ 5 * MIB, .untagged = true }, SIZE_MAX);
	assert_false(arrival.entry.flags & FI_MULTI_RECV);
	arrival = node_arrival(&p.origin);
	assert_int_equal(arrival.entry.err, FI_ECANCELED);
	assert_true(arrival.entry.flags & FI_MULTI_RECV);
	peer_call(&p.target, do_await_send, NULL, 0);
	mail_close(&p);
	free(buf);
}

static void do_take_bytes(struct node *node, void *arg)
{
	const struct receive *receive = arg;

	for (size_t i = 0; i < receive->len; i++) {
		struct arrival arrival = node_arrival(node);

		assert_int_equal(arrival.entry.err, 0);
		assert_ptr_equal(arrival.entry.buf, receive->base + i);
		assert_int_equal(!!(arrival.entry.flags & FI_MULTI_RECV), i == receive->len - 1);
	}
}

static void more_messages_than_the_cq_holds(void)
{
	size_t count = 2 * CQ_DEPTH, minimum = 1;
	uint8_t *bytes = random_buffer(count);
	struct buffer buffer = { 0 };
	struct pair p;

	mail_open(&p, NULL);
	peer_call(&p.target, do_set_minimum, &minimum, sizeof(minimum));
	post_buffer(&p, &buffer, count);
	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_send(p.ep, &bytes[i], 1, NULL, p.addr, NULL));
		if ((i + 1) % TX_DEPTH == 0)
			await(&p.origin, TX_DEPTH);
	}
	peer_call(&p.target, do_take_bytes, &buffer.receive, sizeof(buffer.receive));
	receive_finish(&p, &buffer.receive, bytes, count);
	free(bytes);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(packed_without_padding),
		TEST(released_below_the_minimum),
		TEST(what_does_not_fit_goes_to_the_next),
		TEST(only_an_empty_buffer_cuts_a_message),
		TEST(cancel_releases_the_buffer),
		REMOTE_RDM_TEST(cancel_waits_for_a_rendezvous_under_way),
		TEST(more_messages_than_the_cq_holds),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
