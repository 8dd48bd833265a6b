/* SPDX-License-Identifier: MIT */
/*
 * Trying every pair of ranks would take a connection for each. But ranks with the same
 * configuration, which is the host and the link settings, reach the same peers. So they share the
 * work of trying one rank of every configuration.
 */

#include "reach.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/*
 * Each try takes a descriptor. With more configurations than this for each rank, some go untried.
 */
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
	own->config = own->host = add_to_hash(UINT64_C(0xcbf29ce484222325), host);
	for (size_t i = 0; i < sizeof(settings) / sizeof(*settings); i++)
		own->config = add_to_hash(own->config, getenv(settings[i]));
}

static int by_config_and_rank(const void *first, const void *second, void *context)
{
	const struct peer_info *peers = context;
	int a = *(const int *)first, b = *(const int *)second;

	if (peers[a].config != peers[b].config)
		return peers[a].config < peers[b].config ? -1 : 1;
	return a - b;
}

/* Without `failure` it only recalls what earlier windows have found. */
static int try_rank(const struct window *window, const struct peer_info *peers, int rank,
		    struct failure *failure)
{
	int ret = rank == window->rank
			  ? 0
			  : fabric_reach(failure ? window->win : NULL, &peers[rank].name);

	if (ret && failure)
		snprintf(failure->cause, sizeof(failure->cause), "rank %d: %s", rank,
			 fi_strerror(-ret));
	return ret;
}

static int try_ranks(const struct window *window, const struct peer_info *peers,
		     struct failure *failure)
{
	int *sorted = calloc(window->count, sizeof(*sorted));
	int first = 0, position = 0, config_size = 1, configs = 0, tries = 0, ret;

	if (!sorted)
		return -FI_ENOMEM;
	for (int rank = 0; rank < window->count; rank++) {
		sorted[rank] = rank;
		first += peers[rank].config < peers[window->rank].config;
		if (rank != window->rank && peers[rank].config == peers[window->rank].config) {
			config_size++;
			position += rank < window->rank;
		}
	}
	qsort_r(sorted, window->count, sizeof(*sorted), by_config_and_rank, (void *)peers);
	/* Each rank tries the next, which finds a single rank that nobody can reach. */
	ret = try_rank(window, peers, (window->rank + 1) % window->count, failure);
	/* We start at our own configuration, so that a job past TRIES_MAX still tries every one. */
	for (int i = 0; i < window->count && tries < TRIES_MAX && !ret; i++) {
		int at = (first + i) % window->count;

		if (at && peers[sorted[at - 1]].config == peers[sorted[at]].config)
			continue;
		if (configs++ % config_size == (position + 1) % config_size) {
			ret = try_rank(window, peers, sorted[at], failure);
			tries++;
		}
	}
	free(sorted);
	return ret;
}

bool reach_is_known(const struct window *window, const struct peer_info *peers)
{
	return !try_ranks(window, peers, NULL);
}

int reach_members(const struct window *window, const struct peer_info *peers,
		  struct failure *failure)
{
	failure->step = "cannot reach another rank (FI_LOG_LEVEL=warn tells more)";
	return try_ranks(window, peers, failure);
}
