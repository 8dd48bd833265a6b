/* SPDX-License-Identifier: MIT */
/*
 * A handle that is used often is entered without a barrier. It gives the same results, and the
 * owner's close still ends every access, at the cost of a membarrier(2).
 */
#include <linux/membarrier.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/custom.h"
#include "../support/hooks.h"
#include "../support/threads.h"

#define USES_BEFORE_LIGHT 256
#define THREADS 3
#define SLICE (256 * KIB)
#define LEN (THREADS * SLICE)
#define FILL 0xee

typedef long syscall_fn(long, long, long, long, long, long, long);

/* The words of the board. */
enum {
	OWNER_FENCES
};

static hook_fn *real_syscall;
static atomic_int registering_thread;
static struct fi_ptrma_handle *handle;

static long counting_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if (number == SYS_membarrier && (int)a == MEMBARRIER_CMD_GLOBAL_EXPEDITED)
		board[OWNER_FENCES]++;
	if (number == SYS_membarrier && (int)a == MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
		registering_thread = gettid();
	return ((syscall_fn *)(void (*)(void))real_syscall)(number, a, b, c, d, e, f);
}

static void open_team(void)
{
	long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);

	if (commands < 0 || !(commands & MEMBARRIER_CMD_GLOBAL_EXPEDITED))
		skip_test("this kernel has no expedited membarrier");
	assert_true(hook_provider("syscall", (hook_fn *)(void (*)(void))counting_syscall,
				  &real_syscall));
	team_open(2, NULL);
}

static void open_window(void)
{
	custom_open((struct fi_ptrma_win_attr){ .len = LEN });
	handle = handle_for(target);
}

static void use(size_t times)
{
	uint64_t word;

	while (times--)
		assert_ok(fi_ptrma_handle_get(handle, &word, 8, 0, 0, NULL));
}

/* In an epoch. No handle is light until a thread of the provider has registered the process. */
static void make_light(void)
{
	use(USES_BEFORE_LIGHT);
	while (!registering_thread || !syscall(SYS_tgkill, getpid(), registering_thread, 0))
		sleep_ms(1);
	use(USES_BEFORE_LIGHT);
}

static uint64_t fences_of_a_close(void)
{
	uint64_t before = board[OWNER_FENCES];

	assert_ok(call(target, CLOSE, 0, 0));
	return board[OWNER_FENCES] - before;
}

static void a_handle_that_is_seldom_used_costs_no_membarrier(void)
{
	open_team();
	open_window();
	hold(0, SHARED);
	use(USES_BEFORE_LIGHT - 1);
	release(0);
	assert_int_equal(fences_of_a_close(), 0);
	assert_int_equal(registering_thread, 0);
	custom_close();
}

/* It must not become light again, since that path counts nothing. */
static void a_late_counter_counts_every_access(void)
{
	const size_t uses = 3 * (size_t)USES_BEFORE_LIGHT;

	open_team();
	open_window();
	hold(0, SHARED);
	make_light();
	me.node->reads = node_counter(me.node);
	assert_ok(fi_ep_bind(me.node->ep, &me.node->reads->fid, FI_READ));
	use(uses);
	release(0);
	assert_int_equal(fi_cntr_read(me.node->reads), uses);
	custom_close();
}

static void fence_all(uint64_t flags)
{
	call_start(target, FENCE, 0, flags);
	assert_ok(call(0, FENCE, 0, flags));
	assert_ok(call_finish(target));
}

static void the_last_fence_spares_the_owner_its_membarrier(void)
{
	open_team();
	open_window();
	fence_all(NOPRECEDE);
	make_light();
	fence_all(NOSUCCEED);
	assert_int_equal(fences_of_a_close(), 0);
	custom_close();
}

static void so_does_the_close_of_the_origin(void)
{
	open_team();
	open_window();
	hold(0, SHARED);
	make_light();
	release(0);
	assert_ok(call(0, CLOSE, 0, 0));
	assert_int_equal(fences_of_a_close(), 0);
	custom_close();
}

static void a_light_handle_needs_its_epoch_and_its_range(void)
{
	uint64_t word = 7;

	open_team();
	open_window();
	hold(0, EXCLUSIVE);
	make_light();
	assert_ok(fi_ptrma_handle_put(handle, &word, 8, LEN - 8, 0, NULL));
	word = UINT64_MAX;
	for (uint64_t addr = LEN - 7; addr <= LEN + 7; addr += 7) {
		assert_ok(fi_ptrma_handle_put(handle, &word, 8, addr, 0, &word));
		await_entry(me.node, &word, FI_EFAULT);
		assert_ok(fi_ptrma_handle_atomic(handle, FI_SUM, FI_UINT64, addr, &word, NULL));
		await_entry(me.node, NULL, FI_EFAULT);
		assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
		use(1);
	}
	release(0);
	assert_returns(fi_ptrma_handle_put(handle, &word, 8, LEN - 8, 0, NULL), -FI_EOPBADSTATE);
	assert_returns(fi_ptrma_handle_atomic(handle, FI_SUM, FI_UINT64, LEN - 8, &word, NULL),
		       -FI_EOPBADSTATE);
	assert_int_equal(peek(target, LEN / 8 - 1), 7);
	assert_true(fences_of_a_close() > 0);
	custom_close();
}

