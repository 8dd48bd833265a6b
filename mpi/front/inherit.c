/* SPDX-License-Identifier: MIT */
#include "inherit.h"

#include "common/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void remove_front_from_preload(void)
{
	const char *old = getenv("LD_PRELOAD");
	char *list = old ? strdup(old) : NULL, *start = list ? strstr(list, "/" FRONT) : NULL, *end;

	if (start) {
		end = start + strcspn(start, " :");
		while (start > list && !strchr(" :", *start))
			start--;
		end += start == list && *end;
		memmove(start, end, strlen(end) + 1);
		/* The variable exists, so no array moves under another thread. */
		setenv("LD_PRELOAD", list, true);
	}
	free(list);
}

void inherit_drop_preload(void)
{
	const int saved = errno;

	/* A process that no launcher has started may be about to run one. */
	if ((getenv(ENV_WANTED) || getenv(ENV_IN_RANK)) &&
	    (getenv("PMIX_RANK") || getenv("PMI_RANK")))
		remove_front_from_preload();
	errno = saved;
}

static bool is_daemon(const char *name)
{
	return !strcmp(name, "hydra_pmi_proxy") || !strcmp(name, "orted") || !strcmp(name, "prted");
}

/*
 * All ranks of a job must have the front, or none. A launcher's daemon passes its own environment
 * on, and that differs by host: it may be the launcher's or a login shell's. So the daemon drops
 * our preload and variables, and ranks get only what the launcher sends to all.
 */
__attribute__((constructor)) static void prepare_launch(void)
{
	const char *name = program_invocation_short_name;
	const int saved = errno;

	if (is_daemon(name) && getenv(ENV_WANTED)) {
		remove_front_from_preload();
		unsetenv(ENV_WANTED);
		unsetenv(ENV_REPORT);
		unsetenv(ENV_INHERITED);
	} else if (environment_is_launcher(name) && getenv(ENV_WANTED)) {
		/*
		 * The settings may have changed since `ptrma run`, or since the module was loaded.
		 */
		environment_copy_settings();
	}
	errno = saved;
}
