/* SPDX-License-Identifier: MIT */
#include "descriptors.h"

#include <dirent.h>
#include <limits.h>
#include <rdma/fi_ext_ptrma.h>
#include <sys/param.h>
#include <sys/resource.h>

/* Descriptors for the domain and the endpoint, and those that are passed during a handshake. */
#define BASE_DESCRIPTORS 32
/* Two ranks that connect to each other at once may keep both connections. */
#define PER_PEER 2
/*
 * The limit stays as it is while the provider needs at most 1/SMALL_SHARE of the free descriptors.
 */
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

static int provided_for;
/* The soft limit after the last descriptors_check() for these peers, or 0. */
static rlim_t checked_under;

static void make_room(struct fid_fabric *fabric, struct rlimit limit)
{
	/* The soft limit that the program had, and the one that we have raised it to. */
	static rlim_t original, raised;
	const rlim_t needed = BASE_DESCRIPTORS + PER_PEER * (rlim_t)provided_for;

	/* We have not raised it yet, or the program has set it since. */
	if (limit.rlim_cur != raised) {
		if (needed * SMALL_SHARE <= limit.rlim_cur - MIN(count_open(), limit.rlim_cur))
			return;
		original = limit.rlim_cur;
	}
	limit.rlim_cur = MIN(original + needed, limit.rlim_max);
	if (limit.rlim_cur <= original || original > INT_MAX || setrlimit(RLIMIT_NOFILE, &limit))
		return;
	raised = limit.rlim_cur;
	fi_ptrma_lowest_descriptor(fabric, (int)original);
}

void descriptors_reserve(struct fid_fabric *fabric, int peers)
{
	struct rlimit limit;

	if (peers <= provided_for)
		return;
	/* With room to grow, as peers are added one by one. */
	provided_for = peers + peers / 4;
	checked_under = 0;
	if (!getrlimit(RLIMIT_NOFILE, &limit))
		make_room(fabric, limit);
}

/* Counting takes longer than opening a window, and some programs open thousands. */
void descriptors_check(struct fid_fabric *fabric)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur == checked_under)
		return;
	make_room(fabric, limit);
	if (!getrlimit(RLIMIT_NOFILE, &limit))
		checked_under = limit.rlim_cur;
}
