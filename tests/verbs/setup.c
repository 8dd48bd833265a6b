/* SPDX-License-Identifier: MIT */
/* Choosing a port, starting late, failing to start, and resting. */
#include <stdlib.h>
#include <unistd.h>

#include "../support/connected.h"
#include "../support/mail.h"
#include "pinning.h"

static void open_target(struct pair *p, const char *links)
{
	setenv("FI_PTRMA_LINKS", links, 1);
	peer_fork(&p->target);
	peer_open(&p->target, NULL);
}

static void verbs_comes_before_tcp_by_default(void)
{
	struct pair p;

	open_target(&p, "tcp,verbs");
	unsetenv("FI_PTRMA_LINKS");
	pair_join(&p, 8, NULL);
	close_after(&p, "verbs");
}

/* The listener's queue pair is made by fi_accept, in another domain than heard the request. */
static void connected_endpoints_use_the_link_until_a_peer_dies(void)
{
	struct config connected = *config;
	struct pair p;

	connected.connected = true;
	config_use(&connected);
	mail_open(&p, NULL);
	assert_pair_works(&p);
	learn_key(&p, 0);
	mail_exchange(&p, (struct letter){ .len = 1 }, (struct receive){ .len = 1 }, true);
	mail_exchange(&p, (struct letter){ .len = LARGE }, (struct receive){ .len = LARGE }, false);
	assert_route(&p.origin, "verbs", NULL);
	do_post_idle_receive(&p.origin, NULL);
	peer_kill(&p.target);
	do_await_shutdown(&p.origin, NULL);
	region_close(&p.region);
	node_close(&p.origin);
}

static void peer_without_verbs_is_reached_by_the_next_link(void)
{
	struct pair p;

	open_target(&p, "tcp");
	unsetenv("FI_PTRMA_LINKS");
	pair_join(&p, 8, NULL);
	close_after(&p, "tcp");
}

static void job_on_one_host_pins_nothing(void)
{
	struct pair p;

	unsetenv("FI_PTRMA_LINKS");
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(pinned_bytes(getpid()) + pinned_bytes(p.target.pid), 0);
	close_after(&p, "shm");
}

static void missing_port_is_named(void)
{
	static const char *const settings[][2] = { { "FI_PTRMA_VERBS_DEVICE", "none_0" },
						   { "FI_PTRMA_VERBS_PORT", "200" },
						   { "FI_PTRMA_VERBS_GID", "254" },
						   { "FI_PTRMA_VERBS_PKEY", "0x1234" } };

	for (size_t i = 0; i < COUNT_OF(settings); i++) {
		struct node node;

		setenv(settings[i][0], settings[i][1], 1);
		assert_returns(node_try_open(&node, NULL), -FI_ENODEV);
		assert_logged(settings[i][0]);
		unsetenv(settings[i][0]);
	}
}

static void first_gid_can_be_chosen(void)
{
	struct pair p;

	setenv("FI_PTRMA_VERBS_PORT", "1", 1);
	setenv("FI_PTRMA_VERBS_GID", "0", 1);
	pair_open(&p, 8, NULL);
	close_after(&p, "verbs");
}

static void run(const char *command)
{
	pid_t pid = fork_child();

	if (!pid)
		_exit(execl("/bin/sh", "sh", "-ec", command, NULL));
	assert_child_succeeds(pid);
}

/* A second device, on an interface whose packets go nowhere. */
static void adapters_that_cannot_meet_leave_it_to_the_next_link(void)
{
	struct pair p;

	if (!getenv("PTRMA_TEST_GUEST"))
		skip_test("only the emulated guest may be given another device");
	run("ip link add roce1 up type dummy; ip address add 198.51.100.1/24 dev roce1;"
	    "rdma link add rxe1 type rxe netdev roce1");
	setenv("FI_PTRMA_TIMEOUT", "8", 1);
	setenv("FI_PTRMA_VERBS_DEVICE", "rxe1", 1);
	open_target(&p, "verbs,tcp");
	setenv("FI_PTRMA_VERBS_DEVICE", "rxe0", 1);
	pair_join(&p, 8, NULL);
	close_after(&p, "tcp");
	run("rdma link delete rxe1; ip link delete roce1");
	assert_logged("cannot reach each other");
}

