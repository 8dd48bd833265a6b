/* SPDX-License-Identifier: MIT */
/* ptrma run. It becomes the command, so that signals and the exit status need no passing on. */
#include "commands.h"
#include "preload.h"
#include "program.h"

#include <stdlib.h>
#include <string.h>

/* It runs all the same: it may be a wrapper, and in any case works as it did without ptrma. */
static void warn_if_unreachable(const char *name, const char *path)
{
	const char *cause = path ? program_refuses_preloads(path) : NULL;

	if (cause)
		complain("%s %s, so no preload can reach it, and it runs without ptrma", name,
			 cause);
}

static bool withholds_environment(const char *option)
{
	static const char *const options[] = { "genvnone", "envnone", "genvlist", "envlist",
					       "export=NONE" };

	for (size_t i = 0; *option == '-' && i < COUNT_OF(options); i++) {
		if (!strcasecmp(option + strspn(option, "-"), options[i]))
			return true;
	}
	return false;
}

/*
 * Only the launcher knows which of its arguments is the program. We take the first that names an
 * executable, unless it may be an option's value, as in -launcher ssh. After a colon come the
 * arguments for another program.
 */
static void check_launcher(char *const *args)
{
	bool in_arguments = false;

	for (size_t i = 1; args[i]; i++) {
		char *path;

		in_arguments &= strcmp(args[i], ":") != 0;
		if (in_arguments || (i > 2 && *args[i - 2] == '-' && strstr(args[i - 2], "mca")))
			continue;
		if (withholds_environment(args[i]))
			complain("%s keeps the preload from the ranks; put ptrma run after %s",
				 args[i], *args);
		if (!(path = program_find(args[i], getenv("PATH"))))
			path = program_find(args[i], ".");
		warn_if_unreachable(args[i], path);
		in_arguments = path && *args[i - 1] != '-';
		free(path);
	}
}

static void check_command(char *const *command)
{
	char *path = program_find(*command, getenv("PATH"));

	warn_if_unreachable(*command, path);
	free(path);
	if (environment_is_launcher(*command))
		check_launcher(command);
}

enum outcome run(enum mode mode, char *const *command)
{
	if (mode == MODE_MEASURE)
		set_variable(ENV_ON, "off");
	if (mode != MODE_PLAIN)
		set_variable(ENV_REPORT, "1");
	if (!preload_set_up())
		return OUTCOME_NO_PRELOAD;
	check_command(command);
	return program_exec(*command, command);
}
