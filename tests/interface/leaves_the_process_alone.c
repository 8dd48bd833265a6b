/* SPDX-License-Identifier: MIT */
/* The provider costs an idle process nothing, and leaves the process as it found it. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

/* Long enough to catch a timer that ticks once a second. */
#define IDLE_MS 1100
#define SETTLE_MS 30

static const enum config_id routes[] = { CONFIG_MAPPED, CONFIG_RING, CONFIG_COPY, CONFIG_DOORBELL,
					 CONFIG_TCP4 };
#define ROUTES COUNT_OF(routes)

/* One pair for each route, all open at once and all with some traffic behind them. */
static void open_every_route(struct pair *pairs)
{
	for (size_t i = 0; i < ROUTES; i++) {
		config_use(&configs[routes[i]]);
		peer_fork(&pairs[i].target);
		peer_open(&pairs[i].target, NULL);
	}
	for (size_t i = 0; i < ROUTES; i++) {
		config_use(&configs[routes[i]]);
		pair_join(&pairs[i], 100 * KIB, NULL);
		peer_poll(&pairs[i].target, config->polling);
		for (int n = 0; n < 20; n++)
			assert_pair_works(&pairs[i]);
		pair_write(&pairs[i], 0, 100 * KIB);
		peer_poll(&pairs[i].target, false);
	}
}

static void close_every_route(struct pair *pairs)
{
	for (size_t i = 0; i < ROUTES; i++) {
		config_use(&configs[routes[i]]);
		pair_close(&pairs[i]);
	}
}

/* The kernel's count of the times that the progress threads went to sleep or were pushed aside. */
static uint64_t switches_of(pid_t pid, size_t threads)
{
	pid_t tids[ROUTES];
	uint64_t sum = 0;

	assert_int_equal(named_threads(pid, tids, ROUTES), threads);
	for (size_t i = 0; i < threads; i++)
		sum += thread_status(tids[i], "voluntary_ctxt_switches", 10) +
		       thread_status(tids[i], "nonvoluntary_ctxt_switches", 10);
	return sum;
}

static uint64_t activity(struct pair *pairs)
{
	uint64_t sum = switches_of(getpid(), ROUTES);

	for (size_t i = 0; i < ROUTES; i++)
		sum += stat_of(&pairs[i].origin, "wakeups") +
		       stat_of_peer(&pairs[i].target, "wakeups") +
		       switches_of(pairs[i].target.pid, 1);
	return sum;
}

/* Threads on a busy machine may take any time to settle; those that never do meet the watchdog. */
static void idle_processes_do_not_wake(void)
{
	struct pair pairs[ROUTES];
	uint64_t before;

	open_every_route(pairs);
	do {
		sleep_ms(SETTLE_MS);
		before = activity(pairs);
		sleep_ms(IDLE_MS);
	} while (activity(pairs) != before);
	assert_true(before > 0);

	for (size_t i = 0; i < ROUTES; i++)
		assert_pair_works(&pairs[i]);
	close_every_route(pairs);
}

static void blocked_wait_sleeps(void)
{
	struct rusage before, after;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .counters = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC });
	assert_pair_works(&p);
	getrusage(RUSAGE_THREAD, &before);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &(struct fi_cq_err_entry){ 0 }, 1, NULL, 200),
		       -FI_EAGAIN);
	assert_returns(fi_cntr_wait(p.origin.writes, 100, 200), -FI_ETIMEDOUT);
	getrusage(RUSAGE_THREAD, &after);
	/* A spin would never sleep, and a nap in a loop would do so all the time. */
	assert_in_range(after.ru_nvcsw - before.ru_nvcsw, 1, 20);
	pair_close(&p);
}

struct settings {
	void (*handlers[NSIG])(int);
	bool blocked[NSIG];
	struct rlimit limits[RLIMIT_NLIMITS];
	cpu_set_t cpus;
	int dumpable;
};

