/* SPDX-License-Identifier: MIT */
/* While the application has a lease, its progress thread stays asleep. */
#include "../support/pair.h"
#include "../support/process.h"
#include "../support/wound_clock.h"

#include <pthread.h>
#include <unistd.h>

static const struct node_opts opts = { .wait_obj = FI_WAIT_UNSPEC };
static struct pair p;
static struct node target; /* in this process, so that it answers only when it is polled */

static struct {
	pthread_t thread;
	_Atomic pid_t tid;
	ssize_t got;
} reader;

static void open_leased(void)
{
	wound_clock_install();
	config_use(&configs[CONFIG_TCP4]);
	node_open(&target, &opts);
	peer_wrap(&p.target, &target);
	pair_join(&p, 8, &opts);
	assert_pair_works(&p);
	wound_clock_take_leases(&p.origin, &target);
}

static void close_leased(void)
{
	wound_clock_end();
	pair_close(&p);
	node_close(&target);
}

static void *read_one(void *cq)
{
	struct fi_cq_data_entry entry;

	wound_clock_join();
	reader.tid = gettid();
	reader.got = fi_cq_sread(cq, &entry, 1, NULL, -1);
	return NULL;
}

static void await_reader_asleep(void)
{
	while (!reader.tid || !thread_sleeps(reader.tid))
		sleep_ms(1);
}

static void sleep_on(struct fid_cq *cq)
{
	assert_int_equal(pthread_create(&reader.thread, NULL, read_one, cq), 0);
	await_reader_asleep();
}

/* Posts a write, for whose reply a second thread goes to sleep. */
static void sleep_for_a_reply(void)
{
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	sleep_on(p.origin.tx_cq);
}

static void answer(void)
{
	for (const uint64_t writes = stat_of(&target, "socket_writes");
	     stat_of(&target, "socket_writes") == writes;)
		assert_cq_empty(target.tx_cq);
}

static void poll_for(struct node *node, uint64_t ns)
{
	for (const uint64_t end = wound_clock_ns() + ns; wound_clock_ns() < end;)
		assert_cq_empty(node->tx_cq);
}

static void polls_put_the_timer_off(void)
{
	uint64_t wakeups, settings;

	open_leased();
	wakeups = stat_of(&p.origin, "wakeups");
	settings = wound_clock_settings();
	poll_for(&p.origin, 4000000);
	sleep_ms(5);
	assert_int_equal(stat_of(&p.origin, "wakeups"), wakeups);
	assert_in_range(wound_clock_settings() - settings, 4, 6);
	close_leased();
}

static void reply_wakes_only_the_caller(void)
{
	uint64_t wakeups;

	open_leased();
	wakeups = stat_of(&p.origin, "wakeups");
	sleep_for_a_reply();
	answer();
	pthread_join(reader.thread, NULL);
	assert_returns(reader.got, 1);
	assert_int_equal(stat_of(&p.origin, "wakeups"), wakeups);
	close_leased();
}

static void signal_ends_a_sleep_on_the_sockets(void)
{
	open_leased();
	sleep_for_a_reply();
	assert_ok(fi_cq_signal(p.origin.tx_cq));
	pthread_join(reader.thread, NULL);
	assert_returns(reader.got, -FI_EAGAIN);
	wound_clock_end();
	await(&p.origin, 1);
	close_leased();
}

/* Without a poll at the origin. Returns how often the reader has gone to sleep. */
static uint64_t pass_the_reader_by(void)
{
	const uint64_t done = ops_on(&p.origin, NULL, NULL);

	assert_ok(fi_inject_write(p.ep, p.model, 8, p.addr, 0, p.key));
	answer();
	while (ops_on(&p.origin, NULL, NULL) == done)
		sleep_ms(1);
	await_reader_asleep();
	return thread_status(reader.tid, "voluntary_ctxt_switches", 10);
}

/* It would miss the signal handlers that run while it is awake. */
static void long_wait_leaves_the_sockets(void)
{
	struct peer silent;
	uint64_t sleeps;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&silent);
	peer_open(&silent, &opts);
	open_leased();
	peer_stop(&silent);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, node_insert(&p.origin, &silent.name), 0, p.key,
			   &silent));
	poll_for(&p.origin, 100000);
	sleep_on(p.origin.rx_cq);
	poll_for(&p.origin, 2000000);
	sleeps = pass_the_reader_by();
	assert_int_equal(pass_the_reader_by(), sleeps);
	assert_ok(fi_cq_signal(p.origin.rx_cq));
	pthread_join(reader.thread, NULL);
	assert_ok(fi_cancel(&p.ep->fid, &silent));
	await_entry(&p.origin, &silent, FI_ECANCELED);
	peer_kill(&silent);
	close_leased();
}

/* After so many polls the only socket is in no epoll. */
static void thread_takes_over_a_bare_socket(void)
{
	struct fi_cq_data_entry entry;

	open_leased();
	wound_clock_end();
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, -1), 1);
	close_leased();
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(polls_put_the_timer_off),	    TEST(thread_takes_over_a_bare_socket),
		TEST(reply_wakes_only_the_caller),  TEST(signal_ends_a_sleep_on_the_sockets),
		TEST(long_wait_leaves_the_sockets),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
