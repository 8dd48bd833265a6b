/* SPDX-License-Identifier: MIT */
/*
 * Replaces a function of the C library for the provider alone, in the loaded binary. Other code,
 * and a sanitizer's own interception, are left as they are.
 */
#ifndef TESTS_HOOKS_H
#define TESTS_HOOKS_H

#include <stdbool.h>

/* Stands for any function of up to six integers or pointers. */
typedef long hook_fn(long, long, long, long, long, long);

/* Before any domain is open. *original is set first. False if the provider does not call it. */
bool hook_provider(const char *name, hook_fn *replacement, hook_fn **original);

#endif
