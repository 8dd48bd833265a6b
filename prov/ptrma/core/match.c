/* SPDX-License-Identifier: MIT */
#include "core/match.h"

#include "util/util.h"

#include <stdlib.h>

#define FIRST_BITS 4
/* A larger table of unexpected messages is given back once it is empty. */
#define KEPT_BITS 10

void ptrma_matcher_init(struct ptrma_matcher *matcher)
{
	*matcher = (struct ptrma_matcher){ .pattern_count = 0 };
	ptrma_list_init(&matcher->posted);
	ptrma_list_init(&matcher->unexpected);
	ptrma_list_init(&matcher->unhashed);
}

void ptrma_matcher_destroy(struct ptrma_matcher *matcher)
{
	for (unsigned int i = 0; i < PTRMA_PATTERNS; i++) {
		free(matcher->patterns[i].posted.heads);
		free(matcher->patterns[i].unexpected.heads);
	}
}

static bool fits(const struct ptrma_posted *posted, uint64_t tag, const void *peer)
{
	return !((posted->tag ^ tag) & ~posted->ignore) && (!posted->peer || posted->peer == peer);
}

static struct ptrma_list *bucket(const struct ptrma_pattern *pattern,
				 const struct ptrma_buckets *buckets, uint64_t tag,
				 const void *peer)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t key =
		(tag & ~pattern->ignore) + (pattern->directed ? (uintptr_t)peer * golden : 0);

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

static bool is_full(const struct ptrma_buckets *buckets, size_t entries)
{
	return entries >> buckets->bits;
}

static void link_unexpected(struct ptrma_matcher *matcher, struct ptrma_pattern *pattern,
			    struct ptrma_unexpected *unexpected)
{
	ptrma_list_append(bucket(pattern, &pattern->unexpected, unexpected->tag, unexpected->peer),
			  &unexpected->links[pattern - matcher->patterns]);
}

PTRMA_OUT_OF_LINE static void link_all_unexpected(struct ptrma_matcher *matcher,
						  struct ptrma_pattern *pattern)
{
	struct ptrma_unexpected *unexpected;

	ptrma_list_for_each (&matcher->unexpected, unexpected, order)
		link_unexpected(matcher, pattern, unexpected);
}

static void link_posted(struct ptrma_posted *posted)
{
	ptrma_list_append(
		bucket(posted->pattern, &posted->pattern->posted, posted->tag, posted->peer),
		&posted->link);
}

/* A new one, or else the one without receives that has been unused longest. */
static struct ptrma_pattern *spare_pattern(struct ptrma_matcher *matcher)
{
	struct ptrma_pattern *oldest = NULL;

	if (matcher->pattern_count < PTRMA_PATTERNS)
		return &matcher->patterns[matcher->pattern_count];
	for (struct ptrma_pattern *pattern = matcher->patterns;
	     pattern < matcher->patterns + PTRMA_PATTERNS; pattern++) {
		if (!pattern->posted_count && (!oldest || pattern->last_use < oldest->last_use))
			oldest = pattern;
	}
	return oldest;
}

static struct ptrma_pattern *pattern_for(struct ptrma_matcher *matcher,
					 const struct ptrma_posted *posted)
{
	struct ptrma_pattern *pattern = matcher->patterns, *end = pattern + matcher->pattern_count;

	while (pattern < end &&
	       (pattern->ignore != posted->ignore || pattern->directed != !!posted->peer))
		pattern++;
	if (pattern == end) {
		pattern = spare_pattern(matcher);
		if (!pattern || (!pattern->posted.heads && !renew(&pattern->posted, 0)) ||
		    !renew(&pattern->unexpected, matcher->unexpected_count))
			return NULL;
		matcher->pattern_count += pattern == end;
		pattern->ignore = posted->ignore;
		pattern->directed = posted->peer;
		link_all_unexpected(matcher, pattern);
	}
	pattern->last_use = ++matcher->clock;
	return pattern;
}

/* For the newest receive. False if it gets no pattern. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static bool hash_posted(struct ptrma_matcher *matcher,
							    struct ptrma_posted *posted)
{
	struct ptrma_pattern *pattern = pattern_for(matcher, posted);
	struct ptrma_posted *other;

	if (!pattern)
		return false;
	posted->pattern = pattern;
	if (is_full(&pattern->posted, ++pattern->posted_count) &&
	    renew(&pattern->posted, pattern->posted_count)) {
		ptrma_list_for_each (&matcher->posted, other, order) {
			if (other->pattern == pattern)
				link_posted(other);
		}
	} else {
		link_posted(posted);
	}
	return true;
}

void ptrma_matcher_add_posted(struct ptrma_matcher *matcher, struct ptrma_posted *posted)
{
	/* The oldest is tried before any table, so one that is alone needs none. */
	const bool is_alone = ptrma_list_empty(&matcher->posted);

	posted->pattern = NULL;
	posted->ticket = ++matcher->clock;
	ptrma_list_append(&matcher->posted, &posted->order);
	if (is_alone || !hash_posted(matcher, posted))
		ptrma_list_append(&matcher->unhashed, &posted->link);
}

