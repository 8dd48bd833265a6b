/* SPDX-License-Identifier: MIT */
/* Completion queues and counters report each operation once, and only where asked to. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"

#define LOCAL_COUNTERS (FI_READ | FI_WRITE)
#define REMOTE_COUNTERS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define EVENT_CAPS (FI_RMA | FI_ATOMIC | FI_RMA_EVENT)

/* Large enough to be cut into pieces, which must still count as one. */
#define LARGE (200 * KIB)

struct count {
	struct fid_cntr *cntr; /* or else the endpoint's, by flag */
	uint64_t flag, value;
};

static void do_assert_count(struct node *node, void *arg)
{
	struct count *count = arg;
	struct fid_cntr *cntr = count->cntr;

	if (!cntr)
		cntr = count->flag == FI_REMOTE_READ ? node->remote_reads : node->remote_writes;
	assert_ok(fi_cntr_wait(cntr, count->value, -1));
	assert_int_equal(fi_cntr_read(cntr), count->value);
	assert_int_equal(fi_cntr_readerr(cntr), 0);
}

static void assert_count(struct pair *p, struct count count)
{
	peer_call(&p->target, do_assert_count, &count, sizeof(count));
}

/* Four operations that write, two of them injected, and three that read. None changes a byte. */
static void post_each_kind(struct pair *p, size_t len)
{
	static uint8_t zeros[LARGE], results[3][LARGE];

	assert_ok(fi_write(p->ep, p->model, len, NULL, p->addr, 0, p->key, context_of(0)));
	assert_ok(fi_inject_write(p->ep, p->model, 1, p->addr, 0, p->key));
	assert_ok(fi_atomic(p->ep, zeros, len, NULL, p->addr, 0, p->key, FI_UINT8, FI_SUM,
			    context_of(1)));
	assert_ok(fi_inject_atomic(p->ep, zeros, 1, p->addr, 0, p->key, FI_UINT8, FI_SUM));
	assert_ok(fi_read(p->ep, results[0], len, NULL, p->addr, 0, p->key, context_of(2)));
	assert_ok(fi_fetch_atomic(p->ep, zeros, len, NULL, results[1], NULL, p->addr, 0, p->key,
				  FI_UINT8, FI_SUM, context_of(3)));
	assert_ok(fi_compare_atomic(p->ep, zeros, len, NULL, zeros, NULL, results[2], NULL, p->addr,
				    0, p->key, FI_UINT8, FI_CSWAP, context_of(4)));
}

static void await_each_kind(struct pair *p)
{
	static const uint64_t flags[] = { FI_RMA | FI_WRITE, FI_ATOMIC | FI_WRITE, FI_RMA | FI_READ,
					  FI_ATOMIC | FI_READ, FI_ATOMIC | FI_READ };

	for (size_t i = 0; i < COUNT_OF(flags); i++)
		assert_int_equal(await_entry(&p->origin, context_of(i), 0), flags[i]);
}

static void check_format(enum fi_cq_format format, size_t entry_size)
{
	struct fi_cq_tagged_entry entries[4], untouched[4];
	uint8_t *bytes = (uint8_t *)entries;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .cq_format = format, .counters = FI_WRITE });
	for (size_t i = 0; i < 3; i++)
		assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, context_of(i)));
	/* Completions keep their order, so the fourth tick follows the three entries. */
	assert_ok(fi_inject_write(p.ep, p.model, 8, p.addr, 0, p.key));
	assert_ok(fi_cntr_wait(p.origin.writes, 4, -1));

	random_fill(untouched, sizeof(untouched));
	memcpy(entries, untouched, sizeof(entries));
	assert_returns(fi_cq_read(p.origin.tx_cq, bytes, 1), 1);
	assert_returns(fi_cq_read(p.origin.tx_cq, bytes + entry_size, 3), 2);
	for (size_t i = 0; i < 3; i++) {
		struct fi_cq_tagged_entry entry = { .flags = FI_RMA | FI_WRITE };

		memcpy(&entry, bytes + i * entry_size, entry_size);
		assert_ptr_equal(entry.op_context, context_of(i));
		assert_int_equal(entry.flags, FI_RMA | FI_WRITE);
	}
	assert_bytes(bytes + 3 * entry_size, (uint8_t *)untouched + 3 * entry_size,
		     sizeof(entries) - 3 * entry_size);
	pair_close(&p);
}

