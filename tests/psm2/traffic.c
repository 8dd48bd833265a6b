/* SPDX-License-Identifier: MIT */
/* Packets, chunks, credits and doorbells, between processes, domains and endpoints. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"

/* Of libpsm2's shared-memory device, and what ptrma makes of it. */
#define PACKET ((size_t)8128)
#define CHUNK (8 * PACKET)
#define INLINE_MAX (8 * KIB)

/* Long enough to catch a timer that ticks once a second. */
#define IDLE_MS 1100

static void small_goes_by_message_and_large_by_queue(void)
{
	/* A write's frame has 36 bytes beside its data, and a read's reply 20. */
	static const size_t edges[] = { PACKET - 36, PACKET - 20, INLINE_MAX, 2 * PACKET,
					4 * PACKET,  CHUNK,	  9 * CHUNK,  MIB };
	uint64_t large = 0, small = 0;
	struct pair p;

	pair_open(&p, MIB + 8, NULL);
	for (size_t i = 0; i < COUNT_OF(edges); i++) {
		for (size_t len = edges[i] - 1; len <= edges[i] + 1; len++) {
			pair_write(&p, 3, len);
			pair_read(&p, 1, len);
			*(len > INLINE_MAX ? &large : &small) += 2;
		}
	}
	assert_int_equal(ops_on(&p.origin, "psm2", "am"), small);
	assert_int_equal(ops_on(&p.origin, "psm2", "mq"), large);
	pair_close(&p);
}

/* Held back by a stopped target, they gather, and a packet ends at every place in a frame. */
static void frames_are_cut_anywhere(void)
{
	size_t count = 48, each = PACKET - 36 - 1;
	uint8_t *buf = random_buffer(count * each);
	struct pair p;

	pair_open(&p, count * each, NULL);
	assert_pair_works(&p);
	peer_stop(&p.target);
	for (size_t i = 0; i < count; i++)
		assert_ok(
			fi_write(p.ep, buf + i * each, each, NULL, p.addr, i * each, p.key, NULL));
	peer_continue(&p.target);
	await(&p.origin, count);
	memcpy(p.model, buf, count * each);
	free(buf);
	pair_close(&p);
}

static uint64_t switches_of(pid_t pid)
{
	pid_t tid = 0;

	assert_int_equal(named_threads(pid, &tid, 1), 1);
	return thread_status(tid, "voluntary_ctxt_switches", 10) +
	       thread_status(tid, "nonvoluntary_ctxt_switches", 10);
}

static uint64_t activity(struct pair *p)
{
	return stat_of(&p->origin, "wakeups") + switches_of(getpid()) +
	       stat_of_peer(&p->target, "wakeups") + switches_of(p->target.pid);
}

/* Threads on a busy machine may take any time to settle; those that never do meet the watchdog. */
static void idle_processes_do_not_wake(void)
{
	uint64_t before;
	struct pair p;

	pair_open(&p, MIB, NULL);
	for (int polling = 1; polling >= 0; polling--) {
		peer_poll(&p.target, polling);
		for (int i = 0; i < 100; i++)
			assert_pair_works(&p);
		pair_write(&p, 0, MIB);
		pair_read(&p, 0, MIB);
	}
	do {
		sleep_ms(30);
		before = activity(&p);
		sleep_ms(IDLE_MS);
	} while (activity(&p) != before);

	before = stat_of(&p.origin, "doorbells");
	assert_pair_works(&p);
	assert_true(stat_of(&p.origin, "doorbells") > before);
	pair_close(&p);
}

/* The target needs a CPU of its own for that, which a busy machine gives it only now and then. */
static void polling_target_needs_no_doorbell(void)
{
	uint64_t before;
	struct pair p;

	pair_open(&p, 8, NULL);
	peer_poll(&p.target, true);
	do {
		before = stat_of(&p.origin, "doorbells");
		assert_pair_works(&p);
	} while (stat_of(&p.origin, "doorbells") != before);
	pair_close(&p);
}

static void do_poll_for_a_while(struct node *node, void *polls)
{
	for (size_t i = 0; i < *(size_t *)polls; i++)
		assert_cq_empty(node->tx_cq);
}

