/* SPDX-License-Identifier: MIT */
/* A job's statistics, summed over its endpoints. */
#ifndef PTRMA_TOOL_JOB_H
#define PTRMA_TOOL_JOB_H

#include "tool.h"

/*
 * Adds a file's lines to `endpoints`, an object in which a later line replaces an earlier one of
 * the same endpoint. Returns how many lines it had to skip, or -1 if the file cannot be read.
 */
long job_read(json_t *endpoints, const char *path);

/* What `ptrma stats --json` prints, but for the hints. */
json_t *job_sum(json_t *endpoints);

/* 0 if it is missing. `group` may be NULL. */
json_int_t job_number(const json_t *object, const char *group, const char *name);

#endif
