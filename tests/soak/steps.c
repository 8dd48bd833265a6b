/* SPDX-License-Identifier: MIT */
/* What a worker does to the others. Only an operation on the era's victim may fail. */
#include "soak.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#define POISON 0xdd
#define FLOOD_MAX 300
#define FLOOD_WINDOW 16

static unsigned int to;
static fi_addr_t addr;
static size_t unfinished;
static int first_error;
static uint8_t buffer[SLAB_SIZE], result[SLAB_SIZE];

static uint64_t below(uint64_t bound)
{
	return draw(&me.random, bound);
}

/* As many small as large. */
static size_t any_size(size_t most)
{
	return 1 + below(1 + (most - 1) / ((size_t)1 << below(16)));
}

static void fill(uint8_t *bytes, size_t len, uint64_t salt)
{
	for (size_t i = 0; i < len; i++)
		bytes[i] = (uint8_t)(salt + i * 131 + (i >> 8));
}

void post_receive(void)
{
	assert_ok(fi_trecv(me.node.ep, me.inbox, MESSAGE_MAX, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX,
			   me.inbox));
}

/* Its CQ data holds the sender and the message's number. */
static void on_message(const struct fi_cq_err_entry *entry)
{
	static uint8_t expected[MESSAGE_MAX];
	uint64_t sender = entry->data % WORKERS, number = entry->data / WORKERS;

	if (entry->err) {
		assert_int_equal(sender, board->victim);
	} else {
		assert_int_equal(number, me.contacts[sender].received++);
		fill(expected, entry->len, entry->data);
		assert_bytes(me.inbox, expected, entry->len);
	}
	me.receives++;
	post_receive();
}

static void take_entry(int timeout_ms)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t got = timeout_ms ? fi_cq_sread(me.node.tx_cq, &entry, 1, NULL, timeout_ms)
				 : fi_cq_read(me.node.tx_cq, &entry, 1);

	if (got == -FI_EAGAIN)
		return;
	assert_returns(got == -FI_EAVAIL ? fi_cq_readerr(me.node.tx_cq, &entry, 0) : got, 1);
	if (entry.op_context == me.inbox) {
		on_message(&entry);
		return;
	}
	assert_true(unfinished--);
	if (!first_error)
		first_error = entry.err;
}

void serve_inbox(void)
{
	take_entry(1);
}

#define POST(call) (assert_ok(call), unfinished++)

/* Waits for all that was posted, and returns the first error. */
static int outcome(void)
{
	int err;

	while (unfinished)
		take_entry(-1);
	err = first_error;
	first_error = 0;
	return err;
}

static bool succeeded(int err)
{
	if (err && to != board->victim)
		fail_test("worker %u on worker %u: %s", me.rank, to, fi_strerror(abs(err)));
	board->errors += err != 0;
	return !err;
}

/* One of each kind, on ranges that overlap, without waiting in between. */
static void use_slab(void)
{
	size_t which = below(2), len = any_size(SLAB_SIZE), at = below(SLAB_SIZE - len + 1);
	size_t part = any_size(len), inner = below(len - part + 1);
	uint64_t start = offsetof(struct arena, slabs) + me.rank * SLAB_SIZE + at;
	uint8_t *model = me.contacts[to].slabs[which] + at, fetched = 0, swap = below(256), guess;
	uint64_t key = KEY_PRIVATE + which;

	fill(buffer, part, below(256));
	guess = model[0] + below(2);
	POST(fi_compare_atomic(me.node.ep, &swap, 1, NULL, &guess, NULL, &fetched, NULL, addr,
			       start, key, FI_UINT8, FI_CSWAP, NULL));
	POST(fi_write(me.node.ep, buffer, part, NULL, addr, start + inner, key, NULL));
	POST(fi_atomic(me.node.ep, buffer, part, NULL, addr, start, key, FI_UINT8, FI_SUM, NULL));
	POST(fi_read(me.node.ep, result, len, NULL, addr, start, key, NULL));
	if (!succeeded(outcome()))
		return;
	assert_int_equal(fetched, model[0]);
	if (guess == fetched)
		model[0] = swap;
	memcpy(model + inner, buffer, part);
	for (size_t i = 0; i < part; i++)
		model[i] += buffer[i];
	assert_bytes(result, model, len);
}

static void add_to_counter(void)
{
	size_t which = below(2);
	struct tally *tally = &board->seats[to].sums[which];
	uint64_t one = 1, fetched = 0, least = tally->confirmed;

	tally->attempted++;
	POST(fi_fetch_atomic(me.node.ep, &one, 1, NULL, &fetched, NULL, addr, 0,
			     KEY_PRIVATE + which, FI_UINT64, FI_SUM, NULL));
	if (!succeeded(outcome()))
		return;
	assert_in_range(fetched, least, tally->attempted - 1);
	tally->confirmed++;
}

