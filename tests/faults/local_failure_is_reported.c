/* SPDX-License-Identifier: MIT */
/* Trouble inside one process ends in errors that name it, and then the connection is made anew. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

/* Each dials several times, for a second in all, before it gives up. */
#define CALLS 2

static void do_limit_descriptors(struct node *node, void *on)
{
	static struct rlimit before;
	struct rlimit limit;
	int first_free;

	if (!*(bool *)on) {
		assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
		return;
	}
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
	first_free = dup(STDERR_FILENO);
	close(first_free);
	limit = (struct rlimit){ first_free, before.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void do_count_descriptors(struct node *node, void *count)
{
	*(size_t *)count = descriptor_count();
}

/* A caller that is left in the backlog would wait for ever, and keep the target's thread awake. */
static void check_target_without_descriptors(enum config_id id)
{
	struct fi_cq_err_entry entry;
	size_t before, after;
	struct pair p;

	config_use(&configs[id]);
	pair_open(&p, 8, NULL);
	peer_call(&p.target, do_count_descriptors, &before, sizeof(before));
	peer_call(&p.target, do_limit_descriptors, &(bool){ true }, sizeof(bool));
	for (int i = 0; i < CALLS; i++) {
		assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
		assert_int_equal(cq_next(p.origin.tx_cq, &entry), FI_EMFILE);
		assert_string_equal(fi_cq_strerror(p.origin.tx_cq, entry.prov_errno, NULL, NULL, 0),
				    "the peer is out of file descriptors (ulimit -n)");
	}
	assert_logged("cannot accept");
	assert_in_range(stat_of_peer(&p.target, "wakeups"), 1, 100 * CALLS);
	peer_call(&p.target, do_limit_descriptors, &(bool){ false }, sizeof(bool));
	/* Its thread may still be getting rid of the last caller. */
	do
		peer_call(&p.target, do_count_descriptors, &after, sizeof(after));
	while (after != before);
	assert_pair_works(&p);
	pair_close(&p);
}

static void shm_target_without_descriptors(void)
{
	check_target_without_descriptors(CONFIG_DOORBELL);
}

static void tcp_target_without_descriptors(void)
{
	check_target_without_descriptors(CONFIG_TCP4);
}

static void skip_under_valgrind(void)
{
	if (under_valgrind())
		skip_test("valgrind reports the bad address that the kernel is meant to refuse");
}

/* FI_EFAULT says that nothing was changed, which is not known of the others on the connection. */
static void unreadable_source_is_blamed_alone(void)
{
	size_t len = 64 * KIB;
	void *unreadable = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct pair p;

	skip_under_valgrind();
	assert_true(unreadable != MAP_FAILED);
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, len, NULL);
	assert_pair_works(&p);
	peer_stop(&p.target);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, &p));
	assert_ok(fi_write(p.ep, unreadable, len, NULL, p.addr, 0, p.key, unreadable));
	await_entry(&p.origin, &p, FI_ECONNRESET);
	await_entry(&p.origin, unreadable, FI_EFAULT);
	peer_continue(&p.target);
	assert_pair_works(&p);
	pair_close(&p);
}

static void do_come_and_go(struct node *node, void *opts)
{
	for (;;) {
		struct pair p;

		node_open(node, opts);
		peer_wrap(&p.target, node);
		pair_join(&p, MIB, &(struct node_opts){ .host = "127.0.0.1" });
		pair_write(&p, 0, MIB);
		pair_close(&p);
		node_close(node);
	}
}

/* In namespaces of its own, where the port is free and nobody else makes files. */
static void killed_process_leaves_no_file_and_its_name_is_free(void)
{
	struct node_opts opts = { .host = "127.0.0.1", .service = "4711" };

	enter_namespaces(CLONE_NEWNS | CLONE_NEWNET);
	shell("ip link set lo up; for d in /dev/shm /run /tmp /var/tmp; do mount -t tmpfs none $d; done");
	assert_int_equal(chdir("/tmp"), 0);
	config_use(&configs[CONFIG_MAPPED]);
	for (int round = 0; round < 30; round++) {
		struct peer victim;

		peer_fork(&victim);
		peer_open(&victim, &opts);
		peer_close(&victim);
		peer_start(&victim, do_come_and_go, &opts, sizeof(opts));
		usleep(random_u64() % 10000);
		peer_kill(&victim);
	}
	shell("rm -rf /run/mount; ! find /dev/shm /run /tmp /var/tmp -mindepth 1 | grep .");
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(shm_target_without_descriptors),
		TEST(tcp_target_without_descriptors),
		TEST(unreadable_source_is_blamed_alone),
		TEST(killed_process_leaves_no_file_and_its_name_is_free),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
