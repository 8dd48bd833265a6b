/* SPDX-License-Identifier: MIT */
/* The memory that ptrma allocates for a window: who maps it, and when it goes back. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../support/calls.h"
#include "../support/hooks.h"

/* A test's own window takes the place of number 1, so that the helpers work on it. */
#define OWN_KEY (KEY + 1)
#define LARGE (8 * MIB)
#define LAST_WORD (LARGE / 8 - 1)

#define await_that(condition) \
	while (!(condition))  \
	sleep_ms(2)

static void open_own(struct fi_ptrma_win_attr attr)
{
	window = 1;
	attr.size = sizeof(attr);
	attr.key = OWN_KEY;
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
	MY_WORDS = fi_ptrma_win_base(WIN);
}

static void open_large(void)
{
	open_own((struct fi_ptrma_win_attr){ .len = LARGE });
}

static void close_own(void)
{
	assert_ok(fi_close(&me.wins[1]->fid));
}

static uint64_t *map_words(fi_addr_t addr, size_t expected_len)
{
	void *base = NULL;
	size_t len = 1;

	assert_ok(fi_ptrma_win_map(WIN, addr, &base, &len));
	assert_int_equal(len, expected_len);
	return base;
}

static int try_map(fi_addr_t addr)
{
	void *base;
	size_t len;

	return fi_ptrma_win_map(WIN, addr, &base, &len);
}

/* The address space that heaps take in this process, its own and its peers'. */
static size_t heap_bytes_mapped(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t total = 0;
	char line[512], *end;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoul(line, &end, 16);

		if (strstr(line, "ptrma-heap"))
			total += strtoul(end + 1, NULL, 16) - start;
	}
	fclose(maps);
	return total;
}

/* The pages of this process's own heap. */
static size_t heap_bytes_backed(void)
{
	DIR *fds = opendir("/proc/self/fd");
	size_t total = 0;

	assert_non_null(fds);
	for (struct dirent *entry; (entry = readdir(fds));) {
		char name[64] = "";
		struct stat file;

		if (readlinkat(dirfd(fds), entry->d_name, name, sizeof(name) - 1) > 0 &&
		    strstr(name, "ptrma-heap") && !fstatat(dirfd(fds), entry->d_name, &file, 0))
			total += (size_t)file.st_blocks * 512;
	}
	closedir(fds);
	return total;
}

static void alignment_is_met(void)
{
	struct fi_ptrma_win_attr odd = { .size = sizeof(odd), .len = 8, .alignment = 3 * MIB };
	struct fid_ptrma_win *win;

	team_open(1, NULL);
	for (size_t alignment = 1; alignment <= 1024 * MIB; alignment *= 4) {
		open_own((struct fi_ptrma_win_attr){ .len = 5000, .alignment = alignment });
		assert_int_equal((uintptr_t)MY_WORDS % alignment, 0);
		assert_int_equal((uintptr_t)MY_WORDS % (size_t)getpagesize(), 0);
		put_word(0, 624, alignment);
		assert_int_equal(read_word(0, 624), alignment);
		close_own();
	}
	assert_returns(fi_ptrma_win_open(me.node->ep, &odd, &win, NULL), -FI_EINVAL);
	assert_logged("power of two");
	odd.alignment = (size_t)1 << 63;
	assert_returns(fi_ptrma_win_open(me.node->ep, &odd, &win, NULL), -FI_ENOMEM);
	/* In a program that was built without the field, other data lies there. */
	odd.size = offsetof(struct fi_ptrma_win_attr, alignment);
	assert_ok(fi_ptrma_win_open(me.node->ep, &odd, &win, NULL));
	assert_ok(fi_close(&win->fid));
	team_close();
}

