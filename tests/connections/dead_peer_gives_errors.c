/* SPDX-License-Identifier: MIT */
/* The loss of a peer ends in errors for that peer alone, and never in a hang. */
#include <stdlib.h>
#include <string.h>

#include "../support/connected.h"
#include "../support/pair.h"

static bool is_unreachable(int err)
{
	if (config->connected)
		return err == FI_ENOTCONN;
	return err == FI_ECONNREFUSED || err == FI_EHOSTUNREACH;
}

static int try_write(struct pair *p)
{
	struct fi_cq_err_entry entry;
	uint64_t value = 0;
	int err = -(int)fi_write(p->ep, &value, sizeof(value), NULL, p->addr, 0, p->key, p);

	if (config->connected && err == FI_ENOTCONN)
		return err;
	assert_ok(-err);
	err = cq_next(p->origin.tx_cq, &entry);
	assert_ptr_equal(entry.op_context, p);
	return err;
}

/* Mapped memory outlives its owner, so stores succeed until the death notice has been read. */
static void assert_peer_is_lost(struct pair *p)
{
	int err = try_write(p);

	while (!err && config->mapped)
		err = try_write(p);
	if (err == FI_ECONNRESET)
		err = try_write(p);
	if (!is_unreachable(err))
		fail_test("a write to a lost peer gave: %s", fi_strerror(err));
	if (config->connected)
		cm_expect(&p->origin, FI_SHUTDOWN);
	else
		assert_logged("peer");
}

/* Turns the pair to a spare target, which must work as if nothing had happened. */
static void finish_with(struct pair *p, struct peer *spare)
{
	assert_false(p->target.pid);
	region_close(&p->region);
	p->target = *spare;
	peer_open(&p->target, NULL);
	if (config->connected)
		connect_to_peer(&p->origin, &p->target, NULL);
	else
		p->addr = node_insert(&p->origin, &p->target.name);
	p->ep = p->origin.ep;
	p->region = (struct region){ .len = 8 };
	region_open(&p->region, &p->target);
	p->key = p->region.key;
	p->model = p->region.model;
	assert_pair_works(p);
	pair_close(p);
}

static void killed_before_first_contact(void)
{
	struct peer spare;
	struct pair p;

	peer_fork(&spare);
	pair_open(&p, 8, NULL);
	peer_kill(&p.target);
	assert_true(is_unreachable(try_write(&p)));
	assert_logged("peer");
	finish_with(&p, &spare);
}

static void killed_while_idle(void)
{
	struct peer spare;
	struct pair p;

	peer_fork(&spare);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	peer_kill(&p.target);
	assert_peer_is_lost(&p);
	finish_with(&p, &spare);
}

static void killed_with_operations_in_flight(void)
{
	size_t len = 300 * KIB, count = 40;
	uint8_t *buf = random_buffer(len);
	struct fi_cq_err_entry entry;
	struct peer spare;
	struct pair p;

	peer_fork(&spare);
	pair_open(&p, len, &(struct node_opts){ .counters = FI_WRITE });
	assert_pair_works(&p);
	peer_stop(&p.target);
	/* The first CQ data needs the target on every path, so these are sure to be waiting. */
	for (size_t i = 0; i < count; i++)
		assert_ok(fi_writedata(p.ep, buf, i % 2 ? len : 8, NULL, i, p.addr, 0, p.key,
				       context_of(i)));
	peer_kill(&p.target);

	for (size_t i = 0; i < count; i++) {
		assert_int_equal(cq_next(p.origin.tx_cq, &entry), FI_ECONNRESET);
		assert_ptr_equal(entry.op_context, context_of(i));
	}
	assert_int_equal(fi_cntr_readerr(p.origin.writes), count);
	assert_peer_is_lost(&p);
	free(buf);
	finish_with(&p, &spare);
}

static void do_close_endpoint(struct node *node, void *arg)
{
	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
}

static void endpoint_closed_by_its_owner(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	region_zero(&p.region);
	peer_call(&p.target, do_close_endpoint, NULL, 0);
	/* The region is still there, so a direct write may land until the notice has been read. */
	while (!try_write(&p))
		;
	assert_peer_is_lost(&p);
	pair_close(&p);
}

static void stopped_peer_is_not_given_up(void)
{
	struct fi_cq_err_entry entry;
	struct pair p;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	pair_open(&p, 8, NULL);
	p.served = true;
	assert_pair_works(&p);
	peer_stop(&p.target);
	assert_ok(fi_writedata(p.ep, NULL, 0, NULL, 0, p.addr, 0, p.key, &p));
	/* One path of each link is enough to sit out the timeout. */
	if (config == &configs[CONFIG_DOORBELL] || config == config_of_network())
		assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 1300), -FI_EAGAIN);
	peer_continue(&p.target);
	await_entry(&p.origin, &p, 0);
	pair_close(&p);
}

struct assault {
	struct name victim;
	uint64_t key;
	size_t len;
};

/* Adds a one to show that it runs, then zeros until it is killed, most likely in mid-access. */
static void do_add_for_ever(struct node *node, void *arg)
{
	static uint64_t zeros[32 * KIB];
	struct assault *assault = arg;
	fi_addr_t addr = node_insert(node, &assault->victim);

	for (zeros[0] = 1;; zeros[0] = 0) {
		assert_ok(fi_atomic(node->ep, zeros, assault->len / 8, NULL, addr, 0, assault->key,
				    FI_UINT64, FI_SUM, NULL));
		await(node, 1);
	}
}

static void killed_origin_holds_nothing(void)
{
	struct assault assault = { .len = 256 * KIB };
	uint64_t word;
	struct peer origin;
	struct pair p;

	peer_fork(&origin);
	pair_open(&p, assault.len, NULL);
	p.served = true;
	peer_open(&origin, NULL);
	assault.victim = p.target.name;
	assault.key = p.key;
	peer_start(&origin, do_add_for_ever, &assault, sizeof(assault));
	do {
		sleep_ms(2);
		peer_read(&p.target, &word, p.region.base, sizeof(word));
	} while (word == load_u64(p.model));
	peer_kill(&origin);
	add_u64(p.model, 1);

	/* This needs every lock that the dead origin could have held; closing needs its marks. */
	for (size_t offset = 0; offset < assault.len; offset += 4 * KIB) {
		assert_ok(fi_fetch_atomic(p.ep, NULL, 1, NULL, &word, NULL, p.addr, offset, p.key,
					  FI_UINT64, FI_ATOMIC_READ, NULL));
		await(&p.origin, 1);
		assert_int_equal(word, load_u64(p.model + offset));
	}
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		REMOTE_RDM_TEST(killed_before_first_contact),
		REMOTE_TEST(killed_while_idle),
		REMOTE_TEST(killed_with_operations_in_flight),
		REMOTE_TEST(endpoint_closed_by_its_owner),
		REMOTE_TEST(stopped_peer_is_not_given_up),
		REMOTE_RDM_TEST(killed_origin_holds_nothing),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
