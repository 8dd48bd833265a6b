/* SPDX-License-Identifier: MIT */
/* Two endpoints that connect to each other at once keep one socket: on shm, and mostly on tcp. */
#include <stdlib.h>
#include <string.h>

#include "../support/calls.h"
#include "../support/hooks.h"
#include "../support/process.h"

#define BURST 8

/* From docs/protocol.md. */
#define TCP_PREFIX 4
#define TYPE_INTRODUCTION 0x41
#define INTRODUCTION_SIZE 104

/* Ranks 1 and 2 connect to each other, and rank 0 directs them. */
#define OTHER (3 - me.rank)

static uint64_t tickets[2 * BURST];
static size_t descriptors;

static void post_sums(size_t index, uint64_t *results)
{
	static const uint64_t one = 1;

	for (size_t i = 0; i < BURST; i++)
		assert_ok(fi_fetch_atomic(me.node->ep, &one, 1, NULL, &results[i], NULL, OTHER,
					  8 * index, KEY, FI_UINT64, FI_SUM, NULL));
}

/* Some wait for the connection alone, and some for a lock too. */
static void post_all(void)
{
	post_sums(0, tickets);
	assert_ok(fi_ptrma_lock(WIN, OTHER, EXCLUSIVE, NULL));
	post_sums(0, tickets + BURST);
	assert_ok(fi_ptrma_unlock(WIN, OTHER, ASYNC, tickets));
}

static void finish_all(void)
{
	await_entry(me.node, tickets, 0);
	for (size_t i = 0; i < COUNT_OF(tickets); i++)
		assert_int_equal(tickets[i], i);
	/* The lock is free, and nobody has taken the end of a socket for its holder's death. */
	assert_ok(fi_ptrma_lock(WIN, OTHER, EXCLUSIVE, NULL));
	assert_int_equal(read_word(OTHER, 0), COUNT_OF(tickets));
	assert_ok(fi_ptrma_unlock(WIN, OTHER, 0, NULL));
	assert_ok(fi_ptrma_flush_all(WIN, 0, NULL));
}

static void race(void)
{
	team_barrier();
	if (me.rank)
		post_all();
}

static void note_descriptors(void)
{
	descriptors = descriptor_count();
}

/* The spare socket may take a moment to close. On shm it is sure to. */
static void count_sockets(void)
{
	const int patience = on_link == NETWORK ? 20 : 5000;

	for (int tries = 0; tries < patience && descriptor_count() > descriptors + 1; tries++)
		sleep_ms(1);
	board[me.rank] = descriptor_count() - descriptors;
}

/* Each posts while the other is stopped, so neither handshake can end before both have begun. */
static void cross(void)
{
	peer_stop(member(2));
	run_in(1, post_all);
	peer_stop(member(1));
	peer_continue(member(2));
	run_in(2, post_all);
	peer_continue(member(1));
}

static void fence(void)
{
	assert_ok(fi_ptrma_fence(WIN, NOSUCCEED, NULL));
}

static bool leaves_one_socket(bool crossed)
{
	bool one;

	team_open(3, &(struct team_opts){ .cold = true, .flags = FI_PTRMA_RELAXED });
	team_run(3, note_descriptors);
	if (crossed)
		cross();
	else
		team_run(3, race);
	for (size_t rank = 1; rank <= 2; rank++)
		run_in(rank, finish_all);
	for (size_t rank = 1; rank <= 2; rank++)
		run_in(rank, count_sockets);
	one = board[1] == 1 && board[2] == 1;
	/* The members still count each other in. */
	team_run(3, fence);
	team_close();
	return one;
}

static void all_completes_in_order_and_one_socket_remains(void)
{
	const size_t rounds = test_rounds(scaled(16, 8));
	size_t shared = 0;

	if (strcmp(config_of_network()->link, "tcp"))
		skip_test("it counts sockets");
	on_link = NETWORK;
	for (size_t round = 0; round < rounds; round++) {
		shared += leaves_one_socket(true);
		leaves_one_socket(false);
	}
	/* An endpoint waits only a moment for its peer, which on a busy host may not be running. */
	assert_in_range(shared, rounds / 4, rounds);
}

static void shm_always_keeps_one_socket(void)
{
	on_link = PRIVATE;
	for (size_t round = 0; round < test_rounds(scaled(16, 4)); round++)
		assert_true(leaves_one_socket(round % 2));
}

static hook_fn *real_send;
static struct introduction {
	uint8_t bytes[INTRODUCTION_SIZE];
	bool known;
	unsigned int replays;
} introduction;

/* Records the first introduction, or sends a recorded one in its place. */
static long send_introduction(long fd, long buf, long len, long flags, long e, long f)
{
	uint8_t *frame = (uint8_t *)buf + TCP_PREFIX;

	if (len >= TCP_PREFIX + INTRODUCTION_SIZE && *frame == TYPE_INTRODUCTION) {
		if (introduction.known)
			memcpy(frame, introduction.bytes, INTRODUCTION_SIZE);
		else
			memcpy(introduction.bytes, frame, INTRODUCTION_SIZE);
		introduction.replays += introduction.known;
		introduction.known = true;
	}
	return real_send(fd, buf, len, flags, e, f);
}

static void do_hook_send(struct node *node, void *arg)
{
	assert_true(hook_provider("send", send_introduction, &real_send));
}

struct visit {
	struct name name;
	uint64_t key;
	struct introduction introduction;
};

static void do_visit(struct node *node, void *arg)
{
	struct visit *visit = arg;
	uint64_t word;

	introduction = visit->introduction;
	assert_ok(fi_read(node->ep, &word, 8, NULL, node_insert(node, &visit->name), 0, visit->key,
			  NULL));
	await(node, 1);
	visit->introduction = introduction;
}

/* The pretender repeats the target's introduction while the origin is connecting to the target. */
static void a_claim_without_proof_takes_nothing_over(void)
{
	struct region decoy, own = { .len = 8 };
	struct peer pretender, origin;
	const uint64_t word = 42;
	struct visit visit;
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&p.target);
	peer_fork(&pretender);
	peer_call(&p.target, do_hook_send, NULL, 0);
	peer_call(&pretender, do_hook_send, NULL, 0);
	peer_open(&p.target, NULL);
	peer_open(&pretender, NULL);
	pair_join(&p, 8, NULL);
	peer_wrap(&origin, &p.origin);
	decoy = (struct region){ .len = 8, .keyed = true, .key = p.key };
	region_open(&decoy, &pretender);
	region_open(&own, &origin);

	visit = (struct visit){ pretender.name, .key = decoy.key };
	peer_call(&p.target, do_visit, &visit, sizeof(visit));
	assert_true(visit.introduction.known);

	peer_stop(&p.target);
	assert_ok(fi_write(p.ep, &word, 8, NULL, p.addr, 0, p.key, NULL));
	visit.name = p.origin.name;
	visit.key = own.key;
	peer_call(&pretender, do_visit, &visit, sizeof(visit));
	assert_int_equal(visit.introduction.replays, 1);
	assert_cq_empty(p.origin.tx_cq);
	peer_continue(&p.target);
	await(&p.origin, 1);
	memcpy(p.model, &word, 8);

	region_close(&decoy);
	peer_exit(&pretender);
	assert_pair_works(&p);
	region_close(&own);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(all_completes_in_order_and_one_socket_remains),
		TEST(shm_always_keeps_one_socket),
		TEST(a_claim_without_proof_takes_nothing_over),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
