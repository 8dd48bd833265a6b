/* SPDX-License-Identifier: MIT */
/* Regions come and go under traffic, and keys mean what their owner last said. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../support/pair.h"

#define IN_FLIGHT 8

struct traffic {
	struct pair *pair;
	size_t len;
	bool atomic;
	sem_t flowing;
};

static void post_traffic(struct traffic *traffic, const void *buf)
{
	struct pair *p = traffic->pair;

	if (traffic->atomic)
		assert_ok(fi_atomic(p->ep, buf, traffic->len / 8, NULL, p->addr, 0, p->key,
				    FI_UINT64, FI_SUM, NULL));
	else
		assert_ok(fi_write(p->ep, buf, traffic->len, NULL, p->addr, 0, p->key, NULL));
}

/* Keeps operations in flight until the first is refused. None after it may succeed. */
static void *send_until_refused(void *arg)
{
	struct traffic *traffic = arg;
	struct node *origin = &traffic->pair->origin;
	uint8_t *buf = random_buffer(traffic->len);
	struct fi_cq_err_entry entry;
	int err;

	for (int i = 0; i < IN_FLIGHT; i++)
		post_traffic(traffic, buf);
	for (size_t done = 1; !(err = cq_next(origin->tx_cq, &entry)); done++) {
		post_traffic(traffic, buf);
		if (done == IN_FLIGHT)
			sem_post(&traffic->flowing);
	}
	assert_int_equal(err, FI_ENOKEY);
	for (int i = 1; i < IN_FLIGHT; i++)
		await_entry(origin, NULL, FI_ENOKEY);
	free(buf);
	return NULL;
}

/* In one step at the target, to leave a late access as little time as possible to get in first. */
static void do_close_and_wipe(struct node *node, void *arg)
{
	struct region *region = arg;

	assert_ok(fi_close(&region->mr->fid));
	memset(region->base, 0, region->len);
	region->mr = NULL;
}

static void closed_means_closed(void)
{
	static const size_t lens[] = { 8, 4 * KIB, 300 * KIB };
	struct pair p;

	pair_open(&p, 8, NULL);
	p.served = true;
	for (size_t round = 0; round < 4 * COUNT_OF(lens); round++) {
		struct traffic traffic = { .pair = &p,
					   .len = lens[round % COUNT_OF(lens)],
					   .atomic = round % 2 };
		pthread_t thread;

		pair_set_region(&p, (struct region){ .len = traffic.len });
		sem_init(&traffic.flowing, 0, 0);
		assert_int_equal(pthread_create(&thread, NULL, send_until_refused, &traffic), 0);
		sem_wait(&traffic.flowing);
		peer_call(&p.target, do_close_and_wipe, &p.region, sizeof(p.region));
		assert_int_equal(pthread_join(thread, NULL), 0);
		sem_destroy(&traffic.flowing);

		memset(p.model, 0, p.region.len);
		assert_region(&p.region);
	}
	pair_close(&p);
}

/* More than a new socket or a ring holds. */
#define TRANSFER_LEN (6 * MIB)
#define TRANSFER_BYTE 0x5a

/* The work of an origin that is a process of its own, so that it can be stopped. */
struct transfer {
	struct name to;
	uint64_t key;
	bool write;

	fi_addr_t addr;
	uint8_t *buf;
};

static void do_connect(struct node *node, void *arg)
{
	struct transfer *t = arg;

	t->addr = node_insert(node, &t->to);
	t->buf = malloc(TRANSFER_LEN);
	memset(t->buf, t->write ? TRANSFER_BYTE : 0, TRANSFER_LEN);
	assert_ok(fi_write(node->ep, NULL, 0, NULL, t->addr, 0, t->key, NULL));
	await(node, 1);
}

static void do_post(struct node *node, void *arg)
{
	struct transfer *t = arg;

	if (t->write)
		assert_ok(fi_write(node->ep, t->buf, TRANSFER_LEN, NULL, t->addr, 0, t->key, NULL));
	else
		assert_ok(fi_read(node->ep, t->buf, TRANSFER_LEN, NULL, t->addr, 0, t->key, NULL));
}

