/* SPDX-License-Identifier: MIT */
/*
 * A member that breaks the protocol loses its connection, and nobody else does. The rogue is the
 * pair's origin, in one of whose frames the test changes a byte.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/connected.h"
#include "../support/hooks.h"
#include "../support/mail.h"
#include "../support/process.h"
#include "local/segment.h"

/* From docs/protocol.md. The frame's length comes first, in a prefix or in a ring's stamp. */
#define REQUEST_SIZE 32
#define REQUEST_LEN_OFFSET 4
#define TYPE_REPLY 0x40
#define TCP_PREFIX 4
#define RING_STAMP 8

/* The data of the write whose frame is spoiled. */
static const char marker[8] = "spoil me";

static struct flaw {
	int offset; /* from the frame's first byte */
	uint8_t value;
} flaw;

struct contact {
	struct name name;
	uint64_t key;
	fi_addr_t addr;
};

static const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC | FI_MSG | FI_TAGGED };
static hook_fn *real_send;

static long send_spoiled(long fd, long buf, long len, long flags, long e, long f)
{
	uint8_t *data = memmem((void *)buf, len, marker, sizeof(marker));

	if (data)
		data[flaw.offset - REQUEST_SIZE] = flaw.value;
	return real_send(fd, buf, len, flags, e, f);
}

static void *find_mapping(const char *name, size_t *len)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[1024], *end;
	uintptr_t start;

	assert_non_null(maps);
	do
		assert_non_null(fgets(line, sizeof(line), maps));
	while (!strstr(line, name));
	fclose(maps);
	start = strtoull(line, &end, 16);
	*len = strtoull(end + 1, NULL, 16) - start;
	return (void *)start;
}

/* Searches a copy, since the progress thread may be at work in the other ring. */
static void spoil_ring(void)
{
	int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
	size_t len;
	uint8_t *rings = find_mapping("ptrma-rings", &len), *copy = random_buffer(len), *data;

	assert_int_equal(pread(memory, copy, len, (off_t)rings), len);
	data = memmem(copy, len, marker, sizeof(marker));
	assert_non_null(data);
	rings[data - copy - REQUEST_SIZE + flaw.offset] = flaw.value;
	free(copy);
	close(memory);
}

static void do_meet(struct node *node, void *arg)
{
	struct contact *contact = arg;

	contact->addr = node_insert(node, &contact->name);
	assert_ok(fi_read(node->ep, NULL, 0, NULL, contact->addr, 0, contact->key, NULL));
	await(node, 1);
}

/* The rogue has no receive for the message, and no room in its CQ for the last write. */
static void do_leave_three_pending(struct node *node, void *arg)
{
	static uint8_t message[LARGE], result[8];
	const struct contact *rogue = arg;

	assert_ok(fi_send(node->ep, message, LARGE, NULL, rogue->addr, NULL));
	for (size_t i = 0; i <= CQ_DEPTH; i++) {
		assert_ok(fi_writedata(node->ep, NULL, 0, NULL, i, rogue->addr, 0, 0, NULL));
		if (i % 256 == 255)
			await(node, 256);
	}
	assert_ok(fi_read(node->ep, result, 8, NULL, rogue->addr, 0, rogue->key, NULL));
	assert_cq_empty(node->tx_cq);
}

static void do_await_three_errors(struct node *node, void *arg)
{
	for (int i = 0; i < 3; i++)
		await_entry(node, NULL, FI_EIO);
	assert_cq_empty(node->tx_cq);
}

static void do_write_word(struct node *node, void *arg)
{
	const struct contact *to = arg;

	assert_ok(fi_write(node->ep, "innocent", 8, NULL, to->addr, 0, to->key, NULL));
}

static void do_await_success(struct node *node, void *arg)
{
	await(node, 1);
}

static struct contact introduce(struct pair *p, struct peer *peer, struct region *region)
{
	struct contact contact = { .name = peer->name };

