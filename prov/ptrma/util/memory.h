/* SPDX-License-Identifier: MIT */
/* Nameless shared memory, and what the kernel knows about a range. Errors are negative errno. */
#ifndef PTRMA_UTIL_MEMORY_H
#define PTRMA_UTIL_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A memfd of `size` bytes that can never shrink under those who map it. */
int ptrma_memfd_create(const char *name, size_t size);

/* Backs a range with pages, growing the file if need be, so that touching it cannot SIGBUS. */
int ptrma_memfd_reserve(int fd, size_t offset, size_t len);

/* Maps the first `size` bytes, after checking that they exist and will stay. NULL sets errno. */
void *ptrma_memfd_map(int fd, size_t size);

/* Creates, reserves and maps. Returns the descriptor. */
int ptrma_memfd_share(const char *name, size_t size, void **map);

/* False if touching the range would fault. */
bool ptrma_memory_usable(const void *addr, size_t len, bool write);

/* Whole pages that were usable a moment ago; zero is none. */
struct ptrma_probed {
	uintptr_t start, end;
	bool writable;
};

/* The same, but asks the kernel only about what `known` lacks, and records a yes there. */
bool ptrma_memory_probe(struct ptrma_probed *known, const void *addr, size_t len, bool write);

size_t ptrma_page_size(void);
/* How many mappings the kernel allows a process. */
size_t ptrma_max_map_count(void);

#endif
