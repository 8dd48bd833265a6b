/* SPDX-License-Identifier: MIT */
#include "preload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AGENT "ptrma-agent"

void set_variable(const char *name, const char *value)
{
	/* putenv() keeps the text. */
	if (putenv(format_text("%s=%s", name, value))) {
		complain("cannot set %s: %s", name, strerror(errno));
		exit(OUTCOME_NO_PRELOAD);
	}
}

enum place {
	PLACE_FIRST,
	PLACE_LAST,
};

/* Does nothing if the list already contains `marker`. */
static void add_to_list(const char *name, const char *item, const char *marker, char separator,
			enum place place)
{
	const char *old = getenv(name);
	char *list;

	if (old && strstr(old, marker))
		return;
	if (!old || !*old)
		list = format_text("%s", item);
	else if (place == PLACE_FIRST)
		list = format_text("%s%c%s", item, separator, old);
	else
		list = format_text("%s%c%s", old, separator, item);
	set_variable(name, list);
	free(list);
}

/* LD_PRELOAD has no quoting; see ld.so(8). */
static const char *unfit_for_loader(const char *path)
{
	static const char *const parts[] = { " ",    ":",      "$ORIGIN",   "${ORIGIN}",
					     "$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}" };

	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		if (strstr(path, parts[i]))
			return parts[i];
	}
	return NULL;
}

/* Last, as a sanitizer's runtime and some profilers must come first. */
static bool preload_front(void)
{
	char *front = installed_file(FRONT);
	const char *part = unfit_for_loader(front);
	bool usable = !part && !access(front, R_OK);

	if (part)
		complain(
			"the loader cannot preload %s, as its path has \"%s\"; move ptrma to another prefix",
			front, part);
	else if (!usable)
		complain("cannot preload %s: %s", front, strerror(errno));
	else
		add_to_list("LD_PRELOAD", front, FRONT, ':', PLACE_LAST);
	free(front);
	/* The front says the same, but a program's own defaults replace the front's. */
	add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", "verify_asan_link_order", ':',
		    PLACE_FIRST);
	return usable;
}

/*
 * Other launchers pass the environment on. Open MPI's does not, and its list of variables to pass
 * excludes the user's -x. So each of its ranks starts by way of our agent, which adds the preload
 * to whatever the rank has.
 */
static bool prepare_openmpi(void)
{
	char *agent = installed_file(AGENT);

	/* mpirun hands the path to a remote shell, in double quotes. */
	if (!strpbrk(agent, "\"$\\`!\n")) {
		add_to_list("OMPI_MCA_orte_fork_agent", agent, AGENT, ' ', PLACE_FIRST);
		add_to_list("PRTE_MCA_odls_base_exec_agent", agent, AGENT, ' ', PLACE_FIRST);
	}
	free(agent);
	set_variable(ENV_WANTED, "1");
	if (environment_copy_settings())
		return true;
	complain("cannot copy the settings: %s", strerror(errno));
	return false;
}

bool preload_set_up(void)
{
	if (!preload_front())
		return false;
	if (!environment_is_openmpi_rank())
		return prepare_openmpi();
	set_variable(ENV_IN_RANK, "1");
	return true;
}
