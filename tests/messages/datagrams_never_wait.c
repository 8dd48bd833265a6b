/* SPDX-License-Identifier: MIT */
/* FI_EP_DGRAM keeps message boundaries, and drops what a receiver cannot take. Its RMA is reliable.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../support/links.h"
#include "../support/mail.h"
#include "../support/pair.h"

#define MAX_SIZE (8 * KIB)

static const struct node_opts opts = { .caps = FI_MSG | FI_SOURCE,
				       .type = FI_EP_DGRAM,
				       .counters = FI_SEND };
static struct node sender;
static struct peer receiver;
static fi_addr_t addr;
static uint8_t bytes[MAX_SIZE + 1];

static void open_both(void)
{
	config_use(link_config(on_link));
	random_fill(bytes, sizeof(bytes));
	peer_fork(&receiver);
	peer_open(&receiver, &opts);
	node_open(&sender, &opts);
	addr = node_insert(&sender, &receiver.name);
}

/* Its completion is there when the call returns, and its buffer is free. */
static void send_one(size_t len)
{
	static uint8_t buf[MAX_SIZE];
	struct fi_cq_data_entry entry;

	memcpy(buf, bytes, len);
	assert_ok(fi_senddata(sender.ep, buf, len, NULL, len, addr, buf));
	assert_returns(fi_cq_read(sender.tx_cq, &entry, 1), 1);
	assert_true(entry.op_context == buf && entry.flags == (FI_MSG | FI_SEND));
	memset(buf, 0, len);
}

static void do_receive(struct node *node, void *len)
{
	static uint8_t buf[2 * MAX_SIZE];
	struct fi_cq_err_entry entry;

	assert_ok(fi_recv(node->ep, buf, sizeof(buf), NULL, FI_ADDR_UNSPEC, NULL));
	assert_ok(-cq_next(node->rx_cq, &entry));
	assert_int_equal(entry.len, entry.data);
	assert_bytes(buf, bytes, entry.len);
	*(size_t *)len = entry.len;
}

static size_t receive_one(void)
{
	size_t len = 0;

	peer_call(&receiver, do_receive, &len, sizeof(len));
	return len;
}

static void close_both(void)
{
	node_close(&sender);
	peer_exit(&receiver);
}

static void await_outcomes(uint64_t count)
{
	while (sends_on(&sender, NULL) + stat_of(&sender, "errors") < count)
		sleep_ms(1);
}

static void boundaries_are_kept_up_to_the_stated_size(void)
{
	static const size_t lens[] = { 1, 0, INJECT_SIZE + 1, MAX_SIZE, 7 };

	open_both();
	assert_int_equal(sender.info->ep_attr->max_msg_size, MAX_SIZE);
	assert_returns(fi_send(sender.ep, bytes, MAX_SIZE + 1, NULL, addr, NULL), -FI_EMSGSIZE);
	assert_returns(fi_send(sender.ep, bytes, 1, NULL, addr + 1, NULL), -FI_EADDRNOTAVAIL);
	assert_returns(fi_write(sender.ep, bytes, 1, NULL, addr, 0, 0, NULL), -FI_EOPNOTSUPP);
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		send_one(lens[i]);
	assert_int_equal(fi_cntr_read(sender.sends), COUNT_OF(lens));
	await_outcomes(COUNT_OF(lens));
	assert_int_equal(ops_on(&sender, config->link, NULL), COUNT_OF(lens));
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		assert_int_equal(receive_one(), lens[i]);
	close_both();
}

#define BURST ((size_t)50)

static void do_send_burst(struct node *node, void *name)
{
	const fi_addr_t to = node_insert(node, name);

	for (size_t len = 1; len <= BURST; len++)
		assert_ok(fi_injectdata(node->ep, bytes, len, len, to));
}

static void do_receive_burst(struct node *node, void *arg)
{
	for (size_t expected = 1, len; expected <= BURST; expected++) {
		do_receive(node, &len);
		assert_int_equal(len, expected);
	}
	assert_int_equal(stat_of(node, "errors"), 0);
}

/* The first burst must wait for the handshake. Both sides send before they post a receive. */
static void first_contact_from_both_sides_loses_none(void)
{
	open_both();
	peer_stop(&receiver);
	do_send_burst(&sender, &receiver.name);
	peer_continue(&receiver);
	peer_call(&receiver, do_send_burst, &sender.name, sizeof(sender.name));
	do_receive_burst(&sender, NULL);
	peer_call(&receiver, do_receive_burst, NULL, 0);
	close_both();
}

