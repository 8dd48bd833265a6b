/* SPDX-License-Identifier: MIT */
/* On a restricted host ptrma takes the next path, stays correct and passive, and says so once. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/mail.h"
#include "../support/process.h"
#include "../support/sandbox.h"

#define LEN (600 * KIB)

static const struct node_opts opts = { .caps = MAIL_CAPS, .cq_format = FI_CQ_FORMAT_TAGGED };
/* The same in every process. */
static uint8_t noise[LEN];

static void assert_rma_works(struct pair *p)
{
	pair_write(p, 0, LEN);
	pair_read(p, 0, LEN);
	assert_pair_works(p);
	assert_region(&p->region);
}

static void do_send_noise(struct node *node, void *name)
{
	assert_ok(fi_tsend(node->ep, noise, LEN, NULL, node_insert(node, name), 0, NULL));
	await(node, 1);
}

/* The receiver of a large one copies it out of the sender if it may, so they go both ways. */
static void assert_messages_work(struct pair *p)
{
	static const size_t lens[] = { 8, EAGER_SIZE, LEN };
	uint8_t *room = random_buffer(LEN);

	p->served = true;
	for (size_t i = 0; i < 2 * COUNT_OF(lens); i++)
		mail_exchange(p, (struct letter){ .len = lens[i / 2] },
			      (struct receive){ .len = lens[i / 2] }, i % 2);
	assert_ok(fi_trecv(p->ep, room, LEN, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	peer_call(&p->target, do_send_noise, &p->origin.name, sizeof(p->origin.name));
	assert_int_equal(node_arrival(&p->origin).entry.err, 0);
	assert_bytes(room, noise, LEN);
	free(room);
}

/* One side of a window over the target's region. */
struct side {
	struct name names[2];
	uint64_t key;
	struct fid_mr *mr;
	struct fid_ptrma_win *win;
	fi_addr_t target;
};

static void do_open_window(struct node *node, void *arg)
{
	struct side *side = arg;
	fi_addr_t members[] = { node_insert(node, &side->names[0]),
				node_insert(node, &side->names[1]) };
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = side->key,
						.mr = side->mr,
						.members = members,
						.count = 2 };

	assert_ok(fi_ptrma_win_open(node->ep, &attr, &side->win, NULL));
	if (!side->win)
		fail_test("no window was returned");
	side->target = members[1];
}

static void do_lock(struct node *node, void *arg)
{
	struct side *side = arg;

	assert_ok(fi_ptrma_lock(side->win, side->target, FI_PTRMA_EXCLUSIVE, NULL));
}

static void do_unlock(struct node *node, void *arg)
{
	struct side *side = arg;

	assert_ok(fi_ptrma_unlock(side->win, side->target, 0, NULL));
}

static void do_close_window(struct node *node, void *side)
{
	assert_ok(fi_close(&((struct side *)side)->win->fid));
}

/* A free lock, and then one that has to be waited for. */
static void assert_locks_work(struct pair *p)
{
	struct side ours = { .names = { p->origin.name, p->target.name }, .key = p->key };
	struct side theirs = ours;
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };

	theirs.mr = p->region.mr;
	peer_call(&p->target, do_open_window, &theirs, sizeof(theirs));
	do_open_window(&p->origin, &ours);
	p->addr = ours.target;
	do_lock(&p->origin, &ours);
	assert_rma_works(p);
	do_unlock(&p->origin, &ours);

	peer_call(&p->target, do_lock, &theirs, sizeof(theirs));
	assert_ok(fi_ptrma_lock(ours.win, p->addr, FI_PTRMA_SHARED | FI_PTRMA_ASYNC, &ours));
	while (!state.waiters)
		assert_ok(fi_ptrma_lock_query(ours.win, p->addr, &state));
	assert_cq_empty(p->origin.tx_cq);
	peer_call(&p->target, do_unlock, &theirs, sizeof(theirs));
	await_entry(&p->origin, &ours, 0);
	pair_read(p, 0, 8);
	do_unlock(&p->origin, &ours);

	do_close_window(&p->origin, &ours);
	peer_call(&p->target, do_close_window, &theirs, sizeof(theirs));
}

