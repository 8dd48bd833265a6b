// SPDX-License-Identifier: MIT
/* MPI_Win_lock() and MPI_Win_start() wait for their targets, unless PTRMA_MPI_LAZY_LOCKS is set. */
#include <stdio.h>
#include <unistd.h>

#include "window.h"

static struct window w;

/* Rank 0 holds the lock of `target`, and writes a file just before it lets go. */
static void lock_guards_a_file(int target, int type)
{
	char held[32], asked[32], released[32], path[64];

	snprintf(held, sizeof(held), "held.%d.%d", target, type);
	snprintf(asked, sizeof(asked), "asked.%d.%d", target, type);
	snprintf(released, sizeof(released), "released.%d.%d", target, type);
	if (!w.rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
		signal_file(held, 0);
		for (int rank = 1; rank < RANKS; rank++)
			await_file(asked, rank);
		/* Only to give a lock that does not wait the time to show it. */
		usleep(20000);
		signal_file(released, 0);
	} else {
		await_file(held, 0);
		signal_file(asked, w.rank);
		MPI_Win_lock(type, target, 0, w.win);
		snprintf(path, sizeof(path), "signal.%s.0", released);
		if (access(path, F_OK))
			fail("the lock on rank %d returned while rank 0 held it", target);
	}
	MPI_Win_unlock(target, w.win);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 0 exposes its window to the others. */
static MPI_Group other_side(void)
{
	MPI_Group world, group;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	(w.rank ? MPI_Group_incl : MPI_Group_excl)(world, 1, &(int){ 0 }, &group);
	MPI_Group_free(&world);
	return group;
}

static void start_waits_for_post(void)
{
	MPI_Group group = other_side();

	if (!w.rank) {
		for (int rank = 1; rank < RANKS; rank++)
			await_file("starting", rank);
		usleep(20000);
		signal_file("posting", 0);
		MPI_Win_post(group, 0, w.win);
		MPI_Win_wait(w.win);
	} else {
		signal_file("starting", w.rank);
		MPI_Win_start(group, 0, w.win);
		if (access("signal.posting.0", F_OK))
			fail("the start returned before the post");
		MPI_Win_complete(w.win);
	}
	MPI_Group_free(&group);
}

void test_locks(void)
{
	window_open(&w, "create", 1, MPI_INFO_NULL);
	for (int target = 0; target < RANKS; target++)
		lock_guards_a_file(target, target % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE);
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
	/* Between hosts it is as on osc/pt2pt, which tolerance.c tries. */
	if (ranks_on_host() == RANKS)
#endif
		start_waits_for_post();
	window_close(&w);
}

/* Rank 0 posts only when the others have found their requests unfinished. */
static void request_does_not_wait(void)
{
	MPI_Group group = other_side();
	MPI_Request request;
	int64_t word = 0;
	int done;

	if (!w.rank) {
		for (int rank = 1; rank < RANKS; rank++)
			await_file("requested", rank);
		w.words[0] = 88;
		MPI_Win_post(group, 0, w.win);
		MPI_Win_wait(w.win);
	} else {
		MPI_Win_start(group, 0, w.win);
		MPI_Rget(&word, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, w.win, &request);
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
		expect("the request's flag", 0, done, false);
		signal_file("requested", w.rank);
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no one-sided call
		 */
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		expect("word", 0, word, 88);
		MPI_Win_complete(w.win);
	}
	MPI_Group_free(&group);
}

/* The lock has no operation that the flush would have to wait for. */
static void flush_all_waits_for_the_grant(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (!w.rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
		signal_file("held.again", 0);
		for (int rank = 1; rank < RANKS; rank++)
			await_file("flushing", rank);
		usleep(100000);
		signal_file("released", 0);
	} else {
		await_file("held.again", 0);
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
		signal_file("flushing", w.rank);
		MPI_Win_flush_all(w.win);
		if (access("signal.released.0", F_OK))
			fail("the flush returned while rank 0 held the lock");
	}
	MPI_Win_unlock(0, w.win);
}

/* Rank 0 holds its own lock until the others' lock calls have returned. */
void test_lazy_locks(void)
{
	int64_t word = 0;

	window_open(&w, "create", 1, MPI_INFO_NULL);
	if (!w.rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
		signal_file("held", 0);
		for (int rank = 1; rank < RANKS; rank++)
			await_file("returned", rank);
		w.words[0] = 77;
	} else {
		await_file("held", 0);
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
		signal_file("returned", w.rank);
	}
	MPI_Get(&word, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, w.win);
	MPI_Win_unlock(0, w.win);
	expect("word", 0, word, 77);
	request_does_not_wait();
	flush_all_waits_for_the_grant();
	window_close(&w);
}
