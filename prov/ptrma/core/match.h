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

struct ptrma_wanted {
	struct ptrma_list order, link;
	uint64_t tag, ignore;
	const void *source; /* NULL: any */
	uint64_t ticket;
	struct ptrma_pattern *pattern;
};

struct ptrma_arrived {
	struct ptrma_list order, links[PTRMA_PATTERNS];
	uint64_t tag;
	const void *source;
};

struct ptrma_buckets {
	struct ptrma_list *heads;
	unsigned int bits;
};

struct ptrma_pattern {
	uint64_t ignore;
	bool directed;
	uint64_t last_use;
	size_t wanted_count;
	struct ptrma_buckets wanted, arrived;
};

struct ptrma_matcher {
	struct ptrma_list wanted, arrived; /* oldest first */
	struct ptrma_list unhashed;	   /* receives without a pattern */
	size_t arrived_count;
	uint64_t clock;
	unsigned int pattern_count;
	struct ptrma_pattern patterns[PTRMA_PATTERNS];
};

void ptrma_matcher_init(struct ptrma_matcher *matcher);
void ptrma_matcher_destroy(struct ptrma_matcher *matcher);

/* None of these can fail: without memory, searching only gets slower. */
void ptrma_matcher_add_wanted(struct ptrma_matcher *matcher, struct ptrma_wanted *wanted);
void ptrma_matcher_remove_wanted(struct ptrma_wanted *wanted);
struct ptrma_wanted *ptrma_matcher_find_wanted(struct ptrma_matcher *matcher, uint64_t tag,
					       const void *source);

void ptrma_matcher_add_arrived(struct ptrma_matcher *matcher, struct ptrma_arrived *arrived);
void ptrma_matcher_remove_arrived(struct ptrma_matcher *matcher, struct ptrma_arrived *arrived);
struct ptrma_arrived *ptrma_matcher_find_arrived(struct ptrma_matcher *matcher,
						 const struct ptrma_wanted *wanted);

#endif
