/* SPDX-License-Identifier: MIT */
/* What goes by RDMA, what does not, and what happens when a remote key is no longer good. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/mail.h"
#include "../support/sandbox.h"
#include "pinning.h"

/* Inline, through one slot or two, and in many pieces. */
static const size_t sizes[] = { 8, 300, 8 * KIB + 1, 64 * KIB, 64 * KIB + 1, 2 * MIB + 5 };
#define LARGEST (2 * MIB + 5)

static void write_and_read_every_size(struct pair *p)
{
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		pair_write(p, 3, sizes[i]);
		pair_read(p, 0, sizes[i]);
	}
}

static void known_region_needs_nothing_of_a_stopped_target(void)
{
	uint64_t served;
	struct pair p;

	pair_open(&p, LARGEST + 3, NULL);
	pair_read(&p, 0, 1);
	assert_int_equal(by_rdma(&p), 0);
	learn_key(&p, 0);
	served = stat_of_peer(&p.target, "served");
	peer_stop(&p.target);
	write_and_read_every_size(&p);
	peer_continue(&p.target);
	assert_int_equal(by_rdma(&p), 1 + 2 * COUNT_OF(sizes));
	assert_int_equal(stat_of_peer(&p.target, "served"), served);
	pair_close(&p);
}

static void large_first_use_waits_for_the_key(void)
{
	struct pair p;

	pair_open(&p, MIB, NULL);
	pair_write(&p, 0, MIB);
	assert_int_equal(by_rdma(&p), 1);
	pair_close(&p);
}

static void do_bind_counter(struct node *node, void *arg)
{
	node->remote_writes = node_counter(node);
	assert_ok(fi_ep_bind(node->ep, &node->remote_writes->fid, FI_REMOTE_WRITE));
}

static void do_read_counter(struct node *node, void *count)
{
	*(uint64_t *)count = fi_cntr_read(node->remote_writes);
}

static void late_counter_revokes_the_keys(void)
{
	uint64_t count = 0;
	struct pair p;

	pair_open(&p, MIB, NULL);
	learn_key(&p, 0);
	peer_call(&p.target, do_bind_counter, NULL, 0);
	pair_write(&p, 0, 8);
	pair_write(&p, 0, MIB);
	peer_call(&p.target, do_read_counter, &count, sizeof(count));
	assert_int_equal(count, 2);
	assert_int_equal(by_rdma(&p), 1);
	close_after(&p, "verbs");
}

static void long_run_of_writes_outgrows_the_send_queue(void)
{
	struct pair p;

	pair_open(&p, TX_DEPTH * 8, NULL);
	learn_key(&p, 0);
	peer_stop(&p.target);
	random_fill(p.model, p.region.len);
	for (size_t at = 0; at < p.region.len; at += 8)
		assert_ok(fi_write(p.ep, p.model + at, 8, NULL, p.addr, at, p.key, NULL));
	await(&p.origin, TX_DEPTH);
	peer_continue(&p.target);
	assert_int_equal(by_rdma(&p), 1 + TX_DEPTH);
	pair_close(&p);
}

/* The origin asks about each, more than it may have unanswered at once. */
static void many_regions_are_learned_at_once(void)
{
	static struct region regions[100];
	struct pair p;

	pair_open(&p, 8, NULL);
	for (size_t i = 0; i < COUNT_OF(regions); i++) {
		regions[i] = (struct region){ .len = i % 50 == 49 ? 9 * KIB : 8 };
		region_open(&regions[i], &p.target);
	}
	while (by_rdma(&p) < COUNT_OF(regions)) {
		for (struct region *r = regions; r < regions + COUNT_OF(regions); r++) {
			random_fill(r->model, r->len);
			assert_ok(fi_write(p.ep, r->model, r->len, NULL, p.addr, 0, r->key, NULL));
		}
		await(&p.origin, COUNT_OF(regions));
	}
	for (size_t i = 0; i < COUNT_OF(regions); i++)
		region_close(&regions[i]);
	pair_close(&p);
}

