/* SPDX-License-Identifier: MIT */
#include "hooks.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runner.h"

static const struct link_map *find_provider(void)
{
	const struct link_map *map = _r_debug.r_map;

	while (map && !strstr(map->l_name, "libptrma-fi.so"))
		map = map->l_next;
	if (!map)
		fail_test("the provider is not loaded");
	return map;
}

/* The loader has made the addresses among these absolute. */
static uintptr_t dynamic_entry(const struct link_map *map, long tag)
{
	const Elf64_Dyn *entry = map->l_ld;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

static bool redirect(const struct link_map *map, long table, long size, const char *name,
		     hook_fn *replacement)
{
	const Elf64_Rela *relocations = (const Elf64_Rela *)dynamic_entry(map, table);
	const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(map, DT_SYMTAB);
	const char *names = (const char *)dynamic_entry(map, DT_STRTAB);
	uintptr_t page = sysconf(_SC_PAGESIZE);
	bool found = false;

	for (size_t i = 0; i < dynamic_entry(map, size) / sizeof(*relocations); i++) {
		uintptr_t slot = map->l_addr + relocations[i].r_offset;

		if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, name) != 0)
			continue;
		assert_int_equal(mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE), 0);
		*(hook_fn **)slot = replacement;
		found = true;
	}
	return found;
}

bool hook_provider(const char *name, hook_fn *replacement, hook_fn **original)
{
	const struct link_map *map = find_provider();
	bool direct;

	*(void **)original = dlsym(RTLD_DEFAULT, name);
	direct = redirect(map, DT_RELA, DT_RELASZ, name, replacement);
	return redirect(map, DT_JMPREL, DT_PLTRELSZ, name, replacement) || direct;
}
