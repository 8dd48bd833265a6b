/* SPDX-License-Identifier: MIT */
/*
 * The provider that was installed with the back end, which runs without libfabric. A site's
 * FI_PROVIDER and FI_PROVIDER_PATH therefore cannot hide it.
 */
#ifndef PTRMA_MPI_PROVIDER_H
#define PTRMA_MPI_PROVIDER_H

#include "interface.h"

#include <rdma/fabric.h>

bool provider_load(const char *path, struct failure *failure);

/* As fi_getinfo() and fi_fabric(). The caller frees `info` after a failure too. */
int provider_open_fabric(struct fi_info **info, struct fid_fabric **fabric);

/* At exit, as libfabric would. */
void provider_clean_up(void);

#endif