#define WORDS 256

/* The owner moves one key between two halves of its memory, for as long as it is let. */
struct churn {
	uint64_t *halves, key;
	const volatile uint64_t *stop;
};

static void do_churn(struct node *node, void *arg)
{
	const struct churn *churn = arg;

	for (size_t turn = 0; !*churn->stop; turn++) {
		struct fid_mr *mr;

		assert_ok(fi_mr_reg(node->domain, churn->halves + turn % 2 * WORDS,
				    WORDS * sizeof(uint64_t), FI_REMOTE_WRITE, 0, churn->key, 0,
				    &mr, NULL));
		sleep_ms(5 + turn % 40);
		assert_ok(fi_close(&mr->fid));
	}
}

/* Writes `value` to every word under the moving key. Each must end up once, or fail. */
static void write_words(struct pair *p, uint64_t key, uint64_t value)
{
	uint64_t seen[2 * WORDS];
	bool written[WORDS];

	for (size_t i = 0; i < WORDS; i++)
		assert_ok(fi_write(p->ep, &value, sizeof(value), NULL, p->addr, i * sizeof(value),
				   key, context_of(i)));
	for (size_t i = 0; i < WORDS; i++) {
		struct fi_cq_err_entry entry;
		int err = cq_next(p->origin.tx_cq, &entry);

		assert_ptr_equal(entry.op_context, context_of(i));
		assert_true(!err || err == FI_ENOKEY);
		written[i] = !err;
	}
	assert_ok(fi_read(p->ep, seen, sizeof(seen), NULL, p->addr, 0, p->key, NULL));
	await(&p->origin, 1);
	for (size_t i = 0; i < WORDS; i++)
		assert_int_equal((seen[i] == value) + (seen[WORDS + i] == value), written[i]);
}

static void stale_key_costs_only_a_reset(void)
{
	const uint64_t one = 1, stop_at = sizeof(uint64_t) * 2 * WORDS;
	struct churn churn;
	struct pair p;

	pair_open(&p, stop_at + sizeof(one), NULL);
	region_zero(&p.region);
	churn = (struct churn){ (uint64_t *)p.region.base, p.key + 1000,
				(uint64_t *)(p.region.base + stop_at) };
	peer_start(&p.target, do_churn, &churn, sizeof(churn));
	for (uint64_t value = 1; stat_of(&p.origin, "rdma_resets") < 3; value++)
		write_words(&p, churn.key, value);
	assert_ok(fi_write(p.ep, &one, sizeof(one), NULL, p.addr, stop_at, p.key, NULL));
	await(&p.origin, 1);
	peer_finish(&p.target, &churn, sizeof(churn));
	region_load(&p.region);

	assert_int_equal(stat_of(&p.origin, "connections"), 1);
	assert_pair_works(&p);
	learn_key(&p, 0);
	peer_stop(&p.target);
	pair_write(&p, 0, 8);
	peer_continue(&p.target);
	pair_close(&p);
}

static void region_past_the_locked_memory_limit_is_served_by_frames(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	learn_key(&p, 0);
	limit_pinning(&p.target, pinned_bytes(p.target.pid) + MIB);
	pair_set_region(&p, (struct region){ .len = LARGEST + 3 });
	write_and_read_every_size(&p);
	assert_int_equal(by_rdma(&p), 1);
	assert_logged("ulimit -l");
	pair_close(&p);
}

static void buffer_past_the_locked_memory_limit_goes_through_slots(void)
{
	struct peer self;
	struct pair p;

	pair_open(&p, LARGEST + 3, NULL);
	learn_key(&p, 0);
	peer_wrap(&self, &p.origin);
	limit_pinning(&self, pinned_bytes(getpid()));
	write_and_read_every_size(&p);
	assert_int_equal(by_rdma(&p), 1 + 2 * COUNT_OF(sizes));
	pair_close(&p);
}

