// SPDX-License-Identifier: MIT
/*
 * usage: costs mapped|private, on two ranks in an empty directory
 *
 * What libptrma-mpi's fast paths must not spend: allocations, pages, threads and frames. The
 * program counts the first three itself, and tests/mpi/costs reads the frames in the statistics.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB (1L << 10)
#define MIB (1L << 20)
/* Past the 256 uses after which a handle changes its way. */
#define ROUNDS 300
#define BATCH 8
#define WORDS 1024
/* A put of so many small blocks on private memory always goes as a frame. */
#define BLOCKS 8

#define EXPECT(value, relation, limit)                                                          \
	do {                                                                                    \
		const long got_ = (value), limit_ = (limit);                                    \
		if (!(got_ relation limit_)) {                                                  \
			fprintf(stderr, "rank %d, %s: %s is %ld, and should be %s %ld\n", rank, \
				__func__, #value, got_, #relation, limit_);                     \
			MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);                                \
		}                                                                               \
	} while (0)

static int rank, peer;

/* The libraries' calls of these come here first. */
static _Thread_local long allocations, allocated_bytes;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

static void *counted(void *memory, size_t size)
{
	allocations++;
	allocated_bytes += (long)size;
	return memory;
}

void *malloc(size_t size)
{
	return counted(__libc_malloc(size), size);
}

void *calloc(size_t count, size_t size)
{
	return counted(__libc_calloc(count, size), count * size);
}

void *realloc(void *old, size_t size)
{
	return counted(__libc_realloc(old, size), size);
}

/* ptrma's thread holds this whenever it is awake, so whoever takes it keeps that thread asleep. */
static pthread_mutex_t awake = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_seen_thread;

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	static _Thread_local bool holds;
	char name[16] = "";
	int ret;

	pthread_getname_np(pthread_self(), name, sizeof(name));
	if (strcmp(name, "ptrma-progress") != 0)
		return epoll_pwait(fd, events, count, timeout, NULL);
	has_seen_thread = true;
	if (holds)
		pthread_mutex_unlock(&awake);
	ret = epoll_pwait(fd, events, count, timeout, NULL);
	holds = !pthread_mutex_lock(&awake);
	return ret;
}

/* Most faults show as a hang, and the log then says where. */
static void begin(const char *name)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		fprintf(stderr, "%s\n", name);
}

static long count_threads(void)
{
	glob_t found;
	long count;

	EXPECT(glob("/proc/self/task/*", 0, NULL, &found), ==, 0);
	count = (long)found.gl_pathc;
	globfree(&found);
	return count;
}

static long count_lines(const char *path, const char *text)
{
	FILE *file = fopen(path, "r");
	char line[4096];
	long count = 0;

	EXPECT(!file, ==, false);
	while (fgets(line, sizeof(line), file))
		count += strstr(line, text) != NULL;
	fclose(file);
	return count;
}

/* The files tell of pages that are reserved too, which no mapping shows. */
static long bytes_in_memfds(void)
{
	long bytes = 0;
	glob_t found;

	EXPECT(glob("/proc/self/fd/*", 0, NULL, &found), ==, 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char name[64] = "";
		struct stat status;

		if (readlink(found.gl_pathv[i], name, sizeof(name) - 1) > 0 &&
		    strstr(name, "memfd:ptrma") && !stat(found.gl_pathv[i], &status))
			bytes += status.st_blocks * 512;
	}
	globfree(&found);
	return bytes;
}

/* ptrma then takes all pages at once, as a fault might not get them. */
static bool never_overcommits(void)
{
	return count_lines("/proc/sys/vm/overcommit_memory", "2");
}

static void *alloc_mem(MPI_Aint size)
{
	void *memory;

	MPI_Alloc_mem(size, MPI_INFO_NULL, &memory);
	return memory;
}

static void alloc_mem_loads_nothing(void)
{
	const long threads = count_threads(), fabric = count_lines("/proc/self/maps", "/libfabric");
	void *small = alloc_mem(8), *large = alloc_mem(72 * MIB);

	begin(__func__);
	EXPECT(count_lines("/proc/self/maps", "memfd:ptrma-alloc-mem"), >, 0);
	EXPECT(count_lines("/proc/self/maps", "/libfabric"), ==, fabric);
	EXPECT(count_lines("/proc/self/maps", "/backend-"), ==, 0);
	EXPECT(count_threads(), ==, threads);
	MPI_Free_mem(small);
	MPI_Free_mem(large);
}