/* A full receiver refuses it for a while. */
static void post_send(uint64_t number, uint8_t *bytes, size_t len, uint64_t flags)
{
	const struct iovec iov = { bytes, len };
	const struct fi_msg_tagged msg = { &iov, NULL,	   1,
					   addr, below(4), .data = number * WORKERS + me.rank };
	ssize_t ret;

	fill(bytes, len, msg.data);
	while ((ret = fi_tsendmsg(me.node.ep, &msg, flags | FI_REMOTE_CQ_DATA)) == -FI_EAGAIN) {
		board->refusals++;
		serve_inbox();
	}
	POST(ret);
}

static void send_message(void)
{
	_Atomic uint64_t *sent = &board->seats[me.rank].sent[to];

	post_send(*sent, buffer, any_size(MESSAGE_MAX), 0);
	if (succeeded(outcome()))
		++*sent;
}

/* More than its receiver wants to hold, which has only one receive posted at a time. */
static void flood(void)
{
	_Atomic uint64_t *sent = &board->seats[me.rank].sent[to];
	const uint64_t flags = below(2) ? FI_INJECT : 0;

	for (uint64_t left = below(FLOOD_MAX / FLOOD_WINDOW); left; left--) {
		for (size_t i = 0; i < FLOOD_WINDOW; i++)
			post_send(*sent + i, buffer + i * INJECT_SIZE, 1 + below(INJECT_SIZE),
				  flags);
		if (!succeeded(outcome()))
			return;
		*sent += FLOOD_WINDOW;
	}
}

/* Seldom, or these two would take the time of all other steps. */
static void flood_or_be_slow(void)
{
	uint64_t choice = below(16);

	if (choice < 4)
		flood();
	else if (choice == 4)
		sleep_ms(below(20));
}

static int first_of(int a, int b)
{
	return abs(a ? a : b);
}

/* Returns the first error, with the epoch closed. */
static int run_epoch(uint64_t flags)
{
	const uint64_t second = offsetof(struct guarded, second);
	struct tally *tally = &board->seats[to].increments;
	uint64_t values[2] = { 0 };
	int err = fi_ptrma_lock(me.win, addr, flags, NULL);

	if (err)
		return -err;
	POST(fi_read(me.node.ep, &values[0], 8, NULL, addr, 0, KEY_WINDOW, NULL));
	POST(fi_read(me.node.ep, &values[1], 8, NULL, addr, second, KEY_WINDOW, NULL));
	err = fi_ptrma_flush(me.win, addr, 0, NULL);
	err = first_of(err, outcome());
	if (!err && !(flags & FI_PTRMA_RECOVER))
		assert_int_equal(values[0], values[1]);
	if (!err && (flags & FI_PTRMA_EXCLUSIVE)) {
		values[0]++;
		tally->attempted++;
		POST(fi_write(me.node.ep, values, 8, NULL, addr, 0, KEY_WINDOW, NULL));
		err = outcome();
		tally->confirmed += !err;
		POST(fi_write(me.node.ep, values, 8, NULL, addr, second, KEY_WINDOW, NULL));
	}
	err = first_of(err, fi_ptrma_unlock(me.win, addr, 0, NULL));
	return first_of(err, outcome());
}

static void use_lock(void)
{
	int err = run_epoch(below(2) ? FI_PTRMA_SHARED : FI_PTRMA_EXCLUSIVE);

	if (err == FI_PTRMA_EOWNERDEAD) {
		assert_int_not_equal(board->victim, NOBODY);
		board->recoveries++;
		err = run_epoch(FI_PTRMA_EXCLUSIVE | FI_PTRMA_RECOVER);
	}
	succeeded(err);
}

/* The key moves to other memory. What it named before must never change again. */
void churn(void)
{
	uint8_t *next = me.retired ? me.retired : malloc(CHURN_SIZE);

	memset(result, POISON, CHURN_SIZE);
	if (me.retired)
		assert_bytes(me.retired, result, CHURN_SIZE);
	if (me.churn) {
		int ret;

		while ((ret = fi_close(&me.churn_region->fid)) == -FI_EBUSY && board->suspends_one)
			;
		assert_ok(ret);
		memset(me.churn, POISON, CHURN_SIZE);
	}
	me.retired = me.churn;
	me.churn = next;
	assert_ok(fi_mr_reg(me.node.domain, me.churn, CHURN_SIZE, FI_REMOTE_WRITE, 0, KEY_CHURN, 0,
			    &me.churn_region, NULL));
}

static void write_to_churn(void)
{
	size_t len = any_size(CHURN_SIZE);
	int err;

	memset(buffer, 0, len);
	POST(fi_write(me.node.ep, buffer, len, NULL, addr, 0, KEY_CHURN, NULL));
	err = outcome();
	succeeded(err == FI_ENOKEY ? 0 : err);
}

/* Long enough for a lease, so that others take the ring. */
static void poll_densely(void)
{
	for (uint64_t polls = below(4000); polls; polls--)
		take_entry(0);
}

void take_step(void)
{
	static void (*const steps[])(
		void) = { use_slab, use_slab, add_to_counter, send_message, use_lock,
			  use_lock, churn,    write_to_churn, poll_densely, flood_or_be_slow };

	to = below(WORKERS);
	addr = me.contacts[to].addr;
	steps[below(COUNT_OF(steps))]();
	board->steps++;
}
