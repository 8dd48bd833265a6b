// SPDX-License-Identifier: MIT
/* MPI_THREAD_MULTIPLE: the threads of each rank send, receive, probe and reduce all at once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "job.h"

#define THREADS 3
#define ROUNDS 12
#define LARGEST 100000

static const int sizes[] = { 8, 257, 8193, LARGEST };

static struct worker {
	pthread_t thread;
	int index;
	MPI_Comm comm;
	unsigned char outgoing[LARGEST], incoming[LARGEST];
} workers[THREADS];

static int next, previous;
static atomic_int times_received[THREADS * ROUNDS];

static int size_of(int id)
{
	return sizes[id % ARRAY_SIZE(sizes)];
}

/* One communicator, and a tag for each thread. */
static void *own_tags(void *argument)
{
	struct worker *w = argument;

	for (int id = w->index; id < THREADS * ROUNDS; id += THREADS) {
		fill_bytes(w->outgoing, size_of(id), id, world_rank());
		MPI_Sendrecv(w->outgoing, size_of(id), MPI_BYTE, next, w->index, w->incoming,
			     LARGEST, MPI_BYTE, previous, w->index, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		expect_bytes(w->incoming, size_of(id), id, previous);
	}
	return NULL;
}

/* The threads race for the same messages, and each message must go to one of them. */
static void *shared_mprobe(void *argument)
{
	struct worker *w = argument;

	for (int id = w->index; id < THREADS * ROUNDS; id += THREADS) {
		MPI_Request send;
		MPI_Message message;
		MPI_Status status;
		int got;

		fill_bytes(w->outgoing, size_of(id), id, world_rank());
		MPI_Isend(w->outgoing, size_of(id), MPI_BYTE, next, id, MPI_COMM_WORLD, &send);
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
		got = status.MPI_TAG;
		expect("the range check of tag", got, got >= 0 && got < THREADS * ROUNDS, true);
		MPI_Mrecv(w->incoming, LARGEST, MPI_BYTE, &message, MPI_STATUS_IGNORE);
		expect_bytes(w->incoming, size_of(got), got, previous);
		expect("the earlier receives of message", got, times_received[got]++, 0);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
	return NULL;
}

static void *own_communicators(void *argument)
{
	struct worker *w = argument;

	for (int round = 0; round < ROUNDS; round++) {
		int64_t value = pattern(w->index, world_rank(), round), sum, want = 0;

		for (int rank = 0; rank < RANKS; rank++)
			want += pattern(w->index, rank, round);
		MPI_Allreduce(&value, &sum, 1, MPI_INT64_T, MPI_SUM, w->comm);
		expect("the sum of round", round, sum, want);
	}
	return NULL;
}

static void run_case(const char *name, void *(*body)(void *))
{
	if (!start_case(name))
		return;
	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&workers[i].thread, NULL, body, &workers[i]))
			fail("cannot start a thread");
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);
}

void test_threads(void)
{
	next = (world_rank() + 1) % RANKS;
	previous = (world_rank() + RANKS - 1) % RANKS;
	for (int i = 0; i < THREADS; i++) {
		workers[i].index = i;
		MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
	}
	run_case("own_tags", own_tags);
	run_case("shared_mprobe", shared_mprobe);
	run_case("own_communicators", own_communicators);
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&workers[i].comm);
}
