/* SPDX-License-Identifier: MIT */
#include "descriptors.h"

#include <dirent.h>
#include <limits.h>
#include <rdma/fi_ext_ptrma.h>
#include <sys/param.h>
#include <sys/resource.h>

/* The domain's and the endpoint's own, and those that pass during a handshake. */
#define BASE_DESCRIPTORS 32
/* Two ranks that dial each other at once keep both connections. */
#define PER_PEER 2
/* Up to one free descriptor in so many is taken without raising the limit. */
#define SMALL_SHARE 8

static rlim_t count_open(void)
{
	DIR *directory = opendir("/proc/self/fd");
	rlim_t count = 0;

	if (!directory)
		return RLIM_INFINITY;
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

void descriptors_reserve(struct fid_fabric *fabric, int peers)
{
	/* The program's limit once ours is in force, and ours. */
	static rlim_t programs, ours;
	static int provided_for;
	struct rlimit limit;
	rlim_t needed;

	if (peers <= provided_for || getrlimit(RLIMIT_NOFILE, &limit))
		return;
	/* With room to grow, as peers are added one by one. */
	provided_for = peers + peers / 4;
	needed = BASE_DESCRIPTORS + PER_PEER * (rlim_t)provided_for;
	/* We have not raised it yet, or the program has set it since. */
	if (limit.rlim_cur != ours) {
		if (needed * SMALL_SHARE <= limit.rlim_cur - MIN(count_open(), limit.rlim_cur))
			return;
		programs = limit.rlim_cur;
	}
	limit.rlim_cur = MIN(programs + needed, limit.rlim_max);
	if (limit.rlim_cur <= programs || programs > INT_MAX || setrlimit(RLIMIT_NOFILE, &limit))
		return;
	ours = limit.rlim_cur;
	fi_ptrma_lowest_descriptor(fabric, (int)programs);
}
