/* SPDX-License-Identifier: MIT */
/* The link beside libfabric's own psm2 provider, in the same processes. */
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define MESSAGE (100 * KIB)

/* One in each process. */
static struct node neighbour;

static int find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();
	int ret;

	if (!hints)
		fail_test("no memory for hints");
	hints->caps = FI_MSG;
	hints->mode = FI_CONTEXT;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("psm2");
	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &neighbour.info);
	fi_freeinfo(hints);
	return ret;
}

static void do_open(struct node *unused, void *name)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct node *node = &neighbour;

	assert_ok(find_provider());
	assert_ok(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	assert_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
	assert_ok(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	assert_ok(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	assert_ok(fi_cq_open(node->domain, &cq_attr, &node->tx_cq, NULL));
	assert_ok(fi_ep_bind(node->ep, &node->av->fid, 0));
	assert_ok(fi_ep_bind(node->ep, &node->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_enable(node->ep));
	node->name.len = sizeof(node->name.bytes);
	assert_ok(fi_getname(&node->ep->fid, node->name.bytes, &node->name.len));
	*(struct name *)name = node->name;
}

static void do_insert(struct node *unused, void *name)
{
	assert_int_equal(node_insert(&neighbour, name), 0);
}

/* Both sides do this at once. */
static void do_swap(struct node *unused, void *byte)
{
	static uint8_t out[MESSAGE], in[MESSAGE];
	struct fi_context contexts[2];
	struct fi_cq_err_entry entry;

	memset(out, *(uint8_t *)byte, sizeof(out));
	assert_ok(fi_recv(neighbour.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, &contexts[0]));
	assert_ok(fi_send(neighbour.ep, out, sizeof(out), NULL, 0, &contexts[1]));
	for (size_t i = 0; i < COUNT_OF(contexts); i++)
		assert_ok(-cq_poll(neighbour.tx_cq, &entry));
	assert_bytes(in, out, sizeof(in));
}

static void do_close(struct node *unused, void *arg)
{
	node_close(&neighbour);
}

static void on_both(struct pair *p, peer_fn *fn, void *theirs, void *ours, size_t size)
{
	peer_start(&p->target, fn, theirs, size);
	fn(NULL, ours);
	peer_finish(&p->target, theirs, size);
}

static void open_neighbours(struct pair *p)
{
	struct name ours = { 0 }, theirs = { 0 };

	on_both(p, do_open, &theirs, &ours, sizeof(ours));
	on_both(p, do_insert, &ours, &theirs, sizeof(ours));
}

static void check_side_by_side(bool ptrma_first)
{
	struct pair p;

	peer_fork(&p.target);
	if (!ptrma_first)
		open_neighbours(&p);
	peer_open(&p.target, NULL);
	pair_join(&p, MESSAGE, NULL);
	if (ptrma_first)
		open_neighbours(&p);
	for (uint8_t round = 1; round <= 10; round++) {
		uint8_t *buf = random_buffer(MESSAGE);

		assert_ok(fi_write(p.ep, buf, MESSAGE, NULL, p.addr, 0, p.key, NULL));
		on_both(&p, do_swap, &round, &round, sizeof(round));
		await(&p.origin, 1);
		memcpy(p.model, buf, MESSAGE);
		free(buf);
		assert_pair_works(&p);
	}
	on_both(&p, do_close, NULL, NULL, 0);
	pair_read(&p, 0, MESSAGE);
	pair_close(&p);
}

static void ptrma_starts_first(void)
{
	check_side_by_side(true);
}

static void provider_starts_first(void)
{
	check_side_by_side(false);
}

/* As under Open MPI, which starts libpsm2 for one endpoint unless the user says otherwise. */
static void neighbour_that_allows_no_other_is_named(void)
{
	struct name name;
	struct node node;

	setenv("PSM2_MULTI_EP", "0", 1);
	do_open(NULL, &name);
	assert_returns(node_try_open(&node, NULL), -FI_ENODEV);
	assert_logged("PSM2_MULTI_EP=1");
	do_close(NULL, NULL);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(ptrma_starts_first),
		TEST(provider_starts_first),
		TEST(neighbour_that_allows_no_other_is_named),
	};
	struct fi_param *params;
	int count;

	/* Without an adapter, only this format gives two endpoints of a process different ids. */
	setenv("PSM2_ADDR_FMT", "1", 1);
	setenv("PSM2_KASSIST_MODE", "none", 1);
	setenv("FI_PSM2_NAME_SERVER", "0", 1);
	setenv("PTRMA_TEST_LINK", "psm2", 1);
	/* libfabric reads these once, and the runner would allow only ptrma. */
	setenv("FI_PROVIDER", "ptrma,psm2", 1);
	setenv("FI_LOG_LEVEL", "warn", 0);
	if (!fi_getparams(&params, &count))
		fi_freeparams(params);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
