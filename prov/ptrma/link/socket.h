/* SPDX-License-Identifier: MIT */
/* What links and listeners ask of a socket beyond its data, above all whether its peer lives. */
#ifndef PTRMA_LINK_SOCKET_H
#define PTRMA_LINK_SOCKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The socket fails if it is idle and the peer's kernel is silent for about `timeout`. */
void ptrma_socket_keep_alive(int fd, uint64_t timeout);
bool ptrma_socket_hung_up(int fd);
/* Also true once it has hung up. */
bool ptrma_socket_readable(int fd);
/* Whether the peer's kernel has all that was sent, as it does for a process that is stopped. */
bool ptrma_socket_acknowledged(int fd);

/*
 * For a process without descriptors: accepts those who wait in place of `*spare_fd`, which is any
 * descriptor, sends each the refusal, and hangs up. They would otherwise wait for ever.
 */
void ptrma_socket_refuse_waiting(int listen_fd, int *spare_fd, const void *refusal, size_t len);
/* -1 if there is none to be had. */
int ptrma_socket_spare_fd(void);

#endif
