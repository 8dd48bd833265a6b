/* SPDX-License-Identifier: MIT */
/* Atomics on one address are atomic against each other, whichever way they come. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define ELEMENTS ((size_t)1024)
#define SCALARS 7
#define LEAST_ROUNDS scaled(150, 30)

/* Wide, so that no instruction makes it atomic by luck. Both halves always hold the same. */
typedef unsigned __int128 element;
#define ONE ((element)1 << 64 | 1)

enum origin {
	MAPPED,
	COPY,
	DOORBELL,
	NETWORK,
	OTHER_DOMAIN, /* by network to a second domain of the owner, with a region of its own */
	OWNER,
	ORIGIN_COUNT
};

static const struct config *route_of(enum origin origin)
{
	static const enum config_id local[ORIGIN_COUNT] = { [MAPPED] = CONFIG_MAPPED,
							    [COPY] = CONFIG_COPY,
							    [DOORBELL] = CONFIG_DOORBELL,
							    [OWNER] = CONFIG_SELF };

	return origin == NETWORK || origin == OTHER_DOMAIN ? config_of_network()
							   : &configs[local[origin]];
}

struct job {
	enum origin origin;
	struct name owner;
	uint64_t key;
	size_t array,
		finished; /* offsets of the array, and of the count of origins that are done */
	size_t hot;	  /* the element that the scalars hit */
	uint64_t rounds;
};

static void assert_whole(element value)
{
	assert_int_equal((uint64_t)(value >> 64), (uint64_t)value);
}

static void add_one_round(struct node *node, fi_addr_t addr, const struct job *job)
{
	static element ones[ELEMENTS], before[ELEMENTS];
	element tickets[SCALARS];

	for (size_t i = 0; i < ELEMENTS; i++)
		ones[i] = ONE;
	if (job->rounds % 2)
		assert_ok(fi_atomic(node->ep, ones, ELEMENTS, NULL, addr, job->array, job->key,
				    FI_UINT128, FI_SUM, NULL));
	else
		assert_ok(fi_fetch_atomic(node->ep, ones, ELEMENTS, NULL, before, NULL, addr,
					  job->array, job->key, FI_UINT128, FI_SUM, NULL));
	for (size_t i = 0; i < SCALARS; i++)
		assert_ok(fi_fetch_atomic(node->ep, ones, 1, NULL, &tickets[i], NULL, addr,
					  job->array + job->hot * sizeof(element), job->key,
					  FI_UINT128, FI_SUM, NULL));
	await(node, 1 + SCALARS);

	for (size_t i = 0; i < ELEMENTS; i++)
		assert_whole(before[i]);
	for (size_t i = 0; i < SCALARS; i++) {
		assert_whole(tickets[i]);
		assert_true(!i || tickets[i] > tickets[i - 1]);
	}
}

/* The quick origins go on until the slowest has done its share, so that all really overlap. */
static void do_add(struct node *node, void *arg)
{
	struct job *job = arg;
	const struct config *route = route_of(job->origin);
	fi_addr_t addr = node_insert(node, &job->owner);

	for (uint64_t finished = 0; finished < ORIGIN_COUNT;) {
		uint64_t done;

		add_one_round(node, addr, job);
		done = ++job->rounds == LEAST_ROUNDS;
		assert_ok(fi_fetch_atomic(node->ep, &done, 1, NULL, &finished, NULL, addr,
					  job->finished, job->key, FI_UINT64, FI_SUM, NULL));
		await(node, 1);
	}
	if (job->origin != MAPPED || config->mapped)
		assert_route(node, route->link, route->paths);
}

/* The hot element lies across a 64 KiB boundary, and so across two of the provider's locks. */
static struct job lay_out(const struct region *region)
{
	size_t half = ELEMENTS / 2 * sizeof(element), least = 2 * half;
	size_t boundary = least + -((uintptr_t)region->base + least) % (64 * KIB);

	return (struct job){ .key = region->key,
			     .array = boundary - half - 5,
			     .hot = ELEMENTS / 2 };
}

static void do_use_config(struct node *node, void *route)
{
	config_use(*(const struct config **)route);
}

static void check_sum(enum memory memory)
{
	struct region region = { .len = 96 * KIB, .memory = memory };
	struct peer peers[ORIGIN_COUNT];
	struct job jobs[ORIGIN_COUNT];
	struct node owner, second;
	uint64_t rounds = 0;
	struct fid_mr *mr;
	char links[16];

	for (enum origin i = 0; i < OWNER; i++) {
		/* Private memory cannot be mapped; that origin then takes what it finds. */
		const struct config *route = i == MAPPED && memory != MEMORY_MAPPED
						     ? &configs[CONFIG_DEFAULT]
						     : route_of(i);

		peer_fork(&peers[i]);
		peer_call(&peers[i], do_use_config, &route, sizeof(const struct config *));
		peer_open(&peers[i], NULL);
	}
	snprintf(links, sizeof(links), "shm,%s", config_of_network()->link);
	setenv("FI_PTRMA_LINKS", links, 1);
	node_open(&owner, NULL);
	node_open(&second, NULL);
	peer_wrap(&peers[OWNER], &owner);
	region_open(&region, &peers[OWNER]);
	region_zero(&region);
	assert_ok(fi_mr_reg(second.domain, region.base, region.len, region.access, 0, region.key, 0,
			    &mr, NULL));

	for (enum origin i = 0; i < ORIGIN_COUNT; i++) {
		jobs[i] = lay_out(&region);
		jobs[i].origin = i;
		jobs[i].owner = i == OTHER_DOMAIN ? second.name : owner.name;
		/* So that its thread begins to serve while the owner makes no call. */
		if (i == OWNER)
			sleep_ms(100);
		peer_start(&peers[i], do_add, &jobs[i], sizeof(jobs[i]));
	}
	for (enum origin i = 0; i < ORIGIN_COUNT; i++) {
		peer_finish(&peers[i], &jobs[i], sizeof(jobs[i]));
		peer_exit(&peers[i]);
		rounds += jobs[i].rounds;
	}

	for (size_t i = 0; i < ELEMENTS; i++) {
		element sum = ONE * rounds * (i == jobs[0].hot ? 1 + SCALARS : 1);

		memcpy(region.model + jobs[0].array + i * sizeof(sum), &sum, sizeof(sum));
	}
	add_u64(region.model + jobs[0].finished, ORIGIN_COUNT);
	assert_ok(fi_close(&mr->fid));
	region_withdraw(&region);
	assert_region(&region);
	region_close(&region);
	node_close(&second);
	node_close(&owner);
}

static void sum_in_mapped_memory_is_exact(void)
{
	check_sum(MEMORY_MAPPED);
}

static void sum_in_private_memory_is_exact(void)
{
	check_sum(MEMORY_PRIVATE);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(sum_in_mapped_memory_is_exact),
		TEST(sum_in_private_memory_is_exact),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
