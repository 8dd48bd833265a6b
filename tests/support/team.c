/* SPDX-License-Identifier: MIT */
#include "team.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BOARD_WORDS 64

struct shared {
	pthread_barrier_t barrier;
	_Atomic uint64_t board[BOARD_WORDS];
	struct name names[MAX_MEMBERS];
};

struct task {
	void (*fn)(void);
	size_t window;
};

struct query {
	const char *name; /* NULL: count rows. Literals lie at one address in every member. */
	struct rows rows;
	size_t window, index;
	uint64_t value;
};

struct member me;
size_t team_size;
fi_addr_t target;
_Thread_local size_t window;
_Atomic uint64_t *board;

static struct team_opts options;
static struct shared *shared;
static struct peer peers[MAX_MEMBERS];
static void *heap[MAX_WINDOWS];

struct peer *member(size_t rank)
{
	return &peers[rank];
}

static void do_task(struct node *node, void *arg)
{
	const struct task *task = arg;

	window = task->window;
	task->fn();
}

void run_in(size_t rank, void (*fn)(void))
{
	struct task task = { fn, window };

	peer_call(&peers[rank], do_task, &task, sizeof(task));
}

void team_run(size_t count, void (*fn)(void))
{
	struct task task = { fn, window };

	/* Rank 0 runs it on the spot, and so comes last. */
	for (size_t rank = count; rank--;)
		peer_start(&peers[rank], do_task, &task, sizeof(task));
	for (size_t rank = 0; rank < count; rank++)
		peer_finish(&peers[rank], &task, sizeof(task));
}

void team_barrier(void)
{
	pthread_barrier_wait(&shared->barrier);
}

static bool has_only_network(size_t rank)
{
	return on_link == NETWORK || (on_link == MIXED && rank % 2 && rank != target);
}

static void open_window(size_t number)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = KEY + number,
					  .len = 8 * WORDS,
					  .flags = options.flags,
					  .timeout_ms = me.rank ? 0 : options.timeout_ms };

	if (!config->mapped)
		attr.base = heap[number] = calloc(WORDS, 8);
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &me.wins[number], NULL));
	me.words[number] = fi_ptrma_win_base(me.wins[number]);
	if (attr.base)
		assert_ptr_equal(me.words[number], attr.base);
}

static void do_join(struct node *node, void *rank)
{
	me.rank = *(size_t *)rank;
	me.node = node;
	setenv("FI_PTRMA_IFACE", "lo", 1);
	if (has_only_network(me.rank))
		setenv("FI_PTRMA_LINKS", config_of_network()->link, 1);
	node_open(node, &options.node);
	shared->names[me.rank] = node->name;
	team_barrier();
	for (size_t i = 0; i < team_size; i++)
		assert_int_equal(node_insert(node, &shared->names[i]), i);
	for (size_t i = 0; i < options.windows; i++)
		open_window(i);
}

static void touch_target(void)
{
	assert_int_equal(read_word(target, 0), 0);
	assert_ok(fi_ptrma_lock(WIN, target, SHARED, NULL));
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

static void share(void)
{
	pthread_barrierattr_t attr;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_true(shared != MAP_FAILED);
	board = shared->board;
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	assert_int_equal(pthread_barrier_init(&shared->barrier, &attr, team_size), 0);
	pthread_barrierattr_destroy(&attr);
}

void team_open(size_t size, const struct team_opts *opts)
{
	static struct node node;

	assert_in_range(size, 1, MAX_MEMBERS);
	config_use(link_config(on_link));
	options = opts ? *opts : (struct team_opts){ 0 };
	options.windows += !options.windows;
	options.node.selective = !options.reporting;
	team_size = size;
	target = on_link == SELF ? 0 : size - 1;
	share();

	peer_wrap(&peers[0], &node);
	for (size_t rank = 1; rank < size; rank++)
		peer_fork(&peers[rank]);
	for (size_t rank = size; rank--;)
		peer_start(&peers[rank], do_join, &rank, sizeof(rank));
	for (size_t rank = 0, echo; rank < size; rank++)
		peer_finish(&peers[rank], &echo, sizeof(echo));
	for (size_t rank = 0; rank < size - 1 && !options.cold; rank++)
		run_in(rank, touch_target);
}

static void touch_all(void)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };

	/* A query is answered by the peer, behind whatever was sent before. */
	for (size_t rank = 0; rank < team_size; rank++) {
		read_word(rank, 0);
		assert_ok(fi_ptrma_lock_query(WIN, rank, &state));
	}
}

