/* SPDX-License-Identifier: MIT */
/* Traffic in both directions, and from several threads, at once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define VOLLEY ((size_t)120)
#define THREADS ((size_t)4)
#define ROUNDS ((size_t)150)

/* The same in every process. Message number i begins at noise[i]. */
static uint8_t noise[KIB + LARGE];

static size_t len_of(size_t number)
{
	static const size_t lens[] = { 8, LARGE, 0, EAGER_SIZE, 300, EAGER_SIZE + 1, EAGER_SIZE };

	return lens[number % COUNT_OF(lens)];
}

/* Half of the receives come late. All take any tag, so only the order pairs them. */
static void do_volley(struct node *node, void *addr)
{
	static uint8_t rooms[VOLLEY][LARGE];
	bool seen[VOLLEY] = { false };
	size_t posted = 0;

	for (size_t i = 0; i < VOLLEY; i++)
		assert_ok(fi_tsend(node->ep, noise + i, len_of(i), NULL, *(fi_addr_t *)addr, i,
				   NULL));
	for (size_t left = 2 * VOLLEY; left; left--) {
		struct fi_cq_err_entry entry;

		for (; posted < VOLLEY && posted < VOLLEY / 2 + (2 * VOLLEY - left); posted++)
			assert_ok(fi_trecv(node->ep, rooms[posted], LARGE, NULL, *(fi_addr_t *)addr,
					   0, UINT64_MAX, rooms[posted]));
		assert_ok(-cq_next(node->rx_cq, &entry));
		if (entry.flags & FI_SEND)
			continue;
		assert_in_range(entry.tag, 0, VOLLEY - 1);
		assert_false(seen[entry.tag]);
		seen[entry.tag] = true;
		assert_ptr_equal(entry.op_context, rooms[entry.tag]);
		assert_int_equal(entry.len, len_of(entry.tag));
		assert_bytes(entry.op_context, noise + entry.tag, entry.len);
	}
	assert_int_equal(sends_on(node, NULL), VOLLEY);
}

static void both_sides_connect_at_once(void)
{
	struct node_opts opts = mail_opts(&(struct node_opts){ .one_cq = true });
	struct peer sides[2];

	for (size_t i = 0; i < 2; i++)
		peer_fork(&sides[i]);
	for (int start = 0; start < 8; start++) {
		fi_addr_t addrs[2];

		for (size_t i = 0; i < 2; i++)
			peer_open(&sides[i], &opts);
		for (size_t i = 0; i < 2; i++)
			addrs[i] = peer_insert(&sides[i], &sides[!i].name);
		for (size_t i = 0; i < 2; i++)
			peer_start(&sides[i], do_volley, &addrs[i], sizeof(addrs[i]));
		for (size_t i = 0; i < 2; i++)
			peer_finish(&sides[i], &addrs[i], sizeof(addrs[i]));
		for (size_t i = 0; i < 2; i++) {
			assert_int_equal(message_stat(&sides[i], "received"), VOLLEY);
			assert_int_equal(message_stat(&sides[i], "rendezvous"), 2 * (VOLLEY / 7));
		}
		for (size_t i = 0; i < 2; i++)
			peer_close(&sides[i]);
	}
	for (size_t i = 0; i < 2; i++)
		peer_exit(&sides[i]);
}

struct worker {
	pthread_t thread;
	struct node *node;
	fi_addr_t addr;
	size_t index;
	struct exchange {
		atomic_int completions;
		size_t number;
		uint8_t room[LARGE];
	} exchanges[ROUNDS];
};

static atomic_int sends_completed;

/* Each thread takes as many entries as it causes, but they may be anyone's. */
static void take_entry(struct node *node)
{
	struct fi_cq_err_entry entry;
	struct exchange *exchange;

	assert_ok(-cq_next(node->rx_cq, &entry));
	if (entry.flags & FI_SEND) {
		atomic_fetch_add(&sends_completed, 1);
		return;
	}
	exchange = entry.op_context;
	assert_int_equal(entry.data, exchange->number);
	assert_int_equal(entry.len, len_of(exchange->number));
	assert_bytes(exchange->room, noise + exchange->number, entry.len);
	atomic_fetch_add(&exchange->completions, 1);
}

static void *exchange_on_own_tag(void *arg)
{
	struct worker *worker = arg;
	struct fid_ep *ep = worker->node->ep;

	for (size_t i = 0; i < ROUNDS; i++) {
		struct exchange *exchange = &worker->exchanges[i];
		size_t number = worker->index * ROUNDS + i;

		exchange->number = number;
		assert_ok(fi_tsenddata(ep, noise + number, len_of(number), NULL, number,
				       worker->addr, worker->index, NULL));
		assert_ok(fi_trecv(ep, exchange->room, LARGE, NULL, FI_ADDR_UNSPEC, worker->index,
				   0, exchange));
	}
	for (size_t i = 0; i < 2 * ROUNDS; i++)
		take_entry(worker->node);
	return NULL;
}