/* One of the pages is a guard page, which the fork must not stumble over. */
static void alloc_mem_is_private_across_fork(void)
{
	const long page = sysconf(_SC_PAGESIZE), size = 72 * MIB;
	unsigned char *small = alloc_mem(1), *large = alloc_mem(size), byte = 0;
	int ends[2], status = -1;
	pid_t child;

	begin(__func__);
	*small = large[0] = large[page] = large[size - 1] = 1;
	EXPECT(mprotect(large + page, page, PROT_NONE), ==, 0);
	EXPECT(pipe(ends), ==, 0);
	child = fork();
	if (!child) {
		bool is_as_at_fork = read(ends[0], &byte, 1) == 1 && *small == 1 && large[0] == 1 &&
				     !large[size / 2] && large[size - 1] == 1;

		*small = large[0] = large[size / 4] = 3;
		_exit(!is_as_at_fork);
	}
	*small = large[0] = large[size / 2] = large[size - 1] = 2;
	EXPECT(write(ends[1], &byte, 1), ==, 1);
	EXPECT(waitpid(child, &status, 0), ==, child);
	EXPECT(status, ==, 0);
	EXPECT(*small, ==, 2);
	EXPECT(large[0], ==, 2);
	EXPECT(large[size / 4], ==, 0);
	close(ends[0]);
	close(ends[1]);
	MPI_Free_mem(small);
	MPI_Free_mem(large);
}

/* Blocks that were freed long ago must not use up the room for those that are in use now. */
static void alloc_mem_keeps_the_pages_of_a_busy_block(void)
{
	void *old[16], *busy;
	long touched;

	begin(__func__);
	for (int i = 0; i < 16; i++)
		old[i] = alloc_mem(4 * MIB);
	memset(old[0], 1, 4 * MIB);
	for (int i = 0; i < 16; i++)
		MPI_Free_mem(old[i]);
	touched = bytes_in_memfds();
	MPI_Free_mem(memset(alloc_mem(MIB), 1, MIB));
	EXPECT(bytes_in_memfds(), <, touched);
	busy = memset(alloc_mem(MIB), 1, MIB);
	touched = bytes_in_memfds();
	MPI_Free_mem(busy);
	EXPECT(bytes_in_memfds(), ==, touched);
	/* ARMCI takes and frees such a buffer for every few transfers. */
	MPI_Free_mem(memset(alloc_mem(40 * MIB), 1, MIB));
	busy = memset(alloc_mem(40 * MIB), 1, MIB);
	touched = bytes_in_memfds();
	MPI_Free_mem(busy);
	EXPECT(bytes_in_memfds(), ==, touched);
	MPI_Free_mem(memset(alloc_mem(72 * MIB), 1, MIB));
	EXPECT(bytes_in_memfds(), ==, touched);
}

static void expect_word(MPI_Win win, const long *words, long value)
{
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
	EXPECT(*words, ==, value);
	MPI_Win_unlock(rank, win);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* No lock is contended, since a waiter may rightly turn to the owner's queue. */
static void synchronize(MPI_Win win, const long *words, MPI_Aint at)
{
	MPI_Group world, other;
	long value = 0;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &peer, &other);
	for (int round = 0; round < ROUNDS; round++) {
		value++;
		MPI_Win_lock(round % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, peer, 0, win);
		MPI_Put(&value, 1, MPI_LONG, peer, at, 1, MPI_LONG, win);
		MPI_Win_unlock(peer, win);
	}
	expect_word(win, words, value);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Win_lock_all(0, win);
		MPI_Accumulate(&(long){ 1 }, 1, MPI_LONG, peer, at, 1, MPI_LONG, MPI_SUM, win);
		MPI_Win_unlock_all(win);
	}
	expect_word(win, words, value += ROUNDS);
	for (int round = 0; round < ROUNDS; round++) {
		value++;
		MPI_Win_post(other, 0, win);
		MPI_Win_start(other, 0, win);
		MPI_Put(&value, 1, MPI_LONG, peer, at, 1, MPI_LONG, win);
		MPI_Win_complete(win);
		MPI_Win_wait(win);
		EXPECT(*words, ==, value);
	}
	MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
	for (int round = 0; round < ROUNDS; round++) {
		value++;
		MPI_Put(&value, 1, MPI_LONG, peer, at + round % 2 * sizeof(long), 1, MPI_LONG, win);
		MPI_Win_fence(round < ROUNDS - 1 ? 0 : MPI_MODE_NOSUCCEED, win);
		EXPECT(words[round % 2], ==, value);
	}
	MPI_Group_free(&other);
	MPI_Group_free(&world);
}

