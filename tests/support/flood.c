/* SPDX-License-Identifier: MIT */
#include "flood.h"

#include <stdlib.h>

static uint8_t noise[KIB + LARGE];

void flood_open_unlimited(struct pair *pair, uint64_t caps)
{
	/* Or the timeout would end a pause that something else should have ended. */
	setenv("FI_PTRMA_TIMEOUT", "3600", 0);
	random_fill(noise, sizeof(noise));
	mail_open(pair,
		  &(struct node_opts){ .caps = caps, .selective = true, .counters = FI_SEND });
	if (config->polling)
		peer_poll(&pair->target, false);
}

void flood_open(struct pair *pair, uint64_t caps)
{
	setenv("FI_PTRMA_UNEXPECTED_SIZE", "256k", 1);
	flood_open_unlimited(pair, caps);
}

const uint8_t *flood_bytes(size_t number)
{
	return noise + number % KIB;
}

ssize_t flood_send_one(struct node *node, fi_addr_t to, struct flood *flood)
{
	const uint8_t *bytes = flood_bytes(flood->count);
	ssize_t ret = flood->len <= INJECT_SIZE
			      ? fi_tinject(node->ep, bytes, flood->len, to, flood->count)
			      : fi_tsend(node->ep, bytes, flood->len, NULL, to, flood->count, NULL);

	if (ret != -FI_EAGAIN)
		assert_ok(ret);
	flood->count += !ret;
	return ret;
}

void flood_send(struct node *node, fi_addr_t to, struct flood *flood, size_t count)
{
	while (flood->count < count) {
		if (flood_send_one(node, to, flood))
			sleep_ms(0);
	}
}

void flood_until_paused(struct pair *pair, struct flood *flood)
{
	do {
		while (!flood_send_one(&pair->origin, pair->addr, flood))
			assert_in_range(flood->count, 1, 100 * TX_DEPTH);
		assert_ok(fi_cntr_wait(pair->origin.sends, flood->count, -1));
	} while (!flood_send_one(&pair->origin, pair->addr, flood));
}

/* Only the target can refuse a key, so this is a round trip on every path. */
void flood_sync(struct pair *pair)
{
	uint64_t word;

	/* The first answer may leave just ahead of what the target had to say. */
	for (int i = 0; i < 2; i++) {
		ssize_t ret;

		while ((ret = fi_read(pair->ep, &word, sizeof(word), NULL, pair->addr, 0,
				      ~pair->key, &word)) == -FI_EAGAIN)
			sleep_ms(0);
		assert_ok(ret);
		await_entry(&pair->origin, &word, FI_ENOKEY);
	}
}

void flood_receive(struct node *node, void *arg)
{
	const struct flood *flood = arg;
	uint8_t *room = random_buffer(flood->len);

	for (size_t i = 0; i < flood->count; i++) {
		size_t tag = flood->newest_first ? flood->count - 1 - i : i;
		struct fi_cq_err_entry entry;

		assert_ok(fi_trecv(node->ep, room, flood->len, NULL, FI_ADDR_UNSPEC, tag,
				   flood->newest_first ? 0 : UINT64_MAX, room));
		assert_ok(-cq_next(node->rx_cq, &entry));
		assert_int_equal(entry.tag, tag);
		assert_int_equal(entry.len, flood->len);
		assert_bytes(room, flood_bytes(tag), flood->len);
	}
	free(room);
}

void flood_drain(struct pair *pair, struct flood *flood)
{
	peer_call(&pair->target, flood_receive, flood, sizeof(*flood));
	flood_sync(pair);
}
