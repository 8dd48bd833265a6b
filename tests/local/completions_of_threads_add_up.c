/* SPDX-License-Identifier: MIT */
/* Queues, counters, statistics and triggers see each operation of several threads exactly once. */
#include <rdma/fi_trigger.h>
#include <stdatomic.h>

#include "../support/threads.h"

#define THREADS 4
/* Each thread has a stripe to itself, so that no atomic waits for another. */
#define SPACING (64 * KIB)
#define INJECTS scaled(20000, 1000)
#define REPORTED scaled(6000, 1500)
#define TRIGGER_ROUNDS scaled(40, 8)
#define PER_TRIGGER ((size_t)50)
#define TRIGGERED_WORD 8

struct fixture {
	struct contexts origin;
	struct peer target;
	struct region region;
	fi_addr_t addr;
	const struct config *route;

	/* The operations of each thread so far, and the entries of them that have been read. */
	size_t posted[THREADS], taken[THREADS];
	atomic_size_t running;
	uint64_t results[THREADS];
};

static void fixture_open(struct fixture *f, bool self, enum sharing sharing)
{
	const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC | FI_TRIGGER,
					.counters = FI_READ | FI_WRITE };

	*f = (struct fixture){ .region.len = THREADS * SPACING,
			       .route = &configs[self ? CONFIG_SELF : CONFIG_MAPPED] };
	config_use(&configs[CONFIG_MAPPED]);
	if (!self) {
		peer_fork(&f->target);
		peer_open(&f->target, NULL);
	}
	contexts_open(&f->origin, sharing, THREADS, &opts);
	if (self)
		peer_wrap(&f->target, &f->origin.node);
	region_open(&f->region, &f->target);
	region_zero(&f->region);
	f->addr = node_insert(&f->origin.node, &f->target.name);

	assert_ok(fi_inject_write(f->origin.tx[0].ep, f->results, 8, f->addr, 0, f->region.key));
	assert_ok(fi_cntr_wait(f->origin.node.writes, 1, -1));
	assert_ok(fi_cntr_set(f->origin.node.writes, 0));
}

static void on_each_target(void (*check)(struct fixture *f))
{
	for (unsigned int i = 0; i < 4; i++) {
		struct fixture f;

		fixture_open(&f, i & 1, i & 2 ? CONTEXTS_ON_ONE_CQ : ONE_ENDPOINT);
		check(&f);
		assert_route(&f.origin.node, f.route->link, f.route->paths);
		assert_cq_empty(f.origin.node.tx_cq);
		region_load(&f.region);
		region_close(&f.region);
		contexts_close(&f.origin);
		peer_exit(&f.target);
	}
}

static void assert_count(struct fid_cntr *cntr, uint64_t count)
{
	assert_int_equal(fi_cntr_read(cntr), count);
	assert_int_equal(fi_cntr_readerr(cntr), 0);
}

static void assert_row(struct fixture *f, const char *kind, uint64_t count)
{
	json_t *stats = stats_read(&f->origin.node);

	assert_int_equal(stats_sum(stats, (struct rows){ .kind = kind }, "count"), count);
	assert_int_equal(stats_sum(stats, (struct rows){ .kind = kind }, "bytes"), 8 * count);
	json_decref(stats);
}

static void inject_many(size_t index, void *arg)
{
	struct fixture *f = arg;
	struct fid_ep *ep = f->origin.tx[index].ep;
	const uint64_t one = 1;

	for (size_t i = 0; i < INJECTS; i++) {
		assert_ok(
			RETRY(fi_inject_write(ep, &i, 8, f->addr, index * SPACING, f->region.key)));
		if (i % 4 == 0)
			assert_ok(RETRY(fi_inject_atomic(ep, &one, 1, f->addr, index * SPACING + 8,
							 f->region.key, FI_UINT64, FI_SUM)));
	}
	f->running--;
}

static void check_injects(struct fixture *f)
{
	uint64_t counted = 0, listed = 0, total = THREADS * (INJECTS + INJECTS / 4);
	struct threads threads;

	f->running = THREADS;
	threads_start(&threads, THREADS, inject_many, f);
	/* Neither figure ever goes back. */
	while (f->running) {
		uint64_t now_counted = fi_cntr_read(f->origin.node.writes);
		uint64_t now_listed = ops_on(&f->origin.node, NULL, NULL);

		assert_true(now_counted >= counted && now_listed >= listed);
		counted = now_counted;
		listed = now_listed;
		sleep_ms(1);
	}
	threads_join(&threads);
	assert_ok(fi_cntr_wait(f->origin.node.writes, total, -1));
	assert_count(f->origin.node.writes, total);

	/* The figures outlive the threads, and the contexts. */
	for (size_t i = 0; f->origin.sharing != ONE_ENDPOINT && i < THREADS; i++) {
		assert_ok(fi_close(&f->origin.tx[i].ep->fid));
		f->origin.tx[i].ep = NULL;
	}
	assert_row(f, "write", 1 + THREADS * INJECTS);
	assert_row(f, "atomic", THREADS * INJECTS / 4);
}

static void counter_and_statistics_are_exact(void)
{
	on_each_target(check_injects);
}

/* Writes and reads in turn. The context holds the thread and the number of its operation. */
static ssize_t post_next(struct fixture *f, size_t index)
{
	static const uint64_t word;
	size_t number = f->posted[index];
	struct fid_ep *ep = f->origin.tx[index].ep;
	void *context = context_of(number * THREADS + index);

	if (number % 2)
		return fi_read(ep, &f->results[index], 8, NULL, f->addr, index * SPACING,
			       f->region.key, context);
	return fi_write(ep, &word, 8, NULL, f->addr, index * SPACING, f->region.key, context);
}

