/* SPDX-License-Identifier: MIT */
/* Two hosts, as network namespaces, and a network between them that loses, cuts and resets. */
#include <netinet/in.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/connected.h"
#include "hosts.h"

#define LARGE (2 * MIB)
#define WINDOW_KEY 0x77

static void open_hosts(const char *timeout)
{
	build_hosts(CONFIG_TCP4, timeout, "true");
	peer_open(&p.target, NULL);
	pair_join(&p, LARGE, NULL);
}

static void connect_hosts(const char *timeout)
{
	const struct node_opts opts = { .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC };

	build_hosts(CONFIG_MSG_TCP, timeout, "true");
	peer_open(&p.target, &opts);
	pair_join(&p, LARGE, &opts);
}

static void partition(void)
{
	treat_requests("drop");
	treat_answers("drop");
}

static void post_increments(size_t count)
{
	static const uint64_t one = 1;

	for (size_t i = 0; i < count; i++)
		assert_ok(
			fi_atomic(p.ep, &one, 1, NULL, p.addr, 0, p.key, FI_UINT64, FI_SUM, NULL));
}

static void assert_fail(size_t count, int err)
{
	while (count--)
		await_entry(&p.origin, NULL, err);
}

/* Whatever failed was applied once or not at all. */
static void assert_applied_at_most(uint64_t count)
{
	uint64_t before = load_u64(p.model);

	region_load(&p.region);
	assert_in_range(load_u64(p.model) - before, 0, count);
}

static void assert_neighbour_works(void)
{
	uint64_t value = random_u64(), back = 0;
	struct region region = { .len = 8 };
	fi_addr_t addr;

	peer_open(&neighbour, NULL);
	region_open(&region, &neighbour);
	addr = node_insert(&p.origin, &neighbour.name);
	assert_ok(fi_read(p.ep, &back, 8, NULL, addr, 0, region.key, &value));
	await_entry(&p.origin, &value, 0);
	assert_int_equal(back, load_u64(region.model));
	region_close(&region);
}

static void work_despite_loss(size_t rounds)
{
	treat_requests("numgen inc mod 29 == 1 drop");
	treat_answers("numgen inc mod 31 == 2 drop");
	for (size_t round = 0; round < rounds; round++) {
		post_increments(10);
		await(&p.origin, 10);
		add_u64(p.model, 10);
		pair_write(&p, 8, 100 * KIB);
		pair_read(&p, 0, 100 * KIB);
	}
}

static void lost_packets_change_nothing(void)
{
	open_hosts("30");
	work_despite_loss(12);
	close_hosts();
}

static void connected_endpoints_outlive_lost_packets(void)
{
	connect_hosts("30");
	work_despite_loss(2);
	assert_no_event(&p.origin);
	close_hosts();
}

static void partition_that_heals_only_delays(void)
{
	struct fi_cq_err_entry entry;

	open_hosts("30");
	assert_pair_works(&p);
	partition();
	post_increments(10);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 500), -FI_EAGAIN);
	heal();
	await(&p.origin, 10);
	add_u64(p.model, 10);
	close_hosts();
}

static void check_lasting_partition(void (*cut)(void))
{
	open_hosts("1");
	assert_pair_works(&p);
	cut();
	post_increments(10);
	assert_fail(10, FI_ETIMEDOUT);
	assert_logged("FI_PTRMA_TIMEOUT");
	heal();
	pair_read(&p, 8, 8);
	assert_applied_at_most(10);
	assert_pair_works(&p);
	close_hosts();
}

static void partition_that_lasts_ends_in_errors(void)
{
	check_lasting_partition(partition);
}