#define REPLACED (64 * KIB)

static void map_anew(void *start, int flags)
{
	assert_ptr_equal(mmap(start, REPLACED, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0),
			 start);
}

static void do_unmap_and_map(struct node *node, void *start)
{
	assert_int_equal(munmap(*(void **)start, REPLACED), 0);
	map_anew(*(void **)start, MAP_FIXED_NOREPLACE);
}

static void do_map_over(struct node *node, void *start)
{
	map_anew(*(void **)start, MAP_FIXED);
}

static void do_discard(struct node *node, void *start)
{
	assert_int_equal(madvise(*(void **)start, REPLACED, MADV_DONTNEED), 0);
}

static void do_move_away(struct node *node, void *start)
{
	void *moved = mremap(*(void **)start, REPLACED, REPLACED, MREMAP_MAYMOVE | MREMAP_DONTUNMAP,
			     NULL);

	assert_true(moved != MAP_FAILED);
	assert_int_equal(munmap(moved, REPLACED), 0);
}

static void read_by_rdma(struct pair *p, const struct region *region)
{
	uint8_t *got = random_buffer(region->len);

	for (uint64_t before = by_rdma(p); by_rdma(p) == before;) {
		assert_ok(fi_read(p->ep, got, region->len, NULL, p->addr, 0, region->key, NULL));
		await(&p->origin, 1);
		assert_bytes(got, region->model, region->len);
	}
	free(got);
}

/* The target stops at once, so that it cannot revoke a key late and go unnoticed. */
static void check_replaced(peer_fn *replace)
{
	struct region other = { .len = REPLACED };
	uint8_t *start;
	struct pair p;

	pair_open(&p, 3 * REPLACED, NULL);
	region_open(&other, &p.target);
	read_by_rdma(&p, &p.region);
	read_by_rdma(&p, &other);
	start = p.region.base - REGION_GUARD + REPLACED;
	peer_call(&p.target, replace, &start, sizeof(start));
	peer_stop(&p.target);
	random_fill(p.model, p.region.len);
	assert_ok(fi_write(p.ep, p.model, p.region.len, NULL, p.addr, 0, p.key, NULL));
	peer_continue(&p.target);
	await(&p.origin, 1);
	assert_region(&p.region);

	peer_call(&p.target, replace, &start, sizeof(start));
	memset(p.model - REGION_GUARD + REPLACED, 0, REPLACED);
	pair_read(&p, 0, p.region.len);
	read_by_rdma(&p, &other);
	region_close(&other);
	pair_close(&p);
}

static void pages_that_are_mapped_anew_are_reached(void)
{
	check_replaced(do_unmap_and_map);
	check_replaced(do_map_over);
}

static void pages_that_are_discarded_or_moved_are_left(void)
{
	check_replaced(do_discard);
	check_replaced(do_move_away);
}

/* Both lie on the same pages. */
static void do_register_again(struct node *node, void *arg)
{
	struct region *region = arg;

	assert_ok(fi_mr_reg(node->domain, region->base, region->len, region->access, 0,
			    ++region->key, 0, &region->mr, NULL));
}

static void closing_one_region_leaves_another_monitored(void)
{
	struct region twin;
	uint8_t *start;
	struct pair p;

	pair_open(&p, 3 * REPLACED, NULL);
	twin = p.region;
	peer_call(&p.target, do_register_again, &twin, sizeof(twin));
	read_by_rdma(&p, &p.region);
	read_by_rdma(&p, &twin);
	region_withdraw(&twin);
	start = p.region.base - REGION_GUARD + REPLACED;
	peer_call(&p.target, do_discard, &start, sizeof(start));
	pair_write(&p, 0, p.region.len);
	pair_close(&p);
}

