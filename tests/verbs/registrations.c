/* SPDX-License-Identifier: MIT */
/* How much memory is registered, how often and by whom, and what a fork makes of it. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/mail.h"
#include "library.h"
#include "pinning.h"

#define SLOT (64 * KIB)
#define BUFFER (3 * SLOT)

/* Shared with the target. It counts only the program's memory, and not the link's own. */
static struct {
	atomic_uint begun, made, in_place;
	atomic_bool held;
} * seen;

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int count_in_place(struct ibv_qp *qp, struct ibv_send_wr *request,
			  struct ibv_send_wr **refused)
{
	seen->in_place += request->num_sge && request->sg_list->length > SLOT;
	return real_post_send(qp, request, refused);
}

static struct ibv_pd *watch_pd(struct ibv_context *context)
{
	real_post_send = context->ops.post_send;
	context->ops.post_send = count_in_place;
	return REAL(ibv_alloc_pd)(context);
}

/* The link's own are a byte, and blocks of the pool. */
static struct ibv_mr *count_registration(struct ibv_pd *pd, void *base, size_t len, uint64_t iova,
					 int access)
{
	bool counts = len != 1 && !(len == MIB && access == IBV_ACCESS_LOCAL_WRITE);
	struct ibv_mr *mr;

	seen->begun += counts;
	while (counts && seen->held)
		sleep_ms(1);
	mr = REAL(ibv_reg_mr_iova)(pd, base, len, iova, access);
	seen->made += counts;
	return mr;
}

