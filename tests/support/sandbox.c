/* SPDX-License-Identifier: MIT */
#include "sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runner.h"

static void write_file(const char *path, const char *format, unsigned int inside,
		       unsigned int outside)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || dprintf(fd, format, inside, outside) < 0)
		skip_test("this user may not map ids in a namespace");
	close(fd);
}

static void map_ids(bool as_root)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER))
		skip_test("this process may not create a user namespace");
	write_file("/proc/self/setgroups", "deny", 0, 0);
	write_file("/proc/self/uid_map", "%u %u 1", as_root ? 0 : uid, uid);
	write_file("/proc/self/gid_map", "%u %u 1", as_root ? 0 : gid, gid);
}

void enter_user_namespace(void)
{
	map_ids(false);
}

void enter_namespaces(int flags)
{
	if (unshare(flags)) {
		/* As root, or the programs that it runs would lose their capabilities. */
		map_ids(true);
		if (unshare(flags))
			skip_test("this user may not create namespaces");
	}
	if (flags & CLONE_NEWNS)
		assert_int_equal(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
}

static void leave_at_once(int status, void *arg)
{
	_exit(status);
}

pid_t fork_into_pid_namespace(void)
{
	pid_t pid;

	assert_int_equal(unshare(CLONE_NEWPID), 0);
	/* LeakSanitizer would need a new process, or look in a /proc that is not the child's. */
	on_exit(leave_at_once, NULL);
	fflush(NULL);
	pid = fork();
	assert_true(pid >= 0);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static void install_filter(struct sock_filter *filter, size_t count)
{
	const struct sock_fprog program = { count, filter };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(
		syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program),
		0);
}

void forbid_calls(const int *numbers, size_t count, int error)
{
	struct sock_filter filter[count + 3];

	filter[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
						 offsetof(struct seccomp_data, nr));
	for (size_t i = 0; i < count; i++)
		filter[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers[i],
							     count - i, 0);
	filter[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	filter[count + 2] =
		(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error);
	install_filter(filter, COUNT_OF(filter));
}

void forbid_family(int family)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, family, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, COUNT_OF(filter));
}

void shell(const char *format, ...)
{
	char command[1024] = "set -e; PATH=$PATH:/usr/sbin:/sbin; ";
	size_t start = strlen(command);
	va_list args;

	va_start(args, format);
	vsnprintf(command + start, sizeof(command) - start, format, args);
	va_end(args);
	/* NOLINTNEXTLINE(cert-env33-c): the test's own text */
	if (system(command))
		fail_test("failed: %s", command + start);
}
