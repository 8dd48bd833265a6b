/* SPDX-License-Identifier: MIT */
/* A host has several addresses, and only one of them leads to it. */
#include <netinet/in.h>
#include <stdatomic.h>

#include "../support/hooks.h"
#include "hosts.h"

/* Both hosts have 172.17.0.1, and the target's first address leads nowhere. */
static void decoy_addresses_are_passed_over(void)
{
	build_hosts(
		CONFIG_TCP4, "30",
		"ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0;"
		"ip link set docker0 up;"
		"ip link add dead type veth peer name end; ip link set end up; ip link set dead up");
	shell("ip address add 10.8.0.1/24 dev dead");
	shell_there("ip address add 10.8.0.2/24 dev dead;"
		    "until ip -brief link show dead | grep -qw UP; do sleep 0.01; done");
	peer_open(&p.target, NULL);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	close_hosts();
}

#define DEAD_ADDRESSES 7

static hook_fn *real_connect, *real_epoll_wait;
/* Each call of connect() goes by the turn of its thread's loop. */
static _Thread_local unsigned int turn;
static atomic_uint connect_count;
static struct {
	atomic_uint turn, to;
} connects[2 + DEAD_ADDRESSES];

static long count_turn(long fd, long events, long room, long timeout, long e, long f)
{
	turn++;
	return real_epoll_wait(fd, events, room, timeout, e, f);
}

static long count_connect(long fd, long address, long len, long d, long e, long f)
{
	unsigned int i = connect_count++;

	if (i < COUNT_OF(connects)) {
		connects[i].turn = turn;
		connects[i].to = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
	}
	return real_connect(fd, address, len, d, e, f);
}

static void addresses_are_tried_side_by_side_and_once_for_a_host(void)
{
	build_hosts(CONFIG_TCP4, "30", "true");
	assert_true(hook_provider("connect", count_connect, &real_connect));
	assert_true(hook_provider("epoll_wait", count_turn, &real_epoll_wait));
	shell_there("for i in 2 3 4 5 6 7 8; do ip address add 10.8.0.$i/32 dev there; done;"
		    "ip address del 10.9.0.2/24 dev there; ip address add 10.9.0.2/24 dev there");
	shell("ip route add 10.8.0.0/24 dev here");
	treat_requests("ip daddr 10.8.0.0/24 drop");
	peer_open(&p.target, NULL);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(connect_count, 1 + DEAD_ADDRESSES);
	assert_int_not_equal(connects[0].turn, connects[1].turn);
	assert_int_equal(connects[1].turn, connects[DEAD_ADDRESSES].turn);

	/* Another endpoint on that host. The address that worked is now tried first. */
	region_close(&p.region);
	peer_close(&p.target);
	peer_open(&p.target, NULL);
	p.addr = node_insert(&p.origin, &p.target.name);
	p.region = (struct region){ .len = 8, .keyed = true, .key = p.key };
	region_open(&p.region, &p.target);
	p.model = p.region.model;
	assert_pair_works(&p);
	assert_int_equal(connects[1 + DEAD_ADDRESSES].to, connects[DEAD_ADDRESSES].to);
	close_hosts();
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(decoy_addresses_are_passed_over),
		TEST(addresses_are_tried_side_by_side_and_once_for_a_host),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
