/* SPDX-License-Identifier: MIT */
/* Writing to FI_PTRMA_STATS. libptrma-mpi's front has this too, so it calls only libc. */
#ifndef PTRMA_UTIL_STATS_FILE_H
#define PTRMA_UTIL_STATS_FILE_H

#include <stdbool.h>
#include <stdio.h>

/* A line in the making. It must not move between the two calls. */
struct ptrma_stats_line {
	FILE *out;
	char *json;
	size_t len;
};

/* Writes the fields that every line begins with. Returns the stream for the rest, or NULL. */
FILE *ptrma_stats_begin(struct ptrma_stats_line *line, const char *host, int pid,
			const char *endpoint, bool final);
/* Closes the object, and returns it to be freed. NULL without memory. */
char *ptrma_stats_end(struct ptrma_stats_line *line);

/* Any bytes, as the inside of a JSON string. */
void ptrma_stats_put_escaped(FILE *out, const char *text);

/*
 * Appends a whole line or nothing, in one write, so that the processes of a job can share the file.
 * The process's first failure gets a line on standard error. A NULL `json` fails for lack of
 * memory.
 */
bool ptrma_stats_append(const char *path, const char *json);

#endif
