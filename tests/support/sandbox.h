/* SPDX-License-Identifier: MIT */
/* What containers and clusters do to a process. Without the right to do it, a test is skipped. */
#ifndef TESTS_SANDBOX_H
#define TESTS_SANDBOX_H

#include <stddef.h>
#include <sys/types.h>

/* unshare(), with a user namespace too if need be. For a process with one thread. */
void enter_namespaces(int flags);
/* The caller keeps its ids there. */
void enter_user_namespace(void);
/* After enter_namespaces(), and once. The child is the first process of a new PID namespace. */
pid_t fork_into_pid_namespace(void);

/* These system calls fail with `error`, in every thread and in later children. */
void forbid_calls(const int *numbers, size_t count, int error);
/* Likewise, socket() gives EAFNOSUPPORT for this family. */
void forbid_family(int family);

/* A shell command that must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
