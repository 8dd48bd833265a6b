// SPDX-License-Identifier: MIT
/*
 * usage: known_faults [CASE], by default all
 *
 * Right programs on which one of Open MPI's components hangs, crashes or gives wrong data.
 * docs/mpi-components.md describes the faults. Settings for ptrma must avoid them all.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition))
/* Too long to leave without the receiver's help. */
#define MESSAGE_SIZE (1 << 20)

enum way {
	LOCK_AND_GET,
	FETCH_AND_FLUSH,
	SYNC_AND_LOAD,
	WAYS
};

static int rank, size;

static void fail(const char *what)
{
	fprintf(stderr, "rank %d: not so: %s\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static int look(enum way way, const volatile int *counter, MPI_Win win)
{
	int seen;

	if (way == LOCK_AND_GET) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
		MPI_Get(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
		MPI_Win_unlock(0, win);
	} else if (way == FETCH_AND_FLUSH) {
		MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 0, MPI_NO_OP, win);
		MPI_Win_flush_local(0, win);
	} else {
		MPI_Win_sync(win);
		seen = *counter;
	}
	return seen;
}

/* Rank 0 polls its own window for a signal that comes only after it has received a message. */
static void poll_window(int *counter, MPI_Win win)
{
	static char message[MESSAGE_SIZE];
	MPI_Request request;
	const int one = 1;

	*counter = 0;
	for (int way = 0; way < WAYS; way++) {
		if (!rank)
			MPI_Irecv(message, MESSAGE_SIZE, MPI_CHAR, size - 1, 0, MPI_COMM_WORLD,
				  &request);
		MPI_Barrier(MPI_COMM_WORLD);
		if (!rank) {
			if (way != LOCK_AND_GET)
				MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
			while (look((enum way)way, counter, win) <= way)
				;
			if (way != LOCK_AND_GET)
				MPI_Win_unlock(0, win);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		} else if (rank == size - 1) {
			/* By then rank 0 has left the barrier, which would receive the message. */
			nanosleep(&(struct timespec){ .tv_nsec = 100000000 }, NULL);
			MPI_Ssend(message, MESSAGE_SIZE, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
			MPI_Win_lock(way == LOCK_AND_GET ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0,
				     0, win);
			MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
			MPI_Win_unlock(0, win);
		}
	}
	MPI_Win_free(&win);
}

static void poll_allocated(void)
{
	int *counter;
	MPI_Win win;

	MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &win);
	poll_window(counter, win);
}

static void poll_created(void)
{
	int counter;
	MPI_Win win;

	MPI_Win_create(&counter, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	poll_window(&counter, win);
}

static void own_swap(void)
{
	int64_t word = 1, expected = 1, wanted = 2, old = 0;
	MPI_Win win;

	MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
	MPI_Compare_and_swap(&wanted, &expected, &old, MPI_INT64_T, rank, 0, win);
	MPI_Win_unlock(rank, win);
	MPI_Win_free(&win);
	EXPECT(old == expected && word == wanted);
}

static void dynamic(void)
{
	int word = 7 + rank, got = 0;
	MPI_Aint where;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_attach(win, &word, sizeof(word));
	MPI_Get_address(&word, &where);
	MPI_Bcast(&where, 1, MPI_AINT, 0, MPI_COMM_WORLD);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
	MPI_Get(&got, 1, MPI_INT, 0, where, 1, MPI_INT, win);
	MPI_Win_flush_all(win);
	MPI_Win_unlock_all(win);
	EXPECT(got == 7);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_detach(win, &word);
	MPI_Win_free(&win);
}

static void shared(void)
{
	int unit, leader = rank, *own, *first;
	MPI_Comm host;
	MPI_Aint len;
	MPI_Win win;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Bcast(&leader, 1, MPI_INT, 0, host);
	MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &win);
	MPI_Win_shared_query(win, 0, &len, &unit, &first);
	*own = 7 + rank;
	MPI_Win_fence(0, win);
	EXPECT(*first == 7 + leader);
	MPI_Win_free(&win);
	MPI_Comm_free(&host);
}

/* A synchronous send, into a datatype with gaps. */
static void matched_receive(void)
{
	const int sent[] = { 1, 2, 3 }, wanted[] = { 1, 0, 2, 0, 3 };
	int got[COUNT_OF(wanted)] = { 0 };
	MPI_Datatype every_other;
	MPI_Message message;

	MPI_Type_vector(COUNT_OF(sent), 1, 2, MPI_INT, &every_other);
	MPI_Type_commit(&every_other);
	if (rank == size - 1) {
		MPI_Ssend(sent, COUNT_OF(sent), MPI_INT, 0, 0, MPI_COMM_WORLD);
	} else if (!rank) {
		MPI_Mprobe(size - 1, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(got, 1, every_other, &message, MPI_STATUS_IGNORE);
		EXPECT(!memcmp(got, wanted, sizeof(got)));
	}
	MPI_Type_free(&every_other);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "poll_allocated", poll_allocated },
		{ "poll_created", poll_created },
		{ "own_swap", own_swap },
		{ "dynamic", dynamic },
		{ "shared", shared },
		{ "matched_receive", matched_receive },
	};
	int cases_run = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	EXPECT(size > 1);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		if (argc > 1 && strcmp(argv[1], cases[i].name) != 0)
			continue;
		if (!rank)
			fprintf(stderr, "%s\n", cases[i].name);
		cases[i].run();
		cases_run++;
	}
	EXPECT(cases_run);
	return MPI_Finalize();
}
