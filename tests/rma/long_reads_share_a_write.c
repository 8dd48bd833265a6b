/* SPDX-License-Identifier: MIT */
/* Over tcp, the ack of a long read leaves in the same write as its data. */
#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/process.h"

#include <errno.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define LEN 20000
/* The ack and its length. */
#define ACK_BYTES 20

static const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC | FI_TAGGED };
static struct pair p;
static struct node target; /* in this process, for the hook */

static hook_fn *real_sendmsg, *real_recv;
static atomic_long slow_fd;
static atomic_size_t left_out;
static atomic_bool refuses_a_write, pauses_after_a_write, is_armed, hangs_up;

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

static int unread(long fd)
{
	int len = 0;

	assert_ok(ioctl((int)fd, FIONREAD, &len));
	return len;
}

/* The socket is full and gets input. Later the writer loses its CPU until there is an answer. */
static long send_slowly(long fd, long message, long flags, long d, long e, long f)
{
	const bool is_full = atomic_exchange(&refuses_a_write, false);
	const bool pauses = is_full || atomic_exchange(&pauses_after_a_write, false);
	const int before = pauses ? unread(fd) : 0;
	long ret = -1;

	if (is_full)
		assert_ok(fi_tinject(p.ep, NULL, 0, p.addr, 0));
	else
		ret = real_sendmsg(fd, message, flags, d, e, f);
	while (pauses && unread(fd) == before)
		sleep_ms(1);
	if (is_full)
		errno = EAGAIN;
	return ret;
}

static void open_pair(hook_fn *sendmsg_hook)
{
	assert_true(hook_provider("sendmsg", sendmsg_hook, &real_sendmsg));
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
	open_pair(send_less);
	assert_int_equal(writes_for_a_read(), 1);
	close_pair();
}

static void write_may_end_at_any_byte(void)
{
	open_pair(send_less);
	for (size_t cut = 1; cut <= ACK_BYTES + 2; cut++) {
		left_out = cut;
		assert_int_equal(writes_for_a_read(), 2);
	}
	close_pair();
}

static void fin_may_come_as_soon_as_the_write_is_done(void)
{
	static uint8_t received[LEN];
	struct fi_cq_err_entry entry;
	uint64_t connections;

	open_pair(send_slowly);
	connections = stat_of(&p.origin, "connections");
	refuses_a_write = pauses_after_a_write = true;
	assert_ok(fi_trecv(p.ep, received, LEN, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	assert_ok(fi_tsend(target.ep, p.model, LEN, NULL, node_insert(&target, &p.origin.name), 7,
			   NULL));
	await(&target, 1);
	assert_ok(cq_next(p.origin.rx_cq, &entry));
	assert_memory_equal(received, p.model, LEN);
	assert_false(pauses_after_a_write);
	assert_pair_works(&p);
	assert_int_equal(stat_of(&p.origin, "connections"), connections);
	close_pair();
}

/* The peer's hang-up follows the write that was refused at first. */
static long hang_up_after_write(long fd, long bytes, long len, long flags, long e, long f)
{
	if (fd == slow_fd && atomic_exchange(&hangs_up, false))
		return 0;
	return real_recv(fd, bytes, len, flags, e, f);
}

static long send_late(long fd, long message, long flags, long d, long e, long f)
{
	const bool was_refused = !refuses_a_write;
	long ret;

	slow_fd = fd;
	ret = send_slowly(fd, message, flags, d, e, f);
	hangs_up = was_refused && atomic_exchange(&is_armed, false);
	return ret;
}

static void read_counts_although_the_hang_up_is_in_the_same_poll(void)
{
	struct fi_cq_err_entry entry;
	uint64_t served;

	assert_true(hook_provider("recv", hang_up_after_write, &real_recv));
	open_pair(send_late);
	served = stat_of(&target, "served");
	refuses_a_write = is_armed = true;
	assert_ok(fi_read(p.ep, p.model, LEN, NULL, p.addr, 0, p.key, NULL));
	/* The read, and then the message that the target has never read. */
	cq_next(p.origin.tx_cq, &entry);
	assert_int_not_equal(cq_next(p.origin.tx_cq, &entry), 0);
	assert_int_equal(stat_of(&target, "served"), served + 1);
	pair_close(&p);
	node_close(&target);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(one_write_answers_a_read),
		TEST(write_may_end_at_any_byte),
		TEST(fin_may_come_as_soon_as_the_write_is_done),
		TEST(read_counts_although_the_hang_up_is_in_the_same_poll),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
