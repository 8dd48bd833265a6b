/* SPDX-License-Identifier: MIT */
/* A context closes with work under way, on a connection that it shares with the others. */
#include <stdatomic.h>
#include <stdlib.h>

#include "sides.h"

/* On one host, the second write would complete with no word from the target. */
static void cq_data_for_a_context_that_has_closed_fails(void)
{
	sides_open();
	assert_ok(write_word(0, rx_addr(0), 1, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[0], 1);
	assert_completes(&rx[0], 1);
	close_context(&rx[0]);
	assert_ok(write_word(0, rx_addr(0), 1, FI_REMOTE_CQ_DATA));
	assert_int_equal(next_entry(&tx[0]).err, FI_ENOCQ);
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
		int err = next_entry(&tx[0]).err;

		if (err)
			assert_returns(-err, -FI_ENOCQ);
	}
	assert_ok(write_word(0, rx_addr(2), 1, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[0], 1);
	assert_completes(&rx[2], 1);
	assert_context_1_goes_on();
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

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(REMOTE, cq_data_for_a_context_that_has_closed_fails),
		OVER(REMOTE, writes_that_wait_for_a_closed_receive_context_end),
		OVER(REMOTE, paused_transmit_context_closes),
		OVER(REMOTE, transmit_context_closes_beside_one_that_waits),
		OVER(REMOTE, transmit_context_closes_right_after_a_rendezvous),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
