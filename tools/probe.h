/* SPDX-License-Identifier: MIT */
/*
 * Tries one route from an origin process to a target process. The target sends its name over a
 * socket.
 */
#ifndef PTRMA_TOOL_PROBE_H
#define PTRMA_TOOL_PROBE_H

#include "tool.h"

#include <limits.h>
#include <sys/types.h>

struct route {
	const char *link;
	const char *path; /* on shm */
	bool needs_adapter;
	const char *cure;
};

enum verdict {
	VERDICT_FAILS,
	VERDICT_WORKS,
	VERDICT_ABSENT, /* no adapter */
};

struct finding {
	enum verdict verdict;
	double latency_us; /* of a fetch-add */
	char cause[400];
};

struct provider {
	char version[16], libfabric[16], directory[PATH_MAX];
	bool found_as_set; /* libfabric finds a ptrma with the user's own settings */
};

/*
 * Starts libfabric on the provider that was installed with the command, and keeps its log for the
 * causes. False if that does not load.
 */
bool probe_provider(struct provider *provider, struct finding *finding);

/*
 * Opens a domain with the user's own settings, in a new process. Returns the error if a setting is
 * refused.
 */
int probe_settings(struct finding *finding);

/* Origin and target are new processes, as ranks are. Both close `fd`. The target ends last. */
pid_t probe_start_target(const struct route *route, int fd);
struct finding probe_as_origin(const struct route *route, int fd);

#endif
