/* SPDX-License-Identifier: MIT */
/* Over tcp, the ack of a long read leaves in the same write as its data. */
#include "../support/hooks.h"
#include "../support/pair.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#define LEN 20000
/* The ack and its length. */
#define ACK_BYTES 20

static const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC };
static struct pair p;
static struct node target; /* in this process, for the hook */

static hook_fn *real_sendmsg;
static atomic_size_t left_out;

/* As a socket that is nearly full, which takes all but the last bytes of one write. */
static long send_less(long fd, long message, long flags, long d, long e, long f)
{
	struct msghdr shorter = *(const struct msghdr *)message;
	struct iovec iov[8];

	assert_in_range(shorter.msg_iovlen, 1, COUNT_OF(iov));
	shorter.msg_iov = memcpy(iov, shorter.msg_iov, shorter.msg_iovlen * sizeof(*iov));
	for (size_t i = shorter.msg_iovlen, cut = atomic_exchange(&left_out, 0); i-- && cut;) {
		const size_t part = cut < iov[i].iov_len ? cut : iov[i].iov_len;

		iov[i].iov_len -= part;
		cut -= part;
	}
	return real_sendmsg(fd, (long)&shorter, flags, d, e, f);
}

static void open_pair(void)
{
	assert_true(hook_provider("sendmsg", send_less, &real_sendmsg));
	config_use(&configs[CONFIG_TCP4]);
	node_open(&target, &opts);
	peer_wrap(&p.target, &target);
	pair_join(&p, LEN, &opts);
	pair_write(&p, 0, LEN);
}

static void close_pair(void)
{
	assert_pair_works(&p);
	pair_close(&p);
	node_close(&target);
}

static uint64_t writes_for_a_read(void)
{
	const uint64_t writes = stat_of(&target, "socket_writes");

	pair_read(&p, 0, LEN);
	return stat_of(&target, "socket_writes") - writes;
}

static void one_write_answers_a_read(void)
{
	open_pair();
	assert_int_equal(writes_for_a_read(), 1);
	close_pair();
}

static void write_may_end_at_any_byte(void)
{
	open_pair();
	for (size_t cut = 1; cut <= ACK_BYTES + 2; cut++) {
		left_out = cut;
		assert_int_equal(writes_for_a_read(), 2);
	}
	close_pair();
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(one_write_answers_a_read),
		TEST(write_may_end_at_any_byte),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
