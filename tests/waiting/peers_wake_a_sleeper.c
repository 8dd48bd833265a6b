/* SPDX-License-Identifier: MIT */
/* A process that sleeps on a wait object is woken by its peers: always, and only then. */
#include <dlfcn.h>
#include <sched.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/process.h"
#include "../support/waiting.h"

#define KEY 1
#define ROUNDS 1000
/* Long enough to catch a timer that ticks once a second. */
#define IDLE_MS 1100

/* An endpoint whose receive CQ and remote counter have the running test's wait object. */
struct sleeper {
	struct node node;
	struct peer partner;
	struct fid_wait *set;
	struct fid_mr *mr;
	uint64_t word;
	fi_addr_t partner_addr;
};

static void sleeper_join(struct sleeper *s)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_cntr_attr cntr_attr = { 0 };

	base_open(&s->node, NULL);
	cq_attr.wait_set = cntr_attr.wait_set = s->set = set_open(&s->node);
	cq_attr.wait_obj = cntr_attr.wait_obj = s->set ? FI_WAIT_SET : wait_obj;
	assert_ok(fi_cq_open(s->node.domain, &cq_attr, &s->node.rx_cq, NULL));
	assert_ok(fi_cntr_open(s->node.domain, &cntr_attr, &s->node.remote_writes, NULL));
	base_finish(&s->node);
	s->mr = word_register(&s->node, &s->word, KEY);
	s->partner_addr = node_insert(&s->node, &s->partner.name);
	assert_int_equal(partner_learn(&s->partner, s->node.ep), 0);
}

static void sleeper_open(struct sleeper *s)
{
	partner_open(&s->partner, NULL);
	sleeper_join(s);
}

static void sleeper_close(struct sleeper *s)
{
	CLOSE(s->mr);
	CLOSE(s->node.ep);
	CLOSE(s->node.rx_cq);
	CLOSE(s->node.remote_writes);
	set_close(s->set);
	s->node.ep = NULL;
	s->node.rx_cq = NULL;
	s->node.remote_writes = NULL;
	node_close(&s->node);
	peer_exit(&s->partner);
}

static struct fid *waitable(struct sleeper *s, struct fid *member)
{
	return s->set ? &s->set->fid : member;
}

static void sleep_on(struct sleeper *s, struct fid *member, bool natively)
{
	if (natively)
		sleep_natively(s->node.fabric, waitable(s, member));
	else
		assert_ok(fi_wait(s->set, -1));
}

static struct fi_cq_tagged_entry next_entry(struct sleeper *s, bool natively)
{
	struct fi_cq_tagged_entry entry;
	ssize_t ret;

	if (!natively && !s->set) {
		assert_returns(fi_cq_sread(s->node.rx_cq, &entry, 1, NULL, -1), 1);
		return entry;
	}
	while ((ret = fi_cq_read(s->node.rx_cq, &entry, 1)) == -FI_EAGAIN) {
		jitter();
		sleep_on(s, &s->node.rx_cq->fid, natively);
	}
	assert_returns(ret, 1);
	return entry;
}

/*
 * fi_trywait() reports a change once, so the value is read after every call of it. The last change
 * cannot be lost: there is no later one until this side has answered.
 */
static void next_count(struct sleeper *s, uint64_t count, bool natively)
{
	struct fid_cntr *cntr = s->node.remote_writes;

	if (!natively && !s->set)
		assert_ok(fi_cntr_wait(cntr, count, -1));
	while (fi_cntr_read(cntr) < count) {
		jitter();
		sleep_on(s, &cntr->fid, natively);
	}
	assert_int_equal(fi_cntr_read(cntr), count);
}

/* Messages and counted writes in turn, each only once the one before has been answered. */
static void do_volley(struct node *node, void *rounds)
{
	for (uint64_t i = 0; i < *(uint64_t *)rounds; i++) {
		struct order answer = { .verb = RECV };

		jitter();
		if (i % 2)
			assert_ok(fi_inject_write(node->ep, &i, 8, 0, 0, KEY));
		else
			assert_ok(fi_inject(node->ep, &i, 8, 0));
		do_order(node, &answer);
		assert_int_equal(answer.value, i);
	}
}

