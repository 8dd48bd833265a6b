/* SPDX-License-Identifier: MIT */
/* What containers and clusters do to a process. Without the right to do it, a test is skipped. */
#ifndef TESTS_SANDBOX_H
#define TESTS_SANDBOX_H

#include <stddef.h>

/* unshare(), with a user namespace too if need be. For a process with one thread. */
void enter_namespaces(int flags);
/* The caller keeps its ids there. */
void enter_user_namespace(void);

/* These system calls fail with `error`, in every thread and in later children. */
void forbid_calls(const int *numbers, size_t count, int error);

/* A shell command that must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
