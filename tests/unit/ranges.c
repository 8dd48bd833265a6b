/* SPDX-License-Identifier: MIT */
/* Ranges that may overlap, against a plain list of them. */

#include "util/ranges.h"
#include "unit.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#define ADDRESSES 24
#define LONGEST 8

/* How many there are of each start and length. */
static unsigned int model[ADDRESSES][LONGEST];

static bool model_covers(unsigned int address)
{
	for (unsigned int start = 0; start < ADDRESSES && start <= address; start++) {
		for (unsigned int len = address - start + 1; len < LONGEST; len++) {
			if (model[start][len])
				return true;
		}
	}
	return false;
}

static int model_remove(unsigned int start)
{
	for (unsigned int len = 0; len < LONGEST; len++) {
		if (model[start][len]) {
			model[start][len]--;
			return 0;
		}
	}
	return -FI_ENOENT;
}

static int remove_at(struct ptrma_ranges *ranges, unsigned int start)
{
	struct ptrma_range *range = ptrma_ranges_at(ranges, start);

	if (range)
		ptrma_ranges_remove(ranges, range);
	return range ? 0 : -FI_ENOENT;
}

static int add(struct ptrma_ranges *ranges, unsigned int start, unsigned int len)
{
	struct ptrma_range *range;

	return ptrma_ranges_add(ranges, start, len, true, &range);
}

static size_t depth_of(const struct ptrma_ranges *ranges, uint64_t start)
{
	size_t depth = 0;

	for (const struct ptrma_range *at = ranges->root; at; at = at->children[at->start < start])
		depth++;
	return depth;
}

static void ranges_that_come_in_order_make_a_shallow_tree(void **state)
{
	const unsigned int count = 1 << 16;
	struct ptrma_ranges ranges = { 0 };

	for (unsigned int i = 0; i < count; i++)
		assert_int_equal(add(&ranges, 64 * i, 48), 0);
	for (uint64_t i = 0; i < count; i++)
		assert_in_range(depth_of(&ranges, 64 * i), 1, 4 * 16);
	ptrma_ranges_clear(&ranges);
}

static void overlapping_ranges_cover_their_union(void **state)
{
	struct ptrma_ranges ranges = { 0 };
	unsigned int seed = 1;

	for (int step = 0; step < 5000; step++) {
		unsigned int start = rand_r(&seed) % ADDRESSES, len = rand_r(&seed) % LONGEST;

		if (rand_r(&seed) % 3) {
			assert_int_equal(remove_at(&ranges, start), model_remove(start));
		} else {
			assert_int_equal(add(&ranges, start, len), 0);
			model[start][len]++;
		}
		for (start = 0; start < ADDRESSES + LONGEST; start++) {
			bool covered = true;

			for (len = 1; len < 2 * LONGEST; len++) {
				covered = covered && model_covers(start + len - 1);
				assert_int_equal(ptrma_ranges_cover(&ranges, start, len), covered);
			}
		}
	}
	ptrma_ranges_clear(&ranges);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(overlapping_ranges_cover_their_union),
		cmocka_unit_test(ranges_that_come_in_order_make_a_shallow_tree),
	};

	return run_unit_tests(tests);
}
