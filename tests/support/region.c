/* SPDX-License-Identifier: MIT */
#include "region.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "config.h"
#include "runner.h"

static size_t guarded_len(const struct region *region)
{
	return region->len + 2 * REGION_GUARD;
}

static void do_allocate(struct node *node, void *arg)
{
	struct region *region = arg;
	void *memory = NULL;

	if (region->memory == MEMORY_MAPPED) {
		assert_ok(fi_ptrma_mem_alloc(node->domain, guarded_len(region), &memory));
	} else {
		memory = mmap(NULL, guarded_len(region), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		assert_true(memory != MAP_FAILED);
	}
	region->base = (uint8_t *)memory + REGION_GUARD;
}

static void do_free(struct node *node, void *arg)
{
	struct region *region = arg;

	if (region->memory == MEMORY_MAPPED)
		assert_ok(fi_ptrma_mem_free(node->domain, region->base - REGION_GUARD));
	else
		assert_int_equal(munmap(region->base - REGION_GUARD, guarded_len(region)), 0);
}

static void do_register(struct node *node, void *arg)
{
	struct region *region = arg;

	assert_ok(fi_mr_reg(node->domain, region->base, region->len, region->access, 0, region->key,
			    0, &region->mr, NULL));
	region->key = fi_mr_key(region->mr);
	if (region->counted) {
		region->cntr = node_counter(node);
		assert_ok(fi_mr_bind(region->mr, &region->cntr->fid, FI_REMOTE_WRITE));
	}
}

static void do_withdraw(struct node *node, void *arg)
{
	struct region *region = arg;

	assert_ok(fi_close(&region->mr->fid));
	if (region->cntr)
		assert_ok(fi_close(&region->cntr->fid));
	region->mr = NULL;
	region->cntr = NULL;
}

static void call_owner(struct region *region, peer_fn *fn)
{
	peer_call(region->owner, fn, region, sizeof(*region));
}

void region_open(struct region *region, struct peer *owner)
{
	static uint64_t next_key = 0x1000;

	region->owner = owner;
	if (!region->access)
		region->access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	if (region->memory == MEMORY_OF_CONFIG)
		region->memory = config->mapped ? MEMORY_MAPPED : MEMORY_PRIVATE;
	if (!region->keyed)
		region->key = next_key++;
	region->model = random_buffer(guarded_len(region)) + REGION_GUARD;

	call_owner(region, do_allocate);
	region_store(region);
	region_register(region);
}

void region_close(struct region *region)
{
	if (region->owner->pid || region->owner->local) {
		assert_region(region);
		if (region->mr)
			region_withdraw(region);
		call_owner(region, do_free);
	}
	free(region->model - REGION_GUARD);
}

void region_register(struct region *region)
{
	call_owner(region, do_register);
}

void region_withdraw(struct region *region)
{
	call_owner(region, do_withdraw);
}

void region_store(struct region *region)
{
	peer_write(region->owner, region->base - REGION_GUARD, region->model - REGION_GUARD,
		   guarded_len(region));
}

void region_load(struct region *region)
{
	peer_read(region->owner, region->model, region->base, region->len);
}

void region_zero(struct region *region)
{
	memset(region->model, 0, region->len);
	region_store(region);
}

static void compare(const uint8_t *got, const uint8_t *expected, size_t len, size_t origin,
		    const char *file, int line)
{
	size_t at = 0;

	if (!memcmp(got, expected, len))
		return;
	while (at < len - 1 && got[at] == expected[at])
		at++;
	fail_at(file, line, "byte %zd of %zu is %#x, not %#x", (ssize_t)(at - origin),
		len - 2 * origin, got[at], expected[at]);
}

void bytes_compare(const void *got, const void *expected, size_t len, const char *file, int line)
{
	compare(got, expected, len, 0, file, line);
}

void region_compare(const struct region *region, const char *file, int line)
{
	uint8_t *actual = calloc(1, guarded_len(region));

	if (!actual)
		fail_test("no memory for a copy of the region");
	peer_read(region->owner, actual, region->base - REGION_GUARD, guarded_len(region));
	compare(actual, region->model - REGION_GUARD, guarded_len(region), REGION_GUARD, file,
		line);
	free(actual);
}
