/* SPDX-License-Identifier: MIT */
#include "wound_clock.h"

#include "hooks.h"
#include "process.h"
#include "runner.h"

#include <stdatomic.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SECOND_NS UINT64_C(1000000000)
#define STEP_NS 100

static hook_fn *real_clock, *real_timer;
static _Atomic uint64_t wound_to, settings;
static _Thread_local bool winds;
static atomic_bool is_timer[1024];

static long wound_clock(long clock, long out, long c, long d, long e, long f)
{
	uint64_t now = wound_to;

	if (!now)
		return real_clock(clock, out, c, d, e, f);
	if (winds)
		now = atomic_fetch_add(&wound_to, STEP_NS) + STEP_NS;
	*(struct timespec *)out = (struct timespec){ now / SECOND_NS, now % SECOND_NS };
	return 0;
}

/* A poller makes no system call here. The thread must, to clear an expiry. */
static long wound_timer(long fd, long flags, long setting, long d, long e, long f)
{
	assert_in_range((int)fd, 0, COUNT_OF(is_timer) - 1);
	is_timer[(int)fd] = true;
	if (!wound_to)
		return real_timer(fd, flags, setting, d, e, f);
	settings++;
	return winds ? 0 : timerfd_settime((int)fd, 0, &(struct itimerspec){ 0 }, NULL);
}

static void set_timers(long delay_ns)
{
	for (size_t fd = 0; fd < COUNT_OF(is_timer); fd++) {
		if (is_timer[fd])
			timerfd_settime((int)fd, 0,
					&(struct itimerspec){ .it_value.tv_nsec = delay_ns }, NULL);
	}
}

/* One that was woken just before may still have to take its domain's mutex. */
static void await_threads_asleep(void)
{
	pid_t tids[8];
	const size_t count = named_threads(getpid(), tids, COUNT_OF(tids));

	for (size_t i = 0; i < count; i++) {
		while (!thread_is_in_epoll(tids[i]))
			sleep_ms(1);
	}
}

void wound_clock_install(void)
{
	assert_true(hook_provider("clock_gettime", wound_clock, &real_clock));
	assert_true(hook_provider("timerfd_settime", wound_timer, &real_timer));
}

void wound_clock_take_leases(struct node *one, struct node *other)
{
	struct timespec now;

	/* Or a thread that keeps its mutex for all of the polls below would deny us the lease. */
	await_threads_asleep();
	clock_gettime(CLOCK_MONOTONIC, &now);
	wound_to = now.tv_sec * SECOND_NS + now.tv_nsec;
	wound_clock_join();
	set_timers(0);
	for (uint64_t end = wound_to + 2000000; wound_to < end;) {
		assert_cq_empty(one->tx_cq);
		assert_cq_empty(other->tx_cq);
	}
	await_threads_asleep();
}

void wound_clock_join(void)
{
	winds = true;
}

uint64_t wound_clock_ns(void)
{
	return wound_to;
}

uint64_t wound_clock_settings(void)
{
	return settings;
}

void wound_clock_end(void)
{
	wound_to = 0;
	set_timers(1);
}