static void read_a_byte(struct pair *p)
{
	struct node *node = &p->origin;
	uint8_t byte;

	assert_ok(fi_read(node->ep, &byte, 1, NULL, node_insert(node, &p->target.name), 0, p->key,
			  NULL));
	await(node, 1);
}

/* The target's pool has grown for tcp, and has room to register only a part of what it needs. */
static void failed_start_is_undone_and_may_succeed_later(void)
{
	struct pair p;

	open_target(&p, "verbs,tcp");
	setenv("FI_PTRMA_LINKS", "tcp", 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	assert_true(stat_of_peer(&p.target, "slots") > 0);
	node_close(&p.origin);

	setenv("FI_PTRMA_LINKS", "verbs,tcp", 1);
	for (size_t limit = 0; limit <= 3 * MIB / 2; limit += MIB / 2) {
		limit_pinning(&p.target, limit);
		node_open(&p.origin, NULL);
		read_a_byte(&p);
		assert_route(&p.origin, "tcp", NULL);
		assert_int_equal(pinned_bytes(p.target.pid), 0);
		assert_logged("ulimit -l");
		node_close(&p.origin);
	}
	limit_pinning(&p.target, SIZE_MAX);
	node_open(&p.origin, NULL);
	p.ep = p.origin.ep;
	p.addr = node_insert(&p.origin, &p.target.name);
	close_after(&p, "verbs");
}

/* Each takes two send queues, and together more than one completion queue holds. */
static void many_peers_share_the_smallest_pool(void)
{
	static struct node nodes[20];
	struct pair p;

	setenv("FI_PTRMA_SLOT_COUNT", "4", 1);
	setenv("FI_PTRMA_SLOT_SIZE", "16k", 1);
	pair_open(&p, 8, NULL);
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		struct peer peer;
		struct region region = { .len = 40 * KIB };

		node_open(&nodes[i], NULL);
		peer_wrap(&peer, &nodes[i]);
		region_open(&region, &peer);
		random_fill(region.model, region.len);
		assert_ok(fi_write(p.ep, region.model, region.len, NULL,
				   node_insert(&p.origin, &nodes[i].name), 0, region.key, NULL));
		await(&p.origin, 1);
		region_close(&region);
	}
	assert_int_equal(ops_on(&p.origin, "verbs", "rdma"), COUNT_OF(nodes));
	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		node_close(&nodes[i]);
	close_after(&p, "verbs");
}

static uint64_t wakeups(struct pair *p)
{
	return stat_of(&p->origin, "wakeups") + stat_of_peer(&p->target, "wakeups");
}

/* Threads on a busy machine may take any time to settle; those that never do meet the watchdog. */
static void idle_processes_do_not_wake(void)
{
	uint64_t before;
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	do {
		sleep_ms(100);
		before = wakeups(&p);
		sleep_ms(1100);
	} while (wakeups(&p) != before);
	close_after(&p, "verbs");
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(verbs_comes_before_tcp_by_default),
		TEST(connected_endpoints_use_the_link_until_a_peer_dies),
		TEST(peer_without_verbs_is_reached_by_the_next_link),
		TEST(job_on_one_host_pins_nothing),
		TEST(missing_port_is_named),
		TEST(first_gid_can_be_chosen),
		TEST(adapters_that_cannot_meet_leave_it_to_the_next_link),
		TEST(failed_start_is_undone_and_may_succeed_later),
		TEST(many_peers_share_the_smallest_pool),
		TEST(idle_processes_do_not_wake),
	};

	setenv("PTRMA_TEST_LINK", "verbs", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