/* Two domains of one process, which differ in nothing else, meet the same partition. */
static void timeout_decides_who_outlives_a_partition(void)
{
	struct fi_cq_err_entry entry;
	struct node hasty;
	uint64_t word;
	fi_addr_t addr;

	open_hosts("3600");
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	node_open(&hasty, NULL);
	addr = node_insert(&hasty, &p.target.name);
	assert_ok(fi_read(hasty.ep, &word, 8, NULL, addr, 0, p.key, NULL));
	await(&hasty, 1);
	assert_pair_works(&p);

	partition();
	/* With this head start it would fail first, if one limit held for both. */
	post_increments(10);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 300), -FI_EAGAIN);
	assert_ok(fi_read(hasty.ep, &word, 8, NULL, addr, 0, p.key, NULL));
	await_entry(&hasty, NULL, FI_ETIMEDOUT);
	assert_cq_empty(p.origin.tx_cq);
	heal();
	await(&p.origin, 10);
	add_u64(p.model, 10);
	assert_int_equal(stat_of(&p.origin, "connections"), 1);
	node_close(&hasty);
	close_hosts();
}

static void lose_answers(void)
{
	treat_answers("drop");
}

static void operation_whose_answer_is_lost_is_not_repeated(void)
{
	check_lasting_partition(lose_answers);
}

/* Its kernel has acknowledged everything, so only keepalive can tell. */
static void host_that_vanishes_with_a_request_ends_in_errors(void)
{
	open_hosts("1");
	assert_pair_works(&p);
	peer_stop(&p.target);
	post_increments(1);
	sleep_ms(300);
	lose_answers();
	assert_fail(1, FI_ETIMEDOUT);
	shell("nft flush chain inet faults in");
	peer_continue(&p.target);
	pair_read(&p, 8, 8);
	assert_applied_at_most(1);
	close_hosts();
}

static void first_contact_times_out_naming_the_address(void)
{
	open_hosts("1");
	partition();
	post_increments(1);
	assert_fail(1, FI_ETIMEDOUT);
	assert_logged("10.9.0.2");
	heal();
	assert_pair_works(&p);
	close_hosts();
}

static void check_vanishing_listener(unsigned int after_ms)
{
	open_hosts("1");
	peer_stop(&p.target);
	post_increments(1);
	while (!log_count("listens and does not answer"))
		sleep_ms(10);
	sleep_ms(after_ms);
	lose_answers();
	assert_fail(1, FI_ETIMEDOUT);
	peer_continue(&p.target);
	heal();
	assert_pair_works(&p);
	close_hosts();
}

static void host_that_vanishes_with_a_stopped_listener_ends_in_errors(void)
{
	check_vanishing_listener(0);
}

/* By then its kernel has acknowledged the origin's shutdown, so only keepalive can tell. */
static void host_that_vanishes_later_with_a_stopped_listener_does_too(void)
{
	check_vanishing_listener(300);
}

static void reset_fails_what_is_under_way_and_no_more(void)
{
	open_hosts("30");
	assert_pair_works(&p);
	treat_requests("reject with tcp reset");
	post_increments(1);
	assert_fail(1, FI_ECONNRESET);
	heal();
	assert_pair_works(&p);
	close_hosts();
}

/* Of the origin's one connection. */
static unsigned int own_port(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		struct sockaddr_in addr = { 0 };
		socklen_t len = sizeof(addr);

		if (getpeername(fd, (struct sockaddr *)&addr, &len) || addr.sin_family != AF_INET)
			continue;
		assert_int_equal(getsockname(fd, (struct sockaddr *)&addr, &len), 0);
		return ntohs(addr.sin_port);
	}
	fail_test("the origin has no connection");
}

/* A new connection is let through, so that a request that was sent again would be applied. */
static void reset_connection_after(size_t bytes)
{
	char rule[128];

	snprintf(rule, sizeof(rule), "tcp sport %u quota over %zu bytes reject with tcp reset",
		 own_port(), bytes);
	treat_requests(rule);
}

