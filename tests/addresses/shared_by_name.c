/* SPDX-License-Identifier: MIT */
/* Address vectors that several processes share by name. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../support/partner.h"
#include "../support/process.h"

#define INSERTERS ((size_t)3)
#define EACH ((size_t)500)

/* The name is this test's alone, as others may run on the host meanwhile. */
static struct base_opts named(uint64_t flags)
{
	struct base_opts opts = { .caps = FI_SHARED_AV, .av_flags = flags };

	snprintf(opts.av_name, sizeof(opts.av_name), "ptrma-test-%d", getpid());
	return opts;
}

static int try_open(struct node *node, const char *name, uint64_t flags, struct fid_av **av)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .name = name, .flags = flags };

	return fi_av_open(node->domain, &attr, av, NULL);
}

static void assert_holds(struct fid_av *av, fi_addr_t addr, const struct name *name)
{
	struct name got = { .len = sizeof(got.bytes) };

	assert_ok(fi_av_lookup(av, addr, got.bytes, &got.len));
	assert_int_equal(got.len, name->len);
	assert_bytes(got.bytes, name->bytes, name->len);
}

static void assert_reaches(struct node *node, fi_addr_t addr, struct peer *partner)
{
	struct order order = { .addr = addr, .value = random_u64() };

	do_order(node, &order);
	assert_ok(-order.err);
	assert_int_equal(partner_receive(partner), order.value);
}

static void insertions_are_seen_by_all(void)
{
	struct order order = { .verb = RECV };
	struct base_opts opts = named(0);
	struct peer partner;
	struct node node;

	partner_open(&partner, &opts);
	whole_open(&node, &opts);
	assert_int_equal(node_insert(&node, &partner.name), 0);
	assert_int_equal(partner_learn(&partner, node.ep), 1);
	assert_holds(node.av, 1, &node.name);

	/* The partner finds the source in what it never inserted itself, and so do we. */
	assert_reaches(&node, 0, &partner);
	partner_send(&partner, 1, 42);
	do_order(&node, &order);
	assert_int_equal(order.value, 42);
	assert_int_equal(order.source, 0);
	node_close(&node);
	peer_exit(&partner);
}

static void do_remove_first(struct node *node, void *arg)
{
	assert_ok(fi_av_remove(node->av, &(fi_addr_t){ 0 }, 1, 0));
}

static void do_insert(struct node *node, void *name)
{
	assert_int_equal(node_insert(node, name), 0);
}

/* The connection that the address had must not outlive it. */
static void address_changes_hands_under_another_process(void)
{
	struct base_opts opts = named(0);
	struct peer owner, old, new;
	uint64_t word = 0;
	struct node node;

	partner_open(&owner, &opts);
	partner_open(&old, NULL);
	partner_open(&new, NULL);
	opts.av_flags = FI_READ;
	whole_open(&node, &opts);

	peer_call(&owner, do_insert, &old.name, sizeof(old.name));
	assert_reaches(&node, 0, &old);
	peer_call(&owner, do_remove_first, NULL, 0);
	peer_call(&owner, do_insert, &new.name, sizeof(new.name));
	assert_reaches(&node, 0, &new);
	peer_call(&owner, do_remove_first, NULL, 0);
	assert_returns(fi_send(node.ep, &word, 8, NULL, 0, NULL), -FI_EADDRNOTAVAIL);

	node_close(&node);
	peer_exit(&new);
	peer_exit(&old);
	peer_exit(&owner);
}

static void handle_does_not_outlive_its_address(void)
{
	const struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = 1, .len = 8, .flags = FI_PTRMA_RELAXED
	};
	struct base_opts opts = named(0);
	struct fi_ptrma_handle *handle;
	struct fid_ptrma_win *win;
	struct node target, node;
	struct fid_mr *mr;
	void *word;

	whole_open(&target, &opts);
	whole_open(&node, &opts);
	assert_int_equal(node_insert(&target, &target.name), 0);
	assert_int_equal(node_insert(&node, &node.name), 1);
	assert_ok(fi_ptrma_mem_alloc(target.domain, 8, &word));
	mr = word_register(&target, word, attr.key);
	assert_ok(fi_ptrma_win_open(node.ep, &attr, &win, NULL));
	assert_ok(fi_ptrma_win_handle(win, 0, &handle));
	for (int i = 0; i < 3; i++) {
		assert_ok(fi_ptrma_handle_put(handle, "in time", 8, 0, 0, NULL));
		await(&node, 1);
	}
	do_remove_first(&target, NULL);
	/* Another call is the first to notice. */
	assert_returns(fi_send(node.ep, word, 8, NULL, 0, NULL), -FI_EADDRNOTAVAIL);
	assert_returns(fi_ptrma_handle_put(handle, "too late", 8, 0, 0, NULL), -FI_EADDRNOTAVAIL);

	CLOSE(win);
	CLOSE(mr);
	assert_string_equal(word, "in time");
	node_close(&node);
	node_close(&target);
}

static void reader_changes_nothing(void)
{
	struct base_opts opts = named(0);
	struct fi_av_attr attr = { .type = FI_AV_MAP, .name = opts.av_name, .flags = FI_READ };
	struct fid_av *reader;
	struct node node;

	whole_open(&node, &opts);
	node_insert(&node, &node.name);
	assert_ok(fi_av_open(node.domain, &attr, &reader, NULL));
	assert_non_null(attr.map_addr);
	assert_holds(reader, *(fi_addr_t *)attr.map_addr, &node.name);
	assert_returns(fi_av_insert(reader, node.name.bytes, 1, NULL, 0, NULL), -FI_EACCES);
	assert_returns(fi_av_insertsvc(reader, "127.0.0.1", "5000", NULL, 0, NULL), -FI_EACCES);
	assert_returns(fi_av_remove(reader, &(fi_addr_t){ 0 }, 1, 0), -FI_EACCES);
	assert_holds(node.av, 0, &node.name);

	assert_int_equal(node_insert(&node, &node.name), 1);
	assert_int_equal(((fi_addr_t *)attr.map_addr)[1], 1);
	CLOSE(reader);
	node_close(&node);
}

