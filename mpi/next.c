/* SPDX-License-Identifier: MIT */
#include "next.h"

#include "error.h"

#include <dlfcn.h>
#include <unistd.h>

void *next_definition(const char *name)
{
	void *address = dlsym(RTLD_NEXT, name);

	if (address)
		return address;
	SAY("the MPI has no %s", name);
	_exit(127);
}
