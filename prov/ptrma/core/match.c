/* SPDX-License-Identifier: MIT */
#include "core/match.h"

#include "util/util.h"

#include <stdlib.h>

#define FIRST_BITS 4

void ptrma_matcher_init(struct ptrma_matcher *matcher)
{
	*matcher = (struct ptrma_matcher){ .pattern_count = 0 };
	ptrma_list_init(&matcher->wanted);
	ptrma_list_init(&matcher->arrived);
	ptrma_list_init(&matcher->unhashed);
}

void ptrma_matcher_destroy(struct ptrma_matcher *matcher)
{
	for (unsigned int i = 0; i < PTRMA_PATTERNS; i++) {
		free(matcher->patterns[i].wanted.heads);
		free(matcher->patterns[i].arrived.heads);
	}
}

static bool fits(const struct ptrma_wanted *wanted, uint64_t tag, const void *source)
{
	return !((wanted->tag ^ tag) & ~wanted->ignore) &&
	       (!wanted->source || wanted->source == source);
}

static struct ptrma_list *bucket(const struct ptrma_pattern *pattern,
				 const struct ptrma_buckets *buckets, uint64_t tag,
				 const void *source)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t key =
		(tag & ~pattern->ignore) + (pattern->directed ? (uintptr_t)source * golden : 0);

	/* One round leaves tags that differ by some powers of two in clusters. */
	key = (key ^ key >> 32) * golden;
	return &buckets->heads[((key ^ key >> 32) * golden) >> (64 - buckets->bits)];
}

/* Leaves them empty, for the caller to fill again; or as they were, and returns false. */
PTRMA_OUT_OF_LINE static bool renew(struct ptrma_buckets *buckets, size_t entries)
{
	unsigned int bits = FIRST_BITS;
	struct ptrma_list *heads;

	while ((size_t)1 << bits < 2 * entries)
		bits++;
	heads = malloc(sizeof(*heads) << bits);
	if (!heads)
		return false;
	for (size_t i = 0; i < (size_t)1 << bits; i++)
		ptrma_list_init(&heads[i]);
	free(buckets->heads);
	*buckets = (struct ptrma_buckets){ heads, bits };
	return true;
}

static bool crowded(const struct ptrma_buckets *buckets, size_t entries)
{
	return entries >> buckets->bits;
}

static void link_arrived(struct ptrma_matcher *matcher, struct ptrma_pattern *pattern,
			 struct ptrma_arrived *arrived)
{
	ptrma_list_append(bucket(pattern, &pattern->arrived, arrived->tag, arrived->source),
			  &arrived->links[pattern - matcher->patterns]);
}

PTRMA_OUT_OF_LINE static void link_all_arrived(struct ptrma_matcher *matcher,
					       struct ptrma_pattern *pattern)
{
	struct ptrma_arrived *arrived;

	ptrma_list_for_each (&matcher->arrived, arrived, order)
		link_arrived(matcher, pattern, arrived);
}

static void link_wanted(struct ptrma_wanted *wanted)
{
	ptrma_list_append(
		bucket(wanted->pattern, &wanted->pattern->wanted, wanted->tag, wanted->source),
		&wanted->link);
}

/* A new one, or else the one without receives that has been unused longest. */
static struct ptrma_pattern *spare_pattern(struct ptrma_matcher *matcher)
{
	struct ptrma_pattern *oldest = NULL;

	if (matcher->pattern_count < PTRMA_PATTERNS)
		return &matcher->patterns[matcher->pattern_count];
	for (struct ptrma_pattern *pattern = matcher->patterns;
	     pattern < matcher->patterns + PTRMA_PATTERNS; pattern++) {
		if (!pattern->wanted_count && (!oldest || pattern->last_use < oldest->last_use))
			oldest = pattern;
	}
	return oldest;
}

static struct ptrma_pattern *pattern_for(struct ptrma_matcher *matcher,
					 const struct ptrma_wanted *wanted)
{
	struct ptrma_pattern *pattern = matcher->patterns, *end = pattern + matcher->pattern_count;

	while (pattern < end &&
	       (pattern->ignore != wanted->ignore || pattern->directed != !!wanted->source))
		pattern++;
	if (pattern == end) {
		pattern = spare_pattern(matcher);
		if (!pattern || (!pattern->wanted.heads && !renew(&pattern->wanted, 0)) ||
		    !renew(&pattern->arrived, matcher->arrived_count))
			return NULL;
		matcher->pattern_count += pattern == end;
		pattern->ignore = wanted->ignore;
		pattern->directed = wanted->source;
		link_all_arrived(matcher, pattern);
	}
	pattern->last_use = ++matcher->clock;
	return pattern;
}