static void assert_all_works(struct pair *p)
{
	assert_rma_works(p);
	assert_messages_work(p);
	assert_locks_work(p);
	assert_int_equal(stat_of(&p->origin, "errors"), 0);
}

/* The log has just these lines, and each says what was lost and how to get it back. */
static void assert_told(size_t lines, const char *loss, const char *cure)
{
	assert_int_equal(log_count(""), lines);
	assert_int_equal(log_count(loss), lines);
	assert_int_equal(log_count(cure), lines);
}

static void assert_told_of_copy(size_t lines)
{
	assert_told(lines, "private memory takes the slower doorbell path",
		    "to get it back, allow ptrace and process_vm_readv");
}

/* As container runtimes do, in every thread of the calling process. */
static void do_forbid_cross_process_calls(struct node *node, void *arg)
{
	forbid_calls((int[]){ SYS_process_vm_readv, SYS_process_vm_writev }, 2, EPERM);
}

enum losers {
	ORIGIN_ONLY = 1,
	BOTH_SIDES
};

/* Large transfers now ring the doorbell, and each side that may not copy says so once. */
static void assert_falls_back(struct pair *p, enum losers losers)
{
	p->served = true;
	assert_rma_works(p);
	assert_rma_works(p);
	assert_true(ops_on(&p->origin, "shm", "doorbell") >= 4);
	assert_told_of_copy(1);
	assert_all_works(p);
	assert_told_of_copy(losers);
	pair_close(p);
}

static void seccomp_before_set_up(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	do_forbid_cross_process_calls(NULL, NULL);
	pair_open(&p, LEN, &opts);
	assert_falls_back(&p, BOTH_SIDES);
}

static void seccomp_after_set_up(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, LEN, &opts);
	pair_write(&p, 0, LEN);
	assert_route(&p.origin, "shm", "copy");
	assert_messages_work(&p);
	assert_told_of_copy(0);
	do_forbid_cross_process_calls(NULL, NULL);
	peer_call(&p.target, do_forbid_cross_process_calls, NULL, 0);
	assert_falls_back(&p, BOTH_SIDES);
}

static void do_become_undumpable(struct node *node, void *arg)
{
	assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
}

static void target_that_is_not_dumpable(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, LEN, &opts);
	peer_call(&p.target, do_become_undumpable, NULL, 0);
	assert_pair_works(&p);
	assert_route(&p.origin, "shm", "doorbell");
	assert_falls_back(&p, ORIGIN_ONLY);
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
	peer_open(&p.target, &opts);
	origin = fork_child();
	if (!origin) {
		pair_join(&p, LEN, &opts);
		/* It is not this process's to wait for. */
		p.target.borrowed = true;
		assert_falls_back(&p, ORIGIN_ONLY);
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
	peer_open(&p.target, &opts);
	pair_join(&p, LEN, &opts);
	assert_falls_back(&p, BOTH_SIDES);
}

/* The peer's first process only waits for its child, which serves from now on. */
static void do_enter_pid_namespace(struct node *node, void *arg)
{
	pid_t child = fork_into_pid_namespace();

	if (!child)
		return;
	assert_child_succeeds(child);
	exit(EXIT_SUCCESS);
}

static void open_target(struct pair *p, bool in_a_pid_namespace)
{
	config_use(&configs[CONFIG_COPY]);
	enter_namespaces(CLONE_NEWNS);
	peer_fork(&p->target);
	if (in_a_pid_namespace)
		peer_call(&p->target, do_enter_pid_namespace, NULL, 0);
	peer_open(&p->target, &opts);
}