static uint8_t *map_pages(void *at, size_t len, int flags)
{
	return mmap(at, len, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
}

static void watch_registrations(void)
{
	seen = (void *)map_pages(NULL, sizeof(*seen), MAP_SHARED);
	REPLACE(ibv_alloc_pd, watch_pd);
	REPLACE(ibv_reg_mr_iova, count_registration);
}

static void open_watched(struct pair *p)
{
	watch_registrations();
	pair_open(p, BUFFER, NULL);
	learn_key(p, 0);
	seen->begun = seen->made = 0;
}

static void write_from(struct pair *p, uint8_t *buffer)
{
	random_fill(buffer, BUFFER);
	memcpy(p->model, buffer, BUFFER);
	assert_ok(fi_write(p->ep, buffer, BUFFER, NULL, p->addr, 0, p->key, NULL));
	await(&p->origin, 1);
	assert_region(&p->region);
}

static void read_into(struct pair *p, uint8_t *buffer)
{
	memset(buffer, 0, BUFFER);
	assert_ok(fi_read(p->ep, buffer, BUFFER, NULL, p->addr, 0, p->key, NULL));
	await(&p->origin, 1);
	assert_bytes(buffer, p->model, BUFFER);
}

static void until_in_place(void (*transfer)(struct pair *, uint8_t *), struct pair *p,
			   uint8_t *buffer)
{
	for (unsigned int before = seen->in_place; seen->in_place == before;)
		transfer(p, buffer);
}

#define SPARSE_LEN (64 * MIB)

static void do_register_untouched(struct node *node, void *arg)
{
	struct region *region = arg;

	region->base = map_pages(NULL, region->len, MAP_PRIVATE);
	assert_int_equal(madvise(region->base, region->len, MADV_NOHUGEPAGE), 0);
	assert_ok(fi_mr_reg(node->domain, region->base, region->len,
			    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, region->key, 0, &region->mr,
			    NULL));
}

static void do_touch_the_last_quarter(struct node *node, void *arg)
{
	const struct region *region = arg;

	assert_int_equal(madvise(region->base + 48 * MIB, 16 * MIB, MADV_POPULATE_WRITE), 0);
}

static void only_touched_memory_is_pinned(void)
{
	struct region sparse = { .len = SPARSE_LEN, .key = 1 };
	/* It covers a block of 1 MiB, and reaches into the next of 16 MiB. */
	const size_t at = 15 * MIB - 5, len = MIB + 100 * KIB;
	uint8_t *sent = random_buffer(len), *got = random_buffer(len);
	size_t before;
	struct pair p;

	open_watched(&p);
	sparse.owner = &p.target;
	peer_call(&p.target, do_register_untouched, &sparse, sizeof(sparse));
	before = pinned_beside_the_pool(&p.target);
	p.key = sparse.key;
	learn_key(&p, 8);
	assert_int_equal(pinned_beside_the_pool(&p.target) - before, 64 * KIB);

	assert_ok(fi_write(p.ep, sent, len, NULL, p.addr, at, p.key, NULL));
	assert_ok(fi_read(p.ep, got, len, NULL, p.addr, at, p.key, NULL));
	await(&p.origin, 2);
	assert_int_equal(by_rdma(&p), 4);
	assert_bytes(got, sent, len);
	peer_read(&p.target, got, sparse.base + at, len);
	assert_bytes(got, sent, len);
	assert_int_equal(pinned_beside_the_pool(&p.target) - before, MIB + 4 * (64 * KIB));

	peer_call(&p.target, do_touch_the_last_quarter, &sparse, sizeof(sparse));
	learn_key(&p, 50 * MIB);
	assert_int_equal(pinned_beside_the_pool(&p.target) - before, 17 * MIB + 4 * (64 * KIB));
	region_withdraw(&sparse);
	assert_int_equal(pinned_beside_the_pool(&p.target), before);
	free(sent);
	free(got);
	pair_close(&p);
}

static void await_begun(unsigned int count)
{
	while (seen->begun < count)
		sleep_ms(1);
}

/* Both processes are stuck in the library, each with one registration. */
static void slow_registration_holds_up_nothing_else(void)
{
	struct region closed = { .len = BUFFER };
	uint8_t *buffer = map_pages(NULL, BUFFER, MAP_PRIVATE);
	size_t before;
	struct pair p;

	open_watched(&p);
	region_open(&closed, &p.target);
	before = pinned_beside_the_pool(&p.target);
	seen->held = true;
	write_from(&p, buffer);
	assert_ok(fi_read(p.ep, closed.model, 1, NULL, p.addr, 0, closed.key, NULL));
	await(&p.origin, 1);
	await_begun(2);
	write_from(&p, buffer);
	assert_pair_works(&p);

	assert_ok(fi_write(p.ep, buffer, BUFFER, NULL, p.addr, 0, closed.key, NULL));
	region_withdraw(&closed);
	assert_int_equal(seen->made, 0);
	seen->held = false;
	await_entry(&p.origin, NULL, FI_ENOKEY);
	while (pinned_beside_the_pool(&p.target) != before)
		sleep_ms(1);
	region_close(&closed);
	pair_close(&p);
}

static void buffer_is_registered_once_until_its_pages_are_replaced(void)
{
	uint8_t *buffer = map_pages(NULL, BUFFER, MAP_PRIVATE);
	struct peer self;
	size_t before;
	struct pair p;

	open_watched(&p);
	peer_wrap(&self, &p.origin);
	before = pinned_beside_the_pool(&self);
	until_in_place(read_into, &p, buffer);
	seen->in_place = 0;
	write_from(&p, buffer);
	read_into(&p, buffer);
	assert_int_equal(seen->in_place, 2);
	assert_int_equal(seen->made, 1);

	assert_int_equal(madvise(buffer + SLOT, SLOT, MADV_DONTNEED), 0);
	until_in_place(write_from, &p, buffer);
	assert_ptr_equal(map_pages(buffer, SLOT, MAP_PRIVATE | MAP_FIXED), buffer);
	until_in_place(write_from, &p, buffer);
	assert_int_equal(munmap(buffer, BUFFER), 0);
	while (pinned_beside_the_pool(&self) != before)
		sleep_ms(1);
	pair_close(&p);
}

static hook_fn *real_poll;

static long hold_the_monitor(long fds, long count, long timeout, long d, long e, long f)
{
	long ret = real_poll(fds, count, timeout, d, e, f);

	while (count == 2 && seen->held)
		sleep_ms(1);
	return ret;
}

static void *unmap_buffer(void *buffer)
{
	assert_int_equal(munmap(buffer, BUFFER), 0);
	return NULL;
}

static void buffer_that_another_thread_is_still_unmapping_is_not_used(void)
{
	uint8_t *buffer = map_pages(NULL, BUFFER, MAP_PRIVATE);
	pthread_t thread;
	struct pair p;

	watch_registrations();
	assert_true(hook_provider("poll", hold_the_monitor, &real_poll));
	pair_open(&p, BUFFER, NULL);
	until_in_place(write_from, &p, buffer);
	seen->held = true;
	assert_int_equal(pthread_create(&thread, NULL, unmap_buffer, buffer), 0);
	while (map_pages(buffer, BUFFER, MAP_PRIVATE | MAP_FIXED_NOREPLACE) != buffer)
		sleep_ms(1);
	write_from(&p, buffer);
	seen->held = false;
	assert_int_equal(pthread_join(thread, NULL), 0);
	pair_close(&p);
}

struct visit {
	struct name name;
	uint64_t key;
};

static void do_read_by_rdma(struct node *node, void *arg)
{
	const struct visit *visit = arg;
	static uint8_t got[SLOT];
	uint64_t before = ops_on(node, "verbs", "rdma");

	assert_ok(fi_read(node->ep, got, SLOT, NULL, node_insert(node, &visit->name), 0, visit->key,
			  NULL));
	await(node, 1);
	assert_int_equal(ops_on(node, "verbs", "rdma"), before + 1);
}

/* A page can belong to only one userfaultfd. */
static void buffer_may_lie_in_a_region(void)
{
	struct region own = { .len = BUFFER };
	struct visit visit;
	struct peer self;
	struct pair p;

	open_watched(&p);
	peer_wrap(&self, &p.origin);
	region_open(&own, &self);
	until_in_place(write_from, &p, own.base);
	visit = (struct visit){ p.origin.name, own.key };
	peer_call(&p.target, do_read_by_rdma, &visit, sizeof(visit));
	until_in_place(write_from, &p, own.base);

	region_withdraw(&own);
	assert_int_equal(madvise(own.base - REGION_GUARD + SLOT, SLOT, MADV_DONTNEED), 0);
	until_in_place(write_from, &p, own.base);
	region_load(&own);
	region_close(&own);
	pair_close(&p);
}

/* Punching a hole through another mapping sends no event. */
static void cache_keeps_to_its_size_and_leaves_shared_mappings_out(void)
{
	uint8_t *shared = map_pages(NULL, BUFFER, MAP_SHARED);
	uint8_t *twin = mremap(shared, 0, BUFFER, MREMAP_MAYMOVE);
	uint8_t *buffers = map_pages(NULL, 3 * BUFFER, MAP_PRIVATE);
	struct peer self;
	size_t before;
	struct pair p;

	setenv("FI_PTRMA_VERBS_CACHE_SIZE", "400k", 1);
	open_watched(&p);
	peer_wrap(&self, &p.origin);
	before = pinned_beside_the_pool(&self);
	write_from(&p, shared);
	until_in_place(write_from, &p, buffers);
	assert_int_equal(madvise(twin, BUFFER, MADV_REMOVE), 0);
	write_from(&p, shared);
	until_in_place(write_from, &p, buffers + BUFFER);
	until_in_place(write_from, &p, buffers + 2 * BUFFER);
	assert_int_equal(seen->made, 3);
	assert_int_equal(pinned_beside_the_pool(&self) - before, 2 * BUFFER);
	pair_close(&p);
}

static void send_from(struct pair *p, uint8_t *buffer)
{
	struct receive receive = { .len = SLOT };

	random_fill(buffer, SLOT);
	receive_post(p, &receive);
	assert_ok(fi_tsend(p->ep, buffer, SLOT, NULL, p->addr, 0, NULL));
	await(&p->origin, 1);
	assert_int_equal(pair_arrival(p).entry.err, 0);
	receive_finish(p, &receive, buffer, SLOT);
}

/* The receiver shows that it has our name when it first addresses us. */
static void send_buffer_stays_registered_only_for_a_peer_that_has_our_name(void)
{
	/* Aligned, so that it lies in one block. */
	uint8_t *buffer = map_pages(NULL, 2 * SLOT, MAP_PRIVATE);
	struct region own = { .len = SLOT };
	struct peer self;
	struct pair p;

	buffer += -(uintptr_t)buffer % SLOT;
	watch_registrations();
	mail_open(&p, NULL);
	send_from(&p, buffer);
	send_from(&p, buffer);
	assert_int_equal(seen->made, 2);

	peer_wrap(&self, &p.origin);
	region_open(&own, &self);
	peer_call(&p.target, do_read_by_rdma, &(struct visit){ p.origin.name, own.key },
		  sizeof(struct visit));
	region_close(&own);
	seen->made = 0;
	for (int i = 0; i < 3; i++)
		send_from(&p, buffer);
	assert_int_equal(seen->made, 1);
	assert_int_equal(madvise(buffer, SLOT, MADV_DONTNEED), 0);
	send_from(&p, buffer);
	assert_int_equal(seen->made, 2);
	assert_int_equal(sends_on(&p.origin, "rdma"), 6);
	mail_close(&p);
}

/* The child finds the region and its guards, which share its pages, and the parent goes on. */
static void do_fork(struct node *node, void *arg)
{
	const struct region *region = arg;
	const size_t len = region->len + 2 * REGION_GUARD;
	uint8_t *memory = region->base - REGION_GUARD, *copy = random_buffer(len);
	pid_t child;

	memcpy(copy, memory, len);
	child = fork_child();
	if (!child)
		_exit(memcmp(copy, memory, len) != 0);
	assert_child_succeeds(child);
	memcpy(memory, copy, len);
	free(copy);
}

static void assert_no_heap_is_hidden(void)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	bool in_heap = false;
	char line[512];

	while (fgets(line, sizeof(line), smaps)) {
		in_heap |= !!strstr(line, "[heap]");
		if (strstr(line, "VmFlags:")) {
			assert_false(in_heap && strstr(line, " dc"));
			in_heap = false;
		}
	}
	fclose(smaps);
}

