/* SPDX-License-Identifier: MIT */
/*
 * Whether memory can have a second address, in this process or in another. A stripe is chosen by
 * process and address, so it does not exclude an atomic that comes by the other one.
 */
#ifndef PTRMA_UTIL_ALIASING_H
#define PTRMA_UTIL_ALIASING_H

#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

/* The values are shared between processes. */
enum ptrma_aliasing {
	PTRMA_ALIASING_UNKNOWN,
	PTRMA_NOT_ALIASED,
	PTRMA_ALIASED,
};

/* Asks the kernel whether any of the range is mapped shared. A `pid` of 0 is this process. */
enum ptrma_aliasing ptrma_aliasing_of(pid_t pid, uint64_t addr, uint64_t len);

/*
 * The first page of a heap has a flag for each block, set once an application has the block at a
 * second address. It is found by the block's offset. Blocks that share one lose only speed.
 * Readers need no ordering: the program orders its atomics after the call that set it.
 */
#define PTRMA_ALIASED_FLAGS 4096

static inline _Atomic uint8_t *ptrma_aliased_flag(void *first_page, uint64_t offset)
{
	return (_Atomic uint8_t *)first_page +
	       ((offset >> 12) * UINT64_C(0x9e3779b97f4a7c15) >> 52);
}

#endif
