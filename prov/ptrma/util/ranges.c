/* SPDX-License-Identifier: MIT */
/* The recursions here are as deep as the tree, which is logarithmic in the number of ranges. */
/* NOLINTBEGIN(misc-no-recursion) */
#include "util/ranges.h"

#include "util/log.h"
#include "util/util.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t reach_of(const struct ptrma_range *tree)
{
	return tree ? tree->reach : 0;
}

static struct ptrma_range *update(struct ptrma_range *tree)
{
	tree->reach = ptrma_max(
		tree->end, ptrma_max(reach_of(tree->children[0]), reach_of(tree->children[1])));
	return tree;
}

/* The child under which a range belongs. One that equals another comes after it. */
static bool side_for(const struct ptrma_range *tree, const struct ptrma_range *range)
{
	return range->start != tree->start ? range->start > tree->start : range->end <= tree->end;
}

/* The last range that starts at or before the address, or NULL. */
static struct ptrma_range *last_up_to(const struct ptrma_ranges *ranges, uint64_t address)
{
	struct ptrma_range *last = NULL;

	for (struct ptrma_range *tree = ranges->root; tree;
	     tree = tree->children[tree->start <= address]) {
		if (tree->start <= address)
			last = tree;
	}
	return last;
}

/* The greatest end of the ranges that start at or before the address. */
static uint64_t reach_from(const struct ptrma_ranges *ranges, uint64_t address)
{
	uint64_t reach = 0;

	for (const struct ptrma_range *tree = ranges->root; tree;
	     tree = tree->children[tree->start <= address]) {
		if (tree->start <= address)
			reach = ptrma_max(reach, ptrma_max(tree->end, reach_of(tree->children[0])));
	}
	return reach;
}

/* In a set without overlaps. */
static bool collides(const struct ptrma_ranges *ranges, uint64_t start, uint64_t len)
{
	const struct ptrma_range *last = last_up_to(ranges, len ? start + len - 1 : start);

	return last && (last->start >= start || last->end > start);
}

/* Deals a tree out to the two sides of a range that takes its place. */
static void split(struct ptrma_range *tree, const struct ptrma_range *range,
		  struct ptrma_range **before, struct ptrma_range **after)
{
	if (!tree) {
		*before = *after = NULL;
		return;
	}
	if (side_for(tree, range)) {
		*before = tree;
		split(tree->children[1], range, &tree->children[1], after);
	} else {
		*after = tree;
		split(tree->children[0], range, before, &tree->children[0]);
	}
	update(tree);
}

static struct ptrma_range *join(struct ptrma_range *before, struct ptrma_range *after)
{
	if (!before || !after)
		return before ? before : after;
	if (before->priority > after->priority) {
		before->children[1] = join(before->children[1], after);
		return update(before);
	}
	after->children[0] = join(before, after->children[0]);
	return update(after);
}

/* SplitMix64's finalizer, which makes a counter look random. */
static uint32_t scramble(uint64_t number)
{
	number = (number ^ number >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	number = (number ^ number >> 27) * UINT64_C(0x94d049bb133111eb);
	return (uint32_t)(number >> 32);
}

int ptrma_ranges_add(struct ptrma_ranges *ranges, uint64_t start, uint64_t len, bool may_overlap,
		     struct ptrma_range **out)
{
	struct ptrma_range **link = &ranges->root, *range;

	if (start + len < start)
		return PTRMA_FAIL(FI_EINVAL, MR, "the range wraps around");
	if (!may_overlap && collides(ranges, start, len))
		return PTRMA_FAIL(FI_EADDRINUSE, MR,
				  "%" PRIu64 " bytes at %#" PRIx64 " overlap what is attached", len,
				  start);
	range = malloc(sizeof(*range));
	if (!range)
		return PTRMA_FAIL(FI_ENOMEM, MR, "no memory for another attached range");
	*range = (struct ptrma_range){ start, start + len, .priority = scramble(++ranges->added) };
	for (; *link && (*link)->priority > range->priority;
	     link = &(*link)->children[side_for(*link, range)])
		(*link)->reach = ptrma_max((*link)->reach, range->end);
	split(*link, range, &range->children[0], &range->children[1]);
	*out = *link = update(range);
	return 0;
}

struct ptrma_range *ptrma_ranges_at(const struct ptrma_ranges *ranges, uint64_t start)
{
	struct ptrma_range *last = last_up_to(ranges, start);

	return last && last->start == start ? last : NULL;
}

static struct ptrma_range *without(struct ptrma_range *tree, const struct ptrma_range *range)
{
	struct ptrma_range **child = &tree->children[side_for(tree, range)];

	if (tree == range)
		return join(tree->children[0], tree->children[1]);
	*child = without(*child, range);
	return tree->reach > range->end ? tree : update(tree);
}

void ptrma_ranges_remove(struct ptrma_ranges *ranges, struct ptrma_range *range)
{
	ranges->root = without(ranges->root, range);
	free(range);
}

PTRMA_OUT_OF_LINE bool ptrma_ranges_cover(const struct ptrma_ranges *ranges, uint64_t start,
					  uint64_t len)
{
	for (uint64_t at = start, reach;; at = reach) {
		reach = reach_from(ranges, at);
		if (reach >= start + len || reach <= at)
			return reach >= start + len;
	}
}

struct ptrma_range *ptrma_ranges_find(const struct ptrma_ranges *ranges, uint64_t start,
				      uint64_t len)
{
	struct ptrma_range *last = last_up_to(ranges, start);

	return last && last->end >= start + len ? last : NULL;
}

static bool all_in(struct ptrma_range *tree, bool (*visit)(struct ptrma_range *range, void *arg),
		   void *arg)
{
	bool before, after;

	if (!tree)
		return true;
	before = all_in(tree->children[0], visit, arg);
	after = all_in(tree->children[1], visit, arg);
	return visit(tree, arg) && before && after;
}

bool ptrma_ranges_all(const struct ptrma_ranges *ranges,
		      bool (*visit)(struct ptrma_range *range, void *arg), void *arg)
{
	return all_in(ranges->root, visit, arg);
}

/* A range is visited after its children. */
static bool release(struct ptrma_range *range, void *unused)
{
	free(range);
	return true;
}

void ptrma_ranges_clear(struct ptrma_ranges *ranges)
{
	all_in(ranges->root, release, NULL);
	ranges->root = NULL;
}
/* NOLINTEND(misc-no-recursion) */