static void members_memory_is_mapped_at_first_contact(void)
{
	uint64_t *words;

	team_open(2, &(struct team_opts){ .cold = true });
	assert_ptr_equal(map_words(0, 8 * WORDS), MY_WORDS);
	words = map_words(target, 8 * WORDS);
	words[WORDS - 1] = 5;
	assert_int_equal(peek(target, WORDS - 1), 5);
	put_word(target, 0, 6);
	assert_int_equal(read_word(target, 0), 6);
	assert_int_equal(words[0], 6);

	team_run(2, open_large);
	map_words(target, LARGE)[LAST_WORD] = 7;
	assert_int_equal(read_word(target, LAST_WORD), 7);
	team_run(2, close_own);
	window = 0;
	assert_ptr_equal(map_words(target, 8 * WORDS), words);
	assert_returns(try_map(2), -FI_EINVAL);
	team_close();
}

static void mapping_outlives_the_member(void)
{
	uint64_t *words;

	team_open(2, NULL);
	words = map_words(target, 8 * WORDS);
	words[1] = 5;
	peer_kill(member(target));
	assert_int_not_equal(
		fi_ptrma_lock_query(WIN, target,
				    &(struct fi_ptrma_lock_state){
					    .size = sizeof(struct fi_ptrma_lock_state) }),
		0);
	assert_int_equal(words[1]++, 5);
	assert_ptr_equal(map_words(target, 8 * WORDS), words);
	team_close();
}

static void other_memory_is_not_mapped(void)
{
	team_open(2, NULL);
	assert_ptr_equal(map_words(0, 8 * WORDS), MY_WORDS);
	assert_returns(try_map(target), -FI_EOPNOTSUPP);
	team_close();
}

static void open_empty(void)
{
	open_own((struct fi_ptrma_win_attr){ 0 });
}

static void open_dynamic(void)
{
	open_own((struct fi_ptrma_win_attr){ .flags = FI_PTRMA_DYNAMIC });
}

static void open_read_only(void)
{
	open_own((struct fi_ptrma_win_attr){ .len = 8, .access = FI_REMOTE_READ });
}

/* On words 3 and 4 of window 0. */
static void open_inner(void)
{
	open_own((struct fi_ptrma_win_attr){ .base = me.words[0] + 3, .len = 16 });
}

static void each_kind_of_window_is_mapped_or_refused(void)
{
	team_open(2, NULL);
	open_empty();
	assert_returns(try_map(target), -FI_ENOKEY);
	run_in(target, open_empty);
	map_words(target, 0);
	team_run(2, close_own);
	team_run(2, open_dynamic);
	assert_returns(try_map(0), -FI_EOPNOTSUPP);
	assert_returns(try_map(target), -FI_EOPNOTSUPP);
	team_run(2, close_own);
	team_run(2, open_read_only);
	assert_returns(try_map(target), -FI_EOPNOTSUPP);
	team_run(2, close_own);
	team_run(2, open_inner);
	map_words(target, 16)[1] = 9;
	team_run(2, close_own);
	window = 0;
	assert_int_equal(peek(target, 4), 9);
	team_close();
}

#define ADDERS_WORDS 512
#define ADDED (board[0])
#define FINISHED (board[1])

static uint64_t targets_key = KEY;

/* Rank 0 goes through its own window on the target's memory, and rank 1 through the target's. */
static void add_ones(void)
{
	static uint64_t ones[ADDERS_WORDS];
	size_t round = 0;

	for (size_t i = 0; i < ADDERS_WORDS; i++)
		ones[i] = 1;
	team_barrier();
	/* Rank 1 goes on to the end, however much faster it is. */
	for (; me.rank ? !FINISHED : round < scaled(20000, 1000); round++) {
		const struct fi_msg_atomic msg = {
			.msg_iov = &(struct fi_ioc){ ones, ADDERS_WORDS },
			.iov_count = 1,
			.addr = me.rank ? target : 0,
			.rma_iov = &(struct fi_rma_ioc){ 0, ADDERS_WORDS,
							 me.rank ? targets_key : OWN_KEY },
			.rma_iov_count = 1,
			.datatype = FI_UINT64,
			.op = FI_SUM,
		};

		assert_ok(fi_atomicmsg(me.node->ep, &msg, FI_COMPLETION));
		await(me.node, 1);
	}
	ADDED += round;
	FINISHED = true;
}

