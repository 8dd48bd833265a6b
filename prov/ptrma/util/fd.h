/* SPDX-License-Identifier: MIT */
/*
 * Every descriptor that ptrma keeps is recorded, and closed in a forked child: a child that held
 * our sockets open would hide this process's death from its peers.
 */
#ifndef PTRMA_UTIL_FD_H
#define PTRMA_UTIL_FD_H

#include <stdbool.h>

/* No fork happens between these two, so none sees a descriptor that is not yet recorded. */
void ptrma_fd_hold_forks(void);
void ptrma_fd_allow_forks(void);

/* Gives up after a second; see ptrma_lock_within(). */
bool ptrma_fd_try_hold_forks(void);

/* For the descriptors that are recorded from now on. */
void ptrma_fd_set_lowest(int fd);

/*
 * Between those two. Returns fd, or a higher one in its place; or -1 with errno set, having closed
 * it. A -1 passes through.
 */
int ptrma_fd_record(int fd);

int ptrma_fd_record_and_allow(int fd);

/* Runs a call that returns a new descriptor, and records it. */
#define PTRMA_FD(call) (ptrma_fd_hold_forks(), ptrma_fd_record_and_allow(call))

/* Closes *fd unless it is -1, and sets it to -1. Keeps errno. */
void ptrma_fd_close(int *fd);

/* Changes in a forked child; an object made in another generation is the parent's. */
unsigned int ptrma_fork_generation(void);

#endif
