/* SPDX-License-Identifier: MIT */
/* On a restricted host ptrma takes the next path, stays correct and passive, and says so once. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

#define LARGE (600 * KIB)

/* As container runtimes do, in every thread of the calling process. */
static void do_forbid_cross_process_calls(struct node *node, void *arg)
{
	forbid_calls((int[]){ SYS_process_vm_readv, SYS_process_vm_writev }, 2, EPERM);
}

/* Large transfers now ring the doorbell, and the log says so once. */
static void assert_falls_back(struct pair *p)
{
	p->served = true;
	for (int round = 0; round < 2; round++) {
		pair_write(p, 0, LARGE);
		pair_read(p, 0, LARGE);
		assert_pair_works(p);
		assert_region(&p->region);
	}
	assert_true(ops_on(&p->origin, "shm", "doorbell") >= 4);
	assert_int_equal(stat_of(&p->origin, "errors"), 0);
	assert_int_equal(log_count(""), 1);
	pair_close(p);
}

static void seccomp_before_set_up(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	do_forbid_cross_process_calls(NULL, NULL);
	pair_open(&p, LARGE, NULL);
	assert_falls_back(&p);
}

static void seccomp_after_set_up(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, LARGE, NULL);
	pair_write(&p, 0, LARGE);
	assert_route(&p.origin, "shm", "copy");
	do_forbid_cross_process_calls(NULL, NULL);
	peer_call(&p.target, do_forbid_cross_process_calls, NULL, 0);
	assert_falls_back(&p);
}

static void do_become_undumpable(struct node *node, void *arg)
{
	assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
}

static void target_that_is_not_dumpable(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, LARGE, NULL);
	peer_call(&p.target, do_become_undumpable, NULL, 0);
	assert_pair_works(&p);
	assert_route(&p.origin, "shm", "doorbell");
	assert_falls_back(&p);
}

static void do_refuse_siblings(struct node *node, void *arg)
{
	assert_int_equal(prctl(PR_SET_PTRACER, 0), 0);
}

static void yama_between_siblings(void)
{
	FILE *setting = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	struct pair p;
	pid_t origin;

	if (!setting || fgetc(setting) == '0')
		skip_test("Yama is off; scripts/check-link verbs --emulated has it");
	fclose(setting);
	config_use(&configs[CONFIG_COPY]);
	peer_fork(&p.target);
	peer_call(&p.target, do_refuse_siblings, NULL, 0);
	peer_open(&p.target, NULL);
	origin = fork_child();
	if (!origin) {
		pair_join(&p, LARGE, NULL);
		/* It is not this process's to wait for. */
		p.target.borrowed = true;
		assert_falls_back(&p);
		exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(origin);
	assert_child_succeeds(p.target.pid);
}

static void do_enter_user_namespace(struct node *node, void *arg)
{
	enter_user_namespace();
}

static void separate_user_namespaces(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	peer_fork(&p.target);
	enter_user_namespace();
	peer_call(&p.target, do_enter_user_namespace, NULL, 0);
	peer_open(&p.target, NULL);
	pair_join(&p, LARGE, NULL);
	assert_falls_back(&p);
}

static void origin_in_a_pid_namespace(void)
{
	struct pair p;
	pid_t origin;

	config_use(&configs[CONFIG_COPY]);
	enter_namespaces(CLONE_NEWNS);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	assert_int_equal(unshare(CLONE_NEWPID), 0);
	fflush(NULL);
	origin = fork();
	if (!origin) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pair_join(&p, LARGE, NULL);
		p.target.borrowed = true;
		assert_falls_back(&p);
		/* LeakSanitizer would look for these processes in a /proc that is not theirs. */
		_exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(origin);
	assert_child_succeeds(p.target.pid);
	_exit(EXIT_SUCCESS);
}

static void assert_all_works(struct pair *p)
{
	pair_write(p, 0, LARGE);
	pair_read(p, 0, LARGE);
	assert_pair_works(p);
}

static void check_path(enum config_id id)
{
	struct pair p;

	config_use(&configs[id]);
	pair_open(&p, LARGE, NULL);
	assert_all_works(&p);
	pair_close(&p);
}

static void assert_nothing_is_lost(void)
{
	check_path(CONFIG_MAPPED);
	check_path(CONFIG_COPY);
	check_path(CONFIG_TCP4);
	assert_int_equal(log_count(""), 0);
}

static void without_proc(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	skip_test("the sanitizer needs /proc");
#endif
	enter_namespaces(CLONE_NEWNS);
	assert_int_equal(mount("none", "/proc", "tmpfs", MS_RDONLY, NULL), 0);
	assert_nothing_is_lost();
}

static void tiny_dev_shm(void)
{
	enter_namespaces(CLONE_NEWNS);
	assert_int_equal(mount("none", "/dev/shm", "tmpfs", 0, "size=4k"), 0);
	assert_nothing_is_lost();
}

static void set_limit(int resource, rlim_t value)
{
	assert_int_equal(setrlimit(resource, &(struct rlimit){ value, value }), 0);
}

static void no_locked_memory_and_few_descriptors(void)
{
	set_limit(RLIMIT_MEMLOCK, 0);
	set_limit(RLIMIT_NOFILE, descriptor_count() + 24);
	assert_nothing_is_lost();
}

static void assert_tcp_stands_in(struct pair *p, size_t lines)
{
	assert_all_works(p);
	assert_int_equal(log_count(""), lines);
	pair_close(p);
}

static void use_default_links(void)
{
	config_use(&configs[CONFIG_TCP4]);
	unsetenv("FI_PTRMA_LINKS");
}

static void seccomp_without_memfd(void)
{
	struct pair p;

	use_default_links();
	forbid_calls((int[]){ SYS_memfd_create }, 1, ENOSYS);
	pair_open(&p, LARGE, NULL);
	assert_logged("the shm link cannot start");
	assert_tcp_stands_in(&p, 2);
}

static void different_users(void)
{
	struct pair p;

	use_default_links();
	peer_fork_as_nobody(&p.target);
	peer_open(&p.target, NULL);
	pair_join(&p, LARGE, NULL);
	assert_pair_works(&p);
	assert_logged("another user");
	assert_tcp_stands_in(&p, 1);
}

static void only_loopback_and_no_ipv6(void)
{
	struct pair p;

	enter_namespaces(CLONE_NEWNET);
	shell("f=/proc/sys/net/ipv6/conf/all/disable_ipv6; [ ! -e $f ] || echo 1 >$f;"
	      "ip link set lo up");
	config_use(&configs[CONFIG_TCP4]);
	unsetenv("FI_PTRMA_IFACE");
	pair_open(&p, LARGE, NULL);
	assert_tcp_stands_in(&p, 0);
}

static void no_network_at_all(void)
{
	struct pair p;

	enter_namespaces(CLONE_NEWNET);
	config_use(&configs[CONFIG_COPY]);
	unsetenv("FI_PTRMA_LINKS");
	unsetenv("FI_PTRMA_IFACE");
	pair_open(&p, LARGE, NULL);
	assert_all_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(seccomp_before_set_up),
		TEST(seccomp_after_set_up),
		TEST(seccomp_without_memfd),
		TEST(target_that_is_not_dumpable),
		TEST(yama_between_siblings),
		TEST(separate_user_namespaces),
		TEST(origin_in_a_pid_namespace),
		TEST(different_users),
		TEST(without_proc),
		TEST(tiny_dev_shm),
		TEST(no_locked_memory_and_few_descriptors),
		TEST(only_loopback_and_no_ipv6),
		TEST(no_network_at_all),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
