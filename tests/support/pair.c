/* SPDX-License-Identifier: MIT */
#include "pair.h"

#include "connected.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void open_region(struct pair *pair, struct region region)
{
	pair->region = region;
	region_open(&pair->region, &pair->target);
	pair->key = pair->region.key;
	pair->model = pair->region.model;
}

void pair_set_region(struct pair *pair, struct region region)
{
	region_close(&pair->region);
	open_region(pair, region);
}

void pair_join(struct pair *pair, size_t region_len, const struct node_opts *opts)
{
	node_open(&pair->origin, opts);
	if (config->self)
		peer_wrap(&pair->target, &pair->origin);
	/* A connected endpoint must ignore the address. */
	pair->addr =
		config->connected ? FI_ADDR_UNSPEC : node_insert(&pair->origin, &pair->target.name);
	if (config->connected)
		connect_to_peer(&pair->origin, &pair->target, opts);
	pair->ep = pair->origin.ep;
	pair->served = false;
	open_region(pair, (struct region){ .len = region_len });
}

void pair_open(struct pair *pair, size_t region_len, const struct node_opts *opts)
{
	if (!config->self) {
		peer_fork(&pair->target);
		peer_open(&pair->target, opts);
	}
	pair_join(pair, region_len, opts);
	if (config->polling)
		peer_poll(&pair->target, true);
}

void pair_close(struct pair *pair)
{
	char paths[64];

	snprintf(paths, sizeof(paths), "%s,%s", config->paths,
		 pair->served && config->served_paths ? config->served_paths : "");
	assert_route(&pair->origin, config->link, paths);
	assert_true(ops_on(&pair->origin, config->link, paths) > 0);
	assert_cq_empty(pair->origin.tx_cq);

	region_close(&pair->region);
	node_close(&pair->origin);
	peer_exit(&pair->target);
}

ssize_t pair_writemsg(struct pair *pair, const void *buf, size_t len, size_t offset, uint64_t flags,
		      void *context)
{
	struct iovec local = { (void *)buf, len };
	struct fi_rma_iov remote = { offset, len, pair->key };
	struct fi_msg_rma msg = { &local, NULL, 1, pair->addr, &remote, 1, context, 0 };

	return fi_writemsg(pair->ep, &msg, flags);
}

ssize_t pair_readmsg(struct pair *pair, void *buf, size_t len, size_t offset, uint64_t flags,
		     void *context)
{
	struct iovec local = { buf, len };
	struct fi_rma_iov remote = { offset, len, pair->key };
	struct fi_msg_rma msg = { &local, NULL, 1, pair->addr, &remote, 1, context, 0 };

	return fi_readmsg(pair->ep, &msg, flags);
}

void pair_write(struct pair *pair, size_t offset, size_t len)
{
	uint8_t *buf = random_buffer(len);

	assert_ok(fi_write(pair->ep, buf, len, NULL, pair->addr, offset, pair->key, buf));
	await_entry(&pair->origin, buf, 0);
	memcpy(pair->model + offset, buf, len);
	free(buf);
}

void pair_read(struct pair *pair, size_t offset, size_t len)
{
	/* ASan cannot see the kernel overrun a buffer, so this one has guards of its own. */
	uint8_t *buf = random_buffer(len + 2 * REGION_GUARD), *data = buf + REGION_GUARD;
	uint8_t before[REGION_GUARD], after[REGION_GUARD];

	memcpy(before, buf, REGION_GUARD);
	memcpy(after, data + len, REGION_GUARD);
	assert_ok(fi_read(pair->ep, data, len, NULL, pair->addr, offset, pair->key, buf));
	await_entry(&pair->origin, buf, 0);
	assert_bytes(data, pair->model + offset, len);
	assert_bytes(buf, before, REGION_GUARD);
	assert_bytes(data + len, after, REGION_GUARD);
	free(buf);
}

void assert_pair_works(struct pair *pair)
{
	uint64_t one = 1, fetched = 0;

	pair_write(pair, 0, sizeof(one));
	assert_ok(fi_fetch_atomic(pair->ep, &one, 1, NULL, &fetched, NULL, pair->addr, 0, pair->key,
				  FI_UINT64, FI_SUM, &one));
	await_entry(&pair->origin, &one, 0);
	assert_int_equal(fetched, load_u64(pair->model));
	add_u64(pair->model, one);
	pair_read(pair, 0, sizeof(one));
}

static void do_remote_entry(struct node *node, void *entry)
{
	assert_ok(-cq_next(node->rx_cq, entry));
}

struct fi_cq_err_entry pair_remote_entry(struct pair *pair)
{
	struct fi_cq_err_entry entry = { 0 };

	peer_call(&pair->target, do_remote_entry, &entry, sizeof(entry));
	return entry;
}

uint64_t load_u64(const void *at)
{
	uint64_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

void add_u64(void *at, uint64_t value)
{
	value += load_u64(at);
	memcpy(at, &value, sizeof(value));
}

void *context_of(size_t number)
{
	static char contexts[1 << 20];

	assert_true(number < sizeof(contexts));
	return &contexts[number];
}
