/* SPDX-License-Identifier: MIT */
/* The ranks' timings, from and to JSON. */
#ifndef PTRMA_TOOL_TIMINGS_H
#define PTRMA_TOOL_TIMINGS_H

#include "commands.h"
#include "common/summary.h"

/* The field "mpi" of a rank's last line. */
void timings_add(struct summary *summary, const json_t *timings, const char *host);

/* The field "mpi" of `ptrma stats --json`. */
json_t *timings_sum(const struct summary *summary);

#endif