/* Each kind of wait takes its own way through the library. */
static void request_a_batch(MPI_Win win, MPI_Aint at, long value)
{
	MPI_Request requests[BATCH];
	MPI_Status statuses[BATCH];
	long got[BATCH] = { 0 };

	MPI_Rput(&value, 1, MPI_LONG, peer, at, 1, MPI_LONG, win, requests);
	MPI_Wait(requests, MPI_STATUS_IGNORE);
	MPI_Win_flush(peer, win);
	for (int i = 0; i < BATCH; i++)
		MPI_Rget(&got[i], 1, MPI_LONG, peer, at, 1, MPI_LONG, win, &requests[i]);
	MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
	MPI_Wait(&requests[1], statuses);
	MPI_Waitall(BATCH, requests, statuses);
	for (int i = 0; i < BATCH; i++)
		EXPECT(got[i], ==, value);
}

static void requests_allocate_nothing(MPI_Win win, MPI_Aint at)
{
	MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win);
	request_a_batch(win, at, -1);
	allocations = 0;
	for (int round = 0; round < ROUNDS; round++)
		request_a_batch(win, at, round);
	/* The MPI runs now and then, and may allocate for the peer's next message. */
	EXPECT(allocations, <, ROUNDS / 10);
	MPI_Win_unlock(peer, win);
}

static void use_and_free(const char *name, MPI_Win win, const long *words, MPI_Aint at)
{
	begin(name);
	synchronize(win, words, at);
	MPI_Barrier(MPI_COMM_WORLD);
	requests_allocate_nothing(win, at);
	MPI_Win_free(&win);
}

/* Returns the address of the peer's range. */
static MPI_Aint open_dynamic(void *memory, MPI_Aint size, MPI_Win *win)
{
	MPI_Aint addresses[2], own;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win);
	MPI_Win_attach(*win, memory, size);
	MPI_Get_address(memory, &own);
	MPI_Allgather(&own, 1, MPI_AINT, addresses, 1, MPI_AINT, MPI_COMM_WORLD);
	return addresses[peer];
}

static void use_mapped_windows(void)
{
	const MPI_Aint size = 2 * sizeof(long);
	MPI_Aint at;
	long *words;
	MPI_Win win;

	MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
	use_and_free("an allocated window", win, words, 0);

	words = alloc_mem(size);
	MPI_Win_create(words, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	use_and_free("a window over MPI_Alloc_mem", win, words, 0);

	at = open_dynamic(words, size, &win);
	use_and_free("a dynamic window over MPI_Alloc_mem", win, words, at);
	MPI_Free_mem(words);
}

/* Two of every four bytes, in rows with a gap between them: two million blocks. */
static void a_vector_costs_its_description(void)
{
	const int rows = 2048, blocks = 1024, row_size = 4 * blocks + 3;
	const long size = (long)rows * row_size;
	unsigned char *data = malloc(2L * rows * blocks), *bytes;
	MPI_Datatype row, type;
	MPI_Win win;

	begin(__func__);
	for (long i = 0; i < 2L * rows * blocks; i++)
		data[i] = (unsigned char)(1 + i % 251);
	MPI_Type_vector(blocks, 2, 4, MPI_CHAR, &row);
	MPI_Type_create_hvector(rows, 1, row_size, row, &type);
	MPI_Type_commit(&type);
	MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &bytes, &win);
	memset(bytes, 0, size);
	MPI_Win_fence(0, win);
	allocated_bytes = 0;
	MPI_Put(data, 2 * rows * blocks, MPI_CHAR, peer, 0, 1, type, win);
	EXPECT(allocated_bytes, <, 256 * KIB);
	MPI_Win_fence(0, win);
	for (long i = 0, taken = 0; i < size; i++) {
		const long column = i % row_size;

		EXPECT(bytes[i], ==, column < 4L * blocks && column % 4 < 2 ? data[taken++] : 0);
	}
	MPI_Win_free(&win);
	MPI_Type_free(&type);
	MPI_Type_free(&row);
	free(data);
}

static void a_window_takes_the_pages_that_are_touched(void)
{
	const long before = bytes_in_memfds();
	long untouched;
	char *bytes;
	MPI_Win win;

	begin(__func__);
	MPI_Win_allocate(512 * MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &bytes, &win);
	untouched = bytes_in_memfds();
	EXPECT(untouched - before, <, 16 * MIB);
	memset(bytes + 256 * MIB, 1, MIB);
	EXPECT(bytes_in_memfds() - untouched, >=, MIB);
	MPI_Win_free(&win);
}

static void put_blocks(MPI_Win win, int word, long value)
{
	static long values[WORDS][BLOCKS];
	MPI_Datatype apart;

	for (int i = 0; i < BLOCKS; i++)
		values[word][i] = value;
	MPI_Type_vector(BLOCKS, 1, 2, MPI_LONG, &apart);
	MPI_Type_commit(&apart);
	MPI_Put(values[word], BLOCKS, MPI_LONG, 1, word, 1, apart, win);
	MPI_Type_free(&apart);
}

