// SPDX-License-Identifier: MIT
/*
 * usage: stall CASE, in a directory that the ranks share. Jobs for a report to tell apart. In the
 * first three, rank 0 stays outside MPI for a second once rank 1 has begun to wait.
 *
 *   lock     rank 1 locks rank 0 and gets a word
 *   request  it gets the word with a request, and also waits for a message of its own
 *   fence    it waits in a fence, which nothing can shorten
 *   windows  every rank gets from the next, beside two windows that stay with the MPI
 *   abort    rank 0 aborts with a window open
 *   none     no window; rank 1 sends to rank 0 from within MPI_Finalize()
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define SIGNAL "signal.waiting"

static int rank, size, word;

/* True on the rank that is to wait. */
static bool begin_to_wait(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 1) {
		/* Until rank 0 has left the barrier. */
		while (unlink(SIGNAL))
			usleep(1000);
		return true;
	}
	close(creat(SIGNAL, 0600));
	while (!access(SIGNAL, F_OK))
		usleep(1000);
	sleep(1);
	return false;
}

static void get_from(int target, MPI_Win win)
{
	int got;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
	MPI_Get(&got, 1, MPI_INT, target, 0, 1, MPI_INT, win);
	MPI_Win_unlock(target, win);
}

static void get_by_request(MPI_Win win)
{
	MPI_Request request;
	int got;

	MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
	if (begin_to_wait()) {
		MPI_Rget_accumulate(&word, 1, MPI_INT, &got, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM,
				    win, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Irecv(&got, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	} else {
		MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
	}
	MPI_Win_unlock_all(win);
}

static void leave_two_windows(void)
{
	MPI_Info info;
	MPI_Win win;
	void *base;

	MPI_Info_create(&info);
	MPI_Info_set(info, "ptrma", "false");
	if (rank == size - 1) {
		MPI_Win_allocate(8, 1, info, MPI_COMM_SELF, &base, &win);
		MPI_Win_free(&win);
		MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &win);
		MPI_Win_free(&win);
	}
	MPI_Info_free(&info);
}

static void use_window(const char *name)
{
	MPI_Win win;

	MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	if (!strcmp(name, "lock") && begin_to_wait())
		get_from(0, win);
	if (!strcmp(name, "request"))
		get_by_request(win);
	if (!strcmp(name, "fence")) {
		begin_to_wait();
		MPI_Win_fence(0, win);
	}
	if (!strcmp(name, "windows")) {
		get_from((rank + 1) % size, win);
		leave_two_windows();
	}
	if (!strcmp(name, "abort") && !rank)
		MPI_Abort(MPI_COMM_WORLD, 3);
	MPI_Win_free(&win);
}

static int send_at_the_end(MPI_Comm comm, int key, void *value, void *unused)
{
	return MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

static void make_no_window(void)
{
	int key;

	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, send_at_the_end, &key, NULL);
	if (rank == 1)
		MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
	else
		MPI_Recv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
	MPI_Init_thread(&argc, &argv, MPI_THREAD_SINGLE, &(int){ 0 });
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1 && strcmp(argv[1], "none") != 0)
		use_window(argv[1]);
	else
		make_no_window();
	return MPI_Finalize();
}
