/* SPDX-License-Identifier: MIT */
/*
 * usage: as_linux_4_18 PROGRAM [ARGUMENT...]
 *
 * Runs the program with later system calls, and the later options of those that ptrma makes,
 * refused as that kernel refuses them.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Every architecture numbers the calls from Linux 5.1 on alike. */
#define FIRST_LATER_CALL 424
#define FIRST_LATER_ADVICE 20
#define FIRST_LATER_MEMBARRIER 128
#define USER_MODE_ONLY 1
#define MAP_QUERY _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define FAIL_IF(call, argument, test, value, error)                                      \
	LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(args[argument]), \
		BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), FAIL(error)

int main(int argc, char **argv)
{
	struct sock_filter filter[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_LATER_CALL, 0, 1),
		FAIL(ENOSYS),
		FAIL_IF(SYS_madvise, 2, BPF_JGE, FIRST_LATER_ADVICE, EINVAL),
		FAIL_IF(SYS_membarrier, 0, BPF_JGE, FIRST_LATER_MEMBARRIER, EINVAL),
		FAIL_IF(SYS_userfaultfd, 0, BPF_JSET, USER_MODE_ONLY, EINVAL),
		FAIL_IF(SYS_ioctl, 1, BPF_JEQ, MAP_QUERY, ENOTTY),
		/* These succeed, and neither report nor set a slice. */
		FAIL_IF(SYS_sched_getattr, 0, BPF_JEQ, 0, 0),
		FAIL_IF(SYS_sched_setattr, 0, BPF_JEQ, 0, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	if (argc < 2) {
		fprintf(stderr, "usage: %s PROGRAM [ARGUMENT...]\n", *argv);
		return 2;
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
		perror("seccomp");
		return 1;
	}
	/* A later kernel takes any advice that it knows for no bytes. */
	if (!madvise(NULL, 0, FIRST_LATER_ADVICE)) {
		fputs("the filter has no effect\n", stderr);
		return 1;
	}
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 1;
}