/* Operations leave without a doorbell just as the target stops polling, at ever other moments. */
static void target_that_stops_polling_misses_nothing(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	for (int round = 0; round < 200; round++) {
		size_t polls = 200 + random_u64() % 2000;

		peer_start(&p.target, do_poll_for_a_while, &polls, sizeof(polls));
		for (int i = 0; i < 10; i++)
			assert_pair_works(&p);
		peer_finish(&p.target, &polls, sizeof(polls));
	}
	pair_close(&p);
}

#define SENDERS 12
#define FLOOD_WRITES 64

struct flood {
	struct name target;
	uint64_t key;
	size_t offset;
	fi_addr_t addr;
};

static void do_flood(struct node *node, void *arg)
{
	static uint8_t ones[FLOOD_WRITES * INLINE_MAX];
	const struct flood *flood = arg;

	memset(ones, 1, sizeof(ones));
	for (size_t i = 0; i < FLOOD_WRITES; i++)
		assert_ok(fi_write(node->ep, ones, i % 2 ? sizeof(ones) : INLINE_MAX, NULL,
				   flood->addr, flood->offset, flood->key, NULL));
}

static void do_await_flood(struct node *node, void *arg)
{
	await(node, FLOOD_WRITES);
}

static void do_first_flood(struct node *node, void *arg)
{
	struct flood *flood = arg;

	flood->addr = node_insert(node, &flood->target);
	do_flood(node, flood);
	do_await_flood(node, NULL);
}

/*
 * Together they have far more than the target's queue holds, and past it a call would never return.
 * Afterwards they go round that queue many times, while some are preempted in the middle of a send.
 */
static void many_senders_never_spin_on_a_stopped_target(void)
{
	const size_t each = FLOOD_WRITES * INLINE_MAX;
	struct flood floods[SENDERS];
	struct peer senders[SENDERS];
	struct pair p;

	for (size_t i = 0; i < SENDERS; i++)
		peer_fork(&senders[i]);
	pair_open(&p, SENDERS * each, NULL);
	for (size_t i = 0; i < SENDERS; i++) {
		floods[i] = (struct flood){ p.target.name, p.key, i * each, 0 };
		peer_open(&senders[i], NULL);
		peer_call(&senders[i], do_first_flood, &floods[i], sizeof(floods[i]));
	}
	region_zero(&p.region);
	peer_stop(&p.target);
	for (size_t i = 0; i < SENDERS; i++)
		peer_call(&senders[i], do_flood, &floods[i], sizeof(floods[i]));
	peer_continue(&p.target);
	for (size_t i = 0; i < SENDERS; i++) {
		peer_call(&senders[i], do_await_flood, NULL, 0);
		peer_exit(&senders[i]);
	}
	memset(p.model, 1, SENDERS * each);
	assert_pair_works(&p);
	pair_close(&p);
}

#define DOMAINS 3
#define ROUNDS 100
#define WORDS (32 * KIB / 8)
#define KEY 7

/* A domain with a thread that adds to every other one's memory and to a remote target's. */
struct resident {
	struct node node;
	struct fid_mr *mr;
	uint64_t words[WORDS];
	fi_addr_t others[DOMAINS - 1], remote;
	uint64_t remote_key;
	pthread_t thread;
};

static void add_and_read(struct node *node, fi_addr_t addr, uint64_t key, uint64_t at_least)
{
	uint64_t one = 1, words[WORDS];

	assert_ok(fi_atomic(node->ep, &one, 1, NULL, addr, 0, key, FI_UINT64, FI_SUM, NULL));
	assert_ok(fi_read(node->ep, words, sizeof(words) - 8, NULL, addr, 8, key, NULL));
	await(node, 2);
	for (size_t i = 0; i < WORDS - 1; i++)
		assert_int_equal(words[i], i + 1);
	assert_ok(fi_fetch_atomic(node->ep, NULL, 1, NULL, words, NULL, addr, 0, key, FI_UINT64,
				  FI_ATOMIC_READ, NULL));
	await(node, 1);
	assert_true(words[0] >= at_least);
}

static void *visit_all(void *arg)
{
	struct resident *me = arg;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		for (size_t i = 0; i < COUNT_OF(me->others); i++)
			add_and_read(&me->node, me->others[i], KEY, round);
		add_and_read(&me->node, me->remote, me->remote_key, round);
	}
	return NULL;
}

