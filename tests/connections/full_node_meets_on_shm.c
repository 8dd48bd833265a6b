/* SPDX-License-Identifier: MIT */
/* What a pair on one host costs, and a crowd of them under an ordinary user's limits. */
#include <errno.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/process.h"

/* Of the mappings that hold this text. */
static size_t address_space(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t total = 0;

	assert_non_null(maps);
	for (char line[512], *rest; fgets(line, sizeof(line), maps);) {
		size_t start = strtoul(line, &rest, 16);

		if (strstr(line, text))
			total += strtoul(rest + 1, NULL, 16) - start;
	}
	fclose(maps);
	return total;
}

#define REGIONS ((size_t)4000)
#define FIRST_KEY UINT64_C(0x5000000)

static uint64_t cells[REGIONS];
static struct fid_mr *mrs[REGIONS];

static void do_register(struct node *node, void *range)
{
	for (size_t i = ((size_t *)range)[0]; i < ((size_t *)range)[1]; i++) {
		cells[i] = i;
		assert_ok(fi_mr_reg(node->domain, &cells[i], 8, FI_REMOTE_READ, 0, FIRST_KEY + i, 0,
				    &mrs[i], NULL));
	}
}

static void do_deregister(struct node *node, void *arg)
{
	for (size_t i = 0; i < REGIONS; i++)
		assert_ok(fi_close(&mrs[i]->fid));
}

/* The regions are registered after first contact, and all are reached directly. */
static void address_space_follows_the_peers_regions(void)
{
	size_t before, at_contact;
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, 8, NULL);
	before = address_space("memfd:ptrma");
	assert_pair_works(&p);
	at_contact = address_space("memfd:ptrma");
	assert_in_range(at_contact - before, 1, MIB);
	for (size_t done = 0, next = 125; done < REGIONS; done = next, next *= 2) {
		size_t range[] = { done, next };

		peer_call(&p.target, do_register, range, sizeof(range));
		for (uint64_t i = 0, value; i < next; i += 31) {
			assert_ok(fi_read(p.ep, &value, 8, NULL, p.addr, 0, FIRST_KEY + i, NULL));
			await(&p.origin, 1);
			assert_int_equal(value, i);
		}
		assert_pair_works(&p);
	}
	/* An entry has 64 bytes. */
	assert_in_range(address_space("memfd:ptrma") - at_contact, 64 * REGIONS, 5 * 64 * REGIONS);
	peer_call(&p.target, do_deregister, NULL, 0);
	pair_close(&p);
	assert_int_equal(address_space("ptrma-control"), 0);
}

/* Root is exempt from the limit on descriptors in flight. */
static void be_an_ordinary_user(void)
{
	if (under_valgrind())
		skip_test("valgrind keeps the descriptor limit from the kernel");
	drop_capabilities(CAP_TO_MASK(CAP_SYS_RESOURCE) | CAP_TO_MASK(CAP_SYS_ADMIN));
	config_use(&configs[CONFIG_COPY]);
}

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = count;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

#define CROWD 24

struct crowd {
	struct name names[CROWD];
	uint64_t keys[CROWD];
};

static void do_add_to_all(struct node *node, void *arg)
{
	static const uint64_t one = 1;
	const struct crowd *crowd = arg;

	limit_descriptors(descriptor_count() + 3 * CROWD);
	for (size_t i = 0; i < CROWD; i++) {
		if (memcmp(crowd->names[i].bytes, node->name.bytes, node->name.len) != 0)
			assert_ok(fi_atomic(node->ep, &one, 1, NULL,
					    node_insert(node, &crowd->names[i]), 0, crowd->keys[i],
					    FI_UINT64, FI_SUM, NULL));
	}
	await(node, CROWD - 1);
	assert_route(node, "shm", NULL);
}

/* Together they pass twenty times as many descriptors as may be in flight. */
static void crowd_gets_one_connection_for_each_pair(void)
{
	static struct crowd crowd;
	struct region regions[CROWD];
	struct peer peers[CROWD];

	be_an_ordinary_user();
	setenv("FI_PTRMA_LINKS", "shm,tcp", 1);
	for (size_t i = 0; i < CROWD; i++)
		peer_fork(&peers[i]);
	for (size_t i = 0; i < CROWD; i++) {
		peer_open(&peers[i], NULL);
		regions[i] = (struct region){ .len = 8 };
		region_open(&regions[i], &peers[i]);
		crowd.names[i] = peers[i].name;
		crowd.keys[i] = regions[i].key;
	}
	for (size_t i = 0; i < CROWD; i++)
		peer_start(&peers[i], do_add_to_all, &crowd, sizeof(crowd));
	for (size_t i = 0; i < CROWD; i++)
		peer_finish(&peers[i], &crowd, sizeof(crowd));
	for (size_t i = 0; i < CROWD; i++) {
		assert_int_equal(stat_of_peer(&peers[i], "connections"), CROWD - 1);
		add_u64(regions[i].model, CROWD - 1);
		region_close(&regions[i]);
	}
	for (size_t i = 0; i < CROWD; i++)
		peer_exit(&peers[i]);
}

