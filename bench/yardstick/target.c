// SPDX-License-Identifier: MIT
/* The target polls, computes or sleeps, as the origin says. */
#include "ofi.h"

#include <unistd.h>

#define INTERMITTENT_US 500

void verify_window(const struct expectation *wanted)
{
	require(window->counter == wanted->counter, "the target's counter");
	require(!writes || fi_cntr_read(writes) == wanted->writes, "the count of writes");
	for (size_t i = 0; i < wanted->words; i++)
		require(window->data[i] == wanted->pattern, "the target's data");
}

static void compute(void)
{
	static double next_call;
	uint64_t steps = atomic_load_explicit(&board->work, memory_order_relaxed);

	bench_compute_step(steps);
	atomic_store_explicit(&board->work, steps + 1, memory_order_relaxed);

	if (options.target == INTERMITTENT && bench_now() > next_call) {
		reap();
		next_call = bench_now() + INTERMITTENT_US;
	}
}

/* Percent of a core that the provider's threads use while the application sleeps. */
static double idle_cpu(void)
{
	double before = bench_clock(CLOCK_PROCESS_CPUTIME_ID);

	usleep(DURATION);
	return 100 * (bench_clock(CLOCK_PROCESS_CPUTIME_ID) - before) / DURATION;
}

/* The entries with CQ data are those that complete nothing of ours. */
static void verify_entries(long wanted)
{
	static long seen;

	for (long before = -1; before != completed; reap())
		before = completed;
	seen += completed - posted;
	posted = completed;
	require(seen == wanted, "the count of entries with CQ data");
}

static bool echoing;

static void begin_phase(enum phase phase)
{
	echoing = phase == ECHO;
	if (phase == SLEEP)
		board->idle_cpu = idle_cpu();
	else if (phase == ECHO)
		post_receive();
	else if (phase == VERIFY)
		verify_window(&board->expected);
	if (phase == VERIFY)
		verify_entries(board->expected.entries);
	board->entered = phase;
}

static void step_phase(enum phase phase)
{
	if (phase == COMPUTE)
		compute();
	else if (phase == POLL || phase == ECHO || phase == ECHO_DATA)
		reap();

	if (phase == ECHO_DATA && completed > posted) {
		posted++;
		inject_data();
	}
	if (echoing && completed == posted) {
		echoing = !board->last_echo;
		if (echoing)
			post_receive();
		inject();
	}
}

void serve(void)
{
	for (int phase; (phase = board->phase) != QUIT;) {
		begin_phase(phase);
		while (board->phase == phase)
			step_phase(phase);
	}
}
