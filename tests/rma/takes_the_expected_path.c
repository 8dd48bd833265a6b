/* SPDX-License-Identifier: MIT */
/* Which path an operation takes, and how it copes with a small pool. */
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define LARGE (600 * KIB)

static void shm_takes_the_first_path_that_applies(void)
{
	struct pair p;

	/* Nothing is forced, and the target does not poll. */
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(ops_on(&p.origin, "shm", "copy"), 3);

	pair_set_region(&p, (struct region){ .len = 8, .memory = MEMORY_MAPPED });
	assert_pair_works(&p);
	assert_int_equal(ops_on(&p.origin, "shm", "mapped"), 3);
	assert_int_equal(stat_of_peer(&p.target, "served"), 0);

	/* Only the first has to ask whether the target has a CQ with room. */
	for (int i = 0; i < 2; i++) {
		assert_ok(fi_writedata(p.ep, p.model, 8, NULL, 0, p.addr, 0, p.key, NULL));
		await(&p.origin, 1);
	}
	assert_int_equal(ops_on(&p.origin, "shm", "doorbell"), 1);
	assert_int_equal(ops_on(&p.origin, "shm", "mapped"), 4);
	assert_int_equal(stat_of_peer(&p.target, "served"), 1);

	region_close(&p.region);
	node_close(&p.origin);
	peer_exit(&p.target);
}

static void direct_paths_need_nothing_of_the_target(void)
{
	static const enum config_id ids[] = { CONFIG_MAPPED, CONFIG_COPY };

	for (size_t i = 0; i < COUNT_OF(ids); i++) {
		struct pair p;

		config_use(&configs[ids[i]]);
		pair_open(&p, LARGE, NULL);
		assert_pair_works(&p);
		peer_stop(&p.target);
		assert_pair_works(&p);
		pair_write(&p, 0, LARGE);
		pair_read(&p, 0, LARGE);
		peer_continue(&p.target);
		pair_close(&p);
	}
}

static void tcp_batches_small_operations(void)
{
	uint64_t writes, count = 512;
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8 * count, NULL);
	assert_pair_works(&p);
	random_fill(p.model, p.region.len);

	/* With no answer coming, nothing gives the origin a reason to send each by itself. */
	peer_stop(&p.target);
	writes = stat_of(&p.origin, "socket_writes");
	for (size_t i = 0; i < count; i++)
		assert_ok(fi_write(p.ep, p.model + 8 * i, 8, NULL, p.addr, 8 * i, p.key, NULL));
	peer_continue(&p.target);
	await(&p.origin, count);

	assert_in_range(stat_of(&p.origin, "socket_writes") - writes, 1, count / 4);
	assert_in_range(stat_of_peer(&p.target, "socket_writes"), 1, count / 4);
	assert_int_equal(ops_on(&p.origin, "tcp", "batched"), 3 + count);
	pair_close(&p);
}

static void tcp_sends_large_operations_without_a_copy(void)
{
	size_t len = 4 * MIB, slots = len / (64 * KIB);
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, len, NULL);
	pair_write(&p, 0, 8 * KIB);
	pair_read(&p, 0, 8 * KIB);
	assert_int_equal(ops_on(&p.origin, "tcp", "bulk"), 0);
	pair_write(&p, 0, 8 * KIB + 1);
	pair_read(&p, 0, 8 * KIB + 1);
	assert_int_equal(ops_on(&p.origin, "tcp", "bulk"), 2);

	/* A copy would have to go through slots, or else through a frame for each slot's worth. */
	pair_write(&p, 0, len);
	pair_read(&p, 0, len);
	assert_int_equal(ops_on(&p.origin, "tcp", "bulk"), 4);
	assert_true(stat_of(&p.origin, "high_water") < slots / 8);
	assert_true(stat_of(&p.origin, "frames_sent") < slots / 2);
	assert_true(stat_of_peer(&p.target, "frames_sent") < slots / 2);
	pair_close(&p);
}

#define FLOOD 200

