/* SPDX-License-Identifier: MIT */
/* Who connects when and where. Everything stays on loopback. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"
#include "../support/process.h"

static void check_lazy(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_int_equal(stat_of(&p.origin, "connections"), 0);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 0);
	assert_pair_works(&p);
	assert_int_equal(stat_of(&p.origin, "connections"), 1);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 1);
	pair_close(&p);
}

static void first_operation_connects(void)
{
	on_shm_and_tcp(check_lazy);
}

#define BURST 16

struct burst {
	struct name to;
	uint64_t key;
};

/* Each sum must be applied once and in order, whichever connection survives. */
static void do_burst(struct node *node, void *arg)
{
	uint64_t one = 1, fetched[BURST];
	struct burst *burst = arg;
	fi_addr_t addr = node_insert(node, &burst->to);

	for (size_t i = 0; i < BURST; i++)
		assert_ok(fi_fetch_atomic(node->ep, &one, 1, NULL, &fetched[i], NULL, addr, 0,
					  burst->key, FI_UINT64, FI_SUM, NULL));
	await(node, BURST);
	for (size_t i = 0; i < BURST; i++)
		assert_int_equal(fetched[i], fetched[0] + i);
	assert_route(node, config->link, config->paths);
}

static void check_crossing(void)
{
	struct peer peers[3];

	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peer_fork(&peers[i]);
	for (size_t round = 0; round < test_rounds(100); round++) {
		struct peer *sides[2] = { &peers[round % 3], &peers[(round + 1) % 3] };
		struct region regions[2] = { { .len = 8 }, { .len = 8 } };
		struct burst bursts[2];

		for (int i = 0; i < 2; i++) {
			peer_open(sides[i], NULL);
			region_open(&regions[i], sides[i]);
			bursts[!i] = (struct burst){ sides[i]->name, regions[i].key };
		}
		for (int i = 0; i < 2; i++)
			peer_start(sides[i], do_burst, &bursts[i], sizeof(bursts[i]));
		for (int i = 0; i < 2; i++)
			peer_finish(sides[i], &bursts[i], sizeof(bursts[i]));
		for (int i = 0; i < 2; i++) {
			add_u64(regions[i].model, BURST);
			region_close(&regions[i]);
			peer_close(sides[i]);
		}
	}
	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peer_exit(&peers[i]);
}

static void both_sides_connect_at_once(void)
{
	on_shm_and_tcp(check_crossing);
}

static void set_port_range(unsigned int first, unsigned int last)
{
	char range[32];

	snprintf(range, sizeof(range), "%u-%u", first, last);
	setenv("FI_PTRMA_PORT_RANGE", range, 1);
}

static void port_comes_from_the_range(void)
{
	struct node first, second;
	struct peer holder;
	unsigned int taken;
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&holder);
	peer_open(&holder, NULL);
	taken = port_of(&holder);

	set_port_range(taken, taken);
	assert_returns(node_try_open(&first, NULL), -FI_EADDRINUSE);
	assert_logged("FI_PTRMA_PORT_RANGE");

	set_port_range(taken - 30, taken);
	node_open(&second, NULL);
	peer_wrap(&p.target, &second);
	assert_in_range(port_of(&p.target), taken - 30, taken - 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
	node_close(&second);
	peer_exit(&holder);
}

static void assert_only_loopback(struct peer *peer)
{
	struct listeners v4 = listeners_of(peer, AF_INET), v6 = listeners_of(peer, AF_INET6);

	assert_true(v4.count + v6.count > 0);
	for (size_t i = 0; i < v4.count; i++)
		assert_int_equal(ntohl(v4.at[i].in.sin_addr.s_addr) >> 24, IN_LOOPBACKNET);
	for (size_t i = 0; i < v6.count; i++)
		assert_true(IN6_IS_ADDR_LOOPBACK(&v6.at[i].in6.sin6_addr));
}

static void listens_only_on_the_named_interface(void)
{
	static const char *const names[] = { "127.0.0.1", "lo", "::1,127.0.0.1", "::1" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		struct pair p;

		config_use(&configs[strchr(names[i], ':') ? CONFIG_TCP6 : CONFIG_TCP4]);
		setenv("FI_PTRMA_IFACE", names[i], 1);
		pair_open(&p, 8, NULL);
		assert_only_loopback(&p.target);
		if (!strcmp(names[i], "::1"))
			assert_int_equal(listeners_of(&p.target, AF_INET).count, 0);
		assert_pair_works(&p);
		pair_close(&p);
	}
}

static void unknown_interface_is_named(void)
{
	struct node node;

	config_use(&configs[CONFIG_TCP4]);
	setenv("FI_PTRMA_IFACE", "nosuch0", 1);
	assert_true(node_try_open(&node, NULL) < 0);
	assert_logged("nosuch0");
}

static void links_are_tried_in_order(void)
{
	struct pair p;

	/* The target has no shm to offer. */
	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	setenv("FI_PTRMA_LINKS", "shm,tcp", 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);

	setenv("FI_PTRMA_LINKS", "tcp,shm", 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
}

/* A name that the test builds from host and port, with no key: the same user is let in as is. */
static void check_socket_address(void)
{
	struct node_opts opts = { .host = "127.0.0.1" };
	struct sockaddr_in addr = { .sin_family = AF_INET };
	struct pair p;

	peer_fork(&p.target);
	peer_open(&p.target, &opts);
	assert_int_equal(p.target.name.len, sizeof(addr));
	memcpy(&addr.sin_port, p.target.name.bytes + offsetof(struct sockaddr_in, sin_port), 2);
	addr.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	assert_int_not_equal(addr.sin_port, 0);
	assert_bytes(p.target.name.bytes, &addr, sizeof(addr));

	/* The service picks the port, which is free again as soon as its endpoint has closed. */
	peer_close(&p.target);
	snprintf(opts.service, sizeof(opts.service), "%u", ntohs(addr.sin_port));
	peer_open(&p.target, &opts);
	assert_bytes(p.target.name.bytes, &addr, sizeof(addr));

	pair_join(&p, 8, &(struct node_opts){ .addr_format = FI_SOCKADDR_IN });
	assert_pair_works(&p);
	pair_close(&p);
}

static void socket_address_names_an_endpoint(void)
{
	struct pair p;

	on_shm_and_tcp(check_socket_address);

	config_use(&configs[CONFIG_TCP6]);
	pair_open(&p, 8, &(struct node_opts){ .host = "::1", .auth_key = "job" });
	assert_int_equal(p.target.name.len, sizeof(struct sockaddr_in6));
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(first_operation_connects),		TEST(both_sides_connect_at_once),
		TEST(port_comes_from_the_range),	TEST(listens_only_on_the_named_interface),
		TEST(unknown_interface_is_named),	TEST(links_are_tried_in_order),
		TEST(socket_address_names_an_endpoint),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
