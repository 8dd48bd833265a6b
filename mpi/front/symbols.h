/* SPDX-License-Identifier: MIT */
/*
 * Finding the definitions that the front hides. Most follow it in the loader's order, but Python
 * and its like open an MPI privately. These functions leave errno and dlerror() clean.
 */
#ifndef PTRMA_MPI_SYMBOLS_H
#define PTRMA_MPI_SYMBOLS_H

#include <link.h>
#include <stdbool.h>

/* Every MPI defines this symbol, and no profiler or library of serial MPI stubs does. */
#define REAL_MPI_SYMBOL "PMPI_Get_library_version"

/* Each returns NULL if there is none. */
void *symbols_function(const char *name);
void *symbols_variable(const char *name);
/* Only among the libraries that everybody sees. */
void *symbols_global(const char *name);
/*
 * Only in the library that holds `caller` and its dependencies, if it was loaded after the front.
 */
void *symbols_near(const void *caller, const char *name);

/* These take any address in a loaded object. */
const struct link_map *symbols_object_of(const void *address);
bool symbols_is_after(const void *later, const void *earlier);
void symbols_keep_loaded(const void *address);

/* Whether the name is among the strings of the object's dynamic symbols, defined or not. */
bool symbols_is_named(const struct link_map *object, const char *name);

#endif
