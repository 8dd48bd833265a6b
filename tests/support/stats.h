/* SPDX-License-Identifier: MIT */
/* Queries of the figures under STATISTICS in fi_ptrma(7). */
#ifndef TESTS_STATS_H
#define TESTS_STATS_H

#include <jansson.h>

#include "peer.h"

/* Selects rows of "operations". Each field is a list separated by commas, or NULL for any. */
struct rows {
	const char *link, *path, *kind;
};

/* The caller drops the reference. */
json_t *stats_read(struct node *node);
uint64_t stats_number(const json_t *object, const char *name);
uint64_t stats_sum(const json_t *stats, struct rows rows, const char *column);

/* One figure as it is now: a field of the endpoint or its pool, or a count of operations. */
uint64_t stat_of(struct node *node, const char *name);
uint64_t stat_of_peer(struct peer *peer, const char *name);
uint64_t ops_on(struct node *node, const char *link, const char *paths);

/* Every operation that has completed took this link and one of these paths. */
void assert_route(struct node *node, const char *link, const char *paths);

#endif
