// SPDX-License-Identifier: MIT
/*
 * usage: cluster MILLISECONDS
 *
 * Rounds of all-to-all puts, lock_all and contended locks. The whole job is suspended twice for so
 * long: at its first contacts, and in full swing. The ranks must share a PID namespace.
 */
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TURNS 2
#define SUSPENSIONS 2

/* A window holds these, and then a word from each rank. */
enum {
	ARRIVALS,
	GUARDED,
	FROM_RANKS
};

static int rank, size;
static long rounds, *words, *outgoing;
static MPI_Win win;

static void expect(const char *what, long got, long wanted)
{
	if (got == wanted)
		return;
	printf("rank %d, round %ld: %s is %ld, not %ld\n", rank, rounds, what, got, wanted);
	fflush(stdout);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static long word_for(int from, int to, bool is_fenced)
{
	return ((2 * rounds + is_fenced) * size + from) * size + to + 1;
}

static void put_to_all(bool is_fenced)
{
	for (int step = 0; step < size; step++) {
		int to = (rank + step) % size;

		outgoing[to] = word_for(rank, to, is_fenced);
		MPI_Put(&outgoing[to], 1, MPI_LONG, to, FROM_RANKS + rank, 1, MPI_LONG, win);
	}
}

static void check_puts(bool is_fenced)
{
	for (int from = 0; from < size; from++)
		expect("a put", words[FROM_RANKS + from], word_for(from, rank, is_fenced));
}

static void under_lock_all(void)
{
	const long one = 1;
	long before;

	MPI_Win_lock_all(0, win);
	put_to_all(false);
	for (int step = 0; step < size; step++) {
		int to = (rank + step) % size;

		MPI_Fetch_and_op(&one, &before, MPI_LONG, to, ARRIVALS, MPI_SUM, win);
		MPI_Win_flush(to, win);
		expect("the round of a fetched count", before / size, rounds);
	}
	MPI_Win_unlock_all(win);
}

static void under_a_contended_lock(int owner)
{
	for (int turn = 0; turn < TURNS; turn++) {
		long value;

		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, win);
		MPI_Get(&value, 1, MPI_LONG, owner, GUARDED, 1, MPI_LONG, win);
		MPI_Win_flush(owner, win);
		value++;
		MPI_Put(&value, 1, MPI_LONG, owner, GUARDED, 1, MPI_LONG, win);
		MPI_Win_unlock(owner, win);
	}
}

static void run_round(void)
{
	const int owner = (int)(rounds % size);

	MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
	put_to_all(true);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	check_puts(true);
	MPI_Barrier(MPI_COMM_WORLD);

	/* No barrier between them, so that the two kinds of lock meet. */
	under_lock_all();
	under_a_contended_lock(owner);
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
	check_puts(false);
	expect("the count of arrivals", words[ARRIVALS], (rounds + 1) * size);
	expect("the guarded count", words[GUARDED], rank == owner ? (long)TURNS * size : 0);
	words[GUARDED] = 0;
	MPI_Win_unlock(rank, win);
	rounds++;
}

static void sleep_ms(long ms)
{
	nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * 1000000 }, NULL);
}

/* A child of rank 0 stands in for the scheduler. */
static pid_t start_scheduler(const pid_t *pids, long ms)
{
	pid_t child = fork();

	expect("a failure to fork", child < 0, false);
	if (child)
		return child;
	sleep_ms(1);
	for (int i = 0; i < 2 * size; i++) {
		if (i == size)
			sleep_ms(ms);
		if (kill(pids[i % size], i < size ? SIGSTOP : SIGCONT))
			_exit(1);
	}
	_exit(0);
}

/* Collective. */
static bool has_resumed(pid_t scheduler)
{
	int status = 0, ended = !rank && waitpid(scheduler, &status, WNOHANG);

	expect("the scheduler's status", status, 0);
	MPI_Bcast(&ended, 1, MPI_INT, 0, MPI_COMM_WORLD);
	return ended;
}

int main(int argc, char **argv)
{
	_Static_assert(sizeof(pid_t) == sizeof(int), "sent as MPI_INT");
	pid_t own = getpid(), *pids;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	expect("the number of arguments", argc, 2);
	pids = calloc(size, sizeof(*pids));
	outgoing = calloc(size, sizeof(*outgoing));
	expect("a lack of memory", !pids || !outgoing, false);
	MPI_Gather(&own, 1, MPI_INT, pids, 1, MPI_INT, 0, MPI_COMM_WORLD);
	MPI_Win_allocate((FROM_RANKS + size) * (MPI_Aint)sizeof(long), sizeof(long), MPI_INFO_NULL,
			 MPI_COMM_WORLD, &words, &win);
	words[ARRIVALS] = words[GUARDED] = 0;

	for (int i = 0; i < SUSPENSIONS; i++) {
		pid_t scheduler = rank ? 0 : start_scheduler(pids, strtol(argv[1], NULL, 10));

		do
			run_round();
		while (!has_resumed(scheduler));
		run_round();
	}

	MPI_Win_free(&win);
	if (!rank)
		printf("verified %ld rounds\n", rounds);
	free(pids);
	free(outgoing);
	return MPI_Finalize();
}
