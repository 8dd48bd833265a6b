/* SPDX-License-Identifier: MIT */
/*
 * What all domains of a process share. libptrma-mpi has its own copy of the provider, and libfabric
 * may load another. Both use these calls of the same copy, so that they form one atomic domain.
 */
#ifndef PTRMA_LOCAL_PROCESS_H
#define PTRMA_LOCAL_PROCESS_H

#include "local/stripe.h"

struct ptrma_process {
	/* They last until the last user releases them. *fd is -1 if they cannot be shared. */
	int (*own_stripes)(struct ptrma_stripes **stripes, int *fd);
	void (*release_stripes)(void);
	/* A holder of stripes, for one connection. */
	uint32_t (*new_holder)(void);
	/* A leaf lock, for the atomics on aliased memory that fit no instruction. */
	void (*lock_aliased)(void);
	void (*unlock_aliased)(void);
	atomic_size_t *mappings; /* of peers' blocks */
};

const struct ptrma_process *ptrma_process(void);

#endif