static void atomic_that_was_applied_before_a_reset_is_not_repeated(void)
{
	uint64_t one = 1, fetched = 0, word;
	char rule[64];

	open_hosts("30");
	assert_pair_works(&p);
	snprintf(rule, sizeof(rule), "tcp dport %u tcp flags & rst == 0 drop", own_port());
	treat_answers(rule);
	assert_ok(fi_fetch_atomic(p.ep, &one, 1, NULL, &fetched, NULL, p.addr, 0, p.key, FI_UINT64,
				  FI_SUM, NULL));
	do
		peer_read(&p.target, &word, p.region.base, sizeof(word));
	while (word == load_u64(p.model));
	add_u64(p.model, 1);
	assert_cq_empty(p.origin.tx_cq);

	reset_connection_after(0);
	assert_fail(1, FI_ECONNRESET);
	assert_int_equal(fetched, 0);
	pair_read(&p, 0, 8);
	assert_pair_works(&p);
	close_hosts();
}

/* The put is two requests. The first gets through, and the second is cut in the middle. */
static void reset_in_a_bulk_put_fails_it_and_what_follows(void)
{
	static uint8_t data[LARGE], seen[LARGE];
	size_t arrived = 0;

	open_hosts("30");
	assert_pair_works(&p);
	for (size_t i = 0; i < LARGE; i++)
		data[i] = ~p.model[i];
	reset_connection_after(LARGE / 4 * 3);
	/* Or the reset could come before the increment is posted. */
	peer_stop(&p.target);
	assert_ok(fi_write(p.ep, data, LARGE, NULL, p.addr, 0, p.key, NULL));
	post_increments(1);
	peer_continue(&p.target);
	assert_fail(2, FI_ECONNRESET);

	pair_read(&p, LARGE - 8, 8);
	peer_read(&p.target, seen, p.region.base, LARGE);
	while (arrived < LARGE && seen[arrived] == data[arrived])
		arrived++;
	assert_in_range(arrived, LARGE / 2 + 1, LARGE / 4 * 3);
	memcpy(p.model, data, arrived);
	assert_region(&p.region);
	pair_write(&p, 0, LARGE);
	close_hosts();
}

static size_t descriptors_while_connected;

/* No receive matches the message, so it stays under way. */
static void do_leave_work_pending(struct node *node, void *arg)
{
	static uint8_t message[LARGE];

	descriptors_while_connected = descriptor_count();
	do_post_idle_receive(node, NULL);
	assert_ok(fi_tsend(node->ep, message, LARGE, NULL, 0, 0, NULL));
}

static void do_see_the_end(struct node *node, void *err)
{
	/* This finds the fault sooner than keepalive, unless the connection has already ended. */
	const ssize_t ret = fi_tsend(node->ep, "", 1, NULL, 0, 0, NULL);

	assert_true(!ret || ret == -FI_ENOTCONN);
	for (int left = ret ? 1 : 2; left; left--)
		await_entry(node, NULL, *(int *)err);
	do_await_shutdown(node, NULL);
	assert_int_equal(descriptor_count(), descriptors_while_connected - 1);
}

static void check_end_of_connected(const char *timeout, void (*cut)(void), int err)
{
	connect_hosts(timeout);
	do_leave_work_pending(&p.origin, NULL);
	peer_call(&p.target, do_leave_work_pending, NULL, 0);
	assert_pair_works(&p);
	cut();
	peer_start(&p.target, do_see_the_end, &err, sizeof(err));
	do_see_the_end(&p.origin, &err);
	peer_finish(&p.target, &err, sizeof(err));
	close_hosts();
}

static void partition_that_lasts_shuts_connected_endpoints_down(void)
{
	check_end_of_connected("1", partition, FI_ETIMEDOUT);
}

/* The target is reset when it sends, and then its kernel resets the origin. */
static void reset_answers(void)
{
	treat_answers("tcp flags & rst == 0 reject with tcp reset");
}

static void reset_shuts_connected_endpoints_down(void)
{
	check_end_of_connected("30", reset_answers, FI_ECONNRESET);
}