struct flood {
	struct name to;
	uint64_t key;
};

static void do_flood(struct node *node, void *arg)
{
	static uint8_t ones[40 * KIB], results[FLOOD][sizeof(ones)];
	struct flood *flood = arg;
	fi_addr_t addr = node_insert(node, &flood->to);

	memset(ones, 1, sizeof(ones));
	for (size_t i = 0; i < FLOOD; i++)
		assert_ok(fi_fetch_atomic(node->ep, ones, i % 4 ? 100 : sizeof(ones), NULL,
					  results[i], NULL, addr, 0, flood->key, FI_UINT8, FI_SUM,
					  NULL));
	await(node, FLOOD);
	assert_in_range(stat_of(node, "slots"), 0, 4);
	assert_in_range(stat_of(node, "high_water"), 0, 4);
	assert_int_equal(stat_of(node, "slot_size"), 16 * KIB);
	assert_route(node, config->link, config->paths);
}

/* More peers than slots, and each is origin and target at once. */
static void check_tiny_pool(enum config_id id)
{
	enum {
		PEERS = 6
	};
	struct region regions[PEERS];
	struct flood floods[PEERS];
	struct peer peers[PEERS];

	config_use(&configs[id]);
	for (size_t i = 0; i < PEERS; i++) {
		peer_fork(&peers[i]);
		peer_open(&peers[i], NULL);
		regions[i] = (struct region){ .len = 40 * KIB };
		region_open(&regions[i], &peers[i]);
	}
	for (size_t i = 0; i < PEERS; i++) {
		/* The first floods the second, and all others flood the first. */
		size_t to = !i;

		floods[i] = (struct flood){ peers[to].name, regions[to].key };
		peer_start(&peers[i], do_flood, &floods[i], sizeof(floods[i]));
		for (size_t at = 0; at < regions[to].len; at++)
			regions[to].model[at] += at < 100 ? FLOOD : FLOOD / 4;
	}
	for (size_t i = 0; i < PEERS; i++)
		peer_finish(&peers[i], &floods[i], sizeof(floods[i]));
	for (size_t i = 0; i < PEERS; i++) {
		region_close(&regions[i]);
		peer_exit(&peers[i]);
	}
}

static void tiny_pool_only_slows_things_down(void)
{
	setenv("FI_PTRMA_SLOT_COUNT", "4", 1);
	setenv("FI_PTRMA_SLOT_SIZE", "16k", 1);
	check_tiny_pool(CONFIG_COPY);
	check_tiny_pool(CONFIG_DOORBELL);
	check_tiny_pool(CONFIG_TCP4);
}

static void peers_may_differ_in_slot_size(void)
{
	static const char *const sizes[] = { "16k", "1m" };

	for (size_t i = 0; i < 4; i++) {
		uint8_t *zeros = calloc(1, LARGE), *back = random_buffer(LARGE);
		struct pair p;

		config_use(&configs[i / 2 ? CONFIG_TCP4 : CONFIG_DOORBELL]);
		setenv("FI_PTRMA_SLOT_SIZE", sizes[i % 2], 1);
		peer_fork(&p.target);
		peer_open(&p.target, NULL);
		setenv("FI_PTRMA_SLOT_SIZE", sizes[!(i % 2)], 1);
		pair_join(&p, LARGE, NULL);

		pair_write(&p, 0, LARGE);
		assert_ok(fi_fetch_atomic(p.ep, zeros, LARGE, NULL, back, NULL, p.addr, 0, p.key,
					  FI_UINT8, FI_SUM, NULL));
		await(&p.origin, 1);
		assert_bytes(back, p.model, LARGE);
		pair_close(&p);
		free(zeros);
		free(back);
	}
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(shm_takes_the_first_path_that_applies),
		TEST(direct_paths_need_nothing_of_the_target),
		TEST(tcp_batches_small_operations),
		TEST(tcp_sends_large_operations_without_a_copy),
		TEST(tiny_pool_only_slows_things_down),
		TEST(peers_may_differ_in_slot_size),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