static void check_both_add(uint64_t *words)
{
	open_own((struct fi_ptrma_win_attr){ .base = words, .len = 8 * WORDS });
	team_run(2, add_ones);
	for (size_t i = 0; i < ADDERS_WORDS; i++)
		assert_int_equal(words[i], ADDED);
	close_own();
}

static void atomics_through_a_mapping_exclude_those_on_the_member(void)
{
	team_open(2, NULL);
	check_both_add(map_words(target, 8 * WORDS));
	team_close();
}

static void open_second_window(void)
{
	open_own((struct fi_ptrma_win_attr){ .base = me.words[0], .len = 8 * WORDS });
	targets_key = OWN_KEY;
}

static void atomics_through_a_mapping_exclude_those_on_a_second_window(void)
{
	uint64_t *words;

	team_open(2, NULL);
	words = map_words(target, 8 * WORDS);
	run_in(target, open_second_window);
	check_both_add(words);
	run_in(target, close_own);
	team_close();
}

static void memory_goes_with_the_last_region_on_it(void)
{
	struct fid_mr *inner;

	team_open(1, NULL);
	open_large();
	memset(MY_WORDS, 1, LARGE);
	assert_ok(fi_mr_reg(me.node->domain, MY_WORDS, 64, FI_REMOTE_READ, 0, OWN_KEY + 1, 0,
			    &inner, NULL));
	close_own();
	assert_int_equal(*(char *)MY_WORDS, 1);
	assert_ok(fi_close(&inner->fid));
	assert_in_range(heap_bytes_backed(), 0, MIB);
	assert_in_range(heap_bytes_mapped(), 0, MIB);
	team_close();
}

static void use_targets_large_window(void)
{
	team_run(2, open_large);
	assert_int_equal(read_word(target, LAST_WORD), 0);
	assert_in_range(heap_bytes_mapped(), 2 * LARGE, 2 * LARGE + MIB);
}

static void closing_a_window_unmaps_the_other_members(void)
{
	team_open(2, NULL);
	use_targets_large_window();
	map_words(target, LARGE);
	close_own();
	assert_in_range(heap_bytes_mapped(), 0, MIB);
	run_in(target, close_own);
	team_close();
}

static void idle_peer_unmaps_what_the_owner_has_freed(void)
{
	team_open(2, NULL);
	use_targets_large_window();
	run_in(target, close_own);
	await_that(heap_bytes_mapped() < LARGE + MIB);
	close_own();
	team_close();
}

static hook_fn *real_open;

static long open_with_few_mappings(long path, long flags, long mode, long d, long e, long f)
{
	int fd;

	if (!strstr((const char *)path, "max_map_count"))
		return real_open(path, flags, mode, d, e, f);
	fd = memfd_create("limit", MFD_CLOEXEC);
	assert_int_equal(pwrite(fd, "8\n", 2, 0), 2);
	return fd;
}

static void peers_blocks_take_half_of_the_mappings_at_most(void)
{
	struct region regions[6];
	struct pair p;

	config_use(&configs[CONFIG_MAPPED]);
	assert_true(hook_provider("open", open_with_few_mappings, &real_open));
	pair_open(&p, 8, NULL);
	p.served = true;
	for (struct region *r = regions; r < regions + COUNT_OF(regions); r++) {
		*r = (struct region){ .len = 8 };
		region_open(r, &p.target);
		random_fill(r->model, 8);
		assert_ok(fi_write(p.ep, r->model, 8, NULL, p.addr, 0, r->key, NULL));
		await(&p.origin, 1);
	}
	assert_int_equal(ops_on(&p.origin, "shm", "mapped"), 4);
	for (size_t i = 0; i < COUNT_OF(regions); i++)
		region_close(&regions[i]);
	while (ops_on(&p.origin, "shm", "mapped") == 4)
		pair_write(&p, 0, 8);
	pair_close(&p);
}

