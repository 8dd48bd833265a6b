/* SPDX-License-Identifier: MIT */
/* Every call of fi_rma(3) moves the right bytes, and no others, to and from a passive target. */
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define DATA 0xfedcba9876543210

/* Where a provider changes its method: inject, ring, bulk, slot, and larger pieces. */
static const size_t limits[] = { 1, 8, INJECT_SIZE, KIB, 8 * KIB, 64 * KIB, MIB, 4 * MIB };

/* Lengths of vector elements, in units. */
#define SHAPE_UNITS 12
static const struct shape {
	size_t count;
	size_t units[IOV_LIMIT];
} shapes[] = {
	{ 1, { 12 } },
	{ 2, { 1, 11 } },
	{ 3, { 7, 0, 5 } },
	{ 4, { 3, 3, 2, 4 } },
};

static const size_t units[] = { 1, 67, 1501, 15013 };

/* Elements lie in memory last to first, this far apart. */
#define GAP ((size_t)5)

static size_t span_of(size_t unit)
{
	return SHAPE_UNITS * unit + IOV_LIMIT * GAP;
}

static void lay_out(const struct shape *shape, size_t unit, uint8_t *base, struct iovec *iov)
{
	for (size_t i = shape->count; i--; base += iov[i].iov_len + GAP)
		iov[i] = (struct iovec){ base, shape->units[i] * unit };
}

/* Gathers one vector and scatters it over the other. Unused elements are empty. */
static void copy_vector(const struct iovec *to, const struct iovec *from, size_t len)
{
	uint8_t *flat = malloc(len), *at = flat;

	for (size_t i = 0; i < IOV_LIMIT; at += from[i++].iov_len) {
		if (from[i].iov_len)
			memcpy(at, from[i].iov_base, from[i].iov_len);
	}
	at = flat;
	for (size_t i = 0; i < IOV_LIMIT; at += to[i++].iov_len) {
		if (to[i].iov_len)
			memcpy(to[i].iov_base, at, to[i].iov_len);
	}
	free(flat);
}

static void sizes_around_every_limit(void)
{
	struct pair p;

	pair_open(&p, 1, NULL);
	for (size_t i = 0; i < COUNT_OF(limits) && limits[i] <= scaled(SIZE_MAX, MIB); i++) {
		pair_set_region(&p, (struct region){ .len = limits[i] + 1 });
		for (size_t len = limits[i] - 1; len <= limits[i] + 1; len++) {
			pair_read(&p, 0, len);
			pair_write(&p, p.region.len - len, len);
			assert_region(&p.region);
		}
	}
	pair_close(&p);
}

static void sizes_past_every_buffer(void)
{
	size_t len = scaled(19, 5) * MIB + 3;
	struct pair p;

	pair_open(&p, len + 1, NULL);
	pair_write(&p, 1, len);
	assert_region(&p.region);
	pair_read(&p, 0, len);
	pair_close(&p);
}

/* Frame headers shift the limits above by amounts that only the provider knows. */
static void sizes_just_under_a_slot(void)
{
	struct pair p;

	pair_open(&p, 64 * KIB, NULL);
	for (size_t less = 0; less <= 200; less += 8) {
		pair_write(&p, less, 64 * KIB - less);
		pair_read(&p, less, 64 * KIB - less);
	}
	pair_close(&p);
}

static void small_sizes_at_every_alignment(void)
{
	struct pair p;

	pair_open(&p, 64, NULL);
	for (size_t len = 1; len <= 17; len++) {
		for (size_t offset = 0; offset < 8; offset++) {
			pair_write(&p, offset, len);
			pair_read(&p, offset + 1, len);
		}
		assert_region(&p.region);
	}
	pair_close(&p);
}

static void first_contact_may_be_a_large_read(void)
{
	struct pair p;

	pair_open(&p, 300 * KIB, NULL);
	pair_read(&p, 0, p.region.len);
	pair_close(&p);
}

static void empty_operations_complete(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_ok(fi_write(p.ep, NULL, 0, NULL, p.addr, 0, p.key, context_of(0)));
	assert_ok(fi_read(p.ep, NULL, 0, NULL, p.addr, 0, p.key, context_of(1)));
	assert_ok(fi_inject_write(p.ep, NULL, 0, p.addr, 0, p.key));
	assert_ok(fi_writev(p.ep, NULL, NULL, 0, p.addr, 0, p.key, context_of(2)));
	assert_ok(fi_readv(p.ep, NULL, NULL, 0, p.addr, 0, p.key, context_of(3)));
	assert_ok(pair_writemsg(&p, NULL, 0, p.region.len, 0, context_of(4)));
	assert_ok(pair_readmsg(&p, NULL, 0, p.region.len, 0, context_of(5)));
	for (size_t i = 0; i < 6; i++)
		await_entry(&p.origin, context_of(i), 0);
	pair_close(&p);
}