/* Its window closes, and stays so for longer than the timeout. */
static void stopped_peer_with_a_full_socket_is_waited_for(void)
{
	struct fi_cq_err_entry entry;

	open_hosts("1");
	assert_pair_works(&p);
	peer_stop(&p.target);
	random_fill(p.model, LARGE);
	for (int i = 0; i < 4; i++)
		assert_ok(fi_write(p.ep, p.model, LARGE, NULL, p.addr, 0, p.key, NULL));
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 3000), -FI_EAGAIN);
	peer_continue(&p.target);
	await(&p.origin, 4);
	close_hosts();
}

static void others_are_reached_during_a_partition(void)
{
	open_hosts("30");
	assert_pair_works(&p);
	partition();
	post_increments(10);
	assert_neighbour_works();
	heal();
	await(&p.origin, 10);
	add_u64(p.model, 10);
	close_hosts();
}

static struct fid_ptrma_win *win;

static void do_open_window(struct node *node, void *names)
{
	const struct name *name = names;
	const fi_addr_t members[] = { node_insert(node, &name[0]), node_insert(node, &name[1]) };
	const struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = WINDOW_KEY, .len = 8, .members = members, .count = 2
	};

	assert_ok(fi_ptrma_win_open(node->ep, &attr, &win, NULL));
}

/* The origin's address is the first. */
static void do_hold_lock(struct node *node, void *arg)
{
	assert_ok(fi_ptrma_lock(win, 0, FI_PTRMA_EXCLUSIVE, NULL));
	assert_ok(fi_ptrma_flush(win, 0, 0, NULL));
}

static void lock_of_a_vanished_host_is_reported(void)
{
	struct name names[2];

	build_hosts(CONFIG_TCP4, "1", "true");
	peer_open(&p.target, NULL);
	node_open(&p.origin, NULL);
	names[0] = p.origin.name;
	names[1] = p.target.name;
	do_open_window(&p.origin, names);
	peer_call(&p.target, do_open_window, names, sizeof(names));
	peer_call(&p.target, do_hold_lock, NULL, 0);
	partition();
	assert_returns(fi_ptrma_lock(win, 0, FI_PTRMA_EXCLUSIVE, NULL), -FI_PTRMA_EOWNERDEAD);
	assert_ok(fi_ptrma_lock(win, 0, FI_PTRMA_EXCLUSIVE | FI_PTRMA_RECOVER, NULL));
	assert_ok(fi_ptrma_unlock(win, 0, 0, NULL));
	assert_ok(fi_close(&win->fid));
	node_close(&p.origin);
	peer_kill(&p.target);
	peer_exit(&neighbour);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(lost_packets_change_nothing),
		TEST(connected_endpoints_outlive_lost_packets),
		TEST(partition_that_heals_only_delays),
		TEST(partition_that_lasts_ends_in_errors),
		TEST(timeout_decides_who_outlives_a_partition),
		TEST(operation_whose_answer_is_lost_is_not_repeated),
		TEST(host_that_vanishes_with_a_request_ends_in_errors),
		TEST(first_contact_times_out_naming_the_address),
		TEST(host_that_vanishes_with_a_stopped_listener_ends_in_errors),
		TEST(host_that_vanishes_later_with_a_stopped_listener_does_too),
		TEST(reset_fails_what_is_under_way_and_no_more),
		TEST(atomic_that_was_applied_before_a_reset_is_not_repeated),
		TEST(reset_in_a_bulk_put_fails_it_and_what_follows),
		TEST(partition_that_lasts_shuts_connected_endpoints_down),
		TEST(reset_shuts_connected_endpoints_down),
		TEST(stopped_peer_with_a_full_socket_is_waited_for),
		TEST(others_are_reached_during_a_partition),
		TEST(lock_of_a_vanished_host_is_reported),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
