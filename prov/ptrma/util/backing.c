/* SPDX-License-Identifier: MIT */
#include "util/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define DEFAULT_MAX_MAP_COUNT 65530
#define OVERCOMMIT_NEVER 2

static size_t read_setting(const char *path, size_t otherwise)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[32] = "";
	bool known = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	if (fd >= 0)
		close(fd);
	return known ? strtoul(text, NULL, 10) : otherwise;
}

size_t ptrma_max_map_count(void)
{
	return read_setting("/proc/sys/vm/max_map_count", DEFAULT_MAX_MAP_COUNT);
}

/* The kernel then charges a shared page at its first touch, and answers a refusal with SIGBUS. */
static bool never_overcommits(void)
{
	/* The mode plus one. Relaxed, as every thread reads the same. */
	static atomic_size_t known;
	size_t mode = atomic_load_explicit(&known, memory_order_relaxed);

	if (!mode) {
		mode = 1 + read_setting("/proc/sys/vm/overcommit_memory", OVERCOMMIT_NEVER);
		atomic_store_explicit(&known, mode, memory_order_relaxed);
	}
	return mode == 1 + OVERCOMMIT_NEVER;
}

bool ptrma_memory_is_available(size_t len)
{
	/* No machine refuses less as too large, and mapping it would fail by any other limit. */
	const size_t certain = (size_t)64 << 20;
	void *trial;

	if (len <= certain)
		return true;
	trial = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return trial != MAP_FAILED && !munmap(trial, len);
}

bool ptrma_file_size_is_allowed(size_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}

int ptrma_memfd_reserve(int fd, size_t offset, size_t len)
{
	/*
	 * An interrupted call is undone whole, so a profiler's ticks could starve a single big one.
	 */
	const size_t step = (size_t)1 << 20;

	if (!ptrma_file_size_is_allowed(offset + len))
		return -EFBIG;
	for (size_t done = 0; done < len;) {
		size_t piece = len - done < step ? len - done : step;

		if (!fallocate(fd, 0, (off_t)(offset + done), (off_t)piece))
			done += piece;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

int ptrma_memfd_extend(int fd, size_t offset, size_t len)
{
	if (never_overcommits())
		return ptrma_memfd_reserve(fd, offset, len);
	if (!ptrma_file_size_is_allowed(offset + len))
		return -EFBIG;
	/* The seal refuses this if the file is longer already. */
	return !ftruncate(fd, (off_t)(offset + len)) || errno == EPERM ? 0 : -errno;
}