	*region = (struct region){ .len = 8 };
	region_open(region, peer);
	contact.key = region->key;
	peer_call(&p->target, do_meet, &contact, sizeof(contact));
	return contact;
}

static void write_spoiled(struct pair *p)
{
	log_forget();
	peer_stop(&p->target);
	assert_ok(fi_write(p->ep, marker, sizeof(marker), NULL, p->addr, 0, p->key, NULL));
	if (!strcmp(config->link, "shm"))
		spoil_ring();
	peer_continue(&p->target);
	await_entry(&p->origin, NULL, FI_ECONNRESET);
	assert_logged("broke the protocol");
	assert_region(&p->region);
}

static void check_rdm(void)
{
	struct region of_rogue, of_bystander;
	struct contact to_rogue, to_bystander;
	struct peer rogue, bystander;
	struct pair p;

	peer_fork(&bystander);
	peer_open(&bystander, NULL);
	pair_open(&p, KIB, &opts);
	/* First, so that the target's requests take the same connection. */
	assert_pair_works(&p);
	peer_wrap(&rogue, &p.origin);
	to_rogue = introduce(&p, &rogue, &of_rogue);
	to_bystander = introduce(&p, &bystander, &of_bystander);
	peer_call(&p.target, do_leave_three_pending, &to_rogue, sizeof(to_rogue));
	peer_stop(&bystander);
	peer_call(&p.target, do_write_word, &to_bystander, sizeof(to_bystander));

	write_spoiled(&p);
	peer_call(&p.target, do_await_three_errors, NULL, 0);

	peer_continue(&bystander);
	peer_call(&p.target, do_await_success, NULL, 0);
	memcpy(of_bystander.model, "innocent", 8);
	region_close(&of_bystander);
	peer_exit(&bystander);
	/* It still has the secret, and so may come back. */
	assert_pair_works(&p);
	region_close(&of_rogue);
	pair_close(&p);
}

/* The target's endpoint for the bystander, on the same CQs and EQ as the one for the rogue. */
static struct fid_ep *spared;

static void do_set_aside(struct node *node, void *arg)
{
	spared = node->ep;
	node->ep = NULL;
}

static void do_connect(struct node *node, void *name)
{
	node_open_connected(node, NULL, &opts);
	assert_ok(fi_connect(node->ep, name, NULL, 0));
}

/* The rogue has no tagged receive, and the bystander is stopped. */
static void do_leave_work_pending(struct node *node, void *key)
{
	static uint8_t message[LARGE];

	do_post_idle_receive(node, NULL);
	assert_ok(fi_tsend(node->ep, message, LARGE, NULL, 0, 0, NULL));
	assert_ok(fi_write(spared, "innocent", 8, NULL, 0, 0, *(uint64_t *)key, &spared));
}

static void do_lose_rogue(struct node *node, void *arg)
{
	await_entry(node, NULL, FI_EIO);
	do_await_shutdown(node, NULL);
}

static void do_finish_spared(struct node *node, void *arg)
{
	await_entry(node, &spared, 0);
	assert_no_event(node);
	assert_ok(fi_close(&spared->fid));
}

static void check_connected(void)
{
	struct region of_bystander = { .len = 8 };
	struct config connected = *config;
	const struct config *rdm = config;
	struct peer bystander;
	size_t descriptors;
	struct pair p;

	connected.connected = true;
	config_use(&connected);
	peer_fork(&bystander);
	peer_fork(&p.target);
	descriptors = descriptor_count();
	peer_open(&bystander, &opts);
	peer_open(&p.target, &opts);
	peer_listen(&p.target, &opts);
	peer_call(&bystander, do_connect, p.target.name.bytes, sizeof(p.target.name.bytes));
	peer_accept(&p.target, &opts);
	peer_call(&p.target, do_set_aside, NULL, 0);
	region_open(&of_bystander, &bystander);
	pair_join(&p, KIB, &opts);
	assert_pair_works(&p);
	do_post_idle_receive(&p.origin, NULL);
	peer_stop(&bystander);
	peer_call(&p.target, do_leave_work_pending, &of_bystander.key, sizeof(of_bystander.key));

	write_spoiled(&p);
	do_await_shutdown(&p.origin, NULL);
	peer_call(&p.target, do_lose_rogue, NULL, 0);
	assert_int_equal(mapping_count("ptrma-rings"), 0);

	peer_continue(&bystander);
	peer_call(&p.target, do_finish_spared, NULL, 0);
	memcpy(of_bystander.model, "innocent", 8);
	region_close(&of_bystander);
	peer_exit(&bystander);
	pair_close(&p);
	/* The pipes to the two peers have gone too. */
	assert_int_equal(descriptor_count(), descriptors - 4);
	config_use(rdm);
}

