/* SPDX-License-Identifier: MIT */
#include "loaded.h"

#include <string.h>

bool loaded_has_name(uintptr_t base, const ElfW(Dyn) * dynamic, const char *name)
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
