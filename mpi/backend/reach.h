/* SPDX-License-Identifier: MIT */
/*
 * Checks that a window's ranks can connect. An endpoint may open and still be unreachable, behind a
 * firewall or with wrong settings.
 */
#ifndef PTRMA_MPI_REACH_H
#define PTRMA_MPI_REACH_H

#include "window.h"

/* What a rank tells the others as they create a window. */
struct peer_info {
	struct fabric_name name;
	uint64_t key;	 /* only rank 0's is used */
	uint64_t host;	 /* a hash of the host's name */
	uint64_t config; /* a hash of the host and of the settings that choose a link */
	int64_t size;
	int32_t unit;
	int32_t is_mappable; /* its memory */
	int32_t code;	     /* 0, or why it has no endpoint */
};

/* Fills in `host` and `config`. */
void reach_describe(struct peer_info *own);

/* Tries this rank's share of the connections, once all have opened their parts. */
int reach_members(const struct window *window, const struct peer_info *peers,
		  struct failure *failure);

/* Whether this rank's part of that has succeeded before. It sends nothing. */
bool reach_is_known(const struct window *window, const struct peer_info *peers);

#endif
