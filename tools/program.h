/* SPDX-License-Identifier: MIT */
/* Finding a program as the shell does, and starting it. */
#ifndef PTRMA_TOOL_PROGRAM_H
#define PTRMA_TOOL_PROGRAM_H

#include "tool.h"

/*
 * Returns the path of an executable file, to be freed, or NULL. `directories` is a list like PATH,
 * or NULL.
 */
char *program_find(const char *name, const char *directories);

/* Why the loader would not preload a library into it, or NULL. */
const char *program_refuses_preloads(const char *path);

/* Becomes the program `name`, found as execvp() does. Otherwise says why, and returns. */
enum outcome program_exec(const char *name, char *const *arguments);

#endif
