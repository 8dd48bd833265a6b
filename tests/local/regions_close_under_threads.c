/* SPDX-License-Identifier: MIT */
/* Closed means closed, while several threads access the region and its memory is used again. */
#include <stdlib.h>
#include <string.h>

#include "../support/traffic.h"

#define THREADS 4
#define MANY_THREADS 40
#define KEY ((uint64_t)100)
#define UNUSED_KEY ((uint64_t)99)
#define FILL 0xee
#define HUNT_MS 80
/* Longer than an owner waits before it tells its peers to unmap. */
#define NOTICE_MS 130

enum owner {
	OTHER_PROCESS,
	OTHER_DOMAIN,
	SAME_ENDPOINT
};

/* The owner's memory. This travels to the owner with each call. */
struct memory_state {
	bool mapped;
	size_t threads, len;
	uint64_t key;
	uint8_t *block;
	struct fid_mr *mr;

	/* The next allocation, where the block was before. Nobody may touch it. */
	uint8_t *next;
	struct fid_mr *next_mr;
};

struct fixture {
	struct contexts origin;
	struct node other_domain;
	struct peer owner;
	struct memory_state memory;
	struct traffic traffic;
};

static void assert_filled(const uint8_t *bytes, size_t len, uint8_t value)
{
	if (bytes[0] != value || memcmp(bytes, bytes + 1, len - 1) != 0)
		fail_test("memory changed that no open region covers");
}

static uint8_t *allocate(struct node *node, const struct memory_state *m)
{
	void *block = NULL;

	if (m->mapped)
		assert_ok(fi_ptrma_mem_alloc(node->domain, m->len, &block));
	else
		block = calloc(1, m->len);
	if (!block)
		fail_test("no memory for a region");
	assert_filled(block, m->len, 0);
	return block;
}

static void check_and_free(struct node *node, const struct memory_state *m, uint8_t *block)
{
	assert_filled(block, m->len, FILL);
	if (m->mapped)
		assert_ok(fi_ptrma_mem_free(node->domain, block));
	else
		free(block);
}

static struct fid_mr *register_as(struct node *node, void *block, size_t len, uint64_t key)
{
	struct fid_mr *mr = NULL;

	assert_ok(fi_mr_reg(node->domain, block, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0,
			    &mr, NULL));
	return mr;
}

static void do_open(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	m->block = allocate(node, m);
	m->mr = register_as(node, m->block, m->len, m->key);
}

static void do_close(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	assert_ok(fi_close(&m->mr->fid));
	assert_all_wrote(m->block, m->threads);
	memset(m->block, FILL, m->len);
}

static void do_free(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	check_and_free(node, m, m->block);
}

/* In one call, so that some threads never meet the closed key. */
static void do_replace_in_place(struct node *node, void *arg)
{
	do_close(node, arg);
	do_free(node, arg);
	do_open(node, arg);
}

static void do_replace_elsewhere(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	do_close(node, m);
	do_free(node, m);
	m->next = allocate(node, m);
	memset(m->next, FILL, m->len);
	m->next_mr = register_as(node, m->next, m->len, UNUSED_KEY);
	do_open(node, m);
}

static void do_free_next(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	assert_ok(fi_close(&m->next_mr->fid));
	check_and_free(node, m, m->next);
}

static void at_owner(struct fixture *f, peer_fn *fn)
{
	peer_call(&f->owner, fn, &f->memory, sizeof(f->memory));
}

static void fixture_open(struct fixture *f, enum owner owner, enum config_id path,
			 enum sharing sharing, size_t threads)
{
	*f = (struct fixture){ .memory = { .mapped = path == CONFIG_MAPPED,
					   .threads = threads,
					   .len = threads * sizeof(struct part),
					   .key = KEY },
			       .traffic = { .key = KEY, .errors = { FI_ENOKEY } } };
	config_use(&configs[path]);
	if (owner == OTHER_PROCESS) {
		peer_fork(&f->owner);
		peer_open(&f->owner, NULL);
	} else if (owner == OTHER_DOMAIN) {
		node_open(&f->other_domain, NULL);
		peer_wrap(&f->owner, &f->other_domain);
	}
	contexts_open(&f->origin, sharing, threads, NULL);
	if (owner == SAME_ENDPOINT)
		peer_wrap(&f->owner, &f->origin.node);
	at_owner(f, do_open);
	f->traffic.origin = &f->origin;
	f->traffic.addr = node_insert(&f->origin.node, &f->owner.name);
	traffic_start(&f->traffic);
}

static void close_region(struct fixture *f)
{
	traffic_expect(&f->traffic, EITHER);
	at_owner(f, do_close);
	traffic_expect(&f->traffic, FAILURE);
	at_owner(f, do_free);
}

static void fixture_close(struct fixture *f)
{
	const struct config *route =
		f->owner.local == &f->origin.node ? &configs[CONFIG_SELF] : config;

	traffic_stop(&f->traffic, route->link, route->paths);
	contexts_close(&f->origin);
	node_close(&f->other_domain);
	peer_exit(&f->owner);
}

enum change {
	SAME_KEY_IN_PLACE,
	SAME_KEY_ELSEWHERE,
	OTHER_KEY_IN_PLACE,
	CLOSED_FOR_A_WHILE,
	CHANGES
};

