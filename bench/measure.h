/* SPDX-License-Identifier: MIT */
/*
 * What the benchmark programs share. Times are in microseconds.
 *
 * A program prints one line for each case, "CASE FIELD VALUE [FIELD VALUE]...", and ends on
 * "verified" if every result was right.
 */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define MIB (1 << 20)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Twice a cache line, because CPUs prefetch lines in pairs. */
#define OWN_LINE _Alignas(128)

/* Of one case, and of the pause in which the other processes get ready for it. */
#define DURATION 2e5
#define SETTLE_US 2e4

/* Long enough for a sleeping thread to be really asleep. */
#define SPARSE_GAP 500

struct bench_method {
	void (*call)(void);
	int calls;	 /* in one sample, so that reading the clock does not count */
	int ops;	 /* in one call */
	double gap;	 /* untimed pause before each sample */
	bool jitter;	 /* vary the gap by half, to stay out of step with a periodic target */
	double duration; /* of all samples together */
};

/* The time of one operation. */
struct bench_times {
	double median, mean, p99;
};

struct bench_times bench_measure(const struct bench_method *method);
void bench_sort(double *samples, size_t count);

/* Begins a case's line; the caller may add fields, and ends it. */
void bench_print(const char *name, struct bench_times times);

/*
 * Measures and prints, with compute_kept: the percentage of its undisturbed speed that the target
 * keeps meanwhile. `work` returns the steps that it has computed.
 */
void bench_print_disturbed(const char *name, const struct bench_method *method,
			   double (*work)(void));

static inline void bench_compute_step(uint64_t value)
{
	for (int i = 0; i < 256; i++) {
		value = value * 6364136223846793005u + 1;
		__asm__ volatile("" : "+r"(value));
	}
}

/* One process's share of a contended lock. */
struct bench_turns {
	uint64_t count;
	double worst_wait, elapsed;
};

/* Takes turns from `start`, which all contenders share. A wait is the time in acquire(). */
struct bench_turns bench_contend(double start, void (*acquire)(void), void (*release)(void));

/* Prints a case's whole line. Returns the number of turns. */
uint64_t bench_print_turns(const char *name, const struct bench_turns *turns, size_t contenders);

double bench_clock(clockid_t clock);
double bench_now(void);

/* Spins, since sleeping would let the CPU go cold. Returns the time. */
double bench_wait_until(double when);

/* The origin has the first CPU that we may use; the target and all its threads the second. */
void bench_pin_origin(void);

/* For a target that is not forked, after bench_pin_origin(). */
void bench_pin_target(void);
void bench_unpin(void);

/* Like fork(), after bench_pin_origin(). The child ends with its parent. */
pid_t bench_fork_target(void);

/* Zeroed memory that a forked target shares. */
void *bench_shared_alloc(size_t len);

/* Whether name is in the NULL-terminated list; an empty list chooses everything. */
bool bench_chosen(char *const *names, const char *name);

_Noreturn void bench_fail(const char *what, const char *why);

/* Fails with errno's text. */
#define MUST(condition) ((condition) ? (void)0 : bench_fail_errno(#condition))
_Noreturn void bench_fail_errno(const char *what);

#endif
