/* SPDX-License-Identifier: MIT */
/* A target that polls is invited to copy half of a long write to its private memory. */
#include <errno.h>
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
/* Longer than any copy but a half. */
#define LONG_COPY (LEN / 4)

/* What the target does with the half that it has taken. */
enum conduct {
	COPIES,
	IS_REFUSED,
	HALTS
};

static struct pair p;
static hook_fn *real_readv, *real_writev;
static struct {
	_Atomic enum conduct conduct;
	atomic_bool taken;
	atomic_size_t by_origin, by_target; /* bytes */
} * shared;
static bool awaits_target;

static size_t length_of(long ranges, long count)
{
	return ((const struct iovec *)ranges)[count - 1].iov_len;
}

static long targets_readv(long pid, long here, long count, long there, long same, long flags)
{
	if (length_of(here, count) >= LONG_COPY) {
		shared->taken = true;
		if (shared->conduct == IS_REFUSED) {
			errno = EPERM;
			return -1;
		}
		if (shared->conduct == HALTS)
			raise(SIGSTOP);
		shared->by_target += length_of(here, count);
	}
	return real_readv(pid, here, count, there, same, flags);
}

/* The invitation stands during the origin's own half, which therefore lasts until it is taken. */
static long origins_writev(long pid, long here, long count, long there, long same, long flags)
{
	const size_t len = length_of(here, count);

	while (awaits_target && len >= LONG_COPY && len <= LEN / 2 && !shared->taken)
		sleep_ms(1);
	shared->by_origin += len;
	return real_writev(pid, here, count, there, same, flags);
}

static void do_hook(struct node *node, void *arg)
{
	assert_true(hook_provider("process_vm_readv", targets_readv, &real_readv));
}

static void start(enum conduct conduct)
{
	if (under_valgrind())
		skip_test("nobody polls densely enough for a lease");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_true(shared != MAP_FAILED);
	shared->conduct = conduct;
	config_use(&configs[CONFIG_DEFAULT]);
	peer_fork(&p.target);
	peer_call(&p.target, do_hook, NULL, 0);
	peer_open(&p.target, NULL);
	assert_true(hook_provider("process_vm_writev", origins_writev, &real_writev));
	pair_join(&p, LEN, NULL);
	assert_pair_works(&p);
	peer_poll(&p.target, true);
}

/* The target has a lease only while it has a CPU. Returns with the last write still to complete. */
static void write_until_taken(void)
{
	awaits_target = true;
	for (;;) {
		shared->by_origin = 0;
		random_fill(p.model, LEN);
		assert_ok(fi_write(p.ep, p.model, LEN, NULL, p.addr, 0, p.key, &p));
		if (shared->taken)
			return;
		await(&p.origin, 1);
		sleep_ms(1);
	}
}

static void each_side_copies_a_half(void)
{
	start(COPIES);
	write_until_taken();
	await(&p.origin, 1);
	assert_in_range(shared->by_target, LONG_COPY, LEN / 2);
	assert_true(shared->by_origin + shared->by_target >= LEN);
	pair_close(&p);
}

static void origin_copies_what_the_target_may_not(void)
{
	start(IS_REFUSED);
	write_until_taken();
	await(&p.origin, 1);
	assert_true(shared->by_origin >= LEN);
	pair_close(&p);
}

/* A stopped target still looks as if it polled, unless it has lost its lease just before. */
static void origin_takes_back_what_is_not_begun(void)
{
	uint64_t frames;

	start(COPIES);
	do {
		sleep_ms(1);
		peer_stop(&p.target);
		frames = stat_of(&p.origin, "frames_sent");
		pair_write(&p, 0, LEN);
		peer_continue(&p.target);
	} while (stat_of(&p.origin, "frames_sent") == frames);
	/* The target now finds the invitation, and must not copy from a buffer that is ours again.
	 */
	assert_pair_works(&p);
	assert_false(shared->taken);
	pair_close(&p);
}

static void halt_target_in_its_half(void)
{
	int status;

	start(HALTS);
	write_until_taken();
	assert_int_equal(waitpid(p.target.pid, &status, WUNTRACED), p.target.pid);
	p.target.stopped = true;
	shared->conduct = COPIES;
}

static void write_waits_for_a_half_that_is_begun(void)
{
	halt_target_in_its_half();
	for (int i = 0; i < 10; i++) {
		assert_cq_empty(p.origin.tx_cq);
		sleep_ms(1);
	}
	peer_continue(&p.target);
	await(&p.origin, 1);
	pair_close(&p);
}

static void write_with_a_half_begun_is_not_canceled(void)
{
	halt_target_in_its_half();
	assert_ok(fi_cancel(&p.ep->fid, &p));
	assert_cq_empty(p.origin.tx_cq);
	peer_continue(&p.target);
	await(&p.origin, 1);
	pair_close(&p);
}

/* Or a target that is late every time would keep the write from ever ending. */
static void late_target_is_not_invited_again(void)
{
	uint64_t frames;

	halt_target_in_its_half();
	frames = stat_of(&p.origin, "frames_sent");
	peer_continue(&p.target);
	await(&p.origin, 1);
	assert_int_equal(stat_of(&p.origin, "frames_sent"), frames);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(each_side_copies_a_half),
		TEST(origin_copies_what_the_target_may_not),
		TEST(origin_takes_back_what_is_not_begun),
		TEST(write_waits_for_a_half_that_is_begun),
		TEST(write_with_a_half_begun_is_not_canceled),
		TEST(late_target_is_not_invited_again),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
