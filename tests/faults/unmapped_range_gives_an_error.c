/* SPDX-License-Identifier: MIT */
/* A range that its owner has unmapped or protected costs the origin an error, and no more. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../support/pair.h"

#define LARGE (64 * KIB)

static uint8_t buf[LARGE], fetched[LARGE];

struct change {
	struct region region;
	bool unmap;
	int protection;
};

static void do_change(struct node *node, void *arg)
{
	const struct change *change = arg;
	uint8_t *start = change->region.base - REGION_GUARD;

	assert_int_equal(change->unmap ? munmap(start, change->region.len)
				       : mprotect(start, change->region.len, change->protection),
			 0);
}

static void change_region(struct pair *p, struct change change)
{
	peer_call(&p->target, do_change, &change, sizeof(change));
}

/* Access it first: what the connection maps could land in a hole, and nothing may be remembered. */
static void open_used_pair(struct pair *p, enum config_id id, struct region *region)
{
	if (id != CONFIG_COPY && under_valgrind())
		skip_test("valgrind reports the bad address that the kernel is meant to refuse");
	config_use(&configs[id]);
	pair_open(p, 8, NULL);
	*region = (struct region){ .len = 2 * LARGE };
	region_open(region, &p->target);
	assert_pair_works(p);
	assert_ok(fi_write(p->ep, region->model, 8, NULL, p->addr, 0, region->key, NULL));
	await(&p->origin, 1);
}

static void assert_changes_fail(struct pair *p, uint64_t key, size_t len)
{
	assert_ok(fi_write(p->ep, buf, len, NULL, p->addr, 0, key, NULL));
	await_entry(&p->origin, NULL, FI_EFAULT);
	assert_ok(fi_atomic(p->ep, buf, len, NULL, p->addr, 0, key, FI_UINT8, FI_SUM, NULL));
	await_entry(&p->origin, NULL, FI_EFAULT);
	assert_ok(fi_fetch_atomic(p->ep, buf, len, NULL, fetched, NULL, p->addr, 0, key, FI_UINT8,
				  FI_SUM, NULL));
	await_entry(&p->origin, NULL, FI_EFAULT);
}

static void check_unmapped(enum config_id id, size_t len)
{
	struct region lost;
	struct pair p;

	open_used_pair(&p, id, &lost);
	change_region(&p, (struct change){ .region = lost, .unmap = true });
	assert_changes_fail(&p, lost.key, len);
	assert_ok(fi_read(p.ep, fetched, len, NULL, p.addr, 0, lost.key, NULL));
	await_entry(&p.origin, NULL, FI_EFAULT);
	region_withdraw(&lost);
	free(lost.model - REGION_GUARD);
	assert_pair_works(&p);
	pair_close(&p);
}

static void check_read_only(enum config_id id, size_t len)
{
	struct region fixed;
	struct pair p;

	open_used_pair(&p, id, &fixed);
	change_region(&p, (struct change){ .region = fixed, .protection = PROT_READ });
	assert_changes_fail(&p, fixed.key, len);

	/* The target gets both at once, and must not take the one for proof of the other. */
	peer_stop(&p.target);
	assert_ok(fi_read(p.ep, fetched, len, NULL, p.addr, 0, fixed.key, fetched));
	assert_ok(fi_write(p.ep, buf, len, NULL, p.addr, 0, fixed.key, buf));
	peer_continue(&p.target);
	await_entry(&p.origin, fetched, 0);
	await_entry(&p.origin, buf, FI_EFAULT);
	assert_bytes(fetched, fixed.model, len);
	region_close(&fixed);
	pair_close(&p);
}

static void unmapped_range_fails_a_cross_process_copy(void)
{
	check_unmapped(CONFIG_COPY, 8);
	check_unmapped(CONFIG_COPY, LARGE);
}

static void unmapped_range_fails_over_tcp(void)
{
	check_unmapped(CONFIG_TCP4, 8);
	check_unmapped(CONFIG_TCP4, LARGE);
}

static void read_only_range_fails_a_cross_process_write(void)
{
	check_read_only(CONFIG_COPY, 8);
	check_read_only(CONFIG_COPY, LARGE);
}

static void read_only_range_fails_a_write_over_tcp(void)
{
	check_read_only(CONFIG_TCP4, 8);
	check_read_only(CONFIG_TCP4, LARGE);
}

static uint8_t *_Atomic tracked;
static _Atomic int faults;

static void unprotect(int signal)
{
	faults++;
	mprotect(tracked, 2 * LARGE, PROT_READ | PROT_WRITE);
}

static void do_track_writes(struct node *node, void *region)
{
	tracked = ((struct region *)region)->base - REGION_GUARD;
	assert_int_equal(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = unprotect }, NULL),
			 0);
}

static void do_assert_one_fault(struct node *node, void *unused)
{
	assert_int_equal(faults, 1);
}

/* As an incremental checkpointer does, to learn which pages change. */
static void write_by_the_progress_thread_runs_the_owners_handler(void)
{
	struct region region;
	struct pair p;

	open_used_pair(&p, CONFIG_DOORBELL, &region);
	peer_call(&p.target, do_track_writes, &region, sizeof(region));
	change_region(&p, (struct change){ .region = region, .protection = PROT_READ });
	random_fill(region.model, 8);
	assert_ok(fi_write(p.ep, region.model, 8, NULL, p.addr, 0, region.key, NULL));
	await(&p.origin, 1);
	peer_call(&p.target, do_assert_one_fault, NULL, 0);
	region_close(&region);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(unmapped_range_fails_a_cross_process_copy),
		TEST(unmapped_range_fails_over_tcp),
		TEST(read_only_range_fails_a_cross_process_write),
		TEST(read_only_range_fails_a_write_over_tcp),
		TEST(write_by_the_progress_thread_runs_the_owners_handler),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