void ptrma_matcher_add_wanted(struct ptrma_matcher *matcher, struct ptrma_wanted *wanted)
{
	struct ptrma_pattern *pattern = pattern_for(matcher, wanted);
	struct ptrma_wanted *other;

	wanted->pattern = pattern;
	wanted->ticket = ++matcher->clock;
	ptrma_list_append(&matcher->wanted, &wanted->order);
	if (!pattern) {
		ptrma_list_append(&matcher->unhashed, &wanted->link);
	} else if (crowded(&pattern->wanted, ++pattern->wanted_count) &&
		   renew(&pattern->wanted, pattern->wanted_count)) {
		ptrma_list_for_each (&matcher->wanted, other, order) {
			if (other->pattern == pattern)
				link_wanted(other);
		}
	} else {
		link_wanted(wanted);
	}
}

void ptrma_matcher_remove_wanted(struct ptrma_wanted *wanted)
{
	ptrma_list_remove(&wanted->order);
	ptrma_list_remove(&wanted->link);
	if (wanted->pattern)
		wanted->pattern->wanted_count--;
}

static struct ptrma_wanted *older_fit(struct ptrma_list *list, struct ptrma_wanted *best,
				      uint64_t tag, const void *source)
{
	struct ptrma_wanted *wanted;

	ptrma_list_for_each (list, wanted, link) {
		if (best && wanted->ticket > best->ticket)
			break;
		if (fits(wanted, tag, source))
			return wanted;
	}
	return best;
}

struct ptrma_wanted *ptrma_matcher_find_wanted(struct ptrma_matcher *matcher, uint64_t tag,
					       const void *source)
{
	struct ptrma_wanted *best = NULL;

	for (unsigned int i = 0; i < matcher->pattern_count; i++) {
		const struct ptrma_pattern *pattern = &matcher->patterns[i];

		if (pattern->wanted_count)
			best = older_fit(bucket(pattern, &pattern->wanted, tag, source), best, tag,
					 source);
	}
	return older_fit(&matcher->unhashed, best, tag, source);
}

void ptrma_matcher_add_arrived(struct ptrma_matcher *matcher, struct ptrma_arrived *arrived)
{
	ptrma_list_append(&matcher->arrived, &arrived->order);
	matcher->arrived_count++;
	for (unsigned int i = 0; i < matcher->pattern_count; i++) {
		struct ptrma_pattern *pattern = &matcher->patterns[i];

		if (crowded(&pattern->arrived, matcher->arrived_count) &&
		    renew(&pattern->arrived, matcher->arrived_count))
			link_all_arrived(matcher, pattern);
		else
			link_arrived(matcher, pattern, arrived);
	}
}

void ptrma_matcher_remove_arrived(struct ptrma_matcher *matcher, struct ptrma_arrived *arrived)
{
	ptrma_list_remove(&arrived->order);
	matcher->arrived_count--;
	for (unsigned int i = 0; i < matcher->pattern_count; i++)
		ptrma_list_remove(&arrived->links[i]);
}

struct ptrma_arrived *ptrma_matcher_find_arrived(struct ptrma_matcher *matcher,
						 const struct ptrma_wanted *wanted)
{
	const struct ptrma_pattern *pattern =
		matcher->arrived_count ? pattern_for(matcher, wanted) : NULL;
	struct ptrma_list *list = &matcher->arrived;
	size_t offset = offsetof(struct ptrma_arrived, order);

	if (pattern) {
		list = bucket(pattern, &pattern->arrived, wanted->tag, wanted->source);
		offset = offsetof(struct ptrma_arrived, links) +
			 (size_t)(pattern - matcher->patterns) * sizeof(*list);
	}
	for (struct ptrma_list *node = list->next; node != list; node = node->next) {
		struct ptrma_arrived *arrived = (struct ptrma_arrived *)((char *)node - offset);

		if (fits(wanted, arrived->tag, arrived->source))
			return arrived;
	}
	return NULL;
}
