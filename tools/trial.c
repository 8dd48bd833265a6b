/* SPDX-License-Identifier: MIT */
/*
 * usage: ptrma-trial LIBRARY...
 *
 * A rank of the doctor's job, on the first MPI library that loads. Like the front it needs no
 * mpi.h, so the doctor needs no compiler. Each of the two ranks puts a number in the other's
 * window.
 */
#include "trial.h"

#include "front/abi.h"

#include <dlfcn.h>
#include <stdlib.h>

/* A failure ends the job, by the MPI's default error handler. */
#define CALL(name, types, ...) ((int(*) types)dlsym(RTLD_DEFAULT, "MPI_" #name))(__VA_ARGS__)

static bool is_on_ptrma(const struct abi *abi, word win)
{
	int found = false;
	char value[8];
	word info = 0;

	CALL(Win_get_info, (word, word *), win, &info);
	abi->Info_get(info, "ptrma", sizeof(value) - 1, value, &found);
	CALL(Info_free, (word *), &info);
	return found;
}

static const char *exchange(const struct abi *abi, int rank)
{
	const int own = 42 + rank;
	const char *verdict;
	word win = 0;
	int *cell;

	CALL(Win_allocate, (intptr_t, int, word, word, void *, word *), sizeof(*cell), 1,
	     abi->info_null, abi->comm_world, &cell, &win);
	CALL(Win_lock_all, (int, word), 0, win);
	CALL(Put, (const void *, int, word, int, intptr_t, int, word, word), &own, 1, abi->int_type,
	     1 - rank, 0, 1, abi->int_type, win);
	CALL(Win_flush_all, (word), win);
	CALL(Barrier, (word), abi->comm_world);
	CALL(Win_sync, (word), win);
	verdict = is_on_ptrma(abi, win) ? TRIAL_ON_PTRMA : TRIAL_ON_MPI;
	if (*cell != 43 - rank)
		verdict = TRIAL "a put has not arrived";
	CALL(Win_unlock_all, (word), win);
	CALL(Win_free, (word *), &win);
	return verdict;
}

int main(int argc, char **argv)
{
	const char *verdict = TRIAL "the launcher is not that of the MPI library that was found";
	const struct abi *abi;
	int rank = 0, size = 0;

	alarm(TRIAL_SECONDS);
	for (int i = 1; i < argc && !dlopen(argv[i], RTLD_LAZY | RTLD_GLOBAL); i++)
		;
	if (!(abi = abi_known())) {
		puts(TRIAL "its MPI library was not found; add that directory to LD_LIBRARY_PATH");
		return EXIT_FAILURE;
	}
	CALL(Init, (void *, void *), NULL, NULL);
	abi->Comm_rank(abi->comm_world, &rank);
	abi->Comm_size(abi->comm_world, &size);
	if (size == 2)
		verdict = exchange(abi, rank);
	CALL(Finalize, (void), );
	puts(verdict);
	return EXIT_SUCCESS;
}
