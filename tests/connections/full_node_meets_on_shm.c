/* SPDX-License-Identifier: MIT */
/* What a pair on one host costs, and a crowd of them under an ordinary user's limits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"
#include "../support/process.h"

/* Of the mappings that hold this text. */
static size_t address_space(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t total = 0;

	assert_non_null(maps);
	for (char line[512], *rest; fgets(line, sizeof(line), maps);) {
		size_t start = strtoul(line, &rest, 16);

		if (strstr(line, text))
			total += strtoul(rest + 1, NULL, 16) - start;
	}
	fclose(maps);
	return total;
}

#define REGIONS ((size_t)4000)
#define FIRST_KEY UINT64_C(0x5000000)

static uint64_t cells[REGIONS];
static struct fid_mr *mrs[REGIONS];

static void do_register(struct node *node, void *range)
{
	for (size_t i = ((size_t *)range)[0]; i < ((size_t *)range)[1]; i++) {
		cells[i] = i;
		assert_ok(fi_mr_reg(node->domain, &cells[i], 8, FI_REMOTE_READ, 0, FIRST_KEY + i, 0,
				    &mrs[i], NULL));
	}
}

static void do_deregister(struct node *node, void *arg)
{
	for (size_t i = 0; i < REGIONS; i++)
		assert_ok(fi_close(&mrs[i]->fid));
}

/* The regions are registered after first contact, and all are reached directly. */
static void address_space_follows_the_peers_regions(void)
{
	size_t before, at_contact;
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, 8, NULL);
	before = address_space("memfd:ptrma");
	assert_pair_works(&p);
	at_contact = address_space("memfd:ptrma");
	assert_in_range(at_contact - before, 1, MIB);
	for (size_t done = 0, next = 125; done < REGIONS; done = next, next *= 2) {
		size_t range[] = { done, next };

		peer_call(&p.target, do_register, range, sizeof(range));
		for (uint64_t i = 0, value; i < next; i += 31) {
			assert_ok(fi_read(p.ep, &value, 8, NULL, p.addr, 0, FIRST_KEY + i, NULL));
			await(&p.origin, 1);
			assert_int_equal(value, i);
		}
		assert_pair_works(&p);
	}
	/* An entry has 64 bytes. */
	assert_in_range(address_space("memfd:ptrma") - at_contact, 64 * REGIONS, 5 * 64 * REGIONS);
	peer_call(&p.target, do_deregister, NULL, 0);
	pair_close(&p);
	assert_int_equal(address_space("ptrma-control"), 0);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(address_space_follows_the_peers_regions),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