static void do_run_threads(struct node *node, void *name)
{
	static struct worker workers[THREADS];
	fi_addr_t addr = node_insert(node, name);

	for (size_t i = 0; i < THREADS; i++) {
		workers[i].node = node;
		workers[i].addr = addr;
		workers[i].index = i;
		assert_int_equal(
			pthread_create(&workers[i].thread, NULL, exchange_on_own_tag, &workers[i]),
			0);
	}
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
	for (size_t i = 0; i < THREADS * ROUNDS; i++)
		assert_int_equal(workers[i / ROUNDS].exchanges[i % ROUNDS].completions, 1);
	assert_int_equal(sends_completed, THREADS * ROUNDS);
}

static void threads_keep_their_own_order(void)
{
	struct pair p;

	mail_open(&p, &(struct node_opts){ .one_cq = true });
	peer_poll(&p.target, false);
	if (!config->self)
		peer_start(&p.target, do_run_threads, &p.origin.name, sizeof(struct name));
	do_run_threads(&p.origin, &p.target.name);
	peer_finish(&p.target, &(struct name){ 0 }, sizeof(struct name));
	mail_close(&p);
}

static void do_fill_the_queue(struct node *node, void *name)
{
	fi_addr_t addr = node_insert(node, name);

	for (size_t i = 0; i < CQ_DEPTH; i++)
		assert_ok(fi_writedata(node->ep, NULL, 0, NULL, i, addr, 0, 0, NULL));
}

static void do_empty_the_queue(struct node *node, void *arg)
{
	size_t events = 0;

	for (size_t i = 0; i < 2 * CQ_DEPTH; i++) {
		struct fi_cq_err_entry entry;

		assert_ok(-cq_next(node->rx_cq, &entry));
		if (entry.flags & FI_REMOTE_CQ_DATA)
			assert_int_equal(entry.data, events++);
	}
	assert_int_equal(events, CQ_DEPTH);
	assert_int_equal(ops_on(node, config->link, NULL), CQ_DEPTH);
}

/* Each posts while the other is stopped, so both have reserved a whole CQ before either serves. */
static void own_operations_leave_room_in_a_shared_cq(void)
{
	struct node_opts opts = { .one_cq = true, .tx_size = CQ_DEPTH };
	struct peer sides[2];

	for (size_t i = 0; i < 2; i++) {
		peer_fork(&sides[i]);
		peer_open(&sides[i], &opts);
	}
	peer_stop(&sides[1]);
	peer_call(&sides[0], do_fill_the_queue, &sides[1].name, sizeof(struct name));
	peer_stop(&sides[0]);
	peer_continue(&sides[1]);
	peer_call(&sides[1], do_fill_the_queue, &sides[0].name, sizeof(struct name));
	peer_continue(&sides[0]);
	for (size_t i = 0; i < 2; i++)
		peer_start(&sides[i], do_empty_the_queue, NULL, 0);
	for (size_t i = 0; i < 2; i++)
		peer_finish(&sides[i], NULL, 0);
	for (size_t i = 0; i < 2; i++)
		peer_exit(&sides[i]);
}

static void do_raise_flag(struct node *node, void *name)
{
	assert_ok(fi_inject_writedata(node->ep, NULL, 0, 1, node_insert(node, name), 0, 0));
}

/* The flag shares its connection with the answers, of which there is always another to send. */
static void reads_do_not_keep_the_target_from_sending(void)
{
	size_t depth = 64, len = MIB, reads = 0;
	struct fi_cq_err_entry entry;
	struct pair p;
	uint8_t *buf;

	buf = random_buffer(len);
	pair_open(&p, len, NULL);
	assert_pair_works(&p);
	for (size_t i = 0; i < depth; i++)
		assert_ok(fi_read(p.ep, buf, len, NULL, p.addr, 0, p.key, NULL));
	/* All but the first have gathered, and leave with this. */
	assert_cq_empty(p.origin.rx_cq);
	peer_call(&p.target, do_raise_flag, &p.origin.name, sizeof(struct name));
	while (fi_cq_read(p.origin.rx_cq, &entry, 1) != 1) {
		assert_in_range(reads++, 0, 4 * depth);
		await(&p.origin, 1);
		assert_ok(fi_read(p.ep, buf, len, NULL, p.addr, 0, p.key, NULL));
	}
	assert_int_equal(entry.data, 1);
	await(&p.origin, depth);
	assert_int_equal(stat_of(&p.origin, "connections"), 1);
	free(buf);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		REMOTE_RDM_TEST(both_sides_connect_at_once),
		RDM_TEST(threads_keep_their_own_order),
		REMOTE_TEST(own_operations_leave_room_in_a_shared_cq),
		REMOTE_RDM_TEST(reads_do_not_keep_the_target_from_sending),
	};

	random_fill(noise, sizeof(noise));
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
