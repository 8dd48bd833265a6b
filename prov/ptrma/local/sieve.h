/* SPDX-License-Identifier: MIT */
/*
 * Data sieving. A get of small blocks that lie close together in private memory has the kernel copy
 * their gaps too, and picks the blocks out here. The target need not gather them, and so is not
 * woken.
 */
#ifndef PTRMA_LOCAL_SIEVE_H
#define PTRMA_LOCAL_SIEVE_H

#include "local/access.h"
#include "local/strided.h"

/* The pieces of a strided get. */
struct ptrma_sieve {
	const struct ptrma_iov *iovs;
	const struct fi_ptrma_stride *strides;
	size_t count;
	struct ptrma_extent extent;
};

/* Whether that beats frames. If so, it sets the extent. */
bool ptrma_sieve_pays(struct ptrma_sieve *sieve, const struct ptrma_local_peer *peer,
		      struct ptrma_shape shape);
/* With the mutex, inside the handle. Returns as ptrma_local_access() does. */
int ptrma_sieve_get(const struct ptrma_sieve *sieve, const struct ptrma_handle *handle);

#endif
