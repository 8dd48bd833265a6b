/* SPDX-License-Identifier: MIT */
/* Nameless shared memory, and what the kernel knows about a range. Errors are negative errno. */
#ifndef PTRMA_UTIL_MEMORY_H
#define PTRMA_UTIL_MEMORY_H

#include "util/backing.h"

#include <stdint.h>

/* A memfd of `size` bytes that can never shrink under those who map it. */
int ptrma_memfd_create(const char *name, size_t size);

/* Maps the first `size` bytes, after checking that they exist and will stay. NULL sets errno. */
void *ptrma_memfd_map(int fd, size_t size);

/* Creates, reserves and maps. Returns the descriptor. */
int ptrma_memfd_share(const char *name, size_t size, void **map);

/* Private pages, at a multiple of `alignment`, which is 0 or a power of two. NULL sets errno. */
void *ptrma_map_aligned(size_t len, size_t alignment, int protection);

/* False if touching the range would fault. */
bool ptrma_memory_usable(const void *addr, size_t len, bool write);

/* Less than that: whether it has no hole. It visits no page, which would cost as much as a copy. */
bool ptrma_memory_is_mapped(const void *addr, size_t len);

/* Whole pages that were usable a moment ago; zero is none. */
struct ptrma_probed {
	uintptr_t start, end;
	bool writable;
};

/* The same, but asks the kernel only about what `known` lacks, and records a yes there. */
bool ptrma_memory_probe(struct ptrma_probed *known, const void *addr, size_t len, bool write);

/* Whether it is known to be usable, without a question to the kernel. */
static inline bool ptrma_probed_covers(const struct ptrma_probed *known, const void *addr,
				       size_t len, bool write)
{
	uintptr_t start = (uintptr_t)addr;

	return start >= known->start && start < known->end && len <= known->end - start &&
	       (known->writable || !write);
}

/*
 * For a range with large gaps, whose pages a probe would fill. If it lies in anonymous mappings
 * that allow the access, this records those in `known`.
 */
/*
 * *kept is a descriptor for the next call, which the caller closes in the end. It is -1 at first,
 * and PTRMA_MAPS_ARE_SLOW if each call has to read the whole list.
 */
#define PTRMA_MAPS_ARE_SLOW (-2)
void ptrma_memory_probe_mappings(int *kept, struct ptrma_probed *known, const void *addr,
				 size_t len, bool write);

/* A random page in a range where the kernel places nothing by itself, as a hint for mmap(). */
uintptr_t ptrma_vacant_address(void);

size_t ptrma_page_size(void);

#endif