/* With its thread asleep, nothing but the MPI's own loop can answer rank 0's flushes. */
static void is_served_while_waiting(MPI_Win win, const long *words, bool in_barrier)
{
	const long rounds = 10, first = in_barrier * rounds + 1;

	begin(in_barrier ? "served in MPI_Barrier" : "served in MPI_Recv");
	while (!has_seen_thread)
		usleep(1000);
	if (rank) {
		pthread_mutex_lock(&awake);
		MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	} else {
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (long value = first; value < first + rounds; value++) {
			put_blocks(win, 0, value);
			MPI_Win_flush(1, win);
		}
	}
	if (in_barrier)
		MPI_Barrier(MPI_COMM_WORLD);
	else if (rank)
		MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	if (rank) {
		MPI_Win_sync(win);
		EXPECT(words[2L * (BLOCKS - 1)], ==, first + rounds - 1);
		pthread_mutex_unlock(&awake);
	}
}

/* Neither rank calls MPI from the last put until the target has seen them all. */
static void puts_arrive_unaided(MPI_Win win, const volatile long *words, int count, bool strided)
{
	static long value = 1000;
	const int apart = 2 * BLOCKS;
	char name[32];

	snprintf(name, sizeof(name), "arrived.%d.%s", count, strided ? "strided" : "plain");
	begin(name);
	value++;
	if (rank) {
		for (int word = 0; word < count * apart; word += apart) {
			while (words[word] != value)
				usleep(200);
		}
		EXPECT(mkdir(name, 0700), ==, 0);
		return;
	}
	for (int word = 0; word < count * apart; word += apart) {
		if (strided)
			put_blocks(win, word, value);
		else
			MPI_Put(&value, 1, MPI_LONG, 1, word, 1, MPI_LONG, win);
	}
	while (access(name, F_OK))
		usleep(200);
	MPI_Win_flush(1, win);
}

static void use_a_created_window(void)
{
	static long words[WORDS];
	MPI_Win win;

	MPI_Win_create(words, sizeof(words), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_lock_all(0, win);
#if defined(OPEN_MPI) || MPI_VERSION >= 5
	is_served_while_waiting(win, words, false);
	is_served_while_waiting(win, words, true);
#else
	(void)is_served_while_waiting;
#endif
	for (int count = 1; count <= WORDS / (2 * BLOCKS); count *= 4) {
		puts_arrive_unaided(win, words, count, false);
		puts_arrive_unaided(win, words, count, true);
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
}

/* The job's only get. It is too long for the ring to be the better way. */
static void get_from_an_attached_range(void)
{
	static unsigned char bytes[64 * KIB], got[sizeof(bytes)];
	MPI_Aint at;
	MPI_Win win;

	begin(__func__);
	memset(bytes, 1 + rank, sizeof(bytes));
	at = open_dynamic(bytes, sizeof(bytes), &win);
	MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win);
	MPI_Get(got, sizeof(got), MPI_CHAR, peer, at, sizeof(got), MPI_CHAR, win);
	MPI_Win_unlock(peer, win);
	for (size_t i = 0; i < sizeof(got); i++)
		EXPECT(got[i], ==, 1 + peer);
	MPI_Win_free(&win);
}

static long listings;

DIR *opendir(const char *name)
{
	listings++;
	return ((DIR * (*)(const char *)) dlsym(RTLD_NEXT, "opendir"))(name);
}

static void descriptors_are_not_counted_for_each_window(void)
{
	long in_locks = 0, *words;
	MPI_Win win;

	begin(__func__);
	for (int round = 0; round < 10; round++) {
		MPI_Win_allocate(sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
		listings = 0;
		MPI_Win_lock_all(0, win);
		in_locks += listings;
		MPI_Win_unlock_all(win);
		MPI_Win_free(&win);
	}
	EXPECT(in_locks, <=, 1);
}

int main(int argc, char **argv)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	peer = !rank;
	EXPECT(argc, ==, 2);
	if (!strcmp(argv[1], "mapped")) {
		alloc_mem_loads_nothing();
		alloc_mem_is_private_across_fork();
		if (!never_overcommits())
			alloc_mem_keeps_the_pages_of_a_busy_block();
		use_mapped_windows();
		descriptors_are_not_counted_for_each_window();
		a_vector_costs_its_description();
		if (!never_overcommits())
			a_window_takes_the_pages_that_are_touched();
	} else {
		/* Yama would close the copy path between siblings. */
		prctl(PR_SET_PTRACER, getppid());
		use_a_created_window();
		get_from_an_attached_range();
	}
	MPI_Finalize();
	return 0;
}
