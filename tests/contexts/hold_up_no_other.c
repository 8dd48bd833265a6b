/* SPDX-License-Identifier: MIT */
/*
 * Each transmit context is a queue of its own, with its own order, credits and failures. Context 0
 * is held up in some legal way, and context 1 must go on. The peers are domains of this process.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../support/links.h"
#include "../support/threads.h"

#define CONTEXTS 3
#define KEY 1
#define WINDOW_KEY 2
#define UNKNOWN_KEY 3
/* Longer than any frame or ring. */
#define LONG (MIB + 4321)
#define MESSAGE (300 * KIB)
/* Each context writes to its own part of the region. */
#define PART (2 * MIB)
#define WAITING 16
/* More than a connection lets an origin send ahead. */
#define LONG_WRITES 12
#define ROUNDS scaled(4, 2)
/* A watchdog that can say what it was waiting for. */
#define PATIENCE_MS 20000

struct side {
	struct contexts contexts;
	struct peer self;
	struct region region;
};

/* Every address vector has them in this order. */
enum {
	ORIGIN,
	TARGET,
	THIRD,
	SIDES
};

static struct side sides[SIDES];
static struct context *const tx = sides[ORIGIN].contexts.tx, *const rx = sides[TARGET].contexts.rx;
static uint8_t *noise;

static fi_addr_t rx_addr(size_t index)
{
	return fi_rx_addr(TARGET, (int)index, CONTEXT_BITS);
}

static struct fi_cq_err_entry next_entry(const struct context *context, int line)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_sread(context->cq, &entry, 1, NULL, PATIENCE_MS);

	if (ret == -FI_EAGAIN)
		fail_at(__FILE__, line, "the operation is held up");
	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(context->cq, &entry, 0);
	check_return(ret, 1, "reading the CQ", __FILE__, line);
	return entry;
}

#define assert_completes(context, count) check_entries(context, count, 0, __LINE__)
#define assert_fails(context, err) check_entries(context, 1, err, __LINE__)

static void check_entries(const struct context *context, size_t count, int err, int line)
{
	while (count--)
		check_return(-next_entry(context, line).err, -err, "the operation", __FILE__, line);
}

/* The value is the CQ data too. */
static ssize_t write_word(size_t index, fi_addr_t to, uint64_t value, uint64_t flags)
{
	struct iovec local = { &value, 8 };
	struct fi_rma_iov remote = { index * PART, 8, KEY };
	struct fi_msg_rma msg = { &local, NULL, 1, to, &remote, 1, NULL, value };

	return fi_writemsg(tx[index].ep, &msg, flags | FI_INJECT | FI_COMPLETION);
}

static void write_long(size_t index, const void *buf, uint64_t key)
{
	assert_ok(fi_write(tx[index].ep, buf, LONG, NULL, TARGET, index * PART, key, NULL));
}

static void read_long(size_t index, void *buf, uint64_t key)
{
	assert_ok(fi_read(tx[index].ep, buf, LONG, NULL, TARGET, index * PART, key, NULL));
}

static uint64_t word_of(size_t index)
{
	uint64_t word = 0;

	assert_ok(fi_read(tx[1].ep, &word, 8, NULL, TARGET, index * PART, KEY, NULL));
	assert_completes(&tx[1], 1);
	return word;
}

static void sides_open(void)
{
	const struct node_opts opts = { .caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE };

	config_use(link_config(on_link));
	noise = random_buffer(LONG + KIB);
	for (struct side *side = sides; side < sides + SIDES; side++) {
		contexts_open(&side->contexts, OWN_CONTEXTS, CONTEXTS, &opts);
		peer_wrap(&side->self, &side->contexts.node);
		side->region = (struct region){ .len = CONTEXTS * PART, .keyed = true, .key = KEY };
		region_open(&side->region, &side->self);
	}
	for (size_t i = 0; i < (size_t)SIDES * SIDES; i++)
		node_insert(&sides[i / SIDES].contexts.node, &sides[i % SIDES].self.name);
	for (size_t i = 0; i < CONTEXTS; i++) {
		assert_ok(write_word(i, TARGET, 0, 0));
		assert_completes(&tx[i], 1);
	}
}

