/* SPDX-License-Identifier: MIT */
/* Trouble inside one process ends in errors that name it, and then the connection is made anew. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../support/pair.h"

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

/* A caller that is left in the backlog would wait for ever. */
static void check_target_without_descriptors(enum config_id id)
{
	struct fi_cq_err_entry entry;
	struct pair p;
	int err;

	config_use(&configs[id]);
	pair_open(&p, 8, NULL);
	peer_call(&p.target, do_limit_descriptors, &(bool){ true }, sizeof(bool));
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	err = cq_next(p.origin.tx_cq, &entry);
	if (err != FI_ECONNRESET && err != FI_ECONNREFUSED)
		fail_test("the write gave: %s", fi_strerror(err));
	assert_logged("cannot accept");
	peer_call(&p.target, do_limit_descriptors, &(bool){ false }, sizeof(bool));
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

/* FI_EFAULT says that nothing was changed, which is not known of the others on the connection. */
static void unreadable_source_is_blamed_alone(void)
{
	size_t len = 64 * KIB;
	void *unreadable = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct pair p;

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

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(shm_target_without_descriptors),
		TEST(tcp_target_without_descriptors),
		TEST(unreadable_source_is_blamed_alone),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