static void volley(struct sleeper *s, uint64_t rounds)
{
	uint64_t count = fi_cntr_read(s->node.remote_writes), value;

	peer_start(&s->partner, do_volley, &rounds, sizeof(rounds));
	for (uint64_t i = 0; i < rounds; i++) {
		bool natively = wait_obj != FI_WAIT_YIELD && random_u64() % 4;

		if (i % 2) {
			next_count(s, ++count, natively);
			value = s->word;
		} else {
			assert_ok(fi_recv(s->node.ep, &value, 8, NULL, FI_ADDR_UNSPEC, &value));
			assert_ptr_equal(next_entry(s, natively).op_context, &value);
		}
		assert_int_equal(value, i);
		assert_ok(fi_inject(s->node.ep, &value, 8, s->partner_addr));
	}
	peer_finish(&s->partner, &rounds, sizeof(rounds));
}

static void no_wakeup_is_lost(void)
{
	struct sleeper s;

	sleeper_open(&s);
	volley(&s, test_rounds(ROUNDS));
	sleeper_close(&s);
}

static void do_send_much(struct node *node, void *arg)
{
	uint8_t *buf = malloc(MIB);

	assert_non_null(buf);
	memset(buf, 'm', MIB);
	sleep_ms(HEAD_START_MS);
	assert_ok(fi_send(node->ep, buf, MIB, NULL, 0, NULL));
	await(node, 1);
	free(buf);
}

/* The connection, the rendezvous and the data all fall to the progress thread. */
static void first_contact_is_served_during_the_sleep(void)
{
	static uint8_t buf[MIB], expected[MIB];
	struct sleeper s;

	sleeper_open(&s);
	assert_ok(fi_recv(s.node.ep, buf, MIB, NULL, FI_ADDR_UNSPEC, buf));
	peer_start(&s.partner, do_send_much, NULL, 0);
	assert_int_equal(next_entry(&s, true).len, MIB);
	memset(expected, 'm', MIB);
	assert_bytes(buf, expected, MIB);
	peer_finish(&s.partner, NULL, 0);
	sleeper_close(&s);
}

/* Dense polling lets the progress thread stand back, and no fi_trywait() tells it otherwise. */
static void descriptor_works_without_trywait(void)
{
	struct order order = { .verb = WRITE_DATA, .key = KEY };
	struct sleeper s;

	sleeper_open(&s);
	for (order.value = 1; order.value <= 20; order.value++) {
		for (int i = 0; i < 1000; i++)
			assert_cq_empty(s.node.rx_cq);
		peer_start(&s.partner, do_order, &order, sizeof(order));
		await_readable(&s.node.rx_cq->fid);
		peer_finish(&s.partner, &order, sizeof(order));
		assert_int_equal(expect_entry(s.node.rx_cq, NULL, 0).data, order.value);
		expect_count(s.node.remote_writes, order.value);
		assert_false(is_readable(&s.node.rx_cq->fid));
	}
	sleeper_close(&s);
}

static void traffic_without_an_event_wakes_nobody(void)
{
	struct sleeper s;
	uint64_t value = 0;

	sleeper_open(&s);
	assert_ok(trywait(s.node.fabric, waitable(&s, &s.node.rx_cq->fid)));
	partner_send(&s.partner, 0, 42);
	assert_false(is_readable(&s.node.rx_cq->fid));
	assert_ok(fi_recv(s.node.ep, &value, 8, NULL, FI_ADDR_UNSPEC, &value));
	await_readable(&s.node.rx_cq->fid);
	expect_entry(s.node.rx_cq, &value, 0);
	assert_int_equal(value, 42);
	assert_false(is_readable(&s.node.rx_cq->fid));
	sleeper_close(&s);
}

static void wait_inside(void *s)
{
	next_entry(s, false);
}

static void wait_outside(void *s)
{
	next_entry(s, true);
}

/* Of every thread but this one, and the provider's own count. */
static uint64_t activity(struct sleeper *s, struct task *tasks, size_t count)
{
	uint64_t sum = stat_of(&s->node, "wakeups");
	pid_t tids[8];
	size_t threads = named_threads(getpid(), tids, COUNT_OF(tids));

	assert_in_range(threads, 1, COUNT_OF(tids));
	for (size_t i = 0; i < threads; i++)
		sum += switches_of(tids[i]);
	for (size_t i = 0; i < count; i++)
		sum += switches_of(tasks[i].tid);
	return sum;
}

