/* SPDX-License-Identifier: MIT */
/* A message whose length and offsets do not fit 32 bits. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/mail.h"

#define CHUNK (2 * MIB)
#define TAIL (CHUNK + 4 * KIB + 3)
#define LEN (4096 * MIB + TAIL)
/* Leaves a guard after the message. */
#define SPAN (LEN - TAIL + 2 * CHUNK)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED false
#endif

static uint8_t head[CHUNK], middle[CHUNK], tail[2 * CHUNK];

/* The head and the tail are its own; all between is one chunk, mapped over and over. */
static uint8_t *map_buffer(void)
{
	uint8_t *buf = mmap(NULL, SPAN, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("chunk", MFD_CLOEXEC);

	if (buf == MAP_FAILED)
		skip_test("no room for a mapping of 4 GiB");
	assert_int_equal(ftruncate(fd, CHUNK), 0);
	for (size_t at = CHUNK; at < LEN - TAIL; at += CHUNK)
		assert_ptr_equal(mmap(buf + at, CHUNK, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
				 buf + at);
	close(fd);
	return buf;
}

static void do_receive(struct node *node, void *arg)
{
	struct fi_msg_tagged peek = { .addr = FI_ADDR_UNSPEC };
	const struct letter letter = { .len = LEN };
	uint8_t *buf = map_buffer();
	struct arrival arrival;

	assert_ok(fi_trecvmsg(node->ep, &peek, FI_PEEK));
	arrival = node_arrival(node);
	assert_describes(&arrival, &letter, SIZE_MAX);
	assert_ok(fi_trecv(node->ep, buf, SPAN, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	arrival = node_arrival(node);
	assert_describes(&arrival, &letter, SIZE_MAX);
	assert_bytes(buf, head, CHUNK);
	assert_bytes(buf + CHUNK, middle, CHUNK);
	assert_bytes(buf + LEN - TAIL, tail, sizeof(tail));
}

static void send_past_4_gib(enum config_id id, const char *path)
{
	struct pair p;
	uint8_t *buf;
	json_t *stats;

	if (SANITIZED)
		skip_test("a sanitizer would need shadow memory for all of it");
	config_use(&configs[id]);
	random_fill(head, CHUNK);
	random_fill(middle, CHUNK);
	random_fill(tail, TAIL);
	mail_open(&p, NULL);
	buf = map_buffer();
	memcpy(buf, head, CHUNK);
	memcpy(buf + CHUNK, middle, CHUNK);
	memcpy(buf + LEN - TAIL, tail, TAIL);
	memset(buf + LEN, 0xff, SPAN - LEN);

	assert_ok(fi_tsend(p.ep, buf, LEN, NULL, p.addr, 0, buf));
	pair_read(&p, 0, 8);
	peer_call(&p.target, do_receive, NULL, 0);
	await_entry(&p.origin, buf, 0);
	stats = stats_read(&p.origin);
	assert_int_equal(stats_sum(stats, (struct rows){ NULL, path, "tagged_send" }, "bytes"),
			 LEN);
	json_decref(stats);
	mail_close(&p);
}

static void past_4_gib_on_shm(void)
{
	send_past_4_gib(CONFIG_COPY, "copy");
}

static void past_4_gib_on_tcp(void)
{
	send_past_4_gib(CONFIG_TCP4, "bulk");
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(past_4_gib_on_shm),
		TEST(past_4_gib_on_tcp),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
