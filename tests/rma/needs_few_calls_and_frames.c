/* SPDX-License-Identifier: MIT */
/* What the commonest operations cost, in allocations, system calls and frames. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/process.h"
#include "../support/wound_clock.h"

#define ROUNDS ((uint64_t)1000)
/* A round has a put, a get and a fetch-add. */
#define OPERATIONS (3 * ROUNDS)

static const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC | FI_TAGGED };
static atomic_ulong allocations, copies;
static _Thread_local unsigned long own_polls;

#define COUNTING(name, counter)                                                  \
	static hook_fn *real_##name;                                             \
	static long count_##name(long a, long b, long c, long d, long e, long f) \
	{                                                                        \
		counter++;                                                       \
		return real_##name(a, b, c, d, e, f);                            \
	}
#define COUNT(name) assert_true(hook_provider(#name, count_##name, &real_##name))

COUNTING(recv, own_polls)
COUNTING(malloc, allocations)
COUNTING(calloc, allocations)
COUNTING(realloc, allocations)
COUNTING(process_vm_readv, copies)
COUNTING(process_vm_writev, copies)

static void count_calls(void)
{
	COUNT(malloc);
	COUNT(calloc);
	COUNT(realloc);
	COUNT(process_vm_readv);
	COUNT(process_vm_writev);
}

static struct pair p;
static struct node target; /* in this process, so that one thread polls for both */
static bool with_messages;

static void complete(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	ssize_t got;

	do {
		if (target.ep)
			assert_cq_empty(target.tx_cq);
		got = fi_cq_read(cq, &entry, 1);
	} while (got == -FI_EAGAIN);
	assert_returns(got, 1);
}

