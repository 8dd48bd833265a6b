// SPDX-License-Identifier: MIT
/*
 * usage: remote_costs WINDOWS [calls], with a rank on each of two hosts
 *
 * Opens and frees the windows, whose frames tests/mpi/remote reads in the statistics. On the last,
 * rank 1 has to serve requests from within MPI_Barrier while its thread sleeps. Then rank 0 has
 * more requests under way than the provider's queues hold. With "calls", counts of system calls
 * follow.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/*
 * A busy machine wakes the thread for most requests, and rightly. So the total proves nothing, and
 * the rounds go on until enough requests in a row have done without it.
 */
#define IN_A_ROW 5
#define REQUESTS 50
#define MAX_ROUNDS 1000
#define MANY_REQUESTS 20000
#define PROBES 8
/* As many as make the library run the MPI once. */
#define FLUSHES 256

static atomic_int replies_in_a_row, has_served, has_seen_thread;

static _Thread_local long allocations, writes, reads, looks, turns;

void *__libc_malloc(size_t size); /* NOLINT(bugprone-reserved-identifier) */

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

static int is_ptrmas_thread(void)
{
	char name[16] = "";

	pthread_getname_np(pthread_self(), name, sizeof(name));
	return !strcmp(name, "ptrma-progress");
}

static int is_ptrmas_code(void *address)
{
	Dl_info info;

	return dladdr(address, &info) && strstr(info.dli_fname, "provider.so");
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	int ret = epoll_pwait(fd, events, count, timeout, NULL);

	if (is_ptrmas_code(__builtin_return_address(0)))
		looks++;
	else
		turns++;
	if (is_ptrmas_thread()) {
		has_seen_thread = 1;
		replies_in_a_row = 0;
	}
	return ret;
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	const struct timespec time = { timeout / 1000, timeout % 1000 * 1000000L };

	turns++;
	return ppoll(fds, count, timeout < 0 ? NULL : &time, NULL);
}

/* Open MPI moves its own messages with other calls than these two. */
ssize_t recv(int fd, void *bytes, size_t len, int flags)
{
	reads++;
	return recvfrom(fd, bytes, len, flags, NULL, NULL);
}

ssize_t send(int fd, const void *bytes, size_t len, int flags)
{
	writes++;
	if (!is_ptrmas_thread() && ++replies_in_a_row >= IN_A_ROW)
		has_served = 1;
	return sendto(fd, bytes, len, flags, NULL, 0);
}

static void fail(const char *why)
{
	fprintf(stderr, "%s\n", why);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void count_up(MPI_Win win, long from)
{
	MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, win);
	for (long wanted = from, old; wanted < from + REQUESTS; wanted++) {
		MPI_Fetch_and_op(&(long){ 1 }, &old, MPI_LONG, 1, 0, MPI_SUM, win);
		MPI_Win_flush(1, win);
		if (old != wanted)
			fail("a request fetched the wrong value");
	}
	MPI_Win_unlock(1, win);
}

static void is_served_in_a_barrier(MPI_Win win, int rank)
{
	int is_done = 0;

	replies_in_a_row = has_served = 0;
	MPI_Barrier(MPI_COMM_WORLD);
	for (long round = 0; !is_done; round++) {
		if (round == MAX_ROUNDS)
			fail("rank 1 never served its requests without its thread");
		if (!rank)
			count_up(win, round * REQUESTS);
		MPI_Barrier(MPI_COMM_WORLD);
		is_done = has_served && has_seen_thread;
		MPI_Bcast(&is_done, 1, MPI_INT, 1, MPI_COMM_WORLD);
	}
}

static void many_requests_are_used_again(MPI_Win win)
{
	static MPI_Request requests[MANY_REQUESTS];
	static long got[MANY_REQUESTS];

	MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, win);
	for (int round = 0; round < 2; round++) {
		memset(got, 0, sizeof(got));
		allocations = 0;
		for (int i = 0; i < MANY_REQUESTS; i++)
			MPI_Rget(&got[i], 1, MPI_LONG, 1, 0, 1, MPI_LONG, win, &requests[i]);
		MPI_Waitall(MANY_REQUESTS, requests, MPI_STATUSES_IGNORE);
		for (int i = 0; i < MANY_REQUESTS; i++) {
			if (got[i] < REQUESTS || got[i] != got[0])
				fail("one of many gets fetched the wrong value");
		}
	}
	if (allocations > MANY_REQUESTS / 2)
		fail("the second round of requests was allocated anew");
	MPI_Win_unlock(1, win);
}

/* Until the step has held often enough in a row on some rank. */
static void repeat(int (*step)(MPI_Win win, int rank), MPI_Win win, int rank, const char *failure)
{
	for (int round = 0, has_held = 0; !has_held; round++) {
		if (round == MAX_ROUNDS)
			fail(failure);
		for (int i = 0, in_a_row = 0; i < REQUESTS; i++) {
			in_a_row = step(win, rank) ? in_a_row + 1 : 0;
			has_held |= in_a_row >= IN_A_ROW;
		}
		MPI_Allreduce(MPI_IN_PLACE, &has_held, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	}
}

static int put_leaves_with_its_unlock(MPI_Win win, int rank)
{
	static const long one = 1;

	if (rank)
		return 0;
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
	writes = 0;
	MPI_Put(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
	MPI_Win_unlock(1, win);
	return writes == 1;
}

static void probe(int times)
{
	for (int found; times--;)
		MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

/* As ARMCI-MPI does, which probes behind each fetch. */
static int every_other_probe_reads(MPI_Win win, int rank)
{
	long got;

	MPI_Get(&got, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, win);
	MPI_Win_flush(!rank, win);
	reads = looks = 0;
	probe(PROBES);
	/* Ranks that have kept two sockets ask epoll first. */
	return (looks ? looks : reads) == PROBES / 2;
}

static long turns_with(int flushes, MPI_Win win)
{
	turns = 0;
	for (int i = 0; i < PROBES; i++) {
		probe(1);
		for (int left = flushes; left > 0; left--)
			MPI_Win_flush_local_all(win);
	}
	return turns;
}

static int flushes_leave_the_mpi_to_the_probes(MPI_Win win, int rank)
{
	const long alone = turns_with(0, win);

	return alone && turns_with(FLUSHES, win) == alone;
}

static void spares_system_calls(MPI_Win win, int rank)
{
	repeat(put_leaves_with_its_unlock, win, rank, "a put never shared the write of its unlock");
	MPI_Win_lock_all(0, win);
	repeat(every_other_probe_reads, win, rank,
	       "ranks that fetch from each other never spared reads");
	repeat(flushes_leave_the_mpi_to_the_probes, win, rank, "flushes always ran the MPI again");
	MPI_Win_unlock_all(win);
}

int main(int argc, char **argv)
{
	long counter = 0;
	int rank;

	if (argc < 2)
		return EXIT_FAILURE;
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
		MPI_Win win;

		MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
		if (left == 1)
			is_served_in_a_barrier(win, rank);
		if (left == 1 && !rank)
			many_requests_are_used_again(win);
		if (left == 1 && argc == 3)
			spares_system_calls(win, rank);
		MPI_Win_free(&win);
	}
	MPI_Finalize();
	return 0;
}
