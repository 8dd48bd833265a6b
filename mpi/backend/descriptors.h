/* SPDX-License-Identifier: MIT */
/* The provider takes descriptors for each peer, and must not take them from the program. */
#ifndef PTRMA_MPI_DESCRIPTORS_H
#define PTRMA_MPI_DESCRIPTORS_H

#include <rdma/fabric.h>

/*
 * If so many peers could take more than a small share of the free descriptors, raises the soft
 * limit, and has the provider keep above the one that the program had. One thread at a time.
 */
void descriptors_reserve(struct fid_fabric *fabric, int peers);

#endif
