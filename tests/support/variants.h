/* SPDX-License-Identifier: MIT */
/*
 * Runs a table of tests over the links and wait objects that each names. A pattern selects tests:
 * tests/waiting/peers_wake_a_sleeper 'tcp/set-fd/no_*'.
 */
#ifndef TESTS_VARIANTS_H
#define TESTS_VARIANTS_H

#include <rdma/fi_eq.h>

#include "runner.h"

enum variant {
	OWN_UNSPEC = 1 << 0,
	OWN_FD = 1 << 1,
	OWN_POLLFD = 1 << 2,
	OWN_COND = 1 << 3,
	OWN_YIELD = 1 << 4,
	/* The same, as the wait object of a set. */
	SET_UNSPEC = 1 << 5,
	SET_FD = 1 << 6,
	SET_POLLFD = 1 << 7,
	SET_COND = 1 << 8,
	SET_YIELD = 1 << 9,

	DESCRIPTORS = OWN_UNSPEC | OWN_FD | OWN_POLLFD | SET_UNSPEC | SET_FD | SET_POLLFD,
	CONDITIONS = OWN_COND | SET_COND,
	NATIVE = DESCRIPTORS | CONDITIONS,
	WAITS = NATIVE | OWN_YIELD | SET_YIELD,
	SETS = SET_UNSPEC | SET_FD | SET_POLLFD | SET_COND | SET_YIELD,

	LINKS = 1 << 10, /* once over shm and once over tcp */
	ONCE = 0
};

struct variant_test {
	const char *name;
	void (*run)(void);
	unsigned int variants;
};

/* clang-format off */
#define OVER(variants, fn) { #fn, fn, variants }
/* clang-format on */

/* What the running test is on. */
extern enum fi_wait_obj wait_obj;
extern bool in_set;
/* Makes the running test's link the only one, for domains and peers from now on. */
void use_link(void);

/* Returns main's exit status. */
int run_variants(int argc, char **argv, const struct variant_test *tests, size_t count);

#endif
