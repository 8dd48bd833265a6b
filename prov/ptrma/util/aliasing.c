/* SPDX-License-Identifier: MIT */
#include "util/aliasing.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The head of Linux 6.11's struct procmap_query, which older headers lack. */
struct map_query {
	uint64_t size, flags, addr;
	uint64_t start, end, map_flags;
	uint64_t rest[7];
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_QUERY_SHARED 0x08
#define MAP_QUERY_COVERING_OR_NEXT 0x10

static enum ptrma_aliasing query_maps(FILE *maps, uint64_t start, uint64_t end)
{
	while (start < end) {
		struct map_query query = { .size = sizeof(query),
					   .flags = MAP_QUERY_COVERING_OR_NEXT,
					   .addr = start };

		if (ioctl(fileno(maps), MAP_QUERY, &query))
			return errno == ENOENT ? PTRMA_NOT_ALIASED : PTRMA_ALIASING_UNKNOWN;
		if (query.start < end && (query.map_flags & MAP_QUERY_SHARED))
			return PTRMA_ALIASED;
		start = query.end;
	}
	return PTRMA_NOT_ALIASED;
}

/* Lines begin as "7f00-7f10 rw-s", in the order of their addresses. */
static enum ptrma_aliasing read_maps(FILE *maps, uint64_t start, uint64_t end)
{
	enum ptrma_aliasing aliasing = PTRMA_ALIASING_UNKNOWN;
	char *line = NULL, *rest;
	size_t room = 0;

	while (!aliasing && getline(&line, &room, maps) > 0) {
		uint64_t from = strtoull(line, &rest, 16);
		uint64_t to = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;

		if (from < end && to > start && strnlen(rest, 5) == 5 && rest[4] == 's')
			aliasing = PTRMA_ALIASED;
		else if (to >= end)
			aliasing = PTRMA_NOT_ALIASED;
	}
	free(line);
	return aliasing;
}

/* If it is another PID namespace's, its numbers mean other processes. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

enum ptrma_aliasing ptrma_aliasing_of(pid_t pid, uint64_t addr, uint64_t len)
{
	char path[32] = "/proc/thread-self/maps";
	enum ptrma_aliasing aliasing;
	FILE *maps;

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/maps", (int)pid);
	maps = !pid || proc_is_ours() ? fopen(path, "re") : NULL;
	if (!maps)
		return PTRMA_ALIASING_UNKNOWN;
	aliasing = query_maps(maps, addr, addr + len);
	if (!aliasing)
		aliasing = read_maps(maps, addr, addr + len);
	fclose(maps);
	return aliasing;
}
