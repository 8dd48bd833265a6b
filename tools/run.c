/* SPDX-License-Identifier: MIT */
/* ptrma run. It becomes the command, so that signals and the exit status need no passing on. */
#include "commands.h"
#include "preload.h"
#include "program.h"

#include <stdlib.h>
#include <string.h>

static bool is_launcher(const char *command)
{
	static const char *const names[] = { "mpirun",	"mpiexec", "oshrun",
					     "orterun", "prterun", "srun" };
	const char *name = basename(command);

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (!strncmp(name, names[i], strlen(names[i])))
			return true;
	}
	return false;
}

/* It runs all the same: it may be a wrapper, and in any case works as it did without ptrma. */
static bool warn_if_unreachable(const char *name, const char *directories)
{
	char *path = program_find(name, directories);
	const char *cause = path ? program_refuses_preloads(path) : NULL;

	if (cause)
		complain("%s %s, so no preload can reach it, and it runs without ptrma", name,
			 cause);
	free(path);
	return cause;
}

/* Which of a launcher's words is the program, only the launcher knows. */
static void check_programs(char *const *command)
{
	if (!is_launcher(*command)) {
		warn_if_unreachable(*command, getenv("PATH"));
		return;
	}
	while (*++command && !warn_if_unreachable(*command, "."))
		;
}

enum outcome run(enum mode mode, char *const *command)
{
	if (mode == MODE_MEASURE)
		set_variable(ENV_ON, "off");
	if (mode != MODE_PLAIN)
		set_variable(ENV_REPORT, "1");
	if (!preload_set_up())
		return OUTCOME_NO_PRELOAD;
	check_programs(command);
	return program_exec(*command, command);
}
