/* SPDX-License-Identifier: MIT */
#include "load.h"

#include "calls.h"
#include "symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A lock here could deadlock with the loader's. Threads that load at once get the same result. */
static const struct backend *_Atomic loaded;

/* By this our copy of the provider and libfabric's find each other (local/process.h). */
const void *_Atomic ptrma_process_1;

struct path {
	char text[PATH_MAX + NAME_MAX + 1];
};

/* The front may have been named by a link, or by a relative path before a chdir(). */
static struct path beside_front(const char *name)
{
	const struct link_map *front = symbols_object_of(&loaded);
	char directory[PATH_MAX] = "";
	struct path path;

	dlinfo((void *)front, RTLD_DI_ORIGIN, directory);
	snprintf(path.text, sizeof(path.text), "%s/%s", directory, basename(front->l_name));
	if (realpath(path.text, directory))
		*strrchr(directory, '/') = '\0';
	snprintf(path.text, sizeof(path.text), "%s/%s", directory, name);
	return path;
}

static void *open_backend(const char *abi, struct failure *failure)
{
	const char *version;
	struct path path;
	void *library;
	char name[32];

	snprintf(name, sizeof(name), "backend-%s.so", abi);
	path = beside_front(name);
	if (access(path.text, F_OK)) {
		failure->step = "has no back end for its MPI";
		snprintf(
			failure->cause, sizeof(failure->cause),
			"to build %s, configure ptrma --with-mpi=MPICC, which names that MPI's mpicc",
			name);
		return NULL;
	}
	failure->step = "cannot load the back end";
	if (!(library = dlopen(path.text, RTLD_NOW))) {
		snprintf(failure->cause, sizeof(failure->cause), "%s", dlerror());
		return NULL;
	}
	version = dlsym(library, BACKEND_VERSION);
	if (version && !strcmp(version, PACKAGE_VERSION))
		return library;
	snprintf(failure->cause, sizeof(failure->cause), "%s is not of ptrma " PACKAGE_VERSION,
		 name);
	return NULL;
}

const struct backend *load_backend(const char *abi, const struct front *front,
				   struct failure *failure)
{
	const struct backend *backend = loaded;
	backend_entry *entry;
	void *library;

	if (backend || !(library = open_backend(abi, failure)))
		return backend;
	entry = dlsym(library, BACKEND_ENTRY);
	if ((backend = entry(front, beside_front("provider.so").text, failure))) {
		calls_use_backend(library);
		loaded = backend;
	}
	return backend;
}

const struct backend *load_result(void)
{
	return loaded;
}
