/* SPDX-License-Identifier: MIT */
#include "sides.h"

#include <stdlib.h>

struct side sides[SIDES];
struct context *const tx = sides[ORIGIN].contexts.tx, *const rx = sides[TARGET].contexts.rx;
uint8_t *noise;

fi_addr_t rx_addr(size_t index)
{
	return fi_rx_addr(TARGET, (int)index, CONTEXT_BITS);
}

struct fi_cq_err_entry next_entry_at(const struct context *context, const char *file, int line)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_sread(context->cq, &entry, 1, NULL, PATIENCE_MS);

	if (ret == -FI_EAGAIN)
		fail_at(file, line, "the operation is held up");
	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(context->cq, &entry, 0);
	check_return(ret, 1, "reading the CQ", file, line);
	return entry;
}

void check_entries(const struct context *context, size_t count, int err, const char *file, int line)
{
	while (count--)
		check_return(-next_entry_at(context, file, line).err, -err, "the operation", file,
			     line);
}

ssize_t write_word(size_t index, fi_addr_t to, uint64_t value, uint64_t flags)
{
	struct iovec local = { &value, 8 };
	struct fi_rma_iov remote = { index * PART, 8, KEY };
	struct fi_msg_rma msg = { &local, NULL, 1, to, &remote, 1, NULL, value };

	return fi_writemsg(tx[index].ep, &msg, flags | FI_INJECT | FI_COMPLETION);
}

void write_long(size_t index, const void *buf, uint64_t key)
{
	assert_ok(fi_write(tx[index].ep, buf, LONG, NULL, TARGET, index * PART, key, NULL));
}

void read_long(size_t index, void *buf, uint64_t key)
{
	assert_ok(fi_read(tx[index].ep, buf, LONG, NULL, TARGET, index * PART, key, NULL));
}

uint64_t word_of(size_t index)
{
	uint64_t word = 0;

	assert_ok(fi_read(tx[1].ep, &word, 8, NULL, TARGET, index * PART, KEY, NULL));
	assert_completes(&tx[1], 1);
	return word;
}

void sides_open(void)
{
	const struct node_opts opts = { .caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE };

	config_use(link_config(on_link));
	noise = random_buffer(LONG + KIB);
	for (struct side *side = sides; side < sides + SIDES; side++) {
		contexts_open(&side->contexts, OWN_CONTEXTS, CONTEXTS, &opts);
		peer_wrap(&side->self, &side->contexts.node);
		side->region = (struct region){ .len = CONTEXTS * PART, .keyed = true, .key = KEY };
		region_open(&side->region, &side->self);
	}
	for (size_t i = 0; i < (size_t)SIDES * SIDES; i++)
		node_insert(&sides[i / SIDES].contexts.node, &sides[i % SIDES].self.name);
	for (size_t i = 0; i < CONTEXTS; i++) {
		assert_ok(write_word(i, TARGET, 0, 0));
		assert_completes(&tx[i], 1);
	}
}

void sides_close(void)
{
	/* The contexts share a connection. */
	assert_int_equal(stat_of(&sides[TARGET].contexts.node, "connections"), 1);
	assert_route(&sides[ORIGIN].contexts.node, config->link, NULL);
	for (size_t i = 0; i < CONTEXTS; i++)
		assert_cq_empty(tx[i].cq);
	for (struct side *side = sides; side < sides + SIDES; side++) {
		region_withdraw(&side->region);
		region_load(&side->region);
		region_close(&side->region);
		contexts_close(&side->contexts);
	}
	free(noise);
}

void overfill_cq(size_t waiting)
{
	for (size_t i = 0; i < CQ_DEPTH + waiting; i++) {
		assert_ok(write_word(0, rx_addr(0), i, FI_REMOTE_CQ_DATA));
		if (i < CQ_DEPTH && i % 256 == 255)
			assert_completes(&tx[0], 256);
		/* On one host, the origin learns that the CQ is full only once the target looks. */
		if (i == CQ_DEPTH - 1)
			assert_ok(fi_cq_read(rx[0].cq, NULL, 0));
	}
}

void drain_cq(size_t waiting)
{
	assert_cq_empty(tx[0].cq);
	for (size_t i = 0; i < CQ_DEPTH + waiting; i++)
		assert_int_equal(next_entry(&rx[0]).data, i);
	assert_completes(&tx[0], waiting);
}

void assert_context_1_goes_on(void)
{
	uint8_t *buf = malloc(LONG);

	assert_ok(write_word(1, rx_addr(1), 7, FI_REMOTE_CQ_DATA));
	assert_completes(&tx[1], 1);
	assert_int_equal(next_entry(&rx[1]).data, 7);
	write_long(1, noise, KEY);
	read_long(1, buf, KEY);
	assert_completes(&tx[1], 2);
	assert_bytes(buf, noise, LONG);
	free(buf);
}

void close_context(struct context *context)
{
	assert_ok(fi_close(&context->ep->fid));
	context->ep = NULL;
}

void await_sends(void)
{
	uint64_t word;

	assert_ok(fi_read(tx[0].ep, &word, 8, NULL, TARGET, 0, KEY, NULL));
	assert_completes(&tx[0], 1);
}

void inject_until_paused(void)
{
	ssize_t ret;

	while (!(ret = fi_inject(tx[0].ep, NULL, 0, rx_addr(0))))
		await_sends();
	assert_returns(ret, -FI_EAGAIN);
}
