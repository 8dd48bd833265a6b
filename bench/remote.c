// SPDX-License-Identifier: MIT
#include "remote.h"

#include "measure.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int input = STDIN_FILENO, output = STDOUT_FILENO;

const char *bench_remote_host(void)
{
	return getenv("BENCH_REMOTE_HOST");
}

bool bench_is_remote_target(void)
{
	return getenv("BENCH_IS_TARGET");
}

pid_t bench_remote_start(void)
{
	const char *command = getenv("BENCH_REMOTE_COMMAND");
	int ends[2];
	pid_t child;

	if (!command)
		bench_fail("BENCH_REMOTE_HOST", "needs BENCH_REMOTE_COMMAND too");
	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	child = bench_fork_target();
	if (!child) {
		bench_unpin();
		MUST(dup2(ends[1], STDIN_FILENO) >= 0 && dup2(ends[1], STDOUT_FILENO) >= 0);
		execl("/bin/sh", "sh", "-c", command, (char *)NULL);
		bench_fail_errno("/bin/sh");
	}
	close(ends[1]);
	input = output = ends[0];
	return child;
}

void bench_remote_hang_up(void)
{
	close(output);
}

void bench_remote_send(const void *message, size_t len)
{
	MUST(write(output, message, len) == (ssize_t)len);
}

bool bench_remote_receive(void *message, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = read(input, (char *)message + done, len - done);

		if (got <= 0)
			return false;
		done += (size_t)got;
	}
	return true;
}
