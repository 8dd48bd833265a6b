/* SPDX-License-Identifier: MIT */
#include "environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Around a value, as in the provider's settings. */
#define PADDING " \t\r\n\"',"

bool environment_is_setting(const char *entry)
{
	return !strncmp(entry, "FI_PTRMA_", strlen("FI_PTRMA_")) ||
	       !strncmp(entry, ENV_ON "=", strlen(ENV_ON "=")) ||
	       !strncmp(entry, ENV_ON "_", strlen(ENV_ON "_"));
}

bool environment_is_copy(const char *entry)
{
	return !strncmp(entry, FORWARDED, strlen(FORWARDED)) &&
	       environment_is_setting(entry + strlen(FORWARDED));
}

bool environment_copy_settings(void)
{
	size_t kept = 0;

	for (size_t i = 0; environ[i]; i++) {
		if (!environment_is_copy(environ[i]))
			environ[kept++] = environ[i];
	}
	environ[kept] = NULL;
	for (size_t i = 0; i < kept; i++) {
		char *copy;

		/* putenv() keeps the text, and adds it at the end. */
		if (environment_is_setting(environ[i]) &&
		    (asprintf(&copy, FORWARDED "%s", environ[i]) < 0 || putenv(copy)))
			return false;
	}
	return !setenv(ENV_INHERITED, "1", true);
}

bool environment_is_launcher(const char *program)
{
	/* Also with a suffix, as in mpirun.openmpi. */
	static const char *const names[] = { "mpirun",	"mpiexec", "oshrun", "orterun",
					     "prterun", "srun",	   NULL };

	for (const char *const *name = names; *name; name++) {
		if (!strncmp(basename(program), *name, strlen(*name)))
			return true;
	}
	return false;
}

bool environment_is_openmpi_rank(void)
{
	return getenv("OMPI_COMM_WORLD_SIZE");
}

static bool is_among(const char *value, const char *const *words)
{
	value += strspn(value, PADDING);
	for (; *words; words++) {
		size_t len = strlen(*words);

		if (!strncasecmp(value, *words, len) && !value[len + strspn(value + len, PADDING)])
			return true;
	}
	return false;
}

enum toggle environment_parse_toggle(const char *value)
{
	static const char *const on[] = { "1", "y", "yes", "true", "on", NULL };
	static const char *const off[] = { "0", "n", "no", "false", "off", NULL };

	if (!value || !value[strspn(value, PADDING)])
		return TOGGLE_UNSET;
	if (is_among(value, on))
		return TOGGLE_ON;
	return is_among(value, off) ? TOGGLE_OFF : TOGGLE_WRONG;
}

void make_printable(char *text)
{
	for (unsigned char *c = (unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c > '~')
			*c = '?';
	}
}
