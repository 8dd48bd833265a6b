/* SPDX-License-Identifier: MIT */
/*
 * Each transmit context is a queue of its own, with its own credits. Context 0 is held up in some
 * legal way, and context 1 must go on.
 */
#include <stdlib.h>

#include "sides.h"

#define WINDOW_KEY 2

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
		OVER(REMOTE, context_without_credits),
		OVER(REMOTE, backlog_starves_no_other_context),
		OVER(REMOTE, unlock_passes_what_waits_at_the_target),
		OVER(REMOTE, unlock_passes_what_waits_at_the_origin),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