void ptrma_matcher_remove_posted(struct ptrma_posted *posted)
{
	ptrma_list_remove(&posted->order);
	ptrma_list_remove(&posted->link);
	if (posted->pattern)
		posted->pattern->posted_count--;
}

static struct ptrma_posted *older_fit(struct ptrma_list *list, struct ptrma_posted *best,
				      uint64_t tag, const void *peer)
{
	struct ptrma_posted *posted;

	ptrma_list_for_each (list, posted, link) {
		if (best && posted->ticket > best->ticket)
			break;
		if (fits(posted, tag, peer))
			return posted;
	}
	return best;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static struct ptrma_posted *
search_posted(struct ptrma_matcher *matcher, uint64_t tag, const void *peer)
{
	struct ptrma_posted *best = NULL;

	for (unsigned int i = 0; i < matcher->pattern_count; i++) {
		const struct ptrma_pattern *pattern = &matcher->patterns[i];

		if (pattern->posted_count)
			best = older_fit(bucket(pattern, &pattern->posted, tag, peer), best, tag,
					 peer);
	}
	return older_fit(&matcher->unhashed, best, tag, peer);
}

struct ptrma_posted *ptrma_matcher_find_posted(struct ptrma_matcher *matcher, uint64_t tag,
					       const void *peer)
{
	struct ptrma_posted *oldest =
		ptrma_list_first(&matcher->posted, struct ptrma_posted, order);

	if (ptrma_list_empty(&matcher->posted))
		return NULL;
	return fits(oldest, tag, peer) ? oldest : search_posted(matcher, tag, peer);
}

void ptrma_matcher_add_unexpected(struct ptrma_matcher *matcher,
				  struct ptrma_unexpected *unexpected)
{
	ptrma_list_append(&matcher->unexpected, &unexpected->order);
	matcher->unexpected_count++;
	for (unsigned int i = 0; i < matcher->pattern_count; i++) {
		struct ptrma_pattern *pattern = &matcher->patterns[i];

		if (is_full(&pattern->unexpected, matcher->unexpected_count) &&
		    renew(&pattern->unexpected, matcher->unexpected_count))
			link_all_unexpected(matcher, pattern);
		else
			link_unexpected(matcher, pattern, unexpected);
	}
}

void ptrma_matcher_remove_unexpected(struct ptrma_matcher *matcher,
				     struct ptrma_unexpected *unexpected)
{
	ptrma_list_remove(&unexpected->order);
	matcher->unexpected_count--;
	for (unsigned int i = 0; i < matcher->pattern_count; i++) {
		struct ptrma_buckets *buckets = &matcher->patterns[i].unexpected;

		ptrma_list_remove(&unexpected->links[i]);
		if (!matcher->unexpected_count && buckets->bits > KEPT_BITS)
			renew(buckets, 0);
	}
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static struct ptrma_unexpected *
search_unexpected(struct ptrma_matcher *matcher, const struct ptrma_posted *posted)
{
	const struct ptrma_pattern *pattern = pattern_for(matcher, posted);
	struct ptrma_list *list = &matcher->unexpected;
	size_t offset = offsetof(struct ptrma_unexpected, order);

	if (pattern) {
		list = bucket(pattern, &pattern->unexpected, posted->tag, posted->peer);
		offset = offsetof(struct ptrma_unexpected, links) +
			 (size_t)(pattern - matcher->patterns) * sizeof(*list);
	}
	for (struct ptrma_list *node = list->next; node != list; node = node->next) {
		struct ptrma_unexpected *unexpected =
			(struct ptrma_unexpected *)((char *)node - offset);

		if (fits(posted, unexpected->tag, unexpected->peer))
			return unexpected;
	}
	return NULL;
}

struct ptrma_unexpected *ptrma_matcher_find_unexpected(struct ptrma_matcher *matcher,
						       const struct ptrma_posted *posted)
{
	return matcher->unexpected_count ? search_unexpected(matcher, posted) : NULL;
}