static void sides_close(void)
{
	/* The contexts share a connection. */
	assert_int_equal(stat_of(&sides[TARGET].contexts.node, "connections"), 1);
	assert_route(&sides[ORIGIN].contexts.node, config->link, NULL);
	for (size_t i = 0; i < CONTEXTS; i++)
		assert_cq_empty(tx[i].cq);
	for (struct side *side = sides; side < sides + SIDES; side++) {
		region_withdraw(&side->region);
		region_load(&side->region);
		region_close(&side->region);
		contexts_close(&side->contexts);
	}
	free(noise);
}

/* Context 0's send cannot complete before receive_message(). */
static void send_message(void)
{
	assert_ok(fi_send(tx[0].ep, noise, MESSAGE, NULL, rx_addr(0), NULL));
}

static void receive_message(void)
{
	uint8_t *buf = malloc(MESSAGE);

	assert_ok(fi_recv(rx[0].ep, buf, MESSAGE, NULL, FI_ADDR_UNSPEC, NULL));
	assert_completes(&rx[0], 1);
	assert_bytes(buf, noise, MESSAGE);
	assert_completes(&tx[0], 1);
	free(buf);
}

static void fence_waits_only_for_its_own_context(void)
{
	sides_open();
	send_message();
	assert_ok(write_word(1, rx_addr(1), 1, FI_FENCE));
	assert_completes(&tx[1], 1);
	assert_cq_empty(tx[0].cq);
	receive_message();
	sides_close();
}

static void fence_holds_back_only_its_own_context(void)
{
	sides_open();
	send_message();
	assert_ok(write_word(0, TARGET, 1, FI_FENCE));
	assert_ok(write_word(0, TARGET, 2, 0));
	write_long(1, noise, KEY);
	assert_completes(&tx[1], 1);
	assert_int_equal(word_of(0), 0);
	receive_message();
	assert_completes(&tx[0], 2);
	assert_int_equal(word_of(0), 2);
	sides_close();
}

/* Fills the CQ of the target's context 0, and leaves `waiting` more writes waiting for room. */
static void overfill_cq(size_t waiting)
{
	for (size_t i = 0; i < CQ_DEPTH + waiting; i++) {
		assert_ok(write_word(0, rx_addr(0), i, FI_REMOTE_CQ_DATA));
		if (i < CQ_DEPTH && i % 256 == 255)
			assert_completes(&tx[0], 256);
		/* On one host, the origin learns that the CQ is full only once the target looks. */
		if (i == CQ_DEPTH - 1)
			assert_ok(fi_cq_read(rx[0].cq, NULL, 0));
	}
}

static void drain_cq(size_t waiting)
{
	assert_cq_empty(tx[0].cq);
	for (size_t i = 0; i < CQ_DEPTH + waiting; i++)
		assert_int_equal(next_entry(&rx[0], __LINE__).data, i);
	assert_completes(&tx[0], waiting);
}

