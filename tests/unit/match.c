/* SPDX-License-Identifier: MIT */
/* The matcher pairs as a search from the oldest would, but at a cost that does not grow. */
#include "core/match.h"

#include <stdlib.h>
#include <string.h>

#include "unit.h"

#define SLOTS 256
#define MOST 10000

/* Spaced as on a heap, but the same in every run. The matcher never follows them. */
static const void *peer_at(size_t index)
{
	return (const void *)(uintptr_t)(0x55550000a2c0 + 208 * index);
}

/* The model: arrays in which `since` gives the order, and is 0 for a free slot. */
struct world {
	struct ptrma_matcher matcher;
	struct ptrma_posted posted[SLOTS];
	struct ptrma_unexpected unexpected[SLOTS];
	uint64_t posted_since[SLOTS], unexpected_since[SLOTS], now;
	unsigned short seed[3];
	size_t matches, unhashed;
};

static size_t below(struct world *world, size_t limit)
{
	return (size_t)nrand48(world->seed) % limit;
}

static bool fits(const struct ptrma_posted *posted, const struct ptrma_unexpected *unexpected)
{
	return (posted->tag | posted->ignore) == (unexpected->tag | posted->ignore) &&
	       (!posted->peer || posted->peer == unexpected->peer);
}

/* Few tags, so that there are matches, with bits at both ends. */
static uint64_t spread(size_t bits)
{
	return (bits & 7) | (uint64_t)(bits >> 3) << 61;
}

static void remove_posted(struct world *world, size_t slot)
{
	ptrma_matcher_remove_posted(&world->posted[slot]);
	world->posted_since[slot] = 0;
}

static void remove_unexpected(struct world *world, size_t slot)
{
	ptrma_matcher_remove_unexpected(&world->matcher, &world->unexpected[slot]);
	world->unexpected_since[slot] = 0;
}

static void arrive(struct world *world, size_t slot)
{
	struct ptrma_unexpected *unexpected = &world->unexpected[slot];
	struct ptrma_posted *oldest = NULL;
	uint64_t since = UINT64_MAX;

	*unexpected = (struct ptrma_unexpected){ .tag = spread(below(world, 64)),
						 .peer = peer_at(below(world, 3)) };
	for (size_t i = 0; i < SLOTS; i++) {
		if (world->posted_since[i] && world->posted_since[i] < since &&
		    fits(&world->posted[i], unexpected)) {
			oldest = &world->posted[i];
			since = world->posted_since[i];
		}
	}
	assert_ptr_equal(
		ptrma_matcher_find_posted(&world->matcher, unexpected->tag, unexpected->peer),
		oldest);
	if (oldest) {
		remove_posted(world, oldest - world->posted);
		world->matches++;
	} else {
		ptrma_matcher_add_unexpected(&world->matcher, unexpected);
		world->unexpected_since[slot] = ++world->now;
	}
}

static void receive(struct world *world, size_t slot, size_t first_mask, size_t masks)
{
	struct ptrma_posted *posted = &world->posted[slot];
	struct ptrma_unexpected *oldest = NULL;
	uint64_t since = UINT64_MAX;

	*posted = (struct ptrma_posted){
		.tag = spread(below(world, 64)),
		.ignore = spread((first_mask + below(world, masks)) % 64),
		.peer = below(world, 2) ? peer_at(below(world, 3)) : NULL,
	};
	for (size_t i = 0; i < SLOTS; i++) {
		if (world->unexpected_since[i] && world->unexpected_since[i] < since &&
		    fits(posted, &world->unexpected[i])) {
			oldest = &world->unexpected[i];
			since = world->unexpected_since[i];
		}
	}
	assert_ptr_equal(ptrma_matcher_find_unexpected(&world->matcher, posted), oldest);
	/* A peek. */
	if (!below(world, 8))
		return;
	if (oldest) {
		remove_unexpected(world, oldest - world->unexpected);
		world->matches++;
	} else {
		ptrma_matcher_add_posted(&world->matcher, posted);
		world->posted_since[slot] = ++world->now;
		world->unhashed += !posted->pattern && world->matcher.posted.next != &posted->order;
	}
}

/* A slot that is taken is cancelled or discarded instead. */
static void run_phase(struct world *world)
{
	size_t first_mask = below(world, 64), masks = 1 + below(world, 12);
	size_t arrivals = 1 + below(world, 9);

	for (size_t steps = below(world, 1000); steps; steps--) {
		size_t slot = below(world, SLOTS);

		if (below(world, 10) < arrivals) {
			if (world->unexpected_since[slot])
				remove_unexpected(world, slot);
			else
				arrive(world, slot);
		} else if (world->posted_since[slot]) {
			remove_posted(world, slot);
		} else {
			receive(world, slot, first_mask, masks);
		}
	}
}