static void check_origin_in_a_pid_namespace(enum losers losers)
{
	struct pair p;
	pid_t origin;

	open_target(&p, losers == BOTH_SIDES);
	origin = fork_into_pid_namespace();
	if (!origin) {
		pair_join(&p, LEN, &opts);
		p.target.borrowed = true;
		assert_falls_back(&p, losers);
		exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(origin);
	assert_child_succeeds(p.target.pid);
}

static void origin_in_a_pid_namespace(void)
{
	check_origin_in_a_pid_namespace(ORIGIN_ONLY);
}

/* As in two containers, where both are process 1. */
static void each_in_a_pid_namespace(void)
{
	check_origin_in_a_pid_namespace(BOTH_SIDES);
}

/* The origin knows it by another number and may copy. The target cannot see the origin. */
static void target_in_a_pid_namespace(void)
{
	struct pair p;

	open_target(&p, true);
	pair_join(&p, LEN, &opts);
	assert_rma_works(&p);
	assert_route(&p.origin, "shm", "copy");
	assert_told_of_copy(0);
	assert_all_works(&p);
	assert_told_of_copy(1);
	pair_close(&p);
}

static void check_path(enum config_id id)
{
	struct pair p;

	config_use(&configs[id]);
	pair_open(&p, LEN, &opts);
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
	pair_open(&p, LEN, &opts);
	assert_told(2, "the shm link cannot start", "it needs memfd_create");
	assert_tcp_stands_in(&p, 2);
}

static void different_users(void)
{
	struct pair p;

	use_default_links();
	peer_fork_as_nobody(&p.target);
	peer_open(&p.target, &opts);
	pair_join(&p, LEN, &opts);
	assert_pair_works(&p);
	assert_told(1, "another user's, so shm gives way to a slower link",
		    "to get it back, run the job's processes as one user");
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
	pair_open(&p, LEN, &opts);
	assert_tcp_stands_in(&p, 0);
}

static void enter_network_with_ipv6(void)
{
	enter_namespaces(CLONE_NEWNET);
	shell("ip link set lo up");
	config_use(&configs[CONFIG_TCP6]);
}

/* As in a kernel without it: neither addresses nor sockets. */
static void no_ipv6_at_all(void)
{
	forbid_family(AF_INET6);
	only_loopback_and_no_ipv6();
}

/* As under systemd's RestrictAddressFamilies, where the interfaces keep their addresses. */
static void ipv6_addresses_but_no_ipv6_sockets(void)
{
	struct pair p;

	enter_network_with_ipv6();
	unsetenv("FI_PTRMA_IFACE");
	forbid_family(AF_INET6);
	pair_open(&p, LEN, &opts);
	assert_told(2, "only IPv4 is used", "to get it back, allow AF_INET6");
	assert_tcp_stands_in(&p, 2);
}

static void origin_without_ipv6_takes_the_next_address(void)
{
	struct peer only_ipv6;
	struct pair p;

	enter_network_with_ipv6();
	peer_fork(&only_ipv6);
	peer_open(&only_ipv6, &opts);
	setenv("FI_PTRMA_IFACE", "::1,127.0.0.1", 1);
	peer_fork(&p.target);
	peer_open(&p.target, &opts);
	forbid_family(AF_INET6);
	config_use(&configs[CONFIG_TCP4]);
	pair_join(&p, LEN, &opts);
	assert_all_works(&p);
	assert_int_equal(log_count(""), 0);

	assert_ok(fi_tsend(p.ep, NULL, 0, NULL, node_insert(&p.origin, &only_ipv6.name), 0, NULL));
	await_entry(&p.origin, NULL, FI_EHOSTUNREACH);
	pair_close(&p);
	peer_exit(&only_ipv6);
}

static void no_network_at_all(void)
{
	struct pair p;

	enter_namespaces(CLONE_NEWNET);
	config_use(&configs[CONFIG_COPY]);
	unsetenv("FI_PTRMA_LINKS");
	unsetenv("FI_PTRMA_IFACE");
	pair_open(&p, LEN, &opts);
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
		TEST(target_in_a_pid_namespace),
		TEST(each_in_a_pid_namespace),
		TEST(different_users),
		TEST(without_proc),
		TEST(tiny_dev_shm),
		TEST(no_locked_memory_and_few_descriptors),
		TEST(only_loopback_and_no_ipv6),
		TEST(no_ipv6_at_all),
		TEST(ipv6_addresses_but_no_ipv6_sockets),
		TEST(origin_without_ipv6_takes_the_next_address),
		TEST(no_network_at_all),
	};

	random_fill(noise, sizeof(noise));
	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