static void stopped_receiver_holds_up_no_send(void)
{
	const size_t count = 2 * TX_DEPTH;

	open_both();
	peer_stop(&receiver);
	for (size_t i = 0; i < count; i++)
		send_one(MAX_SIZE);
	assert_in_range(stat_of(&sender, "errors"), count - 4 * MIB / MAX_SIZE, count - 1);
	peer_continue(&receiver);
	assert_int_equal(receive_one(), MAX_SIZE);
	close_both();
}

static void stopped_receiver_holds_up_no_close(void)
{
	open_both();
	peer_stop(&receiver);
	send_one(1);
	node_close(&sender);
	peer_kill(&receiver);
}

static void dead_receiver_gives_no_error(void)
{
	open_both();
	peer_kill(&receiver);
	send_one(1);
	await_outcomes(1);
	assert_int_equal(stat_of(&sender, "errors"), 1);
	assert_cq_empty(sender.tx_cq);
	close_both();
}

static void full_receiver_drops_and_does_not_pause(void)
{
	const size_t count = 200;

	setenv("FI_PTRMA_UNEXPECTED_COUNT", "16", 1);
	open_both();
	for (size_t i = 0; i < count; i++)
		send_one(MAX_SIZE);
	await_outcomes(count);
	assert_int_equal(message_stat(&receiver, "unexpected"), 16);
	assert_int_equal(stat_of_peer(&receiver, "errors"), count - 16);
	for (size_t i = 0; i < 16; i++)
		assert_int_equal(receive_one(), MAX_SIZE);
	send_one(3);
	assert_int_equal(receive_one(), 3);
	close_both();
}

static struct pair p;

static void open_with_rma(void)
{
	config_use(link_config(on_link));
	random_fill(bytes, sizeof(bytes));
	pair_open(&p, 8 * MAX_SIZE,
		  &(struct node_opts){ FI_MSG | FI_RMA | FI_ATOMIC, .type = FI_EP_DGRAM });
	assert_pair_works(&p);
	assert_route(&p.origin, config->link, config->paths);
	sender = p.origin;
	addr = p.addr;
}

static void close_with_rma(void)
{
	region_close(&p.region);
	node_close(&p.origin);
	peer_exit(&p.target);
}

static uint64_t caps_for(uint64_t asked)
{
	struct fi_info *hints = node_hints(&opts), *info;
	uint64_t caps;

	hints->caps = asked;
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	caps = info->caps | info->tx_attr->caps | info->rx_attr->caps;
	fi_freeinfo(hints);
	fi_freeinfo(info);
	return caps & (FI_RMA | FI_ATOMIC | FI_FENCE | FI_TRIGGER);
}

static void rma_is_offered_on_request(void)
{
	assert_int_equal(caps_for(0), 0);
	assert_int_equal(caps_for(FI_SOURCE), 0);
	assert_int_equal(caps_for(FI_MSG | FI_RMA), FI_RMA);
	assert_int_equal(caps_for(FI_ATOMIC), FI_ATOMIC);
}

static void rma_has_any_size_and_reports_errors(void)
{
	open_with_rma();
	pair_write(&p, 0, p.region.len);
	pair_read(&p, 0, p.region.len);
	assert_ok(fi_writedata(p.ep, p.model, 8, NULL, 42, addr, 0, p.key, &p));
	await_entry(&p.origin, &p, 0);
	assert_int_equal(pair_remote_entry(&p).data, 42);
	assert_ok(fi_write(p.ep, bytes, 8, NULL, addr, 0, p.key + 1, &p));
	await_entry(&p.origin, &p, FI_ENOKEY);
	close_with_rma();
}

#define WRITES (CQ_DEPTH + TX_DEPTH)

static void do_take_writes(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry;

	for (size_t i = 0; i < WRITES; i++) {
		assert_ok(-cq_next(node->rx_cq, &entry));
		assert_int_equal(entry.data, i);
	}
}

