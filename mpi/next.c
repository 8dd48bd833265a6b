/* SPDX-License-Identifier: MIT */
#include "next.h"

#include "error.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

void *next_definition(const char *name)
{
	void *address = dlsym(RTLD_NEXT, name);

	if (address)
		return address;
	fprintf(stderr, MESSAGE_PREFIX "the MPI has no %s\n", name);
	_exit(127);
}
