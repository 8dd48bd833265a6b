/* SPDX-License-Identifier: MIT */
/* A target that polls is invited to stage a long read of its private memory. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../support/hooks.h"
#include "../support/pair.h"

#define LEN MIB
/* The origin's kernel copies no more at once while it hopes for chunks. */
#define STEP (64 * KIB)
/* A multiple of any page. */
#define HOLE (64 * KIB)

static struct pair p;
static hook_fn *real_readv, *real_msync;
static struct {
	atomic_bool halts, is_late;
	atomic_uint invitations; /* that the target has taken */
} * shared;
static _Thread_local size_t by_kernel;
static _Thread_local unsigned int invitations_before;
/* Runs once, in the middle of a read whose first chunks are staged. */
static void (*_Atomic meanwhile)(void);

/* The target makes this call just before it stages. */
static long targets_msync(long addr, long len, long flags, long d, long e, long f)
{
	bool halts;

	if (shared->is_late)
		sleep_ms(1);
	halts = atomic_exchange(&shared->halts, false);
	shared->invitations++;
	if (halts)
		raise(SIGSTOP);
	return real_msync(addr, len, flags, d, e, f);
}

/* Gives the target time, however busy the machine is. */
static long origins_readv(long pid, long here, long count, long there, long same, long flags)
{
	const size_t len = ((const struct iovec *)here)[count - 1].iov_len;

	if (len > STEP / 2 && len <= STEP && !by_kernel) {
		void (*interruption)(void) = atomic_exchange(&meanwhile, NULL);

		while (shared->invitations == invitations_before)
			sleep_ms(1);
		sleep_ms(2);
		if (interruption)
			interruption();
	}
	by_kernel += len;
	return real_readv(pid, here, count, there, same, flags);
}

static void do_hook(struct node *node, void *arg)
{
	assert_true(hook_provider("msync", targets_msync, &real_msync));
}

static void start(void)
{
	if (under_valgrind())
		skip_test("nobody polls densely enough for a lease");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_true(shared != MAP_FAILED);
	config_use(&configs[CONFIG_DEFAULT]);
	peer_fork(&p.target);
	peer_call(&p.target, do_hook, NULL, 0);
	peer_open(&p.target, NULL);
	assert_true(hook_provider("process_vm_readv", origins_readv, &real_readv));
	pair_join(&p, 3 * LEN, NULL);
	assert_pair_works(&p);
	peer_poll(&p.target, true);
}

/* Returns whether the target has staged some of it. */
static bool read_into(void *buf, struct node *node, fi_addr_t addr, size_t offset, size_t len,
		      int err)
{
	by_kernel = 0;
	invitations_before = shared->invitations;
	assert_ok(fi_read(node->ep, buf, len, NULL, addr, offset, p.key, NULL));
	await_entry(node, NULL, err);
	if (!err)
		assert_bytes(buf, p.model + offset, len);
	return by_kernel < len;
}

/* The target has a lease only while it has a CPU. */
static void read_until_staged(struct node *node, fi_addr_t addr, size_t offset, size_t len)
{
	uint8_t *buf = malloc(len + 1);

	assert_non_null(buf);
	do {
		memset(buf, 0, len + 1);
		sleep_ms(1);
	} while (!read_into(buf, node, addr, offset, len, 0));
	assert_int_equal(buf[len], 0);
	free(buf);
}

static void any_range_arrives_whole(void)
{
	start();
	for (size_t i = 0; i < 12; i++) {
		const size_t len = 2 * STEP + random_u64() % (5 * LEN / 2 >> i % 4);

		read_until_staged(&p.origin, p.addr, random_u64() % (3 * LEN - len), len);
	}
	pair_close(&p);
}