static void domains_share_the_one_endpoint(void)
{
	static struct resident residents[DOMAINS];
	struct pair p;

	pair_open(&p, sizeof(residents[0].words), NULL);
	for (struct resident *r = residents; r < residents + DOMAINS; r++) {
		for (size_t i = 0; i < WORDS; i++)
			r->words[i] = i;
		node_open(&r->node, NULL);
		assert_ok(fi_mr_reg(r->node.domain, r->words, sizeof(r->words),
				    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &r->mr, NULL));
	}
	memcpy(p.model, residents[0].words, sizeof(residents[0].words));
	region_store(&p.region);
	for (size_t d = 0; d < DOMAINS; d++) {
		struct resident *r = &residents[d];

		for (size_t i = 0; i < COUNT_OF(r->others); i++)
			r->others[i] =
				node_insert(&r->node, &residents[(d + 1 + i) % DOMAINS].node.name);
		r->remote = node_insert(&r->node, &p.target.name);
		r->remote_key = p.key;
		assert_int_equal(pthread_create(&r->thread, NULL, visit_all, r), 0);
	}
	for (size_t d = 0; d < DOMAINS; d++)
		pthread_join(residents[d].thread, NULL);
	for (struct resident *r = residents; r < residents + DOMAINS; r++) {
		assert_int_equal(ops_on(&r->node, "psm2", "am"), 2 * DOMAINS * ROUNDS);
		assert_int_equal(ops_on(&r->node, "psm2", "mq"), DOMAINS * ROUNDS);
		assert_ok(fi_close(&r->mr->fid));
		node_close(&r->node);
		assert_int_equal(r->words[0], (DOMAINS - 1) * ROUNDS);
	}
	add_u64(p.model, DOMAINS * ROUNDS);
	assert_pair_works(&p);
	pair_close(&p);
}

static void endpoints_of_one_domain_come_and_go(void)
{
	static uint8_t own[CHUNK + 1];
	uint8_t *buf = random_buffer(sizeof(own));
	struct fid_mr *mr;
	struct pair p;
	fi_addr_t first;

	pair_open(&p, sizeof(own), NULL);
	assert_ok(fi_mr_reg(p.origin.domain, own, sizeof(own), FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			    NULL));
	first = node_insert(&p.origin, &p.origin.name);
	for (int round = 0; round < 10; round++) {
		struct node second = p.origin;

		assert_ok(fi_endpoint(second.domain, second.info, &second.ep, NULL));
		assert_ok(fi_ep_bind(second.ep, &second.av->fid, 0));
		assert_ok(fi_ep_bind(second.ep, &second.tx_cq->fid, FI_TRANSMIT | FI_RECV));
		assert_ok(fi_enable(second.ep));
		random_fill(buf, sizeof(own));
		assert_ok(fi_write(second.ep, buf, sizeof(own), NULL, first, 0, KEY, NULL));
		assert_ok(fi_write(second.ep, buf, sizeof(own), NULL, p.addr, 0, p.key, NULL));
		await(&second, 2);
		assert_bytes(own, buf, sizeof(own));
		memcpy(p.model, buf, sizeof(own));
		assert_int_equal(ops_on(&second, "psm2", "mq"), 2);
		assert_ok(fi_close(&second.ep->fid));
		pair_read(&p, 0, sizeof(own));
	}
	assert_ok(fi_close(&mr->fid));
	free(buf);
	pair_close(&p);
}

static void unreadable_source_is_an_error(void)
{
	void *unreadable = mmap(NULL, CHUNK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct pair p;

	assert_true(unreadable != MAP_FAILED);
	pair_open(&p, CHUNK, NULL);
	assert_pair_works(&p);
	assert_ok(fi_write(p.ep, unreadable, CHUNK, NULL, p.addr, 0, p.key, unreadable));
	await_entry(&p.origin, unreadable, FI_EFAULT);
	assert_ok(fi_read(p.ep, unreadable, CHUNK, NULL, p.addr, 0, p.key, unreadable));
	await_entry(&p.origin, unreadable, FI_EFAULT);
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(small_goes_by_message_and_large_by_queue),
		TEST(frames_are_cut_anywhere),
		TEST(idle_processes_do_not_wake),
		TEST(polling_target_needs_no_doorbell),
		TEST(target_that_stops_polling_misses_nothing),
		TEST(many_senders_never_spin_on_a_stopped_target),
		TEST(domains_share_the_one_endpoint),
		TEST(endpoints_of_one_domain_come_and_go),
		TEST(unreadable_source_is_an_error),
	};

	setenv("PTRMA_TEST_LINK", "psm2", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
