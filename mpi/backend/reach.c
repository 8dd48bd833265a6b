/* SPDX-License-Identifier: MIT */
/*
 * Trying every pair would take a connection for each. But ranks of one class reach the same peers,
 * so each class tries one rank of every class, and its members share that work.
 */

#include "reach.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Each takes a descriptor. With more classes than this for each rank, some pairs go untried. */
#define TRIES_MAX 64

/* FNV-1a, with the text's NUL. */
static uint64_t add_to_hash(uint64_t hash, const char *text)
{
	text = text ? text : "";
	do
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	while (*text++);
	return hash;
}

void reach_describe(struct peer_info *own)
{
	static const char *const settings[] = { "FI_PTRMA_LINKS", "FI_PTRMA_IFACE",
						"FI_PTRMA_PORT_RANGE", "FI_PTRMA_VERBS_DEVICE" };
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	own->class = own->host = add_to_hash(UINT64_C(0xcbf29ce484222325), host);
	for (size_t i = 0; i < sizeof(settings) / sizeof(*settings); i++)
		own->class = add_to_hash(own->class, getenv(settings[i]));
}

static int by_class_and_rank(const void *first, const void *second, void *context)
{
	const struct peer_info *peers = context;
	int a = *(const int *)first, b = *(const int *)second;

	if (peers[a].class != peers[b].class)
		return peers[a].class < peers[b].class ? -1 : 1;
	return a - b;
}

static int try_rank(const struct window *window, const struct peer_info *peers, int rank,
		    struct failure *failure)
{
	int ret = rank == window->rank ? 0 : fabric_reach(window->win, &peers[rank].name);

	if (ret)
		snprintf(failure->cause, sizeof(failure->cause), "rank %d: %s", rank,
			 fi_strerror(-ret));
	return ret;
}

int reach_members(const struct window *window, const struct peer_info *peers,
		  struct failure *failure)
{
	int *sorted = calloc(window->count, sizeof(*sorted));
	int first = 0, place = 0, class_size = 1, classes = 0, tries = 0, ret;

	failure->step = "cannot reach another rank (FI_LOG_LEVEL=warn tells more)";
	if (!sorted)
		return -FI_ENOMEM;
	for (int rank = 0; rank < window->count; rank++) {
		sorted[rank] = rank;
		first += peers[rank].class < peers[window->rank].class;
		if (rank != window->rank && peers[rank].class == peers[window->rank].class) {
			class_size++;
			place += rank < window->rank;
		}
	}
	qsort_r(sorted, window->count, sizeof(*sorted), by_class_and_rank, (void *)peers);
	/* The ring finds a single rank that nobody can reach. */
	ret = try_rank(window, peers, (window->rank + 1) % window->count, failure);
	/* From our own class on, so that a job past the limit still tries every class. */
	for (int i = 0; i < window->count && tries < TRIES_MAX && !ret; i++) {
		int at = (first + i) % window->count;

		if (at && peers[sorted[at - 1]].class == peers[sorted[at]].class)
			continue;
		if (classes++ % class_size == (place + 1) % class_size) {
			ret = try_rank(window, peers, sorted[at], failure);
			tries++;
		}
	}
	free(sorted);
	return ret;
}
