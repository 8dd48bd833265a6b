/* SPDX-License-Identifier: MIT */
#include "abi.h"

#include "error.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Every MPI defines it, and no profiling library does. */
#define WITNESS "PMPI_Get_library_version"

/* Its definition in a loaded object or in what that depends on; NULL if there is none. */
static void *witness_in(const char *path)
{
	void *object = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	void *witness = object ? dlsym(object, WITNESS) : NULL;

	if (object)
		dlclose(object);
	return witness;
}

static const char *file_of(const void *address)
{
	Dl_info info;

	return dladdr(address, &info) ? info.dli_fname : "";
}

/*
 * This library brings the MPI that it was built for. If the program's has the same soname, and so
 * the same ABI, the two are one object. If not, handles differ in size and meaning, and not even
 * passing calls on would be safe.
 */
__attribute__((constructor)) void abi_refuse_another_mpi(void)
{
	const void *ours = witness_in(file_of(&windows));

	for (const struct link_map *object = _r_debug.r_map; ours && object;
	     object = object->l_next) {
		const void *theirs = *object->l_name ? witness_in(object->l_name) : NULL;

		if (!theirs || theirs == ours)
			continue;
		fprintf(stderr,
			MESSAGE_PREFIX "built for %s, but the program uses %s; "
				       "build the library with that MPI's mpicc\n",
			file_of(ours), file_of(theirs));
		_exit(EXIT_FAILURE);
	}
}