static void assert_context_1_goes_on(void)
{
	uint8_t *buf = malloc(LONG);

	assert_ok(write_word(1, rx_addr(1), 7, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[1], 1);
	assert_int_equal(next_entry(&rx[1], __LINE__).data, 7);
	write_long(1, noise, KEY);
	read_long(1, buf, KEY);
	assert_completes(&tx[1], 2);
	assert_bytes(buf, noise, LONG);
	free(buf);
}

static void full_cq_at_the_target(void)
{
	sides_open();
	overfill_cq(WAITING);
	assert_context_1_goes_on();
	drain_cq(WAITING);
	sides_close();
}

static void full_transmit_queue(void)
{
	sides_open();
	overfill_cq(TX_DEPTH);
	assert_returns(write_word(0, rx_addr(0), 0, FI_REMOTE_CQ_DATA), -FI_EAGAIN);
	assert_ok(write_word(1, THIRD, 1, 0));
	assert_completes(&tx[1], 1);
	assert_context_1_goes_on();
	drain_cq(TX_DEPTH);
	sides_close();
}

static void context_without_credits(void)
{
	sides_open();
	overfill_cq(1);
	for (size_t i = 0; i < LONG_WRITES; i++)
		write_long(0, noise, KEY);
	assert_context_1_goes_on();
	drain_cq(1);
	assert_completes(&tx[0], LONG_WRITES);
	sides_close();
}

static void close_context(struct context *context)
{
	assert_ok(fi_close(&context->ep->fid));
	context->ep = NULL;
}

/* On one host, the second write would complete with no word from the target. */
static void cq_data_for_a_context_that_has_closed_fails(void)
{
	sides_open();
	assert_ok(write_word(0, rx_addr(0), 1, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[0], 1);
	assert_completes(&rx[0], 1);
	close_context(&rx[0]);
	assert_ok(write_word(0, rx_addr(0), 1, FI_REMOTE_CQ_DATA));
	assert_int_equal(next_entry(&tx[0], __LINE__).err, FI_ENOCQ);
	sides_close();
}

static void writes_that_wait_for_a_closed_receive_context_end(void)
{
	sides_open();
	overfill_cq(WAITING);
	/* After this poll and pause they are all at the target, and no later frame wakes it. */
	sleep_ms(10);
	assert_cq_empty(tx[0].cq);
	sleep_ms(10);
	close_context(&rx[0]);
	for (size_t i = 0; i < WAITING; i++) {
		int err = next_entry(&tx[0], __LINE__).err;

		if (err)
			assert_returns(-err, -FI_ENOCQ);
	}
	assert_ok(write_word(0, rx_addr(2), 1, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[0], 1);
	assert_completes(&rx[2], 1);
	assert_context_1_goes_on();
	sides_close();
}

/* A read of the same context ends only after the sends before it have their acks. */
static void await_sends(void)
{
	uint64_t word;

	assert_ok(fi_read(tx[0].ep, &word, 8, NULL, TARGET, 0, KEY, NULL));
	assert_completes(&tx[0], 1);
}

/* With nothing outstanding, only a pause refuses an inject. */
static void inject_until_paused(void)
{
	ssize_t ret;

	while (!(ret = fi_inject(tx[0].ep, NULL, 0, rx_addr(0))))
		await_sends();
	assert_returns(ret, -FI_EAGAIN);
}

static void paused_receive_context(void)
{
	ssize_t ret;

	setenv("FI_PTRMA_UNEXPECTED_SIZE", "0", 1);
	sides_open();
	inject_until_paused();
	assert_ok(fi_inject(tx[0].ep, NULL, 0, rx_addr(1)));
	assert_ok(fi_recv(rx[1].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	assert_completes(&rx[1], 1);

	/* Its close ends the pause, so that the sender learns of it. */
	close_context(&rx[0]);
	while ((ret = fi_inject(tx[0].ep, NULL, 0, rx_addr(0))) == -FI_EAGAIN)
		word_of(0);
	assert_ok(ret);
	assert_fails(&tx[0], FI_ENOCQ);
	sides_close();
}

/* With this count the pause lasts for as long as the target makes no call. */
static void paused_transmit_context_closes(void)
{
	setenv("FI_PTRMA_UNEXPECTED_SIZE", "0", 1);
	setenv("FI_PTRMA_UNEXPECTED_COUNT", "1", 1);
	sides_open();
	inject_until_paused();
	/* This one is delivered, and its entry waits for the end of the pause. */
	assert_ok(fi_send(tx[0].ep, NULL, 0, NULL, rx_addr(0), NULL));
	await_sends();
	assert_returns(fi_send(tx[0].ep, NULL, 0, NULL, rx_addr(0), NULL), -FI_EAGAIN);
	close_context(&tx[0]);
	assert_completes(&tx[0], 1);

	/* This one may leave only during the close. */
	for (int i = 0; i < LONG_WRITES; i++)
		write_long(2, noise, KEY);
	assert_ok(fi_send(tx[2].ep, NULL, 0, NULL, rx_addr(0), NULL));
	close_context(&tx[2]);
	assert_completes(&tx[2], LONG_WRITES + 1);
	sides_close();
}

static void transmit_context_closes_beside_one_that_waits(void)
{
	sides_open();
	overfill_cq(WAITING);
	assert_ok(fi_writedata(tx[2].ep, noise, 8, NULL, 0, rx_addr(2), 2 * PART, KEY, NULL));
	assert_completes(&rx[2], 1);
	assert_completes(&tx[2], 1);
	assert_ok(fi_inject_writedata(tx[2].ep, noise, 8, 0, rx_addr(2), 2 * PART, KEY));
	close_context(&tx[2]);
	assert_completes(&rx[2], 1);
	assert_context_1_goes_on();
	drain_cq(WAITING);
	sides_close();
}

static atomic_bool sender_done;

/* Its bulk writes to the sender come between the end of a rendezvous and the ack of its RTS. */
static void receive_among_long_writes(void)
{
	const struct context *own = &sides[TARGET].contexts.tx[0];
	size_t writes = 0, receives = 0;
	struct fi_cq_err_entry entry;

	while (!sender_done) {
		receives += !receives && !fi_recv(rx[1].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL);
		writes += writes < LONG_WRITES &&
			  !fi_write(own->ep, noise, MIB, NULL, ORIGIN, 0, KEY, NULL);
		writes -= fi_cq_read(own->cq, &entry, 1) == 1;
		receives -= fi_cq_read(rx[1].cq, &entry, 1) == 1;
	}
	assert_completes(own, writes);
}

static void send_and_reopen(size_t index, void *arg)
{
	const struct fi_msg msg = { .addr = rx_addr(1) };

	if (index) {
		receive_among_long_writes();
		return;
	}
	for (size_t round = 0; round < 10 * ROUNDS; round++) {
		assert_ok(fi_sendmsg(tx[2].ep, &msg, FI_MATCH_COMPLETE | FI_COMPLETION));
		assert_completes(&tx[2], 1);
		close_context(&tx[2]);
		assert_ok(fi_tx_context(sides[ORIGIN].contexts.node.ep, 2, NULL, &tx[2].ep, NULL));
		assert_ok(fi_ep_bind(tx[2].ep, &tx[2].cq->fid, FI_TRANSMIT));
		assert_ok(fi_enable(tx[2].ep));
	}
	sender_done = true;
}

static void transmit_context_closes_right_after_a_rendezvous(void)
{
	sides_open();
	threads_run(2, send_and_reopen, NULL);
	sides_close();
}

static void write_to_third(size_t index, size_t part, size_t count)
{
	while (count--)
		assert_ok(fi_write(tx[index].ep, noise + index, 16 * KIB, NULL, THIRD, part * PART,
				   KEY, NULL));
}

/*
 * Contexts 0 and 2 build a backlog while the connection is being made. Context 1 writes to both
 * their places, and must not be the last to do so.
 */
static void backlog_starves_no_other_context(void)
{
	const size_t backlog = 400;

	sides_open();
	write_to_third(0, 0, 1);
	write_to_third(2, 2, 1);
	write_to_third(1, 0, 1);
	write_to_third(1, 2, 1);
	write_to_third(0, 0, backlog - 1);
	write_to_third(2, 2, backlog - 1);
	assert_completes(&tx[0], backlog);
	assert_completes(&tx[1], 2);
	assert_completes(&tx[2], backlog);
	for (size_t i = 0; i <= 2; i += 2) {
		uint64_t word = 0;

		assert_ok(fi_read(tx[1].ep, &word, 8, NULL, THIRD, i * PART, KEY, NULL));
		assert_completes(&tx[1], 1);
		assert_int_equal(word, load_u64(noise + i));
	}
	sides_close();
}

/* The target drops the rest of a refused operation, whose frames lie among the other's. */
static void error_fails_nothing_on_another_context(void)
{
	uint8_t *good = malloc(LONG), *refused = malloc(LONG);

	sides_open();
	for (size_t round = 0; round < ROUNDS; round++) {
		write_long(1, noise + round, KEY);
		write_long(0, noise, UNKNOWN_KEY);
		read_long(0, refused, UNKNOWN_KEY);
		assert_ok(write_word(2, TARGET, round, 0));
		assert_ok(fi_write(tx[0].ep, noise, LONG, NULL, TARGET, CONTEXTS * PART - 8, KEY,
				   NULL));
		assert_ok(fi_send(tx[0].ep, noise, MESSAGE, NULL, rx_addr(CONTEXTS), NULL));
		read_long(1, good, KEY);

		assert_fails(&tx[0], FI_ENOKEY);
		assert_fails(&tx[0], FI_ENOKEY);
		assert_fails(&tx[0], FI_EFAULT);
		assert_fails(&tx[0], FI_ENOCQ);
		assert_completes(&tx[1], 2);
		assert_completes(&tx[2], 1);
		assert_bytes(good, noise + round, LONG);
		assert_int_equal(word_of(2), round);
	}
	free(good);
	free(refused);
	sides_close();
}

/* One context's round. Each operation overlaps the one before it, and so shows their order. */
struct transfers {
	const uint8_t *first, *second;
	uint8_t read_first[LONG], read_second[LONG], received[2][MESSAGE];
};

#define STEPS 8

static void post_step(size_t index, size_t step, struct transfers *t)
{
	switch (step) {
	case 0:
	case 3:
		write_long(index, step ? t->second : t->first, KEY);
		break;
	case 1:
	case 6:
		read_long(index, step == 1 ? t->read_first : t->read_second, KEY);
		break;
	case 2:
	case 5:
		assert_ok(fi_send(tx[index].ep, step == 2 ? t->first : t->second, MESSAGE, NULL,
				  rx_addr(index), NULL));
		break;
	default:
		assert_ok(write_word(index, TARGET, step, 0));
	}
}

static void check_transfers(size_t index, struct transfers *t)
{
	assert_completes(&tx[index], STEPS);
	assert_completes(&rx[index], 2);
	assert_bytes(t->read_first, t->first, LONG);
	assert_int_equal(load_u64(t->read_second), 4);
	assert_bytes(t->read_second + 8, t->second + 8, LONG - 8);
	assert_bytes(t->received[0], t->first, MESSAGE);
	assert_bytes(t->received[1], t->second, MESSAGE);
}

static void post_receives(size_t index, size_t round, struct transfers *t)
{
	t->first = noise + 2 * (round * CONTEXTS + index);
	t->second = t->first + 1;
	for (size_t i = 0; i < 2; i++)
		assert_ok(
			fi_recv(rx[index].ep, t->received[i], MESSAGE, NULL, FI_ADDR_UNSPEC, NULL));
}

static void transfer_in_a_thread(size_t index, void *arg)
{
	struct transfers *t = (struct transfers *)arg + index;

	for (size_t round = ROUNDS; round < 2 * ROUNDS; round++) {
		post_receives(index, round, t);
		for (size_t step = 0; step < STEPS; step++)
			post_step(index, step, t);
		check_transfers(index, t);
	}
}

static void long_operations_arrive_whole_and_in_each_contexts_order(void)
{
	struct transfers *all = malloc(CONTEXTS * sizeof(*all));

	sides_open();
	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < CONTEXTS; i++)
			post_receives(i, round, &all[i]);
		for (size_t i = 0; i < (size_t)CONTEXTS * STEPS; i++)
			post_step(i % CONTEXTS, i / CONTEXTS, &all[i % CONTEXTS]);
		for (size_t i = 0; i < CONTEXTS; i++)
			check_transfers(i, &all[i]);
	}
	threads_run(CONTEXTS, transfer_in_a_thread, all);
	free(all);
	sides_close();
}

static struct fid_ptrma_win *open_window(size_t side)
{
	static uint64_t words[SIDES][2];
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = WINDOW_KEY,
						.base = config->mapped ? NULL : words[side],
						.len = sizeof(words[side]),
						.count = 2,
						.timeout_ms = PATIENCE_MS };
	struct fid_ptrma_win *win = NULL;

	assert_ok(fi_ptrma_win_open(sides[side].contexts.node.ep, &attr, &win, NULL));
	return win;
}

/* Context 0's operation is outside the window, so no epoch has to wait for it. */
static void run_epochs(void)
{
	struct fid_ptrma_win *win = open_window(ORIGIN), *targets = open_window(TARGET);

	for (uint64_t round = 1; round <= 4; round++) {
		uint64_t word = 0;

		assert_ok(fi_ptrma_lock(win, TARGET, FI_PTRMA_EXCLUSIVE, NULL));
		if (round > 2)
			assert_ok(fi_ptrma_flush(win, TARGET, 0, NULL));
		/* CQ data makes it a frame of its own, which is in flight at the unlock. */
		if (round % 2)
			assert_ok(fi_inject_write(tx[1].ep, &round, 8, TARGET, 0, WINDOW_KEY));
		else
			assert_ok(fi_inject_writedata(tx[1].ep, &round, 8, round, rx_addr(1), 0,
						      WINDOW_KEY));
		assert_ok(fi_ptrma_unlock(win, TARGET, 0, NULL));

		assert_ok(fi_ptrma_lock(targets, TARGET, FI_PTRMA_EXCLUSIVE, NULL));
		assert_ok(fi_read(sides[TARGET].contexts.tx[0].ep, &word, 8, NULL, TARGET, 0,
				  WINDOW_KEY, NULL));
		assert_ok(fi_ptrma_unlock(targets, TARGET, 0, NULL));
		assert_int_equal(word, round);
	}
	assert_ok(fi_close(&win->fid));
	assert_ok(fi_close(&targets->fid));
}

static void unlock_passes_what_waits_at_the_target(void)
{
	sides_open();
	overfill_cq(WAITING);
	run_epochs();
	drain_cq(WAITING);
	sides_close();
}

static void unlock_passes_what_waits_at_the_origin(void)
{
	sides_open();
	send_message();
	assert_ok(write_word(0, TARGET, 1, FI_FENCE));
	run_epochs();
	receive_message();
	assert_completes(&tx[0], 1);
	sides_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(REMOTE, fence_waits_only_for_its_own_context),
		OVER(REMOTE, fence_holds_back_only_its_own_context),
		OVER(REMOTE, full_cq_at_the_target),
		OVER(REMOTE, full_transmit_queue),
		OVER(REMOTE, paused_receive_context),
		OVER(REMOTE, paused_transmit_context_closes),
		OVER(REMOTE, context_without_credits),
		OVER(REMOTE, cq_data_for_a_context_that_has_closed_fails),
		OVER(REMOTE, writes_that_wait_for_a_closed_receive_context_end),
		OVER(REMOTE, transmit_context_closes_beside_one_that_waits),
		OVER(REMOTE, transmit_context_closes_right_after_a_rendezvous),
		OVER(REMOTE, backlog_starves_no_other_context),
		OVER(REMOTE, error_fails_nothing_on_another_context),
		OVER(REMOTE, long_operations_arrive_whole_and_in_each_contexts_order),
		OVER(REMOTE, unlock_passes_what_waits_at_the_target),
		OVER(REMOTE, unlock_passes_what_waits_at_the_origin),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
