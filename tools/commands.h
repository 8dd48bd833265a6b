/* SPDX-License-Identifier: MIT */
/* The commands of ptrma; see ptrma(1). */
#ifndef PTRMA_TOOL_COMMANDS_H
#define PTRMA_TOOL_COMMANDS_H

#include "json.h"
#include "tool.h"

enum mode {
	MODE_PLAIN,
	MODE_MEASURE,
	MODE_REPORT,
};

struct options {
	char **args; /* the whole command line */
	bool json;
	const char *listen, *connect;
};

/* Becomes the command, and returns only if that fails. */
enum outcome run(enum mode mode, char *const *command);
enum outcome doctor(const struct options *options);
enum outcome stats(const struct options *options, char *const *files);

#endif