/* The writes fill the receiver's CQ, and then the sender's queue. */
static void waiting_write_holds_up_no_send(void)
{
	const size_t count = TX_DEPTH;
	size_t len = 0;

	open_with_rma();
	for (size_t i = 0; i < WRITES; i++) {
		while (fi_inject_writedata(p.ep, p.model, 8, i, addr, 0, p.key) == -FI_EAGAIN)
			sleep_ms(1);
	}
	assert_returns(fi_inject_write(p.ep, p.model, 8, addr, 0, p.key), -FI_EAGAIN);
	for (size_t i = 0; i < count; i++)
		send_one(MAX_SIZE);
	assert_in_range(stat_of(&sender, "errors"), count - 4 * MIB / MAX_SIZE, count - 1);
	assert_int_equal(message_stat(&p.target, "unexpected"), 0);
	peer_call(&p.target, do_take_writes, NULL, 0);
	peer_call(&p.target, do_receive, &len, sizeof(len));
	assert_int_equal(len, MAX_SIZE);
	close_with_rma();
}

static void waiting_datagrams_leave_room_for_rma(void)
{
	open_with_rma();
	peer_stop(&p.target);
	for (size_t i = 0; i < TX_DEPTH; i++)
		send_one(1);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, addr, 0, p.key, &p));
	peer_continue(&p.target);
	await_entry(&p.origin, &p, 0);
	close_with_rma();
}

static atomic_bool is_continued;

/* Later than a close gives up on datagrams. */
static void *continue_late(void *unused)
{
	sleep_ms(1200);
	is_continued = true;
	peer_continue(&p.target);
	return NULL;
}

static void close_waits_for_an_injected_write(void)
{
	pthread_t thread;

	open_with_rma();
	peer_stop(&p.target);
	send_one(1);
	p.model[0]++;
	assert_ok(fi_inject_write(p.ep, p.model, 1, addr, 0, p.key));
	assert_int_equal(pthread_create(&thread, NULL, continue_late, NULL), 0);
	assert_ok(fi_close(&p.ep->fid));
	assert_true(is_continued);
	pthread_join(thread, NULL);
	p.origin.ep = NULL;
	close_with_rma();
}

static void do_send_as_stranger(struct node *node, void *name)
{
	struct fi_cq_err_entry entry;
	fi_addr_t to;

	node_open(node,
		  &(struct node_opts){ FI_MSG | FI_RMA, FI_EP_DGRAM, .addr_format = FI_SOCKADDR_IN,
				       .auth_key = "a wrong key" });
	to = node_insert(node, name);
	assert_ok(fi_inject(node->ep, "", 1, to));
	assert_ok(fi_write(node->ep, "", 1, NULL, to, 0, 0, NULL));
	assert_int_equal(cq_next(node->tx_cq, &entry), FI_EKEYREJECTED);
	assert_int_equal(stat_of(node, "errors"), 2);
}

static void stranger_is_not_heard(void)
{
	struct peer stranger;

	config_use(link_config(on_link));
	peer_fork_as_nobody(&stranger);
	node_open(&sender,
		  &(struct node_opts){ FI_MSG | FI_RMA, FI_EP_DGRAM, .addr_format = FI_SOCKADDR_IN,
				       .auth_key = "the job's key" });
	peer_call(&stranger, do_send_as_stranger, &sender.name, sizeof(sender.name));
	assert_int_equal(stat_of(&sender, "frames_received"), 0);
	peer_exit(&stranger);
	node_close(&sender);
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(PRIVATE | NETWORK, boundaries_are_kept_up_to_the_stated_size),
		OVER(PRIVATE | NETWORK, first_contact_from_both_sides_loses_none),
		OVER(PRIVATE | NETWORK, stopped_receiver_holds_up_no_send),
		OVER(PRIVATE | NETWORK, stopped_receiver_holds_up_no_close),
		OVER(PRIVATE | NETWORK, dead_receiver_gives_no_error),
		OVER(PRIVATE | NETWORK, full_receiver_drops_and_does_not_pause),
		OVER(PRIVATE, rma_is_offered_on_request),
		OVER(REMOTE, rma_has_any_size_and_reports_errors),
		OVER(DOORBELL | NETWORK, waiting_write_holds_up_no_send),
		OVER(DOORBELL | NETWORK, waiting_datagrams_leave_room_for_rma),
		OVER(NETWORK, close_waits_for_an_injected_write),
		OVER(NETWORK, stranger_is_not_heard),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