static void post_until_full(size_t index, void *arg)
{
	struct fixture *f = arg;
	size_t limit = f->posted[index] + 2 * CQ_DEPTH;
	ssize_t ret;

	while (!(ret = post_next(f, index))) {
		assert_true(++f->posted[index] < limit);
		if (f->posted[index] % 100 == 0)
			nap();
	}
	assert_returns(ret, -FI_EAGAIN);
}

static void post_many(size_t index, void *arg)
{
	struct fixture *f = arg;

	for (size_t i = 0; i < REPORTED; i++, f->posted[index]++)
		assert_ok(RETRY(post_next(f, index)));
}

/* Each thread's entries come in its order. Returns their number, which is 0 for an empty CQ. */
static size_t take_entries(struct fixture *f)
{
	struct fi_cq_data_entry entries[7];
	ssize_t ret = fi_cq_read(f->origin.node.tx_cq, entries, COUNT_OF(entries));

	if (ret == -FI_EAGAIN)
		return 0;
	assert_in_range(ret, 1, COUNT_OF(entries));
	for (ssize_t i = 0; i < ret; i++) {
		size_t id = (char *)entries[i].op_context - (char *)context_of(0);

		assert_int_equal(id / THREADS, f->taken[id % THREADS]++);
		assert_int_equal(entries[i].flags,
				 FI_RMA | (id / THREADS % 2 ? FI_READ : FI_WRITE));
	}
	return ret;
}

static void assert_all_reported(struct fixture *f)
{
	uint64_t reads = 0, writes = 0;

	for (size_t i = 0; i < THREADS; i++) {
		assert_int_equal(f->taken[i], f->posted[i]);
		reads += f->posted[i] / 2;
		writes += (f->posted[i] + 1) / 2;
	}
	assert_count(f->origin.node.reads, reads);
	assert_count(f->origin.node.writes, writes);
	assert_row(f, "read", reads);
	assert_row(f, "write", 1 + writes);
}

/*
 * The CQ grows during the first round. A call that it refuses counts nowhere. While one thread
 * fills it, each of the others may have found room on the local path and not yet added its entry.
 */
static void check_full_cq(struct fixture *f)
{
	for (size_t round = 0; round < 2; round++) {
		size_t held = 0;

		threads_run(THREADS, post_until_full, f);
		for (size_t taken; (taken = take_entries(f));)
			held += taken;
		assert_in_range(held, CQ_DEPTH, CQ_DEPTH + THREADS - 1);
		assert_all_reported(f);
	}
}

static void cq_grows_and_fills(void)
{
	on_each_target(check_full_cq);
}

static void check_reader(struct fixture *f)
{
	struct threads threads;

	threads_start(&threads, THREADS, post_many, f);
	for (size_t left = THREADS * REPORTED, taken; left; left -= taken) {
		taken = take_entries(f);
		if (!taken)
			nap();
	}
	threads_join(&threads);
	assert_all_reported(f);
}

static void cq_is_read_while_threads_write_to_it(void)
{
	on_each_target(check_reader);
}

static void inject_some(size_t index, void *arg)
{
	struct fixture *f = arg;

	for (size_t i = 0; i < PER_TRIGGER; i++)
		assert_ok(fi_inject_write(f->origin.tx[index].ep, &i, 8, f->addr, index * SPACING,
					  f->region.key));
}

static void post_triggered(struct fixture *f, uint64_t *value, struct fi_triggered_context *context)
{
	struct iovec local = { value, 8 };
	struct fi_rma_iov remote = { TRIGGERED_WORD, 8, f->region.key };
	struct fi_msg_rma msg = { &local, NULL, 1, f->addr, &remote, 1, context, 0 };

	assert_ok(fi_writemsg(f->origin.tx[0].ep, &msg, FI_TRIGGER | FI_COMPLETION));
}

/* Without libfabric, since a call might start the work. Another thread may be writing it. */
__attribute__((no_sanitize("thread"))) static uint64_t triggered_word(struct fixture *f)
{
	uint8_t *at = f->region.base + TRIGGERED_WORD;
	uint64_t word;

	if (f->target.local)
		return *(volatile uint64_t *)at;
	peer_read(&f->target, &word, at, 8);
	return word;
}

static void check_triggers(struct fixture *f)
{
	struct node *node = &f->origin.node;

	for (uint64_t round = 1; round <= TRIGGER_ROUNDS; round++) {
		/* In every other round, the threads stop one short of the threshold. */
		size_t threshold = fi_cntr_read(node->writes) + THREADS * PER_TRIGGER + round % 2;
		struct fi_triggered_context context = {
			FI_TRIGGER_THRESHOLD, { .threshold = { node->writes, threshold } }
		};

		post_triggered(f, &round, &context);
		threads_run(THREADS, inject_some, f);
		if (round % 2) {
			assert_int_equal(triggered_word(f), round - 1);
			assert_ok(fi_inject_write(f->origin.tx[1].ep, &round, 8, f->addr, SPACING,
						  f->region.key));
		}
		while (triggered_word(f) != round)
			nap();
		await_entry(node, &context, 0);
		assert_ok(fi_cntr_wait(node->writes, threshold + 1, -1));
		assert_count(node->writes, threshold + 1);
	}
}

static void operation_that_reaches_a_threshold_starts_the_work(void)
{
	on_each_target(check_triggers);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(counter_and_statistics_are_exact),
		TEST(cq_grows_and_fills),
		TEST(cq_is_read_while_threads_write_to_it),
		TEST(operation_that_reaches_a_threshold_starts_the_work),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
