/* SPDX-License-Identifier: MIT */
#include "util/maps.h"

#include "util/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Linux 6.11's struct procmap_query, which older headers lack. */
struct map_query {
	uint64_t size, flags, addr;
	uint64_t start, end, map_flags;
	uint64_t page_size, offset, inode;
	uint64_t rest[4];
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_QUERY_READABLE 0x01
#define MAP_QUERY_WRITABLE 0x02
#define MAP_QUERY_SHARED 0x08
#define MAP_QUERY_COVERING_OR_NEXT 0x10

/* The bits of a word of /proc/PID/pagemap. */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_OF_FILE_OR_SHARED (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)

/* If it is another PID namespace's, its numbers mean other processes. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

bool ptrma_maps_open(struct ptrma_maps *maps, pid_t pid)
{
	char path[32] = "/proc/thread-self/maps";

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/maps", (int)pid);
	*maps = (struct ptrma_maps){ .fd = !pid || proc_is_ours() ? open(path, O_RDONLY | O_CLOEXEC)
								  : -1 };
	return maps->fd >= 0;
}

/* A line begins as "7f00-7f10 rw-s 00000000 00:01 1234", in the order of the addresses. */
static bool read_line(FILE *lines, struct ptrma_map *map)
{
	char rights[5];
	uint64_t inode;

	/* NOLINTNEXTLINE(cert-err34-c): the kernel's numbers fit */
	if (fscanf(lines, "%" SCNx64 "-%" SCNx64 " %4c %*s %*s %" SCNu64 "%*[^\n]", &map->start,
		   &map->end, rights, &inode) != 4)
		return false;
	map->readable = rights[0] == 'r';
	map->writable = rights[1] == 'w';
	map->shared = rights[3] == 's';
	map->of_file = inode;
	return true;
}

bool ptrma_maps_next(struct ptrma_maps *maps, uint64_t address, struct ptrma_map *map)
{
	struct map_query query = { .size = sizeof(query),
				   .flags = MAP_QUERY_COVERING_OR_NEXT,
				   .addr = address };

	if (!maps->lines && !ioctl(maps->fd, MAP_QUERY, &query)) {
		*map = (struct ptrma_map){ query.start,
					   query.end,
					   query.map_flags & MAP_QUERY_READABLE,
					   query.map_flags & MAP_QUERY_WRITABLE,
					   query.map_flags & MAP_QUERY_SHARED,
					   query.inode };
		return true;
	}
	if (!maps->lines && errno == ENOENT)
		return false;
	if (!maps->lines && !maps->only_queries)
		maps->lines = fdopen(maps->fd, "r");
	while (maps->lines && read_line(maps->lines, map)) {
		if (map->end > address)
			return true;
	}
	/* Every process has a stack above all that it could name, so the list was cut short. */
	maps->failed = true;
	return false;
}

void ptrma_maps_close(struct ptrma_maps *maps)
{
	if (maps->lines)
		fclose(maps->lines);
	else
		close(maps->fd);
}

int ptrma_pagemap_open(pid_t pid)
{
	struct rlimit limit;
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/pagemap", (int)pid);
	fd = proc_is_ours() ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	/* It only saves time, so it leaves the upper half to the application and to connections. */
	if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd < limit.rlim_cur / 2)
		return fd;
	close(fd);
	return -1;
}

bool ptrma_pagemap_is_private(int pagemap, uint64_t address, size_t len)
{
	const uint64_t page_size = (uint64_t)getpagesize(), last = (address + len - 1) / page_size;
	uint64_t words[32];

	for (uint64_t page = address / page_size; page <= last;) {
		size_t count = ptrma_min(last - page + 1, count_of(words));

		if (pread(pagemap, words, count * sizeof(*words), (off_t)(page * sizeof(*words))) !=
		    (ssize_t)(count * sizeof(*words)))
			return false;
		for (size_t i = 0; i < count; i++, page++) {
			if ((words[i] & (PAGE_PRESENT | PAGE_OF_FILE_OR_SHARED | PAGE_EXCLUSIVE)) !=
			    (PAGE_PRESENT | PAGE_EXCLUSIVE))
				return false;
		}
	}
	return true;
}
