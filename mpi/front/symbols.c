/* SPDX-License-Identifier: MIT */
#include "symbols.h"

#include "interface.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

/* The handle of an MPI that was opened privately. It is never closed, as we keep its addresses. */
static void *_Atomic private_mpi;

const struct link_map *symbols_object_of(const void *address)
{
	struct link_map *object = NULL;
	Dl_info info;

	return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

bool symbols_is_after(const void *later, const void *earlier)
{
	const struct link_map *object = symbols_object_of(later),
			      *wanted = symbols_object_of(earlier);

	while (object && (object = object->l_prev) && object != wanted)
		;
	return object;
}

static bool has_string(uintptr_t base, const ElfW(Dyn) * dynamic, const char *name)
{
	uintptr_t strings = 0;
	size_t size = 0;

	for (const ElfW(Dyn) *entry = dynamic; entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_STRTAB)
			strings = entry->d_un.d_ptr;
		else if (entry->d_tag == DT_STRSZ)
			size = entry->d_un.d_val;
	}
	/* The loader has relocated the entry, unless the section is read-only. */
	if (strings < base)
		strings += base;
	return strings && memmem((const void *)strings, size, name, strlen(name) + 1);
}

bool symbols_is_named(const struct link_map *object, const char *name)
{
	return has_string(object->l_addr, object->l_ld, name);
}

static void *look_up(void *handle, const char *name)
{
	int saved = errno;
	void *address = dlsym(handle, name);

	if (!address)
		dlerror();
	errno = saved;
	return address;
}

/* In a loaded object and in what it needs. An object in which it is found stays open. */
static void *look_up_in(const char *path, const char *name, void **handle)
{
	int saved = errno;
	void *address = NULL;

	*handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	/* A back end has MPI's names too. */
	if (*handle && !dlsym(*handle, BACKEND_VERSION))
		address = dlsym(*handle, name);
	/* The object may be linked with the front. */
	if (address && symbols_object_of(address) == symbols_object_of(&private_mpi))
		address = NULL;
	if (*handle && !address)
		dlclose(*handle);
	dlerror();
	errno = saved;
	return address;
}

struct search {
	const char *name;
	unsigned int skip;
	char path[PATH_MAX];
};

/*
 * Only libraries that have the name are opened. Opening any other could run its constructor too
 * early, while that of a library that it needs is still in MPI_Init().
 */
static int find_candidate(struct dl_phdr_info *object, size_t size, void *context)
{
	struct search *search = context;

	for (size_t i = 0; *object->dlpi_name && i < object->dlpi_phnum; i++) {
		const void *segment = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);

		if (object->dlpi_phdr[i].p_type == PT_DYNAMIC &&
		    has_string(object->dlpi_addr, segment, search->name) && !search->skip--) {
			snprintf(search->path, sizeof(search->path), "%s", object->dlpi_name);
			return true;
		}
	}
	return false;
}

static void *search_all(const char *name, void **handle)
{
	for (unsigned int tried = 0;; tried++) {
		struct search search = { .name = name, .skip = tried };
		void *address;

		/* One at a time, as dlopen() within the walk could deadlock with another thread. */
		if (!dl_iterate_phdr(find_candidate, &search))
			return NULL;
		if ((address = look_up_in(search.path, name, handle)))
			return address;
	}
}

static void *in_private_mpi(const char *name)
{
	void *handle = private_mpi;

	if (!handle && (symbols_global(REAL_MPI_SYMBOL) || !search_all(REAL_MPI_SYMBOL, &handle)))
		return NULL;
	private_mpi = handle;
	return look_up(handle, name);
}

void *symbols_global(const char *name)
{
	return look_up(RTLD_NEXT, name);
}

void *symbols_function(const char *name)
{
	void *address = symbols_global(name), *handle;

	if (!address)
		address = in_private_mpi(name);
	/* The Fortran bindings are a library of their own. */
	if (!address && name[strlen(name) - 1] == '_')
		address = search_all(name, &handle);
	return address;
}

/* The program may have its own copy, which the MPI then uses too. */
void *symbols_variable(const char *name)
{
	void *address = look_up(RTLD_DEFAULT, name);

	return address ? address : in_private_mpi(name);
}

void *symbols_near(const void *caller, const char *name)
{
	const struct link_map *object = symbols_object_of(caller);
	void *handle, *address;

	if (!object || !*object->l_name || !symbols_is_after(caller, &private_mpi))
		return NULL;
	if ((address = look_up_in(object->l_name, name, &handle)))
		dlclose(handle);
	return address;
}

void symbols_keep_loaded(const void *address)
{
	const struct link_map *object = symbols_object_of(address);
	int saved = errno;

	if (object)
		dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
	errno = saved;
}
