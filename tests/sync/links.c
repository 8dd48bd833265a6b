/* SPDX-License-Identifier: MIT */
#include "links.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* In the order of enum link. Operations that share a lock's frame take a frame path. */
static const struct config link_configs[] = {
	{ .name = "self", .link = "shm", .paths = "copy,ring,doorbell", .self = true },
	{ .name = "mapped", .link = "shm", .paths = "mapped,ring,doorbell", .mapped = true },
	{ .name = "private", .link = "shm", .paths = "copy,ring,doorbell" },
	{ .name = "doorbell", .link = "shm", .paths = "doorbell", .shm_paths = "doorbell" },
	{ .name = "tcp", .link = "tcp", .paths = "batched,bulk", .links = "tcp" },
	{ .name = "mixed",
	  .link = "shm,tcp",
	  .paths = "mapped,ring,doorbell,batched,bulk",
	  .mapped = true },
};

enum link on_link;

const struct config *link_config(enum link link)
{
	return &link_configs[__builtin_ctz(link)];
}

int run_over_links(int argc, char **argv, const struct link_test *tests, size_t count)
{
	struct test selected[count];
	char names[count][128];
	size_t total = 0;
	int status = 0;

	for (size_t l = 0; l < COUNT_OF(link_configs); l++) {
		size_t n = 0;

		on_link = (enum link)(1 << l);
		for (size_t t = 0; t < count; t++) {
			snprintf(names[t], sizeof(names[t]), "%s/%s", link_configs[l].name,
				 tests[t].name);
			if (tests[t].links & on_link &&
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