static void do_conclude(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry;
	struct transfer *t = arg;

	if (cq_next(node->tx_cq, &entry))
		assert_int_equal(entry.err, FI_ENOKEY);
	/* Whatever the outcome, a read has seen nothing of what was stored after the close. */
	assert_null(memchr(t->buf, ~TRANSFER_BYTE, TRANSFER_LEN));
	if (!entry.err)
		assert_null(memchr(t->buf, 0, TRANSFER_LEN));
	free(t->buf);
}

static void do_repeat_until_refused(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry;

	do
		do_post(node, arg);
	while (!cq_next(node->tx_cq, &entry));
	assert_int_equal(entry.err, FI_ENOKEY);
	free(((struct transfer *)arg)->buf);
}

static void fill(struct region *region, int byte)
{
	memset(region->model, byte, region->len);
	region_store(region);
}

static void open_for_transfer(struct pair *p, struct peer *origin, struct transfer *t)
{
	peer_fork(origin);
	pair_open(p, TRANSFER_LEN, NULL);
	pair_read(p, 0, 8);
	fill(&p->region, t->write ? 0 : TRANSFER_BYTE);
	peer_open(origin, NULL);
	t->to = p->target.name;
	t->key = p->key;
	peer_call(origin, do_connect, t, sizeof(*t));
}

/* The two sides never run together, so a transfer that needs both is half done at the close. */
static void close_in_mid_transfer(bool write)
{
	struct transfer t = { .write = write };
	struct peer origin;
	uint64_t frames;
	struct pair p;

	open_for_transfer(&p, &origin, &t);
	frames = stat_of_peer(&p.target, "frames_received");
	peer_stop(&p.target);
	peer_call(&origin, do_post, &t, sizeof(t));
	peer_stop(&origin);
	peer_continue(&p.target);
	while (stat_of_peer(&p.target, "frames_received") == frames)
		sleep_ms(1);

	region_withdraw(&p.region);
	fill(&p.region, ~TRANSFER_BYTE);
	peer_continue(&origin);
	peer_call(&origin, do_conclude, &t, sizeof(t));
	peer_exit(&origin);
	pair_close(&p);
}

struct closing {
	struct fid_mr *mr;
	int ret;
};

static void do_try_close(struct node *node, void *arg)
{
	struct closing *closing = arg;

	closing->ret = fi_close(&closing->mr->fid);
}

/* The origin spends nearly all its time inside the memory, and is most likely stopped there. */
static void close_in_mid_access(void)
{
	struct transfer t = { .write = true };
	struct closing closing;
	struct peer origin;
	uint8_t first = 0;
	struct pair p;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	open_for_transfer(&p, &origin, &t);
	peer_start(&origin, do_repeat_until_refused, &t, sizeof(t));
	while (!first) {
		sleep_ms(1);
		peer_read(&p.target, &first, p.region.base, 1);
	}
	peer_stop(&origin);

	closing = (struct closing){ .mr = p.region.mr };
	peer_call(&p.target, do_try_close, &closing, sizeof(closing));
	p.region.mr = closing.ret ? p.region.mr : NULL;
	if (closing.ret) {
		assert_returns(closing.ret, -FI_EBUSY);
		assert_logged("stopped");
		peer_continue(&origin);
		region_withdraw(&p.region);
	}
	fill(&p.region, ~TRANSFER_BYTE);
	if (!closing.ret)
		peer_continue(&origin);
	peer_finish(&origin, &t, sizeof(t));
	peer_exit(&origin);
	pair_close(&p);
}

static void closed_means_closed_to_a_stopped_origin(void)
{
	if (strstr(config->paths, "mapped") || strstr(config->paths, "copy") ||
	    strstr(config->paths, "rdma")) {
		close_in_mid_access();
		return;
	}
	close_in_mid_transfer(true);
	close_in_mid_transfer(false);
}