static void every_cq_format(void)
{
	check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

static void counters_tick_once_a_call(void)
{
	struct pair p;

	pair_open(&p, LARGE, &(struct node_opts){ .counters = LOCAL_COUNTERS });
	for (uint64_t round = 1; round <= 2; round++) {
		post_each_kind(&p, round == 1 ? 8 : LARGE);
		assert_ok(fi_cntr_wait(p.origin.reads, 3 * round, -1));
		await_each_kind(&p);
		assert_int_equal(fi_cntr_read(p.origin.writes), 4 * round);
		assert_int_equal(fi_cntr_read(p.origin.reads), 3 * round);
	}
	assert_int_equal(fi_cntr_readerr(p.origin.writes), 0);
	assert_int_equal(fi_cntr_readerr(p.origin.reads), 0);
	pair_close(&p);
}

static void selective_completion_needs_the_flag(void)
{
	uint64_t word;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .selective = true, .counters = LOCAL_COUNTERS });
	post_each_kind(&p, 8);
	assert_ok(pair_writemsg(&p, p.model, 8, 0, 0, context_of(5)));
	assert_ok(pair_readmsg(&p, &word, 8, 0, FI_COMPLETION, context_of(6)));
	await_entry(&p.origin, context_of(6), 0);
	assert_ok(fi_cntr_wait(p.origin.reads, 4, -1));
	assert_int_equal(fi_cntr_read(p.origin.writes), 5);
	pair_close(&p);
}

static void op_flags_apply_to_calls_without_flags(void)
{
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .selective = true, .op_flags = FI_COMPLETION });
	assert_ok(pair_writemsg(&p, p.model, 8, 0, 0, context_of(5)));
	post_each_kind(&p, 8);
	await_each_kind(&p);
	pair_close(&p);
}

/* With no entries to read, a consumer only ever looks at its counter. */
static void counter_alone_drives_many_operations(void)
{
	uint64_t one = 1, count = 2 * CQ_DEPTH;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .selective = true, .counters = FI_WRITE });
	for (uint64_t posted = 0; posted < count;) {
		uint64_t done = fi_cntr_read(p.origin.writes);
		ssize_t ret = fi_inject_atomic(p.ep, &one, 1, p.addr, 0, p.key, FI_UINT64, FI_SUM);

		assert_true(done <= posted);
		assert_ok(ret == -FI_EAGAIN ? fi_cntr_wait(p.origin.writes, done + 1, -1) : ret);
		posted += !ret;
	}
	assert_ok(fi_cntr_wait(p.origin.writes, count, -1));
	add_u64(p.model, count);
	pair_close(&p);
}

static void endpoint_counts_remote_accesses(void)
{
	struct pair p;

	pair_open(&p, LARGE,
		  &(struct node_opts){ .caps = EVENT_CAPS, .counters = REMOTE_COUNTERS });
	p.served = true;
	post_each_kind(&p, 8);
	await_each_kind(&p);
	post_each_kind(&p, LARGE);
	await_each_kind(&p);
	assert_count(&p, (struct count){ .flag = FI_REMOTE_WRITE, .value = 8 });
	assert_count(&p, (struct count){ .flag = FI_REMOTE_READ, .value = 6 });
	pair_close(&p);
}

static void region_counts_what_changes_it(void)
{
	struct region other = { .len = 8 };
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .caps = EVENT_CAPS });
	p.served = true;
	pair_set_region(&p, (struct region){ .len = LARGE, .counted = true });
	region_open(&other, &p.target);

	pair_write(&p, 0, LARGE);
	pair_read(&p, 0, LARGE);
	assert_ok(fi_inject_write(p.ep, other.model, 8, p.addr, 0, other.key));
	/* A write, a fetching sum and a read. */
	assert_pair_works(&p);
	assert_count(&p, (struct count){ .cntr = p.region.cntr, .value = 3 });
	region_close(&other);
	pair_close(&p);
}

