/* SPDX-License-Identifier: MIT */
#include "util/memory.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/maps.h"
#include "util/util.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sodium.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

size_t ptrma_page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

uintptr_t ptrma_vacant_address(void)
{
	const uint64_t floor = UINT64_C(1) << 44;
	uint64_t random;

	randombytes_buf(&random, sizeof(random));
	return (floor + random % floor) & ~(ptrma_page_size() - 1);
}

int ptrma_memfd_create(const char *name, size_t size)
{
	int fd;

	if (!ptrma_file_size_is_allowed(size))
		return -EFBIG;
	fd = PTRMA_FD(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0)
		return -ptrma_errno();
	if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)) {
		ptrma_fd_close(&fd);
		return -ptrma_errno();
	}
	return fd;
}

void *ptrma_memfd_map(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;
	void *map;

	if (seals < 0 || fstat(fd, &file))
		return NULL;
	if (!(seals & F_SEAL_SHRINK) || (size_t)file.st_size < size) {
		errno = EPROTO;
		return NULL;
	}
	map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return map == MAP_FAILED ? NULL : map;
}

int ptrma_memfd_share(const char *name, size_t size, void **map)
{
	int fd = ptrma_memfd_create(name, size);
	int ret = fd < 0 ? fd : ptrma_memfd_reserve(fd, 0, size);

	if (!ret) {
		*map = ptrma_memfd_map(fd, size);
		if (*map)
			return fd;
		ret = -ptrma_errno();
	}
	ptrma_fd_close(&fd);
	return ret;
}

/* It takes more address space than it needs, and gives back both ends. */
void *ptrma_map_aligned(size_t len, size_t alignment, int protection)
{
	const size_t slack = ptrma_max(alignment, ptrma_page_size()) - ptrma_page_size();
	char *room = mmap(NULL, len + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t lead;

	if (room == MAP_FAILED)
		return NULL;
	lead = slack ? -(uintptr_t)room & (alignment - 1) : 0;
	if (lead)
		munmap(room, lead);
	if (lead < slack)
		munmap(room + lead + len, slack - lead);
	return room + lead;
}

/* These futex calls load the word, or OR it with 0, as we would; but they report a fault. */
static bool word_usable(uintptr_t word, bool write)
{
	uint32_t unused = 0;
	long ret = write ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
				   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x7ff))
			 : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &unused, 0);

	return ret >= 0 || errno != EFAULT;
}

PTRMA_OUT_OF_LINE bool ptrma_memory_usable(const void *addr, size_t len, bool write)
{
	uintptr_t start = (uintptr_t)addr, mask = ptrma_page_size() - 1;

	/* For one page that is the quicker call. */
	if (len && len <= mask + 1 - (start & mask))
		return word_usable(start & ~(sizeof(uint32_t) - 1), write);
	if (!len || !madvise((void *)(start & ~mask), len + (start & mask),
			     write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	if (errno == ENOMEM || start + len < start)
		return false;
	/* It also refuses memory that a driver has mapped, and everything before Linux 5.14. */
	for (uintptr_t at = start; at - start < len; at = (at | mask) + 1) {
		if (!word_usable(at & ~(sizeof(uint32_t) - 1), write))
			return false;
	}
	return true;
}

/* Linux does nothing else for MS_ASYNC. */
bool ptrma_memory_is_mapped(const void *addr, size_t len)
{
	const size_t lead = (uintptr_t)addr & (ptrma_page_size() - 1);

	return !msync((char *)addr - lead, lead + len, MS_ASYNC);
}

PTRMA_OUT_OF_LINE bool ptrma_memory_probe(struct ptrma_probed *known, const void *addr, size_t len,
					  bool write)
{
	uintptr_t start = (uintptr_t)addr, mask;

	if (ptrma_probed_covers(known, addr, len, write))
		return true;
	if (!ptrma_memory_usable(addr, len, write))
		return false;
	mask = ptrma_page_size() - 1;
	if (len)
		*known =
			(struct ptrma_probed){ start & ~mask, (start + len + mask) & ~mask, write };
	return true;
}

void ptrma_memory_probe_mappings(int *kept, struct ptrma_probed *known, const void *addr,
				 size_t len, bool write)
{
	struct ptrma_probed found = { (uintptr_t)addr, (uintptr_t)addr, write };
	struct ptrma_maps maps = { .fd = *kept, .only_queries = *kept >= 0 };
	struct ptrma_map map;

	if (*kept < 0) {
		*kept = PTRMA_MAPS_ARE_SLOW;
		if (!ptrma_maps_open(&maps, 0))
			return;
	}
	/* A file may end before its mapping does. */
	while (found.end - (uintptr_t)addr < len && ptrma_maps_next(&maps, found.end, &map) &&
	       map.start <= found.end && !map.of_file && map.readable && (map.writable || !write)) {
		found.start = ptrma_min(found.start, map.start);
		found.end = map.end;
	}
	/* Opening it costs ten times as much as a query. A list of lines cannot be kept. */
	if (*kept < 0 && !maps.lines && !maps.failed)
		*kept = PTRMA_FD(fcntl(maps.fd, F_DUPFD_CLOEXEC, 0));
	if (maps.fd != *kept)
		ptrma_maps_close(&maps);
	if (ptrma_probed_covers(&found, addr, len, write))
		*known = found;
}