/* A NULL remote shape selects fi_writev() and fi_readv(), which have one remote range. */
static void transfer_vector(struct pair *p, bool write, size_t unit, const struct shape *here,
			    const struct shape *there)
{
	size_t span = span_of(unit);
	uint8_t *buf = random_buffer(span), *expected = random_buffer(span);
	struct iovec local[IOV_LIMIT], local_model[IOV_LIMIT] = { 0 },
				       remote_model[IOV_LIMIT] = { 0 };
	struct fi_rma_iov remote[IOV_LIMIT];
	struct fi_msg_rma msg = { local, NULL, here->count, p->addr, remote, 0, buf, 0 };

	memcpy(expected, buf, span);
	lay_out(here, unit, buf, local);
	lay_out(here, unit, expected, local_model);
	lay_out(there ? there : &shapes[0], unit, p->model, remote_model);
	for (size_t i = 0; there && i < there->count; i++)
		remote[msg.rma_iov_count++] =
			(struct fi_rma_iov){ (uint8_t *)remote_model[i].iov_base - p->model,
					     remote_model[i].iov_len, p->key };

	if (there)
		assert_ok(write ? fi_writemsg(p->ep, &msg, 0) : fi_readmsg(p->ep, &msg, 0));
	else if (write)
		assert_ok(fi_writev(p->ep, local, NULL, here->count, p->addr, 0, p->key, buf));
	else
		assert_ok(fi_readv(p->ep, local, NULL, here->count, p->addr, 0, p->key, buf));
	/* The descriptions are the caller's again once the call has returned. */
	explicit_bzero(local, sizeof(local));
	explicit_bzero(remote, sizeof(remote));
	explicit_bzero(&msg, sizeof(msg));
	await_entry(&p->origin, buf, 0);

	if (write) {
		copy_vector(remote_model, local_model, SHAPE_UNITS * unit);
		assert_region(&p->region);
	} else {
		copy_vector(local_model, remote_model, SHAPE_UNITS * unit);
	}
	assert_bytes(buf, expected, span);
	free(buf);
	free(expected);
}

static void vectors_of_every_shape(void)
{
	struct pair p;

	pair_open(&p, 1, NULL);
	for (size_t u = 0; u < COUNT_OF(units); u++) {
		pair_set_region(&p, (struct region){ .len = span_of(units[u]) });
		for (size_t l = 0; l < COUNT_OF(shapes); l++) {
			for (size_t r = 0; r <= COUNT_OF(shapes); r++) {
				const struct shape *there = r ? &shapes[r - 1] : NULL;

				transfer_vector(&p, false, units[u], &shapes[l], there);
				transfer_vector(&p, true, units[u], &shapes[l], there);
			}
		}
	}
	pair_close(&p);
}

static void one_message_spans_regions(void)
{
	struct region second = { .len = 40 };
	uint8_t sent[64], back[64];
	struct iovec local = { sent, sizeof(sent) };
	struct fi_rma_iov remote[2];
	struct fi_msg_rma msg = { &local, NULL, 1, 0, remote, 2, NULL, 0 };
	struct pair p;

	pair_open(&p, 24, NULL);
	region_open(&second, &p.target);
	random_fill(sent, sizeof(sent));
	msg.addr = p.addr;
	remote[0] = (struct fi_rma_iov){ 0, 40, second.key };
	remote[1] = (struct fi_rma_iov){ 0, 24, p.key };

	assert_ok(fi_writemsg(p.ep, &msg, 0));
	local.iov_base = back;
	assert_ok(fi_readmsg(p.ep, &msg, 0));
	await(&p.origin, 2);
	assert_bytes(back, sent, sizeof(sent));
	memcpy(second.model, sent, 40);
	memcpy(p.model, sent + 40, 24);
	region_close(&second);
	pair_close(&p);
}

