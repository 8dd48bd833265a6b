// SPDX-License-Identifier: MIT
/* Operations of any size up to MAX_SIZE, and their overlap with computing. */
#include "ofi.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#define WORDS (MAX_SIZE / 8)

size_t size;

static struct fi_context2 contexts[DEPTH];
/* For each word, how many accumulates have ended with it. */
static uint32_t ended[WORDS];

void put_sized(void)
{
	POST(fi_write(ep, window->data, size, desc, REMOTE(data), contexts));
	expected.writes++;
	drain();
}

void writedata_sized(void)
{
	POST(fi_writedata(ep, window->data, size, desc, TAG, REMOTE(data), contexts));
	expected.entries++;
	drain();
}

void get_sized(void)
{
	window->inbox[0] = window->inbox[size / 8 - 1] = 0;
	POST(fi_read(ep, window->inbox, size, desc, REMOTE(data), contexts));
	drain();
	require(window->inbox[0] == expected.pattern &&
			window->inbox[size / 8 - 1] == expected.pattern,
		"get");
}

void get_then_put(void)
{
	get_sized();
	put_sized();
}

/* In as few calls as the provider allows, all in flight together. */
void accumulate_sized(void)
{
	static size_t most;

	if (!most) {
		OK(fi_atomicvalid(ep, FI_DOUBLE, FI_SUM, &most));
		for (size_t i = 0; i < WORDS; i++)
			window->sums[i] = 1;
	}
	for (size_t at = 0, count; at < size / 8; at += count) {
		count = size / 8 - at < most ? size / 8 - at : most;
		if (posted % DEPTH == 0)
			drain();
		POST(fi_atomic(ep, &window->sums[at], count, desc, peer,
			       remote.base + offsetof(struct window, sums) + 8 * at, remote.key,
			       FI_DOUBLE, FI_SUM, &contexts[posted % DEPTH]));
	}
	drain();
	ended[size / 8 - 1]++;
}

void verify_sums(void)
{
	const double *sums = (const double *)window->inbox;
	double sum = 0;

	POST(fi_read(ep, window->inbox, MAX_SIZE, desc, REMOTE(sums), contexts));
	drain();
	for (size_t i = WORDS; i--;) {
		sum += ended[i];
		require(sums[i] == sum, "accumulate");
	}
}

/* The answer is one word. */
void tagged_sized(void)
{
	window->message = 0;
	post_receive();
	POST(fi_tsend(ep, window->data, size, desc, peer, TAG, &contexts[1]));
	drain();
	require(window->message == expected.pattern, "tagged message");
}

static double time_of(size_t steps, bool put)
{
	double start = bench_now();

	if (put)
		POST(fi_write(ep, window->data, MAX_SIZE, desc, REMOTE(data), contexts));
	for (size_t i = 0; i < steps; i++)
		bench_compute_step(i);
	drain();
	return bench_now() - start;
}

/* The share of a put's time that disappears when the origin computes twice as long meanwhile. */
double overlap_percent(void)
{
	double alone = 0, computing = 0, together = 0;
	size_t steps = (size_t)(2 * time_of(0, true) / time_of(10000, false) * 10000);

	for (double end = bench_now() + DURATION; bench_now() < end;) {
		alone += time_of(0, true);
		computing += time_of(steps, false);
		together += time_of(steps, true);
	}
	return 100 * (alone + computing - together) / alone;
}