static void read_settings(struct settings *settings)
{
	sigset_t mask;

	memset(settings, 0, sizeof(*settings));
	pthread_sigmask(SIG_BLOCK, NULL, &mask);
	for (int signo = 1; signo < NSIG; signo++) {
		struct sigaction action;

		if (!sigaction(signo, NULL, &action))
			settings->handlers[signo] = action.sa_handler;
		settings->blocked[signo] = sigismember(&mask, signo) == 1;
	}
	for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
		getrlimit(resource, &settings->limits[resource]);
	sched_getaffinity(0, sizeof(settings->cpus), &settings->cpus);
	settings->dumpable = prctl(PR_GET_DUMPABLE);
}

/* From before the provider was loaded. */
static struct settings at_start;

static void settings_of_the_process_are_left_alone(void)
{
	struct pair pairs[ROUTES];
	struct settings now;

	open_every_route(pairs);
	read_settings(&now);
	assert_bytes(&now, &at_start, sizeof(now));
	close_every_route(pairs);
	read_settings(&now);
	assert_bytes(&now, &at_start, sizeof(now));
	assert_int_equal(log_count(""), 0);
}

static void progress_thread_takes_no_signals(void)
{
	static const int signals[] = {
		SIGHUP, SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGPROF
	};
	struct pair p;
	pid_t tid = 0;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(named_threads(p.target.pid, &tid, 1), 1);
	for (size_t i = 0; i < COUNT_OF(signals); i++)
		assert_true(thread_status(tid, "SigBlk", 16) >> (signals[i] - 1) & 1);
	pair_close(&p);
}

/* As root, or with `ulimit -e 25`, the thread gets all five steps; a plain user's stays as it is.
 */
static void only_the_progress_thread_gains_weight_without_slices(void)
{
	const int own = getpriority(PRIO_PROCESS, 0);
	int allowed = own;
	struct pair p;
	pid_t tid = 0;

	while (allowed > own - 5 && !setpriority(PRIO_PROCESS, 0, allowed - 1))
		allowed--;
	allowed = getpriority(PRIO_PROCESS, 0);
	assert_int_equal(setpriority(PRIO_PROCESS, 0, own), 0);

	forbid_calls((const int[]){ SYS_sched_setattr }, 1, ENOSYS);
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(named_threads(p.target.pid, &tid, 1), 1);
	assert_int_equal(getpriority(PRIO_PROCESS, tid), allowed);
	assert_int_equal(getpriority(PRIO_PROCESS, p.target.pid), own);
	pair_close(&p);
}

/* Looks at what this process holds; other programs may use /dev/shm meanwhile. */
static void assert_descriptors_are_private(const bool *inherited, int count)
{
	for (int fd = 0; fd < count; fd++) {
		char path[32], file[256] = "";
		int flags = fcntl(fd, F_GETFD);

		if (flags < 0 || inherited[fd])
			continue;
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		assert_true(readlink(path, file, sizeof(file) - 1) > 0);
		if (!(flags & FD_CLOEXEC) || !strncmp(file, "/dev/shm", strlen("/dev/shm")))
			fail_test("descriptor %d (%s) would outlive the program", fd, file);
	}
}

static void everything_is_given_back(void)
{
	size_t descriptors = descriptor_count(), shared = mapping_count("memfd:");
	struct pair pairs[ROUTES];
	bool inherited[256];

	for (size_t fd = 0; fd < COUNT_OF(inherited); fd++)
		inherited[fd] = fcntl((int)fd, F_GETFD) >= 0;

	open_every_route(pairs);
	assert_true(descriptor_count() > descriptors);
	assert_descriptors_are_private(inherited, COUNT_OF(inherited));
	assert_int_equal(mapping_count("/dev/shm"), 0);
	close_every_route(pairs);

	assert_int_equal(descriptor_count(), descriptors);
	assert_int_equal(mapping_count("memfd:"), shared);
	/* A joined thread is listed for a moment longer. */
	while (named_threads(getpid(), NULL, 0))
		sleep_ms(1);
}

