/* SPDX-License-Identifier: MIT */
/* ptrma may be able to open where it cannot connect: behind a firewall, or with wrong settings. */
#ifndef PTRMA_MPI_REACH_H
#define PTRMA_MPI_REACH_H

#include "window.h"

/* What a rank tells the others as they create a window. */
struct peer_info {
	struct fabric_name name;
	uint64_t key;	/* rank 0's counts */
	uint64_t host;	/* a hash of its name */
	uint64_t class; /* a hash of that and of the settings that choose a link */
	int64_t size;
	int32_t unit;
	int32_t code; /* 0, or why it has no endpoint */
};

/* Fills in the host and the class. */
void reach_describe(struct peer_info *own);

/* Tries this rank's share of the connections, once all have opened their parts. */
int reach_members(const struct window *window, const struct peer_info *peers,
		  struct failure *failure);

#endif