/* Threads on a busy machine may take any time to settle; those that never do meet the watchdog. */
static void sleep_costs_nothing(void)
{
	struct task tasks[2];
	struct sleeper s;
	uint64_t before, value;

	sleeper_open(&s);
	volley(&s, 100);
	task_start(&tasks[0], wait_inside, &s);
	task_start(&tasks[1], wait_outside, &s);
	do {
		task_await_sleep(&tasks[0]);
		task_await_sleep(&tasks[1]);
		before = activity(&s, tasks, COUNT_OF(tasks));
		sleep_ms(IDLE_MS);
	} while (activity(&s, tasks, COUNT_OF(tasks)) != before);

	for (size_t i = 0; i < COUNT_OF(tasks); i++) {
		assert_ok(fi_recv(s.node.ep, &value, 8, NULL, FI_ADDR_UNSPEC, NULL));
		partner_send(&s.partner, 0, i);
	}
	task_join(&tasks[0]);
	task_join(&tasks[1]);
	assert_cq_empty(s.node.rx_cq);
	sleeper_close(&s);
}

static void compute(void *stop)
{
	while (!atomic_load_explicit((atomic_bool *)stop, memory_order_relaxed))
		;
}

/* As a launcher binds a rank. The provider's threads must stay there and still get their turn. */
static void one_busy_cpu_is_enough(void)
{
	atomic_bool stop = false;
	cpu_set_t one, allowed;
	struct task task;
	struct sleeper s;
	pid_t tid = 0;

	partner_open(&s.partner, NULL);
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	sleeper_join(&s);
	task_start(&task, compute, &stop);
	volley(&s, 50);
	stop = true;
	task_join(&task);

	assert_true(named_threads(getpid(), &tid, 1) >= 1);
	assert_int_equal(sched_getaffinity(tid, sizeof(allowed), &allowed), 0);
	assert_true(CPU_EQUAL(&allowed, &one));
	sleeper_close(&s);
}

static void run_volley(void *s)
{
	volley(s, ROUNDS / 2);
}

/* A leak checker would report what only the parent's other threads point to, even at _exit(). */
static _Noreturn void end_child(void)
{
	if (under_valgrind() || dlsym(RTLD_DEFAULT, "__asan_init")) {
		execlp("true", "true", NULL);
		fail_test("cannot run true(1)");
	}
	exit(EXIT_SUCCESS);
}

/* The children run libfabric's destructor or another program, with the wait objects inherited. */
static void children_come_and_go_under_load(void)
{
	char *args[] = { "sh", "-c", "! ls -l /proc/self/fd/ | grep -E 'anon_inode|memfd:ptrma'",
			 NULL };
	struct task task;
	struct sleeper s;
	pid_t pid;

	if (dlsym(RTLD_DEFAULT, "__tsan_init"))
		skip_test("ThreadSanitizer cannot follow a child of a threaded process");
	sleeper_open(&s);
	task_start(&task, run_volley, &s);
	for (int i = 0; i < 5; i++) {
		assert_int_equal(posix_spawnp(&pid, "sh", NULL, NULL, args, environ), 0);
		assert_child_succeeds(pid);
		pid = fork_child();
		if (!pid)
			end_child();
		assert_child_succeeds(pid);
	}
	task_join(&task);
	volley(&s, 10);
	sleeper_close(&s);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS | OWN_FD | OWN_COND | OWN_YIELD | SET_FD | SET_POLLFD | SET_COND |
			     SET_YIELD,
		     no_wakeup_is_lost),
		OVER(LINKS | NATIVE, first_contact_is_served_during_the_sleep),
		OVER(LINKS | OWN_FD | SET_FD, descriptor_works_without_trywait),
		OVER(LINKS | OWN_FD | SET_FD, traffic_without_an_event_wakes_nobody),
		OVER(LINKS | OWN_COND | SET_FD, sleep_costs_nothing),
		OVER(LINKS | SET_FD, one_busy_cpu_is_enough),
		OVER(LINKS | SET_FD | SET_COND, children_come_and_go_under_load),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
