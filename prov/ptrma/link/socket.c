/* SPDX-License-Identifier: MIT */
#include "link/socket.h"

#include "util/fd.h"
#include "util/util.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#define KEEPALIVE_PROBES 4

void ptrma_socket_keep_alive(int fd, uint64_t timeout)
{
	const int idle = (int)ptrma_min(ptrma_max(timeout / PTRMA_SECOND / 2, 1), INT16_MAX);
	const int interval = (int)ptrma_max((uint64_t)idle / KEEPALIVE_PROBES, 1);
	/* The kernel counts in seconds, so a short timeout has room for fewer. */
	const int on = 1, probes = (int)ptrma_min(ptrma_max((uint64_t)idle, 2), KEEPALIVE_PROBES);

	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof(interval));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(probes));
}

static bool has_event(int fd, short event)
{
	return poll(&(struct pollfd){ .fd = fd, .events = event }, 1, 0) > 0;
}

bool ptrma_socket_hung_up(int fd)
{
	return has_event(fd, POLLRDHUP);
}

bool ptrma_socket_readable(int fd)
{
	return has_event(fd, POLLIN);
}

bool ptrma_socket_acknowledged(int fd)
{
	int unacknowledged = 0;

	return !ioctl(fd, SIOCOUTQ, &unacknowledged) && !unacknowledged;
}

int ptrma_socket_spare_fd(void)
{
	return PTRMA_FD(eventfd(0, EFD_CLOEXEC));
}

void ptrma_socket_refuse_waiting(int listen_fd, int *spare_fd, const void *refusal, size_t len)
{
	ptrma_fd_close(spare_fd);
	for (int i = 0; i < SOMAXCONN; i++) {
		int fd = PTRMA_FD(accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (fd < 0)
			break;
		send(fd, refusal, len, MSG_NOSIGNAL);
		ptrma_fd_close(&fd);
	}
	*spare_fd = ptrma_socket_spare_fd();
}