static void read_does_not_wait_for_a_target_that_halts(void)
{
	static uint8_t buf[LEN], zeroes[LEN];
	int status;

	start();
	shared->halts = true;
	while (shared->halts) {
		sleep_ms(1);
		read_into(buf, &p.origin, p.addr, 0, LEN, 0);
	}
	assert_int_equal(waitpid(p.target.pid, &status, WUNTRACED), p.target.pid);
	p.target.stopped = true;
	memset(buf, 0, LEN);
	peer_continue(&p.target);
	read_until_staged(&p.origin, p.addr, LEN, LEN);
	assert_bytes(buf, zeroes, LEN);
	pair_close(&p);
}

static struct node rival;
static fi_addr_t rivals_target;

static void *read_as_rival(void *unused)
{
	read_until_staged(&rival, rivals_target, LEN, LEN);
	return NULL;
}

/* In a thread, since this one holds the first domain's mutex. */
static void let_rival_read(void)
{
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, read_as_rival, NULL));
	assert_ok(pthread_join(thread, NULL));
}

static void chunks_of_another_origin_are_not_taken(void)
{
	static uint8_t buf[LEN];

	start();
	/* A read takes a step by the kernel only if its first chunk is late. */
	shared->is_late = true;
	node_open(&rival, NULL);
	rivals_target = node_insert(&rival, &p.target.name);
	read_into(buf, &rival, rivals_target, 0, 8, 0);
	for (meanwhile = let_rival_read; meanwhile; sleep_ms(1))
		read_into(buf, &p.origin, p.addr, 0, LEN, 0);
	node_close(&rival);
	pair_close(&p);
}

/* The close gives up, since the origin is inside, but it has freed the key. */
static void do_reuse_key(struct node *node, void *arg)
{
	static uint8_t other[3 * LEN];
	static struct fid_mr *mr;

	assert_returns(fi_close(&((struct region *)arg)->mr->fid), -FI_EBUSY);
	assert_ok(fi_mr_reg(node->domain, other, sizeof(other), FI_REMOTE_READ, 0,
			    ((struct region *)arg)->key, 0, &mr, NULL));
}

static void give_key_to_other_memory(void)
{
	peer_call(&p.target, do_reuse_key, &p.region, sizeof(p.region));
	shared->is_late = false;
	/* Time for a new lease. */
	sleep_ms(10);
}

static void read_stays_in_the_region_in_which_it_began(void)
{
	static uint8_t buf[3 * LEN];

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	start();
	shared->is_late = true;
	for (meanwhile = give_key_to_other_memory; meanwhile; sleep_ms(1))
		read_into(buf, &p.origin, p.addr, 0, sizeof(buf), 0);
	peer_kill(&p.target);
	pair_close(&p);
}

static void do_make_hole(struct node *node, void *base)
{
	assert_ok(munmap((void *)((*(uintptr_t *)base + 2 * HOLE) & -HOLE), HOLE));
}

static void hole_in_the_region_gives_an_error(void)
{
	static uint8_t buf[LEN];

	start();
	read_until_staged(&p.origin, p.addr, 0, LEN);
	peer_call(&p.target, do_make_hole, &p.region.base, sizeof(p.region.base));
	for (unsigned int before = shared->invitations; shared->invitations == before; sleep_ms(1))
		read_into(buf, &p.origin, p.addr, 0, LEN, FI_EFAULT);
	read_until_staged(&p.origin, p.addr, LEN, LEN);
	peer_kill(&p.target);
	pair_close(&p);
}

static void hole_in_the_buffer_gives_an_error(void)
{
	uint8_t *buf = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(buf != MAP_FAILED);
	start();
	read_until_staged(&p.origin, p.addr, 0, LEN);
	do_make_hole(NULL, &buf);
	for (uint64_t before = stat_of(&p.origin, "frames_sent");
	     stat_of(&p.origin, "frames_sent") == before; sleep_ms(1))
		read_into(buf, &p.origin, p.addr, 0, LEN, FI_EFAULT);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(any_range_arrives_whole),
		TEST(read_does_not_wait_for_a_target_that_halts),
		TEST(chunks_of_another_origin_are_not_taken),
		TEST(read_stays_in_the_region_in_which_it_began),
		TEST(hole_in_the_region_gives_an_error),
		TEST(hole_in_the_buffer_gives_an_error),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