void team_connect(void)
{
	for (size_t rank = 0; rank < team_size; rank++)
		run_in(rank, touch_all);
}

static void leave(void)
{
	const char *link = has_only_network(me.rank) ? config_of_network()->link : config->link;
	/* One reading, since the operations of an epoch that ended locally may still complete. */
	json_t *stats = stats_read(me.node);
	const struct rows own = { .link = "self" },
			  others = { .link = link, .path = config->paths };

	assert_int_equal(stats_sum(stats, own, "count") + stats_sum(stats, others, "count"),
			 stats_sum(stats, (struct rows){ 0 }, "count"));
	json_decref(stats);
	assert_cq_empty(me.node->tx_cq);
	for (size_t i = 0; i < options.windows; i++) {
		if (me.wins[i])
			assert_ok(fi_close(&me.wins[i]->fid));
		free(heap[i]);
	}
}

void team_close(void)
{
	for (size_t rank = 0; rank < team_size; rank++) {
		if (!rank || peers[rank].pid)
			run_in(rank, leave);
	}
	node_close(me.node);
	for (size_t rank = 1; rank < team_size; rank++)
		peer_exit(&peers[rank]);
	munmap(shared, sizeof(*shared));
}

/* The progress thread's stores are ordered before this load by way of another process. */
__attribute__((no_sanitize("thread"))) static void do_peek(struct node *node, void *arg)
{
	struct query *query = arg;

	query->value = me.words[query->window][query->index];
}

uint64_t peek(size_t rank, size_t index)
{
	struct query query = { .window = window, .index = index };

	peer_call(&peers[rank], do_peek, &query, sizeof(query));
	return query.value;
}

#define UNTIL_TAKEN(call)                            \
	do {                                         \
		ssize_t ret;                         \
		while ((ret = (call)) == -FI_EAGAIN) \
			sched_yield();               \
		assert_ok(ret);                      \
	} while (0)

void put_word(fi_addr_t to, size_t index, uint64_t value)
{
	UNTIL_TAKEN(fi_inject_write(me.node->ep, &value, 8, to, 8 * index, KEY + window));
}

void put_words(fi_addr_t to, size_t index, const uint64_t *words, size_t count)
{
	UNTIL_TAKEN(
		fi_write(me.node->ep, words, 8 * count, NULL, to, 8 * index, KEY + window, NULL));
}

void get_words(fi_addr_t from, size_t index, uint64_t *words, size_t count)
{
	UNTIL_TAKEN(
		fi_read(me.node->ep, words, 8 * count, NULL, from, 8 * index, KEY + window, NULL));
}

uint64_t read_word(fi_addr_t from, size_t index)
{
	uint64_t word = UINT64_MAX;
	struct iovec local = { &word, 8 };
	struct fi_rma_iov remote = { 8 * index, 8, KEY + window };
	struct fi_msg_rma msg = { &local, NULL, 1, from, &remote, 1, &word, 0 };

	assert_ok(fi_readmsg(me.node->ep, &msg, FI_COMPLETION));
	await_entry(me.node, &word, 0);
	return word;
}

static void do_query(struct node *node, void *arg)
{
	json_t *stats = stats_read(node), *locks = json_object_get(stats, "locks");
	struct query *query = arg;

	if (!query->name)
		query->value = stats_sum(stats, query->rows, "count");
	else
		query->value = stats_number(json_object_get(locks, query->name) ? locks : stats,
					    query->name);
	json_decref(stats);
}

uint64_t figure(size_t rank, const char *name)
{
	struct query query = { .name = name };

	peer_call(&peers[rank], do_query, &query, sizeof(query));
	return query.value;
}

uint64_t operations(size_t rank, const char *link, const char *paths)
{
	struct query query = { .rows = { .link = link, .path = paths } };

	peer_call(&peers[rank], do_query, &query, sizeof(query));
	return query.value;
}

void assert_took_link(size_t rank)
{
	const char *link = "shm", *path = config->mapped ? "mapped" : "copy";

	if (rank == target) {
		link = "self";
		path = NULL;
	} else if (has_only_network(rank)) {
		link = config_of_network()->link;
		path = NULL;
	} else if (on_link == DOORBELL || (under_qemu() && !config->mapped)) {
		path = "doorbell";
	}
	/* More than the one read by which team_open() made contact. */
	if (operations(rank, link, path) < 2)
		fail_test("rank %zu did not take %s %s", rank, link, path ? path : "");
}
