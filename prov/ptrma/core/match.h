/* SPDX-License-Identifier: MIT */
/*
 * Matches messages with receives, each with the oldest that fits.
 *
 * MPI libraries ignore a protocol bit or two in every receive, so hashing only exact tags would
 * help nobody. But a program uses few patterns of ignored bits: each gets its own pair of hash
 * tables, in which the order is kept. Receives of further patterns are searched one by one. The
 * tables chain through the entries, where uthash would need an allocation for each distinct tag.
 */
#ifndef PTRMA_CORE_MATCH_H
#define PTRMA_CORE_MATCH_H

#include "util/list.h"

#include <stdint.h>

#define PTRMA_PATTERNS 6

struct ptrma_posted {
	struct ptrma_list order, link;
	uint64_t tag, ignore;
	const void *peer; /* NULL: any */
	uint64_t ticket;
	struct ptrma_pattern *pattern;
};

struct ptrma_unexpected {
	struct ptrma_list order, links[PTRMA_PATTERNS];
	uint64_t tag;
	const void *peer;
};

struct ptrma_buckets {
	struct ptrma_list *heads;
	unsigned int bits;
};

struct ptrma_pattern {
	uint64_t ignore;
	bool directed;
	uint64_t last_use;
	size_t posted_count;
	struct ptrma_buckets posted, unexpected;
};

struct ptrma_matcher {
	struct ptrma_list posted, unexpected; /* oldest first */
	struct ptrma_list unhashed;	      /* receives without a pattern */
	size_t unexpected_count;
	uint64_t clock;
	unsigned int pattern_count;
	struct ptrma_pattern patterns[PTRMA_PATTERNS];
};

void ptrma_matcher_init(struct ptrma_matcher *matcher);
void ptrma_matcher_destroy(struct ptrma_matcher *matcher);

/* None of these can fail: without memory, searching only gets slower. */
void ptrma_matcher_add_posted(struct ptrma_matcher *matcher, struct ptrma_posted *posted);
void ptrma_matcher_remove_posted(struct ptrma_posted *posted);
struct ptrma_posted *ptrma_matcher_find_posted(struct ptrma_matcher *matcher, uint64_t tag,
					       const void *peer);

void ptrma_matcher_add_unexpected(struct ptrma_matcher *matcher,
				  struct ptrma_unexpected *unexpected);
void ptrma_matcher_remove_unexpected(struct ptrma_matcher *matcher,
				     struct ptrma_unexpected *unexpected);
struct ptrma_unexpected *ptrma_matcher_find_unexpected(struct ptrma_matcher *matcher,
						       const struct ptrma_posted *posted);

#endif
