/* SPDX-License-Identifier: MIT */
/*
 * usage: windowless no_window|children
 *
 * MPI jobs that make no window. The first passes small messages round a ring, with the calls that
 * go through libptrma-mpi. In the second a rank starts short programs, and prints how long that
 * took.
 */
#include <mpi.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXCHANGES 100000
#define CHILDREN 200

static bool exchange(void)
{
	bool right = true;
	int rank, size;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int sent = 0, received; sent < EXCHANGES; sent++) {
		MPI_Request requests[2];

		MPI_Irecv(&received, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
			  &requests[0]);
		MPI_Isend(&sent, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		right &= received == sent;
	}
	return right;
}

/* No program is shorter than this one. */
static bool start_children(void)
{
	const double start = MPI_Wtime();

	for (int i = 0, status; i < CHILDREN; i++) {
		pid_t pid;

		if (posix_spawnp(&pid, "true", NULL, NULL, (char *[]){ "true", NULL }, environ) ||
		    waitpid(pid, &status, 0) != pid || status)
			return false;
	}
	printf("%f\n", MPI_Wtime() - start);
	return true;
}

int main(int argc, char **argv)
{
	bool right;

	MPI_Init(&argc, &argv);
	right = argc > 1 && !strcmp(argv[1], "children") ? start_children() : exchange();
	MPI_Finalize();
	return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
