/* SPDX-License-Identifier: MIT */
/* The TCP socket of a handshake, as a network link's notice of its peer's death. */
#ifndef PTRMA_LINK_SOCKET_H
#define PTRMA_LINK_SOCKET_H

#include <stdbool.h>
#include <stdint.h>

/* The socket fails if it is idle and the peer's kernel is silent for about `timeout`. */
void ptrma_socket_keep_alive(int fd, uint64_t timeout);
bool ptrma_socket_hung_up(int fd);

#endif
