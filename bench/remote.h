/* SPDX-License-Identifier: MIT */
/*
 * A target on another host. run.py puts that host's name in BENCH_REMOTE_HOST, and in
 * BENCH_REMOTE_COMMAND a shell command which starts this same program there, with BENCH_IS_TARGET
 * set. The two talk through the command's standard input and output.
 */
#ifndef BENCH_REMOTE_H
#define BENCH_REMOTE_H

#include <stdbool.h>
#include <sys/types.h>

/* NULL if the target is on this host. */
const char *bench_remote_host(void);
bool bench_is_remote_target(void);

/* At the origin. Returns the command's process. */
pid_t bench_remote_start(void);
void bench_remote_hang_up(void);

void bench_remote_send(const void *message, size_t len);
/* False once the other side has gone. */
bool bench_remote_receive(void *message, size_t len);

#endif