static void child_keeps_the_memory_although_the_library_would_hide_it(void)
{
	struct region buffer = { .len = BUFFER };
	struct peer self;
	struct pair p;

	/* What RDMAV_FORK_SAFE does. libfabric has started the library already. */
	assert_int_equal(REAL(ibv_fork_init)(), 0);
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	open_watched(&p);
	peer_wrap(&self, &p.origin);
	region_open(&buffer, &self);
	until_in_place(read_into, &p, buffer.base);
	peer_call(&p.target, do_fork, &p.region, sizeof(p.region));
	do_fork(NULL, &buffer);
	assert_no_heap_is_hidden();
	until_in_place(write_from, &p, buffer.base);
	region_load(&buffer);
	region_close(&buffer);
	pair_close(&p);
}

static atomic_bool fork_prepared;

static int report_no_copying(void)
{
	return 0;
}

static int record_fork_init(void)
{
	fork_prepared = true;
	return REAL(ibv_fork_init)();
}

static struct fi_ptrma_extent extent = { .len = BUFFER, .offset = SLOT };

static int locate(const void *addr, size_t len, struct fi_ptrma_extent *found)
{
	*found = extent;
	return addr == extent.base;
}

static void do_register_allocators_file(struct node *node, void *arg)
{
	struct region *region = arg;

	extent.fd = memfd_create("allocator", MFD_ALLOW_SEALING);
	assert_int_equal(ftruncate(extent.fd, SLOT + BUFFER), 0);
	assert_int_equal(fcntl(extent.fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	extent.base = mmap(NULL, BUFFER, PROT_READ | PROT_WRITE, MAP_SHARED, extent.fd, SLOT);
	assert_ok(fi_ptrma_mem_source(node->domain, locate));
	assert_ok(fi_mr_reg(node->domain, extent.base, BUFFER, FI_REMOTE_WRITE, 0, region->key, 0,
			    &region->mr, NULL));
}

static void older_kernel_gets_no_private_memory_pinned(void)
{
	uint8_t *buffer = map_pages(NULL, BUFFER, MAP_PRIVATE);
	struct pair p;
	struct region of_allocator = { .key = 1, .owner = &p.target };

	watch_registrations();
	REPLACE(ibv_is_fork_initialized, report_no_copying);
	REPLACE(ibv_fork_init, record_fork_init);
	mail_open(&p, NULL);
	send_from(&p, buffer);
	pair_set_region(&p, (struct region){ .len = BUFFER });
	write_from(&p, buffer);
	assert_true(fork_prepared);
	assert_int_equal(by_rdma(&p), 0);
	assert_logged("safe from a fork");

	pair_set_region(&p, (struct region){ .len = BUFFER, .memory = MEMORY_MAPPED });
	write_from(&p, buffer);
	peer_call(&p.target, do_fork, &p.region, sizeof(p.region));
	write_from(&p, buffer);

	peer_call(&p.target, do_register_allocators_file, &of_allocator, sizeof(of_allocator));
	assert_ok(fi_write(p.ep, buffer, BUFFER, NULL, p.addr, 0, of_allocator.key, NULL));
	await(&p.origin, 1);
	region_withdraw(&of_allocator);
	assert_int_equal(by_rdma(&p), 3);
	assert_int_equal(seen->begun, 2);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(only_touched_memory_is_pinned),
		TEST(slow_registration_holds_up_nothing_else),
		TEST(buffer_is_registered_once_until_its_pages_are_replaced),
		TEST(buffer_that_another_thread_is_still_unmapping_is_not_used),
		TEST(buffer_may_lie_in_a_region),
		TEST(cache_keeps_to_its_size_and_leaves_shared_mappings_out),
		TEST(send_buffer_stays_registered_only_for_a_peer_that_has_our_name),
		TEST(child_keeps_the_memory_although_the_library_would_hide_it),
		TEST(older_kernel_gets_no_private_memory_pinned),
	};

	setenv("PTRMA_TEST_LINK", "verbs", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
