/* SPDX-License-Identifier: MIT */
/*
 * usage: ptrma-agent PROGRAM [ARGUMENT...]
 *
 * What Open MPI's mpirun starts in place of each rank, on every host. It becomes the rank, with
 * libptrma-mpi among its preloads.
 */
#include "preload.h"
#include "program.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
	/* mpirun's own order: its --path, PATH, and the working directory. */
	const char *const lists[] = { getenv("OMPI_exec_path"), getenv("PATH"), "." };
	enum outcome outcome;
	char *path = NULL;

	if (argc < 2) {
		complain("ptrma-agent is for mpirun to start; use ptrma run");
		return OUTCOME_USAGE;
	}
	/* This host's login shell may have named the agent, for a job that mpirun started without
	 * it. */
	if ((getenv(ENV_WANTED) || getenv(ENV_IN_RANK)) && !preload_set_up())
		return OUTCOME_NO_PRELOAD;
	for (size_t i = 0; i < COUNT_OF(lists) && !path; i++)
		path = program_find(argv[1], lists[i]);
	outcome = program_exec(path ? path : argv[1], argv + 1);
	free(path);
	return (int)outcome;
}