struct child {
	pid_t pid;
	int go;
};

/* When told to, it finds 7 in the last word and stores over it. Then it exits, or runs `program`.
 */
static struct child fork_user_of(uint64_t *words, const char *program)
{
	char byte;
	int go[2];
	pid_t pid;

	words[LAST_WORD] = 7;
	assert_int_equal(pipe(go), 0);
	pid = fork();
	assert_true(pid >= 0);
	if (pid) {
		close(go[0]);
		return (struct child){ pid, go[1] };
	}
	/* As a daemon does. */
	dup2(go[0], STDIN_FILENO);
	closefrom(3);
	if (read(STDIN_FILENO, &byte, 1) != 1 || words[LAST_WORD] != 7)
		_exit(1);
	words[LAST_WORD] = 99;
	if (program)
		execlp(program, program, NULL);
	_exit(program != NULL);
}

static void finish_child(struct child child)
{
	close(child.go);
	assert_child_succeeds(child.pid);
}

static void check_child_keeps_memory(const char *program)
{
	struct child child;

	team_open(1, NULL);
	open_large();
	memset(MY_WORDS, 1, LARGE);
	child = fork_user_of(MY_WORDS, program);
	close_own();
	open_large();
	memset(MY_WORDS, 0, LARGE);
	assert_int_equal(write(child.go, "", 1), 1);
	await_that(heap_bytes_backed() < LARGE + MIB);
	finish_child(child);
	assert_int_equal(MY_WORDS[LAST_WORD], 0);
	close_own();
	assert_in_range(heap_bytes_backed(), 0, MIB);
	team_close();
}

static void child_keeps_freed_memory_until_it_exits(void)
{
	check_child_keeps_memory(NULL);
}

/* The program lives until its input is closed. */
static void child_keeps_freed_memory_until_it_execs(void)
{
	check_child_keeps_memory("cat");
}

static void child_keeps_memory_past_the_domains_close(void)
{
	struct child child;

	team_open(1, NULL);
	open_large();
	child = fork_user_of(MY_WORDS, NULL);
	close_own();
	team_close();
	assert_int_equal(write(child.go, "", 1), 1);
	finish_child(child);
}

static void await_empty_heap(void)
{
	await_that(heap_bytes_backed() < MIB);
}

static void child_keeps_another_members_memory(void)
{
	struct child child;

	team_open(2, NULL);
	team_run(2, open_large);
	child = fork_user_of(map_words(target, LARGE), NULL);
	team_run(2, close_own);
	team_run(2, open_large);
	assert_int_equal(write(child.go, "", 1), 1);
	finish_child(child);
	assert_int_equal(read_word(target, LAST_WORD), 0);
	team_run(2, close_own);
	team_run(2, await_empty_heap);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SELF, alignment_is_met),
		OVER(MAPPED, members_memory_is_mapped_at_first_contact),
		OVER(MAPPED, mapping_outlives_the_member),
		OVER(PRIVATE | NETWORK, other_memory_is_not_mapped),
		OVER(MAPPED, each_kind_of_window_is_mapped_or_refused),
		OVER(MAPPED, atomics_through_a_mapping_exclude_those_on_the_member),
		OVER(MAPPED, atomics_through_a_mapping_exclude_those_on_a_second_window),
		OVER(SELF, memory_goes_with_the_last_region_on_it),
		OVER(MAPPED, closing_a_window_unmaps_the_other_members),
		OVER(MAPPED, idle_peer_unmaps_what_the_owner_has_freed),
		OVER(MAPPED, peers_blocks_take_half_of_the_mappings_at_most),
		OVER(SELF, child_keeps_freed_memory_until_it_exits),
		OVER(SELF, child_keeps_freed_memory_until_it_execs),
		OVER(SELF, child_keeps_memory_past_the_domains_close),
		OVER(MAPPED, child_keeps_another_members_memory),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
