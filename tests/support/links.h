/* SPDX-License-Identifier: MIT */
/*
 * Runs a table of tests over the links that matter to locks and epochs. Unlike in the behaviour
 * suite, no target ever polls. A pattern selects tests:
 * tests/sync/locks_are_granted_in_order 'tcp/readers*'.
 */
#ifndef TESTS_LINKS_H
#define TESTS_LINKS_H

#include "config.h"
#include "runner.h"

enum link {
	SELF = 1 << 0,	   /* the test's own process is the target; others reach it by shm */
	MAPPED = 1 << 1,   /* shm, on memory that ptrma allocates */
	PRIVATE = 1 << 2,  /* shm, on the caller's memory */
	DOORBELL = 1 << 3, /* shm, with every operation served by the target's thread */
	NETWORK = 1 << 4,  /* tcp, or the link that PTRMA_TEST_LINK names */
	MIXED = 1 << 5, /* as MAPPED, but odd ranks other than the target have only the network */

	DIRECT = MAPPED | PRIVATE,
	REMOTE = DIRECT | DOORBELL | NETWORK,
	/* For tests with one origin, and with several. */
	SINGLE = SELF | REMOTE,
	SEVERAL = REMOTE | MIXED,
	EVERY = SELF | SEVERAL
};

struct link_test {
	const char *name;
	void (*run)(void);
	unsigned int links;
};

/* clang-format off */
#define OVER(links, fn) { #fn, fn, links }
/* clang-format on */

/* What the running test is on. */
extern enum link on_link;

const struct config *link_config(enum link link);

/* Returns main's exit status. */
int run_over_links(int argc, char **argv, const struct link_test *tests, size_t count);

#endif