static void run_rounds(void)
{
	for (uint64_t round = 0; round < ROUNDS; round++) {
		uint64_t got = 0, fetched = 0, received = 0;

		assert_ok(fi_write(p.ep, &round, 8, NULL, p.addr, 0, p.key, NULL));
		complete(p.origin.tx_cq);
		assert_ok(fi_fetch_atomic(p.ep, &round, 1, NULL, &fetched, NULL, p.addr, 0, p.key,
					  FI_UINT64, FI_SUM, NULL));
		complete(p.origin.tx_cq);
		assert_ok(fi_read(p.ep, &got, 8, NULL, p.addr, 0, p.key, NULL));
		complete(p.origin.tx_cq);
		assert_true(fetched == round && got == 2 * round);
		memcpy(p.model, &got, sizeof(got));
		if (!with_messages)
			continue;
		assert_ok(fi_trecv(target.ep, &received, 8, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
		assert_ok(fi_tsend(p.ep, &round, 8, NULL, p.addr, 7, NULL));
		complete(p.origin.tx_cq);
		complete(target.rx_cq);
		assert_true(received == round);
	}
}

/* A sanitizer makes system calls of its own. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static void without_system_calls(void (*run)(void))
{
	run();
}
#else
static void on_system_call(int signo, siginfo_t *info, void *context)
{
	fail_test("the fast path made system call %d", info->si_syscall);
}

static void *run_confined(void *run)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 3, 0),
		/* These two are for reporting. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, STDERR_FILENO, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
	};
	const struct sock_fprog program = { COUNT_OF(filter), filter };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), 0);
	(*(void (**)(void))run)();
	syscall(SYS_exit, 0);
	return NULL;
}

static void without_system_calls(void (*run)(void))
{
	const struct sigaction action = { .sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO };
	pthread_t thread;

	assert_int_equal(sigaction(SIGSYS, &action, NULL), 0);
	assert_int_equal(pthread_create(&thread, NULL, run_confined, &run), 0);
	pthread_join(thread, NULL);
}
#endif

/* The first rounds connect, and fill the free lists. The pause lets the threads go to sleep. */
static void warm_up(void)
{
	run_rounds();
	sleep_ms(100);
	allocations = copies = 0;
}

static void mapped_path_needs_no_allocation_system_call_or_frame(void)
{
	uint64_t frames;

	count_calls();
	config_use(&configs[CONFIG_MAPPED]);
	pair_open(&p, 8, &opts);
	warm_up();
	frames = stat_of(&p.origin, "frames_sent");
	allocations = 0;
	without_system_calls(run_rounds);
	assert_int_equal(allocations, 0);
	assert_int_equal(stat_of(&p.origin, "frames_sent"), frames);
	pair_close(&p);
}

static void run_rounds_by_wound_clock(void)
{
	wound_clock_join();
	run_rounds();
}

static void ring_needs_no_allocation_or_system_call_and_a_frame_each_way(void)
{
	uint64_t requests, replies, by_ring, began, settings;

	count_calls();
	wound_clock_install();
	node_open(&target, &opts);
	peer_wrap(&p.target, &target);
	pair_join(&p, 8, &opts);
	with_messages = true;
	warm_up();
	wound_clock_take_leases(&p.origin, &target);

	requests = stat_of(&p.origin, "frames_sent");
	replies = stat_of(&target, "frames_sent");
	by_ring = ops_on(&p.origin, "shm", "ring");
	allocations = 0;
	began = wound_clock_ns();
	settings = wound_clock_settings();
	without_system_calls(run_rounds_by_wound_clock);
	/* Each side renews its lease about once a millisecond, however many the operations. */
	assert_in_range(wound_clock_settings() - settings, 0,
			2 + (wound_clock_ns() - began) / 400000);
	assert_int_equal(allocations, 0);
	assert_int_equal(ops_on(&p.origin, "shm", "ring") - by_ring, OPERATIONS + ROUNDS);
	assert_int_equal(stat_of(&p.origin, "frames_sent") - requests, OPERATIONS + ROUNDS);
	assert_int_equal(stat_of(&target, "frames_sent") - replies, OPERATIONS + ROUNDS);
	wound_clock_end();
	pair_close(&p);
	node_close(&target);
}

static void copy_path_needs_one_call_and_an_atomic_two(void)
{
	count_calls();
	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, 8, &opts);
	warm_up();
	run_rounds();
	assert_int_equal(allocations, 0);
	assert_int_equal(copies, OPERATIONS + ROUNDS);
	pair_close(&p);
}

static void tcp_needs_no_allocation_and_one_write_each_way(void)
{
	uint64_t writes, answers;

	count_calls();
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, &opts);
	warm_up();
	writes = stat_of(&p.origin, "socket_writes");
	answers = stat_of_peer(&p.target, "socket_writes");
	allocations = 0;
	run_rounds();
	assert_int_equal(allocations, 0);
	assert_int_equal(stat_of(&p.origin, "socket_writes") - writes, OPERATIONS);
	assert_int_equal(stat_of_peer(&p.target, "socket_writes") - answers, OPERATIONS);
	pair_close(&p);
}

static void open_in_one_process(enum config_id id)
{
	wound_clock_install();
	config_use(&configs[id]);
	node_open(&target, &opts);
	peer_wrap(&p.target, &target);
	pair_join(&p, 8, &opts);
	p.served = true;
	warm_up();
}

