/* SPDX-License-Identifier: MIT */
/*
 * Whether memory can have a second address, in this process or in another. A stripe is chosen by
 * process and address, so it does not exclude an atomic that comes by the other one.
 */
#ifndef PTRMA_BASE_ALIASING_H
#define PTRMA_BASE_ALIASING_H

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

#endif
