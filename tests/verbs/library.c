/* SPDX-License-Identifier: MIT */
#include "library.h"

#include <dlfcn.h>
#include <string.h>

#include "../support/hooks.h"
#include "../support/node.h"
#include "../support/runner.h"

static struct {
	const char *name;
	void (*function)(void);
} replaced[8];
static size_t count;
static hook_fn *real_dlsym;

static long look_up(long library, long name, long c, long d, long e, long f)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp((const char *)name, replaced[i].name))
			return (long)replaced[i].function;
	}
	return real_dlsym(library, name, c, d, e, f);
}

void replace_verb(const char *name, void (*replacement)(void))
{
	if (!count) {
		struct fi_info *hints = node_hints(NULL), *info;

		/* This loads the provider. */
		assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		fi_freeinfo(info);
		fi_freeinfo(hints);
		assert_true(hook_provider("dlsym", look_up, &real_dlsym));
	}
	assert_true(count < COUNT_OF(replaced));
	replaced[count].name = name;
	replaced[count++].function = replacement;
}

void (*real_verb(const char *name))(void)
{
	void (*function)(void);

	*(void **)&function = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), name);
	assert_non_null(function);
	return function;
}