/* Returns the target's frames. It polls again after each message, as a runtime would. */
static uint64_t flood(uint64_t count)
{
	const uint64_t frames = stat_of(&target, "frames_sent");

	for (uint64_t i = 0, received = UINT64_MAX; i < count; i++) {
		assert_ok(fi_trecv(target.ep, &received, 8, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
		assert_ok(fi_tinject(p.ep, &i, 8, p.addr, 7));
		complete(target.rx_cq);
		assert_int_equal(received, i);
		assert_cq_empty(target.rx_cq);
		assert_cq_empty(p.origin.tx_cq);
	}
	return stat_of(&target, "frames_sent") - frames;
}

static void close_leased(void)
{
	wound_clock_end();
	pair_close(&p);
	node_close(&target);
}

static void check_flood(enum config_id id)
{
	uint64_t frames;

	open_in_one_process(id);
	wound_clock_take_leases(&p.origin, &target);
	assert_in_range(flood(ROUNDS), 1, ROUNDS / 32);
	/* The last ones come while the target keeps its lease. */
	assert_in_range(flood(1), 0, 1);
	frames = stat_of(&target, "frames_sent");
	for (uint64_t end = wound_clock_ns() + 200000; wound_clock_ns() < end;)
		assert_cq_empty(target.rx_cq);
	assert_int_equal(stat_of(&target, "frames_sent") - frames, 1);
	close_leased();
}

static void flood_over_tcp_gets_few_acks(void)
{
	check_flood(CONFIG_TCP4);
}

static void flood_over_shm_gets_few_acks(void)
{
	check_flood(CONFIG_MAPPED);
}

static void writes_with_cq_data_get_few_acks(void)
{
	uint64_t frames;

	open_in_one_process(CONFIG_RING);
	wound_clock_take_leases(&p.origin, &target);
	frames = stat_of(&target, "frames_sent");
	for (uint64_t i = 0; i < ROUNDS; i++) {
		assert_ok(fi_inject_writedata(p.ep, p.model, 8, i, p.addr, 0, p.key));
		complete(target.rx_cq);
		assert_cq_empty(p.origin.tx_cq);
	}
	assert_in_range(stat_of(&target, "frames_sent") - frames, 1, ROUNDS / 32);
	close_leased();
}

/* The clock hardly moves, so no delay ends. */
static void local_put_follows_a_message_without_waiting_for_a_delayed_ack(void)
{
	struct fi_cq_data_entry entry;
	uint64_t frames;

	open_in_one_process(CONFIG_MAPPED);
	wound_clock_take_leases(&p.origin, &target);
	frames = stat_of(&target, "frames_sent");
	assert_int_equal(flood(3), 0);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	assert_returns(fi_cq_read(p.origin.tx_cq, &entry, 1), 1);

	/* Behind one that the target has yet to take, it must wait for just that. */
	assert_ok(fi_tinject(p.ep, NULL, 0, p.addr, 7));
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	assert_cq_empty(p.origin.tx_cq);
	assert_cq_empty(target.rx_cq);
	assert_returns(fi_cq_read(p.origin.tx_cq, &entry, 1), 1);
	assert_int_equal(stat_of(&target, "frames_sent") - frames, 1);
	close_leased();
}

static hook_fn *real_free;
static _Thread_local bool closes_at_free;

static long close_origin_and_free(long memory, long b, long c, long d, long e, long f)
{
	if (closes_at_free) {
		closes_at_free = false;
		assert_ok(fi_close(&p.ep->fid));
		p.origin.ep = NULL;
	}
	return real_free(memory, b, c, d, e, f);
}

/* The close takes the ack just before the target would send it, so no reply ever comes. */
static void close_that_claims_an_ack_starts_what_waited_for_it(void)
{
	static char sent[20000], received[2][sizeof(sent)];
	const uint64_t value = 42;

	assert_true(hook_provider("free", close_origin_and_free, &real_free));
	open_in_one_process(CONFIG_COPY);
	assert_ok(fi_trecv(target.ep, received[0], sizeof(sent), NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	assert_ok(fi_tsend(target.ep, sent, sizeof(sent), NULL,
			   node_insert(&target, &p.origin.name), 7, NULL));
	wound_clock_take_leases(&p.origin, &target);

	/* The target finds an RTS, and behind it a FIN that makes it free its rendezvous. */
	assert_ok(fi_tsend(p.ep, sent, sizeof(sent), NULL, p.addr, 7, NULL));
	assert_ok(fi_inject_write(p.ep, &value, 8, p.addr, 0, p.key));
	assert_ok(fi_trecv(p.ep, received[1], sizeof(sent), NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	closes_at_free = true;
	assert_ok(cq_poll(target.tx_cq, &(struct fi_cq_err_entry){ 0 }));
	assert_null(p.origin.ep);

	wound_clock_end();
	memcpy(p.model, &value, 8);
	region_close(&p.region);
	node_close(&p.origin);
	node_close(&target);
}

static void small_inject_shares_a_line_with_its_cq_data(void)
{
	const uint64_t value = 42;
	uint64_t by_ring;

	configs[CONFIG_MAPPED].shm_paths = "mapped,ring";
	configs[CONFIG_MAPPED].served_paths = "ring,doorbell";
	open_in_one_process(CONFIG_MAPPED);
	/* The first tells the origin that the owner's CQ has room for events. */
	assert_ok(fi_inject_writedata(p.ep, &value, 8, 7, p.addr, 0, p.key));
	complete(target.rx_cq);
	assert_pair_works(&p);
	wound_clock_take_leases(&p.origin, &target);
	by_ring = ops_on(&p.origin, "shm", "ring");
	assert_ok(fi_inject_writedata(p.ep, &value, 8, 7, p.addr, 0, p.key));
	complete(target.rx_cq);
	memcpy(p.model, &value, 8);
	pair_read(&p, 0, 8);
	assert_int_equal(ops_on(&p.origin, "shm", "ring") - by_ring, 1);
	close_leased();
}

static void delayed_ack_rings_nobody(void)
{
	uint64_t doorbells;

	open_in_one_process(CONFIG_MAPPED);
	wound_clock_take_leases(&p.origin, &target);
	doorbells = stat_of(&p.origin, "doorbells");
	assert_int_equal(flood(1), 0);
	/* Past the time of a nudge, and within the target's lease. */
	for (uint64_t end = wound_clock_ns() + 30000; wound_clock_ns() < end;)
		assert_cq_empty(p.origin.tx_cq);
	assert_int_equal(stat_of(&p.origin, "doorbells"), doorbells);
	close_leased();
}

/* The origin waits for a read, while the target keeps its lease and does not poll. */
static bool rings_within(uint64_t ns)
{
	const uint64_t doorbells = stat_of(&p.origin, "doorbells");
	struct fi_cq_data_entry entry;
	bool is_done = false, has_rung;
	uint64_t word;

	assert_ok(fi_read(p.ep, &word, 8, NULL, p.addr, 0, p.key, NULL));
	for (uint64_t end = wound_clock_ns() + ns; wound_clock_ns() < end && !is_done;)
		is_done = fi_cq_read(p.origin.tx_cq, &entry, 1) == 1;
	has_rung = stat_of(&p.origin, "doorbells") != doorbells;
	if (!is_done)
		complete(p.origin.tx_cq);
	return has_rung;
}

static void long_run_of_answers_puts_the_nudge_off(void)
{
	open_in_one_process(CONFIG_RING);
	wound_clock_take_leases(&p.origin, &target);
	run_rounds();
	run_rounds();
	assert_false(rings_within(40000));
	assert_true(rings_within(70000));
	close_leased();
}

/* Its clock then hardly moves, so that it dies with the ack unsent. */
static void do_take_lease_and_post_receive(struct node *node, void *arg)
{
	wound_clock_take_leases(node, node);
	assert_ok(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
}

static void do_complete_receive(struct node *node, void *arg)
{
	complete(node->rx_cq);
}

static void inject_that_arrived_does_not_fail_with_its_receiver(void)
{
	struct fi_cq_err_entry entry;

	wound_clock_install();
	config_use(&configs[CONFIG_MAPPED]);
	pair_open(&p, 8, &opts);
	assert_pair_works(&p);
	peer_call(&p.target, do_take_lease_and_post_receive, NULL, 0);
	assert_ok(fi_tinject(p.ep, NULL, 0, p.addr, 7));
	peer_call(&p.target, do_complete_receive, NULL, 0);
	peer_kill(&p.target);
	assert_ok(fi_tsend(p.ep, NULL, 0, NULL, p.addr, 7, &p));
	assert_true(cq_next(p.origin.tx_cq, &entry) && entry.op_context == &p);
	node_close(&p.origin);
}

static void filling_transmit_queue_gets_its_acks_at_once(void)
{
	struct peer stopped;
	fi_addr_t addr;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&stopped);
	peer_open(&stopped, &opts);
	peer_stop(&stopped);
	open_in_one_process(CONFIG_TCP4);
	addr = node_insert(&p.origin, &stopped.name);
	for (size_t i = 0; i < TX_DEPTH / 2; i++)
		assert_ok(fi_tinject(p.ep, NULL, 0, addr, 7));
	wound_clock_take_leases(&p.origin, &target);
	assert_int_equal(flood(10), 10);
	peer_continue(&stopped);
	close_leased();
	peer_exit(&stopped);
}

static void fence_does_not_wait_for_the_ack_of_an_inject(void)
{
	uint64_t frames;

	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, &(struct node_opts){ .caps = opts.caps | FI_FENCE });
	assert_pair_works(&p);
	peer_stop(&p.target);
	frames = stat_of(&p.origin, "frames_sent");
	assert_ok(fi_tinject(p.ep, NULL, 0, p.addr, 7));
	/* The second waits for the first. */
	for (int i = 0; i < 2; i++)
		assert_ok(pair_writemsg(&p, p.model, 8, 0, FI_FENCE, NULL));
	assert_int_equal(stat_of(&p.origin, "frames_sent") - frames, 2);
	peer_continue(&p.target);
	await(&p.origin, 2);
	pair_close(&p);
}

/* In a crowd, those polls would take the CPU from the target. */
static void waits_for_slow_answers_go_to_sleep_at_once(void)
{
	struct fi_cq_data_entry entry;
	unsigned int prompt_sleeps = 0;

	COUNT(recv);
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, &opts);
	assert_pair_works(&p);
	peer_stop(&p.target);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	for (int i = 0; i < 16; i++) {
		own_polls = 0;
		assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 20), -FI_EAGAIN);
		prompt_sleeps += own_polls == 1;
	}
	assert_in_range(prompt_sleeps, 4, 16);
	peer_continue(&p.target);
	await(&p.origin, 1);
	pair_close(&p);
}

static void *await_two(void *tid)
{
	*(_Atomic pid_t *)tid = gettid();
	await(&p.origin, 2);
	return NULL;
}

/* With the target stopped. Returns the doorbells of a wait that follows slow ones, until it sleeps.
 */
static uint64_t ring_and_resume(void)
{
	struct fi_cq_data_entry entry;
	_Atomic pid_t tid = 0;
	uint64_t doorbells;
	pthread_t waiter;

	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	for (int i = 0; i < 4; i++)
		assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 20), -FI_EAGAIN);
	doorbells = stat_of(&p.origin, "doorbells");
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	assert_int_equal(pthread_create(&waiter, NULL, await_two, &tid), 0);
	while (!tid || !thread_sleeps(tid))
		sleep_ms(1);
	doorbells = stat_of(&p.origin, "doorbells") - doorbells;
	peer_continue(&p.target);
	pthread_join(waiter, NULL);
	return doorbells;
}