static void agrees_with_a_search_from_the_oldest(void **state)
{
	static struct world world;

	for (unsigned short seed = 1; seed <= 10; seed++) {
		world = (struct world){ .seed = { seed, 1, 2 } };
		ptrma_matcher_init(&world.matcher);
		for (int phase = 0; phase < 30; phase++)
			run_phase(&world);
		assert_true(world.matches > 1000);
		assert_true(world.unhashed > 0);
		ptrma_matcher_destroy(&world.matcher);
	}
}

static size_t length_of(const struct ptrma_list *list)
{
	size_t length = 0;

	for (const struct ptrma_list *node = list->next; node != list; node = node->next)
		length++;
	return length;
}

/* All entries are in the buckets, and a search for one passes few others. */
static void assert_flat(const struct ptrma_buckets *buckets, size_t count)
{
	size_t entries = 0, steps = 0;

	for (size_t i = 0; i < (size_t)1 << buckets->bits; i++) {
		size_t length = length_of(&buckets->heads[i]);

		assert_in_range(length, 0, 12);
		entries += length;
		steps += length * (length + 1) / 2;
	}
	assert_int_equal(entries, count);
	assert_in_range(steps, count, 3 * count);
}

/* How a program's tags, or else its senders, differ from each other. */
struct layout {
	uint64_t step, ignore;
	bool by_peer;
};

static void check_cost(struct layout layout, size_t count)
{
	static struct ptrma_unexpected unexpected[MOST];
	static struct ptrma_posted posted[MOST];
	struct ptrma_matcher matcher;

	ptrma_matcher_init(&matcher);
	for (size_t i = 0; i < count; i++) {
		const void *peer = peer_at(layout.by_peer ? i : 0);

		posted[i] = (struct ptrma_posted){ .tag = i * layout.step,
						   .ignore = layout.ignore,
						   .peer = layout.by_peer ? peer : NULL };
		unexpected[i] = (struct ptrma_unexpected){ .tag = posted[i].tag, .peer = peer };
		ptrma_matcher_add_posted(&matcher, &posted[i]);
		ptrma_matcher_add_unexpected(&matcher, &unexpected[i]);
	}
	assert_int_equal(matcher.pattern_count, 1);
	/* The first was alone, and needed no table. */
	assert_int_equal(length_of(&matcher.unhashed), 1);
	assert_flat(&matcher.patterns[0].posted, count - 1);
	assert_flat(&matcher.patterns[0].unexpected, count);
	for (size_t i = 0; i < count; i++) {
		assert_ptr_equal(ptrma_matcher_find_unexpected(&matcher, &posted[i]),
				 &unexpected[i]);
		assert_ptr_equal(
			ptrma_matcher_find_posted(&matcher, unexpected[i].tag, unexpected[i].peer),
			&posted[i]);
	}
	ptrma_matcher_destroy(&matcher);
}

static void cost_is_flat(void **state)
{
	for (size_t count = 10; count <= MOST; count *= 10) {
		/* MPI libraries put the tag, the rank and the communicator in fields of their own.
		 */
		for (int shift = 0; shift < 48; shift++)
			check_cost(
				(struct layout){ UINT64_C(1) << shift, UINT64_C(3) << 62, false },
				count);
		check_cost((struct layout){ 1000, 0, false }, count);
		check_cost((struct layout){ UINT64_C(0x100000001), 0, false }, count);
		check_cost((struct layout){ 0, 0, true }, count);
		check_cost((struct layout){ 1, UINT64_MAX, true }, count);
	}
}

/* Patterns that were used once must not leave a program's main one to the slow search. */
static void unused_patterns_give_way(void **state)
{
	struct ptrma_posted oldest = { .tag = 1 };
	struct ptrma_matcher matcher;

	ptrma_matcher_init(&matcher);
	ptrma_matcher_add_posted(&matcher, &oldest);
	for (uint64_t ignore = 0; ignore < UINT64_C(3) * PTRMA_PATTERNS; ignore++) {
		struct ptrma_posted posted = { .ignore = ignore };

		ptrma_matcher_add_posted(&matcher, &posted);
		assert_non_null(posted.pattern);
		ptrma_matcher_remove_posted(&posted);
	}
	ptrma_matcher_destroy(&matcher);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_a_search_from_the_oldest),
		cmocka_unit_test(cost_is_flat),
		cmocka_unit_test(unused_patterns_give_way),
	};

	return run_unit_tests(tests);
}
