/* SPDX-License-Identifier: MIT */
#include "util/ranges.h"

#include "util/log.h"
#include "util/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* How many ranges start at or before the address. */
static size_t count_up_to(const struct ptrma_ranges *ranges, uint64_t address)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ranges->sorted[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool make_room(struct ptrma_ranges *ranges)
{
	size_t capacity = ranges->capacity ? 2 * ranges->capacity : 8;
	struct ptrma_range *sorted;

	if (ranges->count < ranges->capacity)
		return true;
	sorted = reallocarray(ranges->sorted, capacity, sizeof(*sorted));
	if (!sorted)
		return false;
	ranges->sorted = sorted;
	ranges->capacity = capacity;
	return true;
}

static bool collides(const struct ptrma_ranges *ranges, size_t place, struct ptrma_range range)
{
	if (place && (ranges->sorted[place - 1].end > range.start ||
		      ranges->sorted[place - 1].start == range.start))
		return true;
	return place < ranges->count && ranges->sorted[place].start < range.end;
}

/* After a change at `place`. */
static void update_reach(struct ptrma_ranges *ranges, size_t place)
{
	for (size_t i = place; i < ranges->count; i++) {
		struct ptrma_range *range = &ranges->sorted[i];
		uint64_t reach = i ? ptrma_max(range->end, range[-1].reach) : range->end;

		if (i > place && reach == range->reach)
			return;
		range->reach = reach;
	}
}

int ptrma_ranges_add(struct ptrma_ranges *ranges, uint64_t start, uint64_t len, bool may_overlap)
{
	const struct ptrma_range range = { .start = start, .end = start + len };
	size_t place = count_up_to(ranges, start);

	if (range.end < start)
		return PTRMA_FAIL(FI_EINVAL, MR, "the range wraps around");
	if (!may_overlap && collides(ranges, place, range))
		return PTRMA_FAIL(FI_EADDRINUSE, MR,
				  "%" PRIu64 " bytes at %#" PRIx64 " overlap what is attached", len,
				  start);
	if (!make_room(ranges))
		return PTRMA_FAIL(FI_ENOMEM, MR, "no memory for another attached range");
	/* Of equal starts, the shortest comes last. */
	while (place && ranges->sorted[place - 1].start == start &&
	       ranges->sorted[place - 1].end < range.end)
		place--;
	memmove(&ranges->sorted[place + 1], &ranges->sorted[place],
		(ranges->count++ - place) * sizeof(range));
	ranges->sorted[place] = range;
	update_reach(ranges, place);
	return 0;
}

int ptrma_ranges_remove(struct ptrma_ranges *ranges, uint64_t start)
{
	size_t next = count_up_to(ranges, start);

	if (!next || ranges->sorted[next - 1].start != start)
		return PTRMA_FAIL(FI_ENOENT, MR, "nothing is attached at %#" PRIx64, start);
	memmove(&ranges->sorted[next - 1], &ranges->sorted[next],
		(ranges->count-- - next) * sizeof(*ranges->sorted));
	update_reach(ranges, next - 1);
	return 0;
}

PTRMA_OUT_OF_LINE bool ptrma_ranges_cover(const struct ptrma_ranges *ranges, uint64_t start,
					  uint64_t len)
{
	size_t next = count_up_to(ranges, start);
	uint64_t end = next ? ranges->sorted[next - 1].reach : 0;

	while (end < start + len && next < ranges->count && ranges->sorted[next].start <= end)
		end = ranges->sorted[next++].reach;
	return end >= start + len;
}

struct ptrma_range *ptrma_ranges_find(const struct ptrma_ranges *ranges, uint64_t start,
				      uint64_t len)
{
	size_t next = count_up_to(ranges, start);

	return next && ranges->sorted[next - 1].end >= start + len ? &ranges->sorted[next - 1]
								   : NULL;
}

void ptrma_ranges_clear(struct ptrma_ranges *ranges)
{
	free(ranges->sorted);
	*ranges = (struct ptrma_ranges){ .count = 0 };
}
