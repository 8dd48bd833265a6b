/* SPDX-License-Identifier: MIT */
/* Memory that peers can map, from the provider's heap or from a file of the application's. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../support/custom.h"

#define LARGE (128 * MIB)
/* A touch may take a huge page. */
#define ONE_TOUCH (4 * MIB)
#define ABSURD ((size_t)1 << 45)

static int overcommit_mode(void)
{
	FILE *file = fopen("/proc/sys/vm/overcommit_memory", "re");
	int digit = file ? fgetc(file) : '2';

	if (file)
		fclose(file);
	return digit - '0';
}

/* Of a shared mapping, so a page counts whichever process has touched it. */
static size_t resident_bytes(void *base, size_t len)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 0;
	uint8_t *resident = random_buffer(len / page);

	assert_int_equal(mincore(base, len, resident), 0);
	for (size_t i = 0; i < len / page; i++)
		bytes += resident[i] & 1 ? page : 0;
	free(resident);
	return bytes;
}

/* Pages that are reserved but untouched show here, and not in mincore(). */
static size_t bytes_of_heap_file(void)
{
	char path[64], name[64];
	struct stat file;

	for (int fd = 0; fd < 4096; fd++) {
		ssize_t len;

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		len = readlink(path, name, sizeof(name));
		if (len > 0 && memmem(name, (size_t)len, "ptrma-heap", strlen("ptrma-heap")) &&
		    !fstat(fd, &file) && file.st_size >= (off_t)LARGE)
			return (size_t)file.st_blocks * 512;
	}
	fail_test("no heap file holds the window");
}

static void find_untouched(void)
{
	assert_int_equal(resident_bytes(MY_WORDS, LARGE), 0);
	assert_in_range(bytes_of_heap_file(), 0, ONE_TOUCH);
}

static void find_touched_once(void)
{
	assert_in_range(resident_bytes(MY_WORDS, LARGE), 1, ONE_TOUCH);
	assert_in_range(bytes_of_heap_file(), 1, 2 * ONE_TOUCH);
}

static void a_window_takes_only_the_pages_that_are_touched(void)
{
	if (overcommit_mode() == 2)
		skip_test("without overcommit, pages are reserved at once");
	team_open(2, NULL);
	custom_open((struct fi_ptrma_win_attr){ .len = LARGE });
	run_in(target, find_untouched);
	hold(0, EXCLUSIVE);
	put_word(target, LARGE / 16, 7);
	release(0);
	run_in(target, find_touched_once);
	assert_int_equal(peek(target, LARGE / 16), 7);
	assert_int_equal(peek(target, LARGE / 8 - 1), 0);
	assert_took_link(0);
	custom_close();
}

static void an_absurd_size_fails_at_the_call(void)
{
	const size_t sizes[] = { SIZE_MAX, SIZE_MAX - 4095, (size_t)1 << 62, ABSURD };
	struct fid_ptrma_win *win = NULL;
	uint64_t *words;
	void *base = NULL;

	team_open(2, NULL);
	/* A kernel that always overcommits grants whatever fits the address space. */
	for (size_t i = 0; i < COUNT_OF(sizes) - (overcommit_mode() == 1); i++) {
		const struct fi_ptrma_win_attr attr = { sizeof(attr), KEY + 1, .len = sizes[i] };

		assert_returns(fi_ptrma_mem_alloc(me.node->domain, sizes[i], &base), -FI_ENOMEM);
		assert_returns(fi_ptrma_win_open(me.node->ep, &attr, &win, NULL), -FI_ENOMEM);
	}
	assert_true(!base && !win);
	words = team_alloc(MIB);
	assert_int_equal(words[MIB / 8 - 1]++, 0);
	team_free(words);
	team_close();
}

/* The target's own allocator has one extent, which does not begin its file. */
static struct fi_ptrma_extent own = { .len = MIB, .offset = 2 * MIB };
/* Nor does the window begin the extent, or a page. */
#define LEAD ((size_t)70000)

static int locate(const void *base, size_t len, struct fi_ptrma_extent *extent)
{
	size_t offset = (uintptr_t)base - (uintptr_t)own.base;

	*extent = own;
	return offset < own.len && len <= own.len - offset;
}

static int locate_nothing(const void *base, size_t len, struct fi_ptrma_extent *extent)
{
	return 0;
}

static int locate_amiss(const void *base, size_t len, struct fi_ptrma_extent *extent)
{
	*extent = own;
	extent->offset += 8;
	return 1;
}

