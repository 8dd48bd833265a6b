/* SPDX-License-Identifier: MIT */
/* The provider takes descriptors for each peer, and must not take them from the program. */
#ifndef PTRMA_MPI_DESCRIPTORS_H
#define PTRMA_MPI_DESCRIPTORS_H

#include <rdma/fabric.h>

/*
 * If this many peers could take more than a small share of the free descriptors, raises the soft
 * limit, and tells the provider to use only descriptors above the old limit. Not thread-safe.
 */
void descriptors_reserve(struct fid_fabric *fabric, int peers);
/*
 * The same for the peers so far, since the program may have taken descriptors or set the limit. A
 * second call does nothing unless the limit or the peers have changed.
 */
void descriptors_check(struct fid_fabric *fabric);

#endif