#define LIMIT 64

/* Leaves more descriptors in flight than LIMIT, until the returned one is closed. */
static int fill_the_quota(void)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE((LIMIT + 1) * sizeof(int))];
	} control = { .header = { CMSG_LEN((LIMIT + 1) * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	const struct msghdr msg = { .msg_iov = &(struct iovec){ "", 1 },
				    .msg_iovlen = 1,
				    .msg_control = &control,
				    .msg_controllen = sizeof(control) };
	const int fd = STDERR_FILENO;
	int ends[2];

	for (size_t i = 0; i <= LIMIT; i++)
		memcpy(control.bytes + CMSG_LEN(i * sizeof(fd)), &fd, sizeof(fd));
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	assert_int_equal(sendmsg(ends[0], &msg, 0), 1);
	close(ends[0]);
	return ends[1];
}

static void do_limit(struct node *node, void *arg)
{
	limit_descriptors(LIMIT);
}

static void check_full_quota(bool at_target)
{
	struct fi_cq_err_entry entry;
	struct pair p;
	int holder;

	pair_open(&p, 8, NULL);
	holder = fill_the_quota();
	if (at_target)
		peer_call(&p.target, do_limit, NULL, 0);
	else
		limit_descriptors(LIMIT);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, 50), -FI_EAGAIN);
	close(holder);
	await(&p.origin, 1);
	assert_pair_works(&p);
	pair_close(&p);
}

static void either_end_waits_until_descriptors_may_pass(void)
{
	be_an_ordinary_user();
	check_full_quota(true);
	check_full_quota(false);
}

static void assert_write_fails(struct pair *p, int err, const char *limit)
{
	struct fi_cq_err_entry entry;

	assert_ok(fi_write(p->ep, p->model, 8, NULL, p->addr, 0, p->key, NULL));
	assert_int_equal(cq_next(p->origin.tx_cq, &entry), err);
	assert_non_null(
		strstr(fi_cq_strerror(p->origin.tx_cq, entry.prov_errno, NULL, NULL, 0), limit));
}

static void lack_of_descriptors_names_the_limit(void)
{
	struct pair p;
	int fd;

	be_an_ordinary_user();
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	pair_open(&p, 8, NULL);
	fd = fill_the_quota();
	limit_descriptors(LIMIT);
	assert_write_fails(&p, FI_EMFILE, "ulimit -n");
	assert_logged("descriptors in Unix sockets");
	close(fd);
	limit_descriptors(0);
	assert_write_fails(&p, FI_EMFILE, "ulimit -n");
	limit_descriptors(16 * LIMIT);
	assert_pair_works(&p);
	pair_close(&p);
}

static hook_fn *real_mmap;
static atomic_bool out_of_space;

static long failing_mmap(long addr, long len, long prot, long flags, long fd, long offset)
{
	if (!out_of_space)
		return real_mmap(addr, len, prot, flags, fd, offset);
	errno = ENOMEM;
	return -1;
}

static void do_run_out_of_space(struct node *node, void *on)
{
	out_of_space = *(bool *)on;
}

static void lack_of_address_space_names_the_limit_and_whose(void)
{
	struct pair p;

	config_use(&configs[CONFIG_COPY]);
	assert_true(hook_provider("mmap", failing_mmap, &real_mmap));
	pair_open(&p, 8, NULL);
	out_of_space = true;
	assert_write_fails(&p, FI_ENOMEM, "ulimit -v");
	out_of_space = false;
	peer_call(&p.target, do_run_out_of_space, &(bool){ true }, sizeof(bool));
	assert_write_fails(&p, FI_ENOMEM, "the peer is out of memory (ulimit -v");
	peer_call(&p.target, do_run_out_of_space, &(bool){ false }, sizeof(bool));
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(address_space_follows_the_peers_regions),
		TEST(crowd_gets_one_connection_for_each_pair),
		TEST(either_end_waits_until_descriptors_may_pass),
		TEST(lack_of_descriptors_names_the_limit),
		TEST(lack_of_address_space_names_the_limit_and_whose),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
