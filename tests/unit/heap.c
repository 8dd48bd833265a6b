/* SPDX-License-Identifier: MIT */
/* The memory behind fi_ptrma_mem_alloc(). */

#include "local/heap.h"
#include "unit.h"
#include "util/memory.h"

#include <rdma/fi_errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct ptrma_heap heap;
static struct ptrma_loop loop;
static size_t page;

static int set_up(void **state)
{
	page = ptrma_page_size();
	ptrma_heap_init(&heap, &loop, NULL);
	return ptrma_loop_open(&loop);
}

static int tear_down(void **state)
{
	ptrma_heap_destroy(&heap);
	ptrma_loop_close(&loop);
	return 0;
}

static char *alloc(size_t len)
{
	void *base = NULL;

	assert_int_equal(ptrma_heap_alloc(&heap, len, 0, &base), 0);
	return base;
}

static size_t offset_of(const char *base)
{
	const struct ptrma_heap_block *block = ptrma_heap_find(&heap, base, 1);

	assert_non_null(block);
	return block->map.offset;
}

static size_t bytes_backed(void)
{
	struct stat file;

	assert_int_equal(fstat(heap.file.fd, &file), 0);
	return (size_t)file.st_blocks * 512;
}

static void the_file_is_made_once_and_cannot_shrink(void **state)
{
	int fd;

	assert_int_equal(heap.file.fd, -1);
	fd = ptrma_heap_fd(&heap);
	assert_true(fd >= 0);
	alloc(4 * page);
	assert_int_equal(ptrma_heap_fd(&heap), fd);
	assert_int_equal(ftruncate(fd, 0), -1);
	assert_int_equal(errno, EPERM);
}

static void a_peer_sees_a_block_at_its_offset(void **state)
{
	char *first = alloc(1), *second = alloc(page + 1);
	char *peer = ptrma_memfd_map(heap.file.fd, 4 * page);

	assert_non_null(peer);
	assert_int_equal((uintptr_t)second % page, 0);
	first[0] = 'a';
	peer[offset_of(second) + page] = 'b';
	assert_int_equal(peer[offset_of(first)], 'a');
	assert_int_equal(second[page], 'b');
	assert_int_equal(second[0], 0);
	munmap(peer, 4 * page);
}

static void a_gap_that_fits_is_reused(void **state)
{
	char *blocks[5];

	for (size_t i = 0; i < count_of(blocks); i++)
		blocks[i] = alloc(page);
	assert_int_equal(ptrma_heap_free(&heap, blocks[0]), 0);
	assert_int_equal(ptrma_heap_free(&heap, blocks[2]), 0);
	assert_int_equal(ptrma_heap_free(&heap, blocks[3]), 0);
	assert_int_equal(offset_of(alloc(3 * page)), 6 * page);
	assert_int_equal(offset_of(alloc(2 * page)), 3 * page);
	assert_int_equal(offset_of(alloc(page)), page);
	assert_int_equal(offset_of(alloc(page)), 9 * page);
}

static void freed_pages_go_back_and_return_zeroed(void **state)
{
	const size_t len = (size_t)4 << 20;
	char *base = alloc(len), *peer = ptrma_memfd_map(heap.file.fd, len);

	assert_non_null(peer);
	memset(base, 0xff, len);
	assert_true(bytes_backed() >= len);
	assert_int_equal(ptrma_heap_free(&heap, base), 0);
	/* The first page is in no block. */
	assert_int_equal(bytes_backed(), page);
	base = alloc(len);
	assert_int_equal(offset_of(base), page);
	assert_null(memchr(base, 0xff, len));
	munmap(peer, len);
}

static void the_aliased_flag_lasts_as_long_as_its_block(void **state)
{
	char *first = alloc(page);
	_Atomic uint8_t *flag = ptrma_heap_find(&heap, first, 1)->aliased;
	char *other;

	*flag = true;
	/* Until another block has the same flag. */
	do
		other = alloc(page);
	while (ptrma_heap_find(&heap, other, 1)->aliased != flag);
	assert_int_equal(ptrma_heap_free(&heap, other), 0);
	assert_true(*flag);
	assert_int_equal(ptrma_heap_free(&heap, first), 0);
	assert_ptr_equal(ptrma_heap_find(&heap, alloc(page), 1)->aliased, flag);
	assert_false(*flag);
}

