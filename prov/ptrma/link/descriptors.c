/* SPDX-License-Identifier: MIT */
#include "link/descriptors.h"

#include "util/fd.h"
#include "util/log.h"

#include <string.h>
#include <sys/socket.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(PTRMA_DESCRIPTORS_MAX * sizeof(int))];
};

ssize_t ptrma_send_with(int socket, const void *bytes, size_t len, const int *fds,
			unsigned int count)
{
	struct iovec iov = { (void *)bytes, len };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };
	ssize_t sent;

	if (count) {
		control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
		msg.msg_control = &control;
		msg.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	sent = sendmsg(socket, &msg, MSG_NOSIGNAL);
	return sent < 0 ? -ptrma_errno() : sent;
}

/* Returns whether all were kept. */
static bool keep(const struct msghdr *msg, int *fds, unsigned int *count)
{
	const union control *control = msg->msg_control;
	bool all = !(msg->msg_flags & MSG_CTRUNC);

	if (msg->msg_controllen < CMSG_LEN(0) || control->header.cmsg_type != SCM_RIGHTS)
		return all;
	for (size_t at = CMSG_LEN(0); at < control->header.cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, control->bytes + at, sizeof(fd));
		fd = ptrma_fd_record(fd);
		if (fd < 0)
			all = false;
		else
			fds[(*count)++] = fd;
	}
	return all;
}

ssize_t ptrma_receive_with(int socket, void *bytes, size_t len, int *fds, unsigned int *count)
{
	union control control;
	struct iovec iov = { bytes, len };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = fds ? &control : NULL,
			      .msg_controllen = fds ? sizeof(control) : 0 };
	ssize_t got;

	ptrma_fd_hold_forks();
	got = recvmsg(socket, &msg, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
	if (got <= 0)
		got = got ? -ptrma_errno() : -ECONNRESET;
	else if (fds && !keep(&msg, fds, count))
		got = -EMFILE;
	ptrma_fd_allow_forks();
	return got;
}
