/* SPDX-License-Identifier: MIT */
/* An origin that has just accessed a region by itself still notices when it may no longer. */
#include "../support/threads.h"

#define ROUNDS 3
#define WARM_ACCESSES 20
#define LATER_OPERATIONS 3
#define WRITES ((size_t)50)

struct fixture {
	struct contexts origin;
	struct context *tx;
	struct peer target;
	struct region region;
	fi_addr_t addr;
	uint64_t fetched, read;
};

static void fixture_open(struct fixture *f, enum sharing sharing)
{
	const struct node_opts opts = { .caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE };

	if (!config->self) {
		peer_fork(&f->target);
		peer_open(&f->target, &opts);
	}
	contexts_open(&f->origin, sharing, 2, &opts);
	if (config->self)
		peer_wrap(&f->target, &f->origin.node);
	f->tx = &f->origin.tx[1];
	f->addr = node_insert(&f->origin.node, &f->target.name);
	f->region = (struct region){ .len = 8 };
	region_open(&f->region, &f->target);
}

static void on_each_path(void (*check)(struct fixture *f), bool self_too)
{
	static const enum config_id paths[] = { CONFIG_MAPPED, CONFIG_COPY, CONFIG_SELF };

	for (size_t i = 0; i < COUNT_OF(paths) - !self_too; i++) {
		if (!config_is_possible(&configs[paths[i]]))
			continue;
		for (enum sharing sharing = ONE_ENDPOINT; sharing <= OWN_CONTEXTS; sharing++) {
			struct fixture f;

			config_use(&configs[paths[i]]);
			fixture_open(&f, sharing);
			check(&f);
			assert_cq_empty(f.tx->cq);
			region_load(&f.region);
			region_close(&f.region);
			contexts_close(&f.origin);
			peer_exit(&f.target);
		}
	}
}

static void await_successes(struct fixture *f, size_t count)
{
	struct fi_cq_err_entry entry;

	while (count--)
		assert_ok(-cq_next(f->tx->cq, &entry));
}

static void write_word(struct fixture *f, uint64_t value, uint64_t flags)
{
	struct iovec local = { &value, 8 };
	struct fi_rma_iov remote = { 0, 8, f->region.key };
	struct fi_msg_rma msg = { &local, NULL, 1, f->addr, &remote, 1, NULL, 0 };

	assert_ok(fi_writemsg(f->tx->ep, &msg, flags | FI_INJECT | FI_COMPLETION));
}

static void warm_up(struct fixture *f)
{
	uint64_t before = ops_on(&f->origin.node, config->link, config->paths);

	for (size_t i = 0; i < WARM_ACCESSES; i++) {
		write_word(f, 0, 0);
		await_successes(f, 1);
	}
	assert_int_equal(ops_on(&f->origin.node, config->link, config->paths) - before,
			 WARM_ACCESSES);
}

/* The operation before these writes 10. */
static void post_later_operations(size_t index, void *arg)
{
	static const uint64_t one = 1;
	struct fixture *f = arg;

	assert_ok(fi_fetch_atomic(f->tx->ep, &one, 1, NULL, &f->fetched, NULL, f->addr, 0,
				  f->region.key, FI_UINT64, FI_SUM, NULL));
	assert_ok(fi_read(f->tx->ep, &f->read, 8, NULL, f->addr, 0, f->region.key, NULL));
	write_word(f, 20, 0);
}

static void assert_applied_in_order(struct fixture *f)
{
	await_successes(f, 1 + LATER_OPERATIONS);
	assert_int_equal(f->fetched, 10);
	assert_int_equal(f->read, 11);
	region_load(&f->region);
	assert_int_equal(load_u64(f->region.model), 20);
}

static void check_stopped_target(struct fixture *f)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		warm_up(f);
		peer_stop(&f->target);
		/* Only the target can answer a write with a key that it has not published. */
		assert_ok(fi_inject_write(f->tx->ep, NULL, 0, f->addr, 0, ~f->region.key));
		write_word(f, 10, 0);
		/* The order is the context's, whichever thread posts. */
		if (round % 2)
			threads_run(1, post_later_operations, f);
		else
			post_later_operations(0, f);
		assert_cq_empty(f->tx->cq);
		peer_continue(&f->target);
		assert_applied_in_order(f);
	}
}

static void nothing_overtakes_what_a_stopped_target_holds(void)
{
	on_each_path(check_stopped_target, false);
}

static void receive_word(const struct context *rx)
{
	struct fi_cq_err_entry entry;
	uint64_t word;

	assert_ok(fi_recv(rx->ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	assert_ok(-cq_next(rx->cq, &entry));
}

static void do_receive(struct node *node, void *arg)
{
	receive_word(&(struct context){ node->ep, node->rx_cq });
}

static void check_fence(struct fixture *f)
{
	uint64_t word = 0;
	struct iovec iov = { &word, 8 };
	struct fi_msg msg = { &iov, NULL, 1, f->addr, NULL, 0 };

	for (size_t round = 0; round < ROUNDS; round++) {
		warm_up(f);
		assert_ok(fi_sendmsg(f->tx->ep, &msg, FI_MATCH_COMPLETE | FI_COMPLETION));
		write_word(f, 10, FI_FENCE);
		post_later_operations(0, f);
		assert_cq_empty(f->tx->cq);
		if (config->self)
			receive_word(&f->origin.rx[0]);
		else
			peer_call(&f->target, do_receive, NULL, 0);
		await_successes(f, 1);
		assert_applied_in_order(f);
	}
}

static void nothing_overtakes_a_fenced_write(void)
{
	on_each_path(check_fence, true);
}

static void do_bind_counter(struct node *node, void *arg)
{
	struct region *region = arg;

	region->cntr = node_counter(node);
	assert_ok(fi_mr_bind(region->mr, &region->cntr->fid, FI_REMOTE_WRITE));
}

static void do_check_counter(struct node *node, void *arg)
{
	const struct region *region = arg;

	assert_int_equal(fi_cntr_read(region->cntr), 2 * WRITES);
}

static void check_counter(struct fixture *f)
{
	const uint64_t one = 1;

	warm_up(f);
	peer_call(&f->target, do_bind_counter, &f->region, sizeof(f->region));
	for (size_t i = 0; i < WRITES; i++) {
		assert_ok(fi_inject_atomic(f->tx->ep, &one, 1, f->addr, 0, f->region.key, FI_UINT64,
					   FI_SUM));
		write_word(f, i, 0);
		await_successes(f, 1);
	}
	peer_call(&f->target, do_check_counter, &f->region, sizeof(f->region));
}

static void counter_that_is_bound_later_counts_every_write(void)
{
	on_each_path(check_counter, true);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(nothing_overtakes_what_a_stopped_target_holds),
		TEST(nothing_overtakes_a_fenced_write),
		TEST(counter_that_is_bound_later_counts_every_write),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