/* Not only the range that comes last. An empty write is not checked, and so cannot count. */
static void region_counts_each_range(void)
{
	struct region other = { .len = 8 };
	uint8_t *buf = random_buffer(16);
	struct fi_rma_iov ranges[2];
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .caps = EVENT_CAPS });
	p.served = true;
	pair_set_region(&p, (struct region){ .len = 8, .counted = true });
	region_open(&other, &p.target);
	ranges[0] = (struct fi_rma_iov){ 0, 8, p.key };
	ranges[1] = (struct fi_rma_iov){ 0, 8, other.key };

	assert_ok(fi_writemsg(p.ep,
			      &(struct fi_msg_rma){ &(struct iovec){ buf, 16 }, NULL, 1, p.addr,
						    ranges, 2, NULL, 0 },
			      0));
	await(&p.origin, 1);
	memcpy(p.model, buf, 8);
	memcpy(other.model, buf + 8, 8);
	assert_count(&p, (struct count){ .cntr = p.region.cntr, .value = 1 });
	pair_write(&p, 0, 0);
	assert_count(&p, (struct count){ .cntr = p.region.cntr, .value = 1 });
	free(buf);
	region_close(&other);
	pair_close(&p);
}

struct drain {
	uint64_t first, end;
};

static void do_drain(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry;
	struct drain *drain = arg;

	for (uint64_t i = drain->first; i < drain->end; i++) {
		assert_ok(-cq_next(node->rx_cq, &entry));
		assert_int_equal(entry.data, i);
	}
}

/* The target reads its CQ only when the origin can get no further. */
static void full_target_cq_loses_nothing(void)
{
	uint64_t total = 3 * CQ_DEPTH, posted = 0, done = 0, stalls = 0;
	struct drain drain = { 0 };
	struct fi_cq_err_entry entry;
	struct pair p;

	pair_open(&p, 8, NULL);
	p.served = true;
	while (done < total) {
		ssize_t ret = -FI_EAGAIN;

		if (posted < total)
			ret = fi_writedata(p.ep, p.model, 8, NULL, posted, p.addr, 0, p.key, NULL);
		if (ret != -FI_EAGAIN) {
			assert_ok(ret);
			posted++;
			continue;
		}
		/* A wait that ends early only makes the target read sooner. */
		ret = fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL,
				  done - drain.end < CQ_DEPTH ? -1 : 20);
		if (ret != -FI_EAGAIN) {
			assert_returns(ret, 1);
			done++;
			continue;
		}
		drain = (struct drain){ drain.end, done };
		peer_call(&p.target, do_drain, &drain, sizeof(drain));
		stalls++;
	}
	assert_true(stalls > 0);
	drain = (struct drain){ drain.end, total };
	peer_call(&p.target, do_drain, &drain, sizeof(drain));
	pair_close(&p);
}

static void do_await_write(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry;

	assert_ok(fi_cntr_wait(node->remote_writes, 1, -1));
	assert_ok(-cq_next(node->rx_cq, &entry));
	assert_int_equal(entry.data, 42);
}

static void sleeping_target_is_woken(void)
{
	static const enum fi_wait_obj objects[] = { FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD };

	for (size_t i = 0; i < COUNT_OF(objects); i++) {
		struct pair p;

		pair_open(&p, 8,
			  &(struct node_opts){ .caps = EVENT_CAPS,
					       .counters = FI_REMOTE_WRITE,
					       .wait_obj = objects[i] });
		p.served = true;
		peer_start(&p.target, do_await_write, NULL, 0);
		/* The pauses let it fall asleep, first on the counter and then on the CQ. */
		sleep_ms(5);
		pair_write(&p, 0, 8);
		sleep_ms(5);
		assert_ok(fi_writedata(p.ep, NULL, 0, NULL, 42, p.addr, 0, p.key, NULL));
		await(&p.origin, 1);
		peer_finish(&p.target, NULL, 0);
		pair_close(&p);
	}
}

