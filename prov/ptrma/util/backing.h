/* SPDX-License-Identifier: MIT */
/*
 * The pages behind a memfd, and the kernel's limits on them. Errors are negative errno. This needs
 * only libc, since the front of libptrma-mpi has it too.
 */
#ifndef PTRMA_UTIL_BACKING_H
#define PTRMA_UTIL_BACKING_H

#include <stdbool.h>
#include <stddef.h>

/* The kernel answers a file past its limit with SIGXFSZ, which would kill the application. */
bool ptrma_file_size_is_allowed(size_t size);

/* Whether the kernel would let malloc() have so much. */
bool ptrma_memory_is_available(size_t len);

/* Backs a range with pages, growing the file if need be, so that touching it cannot SIGBUS. */
int ptrma_memfd_reserve(int fd, size_t offset, size_t len);

/*
 * The same for a file that is sealed against shrinking, but it takes the pages at once only where a
 * fault might not get them later.
 */
int ptrma_memfd_extend(int fd, size_t offset, size_t len);

/* How many mappings the kernel allows a process. */
size_t ptrma_max_map_count(void);

#endif
