/* SPDX-License-Identifier: MIT */
#include "util/library.h"

#include "util/log.h"

#include <dlfcn.h>
#include <string.h>

int ptrma_library_load(const char *soname, const struct ptrma_symbol *symbols, size_t count,
		       void *table)
{
	void *library = dlopen(soname, RTLD_NOW | RTLD_NODELETE);
	int ret = 0;

	if (!library)
		return PTRMA_FAIL(FI_ENODEV, DOMAIN, "cannot load %s: %s", soname, dlerror());
	for (size_t i = 0; i < count && !ret; i++) {
		void *address = dlsym(library, symbols[i].name);

		memcpy((char *)table + symbols[i].offset, &address, sizeof(address));
		if (!address)
			ret = PTRMA_FAIL(FI_ENODEV, DOMAIN, "%s is too old: it lacks %s", soname,
					 symbols[i].name);
	}
	dlclose(library);
	return ret;
}
