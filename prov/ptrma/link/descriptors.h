/* SPDX-License-Identifier: MIT */
/* Messages that carry descriptors over a Unix socket. Both return a length, or a negative errno. */
#ifndef PTRMA_LINK_DESCRIPTORS_H
#define PTRMA_LINK_DESCRIPTORS_H

#include <sys/types.h>

#define PTRMA_DESCRIPTORS_MAX 4

ssize_t ptrma_send_with(int socket, const void *bytes, size_t len, const int *fds,
			unsigned int count);

/*
 * With `fds` NULL any that come are closed. Those in `fds` are the caller's, also after an error.
 */
ssize_t ptrma_receive_with(int socket, void *bytes, size_t len, int *fds, unsigned int *count);

#endif