static void open_on_file(struct node *node, fi_ptrma_locate_fn *source)
{
	struct fi_ptrma_win_attr attr = { sizeof(attr), KEY + 1, .len = 8 * WORDS };

	assert_int_equal(ftruncate(own.fd, (off_t)(own.offset + own.len)), 0);
	assert_int_equal(fcntl(own.fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	own.base =
		mmap(NULL, own.len, PROT_READ | PROT_WRITE, MAP_SHARED, own.fd, (off_t)own.offset);
	assert_true(own.base != MAP_FAILED);
	assert_ok(fi_ptrma_mem_source(node->domain, source));
	attr.base = me.words[1] = (uint64_t *)own.base + LEAD / 8;
	assert_ok(fi_ptrma_win_open(node->ep, &attr, &me.wins[1], NULL));
}

static void do_open_on_own_file(struct node *node, void *arg)
{
	own.fd = memfd_create("own", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	open_on_file(node, *(fi_ptrma_locate_fn **)arg);
}

/* The file is still the application's, with all that was written. */
static void close_and_read_the_file(void)
{
	uint64_t word = 0;

	assert_ok(fi_close(&WIN->fid));
	assert_int_equal(pread(own.fd, &word, 8, (off_t)(own.offset + LEAD + 8 * (WORDS - 1))), 8);
	assert_int_equal(word, 12);
	assert_int_equal(munmap(own.base, own.len), 0);
	assert_int_equal(close(own.fd), 0);
}

/* Returns how many of its three operations went through a mapping. */
static uint64_t use_own_file(fi_ptrma_locate_fn *source)
{
	const uint64_t five = 5;
	uint64_t mapped, frames;

	team_open(2, NULL);
	team_connect();
	peer_call(member(target), do_open_on_own_file, &source, sizeof(source));
	window = 1;
	mapped = operations(0, "shm", "mapped");
	frames = frames_seen_by(0);
	put_word(target, WORDS - 1, 7);
	assert_ok(fi_inject_atomic(me.node->ep, &five, 1, target, 8 * (WORDS - 1), KEY + 1,
				   FI_UINT64, FI_SUM));
	assert_int_equal(read_word(target, WORDS - 1), 12);
	mapped = operations(0, "shm", "mapped") - mapped;
	if (mapped)
		assert_int_equal(frames_seen_by(0), frames);
	run_in(target, close_and_read_the_file);
	window = 0;
	return mapped;
}

static void peers_map_the_file_of_the_application(void)
{
	assert_int_equal(use_own_file(locate), 3);
	team_close();
}

static void memory_that_is_not_located_is_copied(void)
{
	fi_ptrma_locate_fn *sources[] = { NULL, locate_nothing, locate_amiss };

	for (size_t i = 0; i < COUNT_OF(sources); i++) {
		assert_int_equal(use_own_file(sources[i]), 0);
		team_close();
	}
}

/* The first file lives on in its mapping, and the second takes its number. */
static void open_on_another_file(void)
{
	const int number = own.fd;

	assert_ok(fi_close(&WIN->fid));
	assert_int_equal(close(number), 0);
	own.fd = memfd_create("other", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (own.fd != number) {
		assert_int_equal(dup3(own.fd, number, O_CLOEXEC), number);
		assert_int_equal(close(own.fd), 0);
		own.fd = number;
	}
	open_on_file(me.node, locate);
}

static void put_and_read(void)
{
	put_word(target, WORDS - 1, 12);
	assert_int_equal(read_word(target, WORDS - 1), 12);
}

static void a_reused_descriptor_is_not_taken_for_the_first_file(void)
{
	fi_ptrma_locate_fn *source = locate;

	team_open(3, NULL);
	team_connect();
	peer_call(member(target), do_open_on_own_file, &source, sizeof(source));
	window = 1;
	run_in(1, put_and_read);
	run_in(target, open_on_another_file);
	run_in(1, put_and_read);
	run_in(target, close_and_read_the_file);
	window = 0;
	/* It has both mapped and copied, which team_close() does not allow. */
	peer_kill(member(1));
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(MAPPED, a_window_takes_only_the_pages_that_are_touched),
		OVER(MAPPED, an_absurd_size_fails_at_the_call),
		OVER(MAPPED, peers_map_the_file_of_the_application),
		OVER(MAPPED, a_reused_descriptor_is_not_taken_for_the_first_file),
		OVER(PRIVATE, memory_that_is_not_located_is_copied),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