/* The old memory stays in place, so an origin that remembered too much would still reach it. */
static void reused_key_names_the_new_region(void)
{
	struct pair p;

	pair_open(&p, 4 * KIB, NULL);
	for (int round = 0; round < 3; round++) {
		struct region next = { .len = 16, .keyed = true, .key = p.key };

		pair_write(&p, 0, p.region.len);
		region_withdraw(&p.region);
		region_open(&next, &p.target);

		random_fill(next.model, next.len);
		assert_ok(fi_write(p.ep, next.model, next.len, NULL, p.addr, 0, p.key, NULL));
		await(&p.origin, 1);
		assert_ok(fi_write(p.ep, p.model, next.len + 1, NULL, p.addr, 0, p.key, NULL));
		await_entry(&p.origin, NULL, FI_EFAULT);
		assert_region(&p.region);

		region_close(&next);
		region_register(&p.region);
	}
	pair_close(&p);
}

static void every_key_is_valid(void)
{
	static const uint64_t keys[] = { 0, 1, 0x80000000000001f0, UINT64_MAX - 1 };
	struct pair p;

	pair_open(&p, 8, NULL);
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		pair_set_region(&p, (struct region){ .len = 8, .keyed = true, .key = keys[i] });
		assert_int_equal(p.key, keys[i]);
		assert_pair_works(&p);
	}
	pair_close(&p);
}

#define WORDS ((size_t)1000)

/* A region for each word. The keys are like heap pointers, which is what Open MPI chooses. */
struct words {
	uint8_t *base;
	struct fid_mr *mr[WORDS];
};

static uint64_t key_of_word(size_t word)
{
	return 0x55d0c0de0000 + word * 4096;
}

static void do_register_words(struct node *node, void *arg)
{
	struct words *words = arg;

	for (size_t i = 0; i < WORDS; i++)
		assert_ok(fi_mr_reg(node->domain, words->base + 8 * i, 8, FI_REMOTE_WRITE, 0,
				    key_of_word(i), 0, &words->mr[i], NULL));
}

static void do_close_every_other_word(struct node *node, void *arg)
{
	struct words *words = arg;

	for (size_t i = words->mr[0] ? 0 : 1; i < WORDS; i += 2) {
		assert_ok(fi_close(&words->mr[i]->fid));
		words->mr[i] = NULL;
	}
}

static void many_overlapping_regions(void)
{
	static uint64_t values[WORDS];
	static struct words words;
	struct pair p;

	pair_open(&p, 8 * WORDS, NULL);
	p.served = true;
	words.base = p.region.base;
	peer_call(&p.target, do_register_words, &words, sizeof(words));
	for (int round = 0; round < 2; round++) {
		random_fill(values, sizeof(values));
		for (size_t i = 0; i < WORDS; i++)
			assert_ok(fi_write(p.ep, &values[i], 8, NULL, p.addr, 0, key_of_word(i),
					   context_of(i)));
		for (size_t i = 0; i < WORDS; i++) {
			await_entry(&p.origin, context_of(i), words.mr[i] ? 0 : FI_ENOKEY);
			if (words.mr[i])
				memcpy(p.model + 8 * i, &values[i], 8);
		}
		pair_read(&p, 0, p.region.len);
		peer_call(&p.target, do_close_every_other_word, &words, sizeof(words));
	}
	pair_close(&p);
}

static void basic_mode_uses_virtual_addresses(void)
{
	uint64_t value = random_u64(), base;
	struct pair p;

	pair_open(&p, 16, &(struct node_opts){ .mr_mode = FI_MR_BASIC });
	base = (uintptr_t)p.region.base;
	assert_ok(fi_write(p.ep, &value, 8, NULL, p.addr, base + 8, p.key, NULL));
	await(&p.origin, 1);
	memcpy(p.model + 8, &value, 8);

	assert_ok(fi_write(p.ep, &value, 8, NULL, p.addr, base - 1, p.key, NULL));
	await_entry(&p.origin, NULL, FI_EFAULT);
	assert_ok(fi_write(p.ep, &value, 8, NULL, p.addr, 0, p.key, NULL));
	await_entry(&p.origin, NULL, FI_EFAULT);
	pair_close(&p);
}

#define WORD_KEY 0x57ac

struct word {
	uint64_t *at;
	struct fid_mr *mr;
};

static void do_register_word(struct node *node, void *arg)
{
	struct word *word = arg;

	assert_ok(fi_mr_reg(node->domain, word->at, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			    WORD_KEY, 0, &word->mr, NULL));
}

static void do_close_word(struct node *node, void *word)
{
	assert_ok(fi_close(&((struct word *)word)->mr->fid));
}