static void check_flaw(enum config_id id, struct flaw next)
{
	flaw = next;
	config_use(&configs[id]);
	assert_true(hook_provider("send", send_spoiled, &real_send));
	check_rdm();
	check_connected();
}

static void check_on_shm_and_tcp(struct flaw next)
{
	check_flaw(CONFIG_DOORBELL, next);
	check_flaw(CONFIG_TCP4, next);
}

static void frame_of_unknown_type_ends_that_connection_alone(void)
{
	check_on_shm_and_tcp((struct flaw){ 0, 0x3f });
}

static void write_that_claims_more_data_ends_that_connection_alone(void)
{
	check_on_shm_and_tcp((struct flaw){ REQUEST_LEN_OFFSET, 2 * sizeof(marker) });
}

static void malformed_reply_ends_that_connection_alone(void)
{
	check_on_shm_and_tcp((struct flaw){ 0, TYPE_REPLY });
}

static void overlong_frame_ends_that_connection_alone(void)
{
	check_flaw(CONFIG_DOORBELL, (struct flaw){ 1 - RING_STAMP, 0x7f });
	check_flaw(CONFIG_TCP4, (struct flaw){ 1 - TCP_PREFIX, 0x7f });
}

struct place {
	uint64_t block;
	uint32_t lead; /* in units */
};

/* Before any contact, the one control segment in this process is its own. */
static void do_misplace_region(struct node *node, void *place)
{
	size_t len;
	struct ptrma_control_segment *control = find_mapping("ptrma-control", &len);

	assert_true(control->entries[1].generation);
	assert_int_equal(ptrma_generation_kind(control->entries[1].generation), PTRMA_ENTRY_REGION);
	control->entries[1].block = ((struct place *)place)->block;
	control->entries[1].block_lead = ((struct place *)place)->lead;
}

static void region_said_to_lie_outside_the_heap_is_not_mapped(void)
{
	const uint64_t page = (uint64_t)getpagesize();
	const struct place places[] = {
		{ ptrma_block(256 * MIB, page), 0 },
		{ ptrma_block(page, 256 * MIB), 128 * MIB / PTRMA_BLOCK_UNIT },
		{ UINT64_MAX, 0 },
		{ ptrma_block(0, page), 0 },
		{ ptrma_block(page, page), (uint32_t)(page / PTRMA_BLOCK_UNIT) },
		{ ptrma_block(page, page), UINT32_MAX },
	};

	if (under_valgrind())
		skip_test("valgrind itself fails at a mapping of that size");
	config_use(&configs[CONFIG_MAPPED]);
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		struct place place = places[i];
		struct pair p;

		pair_open(&p, KIB, NULL);
		p.served = true;
		peer_call(&p.target, do_misplace_region, &place, sizeof(place));
		assert_pair_works(&p);
		assert_int_equal(ops_on(&p.origin, "shm", "mapped"), 0);
		pair_close(&p);
	}
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(frame_of_unknown_type_ends_that_connection_alone),
		TEST(write_that_claims_more_data_ends_that_connection_alone),
		TEST(malformed_reply_ends_that_connection_alone),
		TEST(overlong_frame_ends_that_connection_alone),
		TEST(region_said_to_lie_outside_the_heap_is_not_mapped),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
