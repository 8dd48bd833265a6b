/* SPDX-License-Identifier: MIT */
#include "timing.h"

#include "abi.h"
#include "requests.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

/*
 * Even if its target answers at once, a call may take this long, plus a nanosecond for each byte.
 */
#define PROMPT_NS 100000

struct shared_tally {
	_Atomic uint64_t count, ns;
};

atomic_bool timing_on;

static uint64_t started;
static struct shared_tally by_call[CALL_COUNT], by_length[SUMMARY_LENGTHS];
/* The operations' bytes since the last call that completed some. */
static _Atomic uint64_t bytes_in_flight;
static _Atomic uint64_t stall_ns, windows;

/* For the reasons; nothing is called under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	struct failure first;
	uint64_t count;
} reasons[TIMING_REASONS];

/* Relaxed: these are only read once the program's threads have left MPI. */
static void add(_Atomic uint64_t *sum, uint64_t more)
{
	atomic_fetch_add_explicit(sum, more, memory_order_relaxed);
}

uint64_t timing_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void count_wait(enum call call, uint64_t ns)
{
	struct shared_tally *length = by_length;

	for (uint64_t below = 1000; ns >= below && length < &by_length[SUMMARY_LENGTHS - 1];
	     below *= 10)
		length++;
	add(&length->count, 1);
	add(&length->ns, ns);
	add(&by_call[call_plain_form(call)].count, 1);
	add(&by_call[call_plain_form(call)].ns, ns);
}

/* The bytes that a successful operation has moved. */
static uint64_t bytes_of(enum call call, const word *arguments)
{
	const struct abi *abi = abi_find();
	const unsigned int at = calls[call].data;
	const intptr_t count = calls[call].plain ? (intptr_t)arguments[at] : (int)arguments[at];
	int64_t size = 0;

	if (!at || count <= 0 || abi_handle(abi, arguments[at + 1]) == abi->datatype_null ||
	    abi->Type_size_x(arguments[at + 1], &size))
		return 0;
	return (uint64_t)count * (uint64_t)size;
}

/* The part of a call's time that a target which answers at once would not have caused. */
static uint64_t stall_of(enum call call, const word *arguments, uint64_t ns, bool completed)
{
	const enum kind kind = calls[call].kind;
	uint64_t bytes;

	/* A loop of tests is a wait. */
	if (kind == KIND_TEST && !completed)
		return ns;
	if (kind == KIND_OPERATION)
		add(&bytes_in_flight, bytes = bytes_of(call, arguments));
	else
		bytes = atomic_exchange_explicit(&bytes_in_flight, 0, memory_order_relaxed);
	if (kind == KIND_CREATION || kind == KIND_ACTIVE || ns < PROMPT_NS + bytes)
		return 0;
	return ns - PROMPT_NS - bytes;
}

int timing_call(enum call call, const word *arguments,
		int (*carry_out)(enum call call, const word *arguments))
{
	/* An attribute's delete function or an error handler may call MPI again. */
	static _Thread_local bool is_inside;
	const bool takes_requests = calls[call].kind == KIND_WAIT || calls[call].kind == KIND_TEST;
	struct watched *watched = NULL;
	uint64_t start, ns;
	bool completed;
	int ret;

	if (is_inside || calls[call].kind == KIND_LOCAL ||
	    (takes_requests && !(watched = requests_watch(call, arguments))))
		return carry_out(call, arguments);
	is_inside = true;
	start = timing_now_ns();
	ret = carry_out(call, arguments);
	ns = timing_now_ns() - start;
	is_inside = false;

	completed = watched && requests_forget_ended(watched);
	count_wait(call, ns);
	if (ret)
		return ret;
	add(&stall_ns, stall_of(call, arguments, ns, completed));
	if (calls[call].requests == REQUESTS_NEW)
		requests_remember((const void *)arguments[calls[call].arity - 1]);
	return 0;
}

void timing_count_window(void)
{
	add(&windows, 1);
}

/* The last entry also counts the reasons for which there is no room. */
void timing_count_left(const struct failure *failure)
{
	size_t at = 0;

	pthread_mutex_lock(&lock);
	while (at < TIMING_REASONS - 1 && reasons[at].count &&
	       reasons[at].first.step != failure->step)
		at++;
	if (!reasons[at].count++)
		reasons[at].first = *failure;
	else if (reasons[at].first.step != failure->step)
		reasons[at].first = (struct failure){ .step = "had other reasons" };
	pthread_mutex_unlock(&lock);
}

void timing_start(void)
{
	started = timing_now_ns();
	timing_on = true;
}

void timing_stop(struct profile *profile)
{
	timing_on = false;
	profile->times.time_ns = timing_now_ns() - started;
	profile->times.stall_ns = stall_ns;
	profile->times.windows = windows;
	for (enum call call = 0; call < CALL_COUNT; call++) {
		profile->calls[call] = (struct tally){ by_call[call].count, by_call[call].ns };
		profile->times.wait_ns += by_call[call].ns;
	}
	for (size_t i = 0; i < SUMMARY_LENGTHS; i++)
		profile->lengths[i] = (struct tally){ by_length[i].count, by_length[i].ns };
	for (size_t i = 0; i < TIMING_REASONS && reasons[i].count; i++) {
		const struct failure *first = &reasons[i].first;

		profile->left[i].count = reasons[i].count;
		snprintf(profile->left[i].text, sizeof(profile->left[i].text), "%.80s%s%.170s",
			 first->step, *first->cause ? ": " : "", first->cause);
	}
}
