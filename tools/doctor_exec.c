/* SPDX-License-Identifier: MIT */
/* The doctor is a program of its own, so that ptrma run does not wait for libfabric to load. */
#include "commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum outcome doctor(const struct options *options)
{
	char *program = installed_file("ptrma-doctor");

	execv(program, options->args);
	complain("cannot run %s: %s", program, strerror(errno));
	free(program);
	return OUTCOME_NOTHING;
}
