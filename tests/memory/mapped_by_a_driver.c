/* SPDX-License-Identifier: MIT */
/* Memory that a driver has mapped: the CPU reaches it, but the kernel will not copy or pin it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../support/mail.h"

#define LEN (128 * KIB)

static const size_t sizes[] = { 8, 2 * KIB, 8 * KIB + 8, LEN };

static bool kernel_copies(void *memory)
{
	char byte;

	return process_vm_readv(getpid(), &(struct iovec){ &byte, 1 }, 1,
				&(struct iovec){ memory, 1 }, 1, 0) == 1;
}

/* LEN bytes of it, behind as many of ordinary memory. Secret memory stands in for a driver's. */
static uint8_t *map_driver_memory(void)
{
	const int rights = PROT_READ | PROT_WRITE;
	int fd = (int)syscall(SYS_memfd_secret, 0);
	uint8_t *memory;

	if (fd < 0)
		skip_test("the kernel has no memfd_secret");
	memory = mmap(NULL, 2 * LEN, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(memory != MAP_FAILED);
	memory += LEN;
	assert_int_equal(ftruncate(fd, LEN), 0);
	assert_ptr_equal(mmap(memory, LEN, rights, MAP_SHARED | MAP_FIXED, fd, 0), memory);
	close(fd);
	assert_false(kernel_copies(memory));
	return memory;
}

static void do_register(struct node *node, void *arg)
{
	struct region *region = arg;

	region->base = map_driver_memory() - LEN;
	assert_ok(fi_mr_reg(node->domain, region->base, 2 * LEN, FI_REMOTE_READ | FI_REMOTE_WRITE,
			    0, region->key, 0, &region->mr, NULL));
}

static void do_protect(struct node *node, void *base)
{
	assert_int_equal(mprotect(*(uint8_t **)base + LEN, LEN, PROT_READ), 0);
}

static void open_region(struct pair *p, struct region *region)
{
	/* Before there is a peer, which could not skip. */
	munmap(map_driver_memory() - LEN, 2 * LEN);
	pair_open(p, 8, NULL);
	p->served = true;
	*region = (struct region){ .key = p->key + 1, .owner = &p->target };
	peer_call(&p->target, do_register, region, sizeof(*region));
}

static void check_operations(struct pair *p, uint64_t key, size_t at, size_t len)
{
	uint8_t *data = random_buffer(len), *more = random_buffer(len), *got = random_buffer(len);

	assert_ok(fi_write(p->ep, data, len, NULL, p->addr, at, key, NULL));
	assert_ok(fi_fetch_atomic(p->ep, more, len, NULL, got, NULL, p->addr, at, key, FI_UINT8,
				  FI_SUM, NULL));
	await(&p->origin, 2);
	assert_bytes(got, data, len);
	assert_ok(fi_read(p->ep, got, len, NULL, p->addr, at, key, NULL));
	await(&p->origin, 1);
	for (size_t i = 0; i < len; i++)
		data[i] += more[i];
	assert_bytes(got, data, len);
	assert_ok(fi_atomic(p->ep, more, len, NULL, p->addr, at, key, FI_UINT8, FI_ATOMIC_WRITE,
			    NULL));
	assert_ok(fi_read(p->ep, got, len, NULL, p->addr, at, key, NULL));
	await(&p->origin, 2);
	assert_bytes(got, more, len);
	free(data);
	free(more);
	free(got);
}

static void it_can_be_a_target(void)
{
	struct region region;
	struct pair p;

	open_region(&p, &region);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		check_operations(&p, region.key, LEN, sizes[i]);
		/* Half of this lies in ordinary memory. */
		check_operations(&p, region.key, LEN - sizes[i] / 2, sizes[i]);
	}
	region_withdraw(&region);
	pair_close(&p);
}

static void it_can_be_a_buffer(void)
{
	uint8_t *buffer = map_driver_memory();
	struct pair p;

	pair_open(&p, LEN, NULL);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		random_fill(p.model, sizes[i]);
		memcpy(buffer, p.model, sizes[i]);
		assert_ok(fi_write(p.ep, buffer, sizes[i], NULL, p.addr, 0, p.key, NULL));
		await(&p.origin, 1);
		memset(buffer, 0, LEN);
		assert_ok(fi_read(p.ep, buffer, sizes[i], NULL, p.addr, 0, p.key, NULL));
		await(&p.origin, 1);
		assert_bytes(buffer, p.model, sizes[i]);
	}
	pair_close(&p);
}

static void do_post_receive(struct node *node, void *room)
{
	*(uint8_t **)room = map_driver_memory();
	assert_ok(fi_recv(node->ep, *(uint8_t **)room, LEN, NULL, FI_ADDR_UNSPEC, NULL));
}

static void do_check_message(struct node *node, void *room)
{
	struct fi_cq_err_entry entry;

	assert_int_equal(cq_next(node->rx_cq, &entry), 0);
	assert_int_equal(entry.len, LEN);
	for (size_t i = 0; i < LEN; i++)
		assert_int_equal((*(uint8_t **)room)[i], i % 251);
}

static void large_message_goes_from_and_to_it(void)
{
	uint8_t *buffer = map_driver_memory(), *room = NULL;
	struct pair p;

	mail_open(&p, NULL);
	for (size_t i = 0; i < LEN; i++)
		buffer[i] = (uint8_t)(i % 251);
	peer_call(&p.target, do_post_receive, &room, sizeof(room));
	assert_ok(fi_send(p.ep, buffer, LEN, NULL, p.addr, NULL));
	await(&p.origin, 1);
	peer_call(&p.target, do_check_message, &room, sizeof(room));
	mail_close(&p);
}

/* On the paths that report a fault, whatever the region. */
static void read_only_part_refuses_a_write(void)
{
	static uint8_t buffer[LEN];
	bool reports = config == &configs[CONFIG_COPY] || !strcmp(config->link, "tcp");
	struct region region;
	struct pair p;

	open_region(&p, &region);
	peer_call(&p.target, do_protect, &region.base, sizeof(region.base));
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		if (reports && !under_valgrind()) {
			assert_ok(fi_write(p.ep, buffer, sizes[i], NULL, p.addr, LEN, region.key,
					   NULL));
			await_entry(&p.origin, NULL, FI_EFAULT);
		}
		buffer[0] = 1;
		assert_ok(fi_read(p.ep, buffer, sizes[i], NULL, p.addr, LEN, region.key, NULL));
		await(&p.origin, 1);
		assert_int_equal(buffer[0], 0);
	}
	region_withdraw(&region);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(it_can_be_a_target),
		TEST(it_can_be_a_buffer),
		TEST(large_message_goes_from_and_to_it),
		TEST(read_only_part_refuses_a_write),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
