// SPDX-License-Identifier: MIT
/* When MPI_Win_lock() returns: after its grant, or at once under PTRMA_MPI_LAZY_LOCKS. */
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

void test_locks(void)
{
	window_open(&w, "create", 1, MPI_INFO_NULL);
	for (int target = 0; target < RANKS; target++)
		lock_guards_a_file(target, target % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE);
	window_close(&w);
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
	window_close(&w);
}
