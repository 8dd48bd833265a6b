/* SPDX-License-Identifier: MIT */
/* Under FI_THREAD_SAFE any thread may make any call on one endpoint at any time. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define THREADS ((size_t)4)
#define ROUNDS ((size_t)200)
#define SLICE (12 * KIB)

struct worker {
	pthread_t thread;
	struct pair *pair;
	size_t index;
	uint64_t tickets[ROUNDS];
	atomic_int completions[ROUNDS][3];
};

static struct worker workers[THREADS];

static void run_workers(struct pair *p, void *(*work)(void *))
{
	for (size_t i = 0; i < THREADS; i++) {
		workers[i].pair = p;
		workers[i].index = i;
		assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
}

/* Each thread takes as many entries as it has posted, but they may be anyone's. */
static void take_entries(struct worker *worker, size_t count)
{
	struct fid_cq *cq = worker->pair->origin.tx_cq;
	struct fi_cq_err_entry entry;

	while (count--) {
		assert_ok(-(worker->index ? cq_next(cq, &entry) : cq_poll(cq, &entry)));
		atomic_fetch_add((atomic_int *)entry.op_context, 1);
	}
}

static uint8_t sent[THREADS][SLICE], received[THREADS][ROUNDS][8];

static void *draw_tickets(void *arg)
{
	static const uint64_t one = 1;
	struct worker *worker = arg;
	struct pair *p = worker->pair;
	size_t slice = 8 + worker->index * SLICE;

	for (size_t i = 0; i < ROUNDS; i++) {
		size_t len = i % 8 ? 8 : SLICE - i;

		assert_ok(fi_fetch_atomic(p->ep, &one, 1, NULL, &worker->tickets[i], NULL, p->addr,
					  0, p->key, FI_UINT64, FI_SUM,
					  &worker->completions[i][0]));
		assert_ok(fi_write(p->ep, sent[worker->index] + i, len, NULL, p->addr, slice,
				   p->key, &worker->completions[i][1]));
		assert_ok(fi_read(p->ep, received[worker->index][i], 8, NULL, p->addr, slice,
				  p->key, &worker->completions[i][2]));
		memcpy(p->model + slice, sent[worker->index] + i, len);
		take_entries(worker, 3);
	}
	return NULL;
}

static void threads_share_an_endpoint(void)
{
	static bool drawn[THREADS * ROUNDS];
	struct pair p;

	pair_open(
		&p, 8 + THREADS * SLICE,
		&(struct node_opts){ .threading = FI_THREAD_SAFE, .counters = FI_READ | FI_WRITE });
	region_zero(&p.region);
	random_fill(sent, sizeof(sent));
	run_workers(&p, draw_tickets);

	for (size_t t = 0; t < THREADS; t++) {
		for (size_t i = 0; i < ROUNDS; i++) {
			uint64_t ticket = workers[t].tickets[i];

			assert_true(ticket < COUNT_OF(drawn) && !drawn[ticket]);
			drawn[ticket] = true;
			assert_bytes(received[t][i], sent[t] + i, 8);
			for (size_t k = 0; k < 3; k++)
				assert_int_equal(workers[t].completions[i][k], 1);
		}
	}
	assert_int_equal(fi_cntr_read(p.origin.writes), THREADS * ROUNDS);
	assert_int_equal(fi_cntr_read(p.origin.reads), 2 * THREADS * ROUNDS);
	add_u64(p.model, THREADS * ROUNDS);
	pair_close(&p);
}

/* The address vector grows and the region table changes under the other threads' operations. */
static void *change_objects(void *arg)
{
	static const uint64_t one = 1;
	struct worker *worker = arg;
	struct pair *p = worker->pair;

	for (size_t i = 0; i < ROUNDS; i++) {
		fi_addr_t addr = node_insert(&p->origin, &p->target.name);
		struct fid_mr *mr;

		assert_ok(fi_mr_reg(p->origin.domain, worker->tickets, sizeof(worker->tickets),
				    FI_REMOTE_READ, 0, worker->index, 0, &mr, NULL));
		assert_ok(fi_atomic(p->ep, &one, 1, NULL, i % 50 ? p->addr : addr, 0, p->key,
				    FI_UINT64, FI_SUM, &worker->completions[i][0]));
		assert_ok(fi_close(&mr->fid));
		assert_int_equal(stat_of(&p->origin, "errors"), 0);
		take_entries(worker, 1);
	}
	return NULL;
}

static void objects_change_under_traffic(void)
{
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .threading = FI_THREAD_SAFE });
	run_workers(&p, change_objects);
	add_u64(p.model, THREADS * ROUNDS);
	pair_close(&p);
}

/* A relay: each thread sleeps on the counter until its turn, so one lost wake-up stops all. */
static void *take_turns(void *arg)
{
	static const uint64_t one = 1;
	struct worker *worker = arg;
	struct pair *p = worker->pair;

	for (size_t turn = worker->index; turn < ROUNDS; turn += THREADS) {
		assert_ok(fi_cntr_wait(p->origin.writes, turn, -1));
		assert_int_equal(fi_cntr_read(p->origin.writes), turn);
		assert_ok(fi_inject_atomic(p->ep, &one, 1, p->addr, 0, p->key, FI_UINT64, FI_SUM));
	}
	return NULL;
}

static void counter_wakes_each_waiter(void)
{
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .threading = FI_THREAD_SAFE, .counters = FI_WRITE });
	run_workers(&p, take_turns);
	assert_ok(fi_cntr_wait(p.origin.writes, ROUNDS, -1));
	add_u64(p.model, ROUNDS);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(threads_share_an_endpoint),
		RDM_TEST(objects_change_under_traffic),
		TEST(counter_wakes_each_waiter),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