static void find_wants_the_whole_range(void **state)
{
	char *base = alloc(2 * page);
	const struct ptrma_heap_block *block = ptrma_heap_find(&heap, base, 2 * page);

	assert_non_null(block);
	assert_ptr_equal(block->map.base, base);
	assert_ptr_equal(ptrma_heap_find(&heap, base + 2 * page - 1, 1), block);
	assert_null(ptrma_heap_find(&heap, base + 1, 2 * page));
	assert_null(ptrma_heap_find(&heap, base + 1, SIZE_MAX));
	assert_null(ptrma_heap_find(&heap, base + 2 * page, 0));
	assert_null(ptrma_heap_find(&heap, base - 1, 2));
}

static void a_wrong_free_changes_nothing(void **state)
{
	char *base = alloc(2 * page);
	struct ptrma_heap_block *block = ptrma_heap_find(&heap, base, 1);

	base[0] = 'a';
	assert_int_equal(ptrma_heap_free(&heap, NULL), -FI_EINVAL);
	assert_int_equal(ptrma_heap_free(&heap, &heap), -FI_EINVAL);
	assert_int_equal(ptrma_heap_free(&heap, base + page), -FI_EINVAL);
	block->regions = 1;
	assert_int_equal(ptrma_heap_free(&heap, base), -FI_EBUSY);
	assert_int_equal(base[0], 'a');
	block->regions = 0;
	assert_int_equal(ptrma_heap_free(&heap, base), 0);
	assert_int_equal(ptrma_heap_free(&heap, base), -FI_EINVAL);
}

static void impossible_sizes_are_refused(void **state)
{
	void *base = NULL;

	assert_int_equal(ptrma_heap_alloc(&heap, 0, 0, &base), -FI_EINVAL);
	assert_int_equal(ptrma_heap_alloc(&heap, SIZE_MAX, 0, &base), -FI_ENOMEM);
	assert_null(base);
	assert_int_equal(offset_of(alloc(1)), page);
}

static int alloc_under_limit(int resource, rlim_t limit, size_t len)
{
	struct rlimit before;
	void *base;
	int ret;

	assert_int_equal(getrlimit(resource, &before), 0);
	assert_int_equal(setrlimit(resource, &(struct rlimit){ limit, before.rlim_max }), 0);
	ret = ptrma_heap_alloc(&heap, len, 0, &base);
	assert_int_equal(setrlimit(resource, &before), 0);
	return ret;
}

static void limits_end_in_errors_not_signals(void **state)
{
	assert_int_equal(alloc_under_limit(RLIMIT_NOFILE, 0, page), -FI_EMFILE);
	assert_int_equal(alloc_under_limit(RLIMIT_FSIZE, 3 * page, 3 * page), -FI_ENOMEM);
	assert_true(ptrma_list_empty(&heap.blocks));
	assert_int_equal(alloc_under_limit(RLIMIT_FSIZE, 3 * page, 2 * page), 0);
}

/* Without waiting for it. False if it was not running. */
static bool run_timer(void)
{
	if (!ptrma_timer_running(&heap.reclaim))
		return false;
	ptrma_timer_stop(&loop, &heap.reclaim);
	heap.reclaim.expired(&heap.reclaim);
	return true;
}

static void a_lasting_child_lets_the_heap_sleep(void **state)
{
	char *block = alloc(16 * page);
	pid_t child;
	int looks = 0;

	memset(block, 1, 16 * page);
	child = fork();

	assert_true(child >= 0);
	if (!child) {
		alarm(WATCHDOG_SECONDS);
		pause();
		_exit(1);
	}
	assert_int_equal(ptrma_heap_free(&heap, block), 0);
	while (looks < 100 && run_timer())
		looks++;
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_in_range(looks, 1, 20);
	assert_int_equal(bytes_backed(), 17 * page);

	*alloc(page) = 1;
	assert_true(run_timer());
	assert_int_equal(bytes_backed(), 2 * page);
	assert_false(run_timer());
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_file_is_made_once_and_cannot_shrink),
		TEST(a_peer_sees_a_block_at_its_offset),
		TEST(a_gap_that_fits_is_reused),
		TEST(freed_pages_go_back_and_return_zeroed),
		TEST(the_aliased_flag_lasts_as_long_as_its_block),
		TEST(a_lasting_child_lets_the_heap_sleep),
		TEST(find_wants_the_whole_range),
		TEST(a_wrong_free_changes_nothing),
		TEST(impossible_sizes_are_refused),
		TEST(limits_end_in_errors_not_signals),
	};

	return run_unit_tests(tests);
}
