// SPDX-License-Identifier: MIT
/* Nobody is left waiting for a rank that computes, or that waits in a one-sided call. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "window.h"

#define MESSAGE (1 << 20)
#define THREADS 3
#define TURNS 40

static struct window w;

/* Every origin accumulates on every rank, and then stays outside MPI until all have seen the sum.
 */
static void accumulate_without_flush(const char *flavour, bool lock_all)
{
	const int64_t one = 1;
	char name[32];

	snprintf(name, sizeof(name), "summed.%s.%d", flavour, lock_all);
	window_open(&w, flavour, 1, MPI_INFO_NULL);
	w.words[0] = 0;
	MPI_Barrier(MPI_COMM_WORLD);
	if (lock_all)
		MPI_Win_lock_all(0, w.win);
	for (int target = 0; target < RANKS; target++) {
		if (!lock_all)
			MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
		for (int i = 0; i < TURNS; i++)
			MPI_Accumulate(&one, 1, MPI_INT64_T, target, window_disp(&w, target, 0), 1,
				       MPI_INT64_T, MPI_SUM, w.win);
	}
	while (__atomic_load_n(w.words, __ATOMIC_ACQUIRE) != (int64_t)RANKS * TURNS)
		usleep(200);
	signal_file(name, w.rank);
	for (int rank = 0; rank < RANKS; rank++)
		await_file(name, rank);
	for (int target = 0; target < RANKS && !lock_all; target++)
		MPI_Win_unlock(target, w.win);
	if (lock_all)
		MPI_Win_unlock_all(w.win);
	window_close(&w);
}

enum wait {
	IN_FENCE,
	IN_LOCK,
	IN_FLUSHES,
	IN_REQUESTS,
	WAITS
};

static void wait_for_partner(enum wait wait, int partner)
{
	int64_t seen = 0;

	if (wait == IN_FENCE) {
		MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
		return;
	}
	MPI_Win_lock(MPI_LOCK_SHARED, wait == IN_LOCK ? partner : w.rank, 0, w.win);
	while (wait == IN_FLUSHES && !seen) {
		MPI_Fetch_and_op(NULL, &seen, MPI_INT64_T, w.rank, 0, MPI_NO_OP, w.win);
		MPI_Win_flush(w.rank, w.win);
	}
	/* The flushes have left it at 1. */
	while (wait == IN_REQUESTS && seen < 2) {
		MPI_Request request;

		MPI_Rget_accumulate(NULL, 0, MPI_INT64_T, &seen, 1, MPI_INT64_T, w.rank, 0, 1,
				    MPI_INT64_T, MPI_NO_OP, w.win, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	MPI_Win_unlock(wait == IN_LOCK ? partner : w.rank, w.win);
}

static void release_partner(enum wait wait, int partner)
{
	const int64_t one = 1;

	if (wait == IN_FENCE) {
		MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	} else if (wait == IN_LOCK) {
		MPI_Win_unlock(w.rank, w.win);
	} else {
		MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, w.win);
		MPI_Accumulate(&one, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, MPI_SUM, w.win);
		MPI_Win_unlock(partner, w.win);
	}
}

/* The sender ends the receiver's wait only after a message that the receiver's MPI must take. */
static void messages_move(enum wait wait)
{
	static unsigned char message[MESSAGE];
	int partner = (w.rank + RANKS / 2) % RANKS;
	bool sends = w.rank < partner;
	MPI_Request request;
	char name[32];

	snprintf(name, sizeof(name), "receiving.%d", wait);
	if (sends && wait == IN_LOCK)
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.rank, 0, w.win);
	MPI_Barrier(MPI_COMM_WORLD);
	if (sends) {
		fill_bytes(message, MESSAGE, wait, w.rank);
		await_file(name, partner);
		MPI_Ssend(message, MESSAGE, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
		release_partner(wait, partner);
		return;
	}
	MPI_Irecv(message, MESSAGE, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
	signal_file(name, w.rank);
	wait_for_partner(wait, partner);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_bytes(message, MESSAGE, wait, partner);
}

void test_progress(void)
{
	for (int i = 0; i < 2 * FLAVOUR_COUNT; i++)
		accumulate_without_flush(flavours[i / 2], i % 2);
	window_open(&w, "create", 1, MPI_INFO_NULL);
	for (int wait = 0; wait < WAITS; wait++)
		messages_move(wait);
	window_close(&w);
}

static void increment_under_lock(MPI_Win win, int target)
{
	int64_t value;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
	MPI_Get(&value, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, win);
	MPI_Win_flush(target, win);
	value++;
	MPI_Put(&value, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, win);
	MPI_Win_unlock(target, win);
}

static void add_by_request(int target)
{
	const int64_t ones[2] = { 1, 1 };
	MPI_Datatype apart;
	MPI_Request request;

	MPI_Type_vector(2, 1, 2, MPI_INT64_T, &apart);
	MPI_Type_commit(&apart);
	MPI_Raccumulate(ones, 2, MPI_INT64_T, target, 0, 1, apart, MPI_SUM, w.win, &request);
	MPI_Type_free(&apart);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no one-sided call */
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Win_flush(target, w.win);
}

/* Each thread makes a window of its own, and all share another. */
static void *work(void *comm)
{
	int64_t counter = 0;
	MPI_Win win;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, *(MPI_Comm *)comm, &win);
	for (int turn = 0; turn < TURNS * RANKS; turn++) {
		increment_under_lock(win, turn % RANKS);
		add_by_request(turn % RANKS);
	}
	MPI_Win_free(&win);
	expect("a thread's counter at rank", w.rank, counter, (int64_t)TURNS * RANKS);
	return NULL;
}

void test_window_threads(void)
{
	pthread_t threads[THREADS];
	MPI_Comm comms[THREADS];

	window_open(&w, "create", 3, MPI_INFO_NULL);
	MPI_Win_lock_all(0, w.win);
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
	for (int i = 0; i < THREADS; i++)
		expect("the start of thread", i, pthread_create(&threads[i], NULL, work, &comms[i]),
		       0);
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
		MPI_Comm_free(&comms[i]);
	}
	MPI_Win_unlock_all(w.win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	for (int i = 0; i < 3; i++)
		expect("shared word", i, w.words[i], i == 1 ? 0 : THREADS * TURNS * RANKS);
	window_close(&w);
}