/* Or each answer would wait for the target's lease to lapse, and so be slow again. */
static void wait_without_polls_rings_a_target_that_has_stopped_polling(void)
{
	uint64_t by_ring, doorbells;

	config_use(&configs[CONFIG_RING]);
	pair_open(&p, 8, &opts);
	/* Until the stop catches it with a lease, which the path then shows. */
	do {
		assert_pair_works(&p);
		peer_stop(&p.target);
		by_ring = ops_on(&p.origin, "shm", "ring");
		doorbells = ring_and_resume();
	} while (ops_on(&p.origin, "shm", "ring") - by_ring < 2);
	assert_true(doorbells > 0);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(mapped_path_needs_no_allocation_system_call_or_frame),
		TEST(ring_needs_no_allocation_or_system_call_and_a_frame_each_way),
		TEST(copy_path_needs_one_call_and_an_atomic_two),
		TEST(tcp_needs_no_allocation_and_one_write_each_way),
		TEST(flood_over_tcp_gets_few_acks),
		TEST(flood_over_shm_gets_few_acks),
		TEST(writes_with_cq_data_get_few_acks),
		TEST(local_put_follows_a_message_without_waiting_for_a_delayed_ack),
		TEST(close_that_claims_an_ack_starts_what_waited_for_it),
		TEST(small_inject_shares_a_line_with_its_cq_data),
		TEST(delayed_ack_rings_nobody),
		TEST(long_run_of_answers_puts_the_nudge_off),
		TEST(inject_that_arrived_does_not_fail_with_its_receiver),
		TEST(filling_transmit_queue_gets_its_acks_at_once),
		TEST(fence_does_not_wait_for_the_ack_of_an_inject),
		TEST(waits_for_slow_answers_go_to_sleep_at_once),
		TEST(wait_without_polls_rings_a_target_that_has_stopped_polling),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
