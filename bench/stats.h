/* SPDX-License-Identifier: MIT */
/* Apart from measure.h, which also serves programs that have no libfabric. */
#ifndef BENCH_STATS_H
#define BENCH_STATS_H

#include "measure.h"

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ptrma.h>
#include <stdio.h>
#include <string.h>

/* Prints a "stats" line on ptrma, and nothing on another provider. */
static inline void bench_print_stats(struct fid_ep *endpoint)
{
	static char json[16384];
	size_t len = sizeof(json);
	int ret = fi_ptrma_stats(endpoint, json, &len);

	if (!ret)
		printf("stats %.*s\n", (int)strcspn(json, "\n"), json);
	else if (ret != -FI_ENOSYS)
		bench_fail("fi_ptrma_stats", fi_strerror(-ret));
}

#endif
