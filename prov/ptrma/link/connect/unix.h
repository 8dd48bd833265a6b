/* SPDX-License-Identifier: MIT */
/* The Unix sockets through which processes of one host and one user connect. */
#ifndef PTRMA_LINK_CONNECT_UNIX_H
#define PTRMA_LINK_CONNECT_UNIX_H

#include "link/connect/name.h"

#include <sys/un.h>

/* An abstract Unix socket, which leaves no file and vanishes with its process. */
struct ptrma_unix_address {
	struct sockaddr_un sun;
	socklen_t len;
};

struct ptrma_unix_address ptrma_unix_address(const char *text);
struct ptrma_unix_address ptrma_unix_for_name(const struct ptrma_name *name);
/* Where the endpoint with this socket address tells its full name to the same user. */
struct ptrma_unix_address ptrma_unix_for_lookup(const union ptrma_address *address);

bool ptrma_unix_same_user(int fd);

#endif
