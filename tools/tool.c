/* SPDX-License-Identifier: MIT */
#include "tool.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void complain(const char *format, ...)
{
	char line[2 * PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	for (char *c = line; *c; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
	}
	fflush(stdout);
	dprintf(STDERR_FILENO, "ptrma: %s\n", line);
}

static void *exit_if_null(void *memory)
{
	if (!memory) {
		fputs("ptrma: out of memory\n", stderr);
		exit(OUTCOME_NOTHING);
	}
	return memory;
}

void *reallocate(void *memory, size_t size)
{
	return exit_if_null(realloc(memory, size));
}

void *allocate(size_t size)
{
	return reallocate(NULL, size);
}

char *format_text(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return exit_if_null(text);
}

char *installed_file(const char *name)
{
	/* From lib/ptrma itself, from bin, and from tools in a build directory. */
	static const char *const candidates[] = { ".", BIN_TO_PKGLIB, "../mpi" };
	char own[PATH_MAX] = "", directory[PATH_MAX];

	if (realpath("/proc/self/exe", own))
		*strrchr(own, '/') = '\0';
	for (size_t i = 0; i < COUNT_OF(candidates); i++) {
		char *candidate = format_text("%s/%s", own, candidates[i]);
		char *marker = format_text("%s/ptrma-agent", candidate);
		bool found = !access(marker, F_OK) && realpath(candidate, directory);

		free(candidate);
		free(marker);
		if (found)
			return format_text("%s/%s", directory, name);
	}
	return format_text("%s/%s/%s", own, BIN_TO_PKGLIB, name);
}
