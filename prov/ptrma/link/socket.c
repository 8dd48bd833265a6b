/* SPDX-License-Identifier: MIT */
#include "link/socket.h"

#include "util/util.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#define KEEPALIVE_PROBES 4

void ptrma_socket_keep_alive(int fd, uint64_t timeout)
{
	const int on = 1, probes = KEEPALIVE_PROBES;
	const int idle = (int)ptrma_min(ptrma_max(timeout / PTRMA_SECOND / 2, 1), INT16_MAX);
	const int interval = (int)ptrma_max((uint64_t)idle / KEEPALIVE_PROBES, 1);

	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof(interval));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(probes));
}

bool ptrma_socket_hung_up(int fd)
{
	struct pollfd socket = { .fd = fd, .events = POLLRDHUP };

	return poll(&socket, 1, 0) > 0;
}
