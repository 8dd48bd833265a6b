/* SPDX-License-Identifier: MIT */
/* The ptrma command; see ptrma(1). */
#ifndef PTRMA_TOOL_H
#define PTRMA_TOOL_H

#include <jansson.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum outcome {
	OUTCOME_FINE,
	OUTCOME_PARTIAL, /* a path does not work, or a line was skipped */
	OUTCOME_USAGE,
	OUTCOME_NOTHING, /* could be tried or read */
};

struct options {
	bool json;
	const char *listen, *connect;
};

enum outcome doctor(const struct options *options);
enum outcome stats(const struct options *options, char *const *files);

void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Without memory these say so and end the program. jansson allocates through them too. */
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);
/* For text from a peer or a file: replaces all that is not printable ASCII. */
void make_printable(char *text);
/* Prints the document and drops it. */
void print_json(json_t *document);

#endif
