/* SPDX-License-Identifier: MIT */
/* What the kernel says about a process of the test, whatever the provider claims. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "peer.h"

#define MAX_LISTENERS 8

struct listener {
	union {
		struct sockaddr sa;
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
		struct sockaddr_storage storage;
	};
	socklen_t len;
};

struct listeners {
	size_t count;
	struct listener at[MAX_LISTENERS];
};

/* The sockets on which the peer itself listens; of any family for AF_UNSPEC. */
struct listeners listeners_of(struct peer *peer, int family);
/* The port of its one IPv4 listener. */
unsigned int port_of(struct peer *peer);

size_t descriptor_count(void);
/* Lines of /proc/self/maps that hold text. */
size_t mapping_count(const char *text);

/* The threads that have a name other than the process's, as a progress thread does. */
size_t named_threads(pid_t pid, pid_t *tids, size_t room);
/* A number from /proc/TID/status, such as "SigBlk" in base 16. */
uint64_t thread_status(pid_t tid, const char *field, int base);
/* Asleep in a blocking call, as opposed to running or waiting for a mutex. */
bool thread_sleeps(pid_t tid);
bool thread_is_in_epoll(pid_t tid);
/* Whether a thread of this stopped fork of ours was running code of a library other than ptrma. */
bool stopped_in_a_library(pid_t pid);

#endif