static void change_region(struct fixture *f, enum change change)
{
	if (change == CLOSED_FOR_A_WHILE)
		close_region(f);
	traffic_expect(&f->traffic, EITHER);
	f->memory.key += change == OTHER_KEY_IN_PLACE;
	if (change == CLOSED_FOR_A_WHILE)
		at_owner(f, do_open);
	else
		at_owner(f,
			 change == SAME_KEY_ELSEWHERE ? do_replace_elsewhere : do_replace_in_place);
	f->traffic.key = f->memory.key;
	traffic_expect(&f->traffic, SUCCESS);
	if (change == SAME_KEY_ELSEWHERE)
		at_owner(f, do_free_next);
}

static void check_changes(enum owner owner, enum config_id path, size_t threads)
{
	for (enum sharing sharing = ONE_ENDPOINT; sharing <= OWN_CONTEXTS; sharing++) {
		struct fixture f;

		fixture_open(&f, owner, path, sharing, threads);
		traffic_expect(&f.traffic, SUCCESS);
		for (size_t round = 0; keep_hunting(round, CHANGES, HUNT_MS); round++)
			change_region(&f, round % CHANGES);
		close_region(&f);
		fixture_close(&f);
	}
}

static void mapped_memory_of_another_process(void)
{
	check_changes(OTHER_PROCESS, CONFIG_MAPPED, THREADS);
}

static void private_memory_of_another_process(void)
{
	check_changes(OTHER_PROCESS, CONFIG_COPY, THREADS);
}

static void mapped_memory_of_another_domain(void)
{
	check_changes(OTHER_DOMAIN, CONFIG_MAPPED, THREADS);
}

static void private_memory_of_another_domain(void)
{
	check_changes(OTHER_DOMAIN, CONFIG_COPY, THREADS);
}

static void own_mapped_memory(void)
{
	check_changes(SAME_ENDPOINT, CONFIG_MAPPED, THREADS);
}

static void own_private_memory(void)
{
	check_changes(SAME_ENDPOINT, CONFIG_COPY, THREADS);
}

static void many_threads_on_another_process(void)
{
	check_changes(OTHER_PROCESS, CONFIG_MAPPED, MANY_THREADS);
}

static void many_threads_on_own_memory(void)
{
	check_changes(SAME_ENDPOINT, CONFIG_MAPPED, MANY_THREADS);
}

static void do_register_again(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	m->next_mr = register_as(node, m->block, m->len, UNUSED_KEY);
}

static void do_close_second(struct node *node, void *arg)
{
	struct memory_state *m = arg;

	assert_ok(fi_close(&m->next_mr->fid));
}

/* The origin maps the block for a second region on it, which closes while the first is in use. */
static void check_notice(enum owner owner, enum sharing sharing)
{
	struct fi_cq_err_entry entry;
	struct fixture f;
	uint64_t word;

	fixture_open(&f, owner, CONFIG_MAPPED, sharing, THREADS);
	at_owner(&f, do_register_again);
	assert_ok(fi_read(f.origin.tx[0].ep, &word, 8, NULL, f.traffic.addr, 0, UNUSED_KEY, NULL));
	assert_ok(-cq_next(f.origin.tx[0].cq, &entry));
	traffic_expect(&f.traffic, SUCCESS);
	at_owner(&f, do_close_second);
	sleep_ms(NOTICE_MS);
	traffic_expect(&f.traffic, SUCCESS);

	close_region(&f);
	sleep_ms(NOTICE_MS);
	traffic_expect(&f.traffic, FAILURE);
	fixture_close(&f);
}

static void another_process_has_its_block_unmapped(void)
{
	check_notice(OTHER_PROCESS, ONE_ENDPOINT);
}

static void another_domain_has_its_block_unmapped(void)
{
	check_notice(OTHER_DOMAIN, OWN_CONTEXTS);
}

/* An origin that closes its own window unmaps the peers' blocks with that key at once. */
static void own_window_closes_under_the_threads(void)
{
	fi_addr_t self;
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = KEY, .members = &self, .count = 1
	};
	struct fixture f;

	fixture_open(&f, OTHER_PROCESS, CONFIG_MAPPED, ONE_ENDPOINT, THREADS);
	self = node_insert(&f.origin.node, &f.origin.node.name);
	traffic_expect(&f.traffic, SUCCESS);
	for (size_t round = 0; keep_hunting(round, 10, HUNT_MS); round++) {
		struct fid_ptrma_win *win = NULL;

		assert_ok(fi_ptrma_win_open(f.origin.node.ep, &attr, &win, NULL));
		nap();
		assert_ok(fi_close(&win->fid));
	}
	close_region(&f);
	fixture_close(&f);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(mapped_memory_of_another_process),
		TEST(private_memory_of_another_process),
		TEST(mapped_memory_of_another_domain),
		TEST(private_memory_of_another_domain),
		TEST(own_mapped_memory),
		TEST(own_private_memory),
		TEST(many_threads_on_another_process),
		TEST(many_threads_on_own_memory),
		TEST(another_process_has_its_block_unmapped),
		TEST(another_domain_has_its_block_unmapped),
		TEST(own_window_closes_under_the_threads),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
