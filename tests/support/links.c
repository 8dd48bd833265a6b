/* SPDX-License-Identifier: MIT */
#include "links.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* In the order of enum link. Operations that share a lock's frame take a frame path. */
static struct config link_configs[] = {
	{ .name = "self", .link = "shm", .paths = "copy,ring,doorbell", .self = true },
	{ .name = "mapped", .link = "shm", .paths = "mapped,ring,doorbell", .mapped = true },
	{ .name = "private", .link = "shm", .paths = "copy,ring,doorbell" },
	{ .name = "doorbell", .link = "shm", .paths = "doorbell", .shm_paths = "doorbell" },
	{ .name = "network" },
	{ .name = "mixed", .mapped = true },
};

enum link on_link;

const struct config *link_config(enum link link)
{
	return &link_configs[__builtin_ctz(link)];
}

/* Returns the links to run over: another network than tcp has no need to repeat the rest. */
static unsigned int choose_network(void)
{
	static char links[32], paths[64];
	const struct config *network = config_of_network();
	struct config *alone = &link_configs[__builtin_ctz(NETWORK)];
	struct config *mixed = &link_configs[__builtin_ctz(MIXED)];

	*alone = *network;
	alone->name = network->link;
	snprintf(links, sizeof(links), "shm,%s", network->link);
	snprintf(paths, sizeof(paths), "mapped,ring,doorbell,%s", network->paths);
	mixed->links = mixed->link = links;
	mixed->paths = paths;
	return network == &configs[CONFIG_TCP4] ? EVERY : NETWORK | MIXED;
}

int run_over_links(int argc, char **argv, const struct link_test *tests, size_t count)
{
	struct test selected[count];
	char names[count][128];
	unsigned int chosen = choose_network();
	size_t total = 0;
	int status = 0;

	for (size_t l = 0; l < COUNT_OF(link_configs); l++) {
		size_t n = 0;

		on_link = (enum link)(1 << l);
		for (size_t t = 0; t < count; t++) {
			snprintf(names[t], sizeof(names[t]), "%s/%s", link_configs[l].name,
				 tests[t].name);
			if (tests[t].links & on_link & chosen &&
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
