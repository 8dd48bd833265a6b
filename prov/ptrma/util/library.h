/* SPDX-License-Identifier: MIT */
/* Libraries that only some links need, and that a user may not have. */
#ifndef PTRMA_UTIL_LIBRARY_H
#define PTRMA_UTIL_LIBRARY_H

#include <stddef.h>

/* A function, and where its address belongs in the caller's table. */
struct ptrma_symbol {
	const char *name;
	size_t offset;
};

/*
 * Fills `table`. The library is never unloaded, since it may have started threads or handlers.
 * -FI_ENODEV, and a log line that names what is missing.
 */
int ptrma_library_load(const char *soname, const struct ptrma_symbol *symbols, size_t count,
		       void *table);

#endif
