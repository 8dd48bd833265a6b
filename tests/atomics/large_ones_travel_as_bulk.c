/* SPDX-License-Identifier: MIT */
/* On tcp, the operands of a large atomic that fetches nothing follow its requests as bulk. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"
#include "local/stripe.h"

/* From docs/protocol.md. */
#define INLINE_MAX (8 * KIB)
#define CHUNK (96 * KIB)

#define LEN (3 * CHUNK + 40)

static struct pair p;
static uint8_t operands[LEN], fetched[LEN];

static void begin(void)
{
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, LEN, NULL);
	assert_pair_works(&p);
	random_fill(operands, LEN);
}

static void post_sum(size_t offset, size_t len, uint64_t key)
{
	assert_ok(fi_atomic(p.ep, operands, len / 8, NULL, p.addr, offset, key, FI_UINT64, FI_SUM,
			    operands));
}

static void add(size_t offset, size_t len)
{
	post_sum(offset, len, p.key);
	for (size_t i = 0; i < len; i += 8)
		add_u64(p.model + offset + i, load_u64(operands + i));
}

static void sums_are_right_and_take_a_frame_for_each_chunk(void)
{
	static const size_t lengths[] = { INLINE_MAX, INLINE_MAX + 8, CHUNK,
					  CHUNK + 8,  2 * CHUNK,      LEN };

	begin();
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		uint64_t frames = stat_of(&p.origin, "frames_sent");

		add(LEN - lengths[i], lengths[i]);
		await(&p.origin, 1);
		assert_region(&p.region);
		assert_int_equal(stat_of(&p.origin, "frames_sent") - frames,
				 (lengths[i] + CHUNK - 1) / CHUNK);
	}
	pair_close(&p);
}

/* A sum, and behind it operations that would each give another result if they came first. */
static void post_sequence(uint8_t *expected)
{
	static const uint64_t word = 5;

	add(0, LEN);
	assert_ok(fi_atomic(p.ep, &word, 1, NULL, p.addr, LEN - 8, p.key, FI_UINT64,
			    FI_ATOMIC_WRITE, NULL));
	memcpy(p.model + LEN - 8, &word, 8);
	assert_ok(fi_write(p.ep, operands, 2 * INLINE_MAX, NULL, p.addr, 2 * CHUNK, p.key, NULL));
	memcpy(p.model + 2 * CHUNK, operands, 2 * INLINE_MAX);
	assert_ok(fi_read(p.ep, fetched, LEN, NULL, p.addr, 0, p.key, NULL));
	memcpy(expected, p.model, LEN);
	add(8, LEN - 8);
}

static void finish_sequence(const uint8_t *expected)
{
	await(&p.origin, 5);
	assert_bytes(fetched, expected, LEN);
	assert_region(&p.region);
}

static void later_operations_see_the_sum(void)
{
	static uint8_t expected[LEN];

	begin();
	for (int round = 0; round < 4; round++) {
		/* It then finds several requests at once. */
		if (round % 2)
			peer_stop(&p.target);
		post_sequence(expected);
		if (round % 2)
			peer_continue(&p.target);
		finish_sequence(expected);
	}
	pair_close(&p);
}

static void a_bad_range_changes_nothing_and_spares_the_next(void)
{
	begin();
	post_sum(8, LEN, p.key);
	post_sum(0, LEN, ~p.key);
	add(0, LEN);
	await_entry(&p.origin, operands, FI_EFAULT);
	await_entry(&p.origin, operands, FI_ENOKEY);
	await_entry(&p.origin, operands, 0);
	pair_close(&p);
}

static struct ptrma_stripes *own_stripes(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[1024];

	assert_non_null(maps);
	do
		assert_non_null(fgets(line, sizeof(line), maps));
	while (!strstr(line, "ptrma-stripes"));
	fclose(maps);
	return (void *)(uintptr_t)strtoull(line, NULL, 16);
}

/* Takes or frees the stripe of an address, as a peer on the target's host would. */
static void do_toggle_stripe(struct node *node, void *address)
{
	size_t index = *(uintptr_t *)address / PTRMA_STRIPE_SPAN % PTRMA_STRIPE_COUNT;
	_Atomic uint32_t *word = &own_stripes()->stripe[index].word;

	*word = *word ? 0 : PTRMA_HOLDER_OWNER + 1000;
}

static uint64_t word_at(size_t offset)
{
	uint64_t word;

	peer_read(&p.target, &word, p.region.base + offset, sizeof(word));
	return word;
}

static void a_held_stripe_holds_up_its_chunk_and_all_behind(void)
{
	/* The first chunk ends more than a stripe before it. */
	const size_t held = 2 * CHUNK - 8;
	static uint8_t before[LEN], expected[LEN];
	struct fi_cq_data_entry entry;
	uintptr_t address;

	begin();
	address = (uintptr_t)p.region.base + held;
	memcpy(before, p.model, LEN);
	peer_call(&p.target, do_toggle_stripe, &address, sizeof(address));
	post_sequence(expected);
	while (word_at(0) == load_u64(before))
		assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 1), -FI_EAGAIN);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 30), -FI_EAGAIN);
	assert_int_equal(word_at(held), load_u64(before + held));
	assert_int_equal(word_at(2 * CHUNK), load_u64(before + 2 * CHUNK));
	assert_int_equal(word_at(LEN - 8), load_u64(before + LEN - 8));
	peer_call(&p.target, do_toggle_stripe, &address, sizeof(address));
	finish_sequence(expected);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(sums_are_right_and_take_a_frame_for_each_chunk),
		TEST(later_operations_see_the_sum),
		TEST(a_bad_range_changes_nothing_and_spares_the_next),
		TEST(a_held_stripe_holds_up_its_chunk_and_all_behind),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
