/* SPDX-License-Identifier: MIT */
/* Looking into a loaded object without dlopen(), which would run its constructors. */
#ifndef PTRMA_MPI_LOADED_H
#define PTRMA_MPI_LOADED_H

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether the name is among the strings of its dynamic symbols, defined or not. */
bool loaded_has_name(uintptr_t base, const ElfW(Dyn) * dynamic, const char *name);

#endif
