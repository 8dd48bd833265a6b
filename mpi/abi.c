/* SPDX-License-Identifier: MIT */
#include "abi.h"

#include "error.h"
#include "loaded.h"

#include <dlfcn.h>
#include <limits.h>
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

struct search {
	unsigned int skip;
	char path[PATH_MAX];
};

/*
 * Only libraries that name the witness are opened. Opening any other could run its constructor too
 * early, while that of a library that it needs is still in MPI_Init().
 */
static int find_candidate(struct dl_phdr_info *object, size_t size, void *context)
{
	struct search *search = context;

	for (size_t i = 0; *object->dlpi_name && i < object->dlpi_phnum; i++) {
		const void *segment = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);

		if (object->dlpi_phdr[i].p_type == PT_DYNAMIC &&
		    loaded_has_name(object->dlpi_addr, segment, WITNESS) && !search->skip--) {
			snprintf(search->path, sizeof(search->path), "%s", object->dlpi_name);
			return true;
		}
	}
	return false;
}

/*
 * This library brings the MPI that it was built for. If the program's has the same soname, and so
 * the same ABI, the two are one object. If not, handles differ in size and meaning, and not even
 * passing calls on would be safe.
 */
__attribute__((constructor)) void abi_refuse_another_mpi(void)
{
	const void *ours = witness_in(file_of(&windows));

	for (unsigned int tried = 0; ours; tried++) {
		struct search search = { .skip = tried };
		const void *theirs;

		/* One at a time, as dlopen() within the walk could deadlock with another thread. */
		if (!dl_iterate_phdr(find_candidate, &search))
			break;
		theirs = witness_in(search.path);
		if (!theirs || theirs == ours)
			continue;
		SAY("built for %s, but the program uses %s; "
		    "build the library with that MPI's mpicc",
		    file_of(ours), file_of(theirs));
		_exit(EXIT_FAILURE);
	}
}
