/* SPDX-License-Identifier: MIT */
#include "variants.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "config.h"

/* The first of each table is for tests that do not vary in that way. */
static const struct config links[] = {
	{ .name = "", .links = "shm", .link = "shm" },
	{ .name = "shm/", .links = "shm", .link = "shm" },
	{ .name = "tcp/", .links = "tcp", .link = "tcp" },
};

static const struct wait {
	const char *name;
	unsigned int variant;
	enum fi_wait_obj wait_obj;
} waits[] = {
	{ "", ONCE, FI_WAIT_UNSPEC },
	{ "unspec/", OWN_UNSPEC, FI_WAIT_UNSPEC },
	{ "fd/", OWN_FD, FI_WAIT_FD },
	{ "pollfd/", OWN_POLLFD, FI_WAIT_POLLFD },
	{ "cond/", OWN_COND, FI_WAIT_MUTEX_COND },
	{ "yield/", OWN_YIELD, FI_WAIT_YIELD },
	{ "set-unspec/", SET_UNSPEC, FI_WAIT_UNSPEC },
	{ "set-fd/", SET_FD, FI_WAIT_FD },
	{ "set-pollfd/", SET_POLLFD, FI_WAIT_POLLFD },
	{ "set-cond/", SET_COND, FI_WAIT_MUTEX_COND },
	{ "set-yield/", SET_YIELD, FI_WAIT_YIELD },
};

enum fi_wait_obj wait_obj;
bool in_set;
static const struct config *on_link;

void use_link(void)
{
	config_use(on_link);
}

static bool applies(const struct variant_test *test, const struct wait *wait)
{
	if (!(test->variants & LINKS) != (on_link == links))
		return false;
	return wait->variant ? test->variants & wait->variant : !(test->variants & WAITS);
}

int run_variants(int argc, char **argv, const struct variant_test *tests, size_t count)
{
	struct test selected[count];
	char names[count][128];
	size_t total = 0;
	int status = 0;

	for (size_t i = 0; i < COUNT_OF(links) * COUNT_OF(waits); i++) {
		const struct wait *wait = &waits[i % COUNT_OF(waits)];
		size_t n = 0;

		on_link = &links[i / COUNT_OF(waits)];
		wait_obj = wait->wait_obj;
		in_set = wait->variant & SETS;
		for (size_t t = 0; t < count; t++) {
			snprintf(names[t], sizeof(names[t]), "%s%s%s", on_link->name, wait->name,
				 tests[t].name);
			if (applies(&tests[t], wait) &&
			    (argc < 2 || !fnmatch(argv[1], names[t], 0)))
				selected[n++] =
					(struct test){ .name = names[t], .run = tests[t].run };
		}
		if (n)
			status |= run_plain(1, argv, selected, n);
		total += n;
	}
	if (!total)
		fprintf(stderr, "no test matches\n");
	return total ? status : EXIT_FAILURE;
}