static void inject_returns_the_buffer_at_once(void)
{
	static const size_t lens[] = { 1, 8, INJECT_SIZE - 1, INJECT_SIZE };
	uint8_t buf[INJECT_SIZE];
	size_t offset = 0;
	struct pair p;

	pair_open(&p, 8 * KIB, &(struct node_opts){ .counters = FI_WRITE });
	for (size_t i = 0; i < 2 * COUNT_OF(lens); i++) {
		size_t len = lens[i / 2];

		random_fill(buf, len);
		memcpy(p.model + offset, buf, len);
		if (i % 2)
			assert_ok(pair_writemsg(&p, buf, len, offset, FI_INJECT, context_of(i)));
		else
			assert_ok(fi_inject_write(p.ep, buf, len, p.addr, offset, p.key));
		random_fill(buf, len);
		offset += len + 1;
	}
	assert_ok(fi_cntr_wait(p.origin.writes, 2 * COUNT_OF(lens), -1));
	assert_region(&p.region);

	/* The flag leaves the entry; only the inject call has none. */
	for (size_t i = 1; i < 2 * COUNT_OF(lens); i += 2)
		await_entry(&p.origin, context_of(i), 0);
	pair_close(&p);
}

static void assert_remote_entry(struct pair *p, uint64_t data, size_t len)
{
	struct fi_cq_err_entry entry = pair_remote_entry(p);

	assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, data);
	assert_int_equal(entry.len, len);
	assert_null(entry.op_context);
}

static void do_assert_no_remote_entry(struct node *node, void *arg)
{
	assert_cq_empty(node->rx_cq);
}

static void cq_data_reaches_the_target(void)
{
	static const size_t lens[] = { 0, 1, KIB + 1, 200 * KIB };
	uint8_t *buf = random_buffer(200 * KIB);
	struct iovec local = { buf, 16 };
	struct fi_rma_iov remote[2];
	struct fi_msg_rma msg = { &local, NULL, 1, 0, remote, 2, NULL, ~DATA };
	struct pair p;

	pair_open(&p, 200 * KIB, NULL);
	p.served = true;
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		assert_ok(fi_writedata(p.ep, buf, lens[i], NULL, DATA + i, p.addr, 0, p.key, NULL));
	assert_ok(fi_inject_writedata(p.ep, buf, INJECT_SIZE, 0, p.addr, 0, p.key));
	msg.addr = p.addr;
	remote[0] = (struct fi_rma_iov){ 0, 3, p.key };
	remote[1] = (struct fi_rma_iov){ 3, 13, p.key };
	assert_ok(fi_writemsg(p.ep, &msg, FI_REMOTE_CQ_DATA));
	/* Without the flag, the data field means nothing. */
	assert_ok(fi_writemsg(p.ep, &msg, 0));
	await(&p.origin, COUNT_OF(lens) + 2);
	memcpy(p.model, buf, p.region.len);
	assert_region(&p.region);

	for (size_t i = 0; i < COUNT_OF(lens); i++)
		assert_remote_entry(&p, DATA + i, lens[i]);
	assert_remote_entry(&p, 0, INJECT_SIZE);
	assert_remote_entry(&p, ~DATA, 16);
	peer_call(&p.target, do_assert_no_remote_entry, NULL, 0);
	free(buf);
	pair_close(&p);
}

static void every_completion_level_means_visible(void)
{
	static const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE, FI_MORE, FI_COMPLETION };
	uint8_t buf[100];
	struct pair p;

	pair_open(&p, sizeof(buf), NULL);
	p.served = true; /* FI_MORE gathers small writes for the target */
	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		random_fill(buf, sizeof(buf));
		assert_ok(pair_writemsg(&p, buf, sizeof(buf), 0, levels[i], buf));
		await_entry(&p.origin, buf, 0);
		memcpy(p.model, buf, sizeof(buf));
		assert_region(&p.region);
	}
	pair_close(&p);
}

/* The ring is counted only while the target holds a CPU, which it must do sooner or later. */
static void first_path_of_the_configuration_is_taken(void)
{
	char *path = strndup(config->paths, strcspn(config->paths, ","));
	struct pair p;

	pair_open(&p, 8, NULL);
	do
		assert_pair_works(&p);
	while (ops_on(&p.origin, config->link, path) < 3);
	free(path);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(first_path_of_the_configuration_is_taken),
		TEST(sizes_around_every_limit),
		TEST(sizes_past_every_buffer),
		TEST(sizes_just_under_a_slot),
		TEST(small_sizes_at_every_alignment),
		TEST(first_contact_may_be_a_large_read),
		TEST(empty_operations_complete),
		TEST(vectors_of_every_shape),
		TEST(one_message_spans_regions),
		TEST(inject_returns_the_buffer_at_once),
		TEST(cq_data_reaches_the_target),
		TEST(every_completion_level_means_visible),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
