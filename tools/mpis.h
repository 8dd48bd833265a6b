/* SPDX-License-Identifier: MIT */
/* ptrma doctor: the MPIs on the path, and a job on each. */
#ifndef PTRMA_TOOL_MPIS_H
#define PTRMA_TOOL_MPIS_H

#include "commands.h"

/*
 * Appends the results to `list`, or prints them if that is NULL. The jobs get `environment`. False
 * if one fails.
 */
bool mpis_try(json_t *list, char **environment);

#endif
