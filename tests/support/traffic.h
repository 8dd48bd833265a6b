/* SPDX-License-Identifier: MIT */
/*
 * Threads that put, get and do atomics without end, each on its own part of one region, while the
 * test changes what the address and the key stand for.
 */
#ifndef TESTS_TRAFFIC_H
#define TESTS_TRAFFIC_H

#include <stdatomic.h>

#include "threads.h"

/* The region is an array of these, one for each thread. */
struct part {
	struct written {
		uint64_t injected;
		uint8_t bytes[4000]; /* never zero once written */
	} written;
	uint64_t sums[8];
};

enum expected {
	NO_CALLS,
	SUCCESS, /* and each result is right */
	FAILURE,
	EITHER
};

struct traffic {
	/* Set before traffic_start(). The key may change while either outcome is expected. */
	struct contexts *origin;
	fi_addr_t addr;
	_Atomic uint64_t key;
	int errors[4]; /* the codes with which an operation may fail, as a call or an entry */

	struct threads threads;
	_Atomic uint64_t phase, seen[MAX_THREADS], succeeded;
	atomic_bool stopping;
};

/* One thread for each of the origin's contexts. They make no calls yet. */
void traffic_start(struct traffic *traffic);
/* Holds from now on. Unless it is EITHER, returns when every thread has found it so. */
void traffic_expect(struct traffic *traffic, enum expected expected);
/* Asserts that all that had to succeed took this path. */
void traffic_stop(struct traffic *traffic, const char *link, const char *path);

/* Every thread has written to this copy of the region, which was zero. */
void assert_all_wrote(const void *region, size_t threads);

#endif
