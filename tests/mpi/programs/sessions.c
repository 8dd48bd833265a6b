// SPDX-License-Identifier: MIT
/* Windows in MPI sessions, one after another and side by side, with no MPI_Init(). */
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef MPI_SESSION_NULL
struct session {
	MPI_Session handle;
	MPI_Comm comm;
	MPI_Win win;
	int *words;
};

static bool leave_windows;

static void begin(struct session *session, const char *tag)
{
	MPI_Group group;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session->handle);
	MPI_Group_from_session_pset(session->handle, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session->comm);
	MPI_Group_free(&group);
	MPI_Win_allocate(8 * sizeof(int), sizeof(int), MPI_INFO_NULL, session->comm,
			 &session->words, &session->win);
}

/* Each session's datatype has another stride, and may get the handle of the one before. */
static void put_and_end(struct session *session, int stride)
{
	const int data[2] = { 5, 6 };
	MPI_Datatype apart;
	int rank, count;

	MPI_Comm_rank(session->comm, &rank);
	MPI_Comm_size(session->comm, &count);
	MPI_Type_vector(2, 1, stride, MPI_INT, &apart);
	MPI_Type_commit(&apart);
	MPI_Win_fence(0, session->win);
	MPI_Put(data, 2, MPI_INT, (rank + 1) % count, 0, 1, apart, session->win);
	MPI_Win_fence(0, session->win);
	if (session->words[0] != 5 || session->words[stride] != 6) {
		fprintf(stderr, "rank %d: the put with stride %d went wrong\n", rank, stride);
		exit(EXIT_FAILURE);
	}
	MPI_Type_free(&apart);
	if (!leave_windows)
		MPI_Win_free(&session->win);
	MPI_Comm_free(&session->comm);
	MPI_Session_finalize(&session->handle);
}

/*
 * Open MPI 5 by itself hangs now and then when several ranks start it up again, as they find each
 * other's old addresses. So there a session that libptrma-mpi does not see stays open throughout.
 */
static void keep_open_mpi_up(bool up)
{
	const char *ranks = getenv("OMPI_COMM_WORLD_SIZE");
	void *library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
	static MPI_Session hidden;

	if (!library || !ranks || !strcmp(ranks, "1"))
		return;
	if (up)
		((__typeof__(MPI_Session_init) *)dlsym(library, "PMPI_Session_init"))(
			MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &hidden);
	else
		((__typeof__(MPI_Session_finalize) *)dlsym(library, "PMPI_Session_finalize"))(
			&hidden);
}

/* With an argument, each session ends with its window unfreed, as MPI allows. */
int main(int argc, char **argv)
{
	struct session first, second, third;

	leave_windows = argc > 1;
	keep_open_mpi_up(true);
	if (leave_windows) {
		for (int stride = 2; stride <= 4; stride++) {
			begin(&first, "unfreed");
			put_and_end(&first, stride);
		}
		keep_open_mpi_up(false);
		return 0;
	}
	begin(&first, "first");
	put_and_end(&first, 2);
	begin(&first, "again");
	begin(&second, "second");
	put_and_end(&first, 3);
	begin(&third, "third");
	put_and_end(&third, 4);
	put_and_end(&second, 5);
	keep_open_mpi_up(false);
	return 0;
}
#else
int main(void)
{
	fprintf(stderr, "this MPI has no sessions\n");
	return EXIT_FAILURE;
}
#endif