static void do_count_descriptors(struct node *node, void *count)
{
	*(size_t *)count = descriptor_count();
}

static void departed_origins_cost_the_target_nothing(void)
{
	for (size_t i = 0; i < ROUTES; i++) {
		size_t before = 0, now = 0;
		struct pair p;

		config_use(&configs[routes[i]]);
		pair_open(&p, 8, NULL);
		peer_call(&p.target, do_count_descriptors, &before, sizeof(before));
		for (int round = 0; round < 5; round++) {
			assert_pair_works(&p);
			node_close(&p.origin);
			node_open(&p.origin, NULL);
			p.ep = p.origin.ep;
			p.addr = node_insert(&p.origin, &p.target.name);
		}
		do {
			sleep_ms(1);
			peer_call(&p.target, do_count_descriptors, &now, sizeof(now));
		} while (now != before);
		assert_pair_works(&p);
		pair_close(&p);
	}
}

static void forked_child_does_no_harm(void)
{
	struct pair pairs[ROUTES];
	pid_t child;

	if (dlsym(RTLD_DEFAULT, "__tsan_init"))
		skip_test("ThreadSanitizer cannot follow a child of a threaded process");
	open_every_route(pairs);
	child = fork_child();
	if (!child) {
		struct pair own;

		/* It may open objects of its own, and leaves through libfabric's destructor. */
		config_use(&configs[CONFIG_COPY]);
		pair_open(&own, 8, NULL);
		assert_pair_works(&own);
		pair_close(&own);
		exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(child);
	for (size_t i = 0; i < ROUTES; i++)
		assert_pair_works(&pairs[i]);
	close_every_route(pairs);
}

/* The child outlives its parent, until the test closes the pipe. */
static void do_leave_a_child(struct node *node, void *arg)
{
	int *ends = arg, started[2];
	char byte;

	assert_int_equal(pipe(started), 0);
	if (!fork()) {
		close(started[1]);
		close(ends[1]);
		_exit((int)read(ends[0], &byte, 1));
	}
	close(started[1]);
	assert_int_equal(read(started[0], &byte, 1), 0);
}

static void forked_child_does_not_hide_a_death(void)
{
	static const enum config_id ids[] = { CONFIG_DOORBELL, CONFIG_TCP4 };

	for (size_t i = 0; i < COUNT_OF(ids); i++) {
		struct pair p;
		int ends[2];

		config_use(&configs[ids[i]]);
		assert_int_equal(pipe(ends), 0);
		pair_open(&p, 8, NULL);
		assert_pair_works(&p);
		peer_call(&p.target, do_leave_a_child, ends, sizeof(ends));

		peer_stop(&p.target);
		assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
		peer_kill(&p.target);
		await_entry(&p.origin, NULL, FI_ECONNRESET);
		close(ends[0]);
		close(ends[1]);
		pair_close(&p);
	}
}

/* Open MPI exits like this on any error; the provider is then unloaded under its thread. */
static void exit_with_everything_open(void)
{
	static struct pair p;
	pid_t child = fork_child();

	if (!child) {
		config_use(&configs[CONFIG_TCP4]);
		pair_open(&p, 8, NULL);
		assert_pair_works(&p);
		for (size_t i = 0; i < 100; i++)
			assert_ok(fi_inject_write(p.ep, p.model, 8, p.addr, 0, p.key));
		exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(child);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(idle_processes_do_not_wake),
		TEST(blocked_wait_sleeps),
		TEST(settings_of_the_process_are_left_alone),
		TEST(progress_thread_takes_no_signals),
		TEST(only_the_progress_thread_gains_weight_without_slices),
		TEST(everything_is_given_back),
		TEST(departed_origins_cost_the_target_nothing),
		TEST(forked_child_does_no_harm),
		TEST(forked_child_does_not_hide_a_death),
		TEST(exit_with_everything_open),
	};

	read_settings(&at_start);
	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