/* On the same bytes, a light handle's atomic and a transfer must agree in all that they do. */
static void compare_atomics(unsigned int op, unsigned int datatype, size_t size)
{
	const double reals[] = { (double)(random_u64() % 64) - 32, (double)(random_u64() % 8) };
	uint64_t values[2], results[2] = { 0 }, after[2];
	const struct fi_ptrma_piece piece = { 8, size, &values[1], NULL, &results[1] };
	const struct fi_ptrma_msg msg = {
		FI_PTRMA_FETCH_ATOMIC, op, datatype, target, &piece, 1, NULL
	};

	for (size_t i = 0; i < 2; i++) {
		values[i] = random_u64() % 4 ? random_u64() : 0;
		if (datatype == FI_DOUBLE)
			memcpy(&values[i], &reals[i], size);
		if (datatype == FI_FLOAT)
			memcpy(&values[i], &(float){ (float)reals[i] }, size);
		assert_ok(fi_ptrma_handle_put(handle, &values[0], 8, 8 * i, 0, NULL));
	}
	assert_returns(fi_ptrma_handle_atomic(handle, op, datatype, 0, &values[1], &results[0]),
		       fi_ptrma_transfer(WIN, &msg, 0));
	assert_ok(fi_ptrma_handle_get(handle, after, sizeof(after), 0, 0, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
	assert_int_equal(results[0], results[1]);
	assert_int_equal(after[0], after[1]);
}

static void light_atomics_agree_with_transfers(void)
{
	static const struct {
		unsigned int datatype;
		size_t size;
	} types[] = { { FI_INT8, 1 },  { FI_UINT16, 2 }, { FI_INT32, 4 }, { FI_UINT32, 4 },
		      { FI_INT64, 8 }, { FI_UINT64, 8 }, { FI_FLOAT, 4 }, { FI_DOUBLE, 8 } };
	uint64_t frames;

	open_team();
	open_window();
	hold(0, EXCLUSIVE);
	make_light();
	frames = frames_seen_by(0);
	for (size_t i = 0; i < 16 * COUNT_OF(types); i++) {
		for (unsigned int op = FI_MIN; op <= FI_CSWAP; op++)
			compare_atomics(op, types[i / 16].datatype, types[i / 16].size);
	}
	assert_int_equal(frames_seen_by(0), frames);
	release(0);
	assert_true(fences_of_a_close() > 0);
	custom_close();
}

static atomic_size_t started;

/* Until it is told that the window is gone. The long put is likely to be under way at the close. */
static void hammer(size_t index, void *arg)
{
	static const char zeroes[SLICE];
	const uint64_t one = 1, addr = index * SLICE;
	int ret = 0;

	for (size_t round = 0; !ret; round++) {
		if (index == 0)
			assert_ok(fi_ptrma_handle_put(handle, zeroes, SLICE, addr, 0, NULL));
		else if (index == 1)
			assert_ok(fi_ptrma_handle_put(handle, &one, 8, addr, 0, NULL));
		else
			assert_ok(fi_ptrma_handle_atomic(handle, FI_SUM, FI_UINT64, addr, &one,
							 NULL));
		ret = fi_ptrma_handle_flush(handle);
		started += !round;
	}
	assert_returns(ret, -FI_ENOKEY);
}

static struct fid_mr *region;

/* On a region that the application has registered. */
static void reopen(void)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr) };

	assert_ok(fi_close(&WIN->fid));
	assert_ok(fi_mr_reg(me.node->domain, MY_WORDS, LEN, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			    KEY + window, 0, &region, NULL));
	attr.mr = region;
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

/* A peer that has lost its CPU in an access looks like one that is stopped. */
static void close_when_vacant(struct fid *fid)
{
	int ret;

	while ((ret = fi_close(fid)) == -FI_EBUSY)
		nap();
	assert_ok(ret);
}

static void close_and_fill(void)
{
	close_when_vacant(&WIN->fid);
	if (region)
		close_when_vacant(&region->fid);
	WIN = NULL;
	region = NULL;
	memset(MY_WORDS, FILL, LEN);
}

static void assert_still_filled(void)
{
	const uint8_t *bytes = (const uint8_t *)MY_WORDS;

	assert_true(bytes[0] == FILL && !memcmp(bytes, bytes + 1, LEN - 1));
}

static void free_window(void)
{
	if (WIN)
		assert_ok(fi_close(&WIN->fid));
	team_free(MY_WORDS);
	WIN = NULL;
	MY_WORDS = NULL;
}

static void nothing_is_written_after_the_close(void)
{
	struct fi_cq_err_entry entry = { 0 };
	struct threads threads;

	open_team();
	for (size_t round = 0; round < test_rounds(scaled(8, 2)); round++) {
		uint64_t fences = board[OWNER_FENCES];
		size_t errors = 0;

		open_window();
		if (round % 2)
			run_in(target, reopen);
		hold(0, SHARED | NOCHECK);
		make_light();
		started = 0;
		threads_start(&threads, THREADS, hammer, NULL);
		while (started < THREADS)
			nap();
		run_in(target, close_and_fill);
		threads_join(&threads);
		run_in(target, assert_still_filled);
		assert_true(board[OWNER_FENCES] > fences);

		/* A flush has reported some failures, and the unlock may report the rest. */
		call(0, UNLOCK, target, 0);
		for (; fi_cq_readerr(me.node->tx_cq, &entry, 0) == 1; errors++)
			assert_int_equal(entry.err, FI_ENOKEY);
		assert_true(errors > 0);
		team_run(team_size, free_window);
	}
	custom_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED, a_handle_that_is_seldom_used_costs_no_membarrier),
		OVER(MAPPED, a_late_counter_counts_every_access),
		OVER(MAPPED, the_last_fence_spares_the_owner_its_membarrier),
		OVER(MAPPED, so_does_the_close_of_the_origin),
		OVER(MAPPED, a_light_handle_needs_its_epoch_and_its_range),
		OVER(MAPPED, light_atomics_agree_with_transfers),
		OVER(MAPPED, nothing_is_written_after_the_close),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
