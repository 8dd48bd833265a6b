// SPDX-License-Identifier: MIT
#include "measure.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MAX_SAMPLES 20000
/* A core's speed drifts by more than sparse operations cost, so the two speeds take short turns. */
#define TURNS 21
#define TURN_US 1.2e4

static cpu_set_t allowed;
static int target_cpu;

void bench_fail(const char *what, const char *why)
{
	fflush(stdout);
	fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, why);
	/* A stuck provider could hang in its exit handlers. */
	_exit(1);
}

void bench_fail_errno(const char *what)
{
	bench_fail(what, strerror(errno));
}

double bench_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

double bench_now(void)
{
	return bench_clock(CLOCK_MONOTONIC);
}

double bench_wait_until(double when)
{
	double now;

	while ((now = bench_now()) < when)
		;
	return now;
}

static int by_value(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

void bench_sort(double *samples, size_t count)
{
	qsort(samples, count, sizeof(*samples), by_value);
}

static double gap_of(const struct bench_method *method)
{
	return method->gap * (method->jitter ? 0.5 + drand48() : 1);
}

struct bench_times bench_measure(const struct bench_method *method)
{
	static double samples[MAX_SAMPLES];
	double begin = bench_now(), end = begin, sum = 0;
	int count = 0;

	do {
		double start = bench_wait_until(end + gap_of(method));

		for (int i = 0; i < method->calls; i++)
			method->call();
		end = bench_now();
		samples[count] = (end - start) / method->calls / method->ops;
		sum += samples[count++];
	} while (count < MAX_SAMPLES && end - begin < method->duration);

	bench_sort(samples, count);
	return (struct bench_times){
		.median = samples[count / 2],
		.mean = sum / count,
		.p99 = samples[count * 99 / 100],
	};
}

void bench_print(const char *name, struct bench_times times)
{
	printf("%-32s median %10.4f  mean %10.4f  p99 %10.4f", name, times.median, times.mean,
	       times.p99);
}

/* Steps a microsecond, while the method's calls go on if there is one. */
static double speed_of(double (*work)(void), const struct bench_method *method)
{
	const double work_before = work(), begin = bench_now();

	while (bench_now() < begin + TURN_US) {
		bench_wait_until(bench_now() + (method ? gap_of(method) : TURN_US));
		if (method)
			method->call();
	}
	return (work() - work_before) / (bench_now() - begin);
}

void bench_print_disturbed(const char *name, const struct bench_method *method,
			   double (*work)(void))
{
	double kept[TURNS];

	method->call();
	bench_print(name, bench_measure(method));
	for (size_t i = 0; i < TURNS; i++) {
		const double undisturbed = speed_of(work, NULL);

		kept[i] = speed_of(work, method) / undisturbed;
	}
	bench_sort(kept, TURNS);
	printf("  compute_kept %.2f", 100 * kept[TURNS / 2]);
}

#define UNTIMED_TURNS 4

struct bench_turns bench_contend(double start, void (*acquire)(void), void (*release)(void))
{
	struct bench_turns turns = { 0 };
	double asked;

	/* The first turns map memory and take its pages, which is first contact and no contention.
	 */
	for (; turns.count < UNTIMED_TURNS; turns.count++) {
		acquire();
		release();
	}
	asked = bench_now();
	/* Asleep, since there may be more contenders than CPUs. */
	if (asked < start)
		usleep(start - asked);
	asked = bench_now();
	do {
		double wait;

		acquire();
		wait = bench_now() - asked;
		release();
		if (wait > turns.worst_wait)
			turns.worst_wait = wait;
		turns.count++;
		asked = bench_now();
	} while (asked < start + DURATION);
	turns.elapsed = asked - start;
	return turns;
}

uint64_t bench_print_turns(const char *name, const struct bench_turns *turns, size_t contenders)
{
	struct bench_turns all = { 0 };

	for (const struct bench_turns *each = turns; each < turns + contenders; each++) {
		all.count += each->count;
		if (each->worst_wait > all.worst_wait)
			all.worst_wait = each->worst_wait;
		if (each->elapsed > all.elapsed)
			all.elapsed = each->elapsed;
	}
	printf("%-32s per_ms %10.4f  worst_wait %10.4f\n", name, 1e3 * all.count / all.elapsed,
	       all.worst_wait);
	return all.count;
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(!sched_setaffinity(0, sizeof(set), &set));
}

static int next_cpu(const cpu_set_t *set, int cpu)
{
	while (!CPU_ISSET(cpu, set))
		cpu++;
	return cpu;
}

void bench_pin_origin(void)
{
	int origin_cpu;

	MUST(!sched_getaffinity(0, sizeof(allowed), &allowed));
	if (CPU_COUNT(&allowed) < 2)
		bench_fail("setup", "two CPUs are needed, for the origin and the target");
	origin_cpu = next_cpu(&allowed, 0);
	target_cpu = next_cpu(&allowed, origin_cpu + 1);
	pin(origin_cpu);
}

void bench_pin_target(void)
{
	pin(target_cpu);
}

void bench_unpin(void)
{
	MUST(!sched_setaffinity(0, sizeof(allowed), &allowed));
}

pid_t bench_fork_target(void)
{
	pid_t origin = getpid(), target;

	fflush(stdout);
	target = fork();
	MUST(target >= 0);
	if (target)
		return target;

	MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (getppid() != origin)
		_exit(1);
	bench_pin_target();
	return 0;
}

void *bench_shared_alloc(size_t len)
{
	void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

bool bench_chosen(char *const *names, const char *name)
{
	for (char *const *each = names; *each; each++)
		if (!strcmp(*each, name))
			return true;
	return !*names;
}
