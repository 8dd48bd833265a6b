/* SPDX-License-Identifier: MIT */
/* A target dies just before a kernel copy, and another process has its PID by the time of it. */
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/pair.h"

#define UNTOUCHED UINT64_C(0x1122334455667788)

static struct pair p;
static hook_fn *real_readv, *real_writev;
static bool armed;
/* This process plays the heir, which has this word where the region was, and nothing else. */
static uint64_t heirs_word = UNTOUCHED;

static long copy(hook_fn *real, long pid, long here, long count, long there, long same)
{
	struct iovec ranges[2];

	if (!armed)
		return real(pid, here, count, there, same, 0);
	armed = false;
	peer_kill(&p.target);
	assert_in_range(same, 1, COUNT_OF(ranges));
	memcpy(ranges, (const void *)there, same * sizeof(*ranges));
	assert_ptr_equal(ranges[same - 1].iov_base, p.region.base);
	ranges[0].iov_base = NULL;
	ranges[same - 1].iov_base = &heirs_word;
	return real(getpid(), here, count, (long)ranges, same, 0);
}

static long hooked_readv(long pid, long here, long count, long there, long same, long flags)
{
	return copy(real_readv, pid, here, count, there, same);
}

static long hooked_writev(long pid, long here, long count, long there, long same, long flags)
{
	return copy(real_writev, pid, here, count, there, same);
}

static void operation_fails(bool write)
{
	struct fi_cq_err_entry entry;
	uint64_t word = 0;

	if (under_valgrind())
		skip_test("valgrind reports the guard page's address");
	config_use(&configs[CONFIG_COPY]);
	assert_true(hook_provider("process_vm_readv", hooked_readv, &real_readv));
	assert_true(hook_provider("process_vm_writev", hooked_writev, &real_writev));
	pair_open(&p, sizeof(word), NULL);
	assert_pair_works(&p);

	armed = true;
	if (write)
		assert_ok(fi_write(p.ep, &word, sizeof(word), NULL, p.addr, 0, p.key, NULL));
	else
		assert_ok(fi_read(p.ep, &word, sizeof(word), NULL, p.addr, 0, p.key, NULL));
	assert_int_not_equal(cq_next(p.origin.tx_cq, &entry), 0);
	assert_false(armed);
	assert_int_equal(heirs_word, UNTOUCHED);
	region_close(&p.region);
	node_close(&p.origin);
}

static void read_does_not_succeed(void)
{
	operation_fails(false);
}

static void write_changes_nothing(void)
{
	operation_fails(true);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(read_does_not_succeed),
		TEST(write_changes_nothing),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