static void do_register_malloced(struct node *node, void *arg)
{
	struct region *region = arg;

	/* So that free() shrinks the heap, and does that with malloc's lock held. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 0);
	region->base = calloc(1, region->len);
	do_register_again(node, region);
}

static void do_free_malloced(struct node *node, void *region)
{
	free(((struct region *)region)->base);
	malloc_trim(0);
}

static void memory_may_be_freed_before_its_region_closes(void)
{
	struct region freed = { .len = MIB, .access = FI_REMOTE_READ, .model = calloc(1, MIB) };
	struct pair p;

	pair_open(&p, 8, NULL);
	freed.owner = &p.target;
	peer_call(&p.target, do_register_malloced, &freed, sizeof(freed));
	read_by_rdma(&p, &freed);
	peer_call(&p.target, do_free_malloced, &freed, sizeof(freed));
	region_withdraw(&freed);
	assert_pair_works(&p);
	free(freed.model);
	pair_close(&p);
}

static int file;

static void do_register_file(struct node *node, void *arg)
{
	struct region *region = arg;

	region->base = mmap(NULL, region->len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	assert_true(region->base != MAP_FAILED);
	do_register_again(node, region);
}

/* The origin takes them away, so nothing happens in the target that it could monitor. */
static void pages_that_a_file_loses_are_left(void)
{
	struct region shared = { .len = REPLACED, .access = FI_REMOTE_WRITE };
	uint8_t *got = random_buffer(REPLACED), *sent = random_buffer(REPLACED);
	struct pair p;

	file = memfd_create("truncated", 0);
	assert_int_equal(ftruncate(file, REPLACED), 0);
	pair_open(&p, 8, NULL);
	shared.owner = &p.target;
	peer_call(&p.target, do_register_file, &shared, sizeof(shared));
	for (int round = 0; round < 2; round++) {
		assert_ok(fi_write(p.ep, sent, REPLACED, NULL, p.addr, 0, shared.key, NULL));
		await(&p.origin, 1);
		assert_int_equal(pread(file, got, REPLACED, 0), REPLACED);
		assert_bytes(got, sent, REPLACED);
		assert_int_equal(ftruncate(file, 0), 0);
		assert_int_equal(ftruncate(file, REPLACED), 0);
	}
	region_withdraw(&shared);
	assert_pair_works(&p);
	free(got);
	free(sent);
	pair_close(&p);
}

static void do_forbid_monitoring(struct node *node, void *unused)
{
	forbid_calls((int[]){ SYS_userfaultfd }, 1, EPERM);
}

static void without_a_monitor_only_the_heap_is_pinned(void)
{
	struct pair p;

	pair_open(&p, MIB, NULL);
	peer_call(&p.target, do_forbid_monitoring, NULL, 0);
	pair_write(&p, 0, MIB);
	assert_int_equal(by_rdma(&p), 0);
	assert_logged("userfaultfd");
	pair_set_region(&p, (struct region){ .len = MIB, .memory = MEMORY_MAPPED });
	pair_write(&p, 0, MIB);
	assert_int_equal(by_rdma(&p), 1);
	pair_close(&p);
}

static void without_a_cache_no_registration_outlives_its_use(void)
{
	size_t origin, target;
	struct peer self;
	struct pair p;

	setenv("FI_PTRMA_VERBS_CACHE_SIZE", "0", 1);
	mail_open(&p, NULL);
	peer_wrap(&self, &p.origin);
	learn_key(&p, 0);
	region_withdraw(&p.region);
	origin = pinned_beside_the_pool(&self);
	target = pinned_beside_the_pool(&p.target);

	pair_set_region(&p, (struct region){ .len = LARGEST + 3 });
	write_and_read_every_size(&p);
	assert_true(pinned_beside_the_pool(&p.target) >= target + LARGEST);
	region_withdraw(&p.region);
	mail_exchange(&p, (struct letter){ .len = MIB }, (struct receive){ .len = MIB }, true);
	assert_int_equal(sends_on(&p.origin, "rdma"), 1);
	assert_int_equal(pinned_beside_the_pool(&self), origin);
	assert_int_equal(pinned_beside_the_pool(&p.target), target);
	mail_close(&p);
	assert_int_equal(pinned_bytes(getpid()), 0);
}

static void do_leave_at_the_flag(struct node *node, void *flag)
{
	while (!**(volatile uint8_t **)flag)
		;
	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
}

/* The flag waits for its read until that of the data has completed, and the origin is away. */
static void do_raise_the_flag(struct node *node, void *arg)
{
	static const uint8_t data[MIB] = { 1 };
	const struct pair *p = arg;
	fi_addr_t addr = node_insert(node, &p->target.name);

	while (!ops_on(node, "verbs", "rdma")) {
		assert_ok(fi_write(node->ep, data, 1, NULL, addr, 0, p->key, NULL));
		await(node, 1);
	}
	assert_ok(fi_write(node->ep, data, MIB, NULL, addr, 0, p->key, NULL));
	assert_ok(fi_write(node->ep, data, 1, NULL, addr, MIB, p->key, NULL));
	assert_int_equal(raise(SIGSTOP), 0);
	await(node, 2);
}

static void target_may_leave_as_soon_as_it_sees_a_write(void)
{
	struct peer origin;
	struct pair p;
	uint8_t *flag;

	peer_fork(&origin);
	peer_open(&origin, NULL);
	pair_open(&p, MIB + 1, NULL);
	region_zero(&p.region);
	flag = p.region.base + MIB;
	peer_start(&origin, do_raise_the_flag, &p, sizeof(p));
	assert_int_equal(waitpid(origin.pid, NULL, WUNTRACED), origin.pid);
	peer_call(&p.target, do_leave_at_the_flag, &flag, sizeof(flag));
	assert_int_equal(kill(origin.pid, SIGCONT), 0);
	peer_finish(&origin, &(struct pair){ 0 }, sizeof(p));
	peer_exit(&origin);
	p.model[0] = p.model[MIB] = 1;
	region_close(&p.region);
	node_close(&p.origin);
	peer_exit(&p.target);
}

static void transfers_to_a_killed_target_fail(void)
{
	struct fi_cq_err_entry entry;
	struct pair p;
	int err = 0;

	pair_open(&p, MIB, NULL);
	learn_key(&p, 0);
	for (size_t i = 0; i < 16; i++)
		assert_ok(fi_write(p.ep, p.model, MIB, NULL, p.addr, 0, p.key, NULL));
	peer_kill(&p.target);
	assert_ok(fi_write(p.ep, p.model, MIB, NULL, p.addr, 0, p.key, NULL));
	for (size_t i = 0; i < 17; i++)
		err = cq_next(p.origin.tx_cq, &entry);
	assert_true(err == FI_ECONNRESET || err == FI_ECONNREFUSED);
	region_close(&p.region);
	node_close(&p.origin);
	assert_int_equal(pinned_bytes(getpid()), 0);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(known_region_needs_nothing_of_a_stopped_target),
		TEST(large_first_use_waits_for_the_key),
		TEST(late_counter_revokes_the_keys),
		TEST(long_run_of_writes_outgrows_the_send_queue),
		TEST(many_regions_are_learned_at_once),
		TEST(stale_key_costs_only_a_reset),
		TEST(region_past_the_locked_memory_limit_is_served_by_frames),
		TEST(buffer_past_the_locked_memory_limit_goes_through_slots),
		TEST(pages_that_are_mapped_anew_are_reached),
		TEST(pages_that_are_discarded_or_moved_are_left),
		TEST(closing_one_region_leaves_another_monitored),
		TEST(memory_may_be_freed_before_its_region_closes),
		TEST(pages_that_a_file_loses_are_left),
		TEST(without_a_monitor_only_the_heap_is_pinned),
		TEST(without_a_cache_no_registration_outlives_its_use),
		TEST(target_may_leave_as_soon_as_it_sees_a_write),
		TEST(transfers_to_a_killed_target_fail),
	};

	setenv("PTRMA_TEST_LINK", "verbs", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
