// SPDX-License-Identifier: MIT
/* Windows on memory that is not all there for ptrma to read and write. */
#include <sys/mman.h>
#include <unistd.h>

#include "job.h"

static const int constant[2] = { 42, 43 };

/* Rank 2's has a page in the middle with these rights, or with -1 a hole. */
static void put_beside(int rights)
{
	const int rank = world_rank(), page = (int)sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MPI_Win win;

	if (pages == MAP_FAILED ||
	    (rank == 2 &&
	     (rights < 0 ? munmap(pages + page, page) : mprotect(pages + page, page, rights))))
		fail("cannot make the pages");
	MPI_Win_create(pages, 3 * page, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Put(constant, 1, MPI_INT, (rank + 1) % RANKS, 0, 1, MPI_INT, win);
	MPI_Win_fence(0, win);
	expect("the int at rank", rank, *(int *)pages, constant[0]);
	MPI_Win_free(&win);
}

/* Only the gets may go by ptrma. */
void test_memory(void)
{
	int got = 0;
	MPI_Win win;

	put_beside(-1);
	put_beside(PROT_NONE);
	put_beside(PROT_READ);

	MPI_Win_create((void *)constant, sizeof(constant), sizeof(int), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Get(&got, 1, MPI_INT, (world_rank() + 1) % RANKS, 1, 1, MPI_INT, win);
	MPI_Win_fence(0, win);
	expect("the constant", 1, got, constant[1]);
	MPI_Win_free(&win);
}
