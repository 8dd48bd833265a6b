/* SPDX-License-Identifier: MIT */
/*
 * Stands between the provider and libibverbs, to see what Soft-RoCE does not show and to play
 * adapters and kernels that differ from it. Peers that are forked later inherit it.
 */
#ifndef TESTS_VERBS_LIBRARY_H
#define TESTS_VERBS_LIBRARY_H

#include <infiniband/verbs.h>

/* Before any domain is open. The provider then calls `replacement` for this function. */
void replace_verb(const char *name, void (*replacement)(void));
#define REPLACE(name, replacement) replace_verb(#name, (void (*)(void))(replacement))

/* The library's own. */
void (*real_verb(const char *name))(void);
#define REAL(name) ((__typeof__(name) *)real_verb(#name))

#endif
