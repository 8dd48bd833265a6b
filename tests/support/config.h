/* SPDX-License-Identifier: MIT */
/* The ways from an origin to a target. The behaviour suite runs over each in turn. */
#ifndef TESTS_CONFIG_H
#define TESTS_CONFIG_H

#include <stdbool.h>

enum config_id {
	CONFIG_SELF,
	CONFIG_MAPPED,
	CONFIG_RING,
	CONFIG_COPY,
	CONFIG_DOORBELL,
	CONFIG_DEFAULT, /* nothing forced, so that consecutive operations change paths */
	CONFIG_TCP4,
	CONFIG_TCP6,
	CONFIG_MSG_SHM,
	CONFIG_MSG_TCP,
	/* These need a device, and run in place of the others when PTRMA_TEST_LINK names one. */
	CONFIG_VERBS,
	CONFIG_PSM2,
	CONFIG_COUNT
};

struct config {
	const char *name;

	/* What forces it. */
	const char *links;
	const char *shm_paths;
	bool ipv6;
	bool connected; /* a pair's endpoints are FI_EP_MSG ones */
	bool self;	/* the target is the origin's own endpoint */
	bool mapped;	/* regions lie in memory from fi_ptrma_mem_alloc() */
	bool polling;	/* the target polls instead of staying out of libfabric */

	/* What the statistics must then show; paths are separated by commas. */
	const char *link;
	const char *paths;
	const char *bulk_path;	  /* of a network link, for large messages */
	const char *served_paths; /* further ones, for what the target's side has to see */
};

extern struct config configs[CONFIG_COUNT];
extern const struct config *config;

/* The one that PTRMA_TEST_LINK names, or else tcp over IPv4. */
const struct config *config_of_network(void);

/* Holds for domains that this process opens, and peers that it forks, from now on. */
void config_use(const struct config *next);
/* Where the kernel has no copy, the provider must take the doorbell in its place. */
void config_expect_no_copy(void);
/* For a case that is about direct access: false, and said so, where the emulator has no copy. */
bool config_is_possible(const struct config *wanted);
void on_shm_and_tcp(void (*check)(void));
/* Keeps the user's own FI_PTRMA_ settings out of the tests. */
void config_clear_environment(void);

#endif
