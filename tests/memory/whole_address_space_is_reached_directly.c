/* SPDX-License-Identifier: MIT */
/* A region that is all of a process's addresses takes the copy path wherever that is safe. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"

#define LEN (200 * KIB)
#define KEY 7

static struct pair p;

static struct space {
	size_t len;
	struct fid_mr *mr;
	uint8_t *memory; /* LEN bytes that the owner maps in one way after another */
	int flags, protection;
} space;

static void do_register(struct node *node, void *arg)
{
	struct space *s = arg;

	assert_ok(fi_mr_reg(node->domain, NULL, s->len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
			    &s->mr, NULL));
}

static void do_map(struct node *node, void *arg)
{
	struct space *s = arg;

	s->memory = mmap(s->memory, LEN, s->protection,
			 s->flags | MAP_ANONYMOUS | (s->memory ? MAP_FIXED : 0), -1, 0);
	assert_true(s->memory != MAP_FAILED);
	/* By the domain's mutex, ThreadSanitizer sees this come before the progress thread's work.
	 */
	assert_cq_empty(node->tx_cq);
}

static void do_close(struct node *node, void *arg)
{
	assert_ok(fi_close(&((struct space *)arg)->mr->fid));
}

static void map(int flags, int protection)
{
	space.flags = flags;
	space.protection = protection;
	peer_call(&p.target, do_map, &space, sizeof(space));
}

static void open_space(enum config_id id, size_t len)
{
	config_use(&configs[id]);
	pair_open(&p, LEN, NULL);
	p.served = true;
	pair_write(&p, 0, 8);
	space = (struct space){ .len = len };
	peer_call(&p.target, do_register, &space, sizeof(space));
}

static void close_space(void)
{
	peer_call(&p.target, do_close, &space, sizeof(space));
	pair_close(&p);
}

static void post_add(const void *address, uint64_t *fetched)
{
	static const uint64_t one = 1;

	assert_ok(fi_fetch_atomic(p.ep, &one, 1, NULL, fetched, NULL, p.addr, (uintptr_t)address,
				  KEY, FI_UINT64, FI_SUM, NULL));
}

/* Returns whether the origin has applied it. */
static bool add_one(const void *address, uint64_t before)
{
	uint64_t copies = ops_on(&p.origin, "shm", "copy"), fetched;

	post_add(address, &fetched);
	await(&p.origin, 1);
	assert_int_equal(fetched, before);
	return ops_on(&p.origin, "shm", "copy") > copies;
}

static void skip_without_pagemap(void)
{
	if (access("/proc/self/pagemap", R_OK))
		skip_test("this kernel has no page map");
}

static void operations_complete_while_the_owner_is_stopped(void)
{
	static const size_t lens[] = { SIZE_MAX, (1ULL << 48) - 1 };

	skip_without_pagemap();
	for (size_t i = 0; i < COUNT_OF(lens); i++) {
		uint8_t *addends = random_buffer(LEN), *back = random_buffer(LEN);
		size_t descriptors = descriptor_count();
		uint64_t at;

		open_space(CONFIG_COPY, lens[i]);
		at = (uintptr_t)p.region.base;
		peer_stop(&p.target);
		random_fill(p.model, LEN);
		assert_ok(fi_write(p.ep, p.model, LEN, NULL, p.addr, at, KEY, NULL));
		assert_ok(fi_atomic(p.ep, addends, LEN, NULL, p.addr, at, KEY, FI_UINT8, FI_SUM,
				    NULL));
		assert_ok(fi_read(p.ep, back, LEN, NULL, p.addr, at, KEY, NULL));
		await(&p.origin, 3);
		for (size_t byte = 0; byte < LEN; byte++)
			p.model[byte] += addends[byte];
		assert_bytes(back, p.model, LEN);
		assert_true(add_one(p.region.base, load_u64(p.model)));
		add_u64(p.model, 1);
		peer_continue(&p.target);
		close_space();
		assert_int_equal(descriptor_count(), descriptors);
		free(addends);
		free(back);
	}
}

/* Only the owner can exclude an atomic through a second mapping. */
static void atomics_go_to_the_owner_while_an_address_is_mapped_shared(void)
{
	skip_without_pagemap();
	open_space(CONFIG_COPY, SIZE_MAX);
	for (int round = 0; round < 2; round++) {
		map(MAP_PRIVATE, PROT_READ | PROT_WRITE);
		add_one(space.memory, 0);
		assert_true(add_one(space.memory, 1));
		assert_true(add_one(space.memory, 2));

		map(MAP_SHARED, PROT_READ | PROT_WRITE);
		for (uint64_t before = 0; before < 3; before++)
			assert_false(add_one(space.memory, before));
	}
	close_space();
}

static void assert_faults(const void *address)
{
	uint64_t word = 0;

	assert_ok(fi_write(p.ep, &word, 8, NULL, p.addr, (uintptr_t)address, KEY, NULL));
	await_entry(&p.origin, NULL, FI_EFAULT);
	post_add(address, &word);
	await_entry(&p.origin, NULL, FI_EFAULT);
}

/* Good accesses come first, so that the bad ones find a handle bound. */
static void bad_address_is_an_error(void)
{
	static const enum config_id ids[] = { CONFIG_COPY, CONFIG_SELF };

	if (under_valgrind())
		skip_test("valgrind reports the bad address that the kernel is meant to refuse");
	for (size_t i = 0; i < COUNT_OF(ids); i++) {
		open_space(ids[i], SIZE_MAX);
		map(MAP_PRIVATE | MAP_POPULATE, PROT_READ | PROT_WRITE);
		add_one(space.memory, 0);
		assert_faults(NULL);
		add_one(space.memory, 1);
		assert_faults((void *)(UINTPTR_MAX - 15));
		add_one(space.memory, 2);
		map(MAP_PRIVATE, PROT_READ);
		assert_faults(space.memory);
		close_space();

		/* Nothing is ever mapped at 0, so a shorter region from there is no safer. */
		open_space(ids[i], 1ULL << 40);
		assert_faults((void *)8);
		close_space();
	}
}

static void owner_applies_atomics_when_descriptors_are_scarce(void)
{
	struct rlimit limit;
	int lowest_free;

	open_space(CONFIG_COPY, SIZE_MAX);
	lowest_free = dup(STDERR_FILENO);
	close(lowest_free);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = 2 * (rlim_t)lowest_free;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_false(add_one(p.region.base, load_u64(p.model)));
	add_u64(p.model, 1);
	close_space();
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(operations_complete_while_the_owner_is_stopped),
		TEST(atomics_go_to_the_owner_while_an_address_is_mapped_shared),
		TEST(bad_address_is_an_error),
		TEST(owner_applies_atomics_when_descriptors_are_scarce),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
