/* SPDX-License-Identifier: MIT */
/* A job's statistics, summed over its endpoints. */
#ifndef PTRMA_TOOL_JOB_H
#define PTRMA_TOOL_JOB_H

#include "commands.h"
#include "common/summary.h"

/* A zeroed job has no endpoints. */
struct job {
	struct endpoint *endpoints;
	json_t *hosts; /* an object, for its keys */
	struct summary timings;
};

/*
 * Adds a file's lines, of which a later one replaces an earlier one of the same endpoint. Returns
 * how many lines it had to skip, or -1 if the file cannot be read.
 */
long job_read(struct job *job, const char *path);

/* What `ptrma stats --json` prints, but for the hints. */
json_t *job_sum(const struct job *job);

void job_free(struct job *job);

#endif