/* The target is a fork, and so has these words too. */
static void stack_heap_and_static_memory_are_reached(void)
{
	static uint64_t in_data;
	uint64_t on_stack, *words[] = { &on_stack, malloc(8), &in_data };
	struct pair p;

	pair_open(&p, 8, NULL);
	p.served = true;
	for (size_t i = 0; i < COUNT_OF(words); i++) {
		uint64_t value = random_u64(), fetched, read, seen;
		struct word word = { .at = words[i] };

		peer_call(&p.target, do_register_word, &word, sizeof(word));
		assert_ok(fi_write(p.ep, &value, 8, NULL, p.addr, 0, WORD_KEY, NULL));
		assert_ok(fi_fetch_atomic(p.ep, &value, 1, NULL, &fetched, NULL, p.addr, 0,
					  WORD_KEY, FI_UINT64, FI_SUM, NULL));
		assert_ok(fi_read(p.ep, &read, 8, NULL, p.addr, 0, WORD_KEY, NULL));
		await(&p.origin, 3);
		peer_read(&p.target, &seen, word.at, 8);
		assert_true(fetched == value && read == 2 * value && seen == read);
		peer_call(&p.target, do_close_word, &word, sizeof(word));
	}
	pair_close(&p);
	free(words[1]);
}

struct everything {
	struct fid_mr *mr;
	void *forbidden;
};

static void do_register_everything(struct node *node, void *arg)
{
	struct everything *all = arg;

	assert_ok(fi_mr_reg(node->domain, NULL, SIZE_MAX, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0,
			    &all->mr, NULL));
	all->forbidden = mmap(NULL, 64 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(all->forbidden != MAP_FAILED);
}

static void do_close_everything(struct node *node, void *arg)
{
	assert_ok(fi_close(&((struct everything *)arg)->mr->fid));
}

static void assert_faults(struct pair *p, uint64_t address)
{
	static uint8_t buf[64 * KIB];

	for (size_t len = 8; len <= sizeof(buf); len *= 8 * KIB) {
		assert_ok(fi_write(p->ep, buf, len, NULL, p->addr, address, 0, NULL));
		await_entry(&p->origin, NULL, FI_EFAULT);
		assert_ok(fi_read(p->ep, buf, len, NULL, p->addr, address, 0, NULL));
		await_entry(&p->origin, NULL, FI_EFAULT);
		assert_ok(fi_atomic(p->ep, buf, len, NULL, p->addr, address, 0, FI_UINT8, FI_SUM,
				    NULL));
		await_entry(&p->origin, NULL, FI_EFAULT);
	}
}

static void whole_address_space(void)
{
	size_t len = 100 * KIB;
	uint8_t *back = random_buffer(len);
	struct everything all = { 0 };
	uint64_t base, one = 1;
	struct pair p;

	pair_open(&p, len, NULL);
	p.served = true;
	peer_call(&p.target, do_register_everything, &all, sizeof(all));
	/* Valgrind would report the bad addresses that the kernel is meant to refuse. */
	if (!under_valgrind()) {
		assert_faults(&p, 0);
		assert_faults(&p, (uintptr_t)all.forbidden);
		assert_faults(&p, 1ULL << 63);
	}

	base = (uintptr_t)p.region.base;
	random_fill(p.model, len);
	assert_ok(fi_write(p.ep, p.model, len, NULL, p.addr, base, 0, NULL));
	assert_ok(fi_atomic(p.ep, &one, 1, NULL, p.addr, base, 0, FI_UINT64, FI_SUM, NULL));
	assert_ok(fi_read(p.ep, back, len, NULL, p.addr, base, 0, NULL));
	await(&p.origin, 3);
	add_u64(p.model, one);
	assert_bytes(back, p.model, len);

	peer_call(&p.target, do_close_everything, &all, sizeof(all));
	free(back);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(closed_means_closed),
		REMOTE_RDM_TEST(closed_means_closed_to_a_stopped_origin),
		TEST(reused_key_names_the_new_region),
		TEST(every_key_is_valid),
		TEST(many_overlapping_regions),
		TEST(basic_mode_uses_virtual_addresses),
		TEST(stack_heap_and_static_memory_are_reached),
		TEST(whole_address_space),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