static void *read_until_signalled(void *cq)
{
	assert_returns(fi_cq_sread(cq, &(struct fi_cq_err_entry){ 0 }, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

static void waits_end_by_timeout_or_signal(void)
{
	struct fi_cq_err_entry entry;
	pthread_t thread;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .counters = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC });
	pair_write(&p, 0, 8);
	for (int timeout = 0; timeout <= 3; timeout += 3) {
		assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, timeout), -FI_EAGAIN);
		assert_returns(fi_cntr_wait(p.origin.writes, 2, timeout), -FI_ETIMEDOUT);
	}
	/* The signal comes before the wait in one round, and during it in the other. */
	for (unsigned int pause = 0; pause <= 5; pause += 5) {
		assert_int_equal(
			pthread_create(&thread, NULL, read_until_signalled, p.origin.tx_cq), 0);
		sleep_ms(pause);
		assert_ok(fi_cq_signal(p.origin.tx_cq));
		assert_int_equal(pthread_join(thread, NULL), 0);
	}
	assert_pair_works(&p);
	pair_close(&p);
}

struct reader {
	pthread_t thread;
	_Atomic pid_t tid;
	struct fid_cq *cq;
};

static void *note_and_read(void *arg)
{
	struct reader *reader = arg;

	reader->tid = gettid();
	return read_until_signalled(reader->cq);
}

static void await_sleep(const struct reader *reader)
{
	while (!reader->tid || !thread_sleeps(reader->tid))
		sleep_ms(1);
}

static void signal_ends_every_wait(void)
{
	struct reader readers[3] = { 0 };
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	for (size_t i = 0; i < COUNT_OF(readers); i++) {
		readers[i].cq = p.origin.tx_cq;
		assert_int_equal(
			pthread_create(&readers[i].thread, NULL, note_and_read, &readers[i]), 0);
		await_sleep(&readers[i]);
	}
	assert_ok(fi_cq_signal(p.origin.tx_cq));
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		assert_int_equal(pthread_join(readers[i].thread, NULL), 0);
	pair_close(&p);
}

/* With automatic progress the failure is often there before the wait begins. */
static void counter_wait_reports_an_earlier_failure_once(void)
{
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .counters = FI_WRITE });
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, ~p.key, &p));
	await_entry(&p.origin, &p, FI_ENOKEY);
	assert_returns(fi_cntr_wait(p.origin.writes, 1, -1), -FI_EAVAIL);
	assert_returns(fi_cntr_wait(p.origin.writes, 1, 0), -FI_ETIMEDOUT);
	pair_write(&p, 0, 8);
	assert_ok(fi_cntr_wait(p.origin.writes, 1, -1));
	pair_close(&p);
}

static void manual_progress_is_automatic_too(void)
{
	struct pair p;

	pair_open(&p, LARGE,
		  &(struct node_opts){ .progress = FI_PROGRESS_MANUAL,
				       .threading = FI_THREAD_DOMAIN });
	assert_pair_works(&p);
	pair_write(&p, 0, LARGE);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(every_cq_format),
		TEST(counters_tick_once_a_call),
		TEST(selective_completion_needs_the_flag),
		TEST(op_flags_apply_to_calls_without_flags),
		TEST(counter_alone_drives_many_operations),
		TEST(endpoint_counts_remote_accesses),
		TEST(region_counts_what_changes_it),
		TEST(region_counts_each_range),
		TEST(full_target_cq_loses_nothing),
		REMOTE_TEST(sleeping_target_is_woken),
		TEST(waits_end_by_timeout_or_signal),
		TEST(signal_ends_every_wait),
		TEST(counter_wait_reports_an_earlier_failure_once),
		TEST(manual_progress_is_automatic_too),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
