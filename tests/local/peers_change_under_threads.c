/* SPDX-License-Identifier: MIT */
/* A peer dies or closes, or its address is given to another, while several threads access it. */
#include <string.h>

#include "../support/traffic.h"

#define THREADS 4
#define KEY 100
#define PEERS 2
#define HUNT_MS 60

/* Both peers have a region with the same key, at the same place in their heaps. */
struct fixture {
	struct contexts origin;
	struct peer peers[PEERS];
	struct region regions[PEERS];
	struct traffic traffic;
};

typedef void scenario(struct fixture *f, enum expected meanwhile);

static void fixture_open(struct fixture *f, enum sharing sharing)
{
	*f = (struct fixture){ .traffic = { .origin = &f->origin, .key = KEY } };
	for (size_t i = 0; i < PEERS; i++) {
		peer_fork(&f->peers[i]);
		peer_open(&f->peers[i], NULL);
		f->regions[i] = (struct region){ .len = THREADS * sizeof(struct part),
						 .keyed = true,
						 .key = KEY };
		region_open(&f->regions[i], &f->peers[i]);
		region_zero(&f->regions[i]);
	}
	contexts_open(&f->origin, sharing, THREADS, NULL);
	f->traffic.addr = node_insert(&f->origin.node, &f->peers[0].name);
}

static void fixture_close(struct fixture *f)
{
	traffic_stop(&f->traffic, config->link, config->paths);
	contexts_close(&f->origin);
	for (size_t i = 0; i < PEERS; i++) {
		if (f->peers[i].pid)
			region_load(&f->regions[i]);
		region_close(&f->regions[i]);
		peer_exit(&f->peers[i]);
	}
}

/* On each path, with the change between the threads' operations and under them. */
static void run_everywhere(scenario *run, bool loses_connection)
{
	for (unsigned int i = 0; i < 8; i++) {
		struct fixture f;

		config_use(&configs[i & 1 ? CONFIG_COPY : CONFIG_MAPPED]);
		fixture_open(&f, i & 2 ? OWN_CONTEXTS : ONE_ENDPOINT);
		f.traffic.errors[0] = FI_EADDRNOTAVAIL;
		if (loses_connection) {
			f.traffic.errors[1] = FI_ECONNRESET;
			f.traffic.errors[2] = FI_ECONNREFUSED;
		}
		traffic_start(&f.traffic);
		traffic_expect(&f.traffic, SUCCESS);
		run(&f, i & 4 ? EITHER : NO_CALLS);
		fixture_close(&f);
	}
}

static void remove_address(struct fixture *f)
{
	assert_ok(fi_av_remove(f->origin.node.av, &f->traffic.addr, 1, 0));
}

static void give_address_to(struct fixture *f, size_t peer)
{
	assert_int_equal(node_insert(&f->origin.node, &f->peers[peer].name), f->traffic.addr);
	traffic_expect(&f->traffic, SUCCESS);
	region_load(&f->regions[peer]);
	assert_all_wrote(f->regions[peer].model, THREADS);
}

static void go_on_with_the_second(struct fixture *f, enum expected meanwhile)
{
	traffic_expect(&f->traffic, meanwhile);
	remove_address(f);
	give_address_to(f, 1);
}

static void kill_first(struct fixture *f, enum expected meanwhile)
{
	traffic_expect(&f->traffic, meanwhile);
	/* So the threads must notice by themselves. */
	progress_thread_delay();
	peer_kill(&f->peers[0]);
	traffic_expect(&f->traffic, FAILURE);
	go_on_with_the_second(f, meanwhile);
}

static void operations_on_a_dead_peer_fail(void)
{
	progress_thread_hook();
	run_everywhere(kill_first, true);
}

static void do_close_endpoint(struct node *node, void *arg)
{
	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
}

/* The region's close has no connection left by which to see the origin's threads. */
static void do_close_endpoint_and_region(struct node *node, void *arg)
{
	struct region *region = arg;

	do_close_endpoint(node, NULL);
	assert_ok(fi_close(&region->mr->fid));
	region->mr = NULL;
	memset(region->base, 0, region->len);
}

static void close_first(struct fixture *f, enum expected meanwhile)
{
	struct region *region = &f->regions[0];

	traffic_expect(&f->traffic, meanwhile);
	progress_thread_delay();
	if (meanwhile == NO_CALLS) {
		region_zero(region);
		peer_call(&f->peers[0], do_close_endpoint, NULL, 0);
	} else {
		peer_call(&f->peers[0], do_close_endpoint_and_region, region, sizeof(*region));
	}
	traffic_expect(&f->traffic, FAILURE);
	assert_region(region);
	go_on_with_the_second(f, meanwhile);
}

static void operations_on_a_closed_endpoint_fail(void)
{
	progress_thread_hook();
	run_everywhere(close_first, true);
}

static void swap_peers(struct fixture *f, enum expected meanwhile)
{
	for (size_t round = 0; keep_hunting(round, 4, meanwhile == EITHER ? HUNT_MS : 0); round++) {
		struct region *former = &f->regions[round % PEERS];

		traffic_expect(&f->traffic, meanwhile);
		remove_address(f);
		/* In the other rounds, a thread may never find the address missing. */
		if (round % 4 >= 2) {
			traffic_expect(&f->traffic, FAILURE);
			traffic_expect(&f->traffic, meanwhile);
		}
		give_address_to(f, (round + 1) % PEERS);
		region_zero(former);
		traffic_expect(&f->traffic, SUCCESS);
		assert_region(former);
	}
}

static void address_names_the_peer_that_was_inserted_last(void)
{
	run_everywhere(swap_peers, false);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(operations_on_a_dead_peer_fail),
		TEST(operations_on_a_closed_endpoint_fail),
		TEST(address_names_the_peer_that_was_inserted_last),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
