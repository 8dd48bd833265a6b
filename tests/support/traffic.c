/* SPDX-License-Identifier: MIT */
#include "traffic.h"

#include <stdlib.h>
#include <string.h>

#define STEPS 4
/* A phase is a serial number times this, plus what is expected. */
#define PHASE_STEP 4
#define PENDING (-1)

/* The operations that write an entry. An inject comes before them. */
enum operation {
	PUT,
	GET,
	ADD,
	FETCH_ADD,
	OPERATIONS
};

struct step {
	struct written out, in;
	uint64_t fetched;
	atomic_int errors[OPERATIONS]; /* their addresses are the contexts */
};

static void check_error(const struct traffic *traffic, int err)
{
	for (size_t i = 0; i < COUNT_OF(traffic->errors); i++) {
		if (!err || err == traffic->errors[i])
			return;
	}
	fail_test("an operation failed with %d (%s)", err, fi_strerror(err));
}

static void posted(const struct traffic *traffic, atomic_int *error, ssize_t ret)
{
	check_error(traffic, (int)-ret);
	if (ret)
		*error = (int)-ret;
}

static void post_step(const struct traffic *t, size_t index, struct step *step)
{
	static const uint64_t ones[] = { 1, 1, 1, 1, 1, 1, 1, 1 };
	uint64_t key = t->key, at = index * sizeof(struct part);
	uint64_t sums = at + offsetof(struct part, sums);
	struct fid_ep *ep = t->origin->tx[index].ep;
	atomic_int *errors = step->errors;

	check_error(t, (int)-fi_inject_write(ep, &step->out.injected, 8, t->addr, at, key));
	posted(t, &errors[PUT],
	       fi_write(ep, step->out.bytes, sizeof(step->out.bytes), NULL, t->addr,
			at + offsetof(struct written, bytes), key, &errors[PUT]));
	posted(t, &errors[GET],
	       fi_read(ep, &step->in, sizeof(step->in), NULL, t->addr, at, key, &errors[GET]));
	posted(t, &errors[ADD],
	       fi_atomic(ep, ones, COUNT_OF(ones), NULL, t->addr, sums, key, FI_UINT64, FI_SUM,
			 &errors[ADD]));
	posted(t, &errors[FETCH_ADD],
	       fi_fetch_atomic(ep, ones, 1, NULL, &step->fetched, NULL, t->addr, sums, key,
			       FI_UINT64, FI_SUM, &errors[FETCH_ADD]));
}

/* Threads may share the CQ, so the reader hands each outcome to the thread that waits for it. */
static void read_entry(const struct traffic *traffic, struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_read(cq, &entry, 1);

	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(cq, &entry, 0);
	if (ret == -FI_EAGAIN) {
		nap();
		return;
	}
	assert_returns(ret, 1);
	check_error(traffic, entry.err);
	if (entry.op_context)
		assert_int_equal(atomic_exchange((atomic_int *)entry.op_context, entry.err),
				 PENDING);
	else
		assert_int_not_equal(entry.err, 0);
}

static void run_steps(const struct traffic *traffic, size_t index, struct step *steps)
{
	for (size_t i = 0; i < STEPS; i++) {
		steps[i].out.injected = random_u64();
		memset(steps[i].out.bytes, (uint8_t)steps[i].out.injected | 1,
		       sizeof(steps[i].out.bytes));
		for (enum operation op = 0; op < OPERATIONS; op++)
			steps[i].errors[op] = PENDING;
	}
	for (size_t i = 0; i < STEPS; i++)
		post_step(traffic, index, &steps[i]);
	for (size_t i = 0; i < STEPS; i++) {
		for (enum operation op = 0; op < OPERATIONS; op++) {
			while (steps[i].errors[op] == PENDING)
				read_entry(traffic, traffic->origin->tx[index].cq);
		}
	}
}

static void assert_succeeded(const struct step *steps)
{
	for (size_t i = 0; i < STEPS; i++) {
		for (enum operation op = 0; op < OPERATIONS; op++)
			assert_ok(-steps[i].errors[op]);
		assert_bytes(&steps[i].in, &steps[i].out, sizeof(steps[i].in));
		assert_int_equal(steps[i].fetched, steps[0].fetched + 2 * i);
	}
}

static void assert_failed(const struct step *steps)
{
	for (size_t i = 0; i < STEPS; i++) {
		for (enum operation op = 0; op < OPERATIONS; op++) {
			if (!steps[i].errors[op])
				fail_test("operation %d succeeded, and should have failed", op);
		}
	}
}

static void run_traffic(size_t index, void *arg)
{
	struct step *steps = calloc(STEPS, sizeof(*steps));
	struct traffic *traffic = arg;

	for (; !traffic->stopping; nap()) {
		uint64_t phase = traffic->phase;
		enum expected expected = phase % PHASE_STEP;

		if (expected != NO_CALLS)
			run_steps(traffic, index, steps);
		/* Only what ran wholly within one phase can be judged. */
		if (traffic->phase != phase)
			continue;
		if (expected == SUCCESS) {
			assert_succeeded(steps);
			traffic->succeeded += (uint64_t)STEPS * (OPERATIONS + 1);
		} else if (expected == FAILURE) {
			assert_failed(steps);
		}
		traffic->seen[index] = phase;
	}
	free(steps);
}

void traffic_start(struct traffic *traffic)
{
	threads_start(&traffic->threads, traffic->origin->count, run_traffic, traffic);
}

void traffic_expect(struct traffic *traffic, enum expected expected)
{
	uint64_t phase = (traffic->phase / PHASE_STEP + 1) * PHASE_STEP + expected;

	traffic->phase = phase;
	for (size_t i = 0; expected != EITHER && i < traffic->threads.count; i++) {
		while (traffic->seen[i] != phase)
			nap();
	}
}

void traffic_stop(struct traffic *traffic, const char *link, const char *path)
{
	traffic->stopping = true;
	threads_join(&traffic->threads);
	assert_in_range(traffic->succeeded, 1, ops_on(&traffic->origin->node, link, path));
}

void assert_all_wrote(const void *region, size_t threads)
{
	const struct part *parts = region;

	for (size_t i = 0; i < threads; i++) {
		if (!parts[i].written.bytes[0])
			fail_test("the puts of thread %zu succeeded, but are not in the region", i);
	}
}