static void reader_needs_a_name_that_exists(void)
{
	struct base_opts opts = named(0);
	struct fid_av *av;
	struct node node;

	base_open(&node, &(struct base_opts){ .caps = FI_SHARED_AV });
	assert_returns(try_open(&node, opts.av_name, FI_READ, &av), -FI_ENOENT);
	assert_returns(try_open(&node, NULL, FI_READ, &av), -FI_EINVAL);
	node_close(&node);
}

static void count_past_the_limit_is_refused(void)
{
	struct base_opts opts = named(0);
	struct fi_av_attr attr = { .name = opts.av_name, .count = (1 << 30) + 1 };
	struct fid_av *av;
	struct node node;

	base_open(&node, &(struct base_opts){ .caps = FI_SHARED_AV });
	assert_returns(fi_av_open(node.domain, &attr, &av, NULL), -FI_EINVAL);
	assert_logged("2^30");
	node_close(&node);
}

/* Long names that differ only at the end. */
static void names_keep_vectors_apart(void)
{
	struct fid_av *avs[2];
	struct node node;
	char name[300];

	whole_open(&node, &(struct base_opts){ .caps = FI_SHARED_AV });
	for (int i = 0; i < 2; i++) {
		fi_addr_t addr = FI_ADDR_NOTAVAIL;

		snprintf(name, sizeof(name), "/ptrma-test-%d/%0200d", getpid(), i);
		assert_ok(try_open(&node, name, 0, &avs[i]));
		assert_returns(fi_av_insert(avs[i], node.name.bytes, 1, &addr, 0, NULL), 1);
		assert_int_equal(addr, 0);
	}
	CLOSE(avs[0]);
	CLOSE(avs[1]);
	node_close(&node);
}

static void vector_outlives_its_creator_and_leaves_nothing(void)
{
	struct base_opts opts = named(0);
	struct peer creator, other;
	size_t descriptors, mappings;
	struct fid_av *av;
	struct node node;

	partner_open(&other, NULL);
	descriptors = descriptor_count();
	mappings = mapping_count("memfd:");
	partner_open(&creator, &opts);
	peer_call(&creator, do_insert, &other.name, sizeof(other.name));
	whole_open(&node, &opts);
	assert_int_equal(mapping_count("/dev/shm"), 0);
	peer_kill(&creator);

	assert_reaches(&node, 0, &other);
	assert_int_equal(node_insert(&node, &node.name), 1);
	node_close(&node);
	assert_int_equal(descriptor_count(), descriptors);
	assert_int_equal(mapping_count("memfd:"), mappings);

	base_open(&node, &(struct base_opts){ .caps = FI_SHARED_AV });
	assert_returns(try_open(&node, opts.av_name, FI_READ, &av), -FI_ENOENT);
	node_close(&node);
	whole_open(&node, &opts);
	assert_int_equal(node_insert(&node, &node.name), 0);
	node_close(&node);
	peer_exit(&other);
}

struct batch {
	struct base_opts opts;
	size_t first_port;
	fi_addr_t addrs[EACH];
};

static void do_open_and_fill(struct node *node, void *arg)
{
	struct batch *batch = arg;
	char port[8];

	base_open(node, &batch->opts);
	for (size_t i = 0; i < EACH; i++) {
		snprintf(port, sizeof(port), "%zu", batch->first_port + i);
		assert_returns(
			fi_av_insertsvc(node->av, "127.0.0.1", port, &batch->addrs[i], 0, NULL), 1);
	}
}

/* They race to create the vector, too. */
static void processes_insert_at_once(void)
{
	struct batch batches[INSERTERS] = { 0 };
	struct base_opts opts = named(0);
	struct peer peers[INSERTERS];
	struct node node;

	opts.addr_format = FI_SOCKADDR_IN;
	for (size_t p = 0; p < INSERTERS; p++)
		peer_fork(&peers[p]);
	for (size_t p = 0; p < INSERTERS; p++) {
		batches[p].opts = opts;
		batches[p].first_port = 5000 + p * EACH;
		peer_start(&peers[p], do_open_and_fill, &batches[p], sizeof(batches[p]));
	}
	for (size_t p = 0; p < INSERTERS; p++)
		peer_finish(&peers[p], &batches[p], sizeof(batches[p]));

	base_open(&node, &opts);
	for (size_t i = 0; i < INSERTERS * EACH; i++) {
		fi_addr_t addr = batches[i / EACH].addrs[i % EACH];
		struct sockaddr_in got;

		assert_true(addr < INSERTERS * EACH);
		assert_ok(fi_av_lookup(node.av, addr, &got, &(size_t){ sizeof(got) }));
		assert_int_equal(ntohs(got.sin_port), 5000 + i);
	}
	node_close(&node);
	for (size_t p = 0; p < INSERTERS; p++)
		peer_exit(&peers[p]);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, insertions_are_seen_by_all),
		OVER(LINKS, address_changes_hands_under_another_process),
		OVER(LINKS, handle_does_not_outlive_its_address),
		OVER(ONCE, reader_changes_nothing),
		OVER(ONCE, reader_needs_a_name_that_exists),
		OVER(ONCE, count_past_the_limit_is_refused),
		OVER(ONCE, names_keep_vectors_apart),
		OVER(LINKS, vector_outlives_its_creator_and_leaves_nothing),
		OVER(ONCE, processes_insert_at_once),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
