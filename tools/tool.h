/* SPDX-License-Identifier: MIT */
/* What the ptrma command and its helper programs share. It needs only libc. */
#ifndef PTRMA_TOOL_H
#define PTRMA_TOOL_H

#include "common/environment.h"

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum outcome {
	OUTCOME_FINE,
	OUTCOME_PARTIAL, /* a path does not work, or a line was skipped */
	OUTCOME_USAGE,
	OUTCOME_NOTHING, /* nothing could be tried or read */
	/* Of a command that is to be run, as env(1) has them. */
	OUTCOME_NO_PRELOAD = 125,
	OUTCOME_CANNOT_RUN,
	OUTCOME_NOT_FOUND,
};

/*
 * Prints an error. It is one line whatever the arguments hold, and one write, as processes may
 * share standard error.
 */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Without memory these say so and end the program. jansson allocates through them too. */
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/*
 * The path of a file in lib/ptrma, to be freed. That directory is found from the program's own
 * place, so that an installation can be moved.
 */
char *installed_file(const char *name);

#endif
